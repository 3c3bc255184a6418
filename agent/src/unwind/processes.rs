//! Follows every process, and sees each copied stack through to its end.
//!
//! A walk that needs a listing, a file or a table is parked, the need goes to a worker thread, and
//! the walk is tried again when an answer comes. Nothing here waits for a container's file system.

use std::path::Path;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use pilotlight_agent_ebpf::maps::{FileId, ProcessKey, Thinning};
use pilotlight_agent_ebpf::record::Header;
use pilotlight_agent_ebpf::unwind::End;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use super::Tables;
use super::address_space::{AddressSpace, Identity};
use super::copy::{self, Need};
use super::process::Process;
use crate::binary::files::{Demand, Due, Inspected, Inspection, Inspectors, OpenFile, OpenFiles};
use crate::binary::{Generation, Image};
use crate::go_heap::GoHeaps;
use crate::kernel::{Change, ProcessMap};
use crate::labels::LabelSources;
use crate::metrics::Metrics;
use crate::runtimes::Runtimes;
use crate::stack::{Capacity, Record};
use crate::sys::Error;
use crate::target::CgroupId;

/// For how long a process is looked for after a sign that it may be ending.
const SUSPICION_NANOS: u64 = 2_000_000_000;
/// How often all are looked for, in case one took longer than that.
const CHECK_NANOS: u64 = 60_000_000_000;
/// Past this, a process is followed only once it has been sampled.
const MAX_FOLLOWED: usize = 32_768;

/// A file that the kernel still took to be mapped, after other code had taken its addresses.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Replaced {
    pub(crate) pid: u32,
    pub(crate) file: FileId,
    pub(crate) since_nanos: u64,
}

/// The node's processes with their mappings, and the walks that are parked in them.
pub(crate) struct Processes {
    pub(crate) tables: Tables,
    pub(crate) runtimes: Runtimes,
    pub(crate) label_sources: LabelSources,
    pub(crate) go_heaps: GoHeaps,
    pub(crate) open_files: OpenFiles,
    /// Whether some open file may have lost its last process since they were reviewed.
    needs_review: bool,
    /// Walks that have ended, for the caller to take.
    pub(crate) finished: Vec<Record>,
    /// Files that have been replaced, for the caller to take and doubt the ticks since then.
    pub(crate) replaced: Vec<Replaced>,
    /// When the newest file that the kernel has been given was mapped.
    pub(crate) newest_file_nanos: u64,
    all: HashMap<Generation, Process>,
    current: HashMap<u32, Generation>,
    ended: Vec<Generation>,
    /// The processes that may be ending with no report of it, and since when.
    suspects: HashMap<u32, u64>,
    /// Whether, since the last sweep, some process has mapped code, and some file could not be opened.
    has_remapped: bool,
    has_unreadable: bool,
    /// When every process was last looked for.
    checked_nanos: u64,
    next: u64,
    waiting: HashSet<Generation>,
    parked_bytes: usize,
    max_parked_bytes: usize,
    /// A cgroup has one inspection at a time, so a hung volume holds up no other container.
    inspected: HashSet<CgroupId>,
    inspectors: Inspectors,
    map: ProcessMap,
    metrics: Metrics,
}

impl Processes {
    pub(crate) fn new(
        map: ProcessMap,
        tables: Tables,
        runtimes: Runtimes,
        (label_sources, go_heaps): (LabelSources, GoHeaps),
        inspectors: Inspectors,
        capacity: Capacity,
        metrics: Metrics,
    ) -> Result<Self, Error> {
        Ok(Self {
            tables,
            runtimes,
            label_sources,
            go_heaps,
            open_files: OpenFiles::start()?,
            needs_review: false,
            finished: Vec::new(),
            replaced: Vec::new(),
            newest_file_nanos: 0,
            all: HashMap::default(),
            current: HashMap::default(),
            ended: Vec::new(),
            suspects: HashMap::default(),
            has_remapped: false,
            has_unreadable: false,
            checked_nanos: 0,
            next: 0,
            waiting: HashSet::default(),
            parked_bytes: 0,
            max_parked_bytes: capacity.parked_bytes(),
            inspected: HashSet::default(),
            inspectors,
            map,
            metrics,
        })
    }

    pub(crate) fn is_waiting(&self) -> bool {
        !self.waiting.is_empty() || self.runtimes.is_waiting()
    }

    /// What keeps the parked walks, and the frames that wait for names, within their limits.
    pub(crate) fn thinning(&self) -> Thinning {
        let most = self.max_parked_bytes as u64;
        Thinning::at(self.parked_bytes as u64, most / 2..most).max(self.runtimes.thinning())
    }

