//! Stores a profile that was pushed in another product's protocol.

use axum::http::StatusCode;
use pilotlight_profile::Block;
use pilotlight_proto::v1::Batch;
use pilotlight_proto::v1::ack::Outcome;
use pilotlight_proto::v1::batch::Payload;

use super::admit::{self, Refusal};
use super::{Ingest, Readings, Sender};
use crate::memory::Shortage;
use crate::protocol::HttpError;
use crate::rights::Caller;
use crate::store::Position;

/// What was read from a request.
#[derive(Default)]
pub(crate) struct Push {
    pub(crate) block: Block,
    /// A hash of the request, by which a resend is known. A request that states no time has none,
    /// as the same bytes may then be a new profile.
    pub(crate) identity: Option<u128>,
    /// The types of the counters that were left out.
    pub(crate) left_out: Vec<String>,
}

impl Ingest {
    /// Returns once all of the block that `read` makes is on disk.
    pub(crate) async fn store_push(
        &self,
        caller: Caller,
        read: impl Fn() -> Result<Push, HttpError> + Send + Sync + 'static,
    ) -> Result<(), HttpError> {
        let job = move || -> Result<_, HttpError> {
            let Push { block, identity, left_out } = read()?;
            let bytes = (!block.slices.is_empty()).then(|| admit::encode(&block)).transpose();
            let too_large = |error| HttpError(StatusCode::PAYLOAD_TOO_LARGE, format!("{error}"));
            Ok((bytes.map_err(too_large)?, identity, left_out))
        };
        let encoded = match self.store.memory.decoding.run_blocking(job).await {
            Ok(Ok(encoded)) => encoded,
            Ok(Err(crash)) => Err(HttpError(StatusCode::INTERNAL_SERVER_ERROR, crash.to_string())),
            Err(busy @ Shortage::Busy) => {
                Err(HttpError(StatusCode::SERVICE_UNAVAILABLE, busy.to_string()))
            }
            Err(shortage) => {
                Err(HttpError(StatusCode::PAYLOAD_TOO_LARGE, Refusal::Memory(shortage).to_string()))
            }
        };
        let encoded = encoded.inspect_err(|_| _ = self.metrics.batches.of("refused").inc());
        let (bytes, identity, left_out) = encoded?;
        if let Some(first) = left_out.first() {
            self.metrics.left_out_counters.inc_by(left_out.len() as u64);
            tracing::warn!(
                "left {first:?} out of a push: it counts from the program's start \
                 (push differences, or send prev_profile)"
            );
        }
        let Some(bytes) = bytes else { return Ok(()) };
        let batch = Batch {
            spool_id: identity.map(|hash| hash.to_be_bytes().to_vec()).unwrap_or_default().into(),
            sequence: Position::PUSH.cast_unsigned(),
            payload: Some(Payload::Block(bytes)),
        };
        let ack = self
            .settle(batch, Sender::Pusher(caller.namespaces), Readings::LevelsAndAllWithoutLength)
            .await?
            .ack;
        match ack.outcome() {
            Outcome::Refused => Err(HttpError(StatusCode::UNPROCESSABLE_ENTITY, ack.message)),
            _ => Ok(()),
        }
    }
}
