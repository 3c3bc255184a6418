//! Walks a scan's parts, in the coarsest form that each block has them in and that will do.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use pilotlight_compact::{Bucket, Index, MILLISECOND, MINUTE, Period, Run, Tier, Version};
use pilotlight_profile::BlockError;

use super::labels::Shares;
use super::{Part, Scan, ScanBlock};
use crate::memory::{self, Charge};
use crate::query::Result;
use crate::store::{Address, BlockId, ReadError, SeriesId};

const CONCURRENT_READS: usize = 16;
const MAX_KEPT_INDEX_BYTES: usize = 16 << 20;
/// One agent's intervals differ in length by less than this.
const JITTER_NANOS: i64 = 100 * MILLISECOND;
/// The usual length of a slice.
const NEAR: i64 = Tier::Recent.resolution();

/// Runs the futures a few at a time, and gives their results in order.
pub(in crate::query) fn in_order<'a, T: Send + 'a>(
    futures: Vec<impl Future<Output = T> + Send + 'a>,
) -> BoxStream<'a, T> {
    stream::iter(futures).buffered(CONCURRENT_READS).boxed()
}

/// How coarse parts may be.
#[derive(Clone, Copy, Debug)]
pub(in crate::query) enum Grain {
    Any,
    /// None has slices in two steps of this length.
    Step(i64),
    /// Each is of one series.
    Series,
}

impl Grain {
    fn allows(self, bucket: &Bucket) -> bool {
        match self {
            Self::Any => true,
            Self::Step(step) => bucket.first.div_euclid(step) == bucket.last().div_euclid(step),
            Self::Series => false,
        }
    }
}

/// The parts of one period of a block. Each is `None` if none of it counts.
pub(super) enum Listing {
    Whole(Option<Part>),
    /// Each bucket has given up its coverage.
    Buckets(Vec<(Bucket, Option<Part>)>),
    Entries(Entries),
}

pub(super) struct Entries {
    pub(super) index: Index,
    /// One for each entry of the index.
    pub(super) parts: Vec<Option<Part>>,
    pub(super) memory: Charge,
}

impl Listing {
    fn into_parts(self, visit: impl FnMut(Part)) {
        match self {
            Self::Whole(part) => part.into_iter().for_each(visit),
            Self::Buckets(all) => all.into_iter().filter_map(|(_, part)| part).for_each(visit),
            Self::Entries(entries) => entries.parts.into_iter().flatten().for_each(visit),
        }
    }
}

/// What was read for each period, by its block and its number. Most scans go over it twice.
#[derive(Debug, Default)]
pub(super) struct PeriodCache {
    periods: HashMap<(BlockId, usize), CachedPeriod>,
    index_bytes: usize,
}

#[derive(Clone, Debug, Default)]
struct CachedPeriod {
    index: Option<Bytes>,
    /// One for each entry.
    shares: Option<Arc<[Option<Shares>]>>,
}

impl Scan {
    /// Calls `visit` with each part that counts, or would if it were in the range, in no order.
    pub(in crate::query) async fn for_each_part(
        &self,
        grain: Grain,
        mut visit: impl FnMut(Part),
    ) -> Result<()> {
        self.for_each_part_in(&self.wanted_blocks(), grain, &mut visit).await?;
        self.scope.slices.iter().filter_map(|slice| self.of_raw(slice)).for_each(visit);
        Ok(memory::check()?)
    }

    /// The same for some blocks.
    pub(in crate::query) async fn for_each_part_in(
        &self,
        blocks: &[&ScanBlock],
        grain: Grain,
        mut visit: impl FnMut(Part),
    ) -> Result<()> {
        let mut lists = in_order(blocks.iter().map(|block| self.list(block, grain)).collect());
        for block in blocks {
            let Some(listed) = lists.next().await else { break };
            for (_, listing) in self.damage.check(&[block.row.place], listed)?.unwrap_or_default() {
                listing.into_parts(&mut visit);
            }
            memory::check()?;
            tokio::task::consume_budget().await;
        }
        Ok(())
    }

    /// The blocks of the partitions that still count, but for those that only lie near the range.
    pub(in crate::query) fn wanted_blocks(&self) -> Vec<&ScanBlock> {
        let members = self.scope.members.iter().zip(&self.counts_from);
        let counted =
            members.filter(|(_, from)| from.is_some()).map(|(member, _)| member.partition);
        let partitions = HashSet::<_>::from_iter(counted);
        let is_wanted = |ScanBlock { row, outline, .. }: &&ScanBlock| {
            let mut periods = outline.periods.iter();
            partitions.contains(&row.partition)
                && periods.any(|period| reaches(&period.whole, &self.scope.range))
        };
        self.scope.blocks.iter().filter(is_wanted).collect()
    }

