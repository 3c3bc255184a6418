//! Lays slices out as a compacted block, with their totals.

use std::collections::BTreeMap;

use pilotlight_profile::BlockError;
use pilotlight_profile::coverage::Coverage;

use crate::functions::{Leaves, Tally};
use crate::run::Row;
use crate::section::{self, Sections};
use crate::{
    Bucket, BucketFunctions, Chunk, Costliest, Dictionary, Extent, Index, Outline, Run,
    SectionRange, SliceEntry, Sums, Tier,
};

/// A query for one series inflates about this much of the others.
const CHUNK_BYTES: usize = 128 << 10;

/// A finished block.
#[derive(Debug)]
pub struct Compacted {
    pub tier: Tier,
    pub bytes: Vec<u8>,
    pub outline: Outline,
    /// A section that holds [`Costliest`].
    pub costliest: Vec<u8>,
}

/// The slices of one block.
#[derive(Debug, Default)]
pub(super) struct Writer {
    /// Each with where its run starts.
    entries: Vec<(SliceEntry, usize)>,
    runs: Vec<u8>,
}

impl Writer {
    pub(super) fn push(&mut self, mut entry: SliceEntry, run: &[u8]) {
        entry.run_bytes = run.len();
        entry.coverage.join();
        self.entries.push((entry, self.runs.len()));
        self.runs.extend_from_slice(run);
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.entries.capacity() * size_of::<(SliceEntry, usize)>() + self.runs.capacity()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// A dictionary that is the block's `own` goes into it.
    pub(super) fn finish(
        mut self,
        tier: Tier,
        leaves: &Leaves,
        own: Option<&Dictionary>,
    ) -> Result<Compacted, BlockError> {
        let mut sections = Sections::new()?;
        let own_dictionary = own.map(|own| own.encode(Extent::default())).transpose()?;
        let own_dictionary = own_dictionary.map(|bytes| {
            sections.bytes = bytes;
            SectionRange { offset: 0, length: sections.bytes.len() as u64 }
        });
        self.entries.sort_by_key(|(entry, _)| (entry.series, entry.time));

        let keys = leaves.by_key.len();
        let mut tally = Tally::new(leaves);
        let mut whole = Sums::new(keys);
        let mut functions = Vec::new();
        let (mut buckets, mut totals) = (Vec::new(), Vec::new());
        for slices in self.by_bucket(tier).into_values() {
            // Ten seconds of a workload's pods have too few stacks in common to be worth a total.
            let mut sums = (tier != Tier::Recent && slices.len() > 1).then(|| Sums::new(keys));
            for slice in &slices {
                let run = Run::decode(self.run(slice))?;
                run.for_each(keys, |row| tally.add(row.key, row.value))?;
                whole.add(&run)?;
                sums.iter_mut().try_for_each(|sums| sums.add(&run))?;
            }
            functions.push(tally.take());
            buckets.push(bucket(&slices));
            let only = || (tier != Tier::Recent).then(|| self.run(slices[0]).to_vec());
            totals.extend(sums.map_or_else(only, |sums| sums.encode()));
        }
        let mut least_bytes = self.runs.len();
        let total_bytes = totals.iter().map(Vec::len).sum();
        if !totals.is_empty() && saves(total_bytes, least_bytes) {
            least_bytes = total_bytes;
            for (bucket, run) in buckets.iter_mut().zip(totals) {
                bucket.total = Some(sections.add(&run)?);
            }
        }
        let total = whole.encode().filter(|run| saves(run.len(), least_bytes));
        let total = total.map(|run| sections.add(&run)).transpose()?;

        let mut samples = 0u64;
        for Row { key, count, value } in whole.rows() {
            samples = samples.saturating_add(count);
            tally.add(key, value);
        }
        let costliest = section::compress(&Costliest(tally.take()))?;
        let functions = sections.add(&section::encode(&BucketFunctions::new(functions)))?;
        let index = self.write_chunks(&mut sections)?;
        let index = sections.add(&section::encode(&index))?;
        let outline =
            Outline { keys, samples, dictionary: own_dictionary, index, functions, total, buckets };
        Ok(Compacted { tier, bytes: sections.bytes, outline, costliest })
    }

    fn run(&self, (entry, start): &(SliceEntry, usize)) -> &[u8] {
        &self.runs[*start..][..entry.run_bytes]
    }

    fn by_bucket(&self, tier: Tier) -> BTreeMap<i64, Vec<&(SliceEntry, usize)>> {
        let mut buckets = BTreeMap::<_, Vec<_>>::new();
        for slice in &self.entries {
            buckets.entry(tier.bucket(slice.0.time)).or_default().push(slice);
        }
        buckets
    }

    fn write_chunks(&self, sections: &mut Sections) -> Result<Index, BlockError> {
        let mut chunks = Vec::new();
        let mut entries = Vec::new();
        let mut runs = Vec::new();
        for (number, slice) in self.entries.iter().enumerate() {
            entries.push(slice.0.clone());
            runs.extend_from_slice(self.run(slice));
            if runs.len() >= CHUNK_BYTES || number + 1 == self.entries.len() {
                let entries = std::mem::take(&mut entries);
                chunks.push(Chunk { place: sections.add(&runs)?, entries });
                runs.clear();
            }
        }
        Ok(Index(chunks))
    }
}

/// Whether a total is enough smaller than its parts to be worth storing too.
fn saves(total_bytes: usize, part_bytes: usize) -> bool {
    total_bytes * 3 <= part_bytes * 2
}

fn bucket(slices: &[&(SliceEntry, usize)]) -> Bucket {
    let mut first = i64::MAX;
    let mut last = i64::MIN;
    let mut value = 0u128;
    let mut coverage = Coverage::default();
    for (entry, _) in slices {
        (first, last) = (first.min(entry.time), last.max(entry.time));
        value = value.saturating_add(entry.value);
        coverage.add(&entry.coverage);
    }
    coverage.join();
    Bucket { first, width: last - first, value, coverage, total: None }
}
