//! The parts of a scan's totals, and the rule by which each counts.

use std::ops::Range;

use pilotlight_compact::{Bucket, SliceEntry, Tier};
use pilotlight_profile::Fraction;
use pilotlight_profile::coverage::Coverage;

use super::labels::{Rule, Shares};
use super::segments::ScanSlice;
use super::{Member, Scan, ScanBlock};
use crate::store::{Address, BlockId, SeriesId};

/// A part this short goes whole to the source that has most of its time. A longer one is divided.
const UNDIVIDED_MILLIS: u64 = 20_000;

/// The unit in which a scan counts: a slice, one series' minute or hour, or a stretch of time of
/// all of a partition's series.
#[derive(Clone, Debug)]
pub(in crate::query) struct Part {
    pub(in crate::query) member: usize,
    /// The ID of its series, unless it has all of a partition's.
    pub(super) series: Option<SeriesId>,
    /// The ID of its block, unless it is still in a segment.
    pub(in crate::query) block: Option<BlockId>,
    /// `Recent` if it is as it was sent, or has slices from ten seconds only.
    pub(in crate::query) tier: Tier,
    pub(super) rule: Rule,
    /// Its middle.
    pub(in crate::query) time: i64,
    /// Never empty.
    pub(in crate::query) coverage: Coverage,
    /// Whether it was stored without its coverage, and is taken to fill its step.
    pub(super) is_assumed: bool,
    /// What of its value counts, by its labels and its source. A level's is times milliseconds.
    pub(in crate::query) value: u128,
    /// The same for each group of samples, if its rule splits.
    by_group: Vec<(u32, u128)>,
    /// Whether it has any samples, whatever their labels.
    pub(super) has_samples: bool,
    pub(super) fraction: Fraction,
    /// A part outside the range is still of use, for the rate at the ends of a timeline.
    pub(in crate::query) is_in_range: bool,
}

impl Part {
    /// The number of each group that it has samples of, with their value.
    pub(in crate::query) fn shares(&self) -> impl Iterator<Item = (u32, u128)> {
        let mut scale = self.fraction.carrying();
        let unsplit = self.by_group.is_empty().then_some((0, self.value));
        self.by_group.iter().map(move |&(group, value)| (group, scale(value))).chain(unsplit)
    }

    pub(in crate::query) fn hull(&self) -> Range<i64> {
        self.coverage.hull().unwrap_or(self.time..self.time)
    }

    /// Whether it is longer than `length`, by more than a step's slices stick out of it.
    pub(in crate::query) fn outlasts(&self, length: u64) -> bool {
        let hull = self.hull();
        let slack = 2 * Tier::Recent.resolution() as u64;
        let slack =
            if self.tier == Tier::Recent { 0 } else { slack + self.tier.resolution() as u64 / 2 };
        hull.end.abs_diff(hull.start) > length.saturating_add(slack)
    }

    pub(super) fn overlaps(&self, range: &Range<i64>) -> bool {
        let hull = self.hull();
        hull.start < range.end && hull.end > range.start
    }

    /// A part counts by its middle, so that adjacent ranges add up. But a range shorter than it
    /// would then often hold nothing, so it also counts in any such range that it overlaps.
    fn belongs_to(&self, range: &Range<i64>) -> bool {
        range.contains(&self.time)
            || self.overlaps(range) && self.outlasts(range.end.abs_diff(range.start))
    }

    /// An instant is taken for a slice of the usual length, to be held against another source.
    pub(super) fn time_taken(&self) -> Coverage {
        match self.coverage.millis() {
            0..=1 => Coverage::of(self.time - Tier::Recent.resolution(), self.time),
            _ => self.coverage.clone(),
        }
    }
}

/// A part as it is stored.
struct Stored {
    member: usize,
    series: Option<SeriesId>,
    block: Option<BlockId>,
    tier: Tier,
    /// The middles of its first and last slice.
    middles: (i64, i64),
    coverage: Coverage,
    value: u128,
    /// `None` if all of it counts.
    shares: Option<Shares>,
}

impl Scan {
    /// The bucket gives up its coverage.
    pub(super) fn of_bucket(
        &self,
        member: usize,
        block: &ScanBlock,
        tier: Tier,
        bucket: &mut Bucket,
        shares: Option<Shares>,
    ) -> Option<Part> {
        self.part(Stored {
            member,
            series: None,
            block: Some(block.row.id),
            tier,
            middles: (bucket.first, bucket.last()),
            coverage: std::mem::take(&mut bucket.coverage),
            value: bucket.value,
            shares,
        })
    }

