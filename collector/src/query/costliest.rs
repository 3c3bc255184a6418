//! The functions that cost most across workloads, from the lists that blocks keep.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use futures_util::StreamExt;
use pilotlight_profile::compact::{BucketFunctions, Costliest, Coverage, Outline, inflate};
use pilotlight_profile::{BlockError, Labels, Sample, Stacks};
use tokio::task::spawn_blocking;

use super::fetch::in_order;
use super::merge::merge;
use super::scope::{Needs, Scope};
use super::unreadable::Unreadable;
use super::{Querier, QueryError, Selection};
use crate::store::{BlockRange, ListedBlock, ReadError, address};

/// Batches that are not compacted yet are decoded up to this size. Beyond it the cluster is so
/// busy that they are only its last seconds.
const MAX_RAW_BYTES: u64 = 4 << 20;

#[derive(Debug)]
pub(crate) struct FunctionCost {
    pub(crate) name: String,
    pub(crate) self_value: u128,
    /// Where it is spent, the largest first, as far as that is known.
    pub(crate) workloads: Vec<(Labels, u128)>,
}

#[derive(Default)]
struct Tally {
    coverage: Coverage,
    /// By function, then by member.
    functions: HashMap<String, HashMap<Option<usize>, u128>>,
}

impl Tally {
    fn add(&mut self, name: &str, member: Option<usize>, value: u128) {
        let members = match self.functions.get_mut(name) {
            Some(members) => members,
            None => self.functions.entry(name.to_owned()).or_default(),
        };
        let sum = members.entry(member).or_default();
        *sum = sum.saturating_add(value);
    }

    fn add_sample(&mut self, stacks: &Stacks, sample: &Sample, member: Option<usize>) {
        let name = stacks.walk(sample.stack).next().map_or("", |leaf| stacks.get(leaf).function);
        self.add(if name.is_empty() { "[unknown]" } else { name }, member, sample.value);
    }

    /// `by_bucket` is needed where the range cuts through the block.
    fn add_block(
        &mut self,
        scope: &Scope,
        block: &ListedBlock,
        by_bucket: Option<&[u8]>,
    ) -> Result<(), BlockError> {
        let buckets = Outline::decode(&block.outline)?.buckets;
        let wanted =
            |number: usize| buckets.get(number).is_some_and(|it| scope.range.contains(&it.time()));
        let inflated = inflate(by_bucket.unwrap_or(&block.costliest))?;
        let Costliest(costs) = match by_bucket {
            Some(_) => BucketFunctions::decode(&inflated)?.sum(wanted)?,
            None => Costliest::decode(&inflated)?,
        };
        let member = scope.whole(block.row.partition);
        costs.into_iter().for_each(|(name, value)| self.add(name, member, value));
        for (_, bucket) in buckets.iter().enumerate().filter(|&(number, _)| wanted(number)) {
            self.coverage.add(&bucket.coverage);
        }
        Ok(())
    }

    fn finish(mut self, scope: &Scope, limit: usize) -> Vec<FunctionCost> {
        let sum =
            |members: &HashMap<_, u128>| members.values().fold(0u128, |a, &b| a.saturating_add(b));
        let ranked =
            self.functions.into_iter().map(|(name, members)| (sum(&members), name, members));
        let mut ranked: Vec<_> = ranked.filter(|(sum, ..)| *sum > 0).collect();
        ranked.sort_unstable_by(|a, b| b.0.cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
        let functions = ranked.into_iter().take(limit).map(|(sum, name, members)| {
            let known = members.into_iter().filter_map(|(member, value)| {
                Some((scope.members[member?].labels.clone(), self.coverage.average(value)))
            });
            let mut workloads: Vec<_> = known.collect();
            workloads.sort_by_key(|(labels, value)| (Reverse(*value), labels.clone()));
            FunctionCost { name, self_value: self.coverage.average(sum), workloads }
        });
        functions.collect()
    }
}

impl Querier {
    /// Each block lists only its costliest functions, so a value may be too low by what a function
    /// cost where it was not among them. A selector on other labels than a workload's reads stacks.
    pub(crate) async fn costliest_functions(
        &self,
        selection: &Selection,
        limit: usize,
    ) -> Result<Vec<FunctionCost>, QueryError> {
        let work = async {
            let needs = Needs { costliest: true, ..Needs::default() };
            let (mut scope, _) = self.planned_scope(selection, needs).await?;
            let mut raw = scope.raw_blocks().concat();
            if raw.iter().map(|block| block.length).sum::<u64>() > MAX_RAW_BYTES {
                raw.clear();
            }
            scope.slices.clear();
            let blocks = std::mem::take(&mut scope.blocks).into_iter();
            let listed: Vec<_>;
            (listed, scope.blocks) = blocks.partition(|it| scope.whole(it.row.partition).is_some());
            let scope = Arc::new(scope);

            let rest = merge(&self.store, scope.clone()).await?;
            let (mut unreadable, store) = (rest.unreadable, &*self.store);
            let edges = listed.iter().map(|block| self.by_bucket(&scope, block)).collect();
            let edges: Vec<_> = in_order(edges).collect().await;
            let reads = in_order(raw.iter().map(|&place| store.read(place)).collect());
            let reads: Vec<_> = reads.collect().await;
            let raw: Vec<(BlockRange, _)> = raw.into_iter().zip(reads).collect();
            let add = move || {
                let mut tally = Tally { coverage: rest.coverage, ..Tally::default() };
                for sample in rest.profile.samples() {
                    tally.add_sample(rest.profile.stacks(), &sample, None);
                }
                for (block, edge) in listed.iter().zip(edges) {
                    let added =
                        edge.and_then(|it| Ok(tally.add_block(&scope, block, it.as_deref())?));
                    unreadable.check(block.row.place, added);
                }
                for (place, read) in raw {
                    add_raw(&mut tally, &scope, place, read, &mut unreadable);
                }
                (tally.finish(&scope, limit), unreadable)
            };
            let (costliest, unreadable) = spawn_blocking(add).await?;
            unreadable.into_warnings(&self.metrics).for_each(|it| tracing::warn!("a query {it}"));
            Ok(costliest)
        };
        Ok(self.in_turn(work).await?.0)
    }

    /// A block's lists for each bucket, if the range cuts through it.
    async fn by_bucket(
        &self,
        scope: &Scope,
        ListedBlock { row, outline, .. }: &ListedBlock,
    ) -> Result<Option<bytes::Bytes>, ReadError> {
        if scope.range.contains(&row.first_time) && scope.range.contains(&row.last_time) {
            return Ok(None);
        }
        Ok(Some(self.store.read(row.place.section(Outline::decode(outline)?.functions)).await?))
    }
}

fn add_raw(
    tally: &mut Tally,
    scope: &Scope,
    place: BlockRange,
    read: object_store::Result<bytes::Bytes>,
    unreadable: &mut Unreadable,
) {
    let bytes = unreadable.check(place, read);
    let decoded = bytes.and_then(|bytes| unreadable.check(place, scope.decode_raw(&bytes)));
    let Some((block, times)) = decoded else { return };
    for (slice, time) in block.slices.iter().zip(times) {
        let member = scope.whole(address(&slice.series).partition);
        slice.samples.iter().for_each(|it| tally.add_sample(&block.stacks, it, member));
        tally.coverage.add(&time);
    }
}