    /// The streams that have a walk parked.
    pub(crate) fn parked_streams(&self) -> HashSet<u32> {
        let waiting = self.waiting.iter().filter_map(|generation| self.all.get(generation));
        waiting.flat_map(|process| &process.parked).map(|(record, _)| record.stream()).collect()
    }

    pub(crate) fn apply(&mut self, change: Change, nanos: u64) {
        match change {
            Change::Fork { pid, parent } if self.all.len() < MAX_FOLLOWED => {
                let space =
                    self.live(parent).map(|process| process.space.clone()).unwrap_or_default();
                self.begin(Process::new(pid, parent, nanos, space));
            }
            Change::Exec { pid } if self.all.len() < MAX_FOLLOWED => {
                let parent = self.live(pid).map_or(0, |process| process.parent);
                self.begin(Process::new(pid, parent, nanos, AddressSpace::default()));
            }
            Change::Fork { pid, .. } | Change::Exec { pid } | Change::Exit { pid } => {
                self.end(pid, nanos)
            }
            // A process that outlives its main thread is found again by a sample, and so has no parent here.
            Change::ThreadExit { pid } => {
                if self.live(pid).is_some_and(|process| process.parent == 0) {
                    self.suspects.insert(pid, nanos);
                }
            }
            Change::Map { pid, range } => {
                let Some(generation) = self.current.get(&pid) else { return };
                let Some(process) = self.all.get_mut(generation) else { return };
                self.has_remapped |= process.key.is_some();
                if let Some(key) = process.key.filter(|_| !range.is_anonymous()) {
                    self.label_sources.note_library(key, nanos);
                }
                let files = process.replace_files(&range).into_iter();
                self.replaced.extend(files.map(|file| Replaced { pid, file, since_nanos: nanos }));
                if process.space.is_in_doubt(&range) {
                    process.space.forget(range.start);
                    process.listed_nanos = None;
                } else if !process.space.map(range, nanos) {
                    self.metrics.mappings_refused.inc();
                }
                process.withdraw_stale(&self.tables, &mut self.map);
            }
            Change::Lost => {
                self.metrics.changes_lost.inc();
                let pids: Vec<u32> = self.current.keys().copied().collect();
                pids.into_iter().for_each(|pid| self.end(pid, nanos));
            }
        }
    }

    /// Takes a stack that the kernel could not finish.
    pub(crate) fn accept(&mut self, mut record: Record) {
        let Header { process: key, time_nanos: nanos, .. } = record.header;
        let known = self
            .current
            .get(&key.pid)
            .and_then(|&current| Some((current, self.all.get(&current)?)));
        let generation = match known {
            // The sample is of a process that had this PID a moment ago.
            Some((_, process)) if process.since_nanos > nanos => {
                record.end = End::UnknownCode;
                return self.finished.push(record);
            }
            Some((generation, process)) if process.key.is_none_or(|known| known == key) => {
                generation
            }
            _ => {
                // Its exit may have been reported just before this sample came.
                self.suspects.insert(key.pid, nanos);
                self.begin(Process::new(key.pid, 0, nanos, AddressSpace::default()))
            }
        };
        if let Some(process) = self.all.get_mut(&generation) {
            process.key = Some(key);
            if let Some(callees) = process.first_replaced_frame(&record) {
                record.frames.truncate(callees);
                record.end = End::NotReady;
                return self.finished.push(record);
            }
            self.parked_bytes += size_of_val(&*record.copy);
            process.parked.push((record, process.space.clone()));
            self.waiting.insert(generation);
        }
    }

    pub(crate) fn add_images(&mut self, key: ProcessKey, images: Vec<Image>) {
        let process = self.current.get(&key.pid).and_then(|current| self.all.get_mut(current));
        if let Some(process) =
            process.filter(|process| process.key == Some(key) && !images.is_empty())
        {
            images.into_iter().for_each(|image| process.space.add_image(image));
            process.withdraw_stale(&self.tables, &mut self.map);
        }
    }

