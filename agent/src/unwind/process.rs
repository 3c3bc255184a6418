//! What the agent knows of one generation of a process, and what it has told the kernel of it.

use std::rc::Rc;
use std::sync::Arc;

use bytemuck::Zeroable as _;
use foldhash::HashSet;
use pilotlight_agent_ebpf::maps::{FileId, MAX_MAPPINGS, Mapping, Mappings, ProcessKey};
use pilotlight_agent_ebpf::record::Location;

use super::address_space::{AddressSpace, Identity, MappedFile};
use super::{Tables, copy};
use crate::binary::CodeRange;
use crate::binary::files::FileRequest;
use crate::go_heap::HeapProfiler;
use crate::kernel::{Plain, ProcessMap};
use crate::labels::GoProgram;
use crate::runtimes::Binary;
use crate::stack::{Call, Record};
use crate::sys::monotonic_nanos;

const SECOND_NANOS: u64 = 1_000_000_000;
/// A process's mappings are listed again at most this often. perf reports nearly every change.
const RELIST_NANOS: u64 = 10 * SECOND_NANOS;
/// After this many copies in a second that end in unknown code, the rest of the second has none.
const MAX_FUTILE_COPIES: u32 = 4;
const STARTING_NANOS: u64 = 5 * SECOND_NANOS;
/// How many more files an inspection opens than were asked for, since the process may soon be gone.
const OPENED_AHEAD: usize = 24;

#[derive(Debug, Default)]
pub(super) struct Process {
    pub(super) pid: u32,
    pub(super) parent: u32,
    pub(super) since_nanos: u64,
    pub(super) ended_nanos: Option<u64>,
    pub(super) space: AddressSpace,
    pub(super) listed_nanos: Option<u64>,
    /// Walks that wait for a listing, a file or a table, each with the mappings at its time.
    pub(super) parked: Vec<(Record, AddressSpace)>,
    /// The files that an inspection under way will answer for.
    pub(super) asked: Vec<Rc<MappedFile>>,
    /// Known from its first sample on.
    pub(super) key: Option<ProcessKey>,
    /// What the kernel has, the most recently hit first.
    installed: Vec<Mapping>,
    /// The files that were replaced while the kernel had them, until it is given them again.
    stale_files: HashSet<FileId>,
    futile: FutileCopies,
}

/// The copies of a process's stack that have ended in unknown code, within one second.
#[derive(Debug, Default)]
struct FutileCopies {
    since_nanos: u64,
    count: u32,
}

impl Process {
    pub(super) fn new(pid: u32, parent: u32, since_nanos: u64, space: AddressSpace) -> Self {
        Self { pid, parent, since_nanos, space, ..Self::default() }
    }

    /// Whether a listing could tell more about a sample taken at `nanos`.
    pub(super) fn may_list(&self, nanos: u64) -> bool {
        self.listed_nanos.is_none_or(|listed| nanos > listed + RELIST_NANOS)
    }

    pub(super) fn has_unopened_files(&self) -> bool {
        let mut first = self.space.files().take(OPENED_AHEAD);
        first.any(|(_, file)| file.identity.get() == Identity::NotAsked)
    }

    /// What an inspection is to open: the `needed` files once each, and some that may soon be.
    pub(super) fn ask_for(&mut self, needed: Vec<Rc<MappedFile>>) -> Vec<FileRequest> {
        let files = self.space.files().map(|(_, file)| file);
        let others = files.filter(|file| file.identity.get() == Identity::NotAsked);
        let mut seen = HashSet::default();
        let all = needed.into_iter().chain(others.take(OPENED_AHEAD).cloned());
        self.asked = all.filter(|file| seen.insert(Rc::as_ptr(file))).collect();
        self.asked.iter().map(|file| file.mapping.clone()).collect()
    }

    pub(super) fn note_futile_copy(&mut self, nanos: u64, tables: &Tables) {
        // Until a runtime's unwinder has taken over, futile copies say nothing of those to come.
        let is_starting = nanos < self.since_nanos + STARTING_NANOS;
        if is_starting && self.runtime(tables).is_some_and(|(binary, _)| binary.has_unwinder()) {
            self.futile = FutileCopies::default();
            return;
        }
        if nanos > self.futile.since_nanos + SECOND_NANOS {
            self.futile = FutileCopies { since_nanos: nanos, count: 0 };
        }
        self.futile.count += 1;
    }

    /// Gives the kernel the mappings in `hit`, then those it had, then any other that has a table.
    pub(super) fn install(&mut self, mut hit: Vec<Mapping>, tables: &Tables, map: &mut ProcessMap) {
        let now = monotonic_nanos();
        let has_settled = |mapping: &Mapping| {
            self.space.find(mapping.start).is_some_and(|region| region.settled_nanos <= now)
        };
        hit.retain(|mapping| has_settled(mapping) && is_current(mapping, &self.space, tables));
        // While copies are held back, code that the kernel has not been told of cuts every stack in it.
        let anonymous = self.space.anonymous().filter(|_| self.futile.count >= MAX_FUTILE_COPIES);
        let regions = self.space.files().map(|(region, _)| region).chain(anonymous);
        let ready = regions.filter_map(|region| copy::mapping(region, tables).ok());
        let ready = ready.filter(has_settled);
        let usable = |mapping: &Mapping| {
            mapping.file == FileId::ANONYMOUS || tables.table(mapping.file).is_some()
        };
        let others = self.installed.drain(..).chain(ready).filter(usable);
        // Anonymous code may have grown since a walk passed through it.
        let grown = |old: Mapping| {
            let now = self.space.find(old.start).map(|region| copy::mapping(region, tables));
            now.and_then(Result::ok).unwrap_or(old)
        };
        let hit = without_overlaps(hit.into_iter().chain(others).map(grown));
        self.stale_files.retain(|&file| hit.iter().all(|mapping| mapping.file != file));
        self.installed = hit;
        self.write(map);
    }

