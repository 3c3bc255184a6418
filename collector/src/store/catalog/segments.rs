//! Which segments there are, and taking them out.

use sqlx::AssertSqlSafe;

use super::{Catalog, list};
use crate::store::StoreError;
use crate::store::segments::SegmentId;

#[derive(Debug)]
pub(in crate::store) struct SegmentRow {
    pub(in crate::store) id: SegmentId,
    pub(in crate::store) footprint_bytes: u64,
    pub(in crate::store) last_time: i64,
}

impl Catalog {
    pub(crate) async fn has_segment(&self, id: SegmentId) -> Result<bool, StoreError> {
        let select = sqlx::query("SELECT id FROM segments WHERE id = $1").bind(id.0);
        Ok(select.fetch_optional(&self.readers).await?.is_some())
    }

    /// Those of `ids` that have no row.
    pub(in crate::store) async fn unlisted(
        &self,
        mut ids: Vec<SegmentId>,
    ) -> Result<Vec<SegmentId>, StoreError> {
        let sql =
            format!("SELECT id FROM segments WHERE id IN ({})", list(ids.iter().map(|id| id.0)));
        let select = sqlx::query_scalar(AssertSqlSafe(sql)).persistent(false);
        let listed: Vec<i64> = select.fetch_all(&self.writer).await?;
        ids.retain(|id| !listed.contains(&id.0));
        Ok(ids)
    }

    pub(in crate::store) async fn footprint_bytes(&self) -> Result<u64, StoreError> {
        let sum = "SELECT CAST(COALESCE(SUM(footprint_bytes), 0) AS BIGINT) FROM segments";
        Ok(sqlx::query_scalar::<_, i64>(sum).fetch_one(&self.readers).await? as u64)
    }

    /// As many as one short transaction can delete, oldest first.
    pub(in crate::store) async fn oldest_segments(&self) -> Result<Vec<SegmentRow>, StoreError> {
        let select = sqlx::query_as::<_, (i64, i64, i64)>(
            "SELECT id, footprint_bytes, last_time FROM segments ORDER BY last_time LIMIT 100",
        );
        let row = |(id, bytes, last_time)| SegmentRow {
            id: SegmentId(id),
            footprint_bytes: bytes as u64,
            last_time,
        };
        Ok(select.fetch_all(&self.readers).await?.into_iter().map(row).collect())
    }

    /// Also deletes the series that this leaves with no slice.
    pub(in crate::store) async fn delete_segments(
        &self,
        segments: &[SegmentRow],
    ) -> Result<(), StoreError> {
        let ids = list(segments.iter().map(|segment| segment.id.0));
        let mut transaction = self.writer.begin().await?;
        for statement in [
            format!(
                "DELETE FROM series
                 WHERE id IN (SELECT series_id FROM slices WHERE segment_id IN ({ids}))
                 AND NOT EXISTS (SELECT 1 FROM slices
                                 WHERE series_id = series.id AND segment_id NOT IN ({ids}))"
            ),
            format!("DELETE FROM slices WHERE segment_id IN ({ids})"),
            format!("DELETE FROM segments WHERE id IN ({ids})"),
        ] {
            let delete = sqlx::query(AssertSqlSafe(statement)).persistent(false);
            delete.execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }
}
