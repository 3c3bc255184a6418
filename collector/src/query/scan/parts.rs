//! A scan's totals over time, and the rule by which each counts.

use std::collections::HashSet;
use std::ops::Range;

use futures_util::stream::{self, BoxStream, StreamExt};
use pilotlight_compact::{Bucket, Index, MILLISECOND, Outline, SliceEntry, Tier};
use pilotlight_profile::Fraction;
use pilotlight_profile::coverage::Coverage;

use super::{Member, Scan};
use crate::memory::{self, Charge};
use crate::query::Result;
use crate::store::{Address, BlockId, BlockRow, ListedBlock, RawSlice, ReadError, SeriesId};

const CONCURRENT_READS: usize = 16;
const MAX_KEPT_INDEX_BYTES: usize = 16 << 20;
/// One agent's intervals differ in length by less than this.
const JITTER_NANOS: i64 = 100 * MILLISECOND;
/// A part this short goes whole to the source that has most of its time. A longer one is divided.
const UNDIVIDED_MILLIS: u64 = 20_000;

/// Runs the futures a few at a time, and gives their results in order.
pub(in crate::query) fn in_order<'a, T: Send + 'a>(
    futures: Vec<impl Future<Output = T> + Send + 'a>,
) -> BoxStream<'a, T> {
    stream::iter(futures).buffered(CONCURRENT_READS).boxed()
}

/// What cannot be cut: a slice, one series' minute or hour, or all of a partition's series in one.
#[derive(Clone, Debug)]
pub(in crate::query) struct Part {
    pub(in crate::query) member: usize,
    /// The ID of its series, unless it has all of a partition's.
    pub(super) series: Option<SeriesId>,
    /// The ID of its block, unless it is still in a segment.
    pub(in crate::query) block: Option<BlockId>,
    pub(in crate::query) tier: Tier,
    /// Its middle.
    pub(in crate::query) time: i64,
    /// Never empty.
    pub(in crate::query) coverage: Coverage,
    /// Whether it was stored without its coverage, and is taken to fill its step.
    pub(super) is_assumed: bool,
    /// What of its value counts, after the choice of sources. A level's is times milliseconds.
    pub(in crate::query) value: u128,
    pub(super) fraction: Fraction,
    /// A part outside the range is still of use, for the rate at the ends of a timeline.
    pub(in crate::query) is_in_range: bool,
}

impl Part {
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
}

/// How a block is read: by what the catalog has of it, or by its index.
pub(super) enum Listing {
    Buckets(Vec<Option<Part>>),
    Entries(Index, Charge),
}

impl Scan {
    /// Calls `visit` with each part that counts, or would if it were in the range, in no order.
    pub(in crate::query) async fn for_each_part(&self, mut visit: impl FnMut(Part)) -> Result<()> {
        let blocks = self.wanted_blocks();
        let list = async |block: &ListedBlock| {
            self.list(block, &mut Outline::decode(&block.outline)?).await
        };
        let mut listings = in_order(blocks.iter().map(|block| list(block)).collect());
        for ListedBlock { row, .. } in blocks {
            let Some(listing) = listings.next().await else { break };
            match self.damage.check(&[row.place], listing)? {
                Some(Listing::Buckets(parts)) => parts.into_iter().flatten().for_each(&mut visit),
                Some(Listing::Entries(index, _decoded)) => {
                    let parts = index.entries().filter_map(|entry| self.of_entry(row, entry));
                    parts.for_each(&mut visit);
                }
                None => {}
            }
            memory::check()?;
            tokio::task::consume_budget().await;
        }
        self.scope.slices.iter().filter_map(|slice| self.of_raw(slice)).for_each(visit);
        Ok(memory::check()?)
    }

    /// The blocks of the partitions that still count, but for those that only lie near the range.
    pub(super) fn wanted_blocks(&self) -> Vec<&ListedBlock> {
        let members = self.scope.members.iter().zip(&self.counts_from);
        let counted =
            members.filter(|(_, from)| from.is_some()).map(|(member, _)| member.partition);
        let partitions = HashSet::<_>::from_iter(counted);
        let range = &self.scope.range;
        let reaches_range = |ListedBlock { row, outline, .. }: &ListedBlock| {
            let overlaps = |bucket: &Bucket| {
                let hull = bucket.coverage.hull().unwrap_or(bucket.first..bucket.first);
                hull.start < range.end && hull.end > range.start
            };
            row.first_time < range.end && row.last_time >= range.start
                || Outline::decode(outline)
                    .is_ok_and(|outline| outline.buckets.iter().any(overlaps))
        };
        let blocks = self.scope.blocks.iter();
        blocks
            .filter(|block| partitions.contains(&block.row.partition) && reaches_range(block))
            .collect()
    }

