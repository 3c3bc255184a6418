//! What a compacted block holds and where, and which of its sections answer a question.

use std::ops::Range;

use pilotlight_profile::BlockError;
use pilotlight_profile::coverage::Coverage;
use serde::{Deserialize, Serialize};

use crate::section::{self, MALFORMED, SectionRange};
use crate::{BlockLabels, Index, Run, SliceEntry, StoredDictionary, Version};

/// The part of a block that the catalog keeps, so that a query fetches only what it adds up.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outline {
    #[serde(skip)]
    pub version: Version,
    /// Every key in the block is below this.
    pub keys: usize,
    /// The sum of its counts.
    pub samples: u64,
    /// Only in a block that does not share its workload's dictionary yet.
    pub dictionary: Option<SectionRange>,
    /// [`BlockLabels`], if any sample has labels.
    pub labels: Option<SectionRange>,
    /// [`BucketFunctions`](super::BucketFunctions). A block has none until its first merge.
    pub functions: Option<SectionRange>,
    /// The run of all its samples, if it has several periods. Totals are left out where they would
    /// save a query little.
    pub total: Option<SectionRange>,
    /// In order of time.
    pub periods: Vec<Period>,
}

/// A part of a block that has an index of its own: ten minutes of an hour, or else all of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Period {
    /// An [`Index`].
    pub index: SectionRange,
    /// The sum of its buckets.
    pub whole: Bucket,
    /// The number that its first bucket has in the block.
    pub first_bucket: usize,
    /// Its buckets, with times from that of `whole`. Most queries pass over most of them.
    #[serde(with = "section::bytes")]
    buckets: Vec<u8>,
}

/// All series in one step of a block's outline.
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
    /// The time of its last slice.
    pub fn last(&self) -> i64 {
        self.first.saturating_add(self.width)
    }

    pub fn overlaps(&self, range: &Range<i64>) -> bool {
        self.first < range.end && self.last() >= range.start
    }

    pub fn lies_in(&self, range: &Range<i64>) -> bool {
        self.first >= range.start && self.last() < range.end
    }

    /// One that holds all of these times, values and coverages.
    pub(super) fn of<'a>(parts: impl Iterator<Item = ([i64; 2], u128, &'a Coverage)>) -> Self {
        let (mut first, mut last) = (i64::MAX, i64::MIN);
        let mut sum = 0u128;
        let mut all = Coverage::default();
        for (times, value, coverage) in parts {
            (first, last) = (first.min(times[0]), last.max(times[1]));
            sum = sum.saturating_add(value);
            all.add(coverage);
        }
        all.join();
        Self { first, width: last.saturating_sub(first), value: sum, coverage: all, total: None }
    }
}

impl Period {
    pub(super) fn new(
        index: SectionRange,
        total: Option<SectionRange>,
        first_bucket: usize,
        buckets: Vec<Bucket>,
    ) -> Self {
        let parts =
            buckets.iter().map(|each| ([each.first, each.last()], each.value, &each.coverage));
        let whole = Bucket { total, ..Bucket::of(parts) };
        let relative = buckets.into_iter().map(|bucket| Bucket {
            first: bucket.first.wrapping_sub(whole.first),
            coverage: bucket.coverage.earlier_by(bucket.first),
            ..bucket
        });
        let buckets = section::put(&Vec::from_iter(relative), Vec::new());
        Self { index, whole, first_bucket, buckets }
    }

    /// In order of time.
    pub fn buckets(&self) -> Result<Vec<Bucket>, BlockError> {
        let mut buckets: Vec<Bucket> =
            postcard::from_bytes(&self.buckets).map_err(|_| MALFORMED)?;
        for bucket in &mut buckets {
            bucket.first = bucket.first.wrapping_add(self.whole.first);
            bucket.coverage = std::mem::take(&mut bucket.coverage).later_by(bucket.first);
        }
        Ok(buckets)
    }
}

impl Outline {
    pub fn encode(&self) -> Vec<u8> {
        section::encode(self)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, BlockError> {
        match section::version(bytes)? {
            Version::First => first_version(bytes),
            Version::Second => section::decode(bytes),
        }
    }

    /// The times of its first and its last slice.
    pub fn times(&self) -> Option<[i64; 2]> {
        Some([self.periods.first()?.whole.first, self.periods.last()?.whole.last()])
    }

    /// The sum of its values.
    pub fn value(&self) -> u128 {
        self.periods.iter().fold(0, |sum, period| sum.saturating_add(period.whole.value))
    }

    /// Those of all its periods.
    pub fn buckets(&self) -> Result<Vec<Bucket>, BlockError> {
        let each = self.periods.iter().map(Period::buckets).collect::<Result<Vec<_>, _>>()?;
        Ok(each.into_iter().flatten().collect())
    }

    /// The dictionary in a whole block, unless it shares its workload's.
    pub(super) fn own_dictionary(
        &self,
        block: &[u8],
    ) -> Result<Option<StoredDictionary>, BlockError> {
        let Some(place) = self.dictionary else { return Ok(None) };
        let mut own = StoredDictionary::default();
        own.add(place.within(block)?.to_vec().into()).map(|()| Some(own))
    }

    /// The labels in a whole block.
    pub(super) fn labels_in(&self, block: &[u8]) -> Result<Option<BlockLabels>, BlockError> {
        self.labels.map(|place| BlockLabels::decode(place.within(block)?)).transpose()
    }

    /// Calls `visit` with each slice of a whole block.
    pub(super) fn for_each_run(
        &self,
        block: &[u8],
        mut visit: impl FnMut(&SliceEntry, Run<'_>) -> Result<(), BlockError>,
    ) -> Result<(), BlockError> {
        for period in &self.periods {
            for chunk in Index::decode(period.index.within(block)?, |_| true)?.chunks {
                let stored = chunk.place.within(block)?;
                chunk.for_each_run(stored, |_| true, |n, run| visit(&chunk.entries[n], run))?;
            }
        }
        Ok(())
    }
}

/// In the first version, a block had one period.
#[derive(Deserialize)]
struct FirstOutline {
    keys: usize,
    samples: u64,
    dictionary: Option<SectionRange>,
    index: SectionRange,
    functions: SectionRange,
    total: Option<SectionRange>,
    buckets: Vec<Bucket>,
}

fn first_version(bytes: &[u8]) -> Result<Outline, BlockError> {
    let FirstOutline { keys, samples, dictionary, index, functions, total, buckets } =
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
