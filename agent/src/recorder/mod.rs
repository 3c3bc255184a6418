//! The flight recorder: the node's last five minutes of samples, with their times and threads.
//!
//! It keeps each interval's block as that was encoded for the collector, and beside it the moments,
//! which refer to its stacks. A `replay` cuts some containers' part out of those.

mod replay;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use pilotlight_profile::waits::Wait;
use tokio::sync::watch;

pub(crate) use self::replay::Replay;
use crate::sampler::Streams;
use crate::stack::Moments;
use crate::target::CgroupId;

/// How far back a capture can reach.
pub(crate) const REACH: SignedDuration = SignedDuration::from_mins(5);
/// It keeps this much more, as a capture takes a moment to arrive.
const SLACK: SignedDuration = SignedDuration::from_secs(15);
/// The intervals that end within this make a level of waits. One alone has too few samples.
const LATELY: SignedDuration = SignedDuration::from_secs(25);
/// How long a capture waits for the interval that has its end.
const TIMEOUT: Duration = Duration::from_secs(15);

/// What is kept of one interval: its encoded block, and the time and thread of each sample.
#[derive(Debug)]
pub(crate) struct Interval {
    /// It is empty if nothing was sampled.
    block: Box<[u8]>,
    /// The target of each of the block's slices.
    cgroups: Vec<CgroupId>,
    moments: Moments,
    /// By target and class, the nanoseconds that were waited.
    waited: BTreeMap<(CgroupId, Wait), f64>,
    bytes: usize,
}

/// By their ends, oldest first.
type Intervals = VecDeque<Arc<Interval>>;

/// The latest intervals, within a budget of memory. Its clones share what is recorded.
#[derive(Clone, Debug)]
pub(crate) struct FlightRecorder {
    intervals: watch::Sender<Intervals>,
    budget_bytes: usize,
    /// Whether the intervals have waits.
    pub(crate) has_waits: bool,
}

impl FlightRecorder {
    pub(crate) fn new(budget_bytes: usize, has_waits: bool) -> Self {
        Self { intervals: watch::Sender::default(), budget_bytes, has_waits }
    }

    /// Adds an interval, and drops the oldest that are out of reach or over the budget.
    pub(crate) fn add(&self, block: &[u8], cgroups: &[CgroupId], moments: Moments) {
        let mut waited = BTreeMap::new();
        for moment in &moments.all {
            let source = &moments.sources[moment.source as usize];
            if let Some(wait) = source.wait {
                *waited.entry((source.cgroup, wait)).or_default() += moment.value_nanos();
            }
        }
        let bytes = block.len() + size_of_val(cgroups) + moments.memory_bytes();
        let interval =
            Interval { block: block.into(), cgroups: cgroups.into(), moments, waited, bytes };
        self.intervals.send_modify(|intervals| {
            let (end, oldest) = (interval.moments.end, interval.moments.end - REACH - SLACK);
            // One that holds late samples is older than the last.
            intervals.insert(
                intervals.partition_point(|other| other.moments.end <= end),
                interval.into(),
            );
            let mut bytes: usize = intervals.iter().map(|interval| interval.bytes).sum();
            while let [first, _, ..] = &*intervals.make_contiguous()
                && (first.moments.end < oldest || bytes > self.budget_bytes)
            {
                bytes -= first.bytes;
                intervals.pop_front();
            }
        });
    }

    /// How many of a target's threads were in such waits, on average over the last half minute.
    pub(crate) fn waiting_threads(
        &self,
        cgroup: CgroupId,
        is_counted: impl Fn(Wait) -> bool,
    ) -> Option<f64> {
        let intervals = self.intervals.borrow();
        let end = intervals.back()?.moments.end;
        let (mut start, mut nanos) = (end, 0.0);
        for interval in
            intervals.iter().rev().take_while(|interval| interval.moments.end > end - LATELY)
        {
            let classes = Wait::ALL.into_iter().filter(|&wait| is_counted(wait));
            nanos += classes.filter_map(|wait| interval.waited.get(&(cgroup, wait))).sum::<f64>();
            start = start.min(interval.moments.start);
        }
        Some(nanos / end.duration_since(start).as_nanos().max(1) as f64)
    }

    /// Has the interval ended that holds `time`, and waits for it.
    pub(crate) async fn catch_up(&self, time: Timestamp, streams: &Streams) {
        let has_it =
            |intervals: &Intervals| intervals.back().is_some_and(|last| last.moments.end >= time);
        let mut intervals = self.intervals.subscribe();
        if !has_it(&intervals.borrow()) {
            streams.flush();
            drop(tokio::time::timeout(TIMEOUT, intervals.wait_for(has_it)).await);
        }
    }

    /// What it has of each target between two times. `None` if it has no part of that time.
    pub(crate) async fn replay(
        &self,
        cgroups: Vec<CgroupId>,
        start: Timestamp,
        end: Timestamp,
    ) -> Option<BTreeMap<CgroupId, Replay>> {
        let intervals = self.intervals.borrow().clone();
        let (start, end) =
            (start.max(intervals.front()?.moments.start), end.min(intervals.back()?.moments.end));
        let replay =
            move || (start < end).then(|| replay::replay(&intervals, &cgroups, start..end));
        tokio::task::spawn_blocking(replay).await.ok()?
    }
}
