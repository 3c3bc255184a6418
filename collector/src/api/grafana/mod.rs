//! The part of Pyroscope's query API that Grafana's data source and its Profiles Drilldown app call.
//! `docs/grafana.md` is its reference.

mod flame_graph;
mod flamebearer;
mod label_sets;
mod labels;
mod levels;
mod request;
mod series;
mod stacks;
mod startup;
mod types;
mod unary;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use pilotlight_profile::Reading;

use self::unary::rpc;
use crate::api::services::Gated;
use crate::protocol::HttpError;
use crate::query::QueryError;

type Result<T> = std::result::Result<T, HttpError>;

pub(crate) fn routes() -> Router<Gated> {
    Router::new()
        .route("/querier.v1.QuerierService/ProfileTypes", rpc(types::list))
        .route("/querier.v1.QuerierService/LabelNames", rpc(labels::names))
        .route("/querier.v1.QuerierService/LabelValues", rpc(labels::values))
        .route("/querier.v1.QuerierService/Series", rpc(label_sets::list))
        .route("/querier.v1.QuerierService/SelectMergeStacktraces", rpc(flame_graph::select))
        .route("/querier.v1.QuerierService/SelectMergeSpanProfile", rpc(flame_graph::of_spans))
        .route("/querier.v1.QuerierService/SelectMergeProfile", rpc(flame_graph::as_pprof))
        .route("/querier.v1.QuerierService/SelectSeries", rpc(series::select))
        .route("/querier.v1.QuerierService/GetProfileStats", rpc(startup::stats))
        .route("/settings.v1.SettingsService/Get", rpc(startup::empty_list))
        .route("/settings.v1.SettingsService/Set", rpc(startup::refuse_settings))
        .route("/capabilities.v1.FeatureFlagsService/GetFeatureFlags", rpc(startup::empty_list))
        .route("/pyroscope/render", get(flamebearer::single))
        .route("/pyroscope/render-diff", get(flamebearer::diff))
}

/// Grafana has no place for a warning, so a partial answer would pass for a whole one.
fn require_whole(reading: &Reading, warnings: &[String]) -> Result<()> {
    match reading.is_partial {
        true => Err(QueryError::Damaged(warnings.join("; ")).into()),
        false => Ok(()),
    }
}

/// On this status, unlike any other, the app falls back to an older call.
fn unimplemented(message: &str) -> HttpError {
    HttpError(StatusCode::NOT_IMPLEMENTED, message.into())
}
