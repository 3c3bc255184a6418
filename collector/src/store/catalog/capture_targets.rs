//! The targets of captures, whose states only move forward.

use std::collections::BTreeMap;

use pilotlight_proto::capture::Cause;
use pilotlight_proto::v1::capture_target::State;
use pilotlight_proto::v1::{Capture, CaptureTarget, OrderedTarget, Progress};
use prost::Message;
use sqlx::AssertSqlSafe;

use super::series_cache::json;
use super::{Catalog, decode, from_json, list};
use crate::store::{CaptureId, Result, TargetKey};

/// The condition on a target that has no outcome yet.
pub(super) const UNSETTLED: &str = "state < 4";
/// The condition on one whose result is still taken, if perhaps late.
const AWAITED: &str = "(state < 4 OR overdue = 1)";
const _: () = assert!(State::Done as i32 == 4, "the first settled state");

/// A running capture, with its unsettled targets by node.
#[derive(Debug, PartialEq)]
pub(crate) struct Work {
    pub(crate) id: CaptureId,
    pub(crate) capture: Capture,
    pub(crate) targets: BTreeMap<String, Vec<OrderedTarget>>,
}

/// Where a target's result is.
#[derive(Debug, Default)]
pub(in crate::store) struct StoredResult {
    /// The number of the upload that made its object.
    pub(in crate::store) upload: i64,
    /// The sizes of the object's pieces.
    pub(in crate::store) sizes: Vec<u64>,
}

impl Catalog {
    /// The targets of at least one capture, in order, by the capture's ID.
    pub(in crate::store) async fn capture_targets(
        &self,
        ids: &[CaptureId],
    ) -> Result<BTreeMap<CaptureId, Vec<CaptureTarget>>> {
        let sql = format!(
            "SELECT capture_id, state, overdue, started, detail FROM capture_targets
             WHERE capture_id IN ({}) ORDER BY capture_id, position",
            list(ids)
        );
        let rows: Vec<(CaptureId, i64, i64, i64, Vec<u8>)> = self.select(sql).await?;
        let mut targets = BTreeMap::<_, Vec<_>>::new();
        for (id, state, overdue, started, detail) in rows {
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
            targets.entry(id).or_default().push(target);
        }
        Ok(targets)
    }

