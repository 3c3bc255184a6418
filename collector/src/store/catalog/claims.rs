//! What compaction has to do, and which collector does it.

use std::collections::{BTreeMap, BTreeSet};

use pilotlight_compact::MINUTE;
use sqlx::AssertSqlSafe;

use super::{BlockRow, Catalog, DictionaryRow, IDS_PER_STATEMENT, list, run};
use crate::store::{BlockId, BlockRange, DictionaryId, ObjectId, PartitionId, Result};

#[derive(Clone, Copy, Debug)]
pub(in crate::store) struct SegmentRow {
    pub(in crate::store) id: ObjectId,
    pub(in crate::store) bytes: u64,
    pub(in crate::store) due_at: i64,
}

impl Catalog {
    /// The first segments that no collector is splitting.
    pub(in crate::store) async fn unclaimed_segments(&self, now: i64) -> Result<Vec<SegmentRow>> {
        let select = sqlx::query_as::<_, (i64, i64, i64)>(
            "SELECT id, footprint_bytes, due_at FROM segments WHERE claimed_until <= $1
             ORDER BY id LIMIT 1000",
        );
        let row = |(id, bytes, due_at): (i64, i64, i64)| SegmentRow {
            id: ObjectId::segment(id),
            bytes: bytes as u64,
            due_at,
        };
        Ok(select.bind(now).fetch_all(&self.readers).await?.into_iter().map(row).collect())
    }

    /// Gives the blocks of those segments that no other collector got first.
    pub(in crate::store) async fn claim_segments(
        &self,
        ids: &[ObjectId],
        now: i64,
        until: i64,
    ) -> Result<Vec<BlockRange>> {
        let ids = list(ids);
        let claim = format!(
            "UPDATE segments SET claimed_until = {until}
             WHERE id IN ({ids}) AND claimed_until <= {now} RETURNING id"
        );
        let claim = sqlx::query_scalar::<_, i64>(AssertSqlSafe(claim)).persistent(false);
        let claimed = claim.fetch_all(&self.writer).await?;
        if claimed.is_empty() {
            return Ok(Vec::new());
        }
        let select = format!(
            "SELECT DISTINCT segment_id, block_offset, block_length FROM slices
             WHERE segment_id IN ({}) ORDER BY segment_id, block_offset",
            list(&claimed)
        );
        let block = |(id, offset, length): (i64, i64, i64)| BlockRange {
            object: ObjectId::segment(id),
            offset: offset as u64,
            length: length as u64,
        };
        Ok(self.select(select).await?.into_iter().map(block).collect())
    }

    /// Keeps all collectors from splitting these segments until a time. 0 frees them at once.
    pub(in crate::store) async fn hold_segments(&self, ids: &[ObjectId], until: i64) -> Result<()> {
        let update = format!("UPDATE segments SET claimed_until = {until}");
        self.update_each([(update, ids.to_vec())].into()).await
    }

    /// The partition that has waited longest, of those that are not `busy` and that no other
    /// collector gets first.
    pub(in crate::store) async fn claim_partition(
        &self,
        busy: &BTreeSet<PartitionId>,
        now: i64,
        until: i64,
    ) -> Result<Option<PartitionId>> {
        let select = format!(
            "SELECT partition_id FROM blocks WHERE due_at <= {now} AND partition_id NOT IN ({})
            ORDER BY due_at LIMIT 1",
            list(busy.iter().chain([&PartitionId(0)]))
        );
        loop {
            let Some((partition,)) = self.select(select.clone()).await?.pop() else {
                return Ok(None);
            };
            let claim = "UPDATE blocks SET due_at = $1 WHERE partition_id = $2 AND due_at <= $3";
            let claim = statement!(claim, until, partition, now);
            if claim.execute(&self.writer).await?.rows_affected() > 0 {
                return Ok(Some(partition));
            }
        }
    }

