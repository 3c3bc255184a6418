//! What a compacted block holds and where, and which of its sections answer a question.

use std::ops::Range;

use pilotlight_profile::coverage::Coverage;
use pilotlight_profile::{BlockError, meter};
use serde::{Deserialize, Serialize};

use crate::section::{self, MALFORMED, SectionRange};
use crate::{Dictionary, Run};

/// The part of a block that the catalog keeps, so that a query fetches only what it adds up.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outline {
    /// Every key in the block is below this.
    pub keys: usize,
    /// The sum of its counts.
    pub samples: u64,
    /// Only in a block that does not share its workload's dictionary yet.
    pub dictionary: Option<SectionRange>,
    /// An [`Index`].
    pub index: SectionRange,
    /// [`BucketFunctions`](super::BucketFunctions).
    pub functions: SectionRange,
    /// The run of all its samples. Totals are left out where they would save a query little.
    pub total: Option<SectionRange>,
    /// In order of time.
    pub buckets: Vec<Bucket>,
}

/// All series in one step of the block's resolution.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bucket {
    /// The time of its first slice, in Unix nanoseconds.
    pub first: i64,
    /// From then to the time of its last.
    pub width: i64,
    pub value: u128,
    pub coverage: Coverage,
    /// The run of all its samples.
    pub total: Option<SectionRange>,
}

impl Bucket {
    pub fn overlaps(&self, range: &Range<i64>) -> bool {
        self.first < range.end && self.first + self.width >= range.start
    }

    pub fn lies_in(&self, range: &Range<i64>) -> bool {
        self.first >= range.start && self.first + self.width < range.end
    }
}

impl Outline {
    pub fn encode(&self) -> Vec<u8> {
        section::encode(self)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, BlockError> {
        section::decode(bytes)
    }

    /// The dictionary in a whole block, unless it shares its workload's.
    pub(super) fn own_dictionary(&self, block: &[u8]) -> Result<Option<Dictionary>, BlockError> {
        let Some(place) = self.dictionary else { return Ok(None) };
        let mut own = Dictionary::default();
        own.extend(place.within(block)?).map(|()| Some(own))
    }
}

/// A block's slices, in order of series. Timelines by any label need no more than this.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Index(pub Vec<Chunk>);

impl Index {
    pub fn decode(stored: &[u8]) -> Result<Self, BlockError> {
        let inflated = section::inflate(stored)?;
        // An entry of some 25 bytes becomes a struct and its coverage.
        meter::charge(inflated.len() * 8)?;
        section::decode(&inflated)
    }

    pub fn entries(&self) -> impl Iterator<Item = &SliceEntry> {
        self.0.iter().flat_map(|chunk| &chunk.entries)
    }
}

/// Slices whose runs lie end to end in one section.
#[derive(Debug, Serialize, Deserialize)]
pub struct Chunk {
    pub place: SectionRange,
    pub entries: Vec<SliceEntry>,
}

impl Chunk {
    /// Calls `visit` with the run of each entry that is `wanted`.
    pub fn for_each_run(
        &self,
        stored: &[u8],
        wanted: &[bool],
        mut visit: impl FnMut(&SliceEntry, Run<'_>) -> Result<(), BlockError>,
    ) -> Result<(), BlockError> {
        let inflated = section::inflate(stored)?;
        let mut rest = &inflated[..];
        for (entry, &wanted) in self.entries.iter().zip(wanted) {
            let bytes = rest.split_off(..entry.run_bytes).ok_or(MALFORMED)?;
            if wanted {
                visit(entry, Run::decode(bytes)?)?;
            }
        }
        Ok(())
    }
}

/// One slice.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SliceEntry {
    pub series: i64,
    /// It counts in the ranges that hold this, in Unix nanoseconds.
    pub time: i64,
    pub value: u128,
    pub coverage: Coverage,
    pub(super) run_bytes: usize,
}
