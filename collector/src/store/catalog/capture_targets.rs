//! The targets of captures, whose states only move forward.

use std::collections::BTreeMap;

use pilotlight_proto::capture::Cause;
use pilotlight_proto::v1::capture_target::State;
use pilotlight_proto::v1::{Capture, CaptureTarget, OrderedTarget, Progress};
use prost::Message;

use super::captures::{Row, from_row};
use super::{Catalog, decode};
use crate::store::{CaptureId, StoreError, TargetKey};

/// A running capture, with its unsettled targets by node.
#[derive(Debug, PartialEq)]
pub(crate) struct Work {
    pub(crate) id: CaptureId,
    pub(crate) capture: Capture,
    pub(crate) targets: BTreeMap<String, Vec<OrderedTarget>>,
}

impl Catalog {
    pub(in crate::store) async fn capture_targets(
        &self,
        id: CaptureId,
    ) -> Result<Vec<CaptureTarget>, StoreError> {
        let select = sqlx::query_as::<_, (i64, i64, i64, Vec<u8>)>(
            "SELECT state, overdue, started, detail FROM capture_targets WHERE capture_id = $1
             ORDER BY position",
        );
        let mut targets = Vec::new();
        for (state, overdue, started, detail) in select.bind(id.0).fetch_all(&self.readers).await? {
            let mut target: CaptureTarget = decode(&detail)?;
            (target.state, target.started_unix_nanos) = (state as i32, started);
            if overdue != 0 {
                let what = if started == 0 { "never began" } else { "sent no result in time" };
                target.cause = Cause::Deadline.name().into();
                target.message = format!(
                    "the agent on {} {what} (check that it runs and can reach the collector)",
                    target.node
                );
            }
            targets.push(target);
        }
        Ok(targets)
    }

    /// Oldest first.
    pub(crate) async fn work(&self) -> Result<Vec<Work>, StoreError> {
        let select = sqlx::query_as::<_, (i64, i64, String, String, i64)>(
            "SELECT capture_id, position, node, container_id, state FROM capture_targets
             WHERE state < 4",
        );
        let mut rows = select.fetch_all(&self.readers).await?;
        rows.sort_unstable();
        let mut work = Vec::new();
        for rows in rows.chunk_by(|a, b| a.0 == b.0) {
            let id = CaptureId(rows[0].0);
            let select = sqlx::query_as::<_, Row>(
                "SELECT id, created, deadline, cancelled, fixed FROM captures WHERE id = $1",
            );
            // It may have finished and been deleted meanwhile.
            let Some(row) = select.bind(id.0).fetch_optional(&self.readers).await? else {
                continue;
            };
            let capture = from_row(row)?;
            let mut targets = BTreeMap::<_, Vec<_>>::new();
            for (_, position, node, container_id, state) in rows.iter().cloned() {
                let begun = state != State::Pending as i64;
                let target = OrderedTarget { index: position as u32, container_id, begun };
                targets.entry(node).or_default().push(target);
            }
            work.push(Work { id, capture, targets });
        }
        Ok(work)
    }

    /// Passes over what is not news, and what is another node's.
    pub(crate) async fn note_progress(
        &self,
        node: &str,
        progress: &[Progress],
    ) -> Result<(), StoreError> {
        let mut transaction = self.begin().await?;
        let mut steps: Vec<_> = progress.iter().filter(|step| !step.state().is_settled()).collect();
        // The order in which other statements lock these rows.
        steps.sort_by_key(|step| (&step.capture_id, step.target));
        for step in steps {
            let Some(id) = CaptureId::parse(&step.capture_id) else { continue };
            sqlx::query(
                "UPDATE capture_targets SET state = $1, started = $2
                 WHERE capture_id = $3 AND position = $4 AND node = $5 AND state < $1",
            )
            .bind(step.state() as i64)
            .bind(step.started_unix_nanos)
            .bind(id.0)
            .bind(i64::from(step.target))
            .bind(node)
            .execute(&mut *transaction)
            .await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Fails a capture's unsettled targets, and says how many there were.
    pub(crate) async fn fail_overdue(&self, id: CaptureId) -> Result<u64, StoreError> {
        let update = sqlx::query(
            "UPDATE capture_targets SET state = $1, overdue = 1 WHERE capture_id = $2 AND state < 4",
        );
        let update = update.bind(State::Failed as i64).bind(id.0);
        Ok(update.execute(&self.writer).await?.rows_affected())
    }

    /// The target, if it is this node's and still lacks a result.
    pub(in crate::store) async fn awaited_target(
        &self,
        key: TargetKey,
        node: &str,
    ) -> Result<Option<CaptureTarget>, StoreError> {
        let select = sqlx::query_as::<_, (i64, Vec<u8>)>(
            "SELECT started, detail FROM capture_targets
             WHERE capture_id = $1 AND position = $2 AND node = $3 AND (state < 4 OR overdue = 1)",
        );
        let select = select.bind(key.capture.0).bind(i64::from(key.index)).bind(node);
        let Some((started, detail)) = select.fetch_optional(&self.readers).await? else {
            return Ok(None);
        };
        Ok(Some(CaptureTarget { started_unix_nanos: started, ..decode(&detail)? }))
    }

    /// Takes no more late results for a capture. It waits for one that is being stored.
    pub(in crate::store) async fn close_targets(&self, id: CaptureId) -> Result<(), StoreError> {
        let update = "UPDATE capture_targets SET overdue = 0 WHERE capture_id = $1 AND overdue = 1";
        sqlx::query(update).bind(id.0).execute(&self.writer).await?;
        Ok(())
    }

    /// False if another collector has settled or deleted the target. `write` runs only otherwise,
    /// and while the row is locked, so the row describes the object that it writes.
    pub(in crate::store) async fn settle_target(
        &self,
        key: TargetKey,
        target: &CaptureTarget,
        pieces: &[u64],
        added_bytes: u64,
        write: impl Future<Output = Result<(), StoreError>>,
    ) -> Result<bool, StoreError> {
        let mut transaction = self.begin().await?;
        let updated = sqlx::query(
            "UPDATE capture_targets SET state = $1, overdue = 0, started = $2, detail = $3, pieces = $4
             WHERE capture_id = $5 AND position = $6 AND (state < 4 OR overdue = 1)",
        )
        .bind(i64::from(target.state))
        .bind(target.started_unix_nanos)
        .bind(target.encode_to_vec())
        .bind(serde_json::Value::from(pieces).to_string())
        .bind(key.capture.0)
        .bind(i64::from(key.index))
        .execute(&mut *transaction)
        .await?;
        if updated.rows_affected() == 0 {
            return Ok(false);
        }
        write.await?;
        sqlx::query("UPDATE captures SET footprint_bytes = footprint_bytes + $1 WHERE id = $2")
            .bind(added_bytes as i64)
            .bind(key.capture.0)
            .execute(&mut *transaction)
            .await?;
        transaction.commit().await?;
        Ok(true)
    }

    pub(in crate::store) async fn pieces(&self, key: TargetKey) -> Result<Vec<u64>, StoreError> {
        let select = sqlx::query_scalar::<_, String>(
            "SELECT pieces FROM capture_targets WHERE capture_id = $1 AND position = $2",
        );
        let select = select.bind(key.capture.0).bind(i64::from(key.index));
        let json = select.fetch_optional(&self.readers).await?;
        Ok(serde_json::from_str(json.as_deref().unwrap_or("[]")).map_err(sqlx::Error::decode)?)
    }
}
