//! One line of a timeline, while its parts are laid out in steps.

use std::ops::Range;
use std::time::Duration;

use pilotlight_compact::{SECOND, Tier};
use pilotlight_profile::{Fraction, Labels};

use super::scan::{Part, Recorded, Scan};

/// A step that would give more is made longer.
const MAX_POINTS_IN_A_LINE: u64 = 10_000;
/// Intervals that are meant to be as long as a step differ by less than this.
const JITTER_NANOS: u64 = SECOND as u64;

#[derive(Debug, serde::Serialize, schemars::JsonSchema)]
#[schemars(rename = "Line")]
pub(crate) struct Timeline {
    pub(crate) labels: Labels,
    /// A flow's sum, or a level's average.
    pub(crate) total: u128,
    pub(crate) recorded_seconds: Option<f64>,
    /// In Unix nanoseconds.
    #[serde(skip)]
    pub(crate) recorded_until: Option<i64>,
    /// A flow's amount each second, or a level.
    pub(crate) rate: Option<f64>,
    /// The total of each step. Point i covers one step from `start` plus i steps.
    pub(crate) points: Vec<u128>,
    /// The rate of each step in which anything was recorded.
    pub(crate) rates: Vec<Option<f64>>,
}

/// The steps of a scan, in Unix nanoseconds.
#[derive(Clone, Debug)]
pub(super) struct Steps {
    pub(super) from: i64,
    pub(super) step: i64,
    pub(super) count: usize,
    range_read: Range<i64>,
    is_level: bool,
}

impl Steps {
    /// The step is a multiple of the coarsest resolution in the scan.
    pub(super) fn new(scan: &Scan, asked: Duration) -> Self {
        let extent = scan.extent();
        let blocks = scan.blocks().iter().map(|block| &block.row);
        let inside =
            blocks.filter(|row| row.first_time < extent.end && row.last_time >= extent.start);
        let tiers = inside.map(|row| row.tier);
        let least = extent.end.abs_diff(extent.start) / MAX_POINTS_IN_A_LINE;
        let step = asked.as_nanos().max(least.into()).clamp(1, i64::MAX as u128 / 4);
        // A step that holds whole buckets needs no more than the catalog.
        let unit = |tier: Tier| match step > tier.bucket_length() as u128 {
            true => tier.bucket_length(),
            false => tier.resolution(),
        };
        let unit = tiers.map(unit).max().unwrap_or(Tier::Recent.resolution());
        let step = step.next_multiple_of(unit as u128) as i64;
        let from = extent.start.saturating_sub(extent.start.rem_euclid(step));
        let count = extent.end.abs_diff(from).div_ceil(step as u64).max(1) as usize;
        let range_read = scan.range_read().clone();
        let is_level = scan.profile_type.is_level();
        Self { from, step, count, range_read, is_level }
    }

    /// The index of the step that holds a time, or else of the nearest.
    fn index(&self, time: i64) -> usize {
        ((time.max(self.from).abs_diff(self.from) / self.step as u64) as usize).min(self.count - 1)
    }

    fn times(&self, index: usize) -> Range<i64> {
        let edge = |index| {
            self.from.saturating_add_unsigned((self.step as u64).saturating_mul(index as u64))
        };
        edge(index)..edge(index + 1)
    }

    /// The part of a step that is in the range read. It may be empty.
    pub(super) fn time_read(&self, index: usize) -> Range<i64> {
        let Range { start, end } = self.times(index);
        start.max(self.range_read.start)..end.min(self.range_read.end)
    }

    /// Each step that a part may reach, with the share of its time that is there and in the range read.
    pub(super) fn shares_of(&self, part: &Part) -> impl Iterator<Item = (usize, f64)> {
        let hull = part.hull();
        let millis = part.coverage.millis();
        (self.index(hull.start)..=self.index(hull.end - 1)).filter_map(move |index| {
            let read = Some(self.time_read(index)).filter(|read| !read.is_empty())?;
            Some((index, part.coverage.millis_within(&read) as f64 / millis as f64))
        })
    }
}

#[derive(Clone, Debug)]
pub(super) struct Line {
    /// Of the parts in the range.
    sum: u128,
    /// The same by step. A part is in the step of its middle, unless it is longer than a step.
    sums: Vec<u128>,
    /// By step, of every part by how much of its time is there and in the range read.
    prorated: Vec<f64>,
}

impl Line {
    pub(super) fn new(steps: &Steps) -> Self {
        Self { sum: 0, sums: vec![0; steps.count], prorated: vec![0.0; steps.count] }
    }

    pub(super) fn add(&mut self, steps: &Steps, part: &Part, value: u128) {
        for (index, share) in steps.shares_of(part) {
            self.prorated[index] += value as f64 * share;
        }
        if !part.is_in_range {
            return;
        }
        self.sum = self.sum.saturating_add(value);
        let mut add =
            |index: usize, value| self.sums[index] = self.sums[index].saturating_add(value);
        if !part.outlasts(steps.step as u64 + JITTER_NANOS) {
            return add(steps.index(part.time), value);
        }
        let hull = part.hull();
        let millis = part.coverage.millis();
        let (first, last) = (steps.index(hull.start), steps.index(hull.end - 1));
        let mut given = 0;
        for index in first..=last {
            let until = if index == last { hull.end } else { steps.times(index).end };
            let so_far = part.coverage.millis_within(&(hull.start..until));
            let due = Fraction::new(so_far.into(), millis.into()).of(value);
            add(index, due - std::mem::replace(&mut given, due));
        }
    }

    pub(super) fn finish(self, steps: &Steps, recorded: &Recorded, labels: Labels) -> Timeline {
        let rate = |(index, &sum): (usize, &f64)| {
            // Profiles that do not say how long they took are all that some steps have.
            let untimed =
                (self.sums[index] > 0 && !steps.is_level).then(|| sum / (steps.step as f64 / 1e9));
            recorded.rate_over(sum, recorded.millis_within(&steps.times(index))).or(untimed)
        };
        let rates = Vec::from_iter(self.prorated.iter().enumerate().map(rate));
        let levels = || rates.iter().map(|level| level.unwrap_or(0.0).round() as u128).collect();
        Timeline {
            labels,
            total: recorded.to_total().of(self.sum),
            recorded_seconds: recorded.seconds(),
            recorded_until: recorded.end(),
            rate: recorded.rate(self.sum),
            points: if steps.is_level { levels() } else { self.sums },
            rates,
        }
    }
}
