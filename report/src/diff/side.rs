//! One side of a comparison: samples, kept apart by pod and by interval.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use jiff::Timestamp;
use pilotlight_profile::coverage::Coverage;
use pilotlight_profile::{
    Block, Completeness, ContainerCounters, Labels, Profile, ProfileType, Sample, Series, Slice,
    StackCopier, StackId, Stacks, time,
};

use super::Evidence;

/// Go and async-profiler both sample once in this many bytes, unless they are told otherwise.
const BYTES_A_SAMPLE: u64 = 512 << 10;
/// For times that come with no counts.
const NANOS_A_SAMPLE: u64 = 10_000_000;
/// In a side of waits, the one frame that stands for all time on a CPU.
pub(super) const RUNNING: &str = "[running]";

/// A pod, a run or a group of pods, in one part of the time. Only equality of the numbers matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cell {
    pub pod: u32,
    pub interval: u32,
}

/// The samples of one [`Cell`].
#[derive(Debug)]
pub(super) struct Sums {
    pub(super) stacks: HashMap<StackId, (u64, u128)>,
    start: Timestamp,
    end: Timestamp,
    /// How long its pods ran, summed.
    nanos: u64,
    period: u64,
}

/// The samples of the base or of the new version, by [`Cell`].
#[derive(Debug)]
pub struct Side {
    profile_type: ProfileType,
    pub(super) stacks: Stacks,
    pub(super) cells: BTreeMap<Cell, Sums>,
    /// When any of its pods ran.
    covered: Coverage,
    /// The stack of [`RUNNING`], if it has that.
    running: Option<StackId>,
    least_sample_value: f64,
}

/// Adds slices whose stacks are all in one table.
#[derive(Debug)]
pub struct SideAdder<'a> {
    side: &'a mut Side,
    copier: StackCopier<'a>,
}

impl SideAdder<'_> {
    pub fn add(&mut self, cell: Cell, slice: &Slice) {
        self.add_samples(cell, slice);
        let nanos = slice.end.duration_since(slice.start).as_nanos();
        self.side.add_time(cell, nanos.try_into().unwrap_or(0));
    }

    /// The same for a caller that gives the cell's [time](Side::add_time) apart.
    pub fn add_samples(&mut self, cell: Cell, slice: &Slice) {
        self.side.covered.add(&Coverage::of(time::nanos(slice.start), time::nanos(slice.end)));
        self.add_lasting(cell, slice, 0);
    }

    fn add_lasting(&mut self, cell: Cell, slice: &Slice, nanos: u64) {
        let &Slice { start, end, period, .. } = slice;
        let empty = || Sums { stacks: HashMap::default(), start, end, nanos: 0, period };
        let sums = self.side.cells.entry(cell).or_insert_with(empty);
        (sums.start, sums.end) = (sums.start.min(start), sums.end.max(end));
        (sums.nanos, sums.period) = (sums.nanos.saturating_add(nanos), sums.period.max(period));
        for sample in slice.samples.iter().filter(|sample| sample.value > 0) {
            let stack = self.copier.copy(sample.stack, &mut self.side.stacks);
            let (count, value) = sums.stacks.entry(stack).or_default();
            *count = count.saturating_add(sample.count);
            *value = value.saturating_add(sample.value);
        }
    }
}

impl Side {
    pub fn new(profile_type: ProfileType) -> Self {
        Self {
            profile_type,
            stacks: Stacks::default(),
            cells: BTreeMap::new(),
            covered: Coverage::default(),
            running: None,
            least_sample_value: 1.0,
        }
    }

    pub fn adder<'a>(&'a mut self, stacks: &'a Stacks) -> SideAdder<'a> {
        SideAdder { side: self, copier: StackCopier::new(stacks) }
    }

    /// Adds to how long the pods of a cell ran, if it has been given a slice.
    pub fn add_time(&mut self, cell: Cell, nanos: u64) {
        self.cells.entry(cell).and_modify(|sums| sums.nanos = sums.nanos.saturating_add(nanos));
    }

