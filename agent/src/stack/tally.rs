//! The samples of one interval or capture before they have names: a prefix tree of raw frames, and counts.

use std::sync::{Arc, Weak};

use bytemuck::Zeroable as _;
use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use indexmap::{IndexMap, IndexSet};
use pilotlight_agent_ebpf::maps::{CountKey, FileId, MAX_COUNTS, TargetKey, Thinning, Tick};
use pilotlight_agent_ebpf::record::{Header, Location, RawFrame};
use pilotlight_agent_ebpf::unwind::End;
use pilotlight_profile::{PrefixTree, StackId};

use super::{Call, Record, Slot, Unnamed};

/// 8 MiB, and four times that while they are named. Stacks past this lose their frames and keep
/// their count.
const MAX_NODES: u64 = 1 << 20;

/// A node's own part of a stack.
#[derive(Clone, Debug, Hash, PartialEq, Eq)]
pub(crate) enum Step {
    /// Its name, padded with zeros.
    Process([u8; 16]),
    /// Stands for the callers that are missing.
    Cut,
    Frame(RawFrame),
    /// These three are as in [`Call`].
    IfNamed(RawFrame),
    Opaque(RawFrame, Unnamed),
    Late(Slot),
}

impl Step {
    fn location(&self) -> Option<Location> {
        match self {
            Self::Frame(frame) | Self::IfNamed(frame) | Self::Opaque(frame, _) => {
                Some(frame.location())
            }
            Self::Process(_) | Self::Cut | Self::Late(_) => None,
        }
    }

    fn file(&self) -> Option<FileId> {
        if let Location::File { file, .. } = self.location()? { Some(file) } else { None }
    }
}

/// A stack that was seen.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub(crate) struct Seen {
    pub(crate) target: TargetKey,
    pub(crate) stack: StackId,
    pub(crate) end: End,
    pub(crate) is_wait: bool,
    pub(crate) thinning: Thinning,
}

#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub(crate) steps: IndexSet<Step, RandomState>,
    /// Of indexes into `steps`.
    pub(crate) nodes: PrefixTree<u32>,
    /// The ticks at each stack, or the nanoseconds waited there.
    pub(crate) stacks: IndexMap<Seen, u64, RandomState>,
    /// The stacks that the kernel counts, as indexes into `stacks`.
    by_key: HashMap<CountKey, usize>,
    /// Ticks, by key and time, whose stacks are false if they pass through one of these files.
    doubted: HashMap<(CountKey, u64), Vec<FileId>>,
    /// Lets the namer see whether this still waits for its names.
    token: Arc<()>,
}

/// The offsets that a tally has in some files, with a token that lives as long as it does.
pub(crate) type Offsets = (Weak<()>, HashMap<FileId, HashSet<u32>>);

impl Tally {
    /// An empty one with room for as much as this holds, which spares the next interval its growing.
    pub(crate) fn successor(&self) -> Self {
        let mut next = Self::default();
        next.nodes.reserve(self.nodes.len());
        next.steps.reserve(self.steps.len());
        next.stacks.reserve(self.stacks.len());
        next.by_key.reserve(self.by_key.len());
        next
    }

    /// Whether an interval should end before its time, so that none nears the limit.
    pub(crate) fn is_large(&self) -> bool {
        self.nodes.len() as u64 >= MAX_NODES / 3
    }

    /// What keeps it from reaching the limit if it cannot be ended.
    pub(crate) fn thinning(&self) -> Thinning {
        Thinning::at(self.nodes.len() as u64, MAX_NODES / 2..MAX_NODES)
    }

    /// Adds a stack that the kernel finished. It counts further sightings itself.
    pub(crate) fn add_counted(&mut self, record: &Record) {
        let index = match self.by_key.get(&record.header.key) {
            Some(&index) => index,
            None => self.place_keyed(record),
        };
        self.stacks[index] += u64::from(record.header.is_wait == 0);
    }

    /// Adds a stack that the agent finished: one tick, or a wait that the kernel times.
    pub(crate) fn add(&mut self, record: &Record) {
        if record.header.is_wait != 0 {
            self.place_keyed(record);
        } else {
            let index = self.place(&record.header, &record.frames, record.end);
            self.stacks[index] += 1;
        }
    }

    /// Notes that `files` were no longer mapped at a tick. Its record may be yet to come.
    pub(crate) fn doubt(&mut self, tick: &Tick, files: Vec<FileId>) {
        self.doubted.entry((tick.key, tick.time_nanos)).or_default().extend(files);
    }

