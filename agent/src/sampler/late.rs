//! Samples whose walks ended well after their interval did, as when a starved agent is slow to build a
//! table. In a later interval they would show a spike that never was, after a gap that never was.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use jiff::Timestamp;

use crate::stack::{Interval, MAX_WAIT, Record, Sampled, Tally, Usage, Waits};
use crate::target::CgroupId;
use crate::unwind::Tables;

/// A sample whose walk ends within this time is counted in the current interval, whichever it began in.
const TOLERANCE_NANOS: u64 = 1_000_000_000;

/// An interval that has been closed.
struct ClosedInterval {
    epoch: u32,
    times: Range<Timestamp>,
    ended_nanos: u64,
    /// The samples that it was sent without.
    tally: Tally,
}

/// The closed intervals that can still be given samples. The oldest is first.
#[derive(Default)]
pub(super) struct LateSamples(VecDeque<ClosedInterval>);

impl LateSamples {
    /// Notes that an interval has been closed, once the samples of the earlier ones have been taken.
    pub(super) fn follow(&mut self, epoch: u32, interval: &Interval, ended_nanos: u64) {
        let kept_nanos = 2 * MAX_WAIT.as_nanos() as u64;
        self.0.retain(|past| past.ended_nanos + kept_nanos > ended_nanos);
        let times = interval.start..interval.end;
        self.0.push_back(ClosedInterval { epoch, times, ended_nanos, tally: Tally::default() });
    }

    /// The tally of an earlier interval, if that is where a sample belongs.
    pub(super) fn tally_for(&mut self, record: &Record, now_nanos: u64) -> Option<&mut Tally> {
        let header = &record.header;
        let past = self.0.iter_mut().find(|past| past.epoch == header.epoch)?;
        (header.time_nanos + TOLERANCE_NANOS < now_nanos).then_some(&mut past.tally)
    }

    pub(super) fn tallies(&self) -> impl Iterator<Item = &Tally> {
        self.0.iter().map(|past| &past.tally)
    }

    /// A second interval over the time of each that has got more samples. `current` lends its targets.
    pub(super) fn take(&mut self, current: &Interval, tables: &mut Tables) -> Vec<Interval> {
        let supplement = |past: &mut ClosedInterval| {
            let tally = std::mem::take(&mut past.tally);
            Interval {
                sampled: Sampled::Cpu,
                period_nanos: current.period_nanos,
                reply: None,
                start: past.times.start,
                end: past.times.end,
                files: tables.lend_files(&tally),
                end_nanos: past.ended_nanos,
                tally,
                waits: Waits::default(),
                memory: None,
                usage: already_accounted(&current.usage),
            }
        };
        self.0.iter_mut().filter(|past| !past.tally.stacks.is_empty()).map(supplement).collect()
    }
}

/// The first interval over that time has the cgroups' own accounts of it.
fn already_accounted(usage: &BTreeMap<CgroupId, Usage>) -> BTreeMap<CgroupId, Usage> {
    let nothing = |usage: &Usage| Usage {
        target: Arc::clone(&usage.target),
        accounted_nanos: usage.accounted_nanos.map(|_| 0),
        ring_full: 0,
        counters: BTreeMap::new(),
    };
    usage.iter().map(|(&cgroup, usage)| (cgroup, nothing(usage))).collect()
}