    pub(in crate::store) async fn blocks_of(
        &self,
        partition: PartitionId,
    ) -> Result<Vec<BlockRow>> {
        let sql = format!("SELECT {} FROM blocks WHERE partition_id = $1", BlockRow::COLUMNS);
        Ok(sqlx::query_as(AssertSqlSafe(sql)).bind(partition).fetch_all(&self.readers).await?)
    }

    pub(in crate::store) async fn dictionaries_of(
        &self,
        partition: PartitionId,
    ) -> Result<Vec<DictionaryRow>> {
        let columns = DictionaryRow::COLUMNS;
        let sql = format!("SELECT {columns} FROM dictionaries WHERE partition_id = $1");
        Ok(sqlx::query_as(AssertSqlSafe(sql)).bind(partition).fetch_all(&self.readers).await?)
    }

    pub(in crate::store) async fn open_dictionaries(
        &self,
        now: i64,
    ) -> Result<BTreeSet<DictionaryId>> {
        let select = sqlx::query_scalar("SELECT id FROM dictionaries WHERE open_until > $1");
        Ok(select.bind(now).fetch_all(&self.readers).await?.into_iter().collect())
    }

    /// The encoded outline of each of these blocks that is still listed.
    pub(in crate::store) async fn outlines(
        &self,
        blocks: &[BlockRow],
    ) -> Result<BTreeMap<BlockId, Vec<u8>>> {
        let ids = list(blocks.iter().map(|block| &block.id));
        let sql = format!("SELECT id, outline FROM blocks WHERE id IN ({ids})");
        Ok(self.select(sql).await?.into_iter().collect())
    }

    /// Takes pairs of a block and the time at which it is next due.
    pub(in crate::store) async fn schedule(&self, times: Vec<(BlockId, i64)>) -> Result<()> {
        let mut updates = BTreeMap::<_, Vec<_>>::new();
        for (block, time) in times {
            updates.entry(format!("UPDATE blocks SET due_at = {time}")).or_default().push(block);
        }
        self.update_each(updates).await
    }

    /// Leaves these blocks out of merges until a time.
    pub(in crate::store) async fn rest_blocks(
        &self,
        blocks: Vec<BlockId>,
        until: i64,
    ) -> Result<()> {
        let update = format!("UPDATE blocks SET rests_until = {until}");
        self.update_each([(update, blocks)].into()).await
    }

    pub(in crate::store) async fn close_dictionary(&self, id: DictionaryId) -> Result<()> {
        self.update_each([("UPDATE dictionaries SET open_until = 0".into(), vec![id])].into()).await
    }

    /// How many segments and partitions have work to come soon, and since when any has been due.
    pub(in crate::store) async fn backlog(&self, now: i64) -> Result<(i64, i64)> {
        let select = sqlx::query_as(
            "SELECT (SELECT COUNT(*) FROM segments WHERE claimed_until < $2)
                  + (SELECT COUNT(DISTINCT partition_id) FROM blocks
                     WHERE due_at < $2 AND (due_at <= $1 OR rests_until BETWEEN 1 AND $2)),
                    COALESCE((SELECT MIN(due_at) FROM (
                       SELECT MIN(due_at) AS due_at FROM blocks
                       UNION ALL SELECT due_at FROM segments
                       WHERE claimed_until <= $1 AND due_at > 0) AS times), $1)",
        );
        // What could not be read is put off by more than this.
        let soon = now + 5 * MINUTE;
        Ok(select.bind(now).bind(soon).fetch_one(&self.readers).await?)
    }

    /// Runs each statement on the rows with its IDs, in one transaction.
    async fn update_each(
        &self,
        updates: BTreeMap<String, Vec<impl Copy + Into<i64>>>,
    ) -> Result<()> {
        if updates.values().all(Vec::is_empty) {
            return Ok(());
        }
        let mut transaction = self.begin().await?;
        for (update, ids) in updates {
            for ids in ids.chunks(IDS_PER_STATEMENT) {
                let sql = format!("{update} WHERE id IN ({})", list(ids));
                run(&mut transaction, sql).await?;
            }
        }
        Ok(transaction.commit().await?)
    }
}