    /// When the newest of the files that the kernel has was mapped.
    pub(super) fn newest_file_nanos(&self) -> u64 {
        let regions = self.installed.iter().filter_map(|mapping| self.space.find(mapping.start));
        let files = regions.filter(|region| region.file.is_some());
        files.map(|region| region.since_nanos).max().unwrap_or(0)
    }

    /// The runtime among the mappings that the kernel has, whether or not a copy passed through it.
    /// Of several, it is always the same, and one that is supported if any is.
    pub(super) fn runtime<'t>(&self, tables: &'t Tables) -> Option<(&'t Arc<Binary>, Mapping)> {
        let with_runtime =
            |mapping: &Mapping| Some((tables.table(mapping.file)?.runtime.as_ref()?, *mapping));
        let runtimes = self.installed.iter().filter_map(with_runtime);
        runtimes.min_by_key(|(binary, mapping)| (!binary.has_unwinder(), mapping.file))
    }

    /// The Go program among the mappings that the kernel has, if it can set labels.
    pub(super) fn go_program(&self, tables: &Tables) -> Option<GoProgram> {
        self.installed.iter().find_map(|mapping| tables.table(mapping.file)?.go_program)
    }

    /// The heap profiler of the Go program among the same, with the mapping of its code.
    pub(super) fn heap_profiler(&self, tables: &Tables) -> Option<(HeapProfiler, Mapping)> {
        self.installed.iter().find_map(|&it| Some((tables.table(it.file)?.heap_profiler?, it)))
    }

    /// Notes and returns the other files that the kernel has at the addresses of `range`.
    pub(super) fn replace_files(&mut self, range: &CodeRange) -> Vec<FileId> {
        let is_other = |old: &Mapping| {
            let file = self.space.find(old.start).and_then(|region| region.file.as_ref());
            file.is_some_and(|file| {
                file.mapping.image.is_none() && file.mapping.range.inode != range.inode
            })
        };
        let overlaps = |old: &&Mapping| old.start < range.end && range.start < old.end;
        let replaced = self.installed.iter().filter(overlaps).filter(|old| is_other(old));
        let files = Vec::from_iter(replaced.map(|old| old.file));
        self.stale_files.extend(&files);
        files
    }

    /// The index of the first frame that the kernel put in a file that was no longer mapped.
    pub(super) fn first_replaced_frame(&self, record: &Record) -> Option<usize> {
        if self.stale_files.is_empty() {
            return None;
        }
        record.frames.iter().position(|call| {
            let Call::Native(frame) = call else { return false };
            matches!(frame.location(), Location::File { file, .. } if self.stale_files.contains(&file))
        })
    }

    /// Takes from the kernel the mappings that no longer say what is at their addresses.
    pub(super) fn withdraw_stale(&mut self, tables: &Tables, map: &mut ProcessMap) {
        let before = self.installed.len();
        self.installed.retain(|old| is_current(old, &self.space, tables));
        if self.installed.len() < before || self.futile.count >= MAX_FUTILE_COPIES {
            // Only a copy can bring the kernel what is new.
            self.futile = FutileCopies::default();
            self.write(map);
        }
    }

    pub(super) fn withdraw_all(&mut self, map: &mut ProcessMap) {
        self.installed.clear();
        if let Some(key) = self.key {
            // The kernel may have pushed it out already.
            let _ = map.remove(&Plain(key));
        }
    }

    fn write(&self, map: &mut ProcessMap) {
        let Some(key) = self.key.filter(|_| self.ended_nanos.is_none()) else { return };
        let mut value = Mappings::zeroed();
        value.list[..self.installed.len()].copy_from_slice(&self.installed);
        if self.futile.count >= MAX_FUTILE_COPIES {
            value.no_copies_until_nanos = self.futile.since_nanos + SECOND_NANOS;
        }
        if let Err(error) = map.insert(Plain(key), Plain(value), 0) {
            tracing::debug!("cannot give the kernel the mappings of process {}: {error}", self.pid);
        }
    }
}

/// The first that fit, as the kernel finds the wrong one where two overlap.
fn without_overlaps(mappings: impl Iterator<Item = Mapping>) -> Vec<Mapping> {
    let mut kept = Vec::<Mapping>::new();
    for mapping in mappings {
        let overlaps = |other: &Mapping| other.start < mapping.end && mapping.start < other.end;
        if kept.len() < MAX_MAPPINGS && !kept.iter().any(overlaps) {
            kept.push(mapping);
        }
    }
    kept
}

/// Whether a mapping still says what is at its addresses.
fn is_current(old: &Mapping, space: &AddressSpace, tables: &Tables) -> bool {
    let now = space.find(old.start).and_then(|region| copy::mapping(region, tables).ok());
    now.is_some_and(|now| {
        now.file == old.file
            && now.end >= old.end
            && (now.file == FileId::ANONYMOUS || now.offset_of(old.start) == old.file_offset)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernel_is_given_no_two_mappings_of_one_address() {
        let anonymous = |(start, end)| Mapping { start, end, ..Mapping::zeroed() };
        let hit = [(0x5000, 0x6000), (0x1000, 0x2000), (0x1000, 0x3000), (0x2000, 0x3000)];
        let kept = without_overlaps(hit.into_iter().map(anonymous));
        assert_eq!(kept, [hit[0], hit[1], hit[3]].map(anonymous));
    }
}
