//! Deletes what is past the store's bounds, and logs why.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use jiff::Timestamp;
use pilotlight_compact::{HOUR, Index, Outline, Tier};
use pilotlight_profile::time::timestamp;

use super::catalog::{BlockRow, BoundName, Change, Oldest, nanos};
use super::{PartitionId, ReadError, Result, Retention, SeriesId, Store, ago, volume};
use crate::jobs::Failing;

/// Retention runs after commits, but no more often than this.
const MIN_PAUSE: Duration = Duration::from_secs(2);
const MAX_PAUSE: Duration = Duration::from_secs(60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);
/// How often the store notes that it is in use.
const NOTE_INTERVAL: Duration = Duration::from_secs(60);
/// A spool's mark outlives any resend, even if retention is raised later.
const MIN_MARK_AGE: Duration = Duration::from_secs(90 * 86_400);
/// Each push has a mark of its own, so these last only as long as a sender goes on retrying.
const PUSH_MARK_AGE: Duration = Duration::from_secs(3600);
const MAX_CAPTURES: u64 = 10_000;
/// No batch is taken from this far ahead, so such data was stored under a wrong clock.
const FAR_AHEAD: i64 = 48 * HOUR;
const PARTITIONS_AT_ONCE: usize = 500;

/// What counts towards the size, in bytes.
#[derive(Clone, Copy, Debug)]
struct Usage {
    captures: u64,
    debug_files: u64,
    /// Segments, blocks and dictionaries.
    data: u64,
    series: u64,
}

impl Usage {
    fn total(self) -> u64 {
        self.captures + self.debug_files + self.data + self.series
    }

    /// How many of the first to delete next: those that would free half of the excess, if series
    /// went in proportion. Measuring again after each half corrects that guess in time.
    fn to_delete(self, oldest: &[Oldest], bound: u64) -> usize {
        let share = self.data as f64 / (self.data + self.series).max(1) as f64;
        let mut left = (self.total().saturating_sub(bound) as f64 * share / 2.0) as u64;
        let fitting = oldest.iter().take_while(|oldest| {
            let fits = oldest.bytes <= left;
            left = left.saturating_sub(oldest.bytes);
            fits
        });
        fitting.count().max(1)
    }
}

impl Store {
    /// Runs for as long as it is polled.
    pub(crate) async fn keep_within_bounds(&self) {
        let (mut next_sweep, mut next_note) = (Instant::now(), Instant::now());
        let mut failing = Failing::default();
        let mut alone_since = self.sole.then_some(self.opened);
        loop {
            let mut result = Ok(());
            if Instant::now() >= next_sweep {
                next_sweep = Instant::now() + SWEEP_INTERVAL;
                let now = Timestamp::now();
                if alone_since.is_none() {
                    self.warn_of_undecided_bounds();
                }
                result = self.sweep(self.retention(), alone_since.take(), now).await;
            }
            let started = Instant::now();
            let enforced = self.enforce_bounds().await;
            // So a large catalog spends a hundredth of its time on this, or a tenth at its bound.
            let factor = if matches!(enforced, Ok(true)) { 10 } else { 100 };
            let pause = (started.elapsed() * factor).clamp(MIN_PAUSE, MAX_PAUSE);
            result = result.and(enforced.map(drop));
            if Instant::now() >= next_note {
                next_note = Instant::now() + NOTE_INTERVAL;
                result = result.and(self.save_clock().await).and(self.advance_generation().await);
            }
            if let Some(Err(error)) = failing.change(&result) {
                tracing::warn!("cannot delete old data: {error}");
            }
            self.metrics.retention_failures.inc_by(result.is_err().into());
            tokio::time::sleep(pause).await;
            _ = tokio::time::timeout(MAX_PAUSE - pause, self.grown.notified()).await;
        }
    }

    /// One pass of retention. Says whether any profiles were deleted.
    async fn enforce_bounds(&self) -> Result<bool> {
        let now = Timestamp::now();
        let usage = self.usage(now).await?;
        self.refresh_bounds(usage.total()).await?;
        let expired = self.expire_from(usage, self.retention(), now).await;
        if let Some(directory) = self.disk.data_dir.clone() {
            let failed = expired.is_err();
            let dictionary_bytes = self.catalog.largest_dictionary_bytes().await?;
            // The reserve is a precaution, and is tried again at the next pass.
            _ = tokio::task::spawn_blocking(move || match failed {
                true => _ = volume::release_reserve_if_full(&directory, dictionary_bytes),
                false => _ = volume::keep_reserve(&directory, usage.total(), dictionary_bytes),
            })
            .await;
        }
        if matches!(expired, Ok(true)) {
            self.catalog.shrink().await?;
        }
        expired
    }

