//! Takes the stacks that no block uses any more out of a dictionary.

use pilotlight_profile::{BlockError, StackCopier};

use crate::{Dictionary, Outline};

/// What a key stands for once its stack has gone. No sample has such a key.
const DELETED: &str = "[deleted]";

/// Finds the keys that some blocks use. Every key keeps its number, so they need no rewriting.
#[derive(Debug)]
pub struct Pruner {
    dictionary: Dictionary,
    is_used: Vec<bool>,
}

impl Pruner {
    pub fn new(dictionary: Dictionary) -> Self {
        Self { is_used: vec![false; dictionary.key_count()], dictionary }
    }

    /// Keeps the stacks of a whole block, which shares this dictionary.
    pub fn keep(&mut self, outline: &Outline, block: &[u8]) -> Result<(), BlockError> {
        let is_used = &mut self.is_used;
        outline.for_each_run(block, |_, run| {
            run.for_each(is_used.len(), |row| is_used[row.key as usize] = true)
        })
    }

    /// A dictionary that serves the blocks which were kept, and no others.
    pub fn finish(self) -> Dictionary {
        let Self { dictionary, is_used } = self;
        let mut pruned = Dictionary::default();
        let deleted = pruned.stacks.named([DELETED]);
        let mut copier = StackCopier::new(&dictionary.stacks);
        for (&stack, is_used) in dictionary.keys.iter().zip(is_used) {
            let meaning = if is_used { copier.copy(stack, &mut pruned.stacks) } else { deleted };
            pruned.keys.append(meaning);
        }
        pruned
    }
}
