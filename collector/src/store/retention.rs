//! Keeps the store within its age and size, and reclaims what a crash left behind.

use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use jiff::Timestamp;

use super::catalog::nanos;
use super::{Store, StoreError};

/// Retention runs after commits, but no more often than this.
const MIN_PAUSE: Duration = Duration::from_secs(2);
const MAX_PAUSE: Duration = Duration::from_secs(60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);
/// A spool's mark outlives any resend, even if retention is raised later.
const MIN_MARK_AGE: Duration = Duration::from_secs(90 * 86_400);
const MAX_CAPTURES: u64 = 10_000;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Retention {
    pub(crate) age: Duration,
    pub(crate) bytes: u64,
}

impl Retention {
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
        loop {
            let started = Instant::now();
            let mut result = self.expire(retention, Timestamp::now()).await;
            // So a large catalog spends at most a hundredth of its time on this.
            let pause = (started.elapsed() * 100).clamp(MIN_PAUSE, MAX_PAUSE);
            if started >= next_sweep {
                next_sweep = started + SWEEP_INTERVAL;
                result = result.and(self.sweep(retention, Timestamp::now()).await);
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

    /// Deletes the oldest segments until the rest are young enough and small enough.
    async fn expire(&self, retention: Retention, now: Timestamp) -> Result<(), StoreError> {
        let cutoff = nanos(now.checked_sub(retention.age).unwrap_or(Timestamp::MIN));
        let captured = self.expire_captures(retention, cutoff).await?;
        let mut bytes = captured + self.catalog.footprint_bytes().await?;
        loop {
            self.metrics.store_bytes.set(bytes as i64);
            let mut doomed = Vec::new();
            let mut reasons = Vec::new();
            for segment in self.catalog.oldest_segments().await? {
                let too_old = segment.last_time < cutoff;
                if !too_old && bytes <= retention.bytes {
                    break;
                }
                bytes = bytes.saturating_sub(segment.footprint_bytes);
                reasons.push(if too_old { "age" } else { "size" });
                doomed.push(segment);
            }
            if doomed.is_empty() {
                return Ok(());
            }
            // Rows go first: a crash in between leaves an orphan, not a hole.
            self.catalog.delete_segments(&doomed).await?;
            for (segment, reason) in doomed.iter().zip(reasons) {
                self.segments.delete(segment.id).await?;
                self.metrics.deleted_segments(reason).inc();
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

    /// Deletes segments that the catalog does not list, and forgets senders that are long gone.
    async fn sweep(&self, retention: Retention, now: Timestamp) -> Result<(), StoreError> {
        let mut objects = pin!(self.segments.list().try_chunks(500).map_err(|error| error.1));
        while let Some(ids) = objects.try_next().await? {
            let _committing = self.committing.lock().await;
            for orphan in self.catalog.unlisted(ids).await? {
                self.segments.delete(orphan).await?;
                self.metrics.deleted_segments("orphan").inc();
            }
        }
        let before = now.checked_sub(retention.age.max(MIN_MARK_AGE)).unwrap_or(Timestamp::MIN);
        self.catalog.forget_spools(before).await?;
        self.catalog.forget_silent_agents(now).await
    }
}
