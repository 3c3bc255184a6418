//! Cuts one container's timeline and profiles out of the flight recorder.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use jiff::Timestamp;
use pilotlight_profile::sample_labels::{PROCESS, THREAD};
use pilotlight_profile::timeline::{Event, Thread, Timeline};
use pilotlight_profile::{
    Block, Completeness, Profile, ProfileType, Sample, SampleLabels, Slice, StackCopier, StackId,
};

use super::{Interval, Intervals};
use crate::stack::Source;
use crate::target::CgroupId;

/// One container's samples between two times, as a timeline and as sums by stack.
#[derive(Debug, Default)]
pub(crate) struct Replay {
    pub(crate) timeline: Timeline,
    threads: IndexSet<Thread, RandomState>,
    ticks: Sums,
    waits: Sums,
}

/// The samples of one type.
#[derive(Debug, Default)]
struct Sums {
    samples: IndexMap<(StackId, SampleLabels), (u64, u128), RandomState>,
    completeness: Completeness,
    period: u64,
}

impl Replay {
    /// A block of one slice, of `cpu` or else of `offcpu`.
    pub(crate) fn profile(&self, profile_type: ProfileType) -> Block {
        let sums = if profile_type == ProfileType::cpu() { &self.ticks } else { &self.waits };
        let mut profile = Profile::new(profile_type);
        profile.cover(self.timeline.start, self.timeline.end, sums.period, &sums.completeness);
        let mut block = profile.into_block();
        let mut copier = StackCopier::new(&self.timeline.stacks);
        for ((stack, labels), &(count, value)) in &sums.samples {
            let stack = copier.copy(*stack, &mut block.stacks);
            block.slices[0].samples.push(Sample { stack, count, value, labels: labels.clone() });
        }
        let slice = &mut block.slices[0];
        slice.completeness.samples = slice.samples.iter().map(|sample| sample.count).sum();
        block
    }

    /// Adds a container's part of one interval.
    fn add(&mut self, cgroup: CgroupId, interval: &Interval, block: &Block) {
        let window = self.timeline.start..self.timeline.end;
        let slices =
            interval.cgroups.iter().zip(&block.slices).filter(|(other, _)| **other == cgroup);
        slices.for_each(|(_, slice)| self.cover(slice, &window));
        let mut copier = StackCopier::new(&block.stacks);
        let mut threads = HashMap::default();
        for moment in &interval.moments.all {
            let Source { cgroup: owner, ref labels, wait } =
                interval.moments.sources[moment.source as usize];
            if owner != cgroup {
                continue;
            }
            let time = interval.moments.time_of(moment);
            let (start, end) = (time.start.max(window.start), time.end.min(window.end));
            // A tick belongs to the instant at its end.
            if start >= end || wait.is_none() && end < time.end {
                continue;
            }
            let length_nanos = end.duration_since(start).as_nanos() as u64;
            let (sums, value_nanos) = if wait.is_some() {
                (&mut self.waits, (length_nanos as f64 * f64::from(moment.weight)) as u64)
            } else {
                let nanos = self.ticks.period * moment.weight.round() as u64;
                (&mut self.ticks, nanos)
            };
            let stack = copier.copy(moment.stack, &mut self.timeline.stacks);
            let (count, value) = sums.samples.entry((stack, labels.clone())).or_default();
            (*count, *value) = (*count + 1, *value + u128::from(value_nanos));
            let thread = *threads.entry((moment.source, moment.thread)).or_insert_with(|| {
                let [process, name] = [PROCESS, THREAD].map(|name| labels.get(name).to_owned());
                self.threads.insert_full(Thread { id: moment.thread, process, name }).0 as u32
            });
            let start_nanos = start.duration_since(window.start).as_nanos() as u64;
            self.timeline.events.push(Event {
                start_nanos,
                length_nanos,
                value_nanos,
                thread,
                stack,
                wait,
            });
        }
    }

    /// Takes in a slice's completeness, as far as its time lies in `window`.
    fn cover(&mut self, slice: &Slice, window: &Range<Timestamp>) {
        let is_cpu = slice.series.profile_type == ProfileType::cpu();
        let sums = if is_cpu { &mut self.ticks } else { &mut self.waits };
        sums.period = slice.period;
        let within = slice.end.min(window.end).duration_since(slice.start.max(window.start));
        let share = within.div_duration_f64(slice.end.duration_since(slice.start)).clamp(0.0, 1.0);
        let mut part = slice.completeness.clone();
        let by_reason = [&mut part.lost, &mut part.cut, &mut part.unnamed];
        let totals = [&mut part.accounted_nanos, &mut part.sampled_nanos, &mut part.frames];
        for amount in by_reason.into_iter().flat_map(BTreeMap::values_mut).chain(totals) {
            *amount = (*amount as f64 * share).ceil() as u64;
        }
        for counts in [&mut part.lost, &mut part.cut, &mut part.unnamed] {
            counts.retain(|_, count| *count > 0);
        }
        sums.completeness += &part;
    }
}

/// A wait is in the interval in which it ended, so those after the window are read too.
pub(super) fn replay(
    intervals: &Intervals,
    cgroups: &[CgroupId],
    Range { start, end }: Range<Timestamp>,
) -> BTreeMap<CgroupId, Replay> {
    let empty =
        || Replay { timeline: Timeline { start, end, ..Timeline::default() }, ..Replay::default() };
    let mut replays = BTreeMap::from_iter(cgroups.iter().map(|&cgroup| (cgroup, empty())));
    for interval in intervals.iter().filter(|interval| interval.moments.end > start) {
        let mut present =
            replays.iter_mut().filter(|(cgroup, _)| interval.cgroups.contains(cgroup)).peekable();
        if let Some(Ok(block)) = present.peek().map(|_| Block::decode(&interval.block)) {
            present.for_each(|(&cgroup, replay)| replay.add(cgroup, interval, &block));
        }
    }
    for replay in replays.values_mut() {
        replay.timeline.threads = replay.threads.drain(..).collect();
        replay.timeline.events.sort_by_key(|event| event.start_nanos);
    }
    replays
}
