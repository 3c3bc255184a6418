//! What is oldest, what it all weighs, and which objects may go.

use std::collections::HashSet;

use jiff::Timestamp;
use sqlx::AssertSqlSafe;

use super::{BlockRow, Catalog, list, nanos};
use crate::store::{CaptureId, ObjectId, Result, TargetKey};

/// As many as one short transaction can unlist.
const OLDEST: usize = 100;

/// A block or a segment that retention may delete next.
#[derive(Debug)]
pub(in crate::store) struct Oldest {
    pub(in crate::store) block: Option<BlockRow>,
    pub(in crate::store) object: ObjectId,
    /// About what deleting it frees, with its share of its dictionary.
    pub(in crate::store) bytes: u64,
    pub(in crate::store) last_time: i64,
}

impl Catalog {
    pub(in crate::store) async fn footprint_bytes(&self) -> Result<u64> {
        let sum = "SELECT CAST((SELECT COALESCE(SUM(footprint_bytes), 0) FROM segments)
                             + (SELECT COALESCE(SUM(footprint_bytes), 0) FROM objects) AS BIGINT)";
        Ok(sqlx::query_scalar::<_, i64>(sum).fetch_one(&self.readers).await? as u64)
    }

    pub(in crate::store) async fn largest_dictionary_bytes(&self) -> Result<u64> {
        let most = "SELECT COALESCE(MAX(base_bytes + tail_bytes), 0) FROM dictionaries";
        Ok(sqlx::query_scalar::<_, i64>(most).fetch_one(&self.readers).await? as u64)
    }

    /// The first blocks and segments that end after a time, oldest first.
    pub(in crate::store) async fn oldest(&self, after: i64) -> Result<Vec<Oldest>> {
        let order = format!("WHERE last_time > $1 ORDER BY last_time LIMIT {OLDEST}");
        let segments = format!("SELECT id, footprint_bytes, last_time FROM segments {order}");
        let segments = sqlx::query_as::<_, (i64, i64, i64)>(AssertSqlSafe(segments));
        let segments = segments.bind(after).fetch_all(&self.readers).await?;
        let share = "(SELECT footprint_bytes / users FROM objects WHERE objects.id = object_id)";
        let stacks = "(SELECT (base_bytes + tail_bytes)
                         / (SELECT COUNT(*) FROM blocks AS users WHERE users.dictionary_id = shared.id)
                       FROM dictionaries AS shared WHERE shared.id = blocks.dictionary_id)";
        let blocks = format!(
            "SELECT {}, COALESCE({share}, 0) + COALESCE({stacks}, 0) FROM blocks {order}",
            BlockRow::COLUMNS
        );
        let mut oldest = Vec::new();
        for row in sqlx::query(AssertSqlSafe(blocks)).bind(after).fetch_all(&self.readers).await? {
            let block: BlockRow = sqlx::FromRow::from_row(&row)?;
            let bytes = sqlx::Row::try_get::<i64, _>(&row, BlockRow::WIDTH)? as u64;
            let object = block.place.object;
            let last_time = block.last_time;
            oldest.push(Oldest { block: Some(block), object, bytes, last_time });
        }
        oldest.extend(segments.into_iter().map(|(id, bytes, last_time)| Oldest {
            block: None,
            object: ObjectId::segment(id),
            bytes: bytes as u64,
            last_time,
        }));
        oldest.sort_by_key(|oldest| oldest.last_time);
        oldest.truncate(OLDEST);
        Ok(oldest)
    }

    /// Those of `ids` that have no row.
    pub(in crate::store) async fn unlisted(&self, mut ids: Vec<ObjectId>) -> Result<Vec<ObjectId>> {
        if ids.is_empty() {
            return Ok(ids);
        }
        // One statement, so that an object on its way from one table to another is seen.
        let numbers = list(&ids);
        let sql = format!(
            "SELECT id, '' FROM segments WHERE id IN ({numbers})
             UNION ALL SELECT id, '' FROM objects WHERE id IN ({numbers})
             UNION ALL SELECT object_id, '' FROM debug_files WHERE object_id IN ({numbers})
             UNION ALL SELECT CAST(0 AS BIGINT), path FROM garbage WHERE path IN ({})",
            paths(&ids)
        );
        let select = sqlx::query_as::<_, (i64, String)>(AssertSqlSafe(sql)).persistent(false);
        for (number, path) in select.fetch_all(&self.writer).await? {
            let number = ObjectId::parse(&path).map_or(number, |id| id.number);
            ids.retain(|id| id.number != number);
        }
        Ok(ids)
    }

    /// Whether a new query could find it.
    pub(in crate::store) async fn is_in_use(&self, id: ObjectId) -> Result<bool> {
        let sql =
            "SELECT id FROM segments WHERE id = $1 UNION ALL SELECT id FROM objects WHERE id = $1
             UNION ALL SELECT object_id FROM debug_files WHERE object_id = $1";
        Ok(sqlx::query(sql).bind(id.number).fetch_optional(&self.readers).await?.is_some())
    }

    pub(in crate::store) async fn capture_ids(&self) -> Result<HashSet<CaptureId>> {
        let select = sqlx::query_scalar("SELECT id FROM captures");
        Ok(select.fetch_all(&self.readers).await?.into_iter().collect())
    }

    /// Each target of a capture that has an object.
    pub(in crate::store) async fn stored_targets(&self) -> Result<Vec<TargetKey>> {
        let sql = "SELECT capture_id, position FROM capture_targets WHERE pieces <> '[]'";
        let key = |(capture, index): (_, i64)| TargetKey { capture, index: index as u32 };
        Ok(sqlx::query_as(sql).fetch_all(&self.readers).await?.into_iter().map(key).collect())
    }

    /// Some of the objects that were unlisted before a time.
    pub(in crate::store) async fn garbage(&self, before: Timestamp) -> Result<Vec<ObjectId>> {
        let select = sqlx::query_scalar("SELECT path FROM garbage WHERE since < $1 LIMIT 2000");
        let paths: Vec<String> = select.bind(nanos(before)).fetch_all(&self.readers).await?;
        Ok(paths.iter().filter_map(|path| ObjectId::parse(path)).collect())
    }

    pub(in crate::store) async fn forget_garbage(&self, ids: &[ObjectId]) -> Result<()> {
        let sql = format!("DELETE FROM garbage WHERE path IN ({})", paths(ids));
        self.write(sqlx::query(AssertSqlSafe(sql)).persistent(false)).await
    }
}

/// Quoted paths for an `IN (…)`. A path is a fixed word and hex digits.
fn paths(ids: &[ObjectId]) -> String {
    ids.iter().map(|id| format!("'{id}'")).collect::<Vec<_>>().join(",")
}
