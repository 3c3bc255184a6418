//! `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;

use super::HttpError;
use crate::query::Querier;

pub(crate) async fn health() -> &'static str {
    "ok\n"
}

/// A collector whose disk is full is still ready, since it answers queries.
pub(crate) async fn readiness(State(querier): State<Querier>) -> Result<&'static str, HttpError> {
    let answer = querier.ping().await;
    answer.map(|()| "ok\n").map_err(|e| HttpError(StatusCode::SERVICE_UNAVAILABLE, e))
}

pub(crate) async fn metrics(State(registry): State<Arc<Registry>>) -> impl IntoResponse {
    const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    let mut text = String::new();
    match encode(&mut text, &registry) {
        Ok(()) => Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], text)),
        Err(error) => Err(HttpError(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
    }
}
