//! Which stacks each partition's open dictionary had when this collector last added to it. Agents
//! need not send those, and compaction need not copy them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use pilotlight_compact::{HOUR, KnownStacks};

use super::{DictionaryId, PartitionId};

const KEPT_FOR: i64 = HOUR;

#[derive(Debug)]
pub(crate) struct KnownStacksCache {
    /// Each with when it was learnt.
    partitions: BTreeMap<PartitionId, (Arc<KnownStacks>, i64)>,
    bytes: usize,
    max_bytes: usize,
}

impl KnownStacksCache {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self { partitions: BTreeMap::new(), bytes: 0, max_bytes }
    }

    pub(super) fn clear(&mut self) {
        *self = Self::new(self.max_bytes);
    }

    pub(crate) fn get(&self, partition: PartitionId) -> Option<Arc<KnownStacks>> {
        self.partitions.get(&partition).map(|(stacks, _)| stacks.clone())
    }

    pub(super) fn all(&self) -> BTreeMap<i64, Arc<KnownStacks>> {
        self.partitions.iter().map(|(id, (stacks, _))| (id.0, stacks.clone())).collect()
    }

    /// How much a partition may have, by what the others have now. With too little for all, that is
    /// an equal share, to which the larger ones shrink as their turns come.
    pub(super) fn room(&self, partition: PartitionId) -> usize {
        let others = self.partitions.iter().filter(|(id, _)| **id != partition);
        let mut sizes = Vec::from_iter(others.map(|(_, (stacks, _))| stacks.memory_bytes()));
        sizes.sort_unstable();
        // The rest is for those that have yet to shrink.
        let (mut left, mut sharing) = (self.max_bytes / 8 * 7, sizes.len() + 1);
        for size in sizes {
            if size >= left / sharing {
                break;
            }
            (left, sharing) = (left - size, sharing - 1);
        }
        left / sharing
    }

    /// Remembers stacks if there is room. The catalog must list the dictionary with all of them.
    pub(super) fn learn(&mut self, partition: PartitionId, stacks: KnownStacks, now: i64) {
        self.forget(partition);
        if self.bytes + stacks.memory_bytes() <= self.max_bytes {
            self.bytes += stacks.memory_bytes();
            self.partitions.insert(partition, (Arc::new(stacks), now));
        }
    }

    pub(super) fn forget(&mut self, partition: PartitionId) {
        self.bytes -= self.partitions.remove(&partition).map_or(0, |(old, _)| old.memory_bytes());
    }

    /// Forgets the dictionaries that are idle, or not `open`.
    pub(super) fn keep_open(&mut self, open: &BTreeSet<DictionaryId>, now: i64) {
        self.partitions.retain(|_, &mut (ref stacks, since)| {
            since > now - KEPT_FOR && open.contains(&DictionaryId(stacks.dictionary()))
        });
        self.bytes = self.partitions.values().map(|(stacks, _)| stacks.memory_bytes()).sum();
    }
}
