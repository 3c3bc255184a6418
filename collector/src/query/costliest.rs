//! The functions that cost most across workloads, from the lists that blocks keep.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use pilotlight_compact::{BucketFunctions, Costliest, Dictionary, Outline, Run, inflate};
use pilotlight_profile::{Block, BlockError, Fraction, Labels, Sample, Series, Stacks};
use pilotlight_report::function::{Key, labels};

use super::Result;
use super::scan::{Part, Runs, Scan, Sink, in_order};
use crate::memory;
use crate::store::{BlockId, ListedBlock, PARTITION_LABELS, PartitionId};

/// Batches that are not compacted yet are decoded up to this size. Beyond it the cluster is so
/// busy that they are only its last seconds.
const MAX_RAW_BYTES: u64 = 4 << 20;
/// A function's entry in the table of costs, and in the ranking that is made of it.
const FUNCTION_BYTES: usize = 384;

#[derive(Debug)]
pub(crate) struct FunctionCost {
    pub(crate) name: String,
    pub(crate) label: String,
    pub(crate) self_value: u128,
    pub(crate) rate: Option<f64>,
    /// Of the partition in which it costs most.
    pub(crate) labels: Labels,
}

/// Self values by function, and then by partition.
struct Costs {
    scan: Arc<Scan>,
    /// A function whose list has only its name is kept apart by partition, as it may have namesakes.
    functions: HashMap<(String, Option<PartitionId>), HashMap<PartitionId, u128>>,
    functions_bytes: usize,
    dictionary: Dictionary,
}

impl Costs {
    fn add(&mut self, function: &str, partition: PartitionId, value: u128) {
        let apart = Key::decode(function).is_none().then_some(partition);
        let partitions = self.functions.entry((function.to_owned(), apart)).or_default();
        if partitions.is_empty() {
            self.functions_bytes += FUNCTION_BYTES + 2 * function.len();
        }
        let sum = partitions.entry(partition).or_insert_with(|| {
            self.functions_bytes += 2 * size_of::<(PartitionId, u128)>();
            0
        });
        *sum = sum.saturating_add(value);
    }

    fn add_samples(&mut self, stacks: &Stacks, samples: &[Sample], part: &Part) {
        let partition = self.scan.members()[part.member].partition;
        for sample in samples {
            self.add(&Key::of(&stacks.leaf(sample.stack)).encode(), partition, sample.value);
        }
    }

    /// Adds the fraction `read / whole` of each value in a list.
    fn add_list(
        &mut self,
        Costliest(list): Costliest<'_>,
        partition: PartitionId,
        read: u128,
        whole: u128,
    ) {
        let fraction = Fraction::new(read, whole);
        for (function, value) in list {
            self.add(function, partition, fraction.of(value));
        }
    }

    fn add_buckets(&mut self, cut: &Cut, stored: &[u8]) -> Result<(), BlockError> {
        let inflated = inflate(stored)?;
        let lists = BucketFunctions::decode(&inflated)?;
        let is_whole =
            |number: usize| cut.buckets.get(number).is_some_and(|(read, all)| read == all);
        self.add_list(lists.sum(is_whole)?, cut.partition, 1, 1);
        for (number, &(read, whole)) in cut.buckets.iter().enumerate() {
            if read > 0 && read < whole {
                self.add_list(lists.sum(|other| other == number)?, cut.partition, read, whole);
            }
        }
        Ok(())
    }

    fn finish(self, limit: usize) -> Vec<FunctionCost> {
        let scan = &self.scan;
        let recorded = self.scan.recorded_for_all();
        let ranked = self.functions.iter().map(|((function, _), partitions)| {
            let sum = partitions.values().fold(0u128, |sum, &value| sum.saturating_add(value));
            let main = partitions.iter().max_by_key(|&(&partition, &value)| (value, partition));
            (Reverse(sum), function, main.map(|(&partition, _)| partition))
        });
        let mut ranked = Vec::from_iter(ranked.filter(|(sum, ..)| sum.0 > 0));
        ranked.sort_unstable();
        let keys =
            Vec::from_iter(ranked.iter().filter_map(|(_, function, _)| Key::decode(function)));
        let labels_by_key = HashMap::<_, _>::from_iter(keys.iter().zip(labels(&keys)));
        let partitions = scan.members().iter().map(|member| (member.partition, &member.series));
        let partitions = HashMap::<_, _>::from_iter(partitions);
        let cost =
            |&(Reverse(sum), function, main): &(Reverse<u128>, &String, Option<PartitionId>)| {
                let key = Key::decode(function);
                let name = key.as_ref().map_or(function.clone(), |key| key.name.to_string());
                let label = key.and_then(|key| labels_by_key.get(&key).cloned().flatten());
                let series = main.and_then(|partition| partitions.get(&partition));
                FunctionCost {
                    label: label.unwrap_or_else(|| name.clone()),
                    name,
                    self_value: recorded.to_total().of(sum),
                    rate: recorded.rate(sum),
                    labels: series.map(|series| partition_labels(series)).unwrap_or_default(),
                }
            };
        ranked.iter().take(limit).map(cost).collect()
    }
}

