//! Takes batches, and acknowledges each once its outcome is durable.

mod admit;
mod inflow;
pub(crate) mod pyroscope;
mod stream;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use pilotlight_proto::v1::ack::Outcome;
use pilotlight_proto::v1::ingest_service_server::IngestService;
use pilotlight_proto::v1::{Ack, Batch};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};

pub(crate) use self::admit::is_label_name;
pub(crate) use self::inflow::Inflow;
pub(crate) use self::stream::{MAX_SILENCE, check_name};
use crate::metrics::{Held, Metrics};
use crate::store::{CommitQueue, Entry, MAX_ACTIVE_SERIES, Position, Store};

/// Batches that are inflated at one time, which bounds the memory that this takes.
const CONCURRENT_DECODES: usize = 2;

#[derive(Clone, Debug)]
pub(crate) struct Ingest {
    store: Arc<Store>,
    queue: CommitQueue,
    decoders: Arc<Semaphore>,
    retention: Duration,
    metrics: Metrics,
    shutdown: CancellationToken,
}

impl Ingest {
    pub(crate) fn new(
        store: Arc<Store>,
        queue: CommitQueue,
        retention: Duration,
        metrics: Metrics,
        shutdown: &CancellationToken,
    ) -> Self {
        let decoders = Arc::new(Semaphore::new(CONCURRENT_DECODES));
        Self { store, queue, decoders, retention, metrics, shutdown: shutdown.clone() }
    }

    /// What has to read requests before these services get them.
    pub(crate) fn inflow(&self) -> Inflow {
        Inflow::new(self.metrics.overloads.clone())
    }

    /// An error leaves the batch unsettled.
    async fn settle(&self, batch: Batch) -> Result<Ack, Status> {
        let _pending = Held::new(&self.metrics.pending_batches);
        let settled = self.admit_and_commit(batch).await;
        let outcome = match settled.as_ref().map(Ack::outcome) {
            Ok(Outcome::Stored) => "stored",
            Ok(Outcome::Duplicate) => "duplicate",
            Ok(_) => "refused",
            Err(_) => "failed",
        };
        self.metrics.batches(outcome).inc();
        settled
    }

    async fn admit_and_commit(&self, batch: Batch) -> Result<Ack, Status> {
        let (position, sequence, retention) = (position(&batch)?, batch.sequence, self.retention);
        let permit = self.decoders.clone().acquire_owned().await;
        let admitted = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            admit::admit(batch.payload, Timestamp::now(), retention)
        });
        let admitted = admitted.await.map_err(|error| Status::internal(error.to_string()))?;
        let refusal = admitted.as_ref().err().map(ToString::to_string);
        let position = position.filter(|position| refusal.is_none() || !position.is_alone());
        let entry = Entry { position, contents: admitted.ok() };
        let outcome = self.queue.commit(entry).await.map_err(Status::unavailable)?;
        let message = match outcome {
            Outcome::Refused => refusal.unwrap_or_else(|| {
                format!(
                    "it has a new series, and the store is at its limit of {MAX_ACTIVE_SERIES} \
                     active series (look for a label that has a new value in each profile)"
                )
            }),
            _ => String::new(),
        };
        Ok(Ack { sequence, outcome: outcome.into(), message })
    }
}

fn position(batch: &Batch) -> Result<Option<Position>, Status> {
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
        let ack = self.settle(request.into_inner()).await?;
        match ack.outcome() {
            Outcome::Refused => Err(Status::invalid_argument(ack.message)),
            _ => Ok(Response::new(ack)),
        }
    }
}
