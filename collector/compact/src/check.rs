//! Reads every section of a block, and holds them against each other.

use pilotlight_profile::BlockError;

use crate::{BucketFunctions, Index, Outline, Run, SectionRange, inflate};

const DISAGREES: BlockError = BlockError::Corrupt("its totals are not the sums of its samples");

/// `shared_keys` is how many keys the block's dictionary has, unless it has its own.
pub fn check(outline: &Outline, block: &[u8], shared_keys: usize) -> Result<(), BlockError> {
    let keys = outline.own_dictionary(block)?.map_or(shared_keys, |own| own.key_count());
    let agrees = |run: &Run<'_>, value: u128| {
        let mut sum = 0u128;
        run.for_each(keys.min(outline.keys), |row| sum = sum.saturating_add(row.value))?;
        if sum == value { Ok(()) } else { Err(DISAGREES) }
    };
    let total_agrees = |place: Option<SectionRange>, value| match place {
        Some(place) => agrees(&Run::decode(&inflate(place.within(block)?)?)?, value),
        None => Ok(()),
    };
    let index = Index::decode(outline.index.within(block)?)?;
    for chunk in &index.0 {
        let all = vec![true; chunk.entries.len()];
        chunk.for_each_run(chunk.place.within(block)?, &all, |entry, run| {
            agrees(&run, entry.value)
        })?;
    }
    outline.buckets.iter().try_for_each(|bucket| total_agrees(bucket.total, bucket.value))?;
    let total = index.entries().fold(0u128, |sum, entry| sum.saturating_add(entry.value));
    total_agrees(outline.total, total)?;
    BucketFunctions::decode(&inflate(outline.functions.within(block)?)?)?.sum(|_| true)?;
    let outlined =
        outline.buckets.iter().fold(0u128, |sum, bucket| sum.saturating_add(bucket.value));
    if outlined == total { Ok(()) } else { Err(DISAGREES) }
}
