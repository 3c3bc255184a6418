//! The later steps of compaction: from a workload's blocks to fewer and coarser ones.

use std::collections::BTreeMap;

use pilotlight_profile::coverage::Coverage;
use pilotlight_profile::{BlockError, meter};

use crate::run::{self, Row};
use crate::section::{self, MALFORMED};
use crate::writer::Writer;
use crate::{Compacted, Dictionary, Index, Outline, Run, SliceEntry, Tier};

/// Rewrites blocks of one partition against one dictionary.
#[derive(Debug)]
pub struct Merger {
    dictionary: Dictionary,
    now: i64,
    /// Each with its tier, and where its run starts.
    slices: Vec<(Tier, SliceEntry, usize)>,
    runs: Vec<u8>,
}

impl Merger {
    pub fn new(dictionary: Dictionary, now: i64) -> Self {
        Self { dictionary, now, slices: Vec::new(), runs: Vec::new() }
    }

    /// Takes a whole block, which shares this dictionary or has its own.
    pub fn add(&mut self, tier: Tier, outline: &Outline, block: &[u8]) -> Result<(), BlockError> {
        let mut new_keys = None;
        if let Some(own) = outline.own_dictionary(block)? {
            // Its copy, and the rows of a run while they are given their new keys.
            meter::charge(2 * own.memory_bytes() + 2 * own.key_count() * size_of::<Row>())?;
            new_keys = Some(self.dictionary.absorb(&own));
        }
        let mut rows = Vec::new();
        for chunk in Index::decode(outline.index.within(block)?)?.0 {
            let inflated = section::inflate(chunk.place.within(block)?)?;
            let mut rest = &inflated[..];
            for mut entry in chunk.entries {
                let bytes = rest.split_off(..entry.run_bytes);
                let start = self.runs.len();
                let bytes = bytes.ok_or(MALFORMED)?;
                if entry.coverage.is_empty() {
                    let header = Run::decode(bytes)?.header;
                    entry.coverage = Coverage::of(header.start, header.end);
                }
                if let Some(keys) = &new_keys {
                    let run = Run::decode(bytes)?;
                    rows.clear();
                    run.for_each(keys.len(), |row| {
                        rows.push(Row { key: keys[row.key as usize], ..row });
                    })?;
                    run::fold(&mut rows);
                    self.runs.extend(run::encode(&run.header, rows.iter().copied()));
                } else {
                    self.runs.extend_from_slice(bytes);
                }
                entry.run_bytes = self.runs.len() - start;
                // A clock that is behind must not claim a resolution that the data has lost.
                self.slices.push((Tier::at(entry.time, self.now).max(tier), entry, start));
            }
        }
        Ok(())
    }

    pub fn dictionary_bytes(&self) -> usize {
        self.dictionary.memory_bytes()
    }

    /// A bound on what it takes, from now until it has finished and its dictionary is encoded.
    pub fn peak_bytes(&self) -> usize {
        let per_key = self.dictionary.key_count() * 3 * size_of::<Row>();
        let per_slice = self.slices.len() * 6 * size_of::<(Tier, SliceEntry, usize)>();
        2 * self.dictionary.memory_bytes() + per_key + per_slice + 5 * self.runs.len()
    }

    /// A block for each window that has slices, and the dictionary as it has grown.
    pub fn finish(self) -> Result<(Vec<Compacted>, Dictionary), BlockError> {
        let Self { dictionary, mut slices, runs, .. } = self;
        let run_of =
            |(_, entry, start): &(Tier, SliceEntry, usize)| &runs[*start..][..entry.run_bytes];
        let bucket_of =
            |(tier, entry, _): &(Tier, SliceEntry, usize)| (*tier, tier.bucket(entry.time));
        slices.sort_by_key(|slice| (bucket_of(slice), slice.1.series, slice.1.time));

        let mut writers = BTreeMap::<_, Writer>::new();
        let mut rows = Vec::new();
        for bucket in slices.chunk_by(|a, b| bucket_of(a) == bucket_of(b)) {
            let tier = bucket[0].0;
            let times = bucket.iter().map(|slice| slice.1.time);
            let writer = writers.entry((tier, tier.window(bucket[0].1.time).start)).or_default();
            // One time for all, so that no range cuts a bucket. A lone import keeps its own.
            let (first, last) = times.fold((i64::MAX, i64::MIN), |(a, b), t| (a.min(t), b.max(t)));
            // Recent slices keep theirs, and only the parts of one that was split are joined.
            let time = |entry: &SliceEntry| {
                if tier == Tier::Recent { entry.time } else { first.midpoint(last) }
            };
            let place = |entry: &SliceEntry| (entry.series, time(entry));
            for series in bucket.chunk_by(|a, b| place(&a.1) == place(&b.1)) {
                let mut entry = SliceEntry { time: time(&series[0].1), ..series[0].1.clone() };
                if let [only] = series {
                    writer.push(entry, run_of(only));
                    continue;
                }
                for (_, other, _) in &series[1..] {
                    entry.value = entry.value.saturating_add(other.value);
                    entry.coverage.add(&other.coverage);
                }
                let mut header = None;
                rows.clear();
                for slice in series {
                    let run = Run::decode(run_of(slice))?;
                    run.header.add_to(&mut header);
                    run.for_each(dictionary.keys.len(), |row| rows.push(row))?;
                    if rows.len() > 2 * dictionary.keys.len() {
                        run::fold(&mut rows);
                    }
                }
                run::fold(&mut rows);
                writer.push(entry, &run::encode(&header.ok_or(MALFORMED)?, rows.iter().copied()));
            }
        }
        drop((slices, runs));
        let leaves = dictionary.leaves();
        let finish = |((tier, _), writer): (_, Writer)| writer.finish(tier, &leaves, None);
        let blocks = writers.into_iter().map(finish).collect::<Result<_, _>>()?;
        Ok((blocks, dictionary))
    }
}