    /// Adds CPU time to a side of waits. Their shares are then of all the time that the work took, so
    /// waits can grow as a whole, or from nothing, and small ones stay small.
    pub fn add_running(&mut self, cell: Cell, [start, end]: [Timestamp; 2], nanos: u128) {
        let stack = *self.running.get_or_insert_with(|| self.stacks.named([RUNNING]));
        self.covered.add(&Coverage::of(time::nanos(start), time::nanos(end)));
        let empty = || Sums { stacks: HashMap::default(), start, end, nanos: 0, period: 0 };
        let sums = self.cells.entry(cell).or_insert_with(empty);
        (sums.start, sums.end) = (sums.start.min(start), sums.end.max(end));
        let (_, value) = sums.stacks.entry(stack).or_default();
        *value = value.saturating_add(nanos);
    }

    /// Has both sides of waits count in the heavier samples of the two. One that has no waits may
    /// have missed by chance the few heavy ones that the other has.
    pub fn weigh_alike(&mut self, other: &mut Self) {
        let heavier = self.sample_value().max(other.sample_value()).max(NANOS_A_SAMPLE as f64);
        self.least_sample_value = heavier;
        other.least_sample_value = heavier;
    }

    /// Adds a file, or a target of a capture, as a pod of its own.
    pub fn add_run(&mut self, profile: Profile) {
        let cell = Cell { pod: self.cells.len() as u32, interval: 0 };
        let block = profile.into_block();
        block.slices.iter().for_each(|slice| self.adder(&block.stacks).add(cell, slice));
    }

    pub fn profile_type(&self) -> &ProfileType {
        &self.profile_type
    }

    pub fn is_empty(&self) -> bool {
        self.cells.values().all(|sums| sums.stacks.is_empty())
    }

    pub fn memory_bytes(&self) -> usize {
        let rows: usize = self.cells.values().map(|sums| sums.stacks.capacity()).sum();
        self.stacks.memory_bytes() + rows * size_of::<(StackId, (u64, u128))>()
    }

    /// A slice for each cell, and at least one.
    pub fn to_block(&self) -> Block {
        let millis = self.millis();
        let slice = |(cell, sums): (&Cell, &Sums)| {
            let numbers = [
                ("pod", cell.pod.into()),
                ("interval", cell.interval.into()),
                ("nanos", sums.nanos),
                ("side_millis", millis),
            ];
            let labels =
                Labels::from(numbers.map(|(name, number)| (name.into(), number.to_string())));
            let samples = sums.stacks.iter().map(|(&stack, sum)| Sample::new(stack, sum.0, sum.1));
            Slice {
                series: Series { profile_type: self.profile_type.clone(), labels },
                start: sums.start,
                end: sums.end,
                period: sums.period,
                completeness: Completeness::default(),
                counters: ContainerCounters::new(),
                samples: samples.collect(),
            }
        };
        if self.cells.is_empty() {
            return Profile::new(self.profile_type.clone()).into_block();
        }
        Block { stacks: self.stacks.clone(), slices: self.cells.iter().map(slice).collect() }
    }

    /// Undoes [`Self::to_block`].
    pub fn from_block(block: &Block) -> Option<Self> {
        let mut side = Self::new(block.slices.first()?.series.profile_type.clone());
        let mut adder = side.adder(&block.stacks);
        for slice in &block.slices {
            let number = |name| slice.series.labels.get(name).and_then(|text| text.parse().ok());
            let [pod, interval, nanos, millis]: [u64; 4] =
                ["pod", "interval", "nanos", "side_millis"].map(|name| number(name).unwrap_or(0));
            // Only its length is known, and only that is used.
            adder.side.covered =
                Coverage::of(0, i64::try_from(millis).ok()?.checked_mul(1_000_000)?);
            adder.add_lasting(Cell { pod: pod as u32, interval: interval as u32 }, slice, nanos);
        }
        Some(side)
    }

    /// All of it, added up.
    pub fn to_profile(&self) -> Profile {
        Profile::from_blocks(self.profile_type.clone(), [&self.to_block()])
    }

    /// The count and the value of each stack in each cell, but for the time spent running.
    fn sampled(&self) -> impl Iterator<Item = (f64, f64)> {
        let sums = self.cells.values().flat_map(|sums| &sums.stacks);
        let sums = sums.filter(|&(&stack, _)| Some(stack) != self.running);
        sums.map(|(_, &(count, value))| (count as f64, value as f64))
    }

