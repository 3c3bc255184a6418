//! Captures that are repeated. Of several collectors, the one that moves `due` starts the round.

use pilotlight_proto::v1::StartRoundsRequest;
use prost::Message;
use sqlx::AssertSqlSafe;

use super::capture_targets::UNSETTLED;
use super::{Catalog, decode};
use crate::store::{CaptureId, Result};

/// A capture that is repeated. It has the ID of its first round.
#[derive(Debug)]
pub(crate) struct Schedule {
    pub(crate) id: CaptureId,
    /// When its next round should start.
    pub(crate) due: i64,
    pub(crate) request: StartRoundsRequest,
}

/// A round after the first.
#[derive(Debug)]
pub(crate) struct StoredRound {
    pub(crate) created: i64,
    pub(crate) capture: CaptureId,
    pub(crate) has_capture: bool,
    pub(crate) error: String,
}

impl Catalog {
    pub(crate) async fn add_schedule(
        &self,
        Schedule { id, due, request }: &Schedule,
        ends: i64,
    ) -> Result<()> {
        let insert = "INSERT INTO schedules (id, due, ends, request) VALUES ($1, $2, $3, $4)";
        self.write(statement!(insert, id, due, ends, request.encode_to_vec())).await
    }

    pub(crate) async fn running_schedules(&self, now: i64) -> Result<i64> {
        let select =
            sqlx::query_scalar("SELECT COUNT(*) FROM schedules WHERE due < ends AND $1 < ends");
        Ok(select.bind(now).fetch_one(&self.readers).await?)
    }

    /// The schedules whose time has come, and whose rounds so far are finished.
    pub(crate) async fn due_schedules(&self, now: i64) -> Result<Vec<Schedule>> {
        let select = sqlx::query_as::<_, (CaptureId, i64, Vec<u8>)>(AssertSqlSafe(format!(
            "SELECT id, due, request FROM schedules WHERE due <= $1 AND $1 < ends AND NOT EXISTS (
               SELECT 1 FROM capture_targets WHERE {UNSETTLED} AND (capture_id = schedules.id
                 OR capture_id IN (SELECT capture_id FROM rounds WHERE schedule_id = schedules.id)))"
        )));
        let rows = select.bind(now).fetch_all(&self.readers).await?;
        let schedule = |(id, due, request): (_, _, Vec<u8>)| {
            Ok(Schedule { id, due, request: decode(&request)? })
        };
        rows.into_iter().map(schedule).collect()
    }

    /// Lists a round, unless another collector has, or the schedule was stopped meanwhile.
    pub(crate) async fn claim_round(
        &self,
        schedule: &Schedule,
        capture: CaptureId,
        now: i64,
        next: i64,
    ) -> Result<bool> {
        let mut transaction = self.begin().await?;
        let update = "UPDATE schedules SET due = $1 WHERE id = $2 AND due = $3 AND due < ends";
        let update = statement!(update, next, schedule.id, schedule.due);
        if update.execute(&mut transaction).await?.rows_affected() == 0 {
            return Ok(false);
        }
        let insert =
            "INSERT INTO rounds (schedule_id, created, capture_id, error) VALUES ($1, $2, $3, '')";
        statement!(insert, schedule.id, now, capture).execute(&mut transaction).await?;
        transaction.commit().await?;
        Ok(true)
    }

    pub(crate) async fn fail_round(
        &self,
        schedule: CaptureId,
        created: i64,
        error: &str,
    ) -> Result<()> {
        let update = "UPDATE rounds SET error = $1 WHERE schedule_id = $2 AND created = $3";
        self.write(statement!(update, error, schedule, created)).await
    }

    pub(crate) async fn stop_schedule(&self, id: CaptureId) -> Result<()> {
        self.write(statement!("UPDATE schedules SET due = ends WHERE id = $1", id)).await
    }

    /// A schedule's rounds after the first, oldest first.
    pub(crate) async fn rounds(&self, id: CaptureId) -> Result<Vec<StoredRound>> {
        let select = sqlx::query_as::<_, (i64, CaptureId, i64, String)>(
            "SELECT created, capture_id,
               (SELECT COUNT(*) FROM captures WHERE captures.id = rounds.capture_id), error
             FROM rounds WHERE schedule_id = $1 ORDER BY created",
        );
        let round = |(created, capture, found, error)| StoredRound {
            created,
            capture,
            has_capture: found > 0,
            error,
        };
        Ok(select.bind(id).fetch_all(&self.readers).await?.into_iter().map(round).collect())
    }

    /// Forgets the schedules that ended before then.
    pub(crate) async fn forget_schedules(&self, before: i64) -> Result<()> {
        for delete in [
            "DELETE FROM rounds WHERE schedule_id IN (SELECT id FROM schedules WHERE ends < $1)",
            "DELETE FROM schedules WHERE ends < $1",
        ] {
            self.write(statement!(delete, before)).await?;
        }
        Ok(())
    }
}
