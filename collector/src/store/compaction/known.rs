//! Which stacks each partition's open dictionary had when this collector last added to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use pilotlight_compact::{HOUR, KnownStacks};

use crate::store::{DictionaryId, PartitionId};

const KEPT_FOR: i64 = HOUR;

#[derive(Clone, Debug)]
pub(super) struct Remembered {
    pub(super) dictionary: DictionaryId,
    pub(super) stacks: Arc<KnownStacks>,
    pub(super) since: i64,
}

#[derive(Debug)]
pub(super) struct KnownStacksCache {
    partitions: BTreeMap<PartitionId, Remembered>,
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

    /// Remembers stacks if there is room. The catalog must list the dictionary with all of them.
    pub(super) fn learn(&mut self, partition: PartitionId, new: Remembered) {
        self.bytes -= self.partitions.get(&partition).map_or(0, |old| old.stacks.memory_bytes());
        if self.bytes + new.stacks.memory_bytes() <= self.max_bytes {
            self.bytes += new.stacks.memory_bytes();
            self.partitions.insert(partition, new);
        } else {
            self.partitions.remove(&partition);
        }
    }

    /// Forgets the dictionaries that are idle or not `open`, and gives the rest.
    pub(super) fn recall(
        &mut self,
        open: &BTreeSet<DictionaryId>,
        now: i64,
    ) -> BTreeMap<PartitionId, Remembered> {
        self.partitions
            .retain(|_, known| open.contains(&known.dictionary) && known.since > now - KEPT_FOR);
        self.bytes = self.partitions.values().map(|known| known.stacks.memory_bytes()).sum();
        self.partitions.clone()
    }
}
