//! Feeds the samples of a scan's parts to a sink, and fetches no more than that takes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use pilotlight_compact::{Chunk, Dictionary, Index, Outline, Run, SectionRange, inflate};
use pilotlight_profile::coverage::weigh;
use pilotlight_profile::time::nanos;
use pilotlight_profile::{Block, BlockError, Fraction, SampleLabels};

use super::parts::{Listing, in_order};
use super::{Part, Scan};
use crate::memory::{self, Charge};
use crate::query::Result;
use crate::store::{BlockRange, DictionaryId, ListedBlock, ReadError, address};

/// The next dictionary is fetched and decoded ahead, unless some are stored in more bytes than this.
const MAX_PREFETCHED_BYTES: u64 = 2 << 20;

/// How finely a sink needs its runs. The coarser they may be, the less is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::query) enum Runs {
    /// Any totals. They come without their parts, and the dictionary comes after them.
    Totals,
    /// Each has one step's samples at most. Those that only overlap the range come too.
    ByTime,
    /// Each is of one series.
    BySeries,
}

/// What adds up samples. Its methods are called where they hold up no other request. Levels come
/// as value times milliseconds.
pub(in crate::query) trait Sink: Send + 'static {
    const RUNS: Runs;

    /// The next runs have one dictionary, and keys below this.
    fn begin(&mut self, _keys: usize) {}

    fn take_dictionary(&mut self, dictionary: Dictionary) -> Result<(), BlockError>;

    /// Whether the runs of the dictionary that it has just taken could add anything.
    fn wants_runs(&self) -> bool {
        true
    }

    fn add_run(&mut self, run: &Run<'_>, part: Option<&Part>) -> Result<(), BlockError>;

    /// A block that is not compacted, with the part that each of its slices is.
    fn add_block(&mut self, block: Block, parts: &[Part]);

    fn memory_bytes(&self) -> usize;
}

/// The sections of one block that a sink needs.
#[derive(Default)]
struct Fetched {
    /// Each holds one run.
    totals: Vec<(Option<Part>, Bytes)>,
    /// Each with the part of each entry that is wanted.
    chunks: Vec<(Chunk, Vec<Option<Part>>, Bytes)>,
    /// For the chunks' entries and parts.
    _listed: Charge,
}

impl Fetched {
    fn feed(&self, sink: &mut impl Sink) -> Result<(), BlockError> {
        for (part, stored) in &self.totals {
            memory::metered(|| sink.add_run(&Run::decode(&inflate(stored)?)?, part.as_ref())).0?;
        }
        for (chunk, parts, stored) in &self.chunks {
            let wanted = Vec::from_iter(parts.iter().map(Option::is_some));
            let mut parts = parts.iter().flatten();
            let add = |_: &_, run: Run<'_>| {
                let part = parts.next();
                sink.add_run(&run.scaled(part.map_or(Fraction::ALL, |part| part.fraction)), part)
            };
            // Each is metered alone, as it is freed before the next is inflated.
            memory::metered(|| chunk.for_each_run(stored, &wanted, add)).0?;
        }
        Ok(())
    }
}

impl Scan {
    /// Feeds a sink all that counts. Between steps, a query whose client has left is dropped.
    pub(in crate::query) async fn feed<S: Sink>(self: &Arc<Self>, mut sink: S) -> Result<S> {
        let groups = self.by_dictionary();
        let dictionaries = Vec::from_iter(groups.iter().map(|blocks| self.dictionary(blocks)));
        let mut lengths = self.scope.dictionaries.values().map(|row| row.base.length);
        let at_once = if lengths.any(|length| length > MAX_PREFETCHED_BYTES) { 1 } else { 2 };
        let mut dictionaries = stream::iter(dictionaries).buffered(at_once).boxed();
        for blocks in &groups {
            let outlines = blocks.iter().filter_map(|block| Outline::decode(&block.outline).ok());
            sink.begin(outlines.map(|outline| outline.keys).max().unwrap_or(0));
            self.charge_for(&sink)?;
            let next = async { dictionaries.next().await.unwrap_or(Ok(None)) };
            let dictionary;
            if S::RUNS == Runs::Totals {
                (dictionary, sink) = tokio::try_join!(next, self.feed_runs(sink, blocks))?;
            } else {
                dictionary = next.await?;
            }
            // The charge for decoding it also covers its copy in the sink, until that is measured.
            let Some((dictionary, decoded)) = dictionary else { continue };
            let take = |sink: &mut S| sink.take_dictionary(dictionary);
            sink = self.step(sink, blocks[0].row.place, take).await?;
            drop(decoded);
            if S::RUNS != Runs::Totals && sink.wants_runs() {
                sink = self.feed_runs(sink, blocks).await?;
            }
        }
        drop(dictionaries);
        self.feed_segments(sink).await
    }