    pub(crate) fn take_inspection(&mut self, answer: Inspected) {
        self.inspected.remove(&answer.cgroup);
        let opened = answer.files.iter().flatten().filter(|file| !file.is_retired());
        opened.for_each(|file| self.open_files.add(file));
        let process = self.all.get_mut(&answer.generation);
        self.needs_review |= process.as_ref().is_none_or(|process| process.ended_nanos.is_some());
        let Some(process) = process else { return };
        self.has_remapped = true;
        if let Some((nanos, ranges)) = answer.listing {
            process.listed_nanos = Some(nanos);
            // After an exec, the listing is of another program.
            if process.ended_nanos.is_none_or(|ended| ended > nanos) {
                if !process.space.merge_listing(ranges, nanos) {
                    self.metrics.mappings_refused.inc();
                }
                process.withdraw_stale(&self.tables, &mut self.map);
            }
        }
        for (mapped, file) in process.asked.drain(..).zip(answer.files) {
            mapped.identity.set(match file {
                // It began to be closed while the answer was on its way.
                Some(file) if file.is_retired() => Identity::NotAsked,
                Some(file) if self.tables.adopt(Arc::clone(&file.code)) => {
                    Identity::Known(file.code.id, file.id)
                }
                _ => Identity::Unreadable,
            });
            // Such a file may be open, and is then in no mapping.
            if mapped.identity.get() == Identity::Unreadable {
                (self.has_unreadable, self.needs_review) = (true, true);
            }
        }
    }

