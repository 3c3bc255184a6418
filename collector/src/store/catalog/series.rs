//! Finding series, and the blocks that hold them, without reading a segment.

use std::collections::{BTreeSet, HashMap};

use futures_util::TryStreamExt;
use pilotlight_profile::time::TimeRange;
use pilotlight_profile::{ProfileType, Series};
use sqlx::AssertSqlSafe;
use xxhash_rust::xxh3::xxh3_64;

use super::{Catalog, list, nanos};
use crate::store::StoreError;
use crate::store::segments::SegmentId;

const IDS_PER_STATEMENT: usize = 500;

/// A hash, so that any collector gives a series the same ID without asking.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub(crate) struct SeriesId(pub(super) i64);

impl SeriesId {
    pub(super) fn new(profile_type: &ProfileType, labels_json: &str) -> Self {
        let identity = [&*profile_type.name, &profile_type.unit, labels_json].join("\0");
        Self((xxh3_64(identity.as_bytes()) >> 1) as i64)
    }
}

/// A series that has slices in some range, and their sum.
#[derive(Clone, Debug)]
pub(crate) struct StoredSeries {
    pub(crate) id: SeriesId,
    pub(crate) series: Series,
    pub(crate) total: u128,
}

/// Where a block lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BlockRange {
    pub(crate) segment: SegmentId,
    pub(crate) offset: u64,
    pub(crate) length: u64,
}

impl Catalog {
    /// The series that `wanted` picks and that have a slice in the range, in order.
    pub(crate) async fn series(
        &self,
        range: TimeRange,
        wanted: impl Fn(&Series) -> bool,
    ) -> Result<Vec<StoredSeries>, StoreError> {
        let mut candidates = HashMap::new();
        let mut rows = sqlx::query_as::<_, (i64, String, String, String)>(
            "SELECT id, type, unit, labels FROM series WHERE last_time >= $1 AND first_time < $2",
        )
        .bind(nanos(range.from))
        .bind(nanos(range.to))
        .fetch(&self.readers);
        while let Some((id, name, unit, labels)) = rows.try_next().await? {
            let labels = serde_json::from_str(&labels).map_err(sqlx::Error::decode)?;
            let series = Series { profile_type: ProfileType { name, unit }, labels };
            if wanted(&series) {
                candidates.insert(id, series);
            }
        }
        drop(rows);

        let mut found = Vec::new();
        for ids in candidates.keys().copied().collect::<Vec<_>>().chunks(IDS_PER_STATEMENT) {
            let sums = sqlx::query_as::<_, (i64, i64, i64)>(AssertSqlSafe(format!(
                "SELECT series_id, CAST(SUM(total_high) AS BIGINT), CAST(SUM(total_low) AS BIGINT)
                 FROM slices WHERE series_id IN ({}) AND middle >= $1 AND middle < $2
                 GROUP BY series_id",
                list(ids.iter().copied())
            )));
            let sums = sums.persistent(false).bind(nanos(range.from)).bind(nanos(range.to));
            for (id, high, low) in sums.fetch_all(&self.readers).await? {
                let total = ((high as u128) << 32) + low as u128;
                let stored = |series| StoredSeries { id: SeriesId(id), series, total };
                found.extend(candidates.remove(&id).map(stored));
            }
        }
        found.sort_unstable_by(|a, b| a.series.cmp(&b.series));
        Ok(found)
    }

    /// The blocks that hold a slice of any of these series in the range, oldest first.
    pub(crate) async fn blocks(
        &self,
        series: &[SeriesId],
        range: TimeRange,
    ) -> Result<BTreeSet<BlockRange>, StoreError> {
        let mut blocks = BTreeSet::new();
        for ids in series.chunks(IDS_PER_STATEMENT) {
            let select = sqlx::query_as::<_, (i64, i64, i64)>(AssertSqlSafe(format!(
                "SELECT DISTINCT segment_id, block_offset, block_length
                 FROM slices WHERE series_id IN ({}) AND middle >= $1 AND middle < $2",
                list(ids.iter().map(|id| id.0))
            )));
            let select = select.persistent(false).bind(nanos(range.from)).bind(nanos(range.to));
            let mut rows = select.fetch(&self.readers);
            while let Some((segment, offset, length)) = rows.try_next().await? {
                let segment = SegmentId(segment);
                blocks.insert(BlockRange { segment, offset: offset as u64, length: length as u64 });
            }
        }
        Ok(blocks)
    }
}
