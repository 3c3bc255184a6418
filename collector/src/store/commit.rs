//! Group commit: batches that arrive together share one segment and one transaction.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use jiff::Timestamp;
use pilotlight_profile::{Block, Slice};
use pilotlight_proto::v1::ack::Outcome;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::time::timeout_at;

use super::catalog::{LastReadings, SeriesCache, SeriesLimits, SliceRow};
use super::{Excess, ObjectId, RefusalRow, Result, SeriesId, Store, StoreError, nanos};
use crate::jobs::{self, Failing};

/// The catalog keeps a slice's total in two 64-bit columns. This is 150,000 years of CPU time.
pub(crate) const MAX_SLICE_TOTAL: u128 = 1 << 72;
/// Batches that may wait for a commit. Senders wait beyond it.
const QUEUE_LENGTH: usize = 256;
const MAX_GROUP_BYTES: usize = 8 << 20;
/// A segment is compacted in one job, so its blocks decode to about this part of that job's memory.
const GROUP_PART_OF_COMPACTION: usize = 16;
/// Each commit is an object and two syncs. After a burst, they are spaced out so that groups grow.
const COMMIT_SPACING: Duration = Duration::from_millis(50);
const BURST: Duration = Duration::from_secs(10);
/// Less than the time for which an agent that is stopping still sends.
const MAX_WAIT: Duration = Duration::from_secs(4);

/// A batch's place in its sender's spool.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Position {
    pub(crate) spool: u128,
    pub(crate) sequence: i64,
}

impl Position {
    /// The sequence of an import, whose spool is a hash of its content.
    pub(crate) const IMPORT: i64 = pilotlight_proto::IMPORT_SEQUENCE.cast_signed();
    /// The same for a push from Pyroscope's SDKs and agents.
    pub(crate) const PUSH: i64 = i64::MAX - 1;

    /// Whether the batch has its spool to itself. Its refusal then leaves no mark, so that it can
    /// come again once the cause is mended.
    pub(crate) fn is_alone(self) -> bool {
        matches!(self.sequence, Self::IMPORT | Self::PUSH)
    }
}

/// A valid block, and what the catalog keeps of it.
#[derive(Debug)]
pub(crate) struct Contents {
    pub(crate) block: Bytes,
    decoded_bytes: usize,
    pub(super) slices: Vec<SliceRow>,
    /// What become its series' latest readings, if it is stored.
    pub(crate) readings: LastReadings,
    /// Until when it may wait for others to share its segment.
    waits_until: Option<Instant>,
}

impl Contents {
    pub(crate) fn new(encoded: Bytes, block: &Block) -> Self {
        Self {
            block: encoded,
            decoded_bytes: split_bytes(block),
            slices: block.slices.iter().map(|slice| SliceRow::new(slice, &block.stacks)).collect(),
            readings: LastReadings::new(),
            waits_until: None,
        }
    }

    /// Lets an agent's batch wait for as long as that holds up none that comes after it: for half of
    /// its own interval, from the end of that.
    pub(crate) fn let_wait(&mut self, now: Timestamp) {
        let left = |slice: &SliceRow| slice.middle + slice.duration - nanos(now);
        let left = self.slices.iter().map(left).min().and_then(|left| u64::try_from(left).ok());
        self.waits_until =
            left.map(|left| Instant::now() + MAX_WAIT.min(Duration::from_nanos(left)));
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.block.len() + self.slices.iter().map(SliceRow::memory_bytes).sum::<usize>()
    }
}

/// About what a block adds to the memory of the job that splits its segment.
fn split_bytes(block: &Block) -> usize {
    let of_slice = |slice: &Slice| {
        let ids = slice.samples.iter().filter(|sample| sample.labels.has_ids());
        let sets: usize = ids.map(|sample| 2 * sample.labels.memory_bytes()).sum();
        slice.series.memory_bytes() + 16 * slice.samples.len() + sets
    };
    block.stacks.memory_bytes() + block.slices.iter().map(of_slice).sum::<usize>()
}

/// A batch that waits for its commit.
#[derive(Debug)]
pub(crate) struct PendingBatch {
    /// `None` if the sender does not number its batches.
    pub(crate) position: Option<Position>,
    /// `None` if the batch is refused, which still advances the mark.
    pub(crate) contents: Option<Contents>,
    /// Of the slices that were taken out of it.
    pub(crate) refusals: Vec<RefusalRow>,
}

impl PendingBatch {
    pub(super) fn slices(&self) -> &[SliceRow] {
        self.contents.as_ref().map_or(&[], |contents| &contents.slices)
    }
}

/// What became of a batch at its commit.
#[derive(Debug)]
pub(crate) enum Committed {
    Settled(Outcome),
    /// Nothing is stored or marked. These series have no room, and the batch may come without them.
    OverLimit(HashMap<SeriesId, Excess>),
}

type Reply = oneshot::Sender<Result<Committed, String>>;

#[derive(Clone, Debug)]
pub(crate) struct CommitQueue(mpsc::Sender<(PendingBatch, Reply)>);

impl CommitQueue {
    /// Returns once the outcome is durable. After an error, the batch can be sent again.
    pub(crate) async fn commit(&self, batch: PendingBatch) -> Result<Committed, String> {
        const STOPPED: &str = "the collector is shutting down";
        let (reply, outcome) = oneshot::channel();
        self.0.send((batch, reply)).await.map_err(|_| STOPPED)?;
        outcome.await.map_err(|_| STOPPED)?
    }
}