fn partition_labels(series: &Series) -> Labels {
    let mut labels = series.labels.clone();
    labels.retain(|name, _| PARTITION_LABELS.contains(&&**name));
    labels
}

impl Sink for Costs {
    const RUNS: Runs = Runs::BySeries;

    fn take_dictionary(&mut self, dictionary: Dictionary) -> Result<(), BlockError> {
        self.dictionary = dictionary;
        Ok(())
    }

    fn add_run(&mut self, run: &Run<'_>, part: Option<&Part>) -> Result<(), BlockError> {
        let Some(part) = part else { return Ok(()) };
        let slice = self.dictionary.slice(run, self.scan.members()[part.member].series.clone())?;
        let dictionary = std::mem::take(&mut self.dictionary);
        self.add_samples(dictionary.stacks(), &slice.samples, part);
        self.dictionary = dictionary;
        Ok(())
    }

    fn add_block(&mut self, block: Block, parts: &[Part]) {
        for (slice, part) in block.slices.iter().zip(parts) {
            self.add_samples(&block.stacks, &slice.samples, part);
        }
    }

    fn memory_bytes(&self) -> usize {
        self.dictionary.memory_bytes() + self.functions_bytes
    }
}

/// How much of a block is read.
struct Cut {
    partition: PartitionId,
    /// For each bucket, the value that is read, and all of its value.
    buckets: Vec<(u128, u128)>,
}

impl Cut {
    fn new(block: &ListedBlock, outline: &Outline, read: &BTreeMap<i64, u128>) -> Self {
        let tier = block.row.tier;
        let of_bucket = |first| read.get(&tier.bucket(first)).copied().unwrap_or(0);
        let buckets =
            outline.buckets.iter().map(|bucket| (of_bucket(bucket.first), bucket.value)).collect();
        Self { partition: block.row.partition, buckets }
    }
}

/// Each block lists only its costliest functions, so a value may be too low by what a function cost
/// where it was not among them. A selector of `some_series` within workloads reads stacks instead.
pub(super) async fn costliest(
    scan: &Arc<Scan>,
    some_series: bool,
    limit: usize,
) -> Result<Vec<FunctionCost>> {
    let (functions, dictionary) = Default::default();
    let mut costs = Costs { scan: scan.clone(), functions, functions_bytes: 0, dictionary };
    if some_series {
        costs = scan.feed(costs).await?;
    } else {
        costs = add_lists(scan, costs).await?;
        let raw_bytes: u64 = scan.raw_blocks(Costs::RUNS).iter().map(|block| block.length).sum();
        if raw_bytes <= MAX_RAW_BYTES {
            costs = scan.feed_segments(costs).await?;
        }
    }
    Ok(memory::blocking(move || costs.finish(limit)).await?.0)
}

async fn add_lists(scan: &Scan, mut costs: Costs) -> Result<Costs> {
    // By block, and then by bucket.
    let mut read = HashMap::<BlockId, BTreeMap<i64, u128>>::new();
    let note = |part: Part| {
        if let (Some(block), true) = (part.block, part.is_in_range) {
            let sum =
                read.entry(block).or_default().entry(part.tier.bucket(part.time)).or_default();
            *sum = sum.saturating_add(part.value);
        }
    };
    scan.for_each_part(note).await?;
    let blocks =
        Vec::from_iter(scan.blocks().iter().filter(|block| read.contains_key(&block.row.id)));
    let fetches = blocks.iter().map(|block| lists_by_bucket(scan, block, &read[&block.row.id]));
    let mut fetches = in_order(fetches.collect());
    for block in &blocks {
        let Some(by_bucket) = fetches.next().await.transpose()? else { break };
        let partition = block.row.partition;
        let whole = block.costliest.clone();
        let add = move |costs: &mut Costs| match by_bucket {
            Some((cut, stored)) => stored.map_or(Ok(()), |stored| costs.add_buckets(&cut, &stored)),
            None => {
                costs.add_list(Costliest::decode(&inflate(&whole)?)?, partition, 1, 1);
                Ok(())
            }
        };
        costs = scan.step(costs, block.row.place, add).await?;
    }
    Ok(costs)
}

/// A block's lists for each bucket, unless all of it is read.
async fn lists_by_bucket(
    scan: &Scan,
    block: &ListedBlock,
    read: &BTreeMap<i64, u128>,
) -> Result<Option<(Cut, Option<Bytes>)>> {
    let Ok(outline) = Outline::decode(&block.outline) else { return Ok(None) };
    let cut = Cut::new(block, &outline, read);
    if cut.buckets.iter().all(|(read, whole)| read == whole) {
        return Ok(None);
    }
    Ok(Some((cut, scan.section(block, outline.functions).await?)))
}
