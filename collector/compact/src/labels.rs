//! The sets of sample labels in a block. Its runs know each by a number, and 0 is the empty set.

use pilotlight_profile::table::Table;
use pilotlight_profile::{BlockError, SampleLabels, meter};
use serde::{Deserialize, Serialize};

use crate::section::{self, MALFORMED};

/// A block's section of labels. Timelines by them need no more than this.
#[derive(Debug, Serialize, Deserialize)]
pub struct BlockLabels {
    /// By their numbers.
    #[serde(deserialize_with = "section::column")]
    pub sets: Vec<SampleLabels>,
    /// For each of the block's buckets, the number and the value of each set that it has.
    pub buckets: Vec<Vec<(u32, u128)>>,
}

impl BlockLabels {
    pub fn decode(stored: &[u8]) -> Result<Self, BlockError> {
        let labels: Self = section::decode(&section::inflate(stored)?)?;
        let values = || labels.buckets.iter().flatten();
        meter::charge(values().count() * size_of::<(u32, u128)>())?;
        let is_sound = values().all(|&(set, _)| (set as usize) < labels.sets.len());
        if is_sound && !labels.sets.is_empty() { Ok(labels) } else { Err(MALFORMED) }
    }
}

/// Numbers sets while a block is made.
#[derive(Debug)]
pub(super) struct LabelSets {
    sets: Table<SampleLabels>,
    text_bytes: usize,
}

impl Default for LabelSets {
    fn default() -> Self {
        let mut sets = Table::default();
        sets.append(SampleLabels::default());
        Self { sets, text_bytes: 0 }
    }
}

impl LabelSets {
    pub(super) fn number(&mut self, labels: &SampleLabels) -> u32 {
        if labels.is_empty() {
            return 0;
        }
        let known = self.sets.len();
        let number = self.sets.intern(labels.clone());
        self.text_bytes += (self.sets.len() - known) * labels.memory_bytes();
        number
    }

    pub(super) fn all(&self) -> &[SampleLabels] {
        &self.sets
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.sets.memory_bytes() + self.text_bytes
    }
}