/// The other end of a [`CommitQueue`]. The queue outlasts a run that panics.
#[derive(Debug)]
pub(crate) struct Committer {
    store: Arc<Store>,
    receiver: Mutex<mpsc::Receiver<(PendingBatch, Reply)>>,
}

pub(crate) fn commit_queue(store: Arc<Store>) -> (CommitQueue, Committer) {
    let (sender, receiver) = mpsc::channel(QUEUE_LENGTH);
    (CommitQueue(sender), Committer { store, receiver: Mutex::new(receiver) })
}

impl Committer {
    /// Commits from the queue for as long as it is polled.
    pub(crate) async fn run(&self) {
        let store = &self.store;
        let mut receiver = self.receiver.lock().await;
        let mut series_cache =
            SeriesCache::new(SeriesLimits::default(), store.memory.series_cache_bytes);
        let max_decoded_bytes = store.memory.compaction_bytes / GROUP_PART_OF_COMPACTION;
        let mut failing = Failing::default();
        let mut paid_until = Instant::now();
        while let Some(first) = jobs::idle(receiver.recv()).await {
            paid_until = paid_until.max(Instant::now()) + COMMIT_SPACING;
            let wait = paid_until.duration_since(Instant::now()).saturating_sub(BURST);
            if !wait.is_zero() && receiver.len() < QUEUE_LENGTH / 8 {
                tokio::time::sleep(wait.min(COMMIT_SPACING)).await;
            }
            paid_until = paid_until.min(Instant::now() + BURST);
            let (batches, replies) = gather(first, &mut receiver, max_decoded_bytes).await;
            let started = Instant::now();
            let outcomes = store.commit(&batches, &mut series_cache, Timestamp::now()).await;
            store.metrics.commit_seconds.observe(started.elapsed().as_secs_f64());
            match failing.change(&outcomes) {
                Some(Err(error)) => tracing::error!("cannot store batches: {error}"),
                Some(Ok(_)) => tracing::info!("storing batches again"),
                None => {}
            }
            match outcomes {
                Ok(outcomes) => {
                    for (reply, outcome) in replies.into_iter().zip(outcomes) {
                        _ = reply.send(Ok(outcome));
                    }
                }
                Err(error) => {
                    let message = format!("the collector cannot store batches: {error}");
                    replies.into_iter().for_each(|reply| _ = reply.send(Err(message.clone())));
                }
            }
        }
        jobs::idle(std::future::pending()).await
    }
}

/// Takes what has queued up during the commit before, and waits for more for as long as all may.
async fn gather(
    first: (PendingBatch, Reply),
    receiver: &mut mpsc::Receiver<(PendingBatch, Reply)>,
    max_decoded_bytes: usize,
) -> (Vec<PendingBatch>, Vec<Reply>) {
    let mut group = Vec::new();
    let mut stored_bytes = 0;
    let mut decoded_bytes = 0;
    let mut until = Some(Instant::now() + MAX_WAIT);
    let mut next = Some(first);
    while let Some(queued) = next.take() {
        until = until.min(queued.0.contents.as_ref().and_then(|contents| contents.waits_until));
        if let Some(contents) = &queued.0.contents {
            stored_bytes += contents.block.len();
            decoded_bytes += contents.decoded_bytes;
        }
        group.push(queued);
        if group.len() < QUEUE_LENGTH
            && stored_bytes < MAX_GROUP_BYTES
            && decoded_bytes < max_decoded_bytes
        {
            next = match until {
                Some(until) => timeout_at(until.into(), receiver.recv()).await.ok().flatten(),
                None => receiver.try_recv().ok(),
            };
        }
    }
    group.into_iter().unzip()
}

impl Store {
    pub(super) async fn commit(
        &self,
        batches: &[PendingBatch],
        series_cache: &mut SeriesCache,
        now: Timestamp,
    ) -> Result<Vec<Committed>> {
        let excess = self.catalog.admit(batches, series_cache, now).await?;
        let fitting = batches.iter().zip(&excess).filter(|(_, excess)| excess.is_empty());
        let fitting = Vec::from_iter(fitting.map(|(batch, _)| batch));
        let mut outcomes = match fitting.is_empty() {
            true => Vec::new().into_iter(),
            false => self.settle(&fitting, series_cache, now).await?.into_iter(),
        };
        let committed = |excess: HashMap<SeriesId, Excess>| match excess.is_empty() {
            true => outcomes.next().map(Committed::Settled),
            false => Some(Committed::OverLimit(excess)),
        };
        Ok(excess.into_iter().filter_map(committed).collect())
    }

    /// The segment comes first, so the catalog never lists bytes that are not on disk.
    async fn settle(
        &self,
        batches: &[&PendingBatch],
        series_cache: &mut SeriesCache,
        now: Timestamp,
    ) -> Result<Vec<Outcome>> {
        let segment = ObjectId::segment(ObjectId::new_number());
        let blocks =
            batches.iter().filter_map(|batch| Some(batch.contents.as_ref()?.block.clone()));
        let blocks: Vec<Bytes> = blocks.collect();
        let written = !blocks.is_empty();
        if written {
            self.write(segment, blocks).await?;
        }
        let outcomes = self.catalog.commit(segment, batches, series_cache, now).await;
        let is_stale = matches!(outcomes, Err(StoreError::DictionaryGone));
        if is_stale {
            let open = self.catalog.open_dictionaries(nanos(now)).await.unwrap_or_default();
            self.known.lock().keep_open(&open, nanos(now));
        }
        if written && !matches!(outcomes, Ok((_, true))) {
            self.discard_unlisted(vec![segment], outcomes.is_err() && !is_stale).await;
        }
        self.grown.notify_one();
        Ok(outcomes?.0)
    }
}