    /// Gives the number and the parts of each period that is in the range or near it.
    pub(super) async fn list(
        &self,
        block: &ScanBlock,
        grain: Grain,
    ) -> Result<Vec<(usize, Listing)>, ReadError> {
        // It takes the time around a part to tell whether another source has the same work.
        let margin = if self.scope.is_mixed { 5 * MINUTE } else { NEAR };
        let Range { start, end } = self.scope.range;
        let near = start.saturating_sub(margin)..end.saturating_add(margin);
        let (mut listed, mut unlisted) = (Vec::new(), Vec::new());
        for (number, period) in block.outline.periods.iter().enumerate() {
            if reaches(&period.whole, &near) {
                match self.list_by_outline(block, number, grain)? {
                    Some(listing) => listed.push((number, listing)),
                    None => unlisted.push(number),
                }
            }
        }
        if !unlisted.is_empty() {
            let entries = Box::pin(self.entries(block, &unlisted)).await?;
            listed.extend(unlisted.into_iter().zip(entries.into_iter().map(Listing::Entries)));
        }
        Ok(listed)
    }

    /// The outline is enough for a whole partition, unless its slices decide where the range ends.
    fn list_by_outline(
        &self,
        block: &ScanBlock,
        number: usize,
        grain: Grain,
    ) -> Result<Option<Listing>, BlockError> {
        let Some(member) = self.scope.whole(block.row.partition) else { return Ok(None) };
        let period @ Period { whole, first_bucket, .. } = &block.outline.periods[number];
        let (tier, sieves) = (block.row.tier, block.sieves.as_deref());
        let shares = |all: &[Shares], number: usize| all.get(number).cloned().unwrap_or_default();
        let hull = hull(whole);
        let excess = hull.end.saturating_sub(hull.start).saturating_sub(whole.width);
        let is_sharp = block.outline.version == Version::Second
            && (excess <= 3 * NEAR || self.takes_long_slices(grain));
        if grain.allows(whole) && is_sharp && !self.is_at_an_end(&hull) {
            let shares = sieves.map(|sieves| shares(&sieves.periods, number));
            let tier = if tier.is_as_sent() { Tier::Minutes } else { tier };
            let part = self.of_bucket(member, block, tier, &mut whole.clone(), shares);
            return Ok(Some(Listing::Whole(part)));
        }
        let (range, mut listed) = (&self.scope.range, Vec::new());
        let tier = match tier {
            Tier::Joined => Tier::Minutes,
            Tier::Spans => Tier::Recent,
            tier => tier,
        };
        for (mut bucket, number) in period.buckets()?.into_iter().zip(*first_bucket..) {
            let shares = sieves.map(|sieves| shares(&sieves.buckets, number));
            let part = self.of_bucket(member, block, tier, &mut bucket, shares);
            let is_cut = part.as_ref().is_some_and(|part| match bucket.lies_in(range) {
                true => self.is_blurred(part, grain) || !grain.allows(&bucket),
                false => bucket.overlaps(range) || part.is_in_range,
            });
            if is_cut {
                return Ok(None);
            }
            listed.push((bucket, part));
        }
        Ok(Some(Listing::Buckets(listed)))
    }

    fn is_at_an_end(&self, hull: &Range<i64>) -> bool {
        let Range { start, end } = self.scope.range;
        hull.start - NEAR < start || hull.end + NEAR > end.min(self.scope.now)
    }

    /// Whether a bucket hides when its slices begin and end: any of them at an end of the range, and
    /// long ones anywhere else that it matters.
    fn is_blurred(&self, bucket: &Part, grain: Grain) -> bool {
        let hull = bucket.hull();
        let excess = hull.end - hull.start - bucket.tier.bucket_length();
        match self.is_at_an_end(&hull) {
            true => excess > JITTER_NANOS,
            false => excess > 2 * NEAR && !self.takes_long_slices(grain),
        }
    }

    /// Whether long slices inside the range may be taken together. A timeline spreads each over its
    /// own time, and each is held against other sources by that time.
    fn takes_long_slices(&self, grain: Grain) -> bool {
        matches!(grain, Grain::Any) && !self.scope.is_mixed
    }

