//! The samples of one interval or capture before they have names: a prefix tree of raw frames, and counts.

use std::sync::{Arc, Weak};

use bytemuck::Zeroable as _;
use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use indexmap::{IndexMap, IndexSet};
use pilotlight_agent_ebpf::maps::{
    CONTINUOUS, CountKey, FileId, MAX_COUNTS, TargetKey, Thinning, Tick, Trigger,
};
use pilotlight_agent_ebpf::record::{Header, Location, RawFrame};
use pilotlight_agent_ebpf::unwind::End;
use pilotlight_profile::{PrefixTree, StackId};

use super::ticks::{TimedTick, find_throttled};
use super::{Call, LabelSets, LabelsId, Record, Slot, Unnamed};

/// 8 MiB, and four times that while they are named. Stacks past this lose their frames and keep
/// their count.
const MAX_NODES: u64 = 1 << 20;
/// Past this many pairs of a stack and its labels, a new pair loses its labels and keeps its count.
pub(super) const MAX_ROWS: usize = 1 << 19;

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
    /// Only the innermost of the calls that are inlined at a frame. Go's own stacks list each apart.
    Innermost(RawFrame),
}

impl Step {
    fn location(&self) -> Option<Location> {
        match self {
            Self::Frame(frame)
            | Self::IfNamed(frame)
            | Self::Opaque(frame, _)
            | Self::Innermost(frame) => Some(frame.location()),
            Self::Process(_) | Self::Cut | Self::Late(_) => None,
        }
    }

    fn file(&self) -> Option<FileId> {
        if let Location::File { file, .. } = self.location()? { Some(file) } else { None }
    }
}

/// A stack in a tally, with all but the labels that its samples are counted by.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub(crate) struct Seen {
    pub(crate) target: TargetKey,
    pub(crate) stack: StackId,
    pub(crate) end: End,
    /// Whether it has a size, where a tick's has a count.
    pub(crate) is_measured: bool,
    pub(crate) thinning: Thinning,
}

