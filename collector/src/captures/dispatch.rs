//! Reads the running captures for all of the agents' streams at once, and keeps the deadlines.

use std::time::Duration;

use jiff::Timestamp;
use pilotlight_proto::v1::Order;
use tokio::time::Instant;

use super::{Captures, GRACE};
use crate::jobs::Failing;
use crate::store::{StoreError, Work, nanos};

const POLL: Duration = Duration::from_secs(1);

impl Captures {
    /// Runs for as long as it is polled.
    pub(crate) async fn dispatch(&self) {
        let mut changed = self.changed.subscribe();
        let mut away = true;
        let mut failing = Failing::default();
        loop {
            let outcome = async {
                // Agents could not deliver while the collector or its catalog was away.
                if std::mem::take(&mut away) {
                    self.store.catalog.extend_deadlines(nanos(Timestamp::now() + GRACE)).await?;
                }
                self.publish_work().await
            };
            let outcome = outcome.await;
            if let Some(Err(error)) = failing.change(&outcome) {
                tracing::warn!("cannot follow the captures: {error}");
            }
            away = outcome.as_ref().is_err_and(StoreError::is_outage);
            _ = tokio::time::timeout(outcome.unwrap_or(POLL), changed.changed()).await;
        }
    }

    /// Gives the streams the running captures, fails the overdue ones, and says when to look again.
    async fn publish_work(&self) -> Result<Duration, StoreError> {
        let began = Instant::now();
        let work = self.store.catalog.work().await?;
        let now = nanos(Timestamp::now());
        let (overdue, work): (Vec<_>, Vec<_>) =
            work.into_iter().partition(|work| work.capture.deadline_unix_nanos <= now);
        let waits = work.iter().map(|work| work.capture.deadline_unix_nanos.abs_diff(now));
        let pause = waits.map(Duration::from_nanos).fold(POLL, Duration::min);
        let work = Some(work);
        self.work.send_if_modified(|known| std::mem::replace(known, work) != *known);
        self.work_read_at.send_replace(began);
        for Work { id, .. } in overdue {
            let targets = self.store.catalog.fail_overdue(id).await?;
            self.metrics.capture_targets.of("failed").inc_by(targets);
            self.changed.send_replace(());
            tracing::warn!(%id, targets, "a capture's deadline has passed (check its agents)");
        }
        Ok(pause)
    }
}

/// A node's part of the work, as of `now`.
pub(super) fn orders_for(node: &str, work: &[Work], now: Timestamp) -> Vec<Order> {
    let order = |Work { capture, targets, .. }: &Work| {
        let targets = targets.get(node)?;
        let request = capture.request.as_ref()?;
        Some(Order {
            capture_id: capture.id.clone(),
            events: request.events.clone(),
            engine: request.engine.clone(),
            frequency: request.frequency,
            budget_percent: request.budget_percent,
            duration_nanos: capture.sampling_nanos(),
            last_nanos: capture.last_nanos,
            ago_nanos: capture.ago_nanos,
            age_nanos: (nanos(now) - capture.created_unix_nanos).try_into().unwrap_or(0),
            cancelled: capture.cancelled,
            targets: targets.clone(),
        })
    };
    work.iter().filter_map(order).collect()
}
