//! The part of Pyroscope's query API that Grafana's data source calls. `docs/grafana.md` is its
//! reference.

mod flame_graph;
mod labels;
mod request;
mod series;
mod types;
mod unary;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::routing::{MethodRouter, post};
use pilotlight_profile::Reading;
use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::protocol::HttpError;
use crate::protocol::connect::ConnectError;
use crate::query::{Querier, QueryError};

type Result<T> = std::result::Result<T, HttpError>;

pub(crate) fn routes() -> Router<Querier> {
    Router::new()
        .route("/querier.v1.QuerierService/ProfileTypes", rpc(types::list))
        .route("/querier.v1.QuerierService/LabelNames", rpc(labels::names))
        .route("/querier.v1.QuerierService/LabelValues", rpc(labels::values))
        .route("/querier.v1.QuerierService/SelectMergeStacktraces", rpc(flame_graph::select))
        .route("/querier.v1.QuerierService/SelectSeries", rpc(series::select))
}

fn rpc<Q, A, F>(call: fn(Querier, Q) -> F) -> MethodRouter<Querier>
where
    Q: Message + Default + DeserializeOwned + 'static,
    A: Message + Serialize + 'static,
    F: Future<Output = Result<A>> + Send + 'static,
{
    post(move |State(querier): State<Querier>, headers: HeaderMap, body: Body| async move {
        unary::unary(headers, body, |request| call(querier, request)).await.map_err(ConnectError)
    })
}

/// Grafana has no place for a warning, so a partial answer would pass for a whole one.
fn require_whole(reading: &Reading, warnings: &[String]) -> Result<()> {
    match reading.is_partial {
        true => Err(QueryError::Damaged(warnings.join("; ")).into()),
        false => Ok(()),
    }
}
