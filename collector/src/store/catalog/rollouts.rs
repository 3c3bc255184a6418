//! Rollouts and their judgements. Of several collectors, the one that moves `due` judges.

use std::ops::Range;

use pilotlight_proto::v1::Rollout;
use prost::Message;

use super::{Catalog, decode};
use crate::store::StoreError;

#[derive(Clone, Debug)]
pub(crate) struct RolloutRow {
    pub(crate) id: i64,
    pub(crate) began: i64,
    pub(crate) previous_end: i64,
    pub(crate) found: i64,
    pub(crate) due: i64,
    pub(crate) is_announced: bool,
    pub(crate) rollout: Rollout,
}

impl Catalog {
    /// One that is listed already stays as it is, unless it is to be `reopened`.
    pub(crate) async fn add_rollout(
        &self,
        row: &RolloutRow,
        reopened: bool,
    ) -> Result<(), StoreError> {
        let insert = sqlx::query(
            "INSERT INTO rollouts (id, began, previous_end, found, due, announced, detail)
             VALUES ($1, $2, $3, $4, $5, 0, $6)
             ON CONFLICT (id) DO UPDATE SET began = $2, previous_end = $3, found = $4, due = $5
             WHERE $7 = 1",
        );
        let insert = insert.bind(row.id).bind(row.began).bind(row.previous_end).bind(row.found);
        let insert = insert.bind(row.due).bind(row.rollout.encode_to_vec());
        insert.bind(i64::from(reopened)).execute(&self.writer).await?;
        Ok(())
    }

    /// Takes the newest of those that are due, until `release`.
    pub(crate) async fn claim_rollout(
        &self,
        now: i64,
        release: i64,
    ) -> Result<Option<RolloutRow>, StoreError> {
        loop {
            let select = sqlx::query_as::<_, (i64, i64, i64, i64, i64, i64, Vec<u8>)>(
                "SELECT id, began, previous_end, found, due, announced, detail FROM rollouts
                 WHERE due <= $1 ORDER BY began DESC LIMIT 1",
            );
            let Some((id, began, previous_end, found, due, announced, detail)) =
                select.bind(now).fetch_optional(&self.readers).await?
            else {
                return Ok(None);
            };
            let update = sqlx::query("UPDATE rollouts SET due = $1 WHERE id = $2 AND due = $3");
            let update = update.bind(release).bind(id).bind(due);
            if update.execute(&self.writer).await?.rows_affected() > 0 {
                let (due, is_announced, rollout) = (release, announced != 0, decode(&detail)?);
                return Ok(Some(RolloutRow {
                    id,
                    began,
                    previous_end,
                    found,
                    due,
                    is_announced,
                    rollout,
                }));
            }
        }
    }

    /// Stores a claimed rollout's judgement. If it was reopened meanwhile, it stays due.
    pub(crate) async fn save_rollout(&self, row: &RolloutRow, due: i64) -> Result<(), StoreError> {
        let update = sqlx::query(
            "UPDATE rollouts SET detail = $1, announced = $2,
               due = CASE WHEN due = $3 THEN $4 ELSE due END
             WHERE id = $5",
        );
        let update = update.bind(row.rollout.encode_to_vec()).bind(i64::from(row.is_announced));
        update.bind(row.due).bind(due).bind(row.id).execute(&self.writer).await?;
        Ok(())
    }

    /// Newest first.
    pub(crate) async fn rollouts(
        &self,
        range: Range<i64>,
        limit: usize,
    ) -> Result<Vec<Rollout>, StoreError> {
        let select = sqlx::query_scalar::<_, Vec<u8>>(
            "SELECT detail FROM rollouts WHERE began >= $1 AND began < $2
             ORDER BY began DESC, id LIMIT $3",
        );
        let select = select.bind(range.start).bind(range.end).bind(limit as i64);
        let rows = select.fetch_all(&self.readers).await?;
        Ok(rows.iter().map(|detail| decode(detail)).collect::<Result<_, _>>()?)
    }

    pub(in crate::store) async fn forget_rollouts(&self, before: i64) -> Result<(), StoreError> {
        let delete = sqlx::query("DELETE FROM rollouts WHERE began < $1");
        delete.bind(before).execute(&self.writer).await?;
        Ok(())
    }
}
