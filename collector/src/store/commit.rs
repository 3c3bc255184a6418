//! Group commit: batches that arrive together share one segment and one transaction.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use jiff::Timestamp;
use pilotlight_profile::Slice;
use pilotlight_proto::v1::ack::Outcome;
use tokio::sync::{mpsc, oneshot};

use super::catalog::{Roster, SliceRow};
use super::{ObjectId, Store, StoreError};

/// The catalog sums totals as two 64-bit halves. This is 150,000 years of CPU time.
pub(crate) const MAX_SLICE_TOTAL: u128 = 1 << 72;
/// Batches that may wait for a commit. Senders wait beyond it.
const QUEUE_LENGTH: usize = 256;
const MAX_GROUP_BYTES: usize = 8 << 20;
/// Each commit is an object and two syncs. After a burst, they are spaced out so that groups grow.
const COMMIT_SPACING: Duration = Duration::from_millis(50);
const BURST: Duration = Duration::from_secs(10);
/// Series that have had data in the last 15 minutes. A batch that would add more is refused.
pub(crate) const MAX_ACTIVE_SERIES: u64 = 1_000_000;

/// A batch's place in its sender's spool.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Position {
    pub(crate) spool: u128,
    pub(crate) sequence: i64,
}

impl Position {
    /// The sequence of an import, whose spool is a hash of its content.
    pub(crate) const IMPORT: i64 = i64::MAX;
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
    pub(super) block: Bytes,
    pub(super) slices: Vec<SliceRow>,
}

impl Contents {
    pub(crate) fn new(block: Bytes, slices: &[Slice]) -> Self {
        Self { block, slices: slices.iter().map(SliceRow::new).collect() }
    }
}

#[derive(Debug)]
pub(crate) struct Entry {
    /// `None` if the sender does not number its batches.
    pub(crate) position: Option<Position>,
    /// `None` if the batch is refused, which still advances the mark.
    pub(crate) contents: Option<Contents>,
}

type Reply = oneshot::Sender<Result<Outcome, String>>;

#[derive(Clone, Debug)]
pub(crate) struct CommitQueue(mpsc::Sender<(Entry, Reply)>);

impl CommitQueue {
    /// Returns once the outcome is durable. After an error, the batch can be sent again.
    pub(crate) async fn commit(&self, entry: Entry) -> Result<Outcome, String> {
        const STOPPED: &str = "the collector is shutting down";
        let (reply, outcome) = oneshot::channel();
        self.0.send((entry, reply)).await.map_err(|_| STOPPED)?;
        outcome.await.map_err(|_| STOPPED)?
    }
}

/// A queue, and the loop that commits from it for as long as it is polled.
pub(crate) fn commit_queue(store: Arc<Store>) -> (CommitQueue, impl Future<Output = ()>) {
    let (sender, mut receiver) = mpsc::channel::<(Entry, Reply)>(QUEUE_LENGTH);
    let committer = async move {
        let (mut failing, mut roster) = (false, Roster::new(MAX_ACTIVE_SERIES));
        let mut paid_until = Instant::now();
        while let Some(first) = receiver.recv().await {
            paid_until = paid_until.max(Instant::now()) + COMMIT_SPACING;
            let wait = paid_until.duration_since(Instant::now()).saturating_sub(BURST);
            if !wait.is_zero() && receiver.len() < QUEUE_LENGTH / 8 {
                tokio::time::sleep(wait.min(COMMIT_SPACING)).await;
            }
            paid_until = paid_until.min(Instant::now() + BURST);
            let (entries, replies) = gather(first, &mut receiver);
            let started = Instant::now();
            let outcomes = store.commit(&entries, &mut roster, Timestamp::now()).await;
            store.metrics.commit_seconds.observe(started.elapsed().as_secs_f64());
            match (&outcomes, failing) {
                (Err(error), false) => tracing::error!("cannot store batches: {error}"),
                (Ok(_), true) => tracing::info!("storing batches again"),
                _ => {}
            }
            failing = outcomes.is_err();
            for (index, reply) in replies.into_iter().enumerate() {
                _ = reply.send(match &outcomes {
                    Ok(outcomes) => Ok(outcomes[index]),
                    Err(error) => Err(format!("the collector cannot store batches: {error}")),
                });
            }
        }
        std::future::pending().await
    };
    (CommitQueue(sender), committer)
}

/// Takes what has queued up during the commit before, without waiting for more.
fn gather(
    first: (Entry, Reply),
    receiver: &mut mpsc::Receiver<(Entry, Reply)>,
) -> (Vec<Entry>, Vec<Reply>) {
    let size = |entry: &Entry| entry.contents.as_ref().map_or(0, |contents| contents.block.len());
    let mut bytes = size(&first.0);
    let mut group = vec![first];
    while group.len() < QUEUE_LENGTH
        && bytes < MAX_GROUP_BYTES
        && let Ok(queued) = receiver.try_recv()
    {
        bytes += size(&queued.0);
        group.push(queued);
    }
    group.into_iter().unzip()
}

impl Store {
    /// The segment comes first, so the catalog never lists bytes that are not on disk.
    pub(super) async fn commit(
        &self,
        entries: &[Entry],
        roster: &mut Roster,
        now: Timestamp,
    ) -> Result<Vec<Outcome>, StoreError> {
        let segment = ObjectId::segment(ObjectId::new_number());
        let blocks =
            entries.iter().filter_map(|entry| Some(entry.contents.as_ref()?.block.clone()));
        let blocks: Vec<Bytes> = blocks.collect();
        let written = !blocks.is_empty();
        if written {
            self.write(segment, blocks).await?;
        }
        let outcomes = self.catalog.commit(segment, entries, roster, now).await;
        if written && !matches!(outcomes, Ok((_, true))) {
            self.discard_unlisted(vec![segment], outcomes.is_err()).await;
        }
        self.grown.notify_one();
        Ok(outcomes?.0)
    }
}
