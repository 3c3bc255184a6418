//! The first step of compaction: from nodes' blocks to blocks for each workload.
//!
//! Samples whose stacks the workload's dictionary is known to have go to a block that shares it.
//! The others go to a block with a dictionary of its own, so a slice may be in both.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use pilotlight_profile::coverage::{Coverage, weigh};
use pilotlight_profile::time::nanos;
use pilotlight_profile::{Block, BlockError, Series, Slice, StackCopier, StackId, Stacks, meter};

use crate::functions::Leaves;
use crate::known::Fingerprints;
use crate::run::{self, Header, Row};
use crate::writer::Writer;
use crate::{Compacted, Dictionary, KnownStacks, SliceEntry, Tier};

/// What even the smallest partition takes: its tables, its blocks and their rows for the catalog.
const PARTITION_BYTES: usize = 2048;

/// Where the catalog files a series.
#[derive(Clone, Copy, Debug)]
pub struct Address {
    pub partition: i64,
    pub series: i64,
}

#[derive(Debug, Default)]
struct Partition {
    dictionary: Dictionary,
    writer: Writer,
    shared: Option<Shared>,
}

/// The block that shares the partition's dictionary.
#[derive(Debug)]
struct Shared {
    known: Arc<KnownStacks>,
    writer: Writer,
    /// Known for the keys that the block has.
    leaves: Leaves,
}

impl Shared {
    fn new(known: Arc<KnownStacks>) -> Self {
        let leaves = Leaves { by_key: vec![0; known.key_count()], ..Leaves::default() };
        Self { known, writer: Writer::default(), leaves }
    }

    fn name_leaf(&mut self, key: u32, stacks: &Stacks, stack: StackId) {
        if self.leaves.by_key[key as usize] == 0 {
            self.leaves.by_key[key as usize] = self.leaves.intern(&stacks.leaf(stack));
        }
    }
}

impl Partition {
    fn memory_bytes(&self) -> usize {
        let shared = self.shared.as_ref().map_or(0, |shared| {
            let Leaves { names, by_key } = &shared.leaves;
            shared.writer.memory_bytes() + names.memory_bytes() + by_key.len() * 4
        });
        self.dictionary.memory_bytes() + self.writer.memory_bytes() + shared
    }

    fn finish(self) -> Result<Vec<Compacted>, BlockError> {
        let Self { dictionary, writer, shared } = self;
        let mut blocks = Vec::new();
        if !writer.is_empty() {
            blocks.push(writer.finish(Tier::Recent, &dictionary.leaves(), Some(&dictionary))?);
        }
        if let Some(Shared { writer, leaves, .. }) = shared
            && !writer.is_empty()
        {
            blocks.push(writer.finish(Tier::Recent, &leaves, None)?);
        }
        Ok(blocks)
    }
}

#[derive(Debug, Default)]
pub struct Splitter {
    known: BTreeMap<i64, Arc<KnownStacks>>,
    partitions: BTreeMap<i64, Partition>,
    memory_bytes: usize,
}

impl Splitter {
    /// Takes what is known of each partition's dictionary.
    pub fn new(known: BTreeMap<i64, Arc<KnownStacks>>) -> Self {
        Self { known, ..Self::default() }
    }

    /// Each partition gets its own copy of the new stacks that it uses, so a small block can take
    /// much memory. If the meter refuses that, the splitter is of no further use.
    pub fn add(
        &mut self,
        Block { stacks, slices }: Block,
        address: impl Fn(&Series) -> Address,
    ) -> Result<(), BlockError> {
        let mut slices: Vec<_> =
            slices.into_iter().map(|slice| (address(&slice.series), slice)).collect();
        slices.sort_by_key(|(address, _)| address.partition);
        let fingerprints = LazyCell::new(|| Fingerprints::new(&stacks));
        let mut copier = StackCopier::new(&stacks);
        let (mut new, mut old) = (Vec::new(), Vec::new());
        for slices in slices.chunk_by_mut(|a, b| a.0.partition == b.0.partition) {
            let id = slices[0].0.partition;
            let partition = self.partitions.entry(id).or_insert_with(|| {
                self.memory_bytes += PARTITION_BYTES;
                Partition::default()
            });
            let bytes_before = partition.memory_bytes();
            if let Some(known) = self.known.remove(&id) {
                partition.shared = Some(Shared::new(known));
            }
            for (Address { series, .. }, slice) in slices {
                let coverage = weigh(slice);
                for sample in slice.samples.iter().filter(|s| s.count > 0 || s.value > 0) {
                    let row = |key| Row { key, count: sample.count, value: sample.value };
                    if let Some(shared) = &mut partition.shared
                        && let Some(key) = shared.known.key(&fingerprints, sample)
                    {
                        shared.name_leaf(key, &stacks, sample.stack);
                        old.push(row(key));
                    } else {
                        let dictionary = &mut partition.dictionary;
                        new.push(row(dictionary.key(&mut copier, sample.stack, &sample.labels)));
                    }
                }
                // A slice with no samples is kept too, for its times and completeness.
                if !new.is_empty() || partition.shared.is_none() {
                    push(&mut partition.writer, *series, slice, &coverage, &mut new);
                    if old.is_empty() {
                        continue;
                    }
                }
                if let Some(shared) = &mut partition.shared {
                    push(&mut shared.writer, *series, slice, &coverage, &mut old);
                }
            }
            copier.reset();
            let added_bytes = partition.memory_bytes() - bytes_before;
            self.memory_bytes += added_bytes;
            meter::charge(added_bytes)?;
        }
        Ok(())
    }

    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    /// Each partition's blocks. One whose outline has no dictionary shares the known one.
    pub fn finish(self) -> Result<Vec<(i64, Compacted)>, BlockError> {
        let mut blocks = Vec::new();
        for (id, partition) in self.partitions {
            blocks.extend(partition.finish()?.into_iter().map(|block| (id, block)));
        }
        Ok(blocks)
    }
}

/// Empties `rows`, and takes the slice's completeness, which must count once.
fn push(
    writer: &mut Writer,
    series: i64,
    slice: &mut Slice,
    coverage: &Coverage,
    rows: &mut Vec<Row>,
) {
    run::fold(rows);
    let (start, end) = (nanos(slice.start), nanos(slice.end));
    let completeness = std::mem::take(&mut slice.completeness);
    let header = Header { start, end, period: slice.period, completeness };
    let time = start + end.saturating_sub(start) / 2;
    let value = rows.iter().fold(0u128, |sum, row| sum.saturating_add(row.value));
    let entry = SliceEntry { series, time, value, coverage: coverage.clone(), run_bytes: 0 };
    writer.push(entry, &run::encode(&header, rows.iter().copied()));
    rows.clear();
}