    /// Gets within the bounds on a volume with room for only a few transactions, by deleting the
    /// objects that those have unlisted before it tries more.
    pub(super) async fn make_room(&self) -> Result<()> {
        loop {
            let now = Timestamp::now();
            let before = self.held_bytes(now).await?;
            let expired = self.expire(self.retention(), now).await;
            self.delete_garbage(now).await?;
            if expired.is_ok() || self.held_bytes(now).await? >= before {
                return expired.and(self.catalog.shrink().await);
            }
        }
    }

    /// What counts towards the size.
    pub(super) async fn held_bytes(&self, now: Timestamp) -> Result<u64> {
        Ok(self.usage(now).await?.total())
    }

    async fn usage(&self, now: Timestamp) -> Result<Usage> {
        Ok(Usage {
            captures: self.catalog.capture_totals().await?.1,
            debug_files: self.catalog.debug_file_totals().await?.1,
            data: self.catalog.footprint_bytes().await?,
            series: self.catalog.series_bytes(now).await?,
        })
    }

    /// Unlists the oldest blocks and segments until the rest are young enough and small enough.
    pub(super) async fn expire(&self, retention: Retention, now: Timestamp) -> Result<()> {
        self.expire_from(self.usage(now).await?, retention, now).await.map(drop)
    }

    /// The same, from a measurement. Says whether there were any.
    async fn expire_from(
        &self,
        mut usage: Usage,
        retention: Retention,
        now: Timestamp,
    ) -> Result<bool> {
        let cutoff = nanos(ago(now, retention.age));
        usage.captures = self.expire_captures(retention, now).await?;
        if usage.debug_files > 0 {
            usage.debug_files = self.expire_debug_files(retention, now).await?;
        }
        // The first transactions are the smallest, as a full volume has room for no others.
        let mut most = 1usize;
        loop {
            let mut failure = None;
            if usage.total() > retention.bytes {
                let unfreed = self.prune_dictionaries(nanos(now)).await?;
                usage.data = self.catalog.footprint_bytes().await?.saturating_sub(unfreed.bytes);
                failure = unfreed.failure;
            }
            self.metrics.store_bytes.set(usage.total() as i64);
            let mut oldest = self.catalog.oldest(i64::MIN).await?;
            let (bound, count) = match oldest.partition_point(|oldest| oldest.last_time < cutoff) {
                0 if usage.total() <= retention.bytes || oldest.is_empty() => {
                    return failure.map_or(Ok(most > 1), Err);
                }
                0 => {
                    oldest = self.farthest_from_now(oldest, nanos(now)).await?;
                    (BoundName::Size, usage.to_delete(&oldest, retention.bytes))
                }
                too_old => (BoundName::Age, too_old),
            };
            oldest.truncate(count.min(most));
            most = most.saturating_mul(2);
            let freed = self.delete_profiles(&oldest, bound, usage, now).await?;
            usage.series = usage.series.saturating_sub(freed);
            usage.data = self.catalog.footprint_bytes().await?;
        }
    }

    /// Data that a wrong clock has put years ahead must not crowd out all the rest.
    async fn farthest_from_now(&self, oldest: Vec<Oldest>, now: i64) -> Result<Vec<Oldest>> {
        let age = oldest.first().map_or(0, |oldest| now.saturating_sub(oldest.last_time));
        let ahead = self.catalog.oldest(now.saturating_add(age.max(FAR_AHEAD))).await?;
        Ok(if ahead.is_empty() { oldest } else { ahead })
    }

