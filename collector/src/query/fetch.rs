//! Fetches the parts of a scope's blocks that a query adds up, and no more.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use pilotlight_profile::compact::{
    Address, Chunk, Coverage, Entry, Index, Outline, Place, Run, inflate, nanos, weigh,
};
use pilotlight_profile::{Block, BlockError};

use super::scope::Scope;
use crate::store::{BlockRange, DictionaryParts, ListedBlock, ReadError, Store, address};

const CONCURRENT_READS: usize = 16;

/// Runs the futures a few at a time, and gives their results in order.
pub(super) fn in_order<'a, T: Send + 'a>(
    futures: Vec<impl Future<Output = T> + Send + 'a>,
) -> BoxStream<'a, T> {
    stream::iter(futures).buffered(CONCURRENT_READS).boxed()
}

/// The runs of one block that are in a scope.
#[derive(Debug, Default)]
pub(super) struct Runs {
    pub(super) coverage: Coverage,
    /// Sections that each hold one run, with its time.
    totals: Vec<(i64, Bytes)>,
    /// Each with whether its entries are wanted.
    chunks: Vec<(Chunk, Vec<bool>, Bytes)>,
}

impl Runs {
    /// Calls `visit` with each run and its time.
    pub(super) fn for_each(
        &self,
        mut visit: impl FnMut(i64, &Run<'_>) -> Result<(), BlockError>,
    ) -> Result<(), BlockError> {
        for (time, stored) in &self.totals {
            visit(*time, &Run::decode(&inflate(stored)?)?)?;
        }
        self.for_each_entry(|entry, run| visit(entry.time, run))
    }

    /// Calls `visit` with each run that is one slice, which is all of [`Scope::runs_apart`].
    pub(super) fn for_each_entry(
        &self,
        mut visit: impl FnMut(&Entry, &Run<'_>) -> Result<(), BlockError>,
    ) -> Result<(), BlockError> {
        let mut chunks = self.chunks.iter();
        chunks
            .try_for_each(|(chunk, wanted, stored)| chunk.for_each_run(stored, wanted, &mut visit))
    }
}

impl Scope {
    /// The blocks, in groups that have one dictionary, the largest first.
    pub(super) fn by_dictionary(&self) -> Vec<Vec<&ListedBlock>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for block in &self.blocks {
            groups.entry(block.row.dictionary.ok_or(block.row.id)).or_default().push(block);
        }
        let mut groups: Vec<_> = groups.into_iter().collect();
        let bytes = |id: &i64| self.dictionaries.get(id).map(|row| row.base.length);
        groups.sort_by_key(|(id, _)| std::cmp::Reverse(id.as_ref().ok().and_then(bytes)));
        groups.into_iter().map(|(_, blocks)| blocks).collect()
    }

    pub(super) async fn dictionary(
        &self,
        store: &Store,
        ListedBlock { row, outline, .. }: &ListedBlock,
    ) -> Result<DictionaryParts, ReadError> {
        let missing = BlockError::Corrupt("its dictionary is missing");
        match row.dictionary {
            Some(id) => {
                store.fetch_dictionary(self.dictionaries.get(&id).ok_or(missing)?.parts()).await
            }
            None => {
                let own = Outline::decode(outline)?.dictionary.ok_or(missing)?;
                store.fetch_dictionary(vec![row.place.section(own)]).await
            }
        }
    }

    /// With a `step`, no run adds up samples from both sides of a multiple of it.
    pub(super) async fn runs(
        &self,
        store: &Store,
        block: &ListedBlock,
        step: Option<i64>,
    ) -> Result<Runs, ReadError> {
        self.read_runs(store, block, |outline| outline.totals(&self.range, step)).await
    }

    /// A run for each slice, and no totals.
    pub(super) async fn runs_apart(
        &self,
        store: &Store,
        block: &ListedBlock,
    ) -> Result<Runs, ReadError> {
        self.read_runs(store, block, |_| None).await
    }

    async fn read_runs(
        &self,
        store: &Store,
        block: &ListedBlock,
        totals: impl FnOnce(&Outline) -> Option<Vec<(i64, Place)>>,
    ) -> Result<Runs, ReadError> {
        let (outline, partition) = (Outline::decode(&block.outline)?, block.row.partition);
        let totals = totals(&outline);
        let mut runs = Runs::default();
        let mut chunks = Vec::new();
        if totals.is_none() || self.whole(partition).is_none() {
            chunks = index(store, block, &outline).await?.0;
        }
        let in_range = |entry: &&Entry| self.range.contains(&entry.time);
        let selected =
            |entry: &Entry| self.member(Address { partition, series: entry.series }).is_some();
        let entries = || chunks.iter().flat_map(|chunk| &chunk.entries).filter(in_range);
        if let Some(totals) = totals.filter(|_| entries().all(selected)) {
            let buckets = outline.buckets.iter().filter(|bucket| bucket.lies_in(&self.range));
            buckets.for_each(|bucket| runs.coverage.add(&bucket.coverage));
            let places: Vec<_> =
                totals.iter().map(|&(_, it)| block.row.place.section(it)).collect();
            let stored = store.read_blocks(&places).await?;
            runs.totals = totals.into_iter().map(|(time, _)| time).zip(stored).collect();
            return Ok(runs);
        }
        entries().filter(|entry| selected(entry)).for_each(|it| runs.coverage.add(&it.coverage));
        let picked = chunks.into_iter().filter_map(|chunk| {
            let wanted: Vec<_> =
                chunk.entries.iter().map(|it| in_range(&it) && selected(it)).collect();
            wanted.contains(&true).then_some((chunk, wanted))
        });
        let picked: Vec<_> = picked.collect();
        let places: Vec<_> = picked.iter().map(|it| block.row.place.section(it.0.place)).collect();
        let stored = store.read_blocks(&places).await?;
        runs.chunks = picked.into_iter().zip(stored).map(|((a, b), bytes)| (a, b, bytes)).collect();
        Ok(runs)
    }

    /// The blocks that are still in segments, in groups that have one segment.
    pub(super) fn raw_blocks(&self) -> Vec<Vec<BlockRange>> {
        let blocks = Vec::from_iter(BTreeSet::from_iter(self.slices.iter().map(|it| it.block)));
        blocks.chunk_by(|a, b| a.object == b.object).map(<[_]>::to_vec).collect()
    }

    /// Decodes a block from a segment, keeps the slices that are in scope, and weighs levels.
    pub(super) fn decode_raw(&self, bytes: &[u8]) -> Result<(Block, Vec<Coverage>), BlockError> {
        let mut block = Block::decode(bytes)?;
        block.slices.retain(|slice| {
            slice.series.profile_type == self.profile_type
                && self.range.contains(&middle(nanos(slice.start)..nanos(slice.end)))
                && self.member(address(&slice.series)).is_some()
        });
        let coverage = block.slices.iter_mut().map(weigh).collect();
        Ok((block, coverage))
    }
}

pub(super) fn middle(Range { start, end }: Range<i64>) -> i64 {
    start + end.saturating_sub(start) / 2
}

pub(super) async fn index(
    store: &Store,
    block: &ListedBlock,
    outline: &Outline,
) -> Result<Index, ReadError> {
    Ok(Index::decode(&store.read(block.row.place.section(outline.index)).await?)?)
}