    /// Adds what the kernel counted for each stack, and cuts the samples that are false.
    pub(crate) fn close(&mut self, counts: Vec<(CountKey, u64)>) {
        for (key, amount) in counts {
            self.add_count(&key, amount);
        }
        for ((key, _), files) in std::mem::take(&mut self.doubted) {
            if let Some(&index) = self.by_key.get(&key) {
                self.cut_one(index, &files);
            }
        }
    }

    /// Cuts one sample of a stack, so that it keeps only the callees of its frames in `files`.
    fn cut_one(&mut self, index: usize, files: &[FileId]) {
        let Some((&seen, &(1..))) = self.stacks.get_index(index) else { return };
        let steps = Vec::from_iter(self.nodes.walk(seen.stack));
        let is_false = |&step: &u32| {
            self.steps[step as usize].file().is_some_and(|file| files.contains(&file))
        };
        let Some(callees) = steps.iter().position(is_false) else { return };
        let Some(&process) = steps.last() else { return };
        let root = self.nodes.intern(StackId::ROOT, process);
        let cut = self.push(root, Step::Cut);
        let stack =
            steps[..callees].iter().rfold(cut, |parent, &step| self.nodes.intern(parent, step));
        self.stacks[index] -= 1;
        *self.stacks.entry(Seen { stack, end: End::NotReady, ..seen }).or_default() += 1;
    }

    fn add_count(&mut self, key: &CountKey, amount: u64) {
        // The kernel counts a stack only once its record is on its way. Only that of a thread
        // found asleep can fail to arrive.
        let index = self.by_key.get(key).copied().unwrap_or_else(|| {
            self.place(&Header { key: *key, is_wait: 1, ..Header::zeroed() }, &[], End::NotReady)
        });
        self.stacks[index] += amount;
    }

    fn place_keyed(&mut self, record: &Record) -> usize {
        let index = self.place(&record.header, &record.frames, record.end);
        // The kernel's map filled up long before this many, so it counts none of the later ones.
        if self.by_key.len() < 2 * MAX_COUNTS as usize {
            self.by_key.insert(record.header.key, index);
        }
        index
    }

    /// The index of a stack in `stacks`.
    fn place(&mut self, header: &Header, frames: &[Call], end: End) -> usize {
        let has_room = (self.nodes.len() as u64) < MAX_NODES;
        let (frames, end) = if has_room { (frames, end) } else { (&[][..], End::NoRoom) };
        let mut stack = self.push(StackId::ROOT, Step::Process(header.name));
        if end != End::Whole {
            stack = self.push(stack, Step::Cut);
        }
        for (index, call) in frames.iter().enumerate().rev() {
            let step = match *call {
                Call::Native(frame) => {
                    // All but the first of the kernel's frames point after a call.
                    let returned = index > 0 && matches!(frame.location(), Location::Kernel { .. });
                    Step::Frame(RawFrame(frame.0 - u64::from(returned)))
                }
                Call::Reference(_) => Step::Opaque(RawFrame(0), Unnamed::UnreadableRuntime),
                Call::IfNamed(frame) => Step::IfNamed(frame),
                Call::Opaque(frame, reason) => Step::Opaque(frame, reason),
                Call::Late(ref slot) => Step::Late(slot.clone()),
            };
            stack = self.push(stack, step);
        }
        let Header { key: CountKey { target, .. }, is_wait, thinning, .. } = *header;
        let seen = Seen { target, stack, end, is_wait: is_wait != 0, thinning };
        let entry = self.stacks.entry(seen);
        let index = entry.index();
        entry.or_default();
        index
    }

    fn push(&mut self, parent: StackId, step: Step) -> StackId {
        self.nodes.intern(parent, self.steps.insert_full(step).0 as u32)
    }

    /// Where each distinct frame is.
    pub(crate) fn locations(&self) -> impl Iterator<Item = Location> {
        self.steps.iter().filter_map(Step::location)
    }

    pub(crate) fn offsets_in(&self, files: &HashSet<FileId>) -> Offsets {
        let mut offsets = HashMap::<FileId, HashSet<u32>>::default();
        for location in self.locations() {
            if let Location::File { file, offset } = location
                && files.contains(&file)
            {
                offsets.entry(file).or_default().insert(offset);
            }
        }
        (Arc::downgrade(&self.token), offsets)
    }

    /// The files that its frames are in.
    pub(crate) fn files(&self) -> HashSet<FileId> {
        self.steps.iter().filter_map(Step::file).collect()
    }
}