    pub(super) fn total(&self) -> f64 {
        let sums = self.cells.values().flat_map(|sums| sums.stacks.values());
        sums.map(|&(_, value)| value as f64).sum()
    }

    /// What one independent observation is worth. Where samples differ, the heavy ones set it.
    pub(super) fn sample_value(&self) -> f64 {
        let period = self.cells.values().map(|sums| sums.period).max().filter(|&period| period > 0);
        let uncounted = match &*self.profile_type.unit {
            // The counts of an allocation profile are estimates of objects, not samples.
            "bytes" => return period.unwrap_or(BYTES_A_SAMPLE) as f64,
            "nanoseconds" => period.unwrap_or(NANOS_A_SAMPLE) as f64,
            _ => 1.0,
        };
        let each = |count: f64, value: f64| if count > 0.0 { value / count } else { uncounted };
        let weighted: f64 = self.sampled().map(|(count, value)| value * each(count, value)).sum();
        let total: f64 = self.sampled().map(|(_, value)| value).sum();
        (weighted / total.max(1.0)).max(self.least_sample_value)
    }

    /// From its first slice's start to its last one's end, if they have times.
    pub fn span(&self) -> Option<(Timestamp, Timestamp)> {
        let timed = || self.cells.values().filter(|sums| sums.end != Timestamp::UNIX_EPOCH);
        timed().map(|sums| sums.start).min().zip(timed().map(|sums| sums.end).max())
    }

    /// Whether both have several intervals, and each overlaps the other's of that number.
    pub(super) fn is_beside(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|side| {
            let mut spans = BTreeMap::new();
            for (cell, &Sums { start, end, .. }) in &side.cells {
                let span = spans.entry(cell.interval).or_insert((start, end));
                *span = (span.0.min(start), span.1.max(end));
            }
            spans
        });
        ours.len() > 1
            && ours.keys().eq(theirs.keys())
            && ours.values().zip(theirs.values()).all(|(a, b)| a.0 < b.1 && b.0 < a.1)
    }

    /// How long its pods ran, summed, if that is known for all of them.
    pub(super) fn pod_seconds(&self) -> Option<f64> {
        let seconds = |sums: &Sums| (sums.nanos > 0).then(|| sums.nanos as f64 / 1e9);
        self.cells.values().map(seconds).sum()
    }

    /// The value a second of all the pods that ran at one time. Gaps in their data do not count.
    pub(super) fn rate(&self) -> Option<f64> {
        let millis = self.span().map(|_| self.millis()).filter(|&millis| millis > 1)?;
        Some(self.total() / self.pod_seconds()?.min(millis as f64 / 1000.0))
    }

    fn millis(&self) -> u64 {
        let mut covered = self.covered.clone();
        covered.join();
        covered.millis()
    }

    pub(super) fn evidence(&self) -> Evidence {
        let used = || self.cells.iter().filter(|(_, sums)| !sums.stacks.is_empty());
        let distinct =
            |of: fn(&Cell) -> u32| BTreeSet::from_iter(used().map(|(cell, _)| of(cell))).len();
        let times = self.span().map(|(start, end)| (format!("{start:.0}"), format!("{end:.0}")));
        let (from, to) = times.unwrap_or_default();
        Evidence {
            pods: distinct(|cell| cell.pod) as u32,
            intervals: distinct(|cell| cell.interval) as u32,
            samples: (self.total() / self.sample_value()).round() as u64,
            from,
            to,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use pilotlight_profile::examples::block;

    /// Two pods use a core each, before and after an hour with no data.
    #[test]
    fn gap_does_not_lower_the_rate() {
        let Block { stacks, mut slices } = block(&[(&["main"], 1000)]);
        let mut side = Side::new(ProfileType::cpu());
        for _ in 0..2 {
            (0..2).for_each(|pod| side.adder(&stacks).add(Cell { pod, interval: 0 }, &slices[0]));
            slices[0].start += Duration::from_secs(3600);
            slices[0].end += Duration::from_secs(3600);
        }
        assert_eq!(side.rate(), Some(2e9));
        assert_eq!(Side::from_block(&side.to_block()).unwrap().rate(), Some(2e9));
    }
}
