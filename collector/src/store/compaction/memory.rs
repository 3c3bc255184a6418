//! Which stacks each partition's open dictionary had when this collector last added to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use pilotlight_compact::KnownStacks;

use super::SECOND;

const KEPT_FOR: i64 = 3600 * SECOND;

#[derive(Clone, Debug)]
pub(super) struct Remembered {
    pub(super) dictionary: i64,
    pub(super) stacks: Arc<KnownStacks>,
    pub(super) since: i64,
}

#[derive(Debug)]
pub(super) struct Memory {
    partitions: BTreeMap<i64, Remembered>,
    bytes: usize,
    max_bytes: usize,
}

impl Memory {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self { partitions: BTreeMap::new(), bytes: 0, max_bytes }
    }

    pub(super) fn clear(&mut self) {
        *self = Self::new(self.max_bytes);
    }

    /// The dictionary must be in the catalog, with all of these stacks.
    pub(super) fn learn(&mut self, partition: i64, new: Remembered) {
        self.bytes -= self.partitions.get(&partition).map_or(0, |old| old.stacks.memory_bytes());
        if self.bytes + new.stacks.memory_bytes() <= self.max_bytes {
            self.bytes += new.stacks.memory_bytes();
            self.partitions.insert(partition, new);
        } else {
            self.partitions.remove(&partition);
        }
    }

    /// Forgets the dictionaries that are idle or not `open`, and gives the rest.
    pub(super) fn recall(&mut self, open: &BTreeSet<i64>, now: i64) -> BTreeMap<i64, Remembered> {
        self.partitions.retain(|_, it| open.contains(&it.dictionary) && it.since > now - KEPT_FOR);
        self.bytes = self.partitions.values().map(|it| it.stacks.memory_bytes()).sum();
        self.partitions.clone()
    }
}
