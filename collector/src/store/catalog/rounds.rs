//! Captures that are repeated. Of several collectors, the one that moves `due` starts the round.

use pilotlight_proto::capture::ALL_NAMESPACES;
use pilotlight_proto::v1::StartRoundsRequest;
use pilotlight_proto::v1::start_rounds_request::Request;
use prost::Message;
use sqlx::AssertSqlSafe;

use super::capture_targets::UNSETTLED;
use super::{Catalog, decode};
use crate::rights::Namespaces;
use crate::store::{CaptureId, Result};

/// A capture that is repeated. It has the ID of its first round.
#[derive(Debug)]
pub(crate) struct Schedule {
    pub(crate) id: CaptureId,
    /// When its next round should start.
    pub(crate) due: i64,
    pub(crate) request: StartRoundsRequest,
    /// Who asked, as in [`Capture::user`](pilotlight_proto::v1::Capture::user).
    pub(crate) user: String,
}

impl Schedule {
    /// The one namespace that its request names.
    pub(crate) fn namespace(&self) -> Option<&str> {
        let capture = match self.request.request.as_ref()? {
            Request::Capture(capture) => capture,
            Request::GoCapture(go) if go.components.is_empty() => go.capture.as_ref()?,
            Request::GoCapture(_) => return None,
        };
        Some(capture.namespace.trim()).filter(|name| !["", ALL_NAMESPACES].contains(name))
    }
}

const SELECT_SCHEDULES: &str = "SELECT id, due, request, user_name FROM schedules";
type Row = (CaptureId, i64, Vec<u8>, String);

fn from_row((id, due, request, user): Row) -> Result<Schedule> {
    Ok(Schedule { id, due, request: decode(&request)?, user })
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
        Schedule { id, due, request, user }: &Schedule,
        ends: i64,
    ) -> Result<()> {
        let insert = "INSERT INTO schedules (id, due, ends, request, user_name)
                      VALUES ($1, $2, $3, $4, $5)";
        self.write(statement!(insert, id, due, ends, request.encode_to_vec(), user)).await
    }

    /// It is visible if its request keeps to a namespace that is.
    pub(crate) async fn find_schedule(
        &self,
        id: CaptureId,
        visible: &Namespaces,
    ) -> Result<Option<Schedule>> {
        let row =
            self.select::<Row>(format!("{SELECT_SCHEDULES} WHERE id = {}", id.0)).await?.pop();
        let schedule = row.map(from_row).transpose()?;
        Ok(schedule.filter(|schedule| visible.has(schedule.namespace().unwrap_or_default())))
    }

    pub(crate) async fn running_schedules(&self, now: i64) -> Result<i64> {
        let select =
            sqlx::query_scalar("SELECT COUNT(*) FROM schedules WHERE due < ends AND $1 < ends");
        Ok(select.bind(now).fetch_one(&self.readers).await?)
    }

    /// The schedules whose time has come, and whose rounds so far are finished.
    pub(crate) async fn due_schedules(&self, now: i64) -> Result<Vec<Schedule>> {
        let select = sqlx::query_as::<_, Row>(AssertSqlSafe(format!(
            "{SELECT_SCHEDULES} WHERE due <= $1 AND $1 < ends AND NOT EXISTS (
               SELECT 1 FROM capture_targets WHERE {UNSETTLED} AND (capture_id = schedules.id
                 OR capture_id IN (SELECT capture_id FROM rounds WHERE schedule_id = schedules.id)))"
        )));
        select.bind(now).fetch_all(&self.readers).await?.into_iter().map(from_row).collect()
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

    pub(crate) async fn stop_schedule(&self, Schedule { id, .. }: &Schedule) -> Result<()> {
        self.write(statement!("UPDATE schedules SET due = ends WHERE id = $1", id)).await
    }

    /// A schedule's rounds after the first, oldest first.
    pub(crate) async fn rounds(&self, Schedule { id, .. }: &Schedule) -> Result<Vec<StoredRound>> {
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
