//! A workload's stacks, each stored once and known to its blocks by a number, its key.
//!
//! A key keeps its meaning for as long as a block uses it, so blocks that share a dictionary are
//! merged by adding up integers.

mod first_version;
mod pages;
mod stored;

use pilotlight_profile::debug_files::NamedStacks;
use pilotlight_profile::table::Table;
use pilotlight_profile::time::timestamp;
use pilotlight_profile::{
    BlockError, Sample, Series, Slice, StackCopier, StackId, Stacks, UNKNOWN,
};
use serde::{Deserialize, Serialize};

pub use self::first_version::KeyLabels;
pub use self::stored::StoredDictionary;
use crate::Run;
use crate::run::{Header, Row};

/// A decoded dictionary: a table of stacks, and the keys that stand for them.
#[derive(Debug, Default)]
pub struct Dictionary {
    pub(super) stacks: Stacks,
    /// The stack of each key. No key stands for the empty stack.
    pub(super) keys: Table<StackId>,
}

/// How many strings, frames, stacks and keys a dictionary had at some time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent(pub(super) [usize; 4]);

impl Dictionary {
    pub fn extent(&self) -> Extent {
        let Stacks { strings, frames, nodes } = &self.stacks;
        Extent([strings.iter().len(), frames.len(), nodes.len(), self.keys.len()])
    }

    pub fn stacks(&self) -> &Stacks {
        &self.stacks
    }

    /// A run's samples, whose stacks are [these](Self::stacks), as a slice of the series.
    pub fn slice(&self, run: &Run<'_>, series: Series) -> Result<Slice, BlockError> {
        let Header { start, end, period, completeness, counters } = run.header.clone();
        let mut samples = Vec::new();
        run.for_each(self.keys.len(), |Row { labels, key, count, value }| {
            let stack = self.keys[key as usize];
            samples.push(Sample { stack, count, value, labels: run.labels(labels) });
        })?;
        let (start, end) = (timestamp(start), timestamp(end));
        Ok(Slice { series, start, end, period, completeness, counters, samples })
    }

    /// Takes the named copy of its stacks in their place. Two keys may then have one stack, so it
    /// is only for reading.
    pub fn take_names(&mut self, NamedStacks { stacks, copies }: NamedStacks) {
        self.stacks = stacks;
        self.keys = Vec::from_iter(self.keys.iter().map(|stack| copies[stack.0 as usize])).into();
    }

    pub fn key_count(&self) -> usize {
        self.keys.len()
    }

    pub fn memory_bytes(&self) -> usize {
        self.stacks.memory_bytes() + self.keys.memory_bytes()
    }

    /// What was added after `after`, as one part of a [`StoredDictionary`].
    pub fn encode(&self, after: Extent) -> Result<Vec<u8>, BlockError> {
        stored::encode(self, after)
    }

    /// The key of a stack in the copier's table.
    pub(super) fn key(&mut self, copier: &mut StackCopier<'_>, stack: StackId) -> u32 {
        let stack = match stack {
            StackId::ROOT => self.stacks.named([UNKNOWN]),
            stack => copier.copy(stack, &mut self.stacks),
        };
        self.keys.intern(stack)
    }

    /// Takes in all keys of another dictionary, in the `order` given, and gives the key here of each.
    pub(super) fn absorb(&mut self, other: &Self, order: &[u32]) -> Vec<u32> {
        let mut copier = StackCopier::new(&other.stacks);
        let mut keys = vec![0; other.keys.len()];
        for &key in order {
            keys[key as usize] = self.key(&mut copier, other.keys[key as usize]);
        }
        keys
    }
}
