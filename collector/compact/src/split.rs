//! The first step of compaction: from nodes' blocks to blocks for each workload.
//!
//! Samples whose stacks a dictionary is known to have go to a block that shares it. The others go to
//! a block with a dictionary of its own, so a slice may be in both. A sample that has a span's ID
//! also goes to a block of [`Tier::Spans`], which alone keeps that.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use pilotlight_profile::coverage::weigh;
use pilotlight_profile::offer::{Fingerprints, StoredStack, has_stand_ins};
use pilotlight_profile::sample_labels::PerSet;
use pilotlight_profile::time::nanos;
use pilotlight_profile::{Block, BlockError, SampleLabels, Series, Slice, StackCopier, meter};

use crate::labels::LabelSets;
use crate::run::{self, Header, Row};
use crate::writer::{Plan, Writer};
use crate::{Compacted, Dictionary, KnownStacks, SPANS_KEPT_FOR, SliceEntry, Tier};

/// What even the smallest block takes: its tables, and its row for the catalog.
const BLOCK_BYTES: usize = 2048;

/// Where the catalog files a series.
#[derive(Clone, Copy, Debug)]
pub struct Address {
    pub partition: i64,
    pub series: i64,
}

/// A block in the making.
#[derive(Debug)]
struct Output {
    tier: Tier,
    /// The ID of the dictionary that it shares.
    shared: Option<i64>,
    /// Its own, if it shares none.
    dictionary: Dictionary,
    keys: usize,
    sets: LabelSets,
    /// The labels of the last row, and their number.
    last_set: (SampleLabels, u32),
    /// Of the slice that is being split.
    rows: Vec<Row>,
    writer: Writer,
}

/// A block, with its partition and the ID of any dictionary that it shares.
#[derive(Debug)]
pub struct SplitOff {
    pub partition: i64,
    pub dictionary: Option<i64>,
    pub block: Compacted,
}

/// Divides the slices of nodes' blocks among new blocks, by partition, tier and dictionary.
#[derive(Debug, Default)]
pub struct Splitter {
    known: BTreeMap<i64, Arc<KnownStacks>>,
    now: i64,
    partitions: BTreeMap<i64, Vec<Output>>,
    memory_bytes: usize,
}

impl Splitter {
    /// Takes what is known of each partition's dictionary.
    pub fn new(known: BTreeMap<i64, Arc<KnownStacks>>, now: i64) -> Self {
        Self { known, now, ..Self::default() }
    }

    /// Each partition gets its own copy of the new stacks that it uses, so a small block can take
    /// much memory. If the meter refuses that, the splitter is of no further use.
    pub fn add(
        &mut self,
        block: Block,
        address: impl Fn(&Series) -> Address,
    ) -> Result<(), BlockError> {
        // The other stacks of such a block were looked up when it was offered.
        let is_looked_up = has_stand_ins(&block);
        let Block { stacks, slices } = block;
        let mut slices: Vec<_> =
            slices.into_iter().map(|slice| (address(&slice.series), slice)).collect();
        slices.sort_by_key(|(address, _)| address.partition);
        let fingerprints = LazyCell::new(|| Fingerprints::new(&stacks));
        // Each copies into one dictionary at a time: that of the partition, and that of its spans.
        let mut copiers = [(); 2].map(|()| LazyCell::new(|| StackCopier::new(&stacks)));
        let mut without_ids = PerSet::new(|set: &SampleLabels| (set.has_ids(), set.without_ids()));
        for slices in slices.chunk_by_mut(|a, b| a.0.partition == b.0.partition) {
            let known = self.known.get(&slices[0].0.partition);
            let outputs = self.partitions.entry(slices[0].0.partition).or_default();
            let bytes_before: usize = outputs.iter().map(Output::memory_bytes).sum();
            for (Address { series, .. }, slice) in slices {
                let coverage = weigh(slice);
                let keeps_spans = nanos(slice.end).saturating_add(SPANS_KEPT_FOR) > self.now;
                for sample in slice.samples.iter().filter(|s| s.count > 0 || s.value > 0) {
                    let stored = StoredStack::at(&stacks, sample.stack).or_else(|| {
                        known.filter(|_| !is_looked_up)?.find(fingerprints.of(sample.stack))
                    });
                    let (has_ids, labels) = without_ids.of(&sample.labels);
                    let spans = (*has_ids && keeps_spans).then_some((Tier::Spans, &sample.labels));
                    let places = [(Tier::Recent, labels)].into_iter().chain(spans);
                    for ((tier, labels), copier) in places.zip(&mut copiers) {
                        let output = Output::among(outputs, tier, stored.map(|it| it.dictionary));
                        let key = match stored {
                            Some(stored) => stored.key,
                            None => {
                                output.dictionary.key(LazyCell::force_mut(copier), sample.stack)
                            }
                        };
                        output.add(labels, key, sample.count, sample.value);
                    }
                }
                let entry = SliceEntry { series: *series, time: 0, value: 0, coverage, run: 0..0 };
                push(outputs, known.map(|known| known.dictionary()), entry, slice);
            }
            copiers.iter_mut().filter_map(LazyCell::get_mut).for_each(StackCopier::reset);
            let added_bytes =
                outputs.iter().map(Output::memory_bytes).sum::<usize>() - bytes_before;
            self.memory_bytes += added_bytes;
            meter::charge(added_bytes)?;
        }
        Ok(())
    }

    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    pub fn finish(self) -> Result<Vec<SplitOff>, BlockError> {
        let mut blocks = Vec::new();
        for (partition, outputs) in self.partitions {
            for Output { tier, shared, dictionary, keys, sets, writer, .. } in outputs {
                let block = writer.finish(Plan {
                    tier,
                    keys,
                    sets: sets.all(),
                    keeps_all_labels: false,
                    owners: None,
                    own_dictionary: shared.is_none().then_some(&dictionary),
                })?;
                blocks.push(SplitOff { partition, dictionary: shared, block });
            }
        }
        Ok(blocks)
    }
}

