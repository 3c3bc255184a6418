//! Captures: adding, reading, cancelling and taking them out.

use std::ops::Range;

use pilotlight_proto::v1::capture_target::State;
use pilotlight_proto::v1::{Capture, CaptureTarget, TargetCounts, capture};
use prost::Message;
use sqlx::AssertSqlSafe;

use super::capture_targets::UNSETTLED;
use super::{Catalog, decode};
use crate::rights::Namespaces;
use crate::store::{CaptureId, Result};

/// What a row takes beside its protobuf message, with its index entries.
const ROW_BYTES: usize = 256;

const SELECT_ROWS: &str = "SELECT id, created, deadline, cancelled, fixed FROM captures";
type Row = (CaptureId, i64, i64, i64, Vec<u8>);

fn from_row((id, created, deadline, cancelled, fixed): Row) -> sqlx::Result<Capture> {
    Ok(Capture {
        id: id.to_string(),
        created_unix_nanos: created,
        deadline_unix_nanos: deadline,
        cancelled: cancelled != 0,
        ..decode(&fixed)?
    })
}

/// The condition on a row of `captures` that some of its targets have no outcome yet.
fn is_running() -> String {
    format!("id IN (SELECT capture_id FROM capture_targets WHERE {UNSETTLED})")
}

/// Gives a capture its targets, and what follows from their states.
fn with_targets(mut capture: Capture, targets: Vec<CaptureTarget>) -> Capture {
    let count = |state| targets.iter().filter(|target| target.state() == state).count() as u32;
    let counts = TargetCounts {
        total: targets.len() as u32,
        done: count(State::Done),
        partial: count(State::Partial),
        failed: count(State::Failed),
    };
    let finished = counts.done + counts.partial + counts.failed == counts.total;
    capture.set_state(if finished { capture::State::Finished } else { capture::State::Running });
    Capture { counts: Some(counts), targets, ..capture }
}

/// A capture is visible if all of its targets are.
fn seen_in(visible: &Namespaces, mut capture: Capture) -> Option<Capture> {
    if visible.is_all() {
        return Some(capture);
    }
    // The API server's Service is in `default`, but its profiles are the whole cluster's.
    let is_api_server =
        |target: &CaptureTarget| target.namespace == "default" && target.pod == "kubernetes";
    let is_visible =
        |target: &CaptureTarget| !is_api_server(target) && visible.has(&target.namespace);
    if capture.targets.is_empty() || !capture.targets.iter().all(is_visible) {
        return None;
    }
    // A request that reached further may name pods elsewhere, which gave it no target.
    if let Some(asked) = capture.request.as_mut().filter(|asked| !visible.has(&asked.namespace)) {
        asked.pods.retain(|pod| capture.targets.iter().any(|target| target.pod == *pod));
        capture.warnings.clear();
    }
    Some(capture)
}

impl Catalog {
    /// Gives the capture as [`Self::capture`] would, or `None` if `max_running` others are running.
    pub(crate) async fn add_capture(
        &self,
        id: CaptureId,
        mut capture: Capture,
        max_running: i64,
    ) -> Result<Option<Capture>> {
        let mut transaction = self.begin().await?;
        // This changes nothing, but locks a row that all collectors share, so they count in turn.
        sqlx::query("UPDATE store_identity SET paired = paired").execute(&mut transaction).await?;
        let count =
            format!("SELECT COUNT(DISTINCT capture_id) FROM capture_targets WHERE {UNSETTLED}");
        let count = sqlx::query_scalar::<_, i64>(AssertSqlSafe(count));
        if count.fetch_one(&mut transaction).await? >= max_running {
            return Ok(None);
        }
        let footprint = capture.encoded_len() + ROW_BYTES * (1 + capture.targets.len());
        let targets = std::mem::take(&mut capture.targets);
        let insert = "INSERT INTO captures
              (id, created, deadline, cancelled, footprint_bytes, fixed)
            VALUES ($1, $2, $3, 0, $4, $5)";
        let Capture { created_unix_nanos: created, deadline_unix_nanos: deadline, .. } = capture;
        statement!(insert, id, created, deadline, footprint as i64, capture.encode_to_vec())
            .execute(&mut transaction)
            .await?;
        for target @ CaptureTarget { index, node, container_id, state, .. } in &targets {
            let insert = "INSERT INTO capture_targets
                  (capture_id, position, node, container_id, state, overdue, started, detail, pieces)
                VALUES ($1, $2, $3, $4, $5, 0, 0, $6, '[]')";
            let insert = statement!(insert, id, i64::from(*index), node, container_id);
            let insert = insert.bind(i64::from(*state)).bind(target.encode_to_vec());
            insert.execute(&mut transaction).await?;
        }
        transaction.commit().await?;
        Ok(Some(with_targets(Capture { id: id.to_string(), ..capture }, targets)))
    }

