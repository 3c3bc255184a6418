//! Reads a dictionary of the first release. It had no pages, and sample labels were part of its keys.

use pilotlight_profile::{BlockError, FrameId, SampleLabels, StackId, meter};
use serde::Deserialize;

use super::Dictionary;
use super::pages::{FramePage, StringPage, check, sums};
use super::stored::MISFIT;
use crate::section;

/// The rows that were added to a dictionary.
#[derive(Deserialize)]
struct Part<'a> {
    /// How many strings, frames, stacks, sets of labels and keys it had before.
    after: [usize; 5],
    #[serde(borrow)]
    strings: StringPage<'a>,
    frames: FramePage,
    /// For each stack, its number less its callers'.
    #[serde(deserialize_with = "section::column")]
    parent_distances: Vec<u32>,
    #[serde(deserialize_with = "section::column")]
    leaves: Vec<u32>,
    #[serde(deserialize_with = "section::column")]
    label_sets: Vec<SampleLabels>,
    /// For each key, its stack less that of the key before.
    #[serde(deserialize_with = "section::column")]
    stack_deltas: Vec<i32>,
    #[serde(deserialize_with = "section::column")]
    key_labels: Vec<u32>,
}

/// The labels that are part of each key.
#[derive(Clone, Debug, Default)]
pub struct KeyLabels {
    sets: Vec<SampleLabels>,
    /// 0 for none, or else one more than the index of a set.
    by_key: Vec<u32>,
}

impl KeyLabels {
    pub fn is_empty(&self) -> bool {
        self.sets.is_empty()
    }

    pub(crate) fn of(&self, key: u32) -> Option<&SampleLabels> {
        self.sets.get(self.by_key.get(key as usize)?.checked_sub(1)? as usize)
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        let sets = self.sets.iter().map(|set| size_of_val(set) + set.memory_bytes());
        sets.sum::<usize>() + size_of_val(&*self.by_key)
    }
}

pub(super) fn extend(
    dictionary: &mut Dictionary,
    labels: &mut KeyLabels,
    stored: &[u8],
) -> Result<(), BlockError> {
    let inflated = section::inflate(stored)?;
    let part: Part<'_> = section::decode(&inflated)?;
    let [strings, frames, stacks, keys] = dictionary.extent().0;
    if part.after != [strings, frames, stacks, labels.sets.len(), keys] {
        return Err(MISFIT);
    }
    meter::charge((part.leaves.len() + part.key_labels.len()) * size_of::<(StackId, u32)>())?;
    let Dictionary { stacks, keys } = dictionary;
    part.strings.for_each(|text| _ = stacks.strings.append(text))?;
    part.frames.for_each(stacks.strings.iter().len(), |row| stacks.frames.append(row))?;
    for (distance, leaf) in part.parent_distances.into_iter().zip(part.leaves) {
        let id = stacks.nodes.len() as u32 + 1;
        check((1..=id).contains(&distance) && (leaf as usize) < stacks.frames.len())?;
        stacks.nodes.append((StackId(id - distance), FrameId(leaf)));
    }
    labels.sets.extend(part.label_sets);
    for (stack, set) in sums(&part.stack_deltas).zip(part.key_labels) {
        check((1..=stacks.nodes.len()).contains(&(stack as usize)))?;
        check(set as usize <= labels.sets.len())?;
        keys.append(StackId(stack));
        labels.by_key.push(set);
    }
    Ok(())
}
