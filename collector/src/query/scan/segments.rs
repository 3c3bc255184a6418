//! A scan's blocks that are not compacted yet.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use pilotlight_compact::KeyedSamples;
use pilotlight_profile::coverage::weigh;
use pilotlight_profile::sample_labels::PerSet;
use pilotlight_profile::time::nanos;
use pilotlight_profile::{Block, BlockError, SampleLabels};

use super::labels::{Rule, Shares};
use super::stacks::{Feeding, Sink};
use super::{Part, Scan, idle, in_order};
use crate::memory::{self, Charge};
use crate::query::Result;
use crate::store::{Address, BlockRange, DictionaryId, RawSlice, address};

/// A slice that is still in its segment, with what its rule leaves of it unless that is plain.
#[derive(Debug)]
pub(super) struct ScanSlice {
    pub(super) slice: RawSlice,
    pub(super) shares: Option<Shares>,
}

/// The samples whose stacks are in a dictionary, each with its block and its part.
#[derive(Debug, Default)]
pub(super) struct Keyed {
    pub(super) by_dictionary: BTreeMap<DictionaryId, Vec<(BlockRange, Part, KeyedSamples)>>,
    memory: Charge,
}

impl Scan {
    /// Those that can be read of some blocks that are in order of segment.
    pub(super) fn read_raw<'a>(
        &'a self,
        places: &'a [BlockRange],
    ) -> BoxStream<'a, Result<(BlockRange, Bytes)>> {
        let read = async |places: &[BlockRange]| match self
            .damage
            .check(places, self.store.read_charged(places).await)
        {
            Ok(stored) => places.iter().copied().zip(stored.unwrap_or_default()).map(Ok).collect(),
            Err(cause) => vec![Err(cause.into())],
        };
        let segments = places.chunk_by(|a, b| a.object == b.object);
        let reads = segments.map(|places| async move { read(places).await });
        in_order(reads.collect()).flat_map(stream::iter).boxed()
    }

    /// A series' rule, unless that is plain.
    fn rule_of(&self, address: Address) -> Option<Rule> {
        Some(self.scope.members[self.scope.member(address)?].rule).filter(|rule| !rule.is_plain())
    }

    /// The catalog has only each slice's total, so those whose labels matter are read.
    pub(super) async fn sift_slices(&mut self) -> Result<()> {
        let (sifted, mut slices): (Vec<_>, Vec<_>) = std::mem::take(&mut self.scope.slices)
            .into_iter()
            .partition(|it| self.rule_of(it.slice.address).is_some());
        let places =
            Vec::from_iter(BTreeSet::from_iter(sifted.into_iter().map(|it| it.slice.block)));
        let mut blocks = self.read_raw(&places);
        while let Some((place, bytes)) = blocks.next().await.transpose()? {
            let (block, _decoded) = memory::blocking(move || Block::decode(&bytes)).await?;
            let Some(block) = self.damage.check(&[place], block)? else { continue };
            for mut slice in block.slices {
                let address = address(&slice.series);
                let Some(rule) = self.rule_of(address) else { continue };
                let (time, total) = (nanos(slice.start)..nanos(slice.end), slice.total());
                weigh(&mut slice);
                self.visible.hide_neighbours(&mut slice);
                let shares = self.labels.sift(rule, &mut slice);
                memory::keep(size_of::<ScanSlice>() + shares.memory_bytes())?;
                let slice = RawSlice { address, time, block: place, total };
                slices.push(ScanSlice { slice, shares: Some(shares) });
            }
        }
        drop(blocks);
        self.scope.slices = slices;
        Ok(())
    }

    /// The wanted blocks, in order of segment.
    pub(in crate::query) fn raw_blocks(&self, feeding: &Feeding) -> Vec<BlockRange> {
        let is_wanted = |part: Part| self.is_fed(&part, feeding);
        let wanted = self.scope.slices.iter().filter(|it| self.of_raw(it).is_some_and(is_wanted));
        Vec::from_iter(BTreeSet::from_iter(wanted.map(|it| it.slice.block)))
    }

    fn is_fed(&self, part: &Part, feeding: &Feeding) -> bool {
        self.wants(part, feeding.grain) && feeding.has(self.scope.members[part.member].partition)
    }

    /// Feeds a sink the samples that have their stacks with them, and gives the rest.
    pub(super) async fn feed_segments<S: Sink>(
        self: &Arc<Self>,
        sink: S,
        feeding: &Feeding,
    ) -> Result<(S, Keyed)> {
        let mut state = (sink, Keyed::default());
        let places = self.raw_blocks(feeding);
        let mut blocks = self.read_raw(&places);
        while let Some((place, bytes)) = blocks.next().await.transpose()? {
            let (scan, feeding) = (self.clone(), feeding.clone());
            let add = move |(sink, keyed): &mut (S, Keyed)| {
                let (mut block, parts) = scan.decode_raw(&bytes, &feeding)?;
                for (slice, part) in block.slices.iter_mut().zip(&parts) {
                    for samples in KeyedSamples::take(&block.stacks, slice) {
                        keyed.memory.add(2 * size_of::<Part>() + 2 * samples.memory_bytes())?;
                        let all = keyed.by_dictionary.entry(DictionaryId(samples.dictionary));
                        // Its samples are scaled already.
                        all.or_default().push((place, part.clone(), samples));
                    }
                }
                scan.naming.name_block(&mut block)?;
                sink.add_block(block, &parts);
                Ok(())
            };
            state = self.work_on(state, &[place], add).await?;
            self.charge_for(&state.0)?;
        }
        Ok(state)
    }

    /// Keeps the slices and the samples that are wanted, each weighed and scaled as its part is.
    pub(super) fn decode_raw(
        &self,
        bytes: &[u8],
        feeding: &Feeding,
    ) -> Result<(Block, Vec<Part>), BlockError> {
        let mut block = Block::decode(bytes)?;
        let mut parts = Vec::new();
        let mut without_ids = PerSet::new(SampleLabels::without_ids);
        let mut as_idle = PerSet::new(idle::marked);
        block.slices.retain_mut(|slice| {
            let time = nanos(slice.start)..nanos(slice.end);
            let part = self.of_slice(address(&slice.series), time, slice.total(), None);
            let Some(part) = part.filter(|part| self.is_fed(part, feeding)) else { return false };
            self.visible.hide_neighbours(slice);
            if !part.rule.is_plain() {
                self.labels.sift(part.rule, slice);
            }
            for sample in &mut slice.samples {
                // Compaction keeps IDs apart, and an answer must not depend on whether it has run.
                sample.labels = match (self.sample_labels, part.rule.of_spans) {
                    (false, _) => SampleLabels::default(),
                    (true, false) => without_ids.of(&sample.labels).clone(),
                    (true, true) => continue,
                };
            }
            for sample in slice.samples.iter_mut().filter(|_| part.rule.marks_idle) {
                sample.labels = as_idle.of(&sample.labels).clone();
            }
            weigh(slice);
            part.fraction.scale(&mut slice.samples);
            parts.push(part);
            true
        });
        Ok((block, parts))
    }
}