    pub(super) fn of_entry(
        &self,
        ScanBlock { row, .. }: &ScanBlock,
        entry: &SliceEntry,
        shares: Option<Shares>,
    ) -> Option<Part> {
        let series = SeriesId(entry.series);
        self.part(Stored {
            member: self.scope.member(Address { partition: row.partition, series })?,
            series: Some(series),
            block: Some(row.id),
            tier: if row.tier.is_as_sent() { Tier::Recent } else { row.tier },
            middles: (entry.time, entry.time),
            coverage: entry.coverage.clone(),
            value: entry.value,
            shares,
        })
    }

    pub(super) fn of_raw(&self, ScanSlice { slice, shares }: &ScanSlice) -> Option<Part> {
        self.of_slice(slice.address, slice.time.clone(), slice.total, shares.clone())
    }

    /// `total` is as it was sent.
    pub(super) fn of_slice(
        &self,
        address: Address,
        time: Range<i64>,
        total: u128,
        shares: Option<Shares>,
    ) -> Option<Part> {
        let middle = time.start + time.end.saturating_sub(time.start) / 2;
        let coverage = Coverage::of(time.start, time.end);
        let weight = if self.profile_type.is_level() { coverage.millis() } else { 1 };
        self.part(Stored {
            member: self.scope.member(address)?,
            series: Some(address.series),
            block: None,
            tier: Tier::Recent,
            middles: (middle, middle),
            coverage,
            value: total.saturating_mul(weight.into()),
            shares,
        })
    }

    /// Decides how much of a stored part counts. `None` if none does, whatever the range.
    fn part(&self, stored: Stored) -> Option<Part> {
        let Stored { member, series, block, tier, middles: (first, last), mut coverage, .. } =
            stored;
        let has_samples = stored.value > 0;
        let Shares { value, by_group } =
            stored.shares.unwrap_or(Shares { value: stored.value, by_group: Vec::new() });
        let time = first + (last - first) / 2;
        self.counts_from[member].filter(|&from| time >= from)?;
        let is_assumed = coverage.is_empty();
        if is_assumed {
            let step = tier.resolution();
            let start = tier.bucket(time) * step;
            coverage = match tier {
                Tier::Recent => Coverage::of(first - step / 2, last + step / 2),
                _ => self.assumed_step(member, start..start + step),
            };
        }
        let mut part = Part {
            member,
            series,
            block,
            tier,
            rule: self.scope.members[member].rule,
            time,
            coverage,
            is_assumed,
            value,
            by_group,
            has_samples,
            fraction: Fraction::ALL,
            is_in_range: false,
        };
        if let Some(superseded) = self.superseded.get(&member) {
            part.fraction = fraction_outside(&part.time_taken(), superseded)?;
            part.value = part.fraction.of(value);
        }
        if !self.profile_type.is_level() {
            part.is_in_range = part.belongs_to(&self.scope.range);
            return Some(part);
        }
        // A level holds for all of its time, so unlike a sum it can be cut.
        let inside =
            Some(part.coverage.within(&self.scope.range)).filter(|time| !time.is_empty())?;
        let share = Fraction::new(inside.millis().into(), part.coverage.millis().into());
        part.fraction = part.fraction.times(share);
        Some(Part { coverage: inside, value: part.fraction.of(value), is_in_range: true, ..part })
    }

    /// All of a step, or as much of it as a series is known to have lived.
    fn assumed_step(&self, member: usize, step: Range<i64>) -> Coverage {
        let Member { partition, birth, death, .. } = self.scope.members[member];
        let start = step.start.max(birth - Tier::Recent.resolution() / 2);
        match self.scope.whole(partition) {
            None if start < step.end.min(death) => Coverage::of(start, step.end.min(death)),
            _ => Coverage::of(step.start, step.end),
        }
    }
}

/// How much of a part's time is not in `superseded`, if any.
fn fraction_outside(coverage: &Coverage, superseded: &Coverage) -> Option<Fraction> {
    let whole = coverage.millis();
    let inside: u64 = coverage.intervals().map(|time| superseded.millis_within(&time)).sum();
    match whole - inside {
        outside if whole <= UNDIVIDED_MILLIS => (outside > inside).then_some(Fraction::ALL),
        // Two sources' clocks and intervals never meet exactly.
        outside if outside < UNDIVIDED_MILLIS / 4 => None,
        outside => Some(Fraction::new(outside.into(), whole.into())),
    }
}