    /// Goes on with every parked walk. Those that are overdue end where they are.
    pub(crate) fn advance<'a>(
        &mut self,
        is_overdue: impl Fn(&Header) -> bool,
        directory: impl Fn(CgroupId) -> Option<&'a Path>,
    ) {
        for generation in std::mem::take(&mut self.waiting) {
            let Some(process) = self.all.get_mut(&generation) else { continue };
            let mut hit = Vec::new();
            let mut wanted = Vec::new();
            let mut asking = None;
            let mut list = false;
            let has_unopened = process.has_unopened_files();
            let finished_before = self.finished.len();
            let latest = process.parked.last().map(|(record, _)| record.header);
            for (mut record, then) in std::mem::take(&mut process.parked) {
                let header = record.header;
                let mut gives_up = is_overdue(&header) || self.parked_bytes > self.max_parked_bytes;
                let spaces = [&then, &process.space];
                record.end = match copy::walk(&mut record, spaces, &self.tables, &mut hit) {
                    Ok(end) => end,
                    Err(Need::Listing) if !process.may_list(header.time_nanos) => End::UnknownCode,
                    Err(need) => {
                        match need {
                            Need::Table(file) => {
                                gives_up |= !self.tables.build(file);
                                // The process may be gone before this walk reaches its other files.
                                asking = asking.or(has_unopened.then_some(header));
                            }
                            Need::Listing => (asking, list) = (Some(header), true),
                            Need::File(file) => {
                                asking = Some(header);
                                wanted.push(file);
                            }
                        }
                        if !gives_up {
                            process.parked.push((record, then));
                            continue;
                        }
                        End::NotReady
                    }
                };
                if matches!(record.end, End::UnknownCode | End::UnreadableFile) {
                    process.note_futile_copy(header.time_nanos, &self.tables);
                }
                self.parked_bytes -= size_of_val(&*record.copy);
                if record.end != End::Pending {
                    record.copy = Box::default();
                }
                self.finished.push(record);
            }
            if !hit.is_empty() || self.finished.len() > finished_before {
                process.install(hit, &self.tables, &mut self.map);
                self.newest_file_nanos = self.newest_file_nanos.max(process.newest_file_nanos());
                if let Some(((binary, mapping), sample)) = process.runtime(&self.tables).zip(latest)
                {
                    self.runtimes.notice(&sample, binary, mapping, process.ended_nanos.is_some());
                }
                if let Some(sample) = latest.filter(|_| process.ended_nanos.is_none()) {
                    self.label_sources.notice(&sample, process.go_program(&self.tables));
                    if let Some((profiler, code)) = process.heap_profiler(&self.tables) {
                        self.go_heaps.notice(&sample, profiler, code);
                    }
                }
            }
            if !process.parked.is_empty() {
                self.waiting.insert(generation);
            }
            let Some(header) = asking.filter(|_| process.asked.is_empty()) else { continue };
            let cgroup = CgroupId(header.key.target.cgroup);
            if self.inspected.insert(cgroup) {
                self.inspectors.ask(Inspection {
                    generation,
                    cgroup,
                    cgroup_directory: directory(cgroup).map(Path::to_owned),
                    thread: header.thread,
                    relatives: [process.pid, process.parent],
                    list,
                    files: process.ask_for(wanted),
                });
            }
        }
        self.forget_ended();
    }

    /// The open files that no running process has mapped for a while.
    pub(crate) fn review_files(&mut self, nanos: u64) -> Vec<Due> {
        self.end_vanished(nanos, Vec::from_iter(self.suspects.keys().copied()));
        self.suspects.retain(|_, since| nanos < *since + SUSPICION_NANOS);
        if !std::mem::take(&mut self.needs_review) && !self.open_files.is_closing() {
            return Vec::new();
        }
        let mut demands = HashMap::default();
        for process in self.all.values() {
            for open in process.space.open_files() {
                let demand = demands.entry(open).or_insert(Demand::Walked);
                if process.ended_nanos.is_none() {
                    *demand = Demand::Mapped;
                }
            }
        }
        self.open_files.review(|file: &OpenFile| match demands.get(&file.id) {
            Some(&demand) => demand,
            None if self.tables.is_building(file.code.id) => Demand::Walked,
            None => Demand::None,
        })
    }

    /// Closes what is still open of the containers that have ended, whatever that costs in names.
    pub(crate) fn close_overdue(&mut self, has_ended: impl Fn(CgroupId) -> bool) {
        self.open_files.close_overdue(has_ended);
        let is_running = |key: ProcessKey| {
            let process =
                self.current.get(&key.pid).and_then(|generation| self.all.get(generation));
            process.is_some_and(|process| process.key == Some(key))
        };
        self.runtimes.close_perf_maps(is_running, &self.open_files);
    }

    /// Ends the processes whose exit was not seen, and evicts the files that are no longer needed.
    pub(crate) fn sweep(&mut self, nanos: u64) {
        if nanos >= self.checked_nanos + CHECK_NANOS {
            self.check_all(nanos);
        }
        // A process may have mapped another file over one that is open.
        self.needs_review |= std::mem::take(&mut self.has_remapped);

        let files = || {
            self.all
                .values()
                .flat_map(|process| process.space.files())
                .map(|(_, file)| &file.identity)
        };
        if std::mem::take(&mut self.has_unreadable) {
            // What failed once, for want of a descriptor say, is tried again.
            files()
                .filter(|file| file.get() == Identity::Unreadable)
                .for_each(|file| file.set(Identity::NotAsked));
        }
        // Each question is most often answered by one of the first processes.
        let mut unseen = files().filter_map(|file| match file.get() {
            Identity::Known(id, _) => Some(id),
            Identity::NotAsked | Identity::Unreadable => None,
        });
        let mut seen: HashSet<FileId> = HashSet::default();
        self.tables.evict(|file| {
            seen.contains(&file)
                || unseen.by_ref().inspect(|&id| _ = seen.insert(id)).any(|id| id == file)
        });
        self.runtimes.sweep();
        self.label_sources.sweep();
        self.metrics.processes.set(self.all.len() as i64);
    }

    /// Ends every process whose exit was not seen.
    pub(crate) fn check_all(&mut self, nanos: u64) {
        self.checked_nanos = nanos;
        self.end_vanished(nanos, Vec::from_iter(self.current.keys().copied()));
    }

    /// Of these processes, ends those that have been sampled and that the kernel no longer has.
    fn end_vanished(&mut self, nanos: u64, pids: Vec<u32>) {
        let is_gone = |pid: u32| {
            Pid::from_raw(pid.cast_signed())
                .is_none_or(|pid| test_kill_process(pid) == Err(Errno::SRCH))
        };
        for pid in pids {
            if self.live(pid).is_some_and(|process| process.key.is_some()) && is_gone(pid) {
                self.end(pid, nanos);
            }
        }
        self.forget_ended();
    }

    fn live(&self, pid: u32) -> Option<&Process> {
        self.all.get(self.current.get(&pid)?)
    }

    fn begin(&mut self, process: Process) -> Generation {
        self.end(process.pid, process.since_nanos);
        self.next += 1;
        let generation = Generation(self.next);
        self.current.insert(process.pid, generation);
        self.all.insert(generation, process);
        generation
    }

    fn end(&mut self, pid: u32, nanos: u64) {
        if let Some(generation) = self.current.remove(&pid)
            && let Some(process) = self.all.get_mut(&generation)
        {
            process.ended_nanos = Some(nanos);
            self.needs_review |= process.space.open_files().next().is_some();
            process.withdraw_all(&mut self.map);
            if let Some(key) = process.key {
                self.runtimes.end(key);
                self.label_sources.end(key);
                self.go_heaps.end(key);
            }
            self.ended.push(generation);
        }
    }

    /// A process that has ended is kept for as long as one of its walks is parked.
    fn forget_ended(&mut self) {
        for generation in self.ended.extract_if(.., |ended| !self.waiting.contains(ended)) {
            self.all.remove(&generation);
        }
    }
}