    /// Feeds only the blocks that are still in segments.
    pub(in crate::query) async fn feed_segments<S: Sink>(
        self: &Arc<Self>,
        mut sink: S,
    ) -> Result<S> {
        let places = self.raw_blocks(S::RUNS);
        let segments = Vec::from_iter(places.chunk_by(|a, b| a.object == b.object));
        let mut reads =
            in_order(segments.iter().map(|blocks| self.store.read_charged(blocks)).collect());
        for places in segments.clone() {
            let Some(read) = reads.next().await else { break };
            let stored = self.damage.check(places, read)?.unwrap_or_default();
            for (&place, bytes) in places.iter().zip(stored) {
                let scan = self.clone();
                let add = move |sink: &mut S| {
                    let (block, parts) = scan.decode_raw(&bytes, S::RUNS)?;
                    sink.add_block(block, &parts);
                    Ok(())
                };
                sink = self.step(sink, place, add).await?;
            }
        }
        Ok(sink)
    }

    /// The wanted blocks that are still in segments, in order of segment.
    pub(in crate::query) fn raw_blocks(&self, runs: Runs) -> Vec<BlockRange> {
        let slices = self.scope.slices.iter();
        let wanted =
            slices.filter(|slice| self.of_raw(slice).is_some_and(|part| self.wants(&part, runs)));
        Vec::from_iter(BTreeSet::from_iter(wanted.map(|slice| slice.block)))
    }

    /// One section of a block, or `None` if the block is left out.
    pub(in crate::query) async fn section(
        &self,
        block: &ListedBlock,
        section: SectionRange,
    ) -> Result<Option<Bytes>> {
        let place = block.row.place;
        Ok(self.damage.check(&[place], self.store.read(place.section(section)).await)?)
    }

    /// Does some of a sink's work on one block.
    pub(in crate::query) async fn step<S: Sink>(
        &self,
        mut sink: S,
        block: BlockRange,
        work: impl FnOnce(&mut S) -> Result<(), BlockError> + Send + 'static,
    ) -> Result<S> {
        let ((done, sink), _) = memory::blocking(move || (work(&mut sink), sink)).await?;
        self.damage.check(&[block], done)?;
        self.charge_for(&sink)?;
        Ok(sink)
    }

    /// Charges for a sink with half as much again, for a table that the next step doubles.
    fn charge_for(&self, sink: &impl Sink) -> Result<()> {
        Ok(self.sink_memory.lock().resize(sink.memory_bytes() * 3 / 2)?)
    }

    fn wants(&self, part: &Part, runs: Runs) -> bool {
        part.is_in_range || runs == Runs::ByTime && part.overlaps(&self.range_read)
    }

    /// The wanted blocks in groups that have one dictionary, the largest first.
    fn by_dictionary(&self) -> Vec<Vec<&ListedBlock>> {
        let present =
            BTreeSet::from_iter(self.present().map(|member| self.scope.members[member].partition));
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for block in
            self.wanted_blocks().into_iter().filter(|block| present.contains(&block.row.partition))
        {
            groups.entry(block.row.dictionary.ok_or(block.row.id)).or_default().push(block);
        }
        let mut groups = Vec::from_iter(groups);
        let bytes = |id: &DictionaryId| self.scope.dictionaries.get(id).map(|row| row.base.length);
        groups.sort_by_key(|(id, _)| std::cmp::Reverse(id.as_ref().ok().and_then(bytes)));
        groups.into_iter().map(|(_, blocks)| blocks).collect()
    }

    /// The dictionary that these blocks share, or `None` if they are left out.
    async fn dictionary(&self, blocks: &[&ListedBlock]) -> Result<Option<(Dictionary, Charge)>> {
        let ListedBlock { row, outline, .. } = blocks[0];
        let fetch = async {
            let missing = BlockError::Corrupt("its dictionary is missing");
            let parts = match row.dictionary {
                Some(id) => self.scope.dictionaries.get(&id).ok_or(missing)?.parts(),
                None => {
                    vec![row.place.section(Outline::decode(outline)?.dictionary.ok_or(missing)?)]
                }
            };
            self.store.fetch_dictionary(parts).await
        };
        let parts = fetch.await;
        let empty =
            if self.sample_labels { Dictionary::default() } else { Dictionary::without_labels() };
        let (decoded, charge) = memory::blocking(move || parts?.decode(empty)).await?;
        let places = Vec::from_iter(blocks.iter().map(|block| block.row.place));
        Ok(self.damage.check(&places, decoded)?.map(|(dictionary, _)| (dictionary, charge)))
    }