    /// The members' slices in some periods of a block.
    pub(super) async fn entries(
        &self,
        block: &ScanBlock,
        periods: &[usize],
    ) -> Result<Vec<Entries>, ReadError> {
        let key = |period: usize| (block.row.id, period);
        let known =
            |&period| self.periods.lock().periods.get(&key(period)).cloned().unwrap_or_default();
        let known: Vec<CachedPeriod> = periods.iter().map(known).collect();
        let missing = periods.iter().zip(&known).filter(|(_, known)| known.index.is_none());
        let places =
            Vec::from_iter(missing.map(|(&period, _)| block.outline.periods[period].index));
        let mut fetched = self.sections(block, &places).await?.into_iter();
        let mut all = Vec::new();
        for (&period, mut known) in periods.iter().zip(known) {
            let stored = known.index.clone().or_else(|| fetched.next()).unwrap_or_default();
            let is_member = |series| self.member_of(block, series).is_some();
            let (index, mut memory) = memory::metered(|| Index::decode(&stored, is_member));
            let index = index?;
            let count = index.chunks.iter().map(|chunk| chunk.entries.len()).sum::<usize>();
            memory.add(count * size_of::<Option<Part>>()).map_err(BlockError::from)?;
            if block.sieves.is_some() && known.shares.is_none() {
                known.shares = Some(self.shares_of_entries(block, &index).await?.into());
            }
            let shares = |number: usize| known.shares.as_ref()?.get(number).cloned()?;
            let mut parts = Vec::with_capacity(count);
            let entries = index.entries().enumerate();
            parts
                .extend(entries.map(|(number, entry)| self.of_entry(block, entry, shares(number))));
            all.push(Entries { index, parts, memory });

            let PeriodCache { periods, index_bytes: bytes } = &mut *self.periods.lock();
            if known.index.is_none() && *bytes + stored.len() <= MAX_KEPT_INDEX_BYTES {
                *bytes += stored.len();
                // Alone, as it may share its buffer with the chunks that lie between indexes.
                known.index = Some(Bytes::copy_from_slice(&stored));
                memory::keep(stored.len()).map_err(BlockError::from)?;
            }
            periods.insert(key(period), known);
        }
        Ok(all)
    }

    fn member_of(&self, block: &ScanBlock, series: i64) -> Option<usize> {
        self.scope.member(Address { partition: block.row.partition, series: SeriesId(series) })
    }

    /// An index has no labels, so this reads the samples. `None` is for an entry that counts whole.
    async fn shares_of_entries(
        &self,
        block: &ScanBlock,
        index: &Index,
    ) -> Result<Vec<Option<Shares>>, ReadError> {
        let Some(sieves) = &block.sieves else { return Ok(Vec::new()) };
        let needs_samples = sieves.by_rule.values().any(|sieve| !sieve.leaves_all());
        let places = index.chunks.iter().filter(|_| needs_samples).map(|chunk| chunk.place);
        let places = Vec::from_iter(places);
        let stored = self.sections(block, &places).await?;
        let sieve =
            |series| sieves.by_rule.get(&self.scope.members[self.member_of(block, series)?].rule);
        let mut all = Vec::new();
        for (number, chunk) in index.chunks.iter().enumerate() {
            let sieves = Vec::from_iter(chunk.entries.iter().map(|entry| sieve(entry.series)));
            let first = all.len();
            all.extend(sieves.iter().map(|it| it.is_none().then(Shares::default)));
            let Some(stored) = stored.get(number) else { continue };
            let add = |entry: usize, run: Run<'_>| {
                all[first + entry] = sieves[entry].map(|it| it.shares_of_run(run)).transpose()?;
                Ok(())
            };
            memory::metered(|| chunk.for_each_run(stored, |entry| sieves[entry].is_some(), add))
                .0?;
            tokio::task::consume_budget().await;
        }
        let sizes = all.iter().map(|it| it.as_ref().map_or(size_of_val(it), Shares::memory_bytes));
        memory::keep(sizes.sum()).map_err(BlockError::from)?;
        Ok(all)
    }
}

/// The time that a bucket's slices cover, or else their middles.
fn hull(bucket: &Bucket) -> Range<i64> {
    let Range { start, end } = bucket.coverage.hull().unwrap_or(bucket.first..bucket.first);
    start.min(bucket.first)..end.max(bucket.last().saturating_add(1))
}

fn reaches(bucket: &Bucket, range: &Range<i64>) -> bool {
    let hull = hull(bucket);
    hull.start < range.end && hull.end > range.start
}
