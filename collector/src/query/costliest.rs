//! The applications' own functions that cost most across workloads, from the lists that blocks keep.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use pilotlight_compact::{BucketFunctions, Costliest, Owners, Summed, inflate};
use pilotlight_profile::table::{IndexMap, Strings};
use pilotlight_profile::{Block, BlockError, Fraction, Labels, Sample, Series};
use pilotlight_report::function::{Key, labels};
use pilotlight_report::ownership::Spending;

use super::Result;
use super::scan::{Feeding, Grain, Part, Scan, ScanBlock, Sink, SumSink, Unlisted, in_order};
use crate::memory;
use crate::store::{BlockId, PARTITION_LABELS, PartitionId, ReadError};

/// The newest data has no lists yet, nor has what an older release compacted. All of it is read if it is stored in no more bytes than this.
const MAX_UNLISTED_BYTES: u64 = 4 << 20;
/// Otherwise, where it is at most one part in so many of a workload, it is taken to be like the rest.
const UNLISTED_PARTS: u128 = 5;
/// A function's entry in the table of costs, and in the ranking that is made of it.
const FUNCTION_BYTES: usize = 384;

#[derive(Debug)]
pub(crate) struct FunctionCost {
    pub(crate) name: String,
    pub(crate) label: String,
    pub(crate) self_value: u128,
    pub(crate) spending: Spending,
    pub(crate) rate: Option<f64>,
    /// Of the partition in which it costs most.
    pub(crate) labels: Labels,
}

/// Values by function, and then by partition.
struct Costs {
    scan: Arc<Scan>,
    /// A name in brackets, such as `[garbage collection]`, is another thing in each partition.
    functions: IndexMap<(u32, Option<PartitionId>), IndexMap<PartitionId, Spending>>,
    names: Strings,
    functions_bytes: usize,
}

impl Costs {
    fn add(&mut self, function: &str, partition: PartitionId, value: Spending) {
        let apart = function.starts_with('[').then_some(partition);
        let number = self.names.intern(function);
        let partitions = self.functions.entry((number, apart)).or_default();
        if partitions.is_empty() {
            self.functions_bytes += FUNCTION_BYTES + 2 * function.len();
        }
        let sum = partitions.entry(partition).or_insert_with(|| {
            self.functions_bytes += 2 * size_of::<(PartitionId, Spending)>();
            Spending::default()
        });
        sum.add(value);
    }

    fn add_samples(
        &mut self,
        owners: &mut Owners<'_>,
        samples: impl Iterator<Item = Sample>,
        partition: PartitionId,
    ) {
        let mut by_function = BTreeMap::<u32, Spending>::new();
        for Sample { stack, value, .. } in samples {
            let (function, spent) = owners.of(stack);
            by_function.entry(function).or_default().spend(spent, value);
        }
        for (function, value) in by_function {
            self.add(owners.names.get(function), partition, value);
        }
    }

