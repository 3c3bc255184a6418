//! Keeps the store within its age and size.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::catalog::{Change, nanos};
use super::{Store, StoreError};

/// Retention runs after commits, but no more often than this.
const MIN_PAUSE: Duration = Duration::from_secs(2);
const MAX_PAUSE: Duration = Duration::from_secs(60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);
/// A spool's mark outlives any resend, even if retention is raised later.
const MIN_MARK_AGE: Duration = Duration::from_secs(90 * 86_400);
/// Each push has a mark of its own, so these last only as long as a sender goes on retrying.
const PUSH_MARK_AGE: Duration = Duration::from_secs(3600);
const MAX_CAPTURES: u64 = 10_000;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Retention {
    pub(crate) age: Duration,
    pub(crate) capture_age: Duration,
    pub(crate) bytes: u64,
}

impl Retention {
    pub(crate) const fn new(age: Duration, bytes: u64) -> Self {
        Self { age, capture_age: age, bytes }
    }

    /// The part of `bytes` that captures may take.
    pub(crate) fn capture_bytes(self) -> u64 {
        self.bytes / 4
    }
}

impl Store {
    /// Runs for as long as it is polled.
    pub(crate) async fn keep_within(&self, retention: Retention) {
        let mut next_sweep = Instant::now();
        let mut failing = false;
        let mut alone_since = self.sole.then_some(self.opened);
        loop {
            let started = Instant::now();
            let mut result = self.expire(retention, Timestamp::now()).await;
            // So a large catalog spends at most a hundredth of its time on this.
            let pause = (started.elapsed() * 100).clamp(MIN_PAUSE, MAX_PAUSE);
            if started >= next_sweep {
                next_sweep = started + SWEEP_INTERVAL;
                let swept = self.sweep(retention, alone_since.take(), Timestamp::now()).await;
                result = result.and(swept);
            }
            if let (Err(error), false) = (&result, failing) {
                tracing::warn!("cannot delete old data: {error}");
            }
            failing = result.is_err();
            self.metrics.retention_failures.inc_by(failing.into());
            tokio::time::sleep(pause).await;
            _ = tokio::time::timeout(MAX_PAUSE - pause, self.grown.notified()).await;
        }
    }

    /// Unlists the oldest blocks and segments until the rest are young enough and small enough.
    pub(super) async fn expire(
        &self,
        retention: Retention,
        now: Timestamp,
    ) -> Result<(), StoreError> {
        let ago = |age: Duration| nanos(now.checked_sub(age).unwrap_or(Timestamp::MIN));
        let cutoff = ago(retention.age);
        let captured = self.expire_captures(retention, ago(retention.capture_age)).await?;
        loop {
            let mut bytes = captured + self.catalog.footprint_bytes().await?;
            self.metrics.store_bytes.set(bytes as i64);
            let (mut change, mut reasons) = (Change::default(), Vec::new());
            for oldest in self.catalog.oldest().await? {
                let too_old = oldest.last_time < cutoff;
                if !too_old && bytes <= retention.bytes {
                    break;
                }
                // A dictionary goes with its last block, so one that stayed open would never go.
                change.close_dictionaries |= !too_old;
                bytes = bytes.saturating_sub(oldest.bytes);
                reasons.push(if too_old { "age" } else { "size" });
                match oldest.block {
                    Some(block) => change.old_blocks.push(block),
                    None => change.old_segments.push(oldest.object),
                }
            }
            if reasons.is_empty() {
                return Ok(());
            }
            if self.catalog.apply(&change, now).await? {
                reasons.into_iter().for_each(|why| _ = self.metrics.deleted_segments(why).inc());
            }
        }
    }

    /// Deletes the oldest finished captures in the same way, and gives the size of the rest.
    async fn expire_captures(&self, retention: Retention, cutoff: i64) -> Result<u64, StoreError> {
        loop {
            let (count, bytes) = self.catalog.capture_totals().await?;
            let too_much = count > MAX_CAPTURES || bytes > retention.capture_bytes();
            match self.catalog.oldest_finished_capture().await? {
                Some((id, created)) if too_much || created < cutoff => {
                    self.delete_capture(id).await?;
                }
                _ => return Ok(bytes),
            }
        }
    }

    /// Deletes orphans, and forgets series, rollouts and senders that are long gone.
    pub(super) async fn sweep(
        &self,
        retention: Retention,
        alone_since: Option<Timestamp>,
        now: Timestamp,
    ) -> Result<(), StoreError> {
        self.delete_orphans(alone_since, now).await?;
        self.catalog.forget_series(now).await?;
        let horizon = now.checked_sub(retention.age).unwrap_or(Timestamp::MIN);
        self.catalog.forget_rollouts(nanos(horizon)).await?;
        let before = now.checked_sub(retention.age.max(MIN_MARK_AGE)).unwrap_or(Timestamp::MIN);
        self.catalog.forget_spools(before, now - PUSH_MARK_AGE).await?;
        self.catalog.forget_silent_agents(now).await
    }
}
