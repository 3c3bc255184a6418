//! Feeds the samples of a scan's parts to a sink, one dictionary at a time.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use futures_util::stream::{self, StreamExt};
use pilotlight_compact::{Dictionary, KeyedSamples, Run, Summed, Sums, Tier};
use pilotlight_profile::{Block, BlockError};

use super::blocks::DictionaryPlace;
use super::segments::Keyed;
use super::{Grain, Part, Scan, ScanBlock, in_order};
use crate::memory::{self, Charge};
use crate::query::Result;
use crate::store::{BlockId, BlockRange, PartitionId, ReadError};

/// Two dictionaries are worked on at once, unless some are stored in more bytes than this.
const MAX_PAIRED_BYTES: u64 = 8 << 20;

/// What adds up samples. Its methods are called where they hold up no other request. Levels come
/// as value times milliseconds.
pub(in crate::query) trait Sink: Send + 'static {
    /// A block that is not compacted, with the part that each of its slices is.
    fn add_block(&mut self, block: Block, parts: &[Part]);

    fn memory_bytes(&self) -> usize;
}

/// One that takes the sum of each dictionary's samples. Only the stacks that have any are decoded.
pub(in crate::query) trait SumSink: Sink {
    fn add_sums(&mut self, summed: Summed, partition: PartitionId);
}

/// One that takes each part's samples. A part may come more than once, with others of them.
pub(in crate::query) trait RunSink: Sink {
    /// Takes that of the next runs, and says whether they could add anything.
    fn take_dictionary(&mut self, dictionary: Dictionary) -> bool;

    fn add_run(&mut self, run: &Run<'_>, part: &Part) -> Result<(), BlockError>;
}

/// Which of a scan's parts a sink is fed, and how coarse they may be.
#[derive(Clone, Debug)]
pub(in crate::query) struct Feeding {
    pub(in crate::query) grain: Grain,
    /// If set, only this is fed.
    pub(in crate::query) only: Option<Arc<Unlisted>>,
}

/// The data that no list of costliest functions covers: all of `partitions` but the `listed` blocks.
#[derive(Debug)]
pub(in crate::query) struct Unlisted {
    pub(in crate::query) partitions: HashSet<PartitionId>,
    pub(in crate::query) listed: HashSet<BlockId>,
}

impl Feeding {
    pub(in crate::query) const ALL: Self = Self { grain: Grain::Any, only: None };

    pub(super) fn has(&self, partition: PartitionId) -> bool {
        self.only.as_ref().is_none_or(|only| only.partitions.contains(&partition))
    }
}

/// The blocks and the uncompacted samples whose stacks are in one dictionary.
struct Group<'a> {
    dictionary: DictionaryPlace,
    partition: PartitionId,
    blocks: Vec<&'a ScanBlock>,
    keyed: Vec<(BlockRange, Part, KeyedSamples)>,
}

impl Group<'_> {
    fn places(&self) -> Vec<BlockRange> {
        let blocks = self.blocks.iter().map(|block| block.row.place);
        blocks.chain(self.keyed.iter().map(|(place, ..)| *place)).collect()
    }
}

impl Scan {
    /// Between steps, a query whose client has left is dropped.
    pub(in crate::query) async fn feed_sums<S: SumSink>(
        self: &Arc<Self>,
        sink: S,
        feeding: &Feeding,
    ) -> Result<S> {
        let (mut sink, mut keyed) = self.feed_segments(sink, feeding).await?;
        let groups = self.groups(&mut keyed, feeding);
        let largest = groups.first().map_or(0, |group| self.bytes_at(group.dictionary));
        let sums = Vec::from_iter(groups.into_iter().map(|group| self.add_up(group)));
        let at_once = if largest > MAX_PAIRED_BYTES { 1 } else { 2 };
        let mut sums = stream::iter(sums).buffered(at_once).boxed();
        while let Some(next) = sums.next().await {
            // The charge for decoding it also covers its copy in the sink, until that is measured.
            let Some((summed, partition, _decoded)) = next? else { continue };
            let add = move |sink: &mut S| {
                sink.add_sums(summed, partition);
                Ok(())
            };
            sink = self.step(sink, &[], add).await?;
        }
        Ok(sink)
    }

    /// A bound on the number of stacks that a sink gets from dictionaries.
    pub(in crate::query) fn key_count(&self) -> usize {
        let groups = self.groups(&mut Keyed::default(), &Feeding::ALL);
        groups.iter().filter_map(|it| it.blocks.iter().map(|block| block.outline.keys).max()).sum()
    }

    /// `None` if the group is left out.
    async fn add_up(&self, group: Group<'_>) -> Result<Option<(Summed, PartitionId, Charge)>> {
        let (places, partition) = (group.places(), group.partition);
        let keys = group.blocks.iter().map(|block| block.outline.keys);
        let sums = Sums::new(keys.chain(group.keyed.iter().map(|it| it.2.keys)).max().unwrap_or(0));
        let mut held = memory::charge(sums.memory_bytes())?;
        let fetch = self.fetch_dictionary(group.dictionary, group.blocks.first().copied());
        // Ten minutes of one pod already reach nearly every page.
        let is_spread =
            group.blocks.len() > 1 && group.blocks.iter().all(|it| it.row.tier != Tier::Spans);
        let open = async {
            let parts = fetch.await;
            let open = move || {
                let (mut stored, _) = parts?.open()?;
                if is_spread {
                    stored.decode_stacks()?;
                }
                Ok::<_, ReadError>(stored)
            };
            Ok(memory::blocking(open).await?)
        };
        let add = |sums: &mut Sums, run: &Run<'_>, _: &Part| sums.add(run);
        let charge = |sums: &Sums| Ok(held.resize(sums.memory_bytes())?);
        let add_all = self.for_each_run(sums, group, Grain::Any, add, charge);
        let ((stored, opened), sums) = tokio::try_join!(open, add_all)?;
        let naming = self.naming.clone();
        let select = move || {
            let mut summed = sums.with_stacks(stored?)?;
            naming.name_sums(&mut summed).map_err(BlockError::from)?;
            Ok::<_, ReadError>(summed)
        };
        let (summed, selected) = memory::blocking(select).await?;
        held.merge(opened);
        held.merge(selected);
        Ok(self.damage.check(&places, summed)?.map(|summed| (summed, partition, held)))
    }