    /// Adds the fraction `read / whole` of each value in a list.
    fn add_list(
        &mut self,
        list: Vec<(&str, Spending)>,
        partition: PartitionId,
        read: u128,
        whole: u128,
    ) {
        let fraction = Fraction::new(read, whole);
        for (function, value) in list {
            self.add(function, partition, value.map(|part| fraction.of(part)));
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
        let ranked = self.functions.iter().filter_map(|((function, _), partitions)| {
            let mut sum = Spending::default();
            partitions.values().for_each(|&value| sum.add(value));
            let main =
                partitions.iter().max_by_key(|&(&partition, value)| (value.total(), partition));
            Some((Key::decode(self.names.get(*function))?, sum, *main?.0))
        });
        let mut ranked = Vec::from_iter(ranked.filter(|(_, sum, _)| sum.total() > 0));
        ranked.sort_by_cached_key(|(key, sum, main)| (Reverse(sum.total()), key.clone(), *main));
        let keys = BTreeSet::from_iter(ranked.iter().map(|(key, ..)| key.clone()));
        let keys = Vec::from_iter(keys);
        let labels_by_key = HashMap::<_, _>::from_iter(keys.iter().zip(labels(&keys)));
        let partitions = scan.members().iter().map(|member| (member.partition, &member.series));
        let partitions = HashMap::<_, _>::from_iter(partitions);
        let cost = |(key, sum, main): &(Key<'_>, Spending, PartitionId)| FunctionCost {
            name: key.name.to_string(),
            label: labels_by_key[key].clone().unwrap_or_else(|| key.name.to_string()),
            self_value: recorded.to_total().of(sum.total()),
            spending: sum.map(|part| recorded.to_total().of(part)),
            rate: recorded.rate(sum.total()),
            labels: partitions.get(main).map(|series| partition_labels(series)).unwrap_or_default(),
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
    fn add_block(&mut self, block: Block, parts: &[Part]) {
        let mut owners = Owners::new(&block.stacks);
        for (slice, part) in block.slices.into_iter().zip(parts) {
            let partition = self.scan.members()[part.member].partition;
            self.add_samples(&mut owners, slice.samples.into_iter(), partition);
        }
    }

    fn memory_bytes(&self) -> usize {
        self.functions_bytes
    }
}

impl SumSink for Costs {
    fn add_sums(&mut self, summed: Summed, partition: PartitionId) {
        self.add_samples(&mut Owners::new(&summed.stacks), summed.samples(), partition);
    }
}

/// How much of a block is read.
struct Cut {
    partition: PartitionId,
    /// For each bucket, the value that is read, and all of its value.
    buckets: Vec<(u128, u128)>,
}

/// Each block lists only its costliest functions, so a value may be too low by what a function cost
/// where it was not among them. A selector of `some_series` within workloads reads stacks instead.
pub(super) async fn costliest(
    scan: &Arc<Scan>,
    some_series: bool,
    limit: usize,
) -> Result<Vec<FunctionCost>> {
    let (functions, names) = Default::default();
    let costs = Costs { scan: scan.clone(), functions, names, functions_bytes: 0 };
    let costs = match some_series {
        true => scan.feed_sums(costs, &Feeding::ALL).await?,
        false => from_lists(scan, costs).await?,
    };
    Ok(memory::blocking(move || costs.finish(limit)).await?.0)
}

async fn from_lists(scan: &Arc<Scan>, costs: Costs) -> Result<Costs> {
    let outdated = outdated_lists(scan).await?;
    let has_lists = |block: &&ScanBlock| {
        Costliest::section(&block.costliest).is_some() && !outdated.contains(&block.row.id)
    };
    let (listed, unlisted): (Vec<_>, Vec<_>) =
        scan.wanted_blocks().into_iter().partition(has_lists);
    let (mut costs, listed_sums) = add_lists(scan, costs, &listed).await?;

    let mut sums = HashMap::<PartitionId, u128>::new();
    for member in scan.present() {
        let sum = sums.entry(scan.members()[member].partition).or_default();
        *sum = sum.saturating_add(scan.sum(&[member]));
    }
    let raw = scan.raw_blocks(&Feeding::ALL).into_iter().map(|block| block.length);
    let others = unlisted.iter().map(|block| block.row.place.length + scan.dictionary_bytes(block));
    let is_cheap = raw.chain(others).sum::<u64>() <= MAX_UNLISTED_BYTES;
    let (mut read, mut scaled) = (HashSet::new(), HashMap::new());
    for (partition, sum) in sums {
        let listed = listed_sums.get(&partition).copied().unwrap_or(0);
        match sum.saturating_sub(listed) {
            0 => {}
            rest if is_cheap || rest > sum / UNLISTED_PARTS => _ = read.insert(partition),
            rest => _ = scaled.insert(partition, Fraction::new(rest, listed)),
        }
    }
    for (partition, value) in costs.functions.values_mut().flatten() {
        if let Some(more) = scaled.get(partition) {
            value.add(value.map(|part| more.of(part)));
        }
    }
    let part = Unlisted { partitions: read, listed: listed.iter().map(|it| it.row.id).collect() };
    scan.feed_sums(costs, &Feeding { only: Some(part.into()), ..Feeding::ALL }).await
}

/// The blocks whose lists have functions without a name that a debug file now gives one.
async fn outdated_lists(scan: &Arc<Scan>) -> Result<HashSet<BlockId>> {
    if !scan.naming.has_debug_files() {
        return Ok(HashSet::new());
    }
    let listing = scan.clone();
    let by_build = move || {
        let mut blocks = HashMap::<String, Vec<BlockId>>::new();
        for block in listing.wanted_blocks() {
            // A list that is damaged is reported when it is added up.
            let Some(Ok(inflated)) = Costliest::section(&block.costliest).map(inflate) else {
                continue;
            };
            for build in Costliest::decode(&inflated).map_or(Vec::new(), |list| list.unnamed_builds)
            {
                blocks.entry(build.into()).or_default().push(block.row.id);
            }
        }
        blocks
    };
    let (blocks, _) = memory::blocking(by_build).await?;
    let named = scan.naming.with_files(&Vec::from_iter(blocks.keys().map(String::as_str))).await?;
    Ok(named.iter().filter_map(|build| blocks.get(build)).flatten().copied().collect())
}

/// Also gives the sum of each partition that the lists stand for.
async fn add_lists(
    scan: &Scan,
    mut costs: Costs,
    blocks: &[&ScanBlock],
) -> Result<(Costs, HashMap<PartitionId, u128>)> {
    let mut read = HashMap::<BlockId, u128>::new();
    let note = |part: Part| {
        if let (Some(block), true) = (part.block, part.is_in_range) {
            read.entry(block)
                .and_modify(|sum| *sum = sum.saturating_add(part.value))
                .or_insert(part.value);
        }
    };
    scan.for_each_part_in(blocks, Grain::Any, note).await?;
    let mut sums = HashMap::<PartitionId, u128>::new();
    let (mut whole, mut cut) = (Vec::new(), Vec::new());
    for &block in blocks {
        let Some(&value) = read.get(&block.row.id) else { continue };
        let sum = sums.entry(block.row.partition).or_default();
        *sum = sum.saturating_add(value);
        if value == block.outline.value() { whole.push(block) } else { cut.push(block) }
    }
    // A step for each would take longer than the work does.
    for blocks in whole.chunks(256) {
        let lists =
            Vec::from_iter(blocks.iter().map(|it| (it.row.partition, it.costliest.clone())));
        let add = move |costs: &mut Costs| {
            lists.iter().try_for_each(|(partition, stored)| {
                let inflated = inflate(Costliest::section(stored).unwrap_or_default())?;
                costs.add_list(Costliest::decode(&inflated)?.functions, *partition, 1, 1);
                Ok(())
            })
        };
        costs =
            scan.step(costs, &Vec::from_iter(blocks.iter().map(|it| it.row.place)), add).await?;
    }
    let mut fetches = in_order(cut.iter().map(|block| lists_by_bucket(scan, block)).collect());
    for block in &cut {
        let Some(fetched) = fetches.next().await else { break };
        let Some((cut, stored)) = fetched? else { continue };
        let add = move |costs: &mut Costs| costs.add_buckets(&cut, &stored);
        costs = scan.step(costs, &[block.row.place], add).await?;
    }
    Ok((costs, sums))
}

/// How much of each of a block's buckets is read, and their lists. `None` if it is left out.
async fn lists_by_bucket(scan: &Scan, block: &ScanBlock) -> Result<Option<(Cut, Bytes)>> {
    let tier = block.row.tier;
    let mut read = BTreeMap::<i64, u128>::new();
    let note = |part: Part| {
        let sum = read.entry(tier.bucket(part.time)).or_default();
        *sum = sum.saturating_add(if part.is_in_range { part.value } else { 0 });
    };
    scan.for_each_part_in(&[block], Grain::Step(tier.bucket_length()), note).await?;
    let fetch = async {
        let of_bucket = |first| read.get(&tier.bucket(first)).copied().unwrap_or(0);
        let buckets = block.outline.buckets()?.into_iter();
        let buckets = buckets.map(|bucket| (of_bucket(bucket.first), bucket.value)).collect();
        let stored = scan.sections(block, block.outline.functions.as_slice()).await?.pop();
        Ok::<_, ReadError>((
            Cut { partition: block.row.partition, buckets },
            stored.unwrap_or_default(),
        ))
    };
    scan.check(block.row.place, fetch.await)
}
