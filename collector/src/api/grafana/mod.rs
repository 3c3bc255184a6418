//! The part of Pyroscope's query API that Grafana's data source calls. `docs/grafana.md` is its
//! reference.

mod flame_graph;
mod labels;
mod request;
mod series;
mod types;
mod unary;

use axum::Router;
use pilotlight_profile::Reading;

use self::unary::rpc;
use crate::protocol::HttpError;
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

/// Grafana has no place for a warning, so a partial answer would pass for a whole one.
fn require_whole(reading: &Reading, warnings: &[String]) -> Result<()> {
    match reading.is_partial {
        true => Err(QueryError::Damaged(warnings.join("; ")).into()),
        false => Ok(()),
    }
}
