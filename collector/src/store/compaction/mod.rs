//! Turns segments into a few blocks for each workload, coarser as they age.
//!
//! Segments are split by partition. New stacks go to blocks that each have their own dictionary,
//! and are folded into the one that the partition shares. From then on, merging adds up integers.

mod merge;
mod pack;
mod plan;
mod prune;
mod sizes;
mod split;
mod worker;

use std::cell::Cell;
use std::num::NonZero;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, future, stream};
use jiff::Timestamp;
use pilotlight_compact::{Compacted, HOUR, MINUTE, SECOND};
use pilotlight_profile::BlockError;
use pilotlight_profile::meter::{self, OverBudget};
use pilotlight_profile::time::{nanos, timestamp};

use self::pack::Objects;
pub(super) use self::plan::split_time;
pub(super) use self::sizes::known_bytes;
pub(super) use self::worker::Worker;
use super::catalog::{BlockRow, Change, ListedBlock};
use super::{BlockRange, ReadError, Store, StoreError};
use crate::jobs::Failing;
use crate::store::{BlockId, DictionaryId, PartitionId, Result};

/// How long other collectors leave claimed work alone.
const CLAIM: i64 = MINUTE;
const IDLE_PAUSE: Duration = Duration::from_secs(1);
const FAILURE_PAUSE: Duration = Duration::from_secs(5);
/// After this long, merges have their turn.
const LONGEST_SPLITTING: Duration = Duration::from_secs(6);
const CONCURRENT_WRITES: usize = 8;

impl Store {
    /// Runs for as long as it is polled.
    pub(crate) async fn keep_compacted(&self) {
        let share = self.memory.compaction_bytes;
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let count = sizes::workers(share, cores);
        future::join_all((0..count).map(|_| self.keep_working(Worker::among(count, share)))).await;
    }

    async fn keep_working(&self, worker: Worker) {
        let mut failing = Failing::default();
        loop {
            let turn = self.take_turn(&worker, || nanos(Timestamp::now())).await;
            match failing.change(&turn) {
                Some(Err(error)) => tracing::warn!("cannot compact: {error}"),
                Some(Ok(_)) => tracing::info!("compacting again"),
                None => {}
            }
            if let Err(StoreError::Catalog(_)) = turn {
                // It may come back as a replica that lacks a dictionary's latest stacks.
                self.known.lock().clear();
            }
            self.metrics.compaction_failures.inc_by(turn.is_err().into());
            match turn {
                Ok(true) => {}
                Ok(false) => tokio::time::sleep(IDLE_PAUSE).await,
                Err(_) => tokio::time::sleep(FAILURE_PAUSE).await,
            }
        }
    }

    /// Splits and merges what is due. False if nothing was.
    pub(super) async fn take_turn(&self, worker: &Worker, now: impl Fn() -> i64) -> Result<bool> {
        if worker.needs_all_memory.swap(false, Ordering::Relaxed) {
            let _alone = self.compaction_turn.write().await;
            return self.do_what_is_due(&Worker::start(self.memory.compaction_bytes), now).await;
        }
        let _turn = self.compaction_turn.read().await;
        self.do_what_is_due(worker, now).await
    }

    async fn do_what_is_due(&self, worker: &Worker, now: impl Fn() -> i64) -> Result<bool> {
        let (backlog, due_since) = self.catalog.backlog(now()).await?;
        self.metrics.compaction_backlog.set(backlog);
        self.metrics.compaction_lag_seconds.set(now().saturating_sub(due_since).max(0) / SECOND);
        // Merging goes on even while splitting fails.
        let split = self.split_for_a_while(worker, &now).await;
        let merged = self.merge_blocks(worker, now()).await?;
        Ok(split? || merged)
    }

    /// Splits come first. A merge costs about as much for many blocks as for few, as it decodes a
    /// whole dictionary, so merges that wait under load take less time in all.
    async fn split_for_a_while(&self, worker: &Worker, now: impl Fn() -> i64) -> Result<bool> {
        let (started, mut has_split) = (Instant::now(), false);
        while started.elapsed() < LONGEST_SPLITTING
            && !worker.needs_all_memory.load(Ordering::Relaxed)
            && self.split_segments(worker, now()).await?
        {
            has_split = true;
        }
        Ok(has_split)
    }

    /// Writes the objects that `lay_out` names, and then makes the change that lists them.
    async fn publish(&self, lay_out: impl FnOnce() -> (Objects, Change), now: i64) -> Result<bool> {
        let _alone = self.publishing.lock().await;
        let (objects, change) = lay_out();
        let ids = objects.iter().map(|(id, _)| *id).collect();
        let writes: Vec<_> = objects.into_iter().map(|(id, bytes)| self.write(id, bytes)).collect();
        let written = stream::iter(writes).buffer_unordered(CONCURRENT_WRITES);
        if let Err(error) = written.try_collect::<()>().await {
            self.discard_unlisted(ids, false).await;
            return Err(error.into());
        }
        let applied = self.catalog.apply(&change, timestamp(now)).await;
        if !matches!(applied, Ok(true)) {
            self.discard_unlisted(ids, applied.is_err()).await;
        }
        applied
    }

    /// Until when to leave alone what could not be read. It stays listed, and queries name it.
    /// `None` if the worker's next turn is to try again, with more memory.
    fn put_off(
        &self,
        worker: &Worker,
        what: impl std::fmt::Display,
        cause: &ReadError,
        now: i64,
    ) -> Option<i64> {
        if worker.has_peers && is_over_budget(cause) {
            worker.needs_all_memory.store(true, Ordering::Relaxed);
            return None;
        }
        let remedy =
            if is_over_budget(cause) { " (raise the collector's memory limit)" } else { "" };
        tracing::warn!("cannot compact {what}, which is kept as it is: {cause}{remedy}");
        self.metrics.compaction_failures.inc();
        Some(now + if cause.is_lasting() { HOUR } else { 2 * CLAIM })
    }
}

fn is_over_budget(error: &ReadError) -> bool {
    match error {
        ReadError::Dictionary(_, cause) => is_over_budget(cause),
        error => matches!(error, ReadError::Block(BlockError::OverBudget(_))),
    }
}

/// Runs `work`, whose decoding fails once it has taken `bytes`.
fn within<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    let left = Cell::new(bytes);
    let take =
        move |wanted| left.get().checked_sub(wanted).map(|rest| left.set(rest)).ok_or(OverBudget);
    meter::metered(take, work)
}

/// The catalog's row for a block that lies at `place`.
fn describe(
    Compacted { tier, outline, costliest, .. }: Compacted,
    (partition, dictionary): (PartitionId, Option<DictionaryId>),
    place: BlockRange,
    now: i64,
) -> ListedBlock {
    let [first_time, last_time] = outline.times().unwrap_or([now; 2]);
    let row = BlockRow {
        id: BlockId(new_id()),
        partition,
        dictionary,
        tier,
        first_time,
        last_time,
        place,
        rests_until: 0,
        // A merge goes on to schedule its blocks. This is for when it does not get that far.
        due_at: now + CLAIM,
    };
    ListedBlock { row, outline: outline.encode(), costliest }
}

/// A random ID for a block or a dictionary. It is never 0, which in the catalog stands for none.
fn new_id() -> i64 {
    rand::random_range(1..i64::MAX)
}
