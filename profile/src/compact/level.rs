//! Levels are stored as value times milliseconds, and divided by the time that has data.

use serde::{Deserialize, Serialize};

use super::nanos;
use crate::{Profile, Slice};

const NANOS_PER_MILLI: i64 = 1_000_000;

/// Intervals of Unix milliseconds, which may overlap.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Coverage(Vec<(i64, i64)>);

impl Coverage {
    /// Takes nanoseconds. An instant lasts one millisecond.
    pub fn of(start: i64, end: i64) -> Self {
        let (start, end) = (start.div_euclid(NANOS_PER_MILLI), end.div_euclid(NANOS_PER_MILLI));
        Self(vec![(start, end.max(start + 1))])
    }

    pub fn add(&mut self, other: &Self) {
        // Joining only before it would grow keeps this linear, and the list near its least size.
        if self.0.len() + other.0.len() > self.0.capacity() {
            self.join();
            self.0.reserve(self.0.len());
        }
        self.0.extend_from_slice(&other.0);
    }

    /// The time that any of the intervals covers.
    pub fn millis(&mut self) -> u64 {
        self.join();
        self.0.iter().map(|&(start, end)| end.abs_diff(start)).sum()
    }

    /// The level that a weighted sum stands for over this time. With no time, it is a flow's sum.
    pub fn average(&mut self, sum: u128) -> u128 {
        let millis = u128::from(self.millis().max(1));
        sum.saturating_add(millis / 2) / millis
    }

    /// The same, for each of a profile's samples.
    pub fn average_profile(&mut self, profile: &mut Profile) {
        if let millis @ 2.. = self.millis() {
            profile.divide(millis.into());
        }
    }

    pub(super) fn join(&mut self) {
        self.0.sort_unstable();
        self.0.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1;
            if touches {
                kept.1 = kept.1.max(next.1);
            }
            touches
        });
    }
}

/// Multiplies a level by its slice's duration, which it gives. A flow is left alone, and has none.
pub fn weigh(slice: &mut Slice) -> Coverage {
    if !slice.series.profile_type.is_level() {
        return Coverage::default();
    }
    let mut coverage = Coverage::of(nanos(slice.start), nanos(slice.end));
    let millis = coverage.millis();
    for sample in &mut slice.samples {
        sample.count = sample.count.saturating_mul(millis);
        sample.value = sample.value.saturating_mul(millis.into());
    }
    coverage
}
