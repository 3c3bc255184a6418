//! Captures that are repeated. Of several collectors, the one that moves `due` starts the round.

use pilotlight_proto::v1::StartRoundsRequest;
use prost::Message;

use super::{Catalog, decode};
use crate::store::{CaptureId, StoreError};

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
    ) -> Result<(), StoreError> {
        let insert =
            sqlx::query("INSERT INTO schedules (id, due, ends, request) VALUES ($1, $2, $3, $4)");
        let insert = insert.bind(id.0).bind(*due).bind(ends).bind(request.encode_to_vec());
        insert.execute(&self.writer).await?;
        Ok(())
    }

    pub(crate) async fn running_schedules(&self, now: i64) -> Result<i64, StoreError> {
        let select =
            sqlx::query_scalar("SELECT COUNT(*) FROM schedules WHERE due < ends AND $1 < ends");
        Ok(select.bind(now).fetch_one(&self.readers).await?)
    }

    /// Those whose time has come, and whose rounds so far are finished.
    pub(crate) async fn due_schedules(&self, now: i64) -> Result<Vec<Schedule>, StoreError> {
        let select = sqlx::query_as::<_, (i64, i64, Vec<u8>)>(
            "SELECT id, due, request FROM schedules WHERE due <= $1 AND $1 < ends AND NOT EXISTS (
               SELECT 1 FROM capture_targets WHERE state < 4 AND (capture_id = schedules.id
                 OR capture_id IN (SELECT capture_id FROM rounds WHERE schedule_id = schedules.id)))",
        );
        let rows = select.bind(now).fetch_all(&self.readers).await?;
        let schedule = |(id, due, request): (i64, i64, Vec<u8>)| {
            Ok(Schedule { id: CaptureId(id), due, request: decode(&request)? })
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
    ) -> Result<bool, StoreError> {
        let mut transaction = self.begin().await?;
        let update =
            sqlx::query("UPDATE schedules SET due = $1 WHERE id = $2 AND due = $3 AND due < ends");
        let update = update.bind(next).bind(schedule.id.0).bind(schedule.due);
        if update.execute(&mut *transaction).await?.rows_affected() == 0 {
            return Ok(false);
        }
        let insert = sqlx::query(
            "INSERT INTO rounds (schedule_id, created, capture_id, error) VALUES ($1, $2, $3, '')",
        );
        insert.bind(schedule.id.0).bind(now).bind(capture.0).execute(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(true)
    }

    pub(crate) async fn fail_round(
        &self,
        schedule: CaptureId,
        created: i64,
        error: &str,
    ) -> Result<(), StoreError> {
        let update =
            sqlx::query("UPDATE rounds SET error = $1 WHERE schedule_id = $2 AND created = $3");
        update.bind(error).bind(schedule.0).bind(created).execute(&self.writer).await?;
        Ok(())
    }

    pub(crate) async fn stop_schedule(&self, id: CaptureId) -> Result<(), StoreError> {
        let update = sqlx::query("UPDATE schedules SET due = ends WHERE id = $1");
        update.bind(id.0).execute(&self.writer).await?;
        Ok(())
    }

    /// Oldest first.
    pub(crate) async fn rounds(&self, id: CaptureId) -> Result<Vec<StoredRound>, StoreError> {
        let select = sqlx::query_as::<_, (i64, i64, i64, String)>(
            "SELECT created, capture_id,
               (SELECT COUNT(*) FROM captures WHERE captures.id = rounds.capture_id), error
             FROM rounds WHERE schedule_id = $1 ORDER BY created",
        );
        let round = |(created, capture, found, error): (i64, i64, i64, String)| StoredRound {
            created,
            capture: CaptureId(capture),
            has_capture: found > 0,
            error,
        };
        Ok(select.bind(id.0).fetch_all(&self.readers).await?.into_iter().map(round).collect())
    }

    /// Forgets the schedules that ended before then.
    pub(crate) async fn forget_schedules(&self, before: i64) -> Result<(), StoreError> {
        for delete in [
            "DELETE FROM rounds WHERE schedule_id IN (SELECT id FROM schedules WHERE ends < $1)",
            "DELETE FROM schedules WHERE ends < $1",
        ] {
            sqlx::query(delete).bind(before).execute(&self.writer).await?;
        }
        Ok(())
    }
}