/// The stacks and labels of some samples, each kept once, with the count of each pair.
#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub(crate) steps: IndexSet<Step, RandomState>,
    /// Of indexes into `steps`.
    pub(crate) nodes: PrefixTree<u32>,
    pub(crate) labels: LabelSets,
    /// The ticks at each stack with each set of labels, or the bytes there.
    pub(crate) stacks: IndexMap<(Seen, LabelsId), u64, RandomState>,
    /// The continuous stream's ticks one by one. Those that the kernel `logged` join them at the end.
    pub(crate) ticks: Vec<TimedTick>,
    pub(crate) logged: Vec<Tick>,
    /// The stacks that the kernel does not send again, by [`CountKey::of_stack`].
    by_key: HashMap<CountKey, Seen>,
    /// Ticks, by key, IDs and time, whose stacks are false if they pass through one of these files.
    doubted: HashMap<(CountKey, u64, u64), Vec<FileId>>,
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
            || self.stacks.len() >= MAX_ROWS / 2
            || self.labels.is_large()
    }

    /// What keeps it from reaching the limit if it cannot be ended.
    pub(crate) fn thinning(&self) -> Thinning {
        Thinning::at(self.nodes.len() as u64, MAX_NODES / 2..MAX_NODES)
    }

    /// Adds a sample that the kernel finished. It counts further ones itself, unless they have IDs.
    pub(crate) fn add_counted(&mut self, record: &Record) {
        let seen = match self.by_key.get(&record.header.key.of_stack()) {
            Some(&seen) => seen,
            // The record that had them was one of an earlier stream with this ID.
            None if record.header.omits_frames != 0 => {
                self.intern_stack(&record.header, &[], End::NotReady)
            }
            None => self.intern_stack_keyed(record),
        };
        self.add_record(seen, record);
    }

    /// Adds a stack that the agent finished: one tick, or one whose measure comes later.
    pub(crate) fn add(&mut self, record: &Record) {
        let seen = match record.header.trigger {
            Trigger::ALLOCATION => self.intern_stack_keyed(record),
            _ => self.intern_stack(&record.header, &record.frames, record.end),
        };
        let row = self.add_record(seen, record);
        if record.stream() == CONTINUOUS {
            let Header { time_nanos, thread, .. } = record.header;
            self.ticks.push(TimedTick { time_nanos, thread, row, is_throttled: false });
        }
    }

    /// Adds one sample of a stack, and gives its index in `stacks`.
    fn add_record(&mut self, seen: Seen, record: &Record) -> u32 {
        self.labels.learn(record);
        let labels = self.labels.find(&record.header.key, record.header.ids);
        *self.amount(seen, labels) += u64::from(!seen.is_measured);
        self.row(seen, labels)
    }

    /// Notes that `files` were no longer mapped at a tick. Its record may be yet to come.
    pub(crate) fn doubt(&mut self, tick: &Tick, files: Vec<FileId>) {
        self.doubted.entry((tick.key, tick.ids, tick.time_nanos)).or_default().extend(files);
    }

    /// Adds what the kernel counted for each stack, and cuts the samples that are false.
    pub(crate) fn close(&mut self, counts: Vec<(CountKey, u64)>) {
        for (key, amount) in counts.into_iter().filter(|&(_, amount)| amount > 0) {
            self.add_count(&key, amount);
        }
        let mut cut = HashMap::default();
        for (tick @ (key, ids, _), files) in std::mem::take(&mut self.doubted) {
            if let Some(&seen) = self.by_key.get(&key.of_stack()) {
                cut.extend(
                    self.cut_one(seen, self.labels.find(&key, ids), &files).map(|it| (tick, it)),
                );
            }
        }
        let mut logged = std::mem::take(&mut self.logged);
        for (is_throttled, tick) in find_throttled(&mut logged).into_iter().zip(&logged) {
            let Tick { key, ids, time_nanos, thread, .. } = *tick;
            let seen =
                cut.get(&(key, ids, time_nanos)).or_else(|| self.by_key.get(&key.of_stack()));
            if let Some(&seen) = seen {
                let row = self.row(seen, self.labels.find(&key, ids));
                self.ticks.push(TimedTick { time_nanos, thread, row, is_throttled });
            }
        }
    }

    /// Cuts one sample of a stack, so that it keeps only the callees of its frames in `files`. Gives
    /// the stack that it has then, if it has any such frame.
    fn cut_one(&mut self, seen: Seen, labels: LabelsId, files: &[FileId]) -> Option<Seen> {
        if *self.amount(seen, labels) == 0 {
            return None;
        }
        let steps = Vec::from_iter(self.nodes.walk(seen.stack));
        let is_false = |&step: &u32| {
            self.steps[step as usize].file().is_some_and(|file| files.contains(&file))
        };
        let callees = steps.iter().position(is_false)?;
        let root = self.nodes.intern(StackId::ROOT, *steps.last()?);
        let cut = self.push(root, Step::Cut);
        let stack =
            steps[..callees].iter().rfold(cut, |parent, &step| self.nodes.intern(parent, step));
        *self.amount(seen, labels) -= 1;
        let seen = Seen { stack, end: End::NotReady, ..seen };
        *self.amount(seen, labels) += 1;
        Some(seen)
    }

    fn add_count(&mut self, key: &CountKey, amount: u64) {
        // The kernel counts a stack only once its record is on its way. Only that of an
        // allocation can fail to arrive.
        let seen = self.by_key.get(&key.of_stack()).copied().unwrap_or_else(|| {
            self.intern_stack(
                &Header { key: *key, trigger: Trigger::ALLOCATION, ..Header::zeroed() },
                &[],
                End::NotReady,
            )
        });
        *self.amount(seen, self.labels.find(key, 0)) += amount;
    }

    fn amount(&mut self, seen: Seen, labels: LabelsId) -> &mut u64 {
        let row = self.row(seen, labels);
        &mut self.stacks[row as usize]
    }

    fn row(&mut self, seen: Seen, labels: LabelsId) -> u32 {
        let has_room = self.stacks.len() < MAX_ROWS || self.stacks.contains_key(&(seen, labels));
        let entry = self.stacks.entry((seen, if has_room { labels } else { LabelsId::OTHER }));
        let row = entry.index() as u32;
        entry.or_default();
        row
    }

    fn intern_stack_keyed(&mut self, record: &Record) -> Seen {
        let seen = self.intern_stack(&record.header, &record.frames, record.end);
        // The kernel's map filled up long before this many, so it counts none of the later ones.
        if self.by_key.len() < 2 * MAX_COUNTS as usize {
            self.by_key.insert(record.header.key.of_stack(), seen);
        }
        seen
    }

    /// Puts a stack in `nodes`.
    pub(super) fn intern_stack(&mut self, header: &Header, frames: &[Call], end: End) -> Seen {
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
        let Header { key: CountKey { target, .. }, trigger, thinning, .. } = *header;
        Seen { target, stack, end, is_measured: trigger == Trigger::ALLOCATION, thinning }
    }

    pub(super) fn push(&mut self, parent: StackId, step: Step) -> StackId {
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

#[cfg(test)]
mod tests {
    use pilotlight_agent_ebpf::labels::PairHeader;
    use pilotlight_agent_ebpf::maps::Mapping;

    use super::*;
    use crate::stack::RawLabels;

    const FILE: FileId = FileId(1);

    /// A tick at one stack, whose label `user` has this hash and 128 bytes. `span` is an ID, or 0.
    fn record(user: u64, span: u64) -> Record {
        let mut words = vec![PairHeader::new(PairHeader::NAMED, 4, 128).0];
        words.push(u64::from_le_bytes(*b"user\0\0\0\0"));
        words.extend(bytemuck::pod_collect_to_vec::<u8, u64>(format!("{user:0128}").as_bytes()));
        let mut header = Header { ids: span, set_words: words.len() as u16, ..Header::zeroed() };
        header.key.labels = user;
        words.extend([PairHeader::new(PairHeader::SPAN, 0, 24).0, 0, 0, span.to_be()]);
        let mapping = Mapping { file: FILE, ..Mapping::zeroed() };
        Record {
            header,
            frames: vec![Call::Native(RawFrame::user(&mapping, 0))],
            labels: RawLabels { words: words.into(), attribute_names: None },
            end: End::Whole,
            copy: Box::default(),
            asleep: None,
        }
    }

    /// A doubted tick is cut under its own labels and IDs, and the other ticks of its stack are not.
    #[test]
    fn doubted_ticks_keep_their_labels() {
        let mut tally = Tally::default();
        let records = [record(1, 0), record(2, 0), record(2, 7)];
        records.iter().for_each(|record| tally.add_counted(record));
        for Record { header, .. } in [&records[0], &records[2]] {
            tally.doubt(&Tick { key: header.key, ids: header.ids, ..Tick::zeroed() }, vec![FILE]);
        }
        tally.close(vec![(records[0].header.key, 4)]);
        let describe = |(&(seen, labels), &amount): (&(Seen, LabelsId), &u64)| {
            let text = |name| tally.labels.get(labels).get(name).trim_start_matches('0');
            (amount > 0).then(|| (text("user"), text("span_id"), seen.end, amount))
        };
        let expected = [
            ("1", "", End::Whole, 4),
            ("1", "", End::NotReady, 1),
            ("2", "", End::Whole, 1),
            ("2", "7", End::NotReady, 1),
        ];
        let rows = HashSet::from_iter(tally.stacks.iter().filter_map(describe));
        assert_eq!(rows, HashSet::from_iter(expected));
    }

    /// A tally that cannot be ended loses new IDs, then new labels, and never a sample.
    #[test]
    fn endless_labels_are_bounded() {
        const TICKS: u64 = 70_000;
        let mut tally = Tally::default();
        (1..=TICKS).for_each(|tick| tally.add_counted(&record(tick, tick)));
        assert!(tally.is_large());
        assert_eq!(tally.stacks.values().sum::<u64>(), TICKS);
        let sets = Vec::from_iter(tally.stacks.keys().map(|&(_, labels)| tally.labels.get(labels)));
        let mut kinds =
            Vec::from_iter(sets.iter().map(|set| (set.has_ids(), set.get("user").len())));
        kinds.dedup();
        assert_eq!(kinds, [(true, 128), (false, 128), (false, 0)]);
    }
}
