//! Rollouts and their judgements. Of several collectors, the one that moves `due` judges.

use std::ops::Range;

use pilotlight_profile::time::timestamp;
use pilotlight_proto::v1::Rollout;
use prost::Message;
use sqlx::any::AnyRow;
use sqlx::{FromRow, Row};

use super::{Catalog, decode};
use crate::rights::Namespaces;
use crate::store::Result;

/// A row of `rollouts`. The migrations describe its columns.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RolloutRow {
    pub(crate) id: i64,
    pub(crate) place: i64,
    pub(crate) began: i64,
    pub(crate) previous_end: i64,
    pub(crate) superseded: Option<i64>,
    pub(crate) rolled_back: Option<i64>,
    pub(crate) is_resumed: bool,
    pub(crate) found: i64,
    pub(crate) due: i64,
    pub(crate) is_announced: bool,
    pub(crate) rollout: Rollout,
}

impl FromRow<'_, AnyRow> for RolloutRow {
    fn from_row(row: &AnyRow) -> sqlx::Result<Self> {
        let rolled_back: Option<i64> = row.try_get("rolled_back")?;
        // It has a column of its own, since it is written while another collector may be judging.
        let rolled_back_at = rolled_back.map(|time| format!("{:.0}", timestamp(time)));
        let detail = decode(&row.try_get::<Vec<u8>, _>("detail")?)?;
        Ok(Self {
            id: row.try_get("id")?,
            place: row.try_get("place")?,
            began: row.try_get("began")?,
            previous_end: row.try_get("previous_end")?,
            superseded: row.try_get("superseded")?,
            rolled_back,
            is_resumed: row.try_get::<i64, _>("resumed")? != 0,
            found: row.try_get("found")?,
            due: row.try_get("due")?,
            is_announced: row.try_get::<i64, _>("announced")? != 0,
            rollout: Rollout { rolled_back_at: rolled_back_at.unwrap_or_default(), ..detail },
        })
    }
}

impl Catalog {
    /// Lists a rollout, or updates its times. A listed one is judged again only if `reopened`.
    pub(crate) async fn put_rollout(&self, row: &RolloutRow, reopened: bool) -> Result<()> {
        let insert = sqlx::query(
            "INSERT INTO rollouts (id, place, began, previous_end, found, due, resumed, superseded,
               rolled_back, detail, announced)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, 0)
             ON CONFLICT (id) DO UPDATE SET place = $2, began = $3, previous_end = $4, found = $5,
               due = CASE WHEN $11 = 1 THEN $6 ELSE rollouts.due END,
               superseded = $8, rolled_back = $9",
        );
        let resumed = i64::from(row.is_resumed);
        let numbers = [row.id, row.place, row.began, row.previous_end, row.found, row.due, resumed];
        let insert = numbers.into_iter().fold(insert, |insert, number| insert.bind(number));
        let insert = insert.bind(row.superseded).bind(row.rolled_back);
        self.write(insert.bind(row.rollout.encode_to_vec()).bind(i64::from(reopened))).await
    }

    pub(crate) async fn rollouts_of(&self, place: i64) -> Result<Vec<RolloutRow>> {
        self.select(format!("SELECT * FROM rollouts WHERE place = {place}")).await
    }

    /// Takes the newest of those that are due, until `release`.
    pub(crate) async fn claim_rollout(&self, now: i64, release: i64) -> Result<Option<RolloutRow>> {
        loop {
            let newest =
                format!("SELECT * FROM rollouts WHERE due <= {now} ORDER BY began DESC LIMIT 1");
            let Some(row) = self.select::<RolloutRow>(newest).await?.pop() else { return Ok(None) };
            let update = "UPDATE rollouts SET due = $1 WHERE id = $2 AND due = $3";
            let update = statement!(update, release, row.id, row.due);
            if update.execute(&self.writer).await?.rows_affected() > 0 {
                return Ok(Some(RolloutRow { due: release, ..row }));
            }
        }
    }

    /// Stores a claimed rollout's judgement. If it was reopened meanwhile, it stays due.
    pub(crate) async fn save_rollout(&self, row: &RolloutRow, due: i64) -> Result<()> {
        let update = "UPDATE rollouts SET detail = $1, announced = $2,
                        due = CASE WHEN due = $3 THEN $4 ELSE due END
                      WHERE id = $5";
        let detail = row.rollout.encode_to_vec();
        self.write(statement!(update, detail, i64::from(row.is_announced), row.due, due, row.id))
            .await
    }

    /// The rollouts that began in a range, newest first.
    pub(crate) async fn rollouts(
        &self,
        Range { start, end }: Range<i64>,
        limit: usize,
        visible: &Namespaces,
    ) -> Result<Vec<Rollout>> {
        let mut found = Vec::new();
        // A rollout's namespace is not a column, so others' are read and passed over.
        for offset in (0_usize..).step_by(limit) {
            let sql = format!(
                "SELECT * FROM rollouts WHERE began >= {start} AND began < {end}
                 ORDER BY began DESC, id LIMIT {limit} OFFSET {offset}"
            );
            let page = self.select::<RolloutRow>(sql).await?;
            let is_last = page.len() < limit;
            let rollouts = page.into_iter().map(|row| row.rollout);
            found.extend(rollouts.filter(|rollout| visible.has(&rollout.namespace)));
            if is_last || found.len() >= limit {
                break;
            }
        }
        found.truncate(limit);
        Ok(found)
    }

    pub(in crate::store) async fn forget_rollouts(&self, before: i64) -> Result<u64> {
        let delete = sqlx::query("DELETE FROM rollouts WHERE began < $1");
        Ok(delete.bind(before).execute(&self.writer).await?.rows_affected())
    }
}
