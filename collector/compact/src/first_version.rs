//! Reads the blocks and dictionaries of the first release, as those of today.
//!
//! A block had one period, and a run one group. Sample labels were part of a dictionary's keys.

use pilotlight_profile::coverage::Coverage;
use pilotlight_profile::{
    BlockError, Completeness, ContainerCounters, FrameId, SampleLabels, StackId, meter,
};
use serde::Deserialize;

use crate::dictionary::{FramePage, StringPage, check, sums};
use crate::run::Header;
use crate::section::{self, SectionRange};
use crate::{Bucket, Chunk, Dictionary, Index, Outline, Period, SliceEntry, Version};

pub(super) fn take_header(bytes: &[u8]) -> postcard::Result<((Header, bool), &[u8])> {
    let ((start, end, period, completeness, has_values), rows) =
        postcard::take_from_bytes::<(i64, i64, u64, Completeness, bool)>(bytes)?;
    let header = Header { start, end, period, completeness, counters: ContainerCounters::new() };
    Ok(((header, has_values), rows))
}

#[derive(Deserialize)]
struct StoredOutline {
    keys: usize,
    samples: u64,
    dictionary: Option<SectionRange>,
    index: SectionRange,
    functions: SectionRange,
    total: Option<SectionRange>,
    buckets: Vec<Bucket>,
}

pub(super) fn outline(bytes: &[u8]) -> Result<Outline, BlockError> {
    let StoredOutline { keys, samples, dictionary, index, functions, total, buckets } =
        section::decode(bytes)?;
    Ok(Outline {
        version: Version::First,
        keys,
        samples,
        dictionary,
        labels: None,
        functions: Some(functions),
        total: None,
        periods: vec![Period::new(index, total, 0, buckets)],
    })
}

/// Series, time, value, coverage and the length of the run.
type StoredEntry = (i64, i64, u128, Coverage, usize);

pub(super) fn index(inflated: &[u8], wanted: impl Fn(i64) -> bool) -> Result<Index, BlockError> {
    // An entry of some 25 bytes becomes two structs.
    meter::charge(inflated.len() * 8)?;
    let mut index = Index { chunks: Vec::new(), is_whole: true };
    for (place, stored) in section::decode::<Vec<(_, Vec<StoredEntry>)>>(inflated)? {
        let (mut entries, mut offset) = (Vec::new(), 0usize);
        for (series, time, value, coverage, run_bytes) in stored {
            let run = offset..offset.saturating_add(run_bytes);
            offset = run.end;
            match wanted(series) {
                true => entries.push(SliceEntry { series, time, value, coverage, run }),
                false => index.is_whole = false,
            }
        }
        let chunk = Chunk { place, entries, version: Version::First };
        index.chunks.extend(Some(chunk).filter(|chunk| !chunk.entries.is_empty()));
    }
    Ok(index)
}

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

    pub(super) fn of(&self, key: u32) -> Option<&SampleLabels> {
        self.sets.get(self.by_key.get(key as usize)?.checked_sub(1)? as usize)
    }

    pub(super) fn memory_bytes(&self) -> usize {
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
        return Err(crate::dictionary::MISFIT);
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