    /// The running captures, oldest first.
    pub(crate) async fn work(&self) -> Result<Vec<Work>> {
        let select = sqlx::query_as(AssertSqlSafe(format!(
            "SELECT capture_id, position, node, container_id, state FROM capture_targets
             WHERE {UNSETTLED}"
        )));
        let mut rows: Vec<(CaptureId, i64, String, String, i64)> =
            select.fetch_all(&self.readers).await?;
        rows.sort_unstable();
        let mut work = Vec::new();
        for rows in rows.chunk_by(|a, b| a.0 == b.0) {
            let id = rows[0].0;
            // It may have finished and been deleted meanwhile.
            let Some(capture) = self.capture_without_targets(id).await? else { continue };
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

    /// Moves targets' states forward. Passes over what is not news, and what is another node's.
    pub(crate) async fn note_progress(&self, node: &str, progress: &[Progress]) -> Result<()> {
        let mut transaction = self.begin().await?;
        let mut steps: Vec<_> = progress.iter().filter(|step| !step.state().is_settled()).collect();
        // The order in which other statements lock these rows.
        steps.sort_by_key(|step| (&step.capture_id, step.target));
        for step in steps {
            let Some(id) = CaptureId::parse(&step.capture_id) else { continue };
            let update = "UPDATE capture_targets SET state = $1, started = $2
                          WHERE capture_id = $3 AND position = $4 AND node = $5 AND state < $1";
            let index = i64::from(step.target);
            statement!(update, step.state() as i64, step.started_unix_nanos, id, index, node)
                .execute(&mut transaction)
                .await?;
        }
        transaction.commit().await?;
        self.captures_changed.send_replace(());
        Ok(())
    }

    /// Fails a capture's unsettled targets, and says how many there were.
    pub(crate) async fn fail_overdue(&self, id: CaptureId) -> Result<u64> {
        let update = format!(
            "UPDATE capture_targets SET state = $1, overdue = 1 WHERE capture_id = $2 AND {UNSETTLED}"
        );
        let update = statement!(AssertSqlSafe(update), State::Failed as i64, id);
        Ok(update.execute(&self.writer).await?.rows_affected())
    }

    /// The target, if it is this node's and still lacks a result.
    pub(in crate::store) async fn awaited_target(
        &self,
        key: TargetKey,
        node: &str,
    ) -> Result<Option<CaptureTarget>> {
        let select = sqlx::query_as::<_, (i64, Vec<u8>)>(AssertSqlSafe(format!(
            "SELECT started, detail FROM capture_targets
             WHERE capture_id = $1 AND position = $2 AND node = $3 AND {AWAITED}"
        )));
        let select = select.bind(key.capture).bind(i64::from(key.index)).bind(node);
        let Some((started, detail)) = select.fetch_optional(&self.readers).await? else {
            return Ok(None);
        };
        Ok(Some(CaptureTarget { started_unix_nanos: started, ..decode(&detail)? }))
    }

    /// Takes no more late results for a capture.
    pub(in crate::store) async fn close_targets(&self, id: CaptureId) -> Result<()> {
        let update = "UPDATE capture_targets SET overdue = 0 WHERE capture_id = $1 AND overdue = 1";
        self.write(statement!(update, id)).await
    }

    /// Numbers a new upload of a target's result. `None` if the target is settled or deleted.
    pub(in crate::store) async fn begin_upload(&self, key: TargetKey) -> Result<Option<i64>> {
        let update = sqlx::query_scalar(AssertSqlSafe(format!(
            "UPDATE capture_targets SET uploads = uploads + 1
             WHERE capture_id = $1 AND position = $2 AND {AWAITED} RETURNING uploads - 1"
        )));
        let update = update.bind(key.capture).bind(i64::from(key.index));
        Ok(update.fetch_optional(&self.writer).await?)
    }

    /// Each of a capture's targets, with how many uploads it has begun.
    pub(in crate::store) async fn uploads(
        &self,
        capture: CaptureId,
    ) -> Result<Vec<(TargetKey, i64)>> {
        let select = sqlx::query_as::<_, (i64, i64)>(
            "SELECT position, uploads FROM capture_targets WHERE capture_id = $1",
        );
        let rows = select.bind(capture).fetch_all(&self.readers).await?;
        let target = |(index, uploads)| (TargetKey { capture, index: index as u32 }, uploads);
        Ok(rows.into_iter().map(target).collect())
    }

    /// Stores a target's outcome. False if another collector has settled or deleted the target.
    pub(in crate::store) async fn settle_target(
        &self,
        key: TargetKey,
        target: &CaptureTarget,
        result: &StoredResult,
        added_bytes: u64,
    ) -> Result<bool> {
        let mut transaction = self.begin().await?;
        let update = format!(
            "UPDATE capture_targets SET state = $3, overdue = 0, started = $4, detail = $5,
               pieces = $6, stored_upload = $7
             WHERE capture_id = $1 AND position = $2 AND {AWAITED}"
        );
        let update = statement!(AssertSqlSafe(update), key.capture, i64::from(key.index))
            .bind(i64::from(target.state))
            .bind(target.started_unix_nanos)
            .bind(target.encode_to_vec())
            .bind(json(&result.sizes))
            .bind(result.upload);
        if update.execute(&mut transaction).await?.rows_affected() == 0 {
            return Ok(false);
        }
        let update = "UPDATE captures SET footprint_bytes = footprint_bytes + $1 WHERE id = $2";
        statement!(update, added_bytes as i64, key.capture).execute(&mut transaction).await?;
        transaction.commit().await?;
        Ok(true)
    }

    /// Where a target's result is. It has no pieces if the target has no result, or is deleted.
    pub(in crate::store) async fn stored_result(&self, key: TargetKey) -> Result<StoredResult> {
        let select = sqlx::query_as::<_, (i64, String)>(
            "SELECT stored_upload, pieces FROM capture_targets
             WHERE capture_id = $1 AND position = $2",
        );
        let select = select.bind(key.capture).bind(i64::from(key.index));
        let Some((upload, sizes)) = select.fetch_optional(&self.readers).await? else {
            return Ok(StoredResult::default());
        };
        Ok(StoredResult { upload, sizes: from_json(&sizes)? })
    }
}
