//! What the rows of series and partitions weigh, and deleting those whose data is all gone.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use pilotlight_compact::HOUR;
use sqlx::AssertSqlSafe;

use super::series_cache::TRUSTED_FOR;
use super::{BlockRow, Catalog, IDS_PER_STATEMENT, list, nanos, run};
use crate::store::{BlockId, ObjectId, PartitionId, Result, SeriesId};

/// Far longer than any collector trusts a row that it has written.
const KEPT_FOR: SignedDuration = SignedDuration::from_mins(30);
/// What a row takes with its indexes and the rows of its own labels, in pages that are partly empty.
const ROW_BYTES: &str = "CAST(LENGTH(labels) + LENGTH(labels) / 4 + 400 AS BIGINT)";
/// Compaction moves a slice's time by less than this.
const MARGIN: i64 = HOUR;
/// The most blocks whose indexes are read after one deletion.
const MAX_NEIGHBOURS: usize = 100;

impl Catalog {
    /// A row that was written since then may be counted on by another collector, and must stay.
    fn settled_before(&self, now: Timestamp) -> i64 {
        if self.is_postgres { nanos(now - KEPT_FOR) } else { i64::MAX }
    }

    /// The condition on a series that no data can be in, unless it is in one of `examined`.
    fn is_unused(&self, examined: &[BlockRow], now: Timestamp) -> String {
        let before = self.settled_before(now);
        let examined = list(examined.iter().map(|block| &block.id).chain([&BlockId(0)]));
        format!(
            "touched_at < {before}
             AND NOT EXISTS (SELECT 1 FROM slices WHERE series_id = series.id)
             AND NOT EXISTS (SELECT 1 FROM blocks WHERE partition_id = series.partition_id
                             AND last_time >= series.first_time - {MARGIN}
                             AND first_time <= series.last_time + {MARGIN}
                             AND blocks.id NOT IN ({examined}))"
        )
    }

    /// The size of the rows that deleting data can free.
    pub(in crate::store) async fn series_bytes(&self, now: Timestamp) -> Result<u64> {
        let sum = format!("SELECT COALESCE(SUM({ROW_BYTES}), 0)");
        let select = sqlx::query_scalar::<_, i64>(AssertSqlSafe(format!(
            "SELECT CAST(({sum} FROM series WHERE touched_at < $1)
                       + ({sum} FROM partitions WHERE touched_at < $1) AS BIGINT)"
        )));
        Ok(select.bind(self.settled_before(now)).fetch_one(&self.readers).await? as u64)
    }

    pub(in crate::store) async fn partitions_in(
        &self,
        segments: &[ObjectId],
    ) -> Result<Vec<PartitionId>> {
        if segments.is_empty() {
            return Ok(Vec::new());
        }
        let sql = format!(
            "SELECT DISTINCT partition_id FROM slices JOIN series ON series.id = series_id
             WHERE segment_id IN ({})",
            list(segments)
        );
        Ok(self.select(sql).await?.into_iter().map(|(id,)| id).collect())
    }

    /// The first blocks of the partitions which may, by their times, hold series that ended by then.
    pub(in crate::store) async fn blocks_near(
        &self,
        partitions: &[PartitionId],
        time: i64,
    ) -> Result<Vec<BlockRow>> {
        let sql = format!(
            "SELECT {} FROM blocks WHERE partition_id IN ({}) AND first_time <= {}
             ORDER BY first_time LIMIT {MAX_NEIGHBOURS}",
            BlockRow::COLUMNS,
            list(partitions),
            time.saturating_add(MARGIN + TRUSTED_FOR.as_nanos() as i64)
        );
        self.select(sql).await
    }

    /// The series of the partitions that began by `time` and have no data, unless in `examined`.
    pub(in crate::store) async fn unused_series(
        &self,
        partitions: &[PartitionId],
        time: i64,
        examined: &[BlockRow],
        now: Timestamp,
    ) -> Result<BTreeSet<SeriesId>> {
        let sql = format!(
            "SELECT id FROM series WHERE partition_id IN ({}) AND first_time <= {} AND {}",
            list(partitions),
            time.saturating_add(MARGIN),
            self.is_unused(examined, now)
        );
        Ok(self.select(sql).await?.into_iter().map(|(id,)| id).collect())
    }

    /// Deletes those of the series that still have no data, which the caller has found to be so
    /// in `examined`, and then their empty partitions. Gives the bytes that this frees.
    pub(in crate::store) async fn delete_series(
        &self,
        series: Vec<SeriesId>,
        examined: &[BlockRow],
        now: Timestamp,
    ) -> Result<u64> {
        let mut freed = 0;
        for ids in series.chunks(IDS_PER_STATEMENT) {
            let mut transaction = self.begin().await?;
            let sql = format!(
                "DELETE FROM series WHERE id IN ({}) AND {} RETURNING id, partition_id, {ROW_BYTES}",
                list(ids),
                self.is_unused(examined, now)
            );
            let delete = sqlx::query_as(AssertSqlSafe(sql)).persistent(false);
            let deleted: Vec<(SeriesId, PartitionId, i64)> =
                delete.fetch_all(&mut transaction).await?;
            let partitions = list(deleted.iter().map(|row| &row.1).chain([&PartitionId(0)]));
            // A value's row lasts at least as long as that of any series which has it.
            let sql = format!(
                "DELETE FROM label_values WHERE partition_id IN ({partitions}) AND touched_at < {}
                AND last_time < (SELECT MIN(last_time) FROM series
                    WHERE partition_id = label_values.partition_id)
                AND name NOT IN (SELECT name FROM label_names
                    WHERE partition_id IN ({partitions}) AND of_samples = 1)",
                self.settled_before(now)
            );
            run(&mut transaction, sql).await?;
            let sql = self.delete_empty_partitions(&format!("id IN ({partitions})"), now);
            let delete = sqlx::query_scalar::<_, i64>(AssertSqlSafe(sql)).persistent(false);
            freed += delete.fetch_all(&mut transaction).await?.into_iter().sum::<i64>();
            freed += deleted.iter().map(|row| row.2).sum::<i64>();
            if !self.is_postgres {
                self.deleted_series.lock().extend(deleted.iter().map(|row| row.0));
            }
            transaction.commit().await?;
        }
        Ok(freed as u64)
    }

    /// Deletes all series and partitions with no data. Most have gone with it already.
    pub(in crate::store) async fn forget_series(&self, now: Timestamp) -> Result<()> {
        let sql = format!("SELECT id FROM series WHERE {}", self.is_unused(&[], now));
        let unused = self.select(sql).await?.into_iter().map(|(id,)| id).collect();
        self.delete_series(unused, &[], now).await?;
        let sql = self.delete_empty_partitions("1 = 1", now);
        self.write(sqlx::query(AssertSqlSafe(sql)).persistent(false)).await
    }

    fn delete_empty_partitions(&self, condition: &str, now: Timestamp) -> String {
        format!(
            "DELETE FROM partitions WHERE {condition} AND touched_at < {}
             AND NOT EXISTS (SELECT 1 FROM series WHERE partition_id = partitions.id)
             RETURNING {ROW_BYTES}",
            self.settled_before(now)
        )
    }
}
