//! What a collector says of itself: `/healthz`, `/readyz`, `/metrics` and its OpenAPI document.

use std::sync::Arc;

use aide::axum::IntoApiResponse;
use axum::Extension;
use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use prometheus_client::encoding::text::{encode, encode_registry};
use prometheus_client::registry::Registry;

use crate::access::{Gate, READ};
use crate::api::openapi::Document;
use crate::api::services::Gated;
use crate::jobs::Health;
use crate::protocol::HttpError;
use crate::query::Querier;
use crate::rights::Caller;
use crate::watches::Findings;

type Verdict = Result<&'static str, HttpError>;

pub(crate) async fn health(Extension(jobs): Extension<Health>) -> Verdict {
    jobs.check().map(|()| "ok\n").map_err(unavailable)
}

/// A collector whose disk is full is still ready, since it answers queries.
pub(crate) async fn readiness(querier: Querier, Extension(jobs): Extension<Health>) -> Verdict {
    jobs.check().map_err(unavailable)?;
    querier.ping().await.map(|()| "ok\n").map_err(unavailable)
}

fn unavailable(cause: String) -> HttpError {
    HttpError(StatusCode::SERVICE_UNAVAILABLE, cause)
}

#[derive(Clone, Debug)]
pub(crate) struct Registries {
    pub(crate) for_all: Arc<Registry>,
    pub(crate) watches: Option<Findings>,
    pub(crate) services: Gated,
    pub(crate) gate: Gate,
}

impl Registries {
    /// The metrics that hold names, as far as they are the caller's.
    fn for_reader(&self, caller: Caller) -> Registry {
        let mut registry = Registry::default();
        self.watches.iter().for_each(|it| it.register(&mut registry, &caller.namespaces));
        self.services.for_caller(caller).rollouts.register_named(&mut registry);
        registry
    }
}

pub(crate) async fn metrics(
    State(from): State<Registries>,
    request: Parts,
) -> impl IntoApiResponse {
    const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    let mut text = String::new();
    let encoded = match from.gate.identify(&request, READ).await {
        Ok(caller) => encode_registry(&mut text, &from.for_reader(caller)),
        Err(_) => Ok(()),
    };
    match encoded.and_then(|()| encode(&mut text, &from.for_all)) {
        Ok(()) => Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], text)),
        Err(error) => Err(HttpError(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
    }
}

pub(crate) async fn openapi(
    Extension(Document(json)): Extension<Document>,
) -> impl IntoApiResponse {
    ([(header::CONTENT_TYPE, "application/json")], json)
}
