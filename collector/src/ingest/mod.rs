//! Takes batches, and acknowledges each once its outcome is durable.

mod admission;
mod admit;
mod offer;
mod prepare;
mod push;
mod readings;
mod refused_targets;
mod sample_labels;
mod series_locks;
mod stream;

use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use pilotlight_profile::Labels;
use pilotlight_proto::v1::ack::Outcome;
use pilotlight_proto::v1::batch::Payload;
use pilotlight_proto::v1::ingest_service_server::IngestService;
use pilotlight_proto::v1::{Ack, Batch};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};

pub(crate) use self::admission::AdmissionControl;
use self::admit::{Input, Sender};
pub(crate) use self::push::Push;
use self::readings::Readings;
use self::series_locks::SeriesLocks;
pub(crate) use self::stream::{HEARTBEAT_INTERVAL, check_name};
use crate::access::Authorization;
use crate::metrics::{Held, Metrics};
use crate::rights::Caller;
use crate::store::{CommitQueue, Committed, PendingBatch, Position, Store};

/// A batch as it came: whole, or as an offer.
struct Received {
    spool_id: Bytes,
    sequence: u64,
    input: Input,
}

impl From<Batch> for Received {
    fn from(Batch { spool_id, sequence, payload }: Batch) -> Self {
        Self { spool_id, sequence, input: Input::Payload(payload) }
    }
}

/// A batch's answer, and the labels of each of its slices that was refused at a limit of series.
struct Settled {
    ack: Ack,
    left_out: Vec<Labels>,
}

#[derive(Clone, Debug)]
pub(crate) struct Ingest {
    store: Arc<Store>,
    queue: CommitQueue,
    series_locks: SeriesLocks,
    metrics: Metrics,
    shutdown: CancellationToken,
}

impl Ingest {
    pub(crate) fn new(
        store: Arc<Store>,
        queue: CommitQueue,
        metrics: Metrics,
        shutdown: &CancellationToken,
    ) -> Self {
        Self { store, queue, series_locks: SeriesLocks::new(), metrics, shutdown: shutdown.clone() }
    }

    /// What has to read requests before these services get them.
    pub(crate) fn admission(&self) -> AdmissionControl {
        AdmissionControl::new(&self.store.memory, self.metrics.overloads.clone())
    }

    /// Stores or refuses a batch, and counts the outcome. An error leaves it unsettled.
    async fn settle(
        &self,
        batch: impl Into<Received>,
        sender: Sender,
        readings: Readings,
    ) -> Result<Settled, Status> {
        let _pending = Held::new(&self.metrics.pending_batches);
        let settled = self.admit_and_commit(batch.into(), sender, readings).await;
        let outcome = match settled.as_ref().map(|settled| settled.ack.outcome()) {
            Ok(Outcome::Stored) => "stored",
            Ok(Outcome::Duplicate) => "duplicate",
            Ok(_) => "refused",
            Err(_) => "failed",
        };
        self.metrics.batches.of(outcome).inc();
        settled
    }

    async fn admit_and_commit(
        &self,
        batch: Received,
        sender: Sender,
        readings: Readings,
    ) -> Result<Settled, Status> {
        let position = position(&batch)?;
        let (prepared, _guards, _memory) = self.prepare(batch.input, &sender, readings).await?;
        let mut message = prepared.as_ref().err().map(ToString::to_string).unwrap_or_default();
        let mut contents = prepared.ok();
        if matches!(sender, Sender::Agent { .. }) && self.store.is_in_bucket() {
            contents.iter_mut().for_each(|contents| contents.let_wait(Timestamp::now()));
        }
        let mut refusals = Vec::new();
        let mut left_out = Vec::new();
        // Each round takes at least one slice out.
        let outcome = loop {
            let position = position.filter(|position| contents.is_some() || !position.is_alone());
            let sent = contents.as_ref().map(|sent| (sent.block.clone(), sent.readings.clone()));
            let pending =
                PendingBatch { position, contents: contents.take(), refusals: refusals.clone() };
            let excess = match self.queue.commit(pending).await.map_err(Status::unavailable)? {
                Committed::Settled(outcome) => break outcome,
                Committed::OverLimit(excess) => excess,
            };
            let cause = excess.values().next().map(ToString::to_string).unwrap_or_default();
            // A file is stored whole or not at all, so that it can be imported again.
            let is_import = position.is_some_and(|position| position.sequence == Position::IMPORT);
            if let Some((block, readings)) = sent.filter(|_| !is_import) {
                let (rest, taken_out) = self.without(block, readings, excess).await?;
                contents = rest;
                refusals.extend(taken_out.rows);
                left_out.extend(taken_out.labels);
            }
            message = match contents {
                Some(_) => format!("left out {} slices of new series, as {cause}", left_out.len()),
                None => format!("it has a new series, and {cause}"),
            };
        };
        if outcome == Outcome::Duplicate {
            (message, left_out) = Default::default();
        }
        if let Some(labels) = left_out.first() {
            self.metrics.refused_slices.inc_by(left_out.len() as u64);
            let workload = labels.get("workload");
            tracing::warn!(workload, "refused new series at a limit of active series");
        }
        let ack = Ack { sequence: batch.sequence, outcome: outcome.into(), message };
        Ok(Settled { ack, left_out })
    }
}

fn position(batch: &Received) -> Result<Option<Position>, Status> {
    if batch.spool_id.is_empty() {
        return Ok(None);
    }
    match (<[u8; 16]>::try_from(&*batch.spool_id), i64::try_from(batch.sequence)) {
        (Ok(spool), Ok(sequence @ 1..)) => {
            Ok(Some(Position { spool: u128::from_be_bytes(spool), sequence }))
        }
        _ => Err(Status::invalid_argument(
            "a batch needs a spool_id of 16 bytes and a sequence from 1 to 2^63-1, or no spool_id",
        )),
    }
}

#[tonic::async_trait]
impl IngestService for Ingest {
    async fn push(&self, request: Request<Batch>) -> Result<Response<Ack>, Status> {
        let sender = match Authorization::of(&request)?.is_checked() {
            true => Sender::Pusher(Caller::of(request.extensions().get()).namespaces),
            false => Sender::Trusted,
        };
        let batch = request.into_inner();
        let readings = match batch.payload {
            Some(Payload::Plain(_)) => Readings::LevelsWithoutLength,
            _ => Readings::None,
        };
        let ack = self.settle(batch, sender, readings).await?.ack;
        match ack.outcome() {
            Outcome::Refused => Err(Status::invalid_argument(ack.message)),
            _ => Ok(Response::new(ack)),
        }
    }
}