    pub(in crate::query) async fn feed_runs<S: RunSink>(
        self: &Arc<Self>,
        sink: S,
        grain: Grain,
    ) -> Result<S> {
        let feeding = Feeding { grain, ..Feeding::ALL };
        let (mut sink, mut keyed) = self.feed_segments(sink, &feeding).await?;
        for group in self.groups(&mut keyed, &feeding) {
            let parts =
                self.fetch_dictionary(group.dictionary, group.blocks.first().copied()).await;
            let naming = self.naming.clone();
            let take = move || {
                let whole = parts.and_then(|parts| {
                    let mut dictionary = parts.open()?.0.whole()?;
                    naming.name_dictionary(&mut dictionary).map_err(BlockError::from)?;
                    Ok(dictionary)
                });
                (whole.map(|dictionary| sink.take_dictionary(dictionary)), sink)
            };
            let (is_wanted, decoded);
            ((is_wanted, sink), decoded) = memory::blocking(take).await?;
            let is_wanted = self.damage.check(&group.places(), is_wanted)?;
            drop(decoded);
            self.charge_for(&sink)?;
            if is_wanted == Some(true) {
                let charge = |sink: &S| self.charge_for(sink);
                sink = self.for_each_run(sink, group, grain, S::add_run, charge).await?;
            }
        }
        Ok(sink)
    }

    /// Calls `charge` between the steps.
    async fn for_each_run<T: Send + 'static>(
        &self,
        mut state: T,
        Group { blocks, keyed, .. }: Group<'_>,
        grain: Grain,
        add: fn(&mut T, &Run<'_>, &Part) -> Result<(), BlockError>,
        mut charge: impl FnMut(&T) -> Result<()>,
    ) -> Result<T> {
        let mut fetches = in_order(blocks.iter().map(|block| self.fetch(block, grain)).collect());
        for block in &blocks {
            let Some(fetched) = fetches.next().await else { break };
            let Some(fetched) = self.damage.check(&[block.row.place], fetched)? else { continue };
            let work = move |state: &mut T| fetched.for_each_run(|run, part| add(state, run, part));
            state = self.work_on(state, &[block.row.place], work).await?;
            charge(&state)?;
        }
        if !keyed.is_empty() {
            let places = Vec::from_iter(keyed.iter().map(|(place, ..)| *place));
            let work = move |state: &mut T| {
                keyed.iter().try_for_each(|(_, part, samples)| add(state, &samples.run()?, part))
            };
            state = self.work_on(state, &places, work).await?;
            charge(&state)?;
        }
        Ok(state)
    }

    /// Does some of a sink's work on some blocks.
    pub(in crate::query) async fn step<S: Sink>(
        &self,
        sink: S,
        blocks: &[BlockRange],
        work: impl FnOnce(&mut S) -> Result<(), BlockError> + Send + 'static,
    ) -> Result<S> {
        let sink = self.work_on(sink, blocks, work).await?;
        self.charge_for(&sink)?;
        Ok(sink)
    }

    pub(super) async fn work_on<T: Send + 'static>(
        &self,
        mut state: T,
        blocks: &[BlockRange],
        work: impl FnOnce(&mut T) -> Result<(), BlockError> + Send + 'static,
    ) -> Result<T> {
        let ((done, state), _) = memory::blocking(move || (work(&mut state), state)).await?;
        self.damage.check(blocks, done)?;
        Ok(state)
    }

    /// Charges for a sink with half as much again, for a table that the next step doubles.
    pub(super) fn charge_for(&self, sink: &impl Sink) -> Result<()> {
        Ok(self.sink_memory.lock().resize(sink.memory_bytes() * 3 / 2)?)
    }

    /// What is wanted, by dictionary. The largest comes first.
    fn groups(&self, keyed: &mut Keyed, feeding: &Feeding) -> Vec<Group<'_>> {
        let present =
            BTreeSet::from_iter(self.present().map(|member| self.scope.members[member].partition));
        let is_fed = |block: &&ScanBlock| {
            let is_listed =
                feeding.only.as_ref().is_some_and(|only| only.listed.contains(&block.row.id));
            let is_sifted_out = block.sieves.as_ref().is_some_and(|it| it.by_rule.is_empty());
            let partition = block.row.partition;
            present.contains(&partition) && feeding.has(partition) && !is_listed && !is_sifted_out
        };
        let mut groups = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for block in self.wanted_blocks().into_iter().filter(is_fed) {
            groups.entry((block.dictionary, block.row.partition)).or_default().0.push(block);
        }
        for (id, all) in std::mem::take(&mut keyed.by_dictionary) {
            for samples in all {
                let partition = self.scope.members[samples.1.member].partition;
                groups.entry((DictionaryPlace::Shared(id), partition)).or_default().1.push(samples);
            }
        }
        let group = |((dictionary, partition), (blocks, keyed))| Group {
            dictionary,
            partition,
            blocks,
            keyed,
        };
        let mut groups = Vec::from_iter(groups.into_iter().map(group));
        groups.sort_by_key(|group| std::cmp::Reverse(self.bytes_at(group.dictionary)));
        groups
    }
}
