//! Takes what Pyroscope's SDKs and agents push.

mod form;
mod pusher;
mod upload;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::post;
use pilotlight_profile::read::ReadError;

use crate::ingest::{AdmissionControl, Ingest, Push};
use crate::protocol::HttpError;

#[derive(Clone)]
struct PushReceiver {
    ingest: Ingest,
    admission: AdmissionControl,
}

pub(crate) fn routes(ingest: Ingest, admission: AdmissionControl) -> Router {
    Router::new()
        .route("/ingest", post(form::ingest))
        .route("/pyroscope/ingest", post(form::ingest))
        .route("/push.v1.PusherService/Push", post(pusher::push))
        .with_state(PushReceiver { ingest, admission })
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