    /// The outline is enough for a whole partition, unless its slices decide where the range ends.
    /// Its buckets give up their coverage.
    pub(super) async fn list(
        &self,
        block: &ListedBlock,
        outline: &mut Outline,
    ) -> Result<Listing, ReadError> {
        let range = &self.scope.range;
        if let Some(member) = self.scope.whole(block.row.partition) {
            let parts =
                outline.buckets.iter_mut().map(|bucket| self.of_bucket(member, &block.row, bucket));
            let parts = Vec::from_iter(parts);
            let is_cut = |(bucket, part): (&Bucket, &Option<Part>)| {
                let Some(part) = part else { return false };
                match bucket.lies_in(range) {
                    true => self.is_blurred(part),
                    false => bucket.overlaps(range) || part.is_in_range,
                }
            };
            if !outline.buckets.iter().zip(&parts).any(is_cut) {
                return Ok(Listing::Buckets(parts));
            }
        }
        self.index(block, outline).await.map(|(index, charge)| Listing::Entries(index, charge))
    }

    /// Whether a bucket hides when its slices begin and end: any of them at an end of the range, and
    /// long ones anywhere.
    fn is_blurred(&self, bucket: &Part) -> bool {
        let hull = bucket.hull();
        let near = Tier::Recent.resolution();
        let Range { start, end } = self.scope.range;
        let excess = hull.end - hull.start - bucket.tier.resolution();
        let is_at_an_end = hull.start - near < start || hull.end + near > end.min(self.scope.now);
        excess > if is_at_an_end { JITTER_NANOS } else { 2 * near }
    }

    pub(super) async fn index(
        &self,
        ListedBlock { row, .. }: &ListedBlock,
        outline: &Outline,
    ) -> Result<(Index, Charge), ReadError> {
        let decode = |stored: &[u8]| {
            let (index, charge) = memory::metered(|| Index::decode(stored));
            index.map(|index| (index, charge))
        };
        let known = self.indexes.lock().0.get(&row.id).cloned();
        if let Some(stored) = known {
            return Ok(decode(&stored)?);
        }
        let stored = self.store.read_charged(&[row.place.section(outline.index)]).await?.remove(0);
        let index = decode(&stored)?;
        let (indexes, bytes) = &mut *self.indexes.lock();
        if *bytes + stored.len() <= MAX_KEPT_INDEX_BYTES {
            *bytes += stored.len();
            indexes.insert(row.id, stored);
        }
        Ok(index)
    }

    fn of_bucket(&self, member: usize, row: &BlockRow, bucket: &mut Bucket) -> Option<Part> {
        self.part(Stored {
            member,
            series: None,
            block: Some(row.id),
            tier: row.tier,
            middles: (bucket.first, bucket.first + bucket.width),
            coverage: std::mem::take(&mut bucket.coverage),
            value: bucket.value,
        })
    }

    pub(super) fn of_entry(&self, row: &BlockRow, entry: &SliceEntry) -> Option<Part> {
        let series = SeriesId(entry.series);
        self.part(Stored {
            member: self.scope.member(Address { partition: row.partition, series })?,
            series: Some(series),
            block: Some(row.id),
            tier: row.tier,
            middles: (entry.time, entry.time),
            coverage: entry.coverage.clone(),
            value: entry.value,
        })
    }

    pub(super) fn of_raw(&self, slice: &RawSlice) -> Option<Part> {
        self.of_slice(slice.address, slice.time.clone(), slice.total)
    }

    /// `total` is as it was sent.
    pub(super) fn of_slice(&self, address: Address, time: Range<i64>, total: u128) -> Option<Part> {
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
        })
    }

    /// Decides how much of a stored part counts. `None` if none does, whatever the range.
    fn part(&self, stored: Stored) -> Option<Part> {
        let Stored { member, series, block, tier, middles: (first, last), mut coverage, value } =
            stored;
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
            time,
            coverage,
            is_assumed,
            value,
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
