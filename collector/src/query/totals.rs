//! A scope's totals over time, which need no stacks.

use futures_util::StreamExt;
use pilotlight_profile::compact::{Address, Coverage, Outline};

use super::fetch::{in_order, index};
use super::plan::StoredSeries;
use super::scope::Scope;
use super::unreadable::Unreadable;
use crate::store::{ListedBlock, Store};

/// A flow's sum, or a level's weighted sum with the time that it is spread over.
#[derive(Clone, Debug, Default)]
pub(super) struct Amount {
    value: u128,
    coverage: Coverage,
}

impl Amount {
    pub(super) fn add(&mut self, value: u128, coverage: &Coverage) {
        self.value = self.value.saturating_add(value);
        self.coverage.add(coverage);
    }

    pub(super) fn finish(mut self) -> u128 {
        self.coverage.average(self.value)
    }
}

impl Scope {
    /// Calls `visit` with a member, a time, a value and a level's coverage, in no order.
    ///
    /// A whole partition comes from the catalog alone, a bucket at a time, so that the ends of the
    /// range are moved by up to five seconds.
    pub(super) async fn for_each_total(
        &self,
        store: &Store,
        mut visit: impl FnMut(usize, i64, u128, &Coverage),
    ) -> Unreadable {
        let mut unreadable = Unreadable::default();
        let mut apart = Vec::new();
        for block in &self.blocks {
            let Some(member) = self.whole(block.row.partition) else {
                apart.push(block);
                continue;
            };
            let outline = unreadable.check(block.row.place, Outline::decode(&block.outline));
            for bucket in outline.iter().flat_map(|outline| &outline.buckets) {
                if self.range.contains(&bucket.time()) {
                    visit(member, bucket.time(), bucket.value, &bucket.coverage);
                }
            }
            tokio::task::consume_budget().await;
        }

        let read = async |block: &ListedBlock| {
            index(store, block, &Outline::decode(&block.outline)?).await
        };
        let mut indexes = in_order(apart.iter().map(|block| read(block)).collect());
        for ListedBlock { row, .. } in &apart {
            let index = indexes.next().await.and_then(|index| unreadable.check(row.place, index));
            for entry in index.iter().flat_map(|index| index.entries()) {
                let member =
                    self.member(Address { partition: row.partition, series: entry.series });
                if let Some(member) = member.filter(|_| self.range.contains(&entry.time)) {
                    visit(member, entry.time, entry.value, &entry.coverage);
                }
            }
        }

        for slice in &self.slices {
            let (partition, series) = (slice.partition, slice.series);
            let Some(member) = self.member(Address { partition, series }) else { continue };
            let (mut coverage, mut value) = (Coverage::default(), slice.total);
            if self.profile_type.is_level() {
                coverage = Coverage::of(slice.time.start, slice.time.end);
                value = value.saturating_mul(coverage.millis().into());
            }
            visit(member, slice.middle, value, &coverage);
        }
        unreadable
    }

    /// The members that have a slice in the range, in order.
    pub(super) async fn totals(&self, store: &Store) -> (Vec<StoredSeries>, Unreadable) {
        let mut amounts: Vec<Option<Amount>> = vec![None; self.members.len()];
        let add = |member: usize, _, value, coverage: &Coverage| {
            amounts[member].get_or_insert_default().add(value, coverage);
        };
        let unreadable = self.for_each_total(store, add).await;
        let stored = amounts.into_iter().enumerate().filter_map(|(member, amount)| {
            let (total, series) = (amount?.finish(), self.members[member].clone());
            Some(StoredSeries { member, series, total })
        });
        let mut stored: Vec<_> = stored.collect();
        stored.sort_unstable_by(|a, b| a.series.cmp(&b.series));
        (stored, unreadable)
    }
}