    pub(crate) async fn capture(
        &self,
        id: CaptureId,
        visible: &Namespaces,
    ) -> Result<Option<Capture>> {
        // In this order, a capture that is deleted meanwhile is not seen without its targets.
        let targets = self.capture_targets(&[id]).await?.remove(&id).unwrap_or_default();
        let capture = self.capture_without_targets(id).await?;
        Ok(capture.and_then(|capture| seen_in(visible, with_targets(capture, targets))))
    }

    pub(super) async fn capture_without_targets(&self, id: CaptureId) -> Result<Option<Capture>> {
        let select = sqlx::query_as(AssertSqlSafe(format!("{SELECT_ROWS} WHERE id = $1")));
        Ok(select.bind(id).fetch_optional(&self.readers).await?.map(from_row).transpose()?)
    }

    /// The captures that were created in a range of Unix nanoseconds, newest first.
    pub(crate) async fn captures(
        &self,
        mut before: Option<CaptureId>,
        created: &Range<i64>,
        limit: u32,
        visible: &Namespaces,
    ) -> Result<Vec<Capture>> {
        let mut found = Vec::new();
        loop {
            let page = self.page_of_captures(before, created, limit).await?;
            let is_last = page.len() < limit as usize;
            before = page.last().and_then(|last| CaptureId::parse(&last.id));
            found.extend(page.into_iter().filter_map(|capture| seen_in(visible, capture)));
            if is_last || found.len() >= limit as usize {
                found.truncate(limit as usize);
                return Ok(found);
            }
        }
    }

    async fn page_of_captures(
        &self,
        before: Option<CaptureId>,
        created: &Range<i64>,
        limit: u32,
    ) -> Result<Vec<Capture>> {
        let select = sqlx::query_as::<_, Row>(AssertSqlSafe(format!(
            "{SELECT_ROWS} WHERE id < $1 AND created >= $2 AND created < $3 ORDER BY id DESC LIMIT $4"
        )));
        let select = select.bind(before.map_or(i64::MAX, |id| id.0));
        let select = select.bind(created.start).bind(created.end).bind(i64::from(limit));
        let rows = select.fetch_all(&self.readers).await?;
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let ids: Vec<_> = rows.iter().map(|row| row.0).collect();
        let mut targets = self.capture_targets(&ids).await?;
        let whole = |row: Row| {
            let own = targets.remove(&row.0).unwrap_or_default();
            Ok(with_targets(from_row(row)?, own))
        };
        rows.into_iter().map(whole).collect()
    }

    /// Marks a running capture as cancelled, and brings its deadline forward to `deadline`.
    pub(crate) async fn cancel_capture(&self, id: CaptureId, deadline: i64) -> Result<()> {
        let update = format!(
            "UPDATE captures
             SET cancelled = 1, deadline = CASE WHEN deadline < $2 THEN deadline ELSE $2 END
             WHERE id = $1 AND {}",
            is_running()
        );
        self.write(statement!(AssertSqlSafe(update), id, deadline)).await
    }

    /// Gives every running capture at least until `deadline`.
    pub(crate) async fn extend_deadlines(&self, deadline: i64) -> Result<()> {
        let sql =
            format!("UPDATE captures SET deadline = $1 WHERE deadline < $1 AND {}", is_running());
        self.write(statement!(AssertSqlSafe(sql), deadline)).await
    }

    /// How many captures there are, and their size.
    pub(in crate::store) async fn capture_totals(&self) -> Result<(u64, u64)> {
        let select = sqlx::query_as::<_, (i64, i64)>(
            "SELECT COUNT(*), CAST(COALESCE(SUM(footprint_bytes), 0) AS BIGINT) FROM captures",
        );
        let (count, bytes) = select.fetch_one(&self.readers).await?;
        Ok((count as u64, bytes as u64))
    }

    /// The size of this capture and of those that are running, for which no others can make room.
    pub(in crate::store) async fn pinned_bytes(&self, id: CaptureId) -> Result<u64> {
        let select = sqlx::query_scalar::<_, i64>(AssertSqlSafe(format!(
            "SELECT CAST(COALESCE(SUM(footprint_bytes), 0) AS BIGINT) FROM captures WHERE id = $1 OR {}",
            is_running()
        )));
        Ok(select.bind(id).fetch_one(&self.readers).await? as u64)
    }

    /// The ID of the oldest capture that is not running, and when it was created.
    pub(in crate::store) async fn oldest_finished_capture(
        &self,
    ) -> Result<Option<(CaptureId, i64)>> {
        let sql = format!(
            "SELECT id, created FROM captures WHERE NOT {} ORDER BY id LIMIT 1",
            is_running()
        );
        Ok(sqlx::query_as(AssertSqlSafe(sql)).fetch_optional(&self.readers).await?)
    }

    pub(in crate::store) async fn delete_capture(&self, id: CaptureId) -> Result<()> {
        let mut transaction = self.begin().await?;
        for delete in [
            "DELETE FROM capture_targets WHERE capture_id = $1",
            "DELETE FROM captures WHERE id = $1",
        ] {
            statement!(delete, id).execute(&mut transaction).await?;
        }
        Ok(transaction.commit().await?)
    }
}
