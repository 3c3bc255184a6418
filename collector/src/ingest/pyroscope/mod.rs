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
        read: impl FnOnce() -> Result<Block, HttpError> + Send + 'static,
    ) -> Result<(), HttpError> {
        let permit = self.ingest.decoders.clone().acquire_owned().await;
        let encoded = tokio::task::spawn_blocking(move || {
            let (_permit, block) = (permit, read()?);
            let too_large = |error: BlockError| HttpError(TOO_LARGE, error.to_string());
            (!block.slices.is_empty()).then(|| block.encode().map_err(too_large)).transpose()
        });
        let crashed = |error| HttpError(StatusCode::INTERNAL_SERVER_ERROR, format!("{error}"));
        let encoded = encoded.await.map_err(crashed)?;
        let encoded = encoded.inspect_err(|_| _ = self.ingest.metrics.batches("refused").inc());
        let Some(bytes) = encoded? else { return Ok(()) };
        let batch = Batch { payload: Some(Payload::Block(bytes.into())), ..Batch::default() };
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
