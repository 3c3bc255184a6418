//! Takes what Pyroscope's SDKs and agents push.

mod form;
mod pusher;
mod upload;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::post;
use pilotlight_profile::read::ReadError;
use pilotlight_profile::{Block, BlockError};
use pilotlight_proto::v1::Batch;
use pilotlight_proto::v1::ack::Outcome;
use pilotlight_proto::v1::batch::Payload;

use super::{Inflow, Ingest};
use crate::http::HttpError;
use crate::store::Position;

/// What was read from a request.
#[derive(Default)]
struct Push {
    block: Block,
    /// A hash of the request, by which a resend is known. A request that states no time has none,
    /// as the same bytes may then be a new profile.
    identity: Option<u128>,
    /// The types of the counters that were left out.
    left_out: Vec<String>,
}

#[derive(Clone)]
struct Door {
    ingest: Ingest,
    inflow: Inflow,
}

pub(crate) fn routes(ingest: Ingest, inflow: Inflow) -> Router {
    Router::new()
        .route("/ingest", post(form::ingest))
        .route("/pyroscope/ingest", post(form::ingest))
        .route("/push.v1.PusherService/Push", post(pusher::push))
        .with_state(Door { ingest, inflow })
}

impl Door {
    /// Returns once all of the block that `read` makes is on disk.
    async fn store(
        &self,
        read: impl FnOnce() -> Result<Push, HttpError> + Send + 'static,
    ) -> Result<(), HttpError> {
        let permit = self.ingest.decoders.clone().acquire_owned().await;
        let left_out_count = self.ingest.metrics.left_out_counters.clone();
        let encoded = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            let Push { block, identity, left_out } = read()?;
            if let Some(first) = left_out.first() {
                left_out_count.inc_by(left_out.len() as u64);
                tracing::warn!(
                    "left {first:?} out of a push: it counts from the program's start \
                     (push differences, or send prev_profile)"
                );
            }
            let too_large = |error: BlockError| HttpError(TOO_LARGE, error.to_string());
            let encode = || block.encode().map(|bytes| (bytes, identity)).map_err(too_large);
            (!block.slices.is_empty()).then(encode).transpose()
        });
        let crashed = |error| HttpError(StatusCode::INTERNAL_SERVER_ERROR, format!("{error}"));
        let encoded = encoded.await.map_err(crashed)?;
        let encoded = encoded.inspect_err(|_| _ = self.ingest.metrics.batches("refused").inc());
        let Some((bytes, identity)) = encoded? else { return Ok(()) };
        let batch = Batch {
            spool_id: identity.map(|hash| hash.to_be_bytes().to_vec()).unwrap_or_default().into(),
            sequence: Position::PUSH.cast_unsigned(),
            payload: Some(Payload::Block(bytes.into())),
        };
        let ack = self.ingest.settle(batch).await?;
        match ack.outcome() {
            Outcome::Refused => Err(HttpError(StatusCode::UNPROCESSABLE_ENTITY, ack.message)),
            _ => Ok(()),
        }
    }
}

const TOO_LARGE: StatusCode = StatusCode::PAYLOAD_TOO_LARGE;

fn invalid(message: impl Into<String>) -> HttpError {
    HttpError::bad_request(message.into())
}

fn unreadable(error: ReadError) -> HttpError {
    let status = match error {
        ReadError::Limit { .. } => TOO_LARGE,
        _ => StatusCode::BAD_REQUEST,
    };
    HttpError(status, format!("cannot read the profile: {error}"))
}