    /// Unlists some data, and deletes the series that have no other data. Gives the size of those.
    async fn delete_profiles(
        &self,
        doomed: &[Oldest],
        bound: BoundName,
        usage: Usage,
        now: Timestamp,
    ) -> Result<u64> {
        let for_size = bound == BoundName::Size;
        let mut change = Change::default();
        let (mut until, mut recorded_until) = (i64::MIN, i64::MIN);
        for oldest in doomed {
            let tier = oldest.block.map_or(Tier::Recent, |block| block.tier);
            until = until.max(oldest.last_time);
            recorded_until = recorded_until.max(oldest.last_time + tier.resolution() / 2);
            match oldest.block {
                Some(block) => change.old_blocks.push(block),
                None => change.old_segments.push(oldest.object),
            }
        }
        let mut partitions =
            BTreeSet::from_iter(self.catalog.partitions_in(&change.old_segments).await?);
        partitions.extend(change.old_blocks.iter().map(|block| block.partition));
        // Data from the future says nothing of what is left of the past.
        if until < nanos(now).saturating_add(FAR_AHEAD) {
            self.catalog.note_deletion(until.min(nanos(now)), bound).await?;
            self.catalog.forget_recordings(recorded_until).await?;
        }
        if !self.catalog.apply(&change, now).await? {
            return Ok(0);
        }
        if for_size {
            let shared = |block: &BlockRow| Some((block.partition, block.dictionary?));
            self.overgrown.lock().extend(change.old_blocks.iter().filter_map(shared));
        }
        let reason = if for_size { "size" } else { "age" };
        self.metrics.deleted_segments.of(reason).inc_by(doomed.len() as u64);
        tracing::info!(
            reason,
            blocks = doomed.len(),
            "deleted about {} of profiles from up to {:.0}, to keep within --{bound}{}",
            ByteSize(doomed.iter().map(|oldest| oldest.bytes).sum()),
            timestamp(until),
            if for_size && self.follows_volume() { " auto, which follows the volume" } else { "" }
        );
        // Indexes are worth reading only where series are much of what is too large.
        let read_indexes = for_size && usage.series > usage.total() / 10;
        let mut freed = 0;
        for partitions in Vec::from_iter(partitions).chunks(PARTITIONS_AT_ONCE) {
            freed += self.delete_series(partitions, until, read_indexes, now).await?;
            self.catalog.forget_labels(Some(partitions), until, now).await?;
        }
        Ok(freed)
    }

    /// Deletes the series whose data, up to `until`, has just gone. The catalog knows only which
    /// blocks are near a series in time. Their indexes tell whether they hold it.
    async fn delete_series(
        &self,
        partitions: &[PartitionId],
        until: i64,
        read_indexes: bool,
        now: Timestamp,
    ) -> Result<u64> {
        let mut examined = Vec::new();
        let mut in_use = BTreeSet::new();
        if read_indexes {
            for block in self.catalog.blocks_near(partitions, until).await? {
                if let Some(outline) = self.catalog.outlines(&[block]).await?.remove(&block.id)
                    && let Ok(series) = self.series_in(block, &outline).await
                {
                    in_use.extend(series);
                    examined.push(block);
                }
            }
        }
        let unused = self.catalog.unused_series(partitions, until, &examined, now).await?;
        let unused = Vec::from_iter(unused.difference(&in_use).copied());
        self.catalog.delete_series(unused, &examined, now).await
    }

    async fn series_in(&self, block: BlockRow, outline: &[u8]) -> Result<Vec<SeriesId>, ReadError> {
        let mut series = Vec::new();
        for period in Outline::decode(outline)?.periods {
            let stored = self.read(block.place.section(period.index)).await?;
            let index = Index::decode(&stored, |_| true)?;
            series.extend(index.entries().map(|entry| SeriesId(entry.series)));
            series.dedup();
        }
        Ok(series)
    }

    /// Deletes the oldest finished captures in the same way, and gives the size of the rest.
    async fn expire_captures(&self, retention: Retention, now: Timestamp) -> Result<u64> {
        let cutoff = nanos(ago(now, retention.capture_age));
        loop {
            let (count, bytes) = self.catalog.capture_totals().await?;
            let Some((id, created)) = self.catalog.oldest_finished_capture().await? else {
                return Ok(bytes);
            };
            let (reason, bound) = if created < cutoff {
                ("age", "--capture-retention")
            } else if bytes > retention.capture_bytes {
                ("size", "the captures' quarter of --max-size")
            } else if count > MAX_CAPTURES {
                ("count", "the limit of 10,000 captures")
            } else {
                return Ok(bytes);
            };
            self.delete_capture(id).await?;
            let created = timestamp(created);
            tracing::info!(reason, %id, "deleted a capture of {created:.0}, to keep within {bound}");
        }
    }

    /// Deletes orphans, and forgets series, rollouts, refusals and senders that are long gone.
    pub(super) async fn sweep(
        &self,
        retention: Retention,
        alone_since: Option<Timestamp>,
        now: Timestamp,
    ) -> Result<()> {
        self.catalog.forget_series(now).await?;
        self.catalog.forget_labels(None, i64::MAX, now).await?;
        self.sweep_orphans(alone_since, Instant::now()).await?;
        let rollouts = self.catalog.forget_rollouts(nanos(ago(now, retention.age))).await?;
        if rollouts > 0 {
            tracing::info!(
                reason = "age",
                rollouts,
                "deleted rollouts, to keep within --retention"
            );
        }
        self.catalog.forget_refusals(nanos(ago(now, retention.age))).await?;
        let before = ago(now, retention.age.max(MIN_MARK_AGE));
        self.catalog.forget_spools(before, now - PUSH_MARK_AGE).await?;
        self.catalog.forget_readings(now).await?;
        self.catalog.forget_logins(now).await?;
        self.catalog.forget_stopped_agents(now).await
    }
}
