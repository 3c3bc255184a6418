//! The time that slices cover. Rates are taken over it. Levels are stored as value times
//! milliseconds, and divided by it.

use std::fmt;
use std::ops::Range;

use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

use crate::Slice;
use crate::time::nanos;

const NANOS_PER_MILLI: i64 = 1_000_000;

/// Intervals of Unix milliseconds. Its methods take and give nanoseconds.
///
/// After [`Self::add`] they may overlap, and must be [joined](Self::join) before they are measured.
/// The first compacted blocks hold none for a flow.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coverage(SmallVec<[(i64, i64); 1]>);

impl Coverage {
    /// The coverage of one interval. An instant lasts one millisecond.
    pub fn of(start: i64, end: i64) -> Self {
        let (start, end) = (start.div_euclid(NANOS_PER_MILLI), end.div_euclid(NANOS_PER_MILLI));
        Self([(start, end.max(start + 1))].into())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Moves it back by the whole milliseconds in `nanos`, which makes its numbers small to store.
    pub fn earlier_by(self, nanos: i64) -> Self {
        self.moved(-(nanos / NANOS_PER_MILLI))
    }

    /// Undoes [`Self::earlier_by`].
    pub fn later_by(self, nanos: i64) -> Self {
        self.moved(nanos / NANOS_PER_MILLI)
    }

    fn moved(mut self, millis: i64) -> Self {
        for (start, end) in &mut self.0 {
            (*start, *end) = (start.wrapping_add(millis), end.wrapping_add(millis));
        }
        self
    }

    pub fn add(&mut self, other: &Self) {
        self.extend(other.0.iter().copied());
    }

    /// Adds all but the instants, which say nothing of how long anything took.
    pub fn add_lasting(&mut self, other: &Self) {
        self.extend(other.0.iter().copied().filter(|&(start, end)| end > start.saturating_add(1)));
    }

    fn extend(&mut self, intervals: impl Iterator<Item = (i64, i64)>) {
        for interval in intervals {
            // Most come in order, and go on from the one before.
            if let Some(last) =
                self.0.last_mut().filter(|last| (last.0..=last.1).contains(&interval.0))
            {
                last.1 = last.1.max(interval.1);
                continue;
            }
            // Joining only before it would grow keeps this linear, and the list near its least size.
            if self.0.len() == self.0.capacity() {
                self.join();
                self.0.reserve(self.0.len());
            }
            self.0.push(interval);
        }
    }

    /// Puts the intervals in order, and makes one of those that touch.
    pub fn join(&mut self) {
        self.0.sort_unstable();
        self.bridge(0);
    }

    /// Fills each gap of up to this many nanoseconds.
    pub fn bridge(&mut self, longest_gap: i64) {
        self.0.dedup_by(|next, kept| {
            let is_near = in_nanos(next.0.saturating_sub(kept.1)) <= longest_gap;
            if is_near {
                kept.1 = kept.1.max(next.1);
            }
            is_near
        });
    }

    /// Its part that is in the range. A millisecond that the range cuts counts whole.
    pub fn within(&self, range: &Range<i64>) -> Self {
        Self(self.clipped(range).collect())
    }

    pub fn intervals(&self) -> impl DoubleEndedIterator<Item = Range<i64>> {
        self.0.iter().map(|&(start, end)| in_nanos(start)..in_nanos(end))
    }

    /// From its first start to its last end.
    pub fn hull(&self) -> Option<Range<i64>> {
        Some(in_nanos(self.0.first()?.0)..in_nanos(self.0.last()?.1))
    }

    pub fn millis(&self) -> u64 {
        self.0.iter().map(|&(start, end)| end.abs_diff(start)).sum()
    }

    /// The length of [`Self::within`].
    pub fn millis_within(&self, range: &Range<i64>) -> u64 {
        self.clipped(range).map(|(start, end)| end.abs_diff(start)).sum()
    }

    fn clipped(&self, range: &Range<i64>) -> impl Iterator<Item = (i64, i64)> {
        let from = range.start.div_euclid(NANOS_PER_MILLI);
        let to = range.end.saturating_add(NANOS_PER_MILLI - 1).div_euclid(NANOS_PER_MILLI);
        let first = self.0.partition_point(|&(_, end)| end <= from);
        let inside = self.0[first..].iter().take_while(move |&&(start, _)| start < to);
        inside
            .map(move |&(start, end)| (start.max(from), end.min(to)))
            .filter(|(start, end)| start < end)
    }
}

impl Serialize for Coverage {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.0[..].serialize(to)
    }
}

/// Without allocating, as nearly all have one interval and a query reads many thousands.
impl<'de> Deserialize<'de> for Coverage {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for Coverage {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("intervals")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut intervals: A) -> Result<Self, A::Error> {
        while let Some(interval) = intervals.next_element()? {
            self.0.push(interval);
        }
        Ok(self)
    }
}

fn in_nanos(millis: i64) -> i64 {
    millis.saturating_mul(NANOS_PER_MILLI)
}

/// Gives the time that a slice covers, and multiplies a level by it.
pub fn weigh(slice: &mut Slice) -> Coverage {
    let coverage = Coverage::of(nanos(slice.start), nanos(slice.end));
    if slice.series.profile_type.is_level() {
        let millis = coverage.millis();
        for sample in &mut slice.samples {
            sample.count = sample.count.saturating_mul(millis);
            sample.value = sample.value.saturating_mul(millis.into());
        }
    }
    coverage
}