    async fn feed_runs<S: Sink>(&self, mut sink: S, blocks: &[&ListedBlock]) -> Result<S> {
        let mut fetches = in_order(blocks.iter().map(|block| self.fetch(block, S::RUNS)).collect());
        for block in blocks {
            let Some(fetched) = fetches.next().await else { break };
            let Some(fetched) = self.damage.check(&[block.row.place], fetched)? else { continue };
            sink = self.step(sink, block.row.place, move |sink| fetched.feed(sink)).await?;
        }
        Ok(sink)
    }

    async fn fetch(&self, block: &ListedBlock, runs: Runs) -> Result<Fetched, ReadError> {
        let row = &block.row;
        let mut outline = Outline::decode(&block.outline)?;
        let listing = self.list(block, &mut outline).await?;
        if let Some(totals) = self.totals(block, &outline, &listing, runs) {
            let places = Vec::from_iter(totals.iter().map(|(_, place)| row.place.section(*place)));
            let stored = self.store.read_charged(&places).await?;
            let totals = totals.into_iter().map(|(part, _)| part).zip(stored).collect();
            return Ok(Fetched { totals, ..Fetched::default() });
        }
        let (Index(chunks), mut listed) = match listing {
            Listing::Entries(index, charge) => (index, charge),
            Listing::Buckets(_) => self.index(block, &outline).await?,
        };
        let mut picked = Vec::new();
        for chunk in chunks {
            let bytes = chunk.entries.len() * size_of::<Option<Part>>();
            listed.add(bytes).map_err(BlockError::from)?;
            let wanted = |entry| self.of_entry(row, entry).filter(|part| self.wants(part, runs));
            let parts = Vec::from_iter(chunk.entries.iter().map(wanted));
            picked.extend(parts.iter().any(Option::is_some).then_some((chunk, parts)));
        }
        let places = Vec::from_iter(picked.iter().map(|(chunk, _)| row.place.section(chunk.place)));
        let stored = self.store.read_charged(&places).await?;
        let chunks =
            picked.into_iter().zip(stored).map(|((chunk, parts), bytes)| (chunk, parts, bytes));
        Ok(Fetched { totals: Vec::new(), chunks: chunks.collect(), _listed: listed })
    }

    /// The fewest of a block's totals that hold all that is wanted and nothing else, if any do.
    fn totals(
        &self,
        ListedBlock { row, .. }: &ListedBlock,
        outline: &Outline,
        listing: &Listing,
        runs: Runs,
    ) -> Option<Vec<(Option<Part>, SectionRange)>> {
        let wanted: Vec<Option<Part>> = match (listing, runs) {
            (_, Runs::BySeries) => return None,
            (Listing::Buckets(parts), _) => parts
                .iter()
                .map(|part| part.clone().filter(|part| self.wants(part, runs)))
                .collect(),
            (Listing::Entries(..), Runs::ByTime) => return None,
            (Listing::Entries(index, _), Runs::Totals) => {
                let mut by_bucket = BTreeMap::new();
                for entry in index.entries() {
                    let part = self.of_entry(row, entry).filter(|part| part.is_in_range);
                    let is_whole = part.as_ref().is_none_or(|part| part.fraction == Fraction::ALL);
                    let is_wanted = part.is_some();
                    let first = by_bucket.entry(row.tier.bucket(entry.time)).or_insert(part);
                    if !is_whole || first.is_some() != is_wanted {
                        return None;
                    }
                }
                by_bucket.into_values().collect()
            }
        };
        if let Some(total) = outline.total
            && runs == Runs::Totals
            && wanted.iter().all(Option::is_some)
        {
            return Some(vec![(None, total)]);
        }
        let buckets = wanted.into_iter().zip(&outline.buckets).filter(|(part, _)| part.is_some());
        let part_for_sink = |part: Option<Part>| part.filter(|_| runs == Runs::ByTime);
        buckets.map(|(part, bucket)| Some((part_for_sink(part), bucket.total?))).collect()
    }

    /// Keeps the slices that are wanted, each weighed and scaled as its part is.
    fn decode_raw(&self, bytes: &[u8], runs: Runs) -> Result<(Block, Vec<Part>), BlockError> {
        let mut block = Block::decode(bytes)?;
        let mut parts = Vec::new();
        block.slices.retain_mut(|slice| {
            let time = nanos(slice.start)..nanos(slice.end);
            let part = self.of_slice(address(&slice.series), time, slice.total());
            let Some(part) = part.filter(|part| self.wants(part, runs)) else { return false };
            if !self.sample_labels {
                slice.samples.iter_mut().for_each(|sample| sample.labels = SampleLabels::default());
            }
            weigh(slice);
            part.fraction.scale(&mut slice.samples);
            parts.push(part);
            true
        });
        Ok((block, parts))
    }
}