/// Gives each output the rows that it has of a slice. The first takes its completeness and its
/// counters, which must count once.
fn push(outputs: &mut Vec<Output>, open: Option<i64>, entry: SliceEntry, slice: &mut Slice) {
    let (start, end) = (nanos(slice.start), nanos(slice.end));
    let time = start + end.saturating_sub(start) / 2;
    let mut write = |output: &mut Output| {
        let (completeness, counters) = match output.tier {
            Tier::Spans => Default::default(),
            _ => (std::mem::take(&mut slice.completeness), std::mem::take(&mut slice.counters)),
        };
        let header = Header { start, end, period: slice.period, completeness, counters };
        let Output { rows, writer, .. } = output;
        run::fold(rows);
        let value = rows.iter().fold(0u128, |sum, row| sum.saturating_add(row.value));
        let entry = SliceEntry { time, value, ..entry.clone() };
        writer.push(entry, |bytes| run::encode(&header, rows, bytes));
        rows.clear();
    };
    if outputs.iter().all(|output| output.rows.is_empty()) {
        // A slice with no samples is kept too, for its times and completeness.
        return write(Output::among(outputs, Tier::Recent, open));
    }
    outputs.iter_mut().filter(|output| !output.rows.is_empty()).for_each(write);
}

impl Output {
    /// The one for a tier and a dictionary, which is added if there is none.
    fn among(outputs: &mut Vec<Self>, tier: Tier, shared: Option<i64>) -> &mut Self {
        let found =
            outputs.iter().position(|output| (output.tier, output.shared) == (tier, shared));
        let index = found.unwrap_or_else(|| {
            let (dictionary, sets, last_set, rows, writer) = Default::default();
            outputs.push(Self { tier, shared, dictionary, keys: 0, sets, last_set, rows, writer });
            outputs.len() - 1
        });
        &mut outputs[index]
    }

    fn add(&mut self, labels: &SampleLabels, key: u32, count: u64, value: u128) {
        if *labels != self.last_set.0 {
            self.last_set = (labels.clone(), self.sets.number(labels));
        }
        self.keys = self.keys.max(key as usize + 1);
        self.rows.push(Row { labels: self.last_set.1, key, count, value });
    }

    fn memory_bytes(&self) -> usize {
        let tables = self.dictionary.memory_bytes() + self.sets.memory_bytes();
        BLOCK_BYTES + tables + self.writer.memory_bytes() + self.rows.capacity() * size_of::<Row>()
    }
}
