//! Reads every section of a block, and holds them against each other.

use pilotlight_profile::BlockError;

use crate::{Outline, Run, SectionRange, inflate};

const DISAGREES: BlockError = BlockError::Corrupt("its totals are not the sums of its samples");

/// `shared_keys` is how many keys the block's dictionary has, unless it has its own.
pub fn check(outline: &Outline, block: &[u8], shared_keys: usize) -> Result<(), BlockError> {
    let own = outline.own_dictionary(block)?.map(|own| own.whole()).transpose()?;
    let keys = own.map_or(shared_keys, |own| own.key_count());
    let labels = outline.labels_in(block)?;
    let all_sets = vec![true; labels.as_ref().map_or(1, |labels| labels.sets.len())];
    let equal = |a: u128, b: u128| if a == b { Ok(()) } else { Err(DISAGREES) };
    let agrees = |run: Run<'_>, value: u128| {
        let mut sum = 0u128;
        let add = |row: crate::run::Row| sum = sum.saturating_add(row.value);
        run.filtered(&all_sets).for_each(keys.min(outline.keys), add)?;
        equal(sum, value)
    };
    let total_agrees = |place: Option<SectionRange>, value| match place {
        Some(place) => {
            agrees(Run::decode(&inflate(place.within(block)?)?, outline.version)?, value)
        }
        None => Ok(()),
    };
    let mut total = 0u128;
    outline.for_each_run(block, |entry, run| {
        total = total.saturating_add(entry.value);
        agrees(run, entry.value)
    })?;
    let buckets = outline.buckets()?;
    for bucket in buckets.iter().chain(outline.periods.iter().map(|period| &period.whole)) {
        total_agrees(bucket.total, bucket.value)?;
    }
    for (bucket, values) in buckets.iter().zip(labels.iter().flat_map(|labels| &labels.buckets)) {
        equal(sum(values.iter().map(|&(_, value)| value)), bucket.value)?;
    }
    total_agrees(outline.total, total)?;
    if let Some(place) = outline.functions {
        inflate(place.within(block)?)?;
    }
    equal(sum(buckets.iter().map(|bucket| bucket.value)), total)?;
    equal(outline.value(), total)
}

fn sum(values: impl Iterator<Item = u128>) -> u128 {
    values.fold(0, u128::saturating_add)
}
