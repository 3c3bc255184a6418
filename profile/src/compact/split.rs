//! The first step of compaction: from nodes' blocks to a block for each workload.

use std::collections::BTreeMap;

use super::run::{self, Header, Row};
use super::writer::Writer;
use super::{Compacted, Dictionary, Entry, Tier, nanos, weigh};
use crate::{Block, BlockError, Series, StackCopier};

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
}

impl Partition {
    fn memory_bytes(&self) -> usize {
        self.dictionary.memory_bytes() + self.writer.memory_bytes()
    }
}

#[derive(Debug, Default)]
pub struct Splitter {
    partitions: BTreeMap<i64, Partition>,
    memory_bytes: usize,
}

impl Splitter {
    /// Each partition gets its own copy of the stacks that it uses, so a small block can take
    /// much memory. Past `max_bytes` this fails, and the splitter is of no further use.
    pub fn add(
        &mut self,
        block: Block,
        address: impl Fn(&Series) -> Address,
        max_bytes: usize,
    ) -> Result<(), BlockError> {
        let mut slices: Vec<_> =
            block.slices.into_iter().map(|slice| (address(&slice.series), slice)).collect();
        slices.sort_by_key(|(address, _)| address.partition);
        let (mut copier, mut rows) = (StackCopier::new(&block.stacks), Vec::new());
        for slices in slices.chunk_by_mut(|a, b| a.0.partition == b.0.partition) {
            let partition = self.partitions.entry(slices[0].0.partition).or_default();
            self.memory_bytes -= partition.memory_bytes();
            for (Address { series, .. }, slice) in slices {
                let coverage = weigh(slice);
                rows.clear();
                for sample in slice.samples.iter().filter(|s| s.count > 0 || s.value > 0) {
                    let key = partition.dictionary.key(&mut copier, sample.stack, &sample.labels);
                    rows.push(Row { key, count: sample.count, value: sample.value });
                }
                run::fold(&mut rows);
                let (start, end, value) = (nanos(slice.start), nanos(slice.end), slice.total());
                let completeness = std::mem::take(&mut slice.completeness);
                let header = Header { start, end, period: slice.period, completeness };
                let time = start + end.saturating_sub(start) / 2;
                let entry = Entry { series: *series, time, value, coverage, run_bytes: 0 };
                partition.writer.push(entry, &run::encode(&header, rows.iter().copied()));
            }
            copier.reset();
            self.memory_bytes += partition.memory_bytes();
            if self.memory_bytes > max_bytes {
                return Err(BlockError::Limit { what: "bytes once split", limit: max_bytes });
            }
        }
        Ok(())
    }

    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    /// A block for each partition, with a dictionary of its own.
    pub fn finish(self) -> impl Iterator<Item = Result<(i64, Compacted), BlockError>> {
        self.partitions.into_iter().map(|(id, Partition { dictionary, writer })| {
            Ok((id, writer.finish(Tier::Recent, &dictionary, true)?))
        })
    }
}
