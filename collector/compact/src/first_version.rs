//! Reads the outlines and indexes of the first release, as those of today. A block had one period.

use pilotlight_profile::coverage::Coverage;
use pilotlight_profile::{BlockError, meter};
use serde::Deserialize;

use crate::section::{self, SectionRange};
use crate::{Bucket, Chunk, Index, Outline, Period, SliceEntry, Version};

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
