//! The first page's figures: the CPU time of each workload and of the costliest functions.

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::response::IntoResponse;
use pilotlight_profile::Labels;
use serde::{Deserialize, Serialize};

use super::trends::{TimelineView, default_step};
use super::{Answer, bounded};
use crate::protocol::HttpError;
use crate::query::{Overview, Querier, Selection, Trend};

const DEFAULT_FUNCTIONS: usize = 20;
const MAX_FUNCTIONS: usize = 1000;
const MAX_WORKLOADS: usize = 2000;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Parameters {
    query: String,
    from: String,
    to: String,
    limit: Option<usize>,
}

#[derive(Serialize)]
struct OverviewView {
    #[serde(flatten)]
    workloads: TimelineView<ChangeView>,
    total: u128,
    rate: Option<f64>,
    total_before: u128,
    #[serde(flatten)]
    change: ChangeView,
    /// For each line, its total in the period before.
    before: Vec<u128>,
    before_is_whole: bool,
    functions: Vec<FunctionView>,
}

#[derive(Serialize)]
struct ChangeView {
    rate_before: Option<f64>,
    change: Option<f64>,
}

impl From<&Trend> for ChangeView {
    fn from(trend: &Trend) -> Self {
        Self { rate_before: trend.rate_before, change: trend.change() }
    }
}

#[derive(Serialize)]
struct FunctionView {
    name: String,
    label: String,
    #[serde(rename = "self")]
    own: u128,
    rate: Option<f64>,
    /// Where it costs most.
    labels: Labels,
}

pub(crate) async fn get(
    State(querier): State<Querier>,
    request: Result<Query<Parameters>, QueryRejection>,
) -> Answer {
    let Query(Parameters { query, from, to, limit }) = request?;
    let limit = bounded("limit", limit, DEFAULT_FUNCTIONS, MAX_FUNCTIONS)?;
    let selection = Selection::parse(&query, &from, &to)?;
    if selection.selector.type_name() != "cpu" {
        let message = r#"the overview is of cpu (give a query like cpu{namespace="shop"})"#;
        return Err(HttpError::bad_request(message.into()));
    }
    let overview =
        querier.overview(&selection, default_step(selection.range), MAX_WORKLOADS, limit);
    let Overview { workloads, all, trends, functions } = overview.await?;
    let functions = functions.into_iter().map(|function| FunctionView {
        name: function.name,
        label: function.label,
        own: function.self_value,
        rate: function.rate,
        labels: function.labels,
    });
    // Totals can be set side by side only if both periods were recorded for about as long.
    let seconds = |total: u128, rate: Option<f64>| rate.map(|rate| total as f64 / rate);
    let times = seconds(all.total_before, all.rate_before).zip(seconds(all.total, all.rate));
    let view = OverviewView {
        workloads: TimelineView::new(workloads, |line| ChangeView::from(&trends[line])),
        total: all.total,
        rate: all.rate,
        total_before: all.total_before,
        change: ChangeView::from(&all),
        before: trends.iter().map(|trend| trend.total_before).collect(),
        before_is_whole: times.is_some_and(|(before, now)| (before / now - 1.0).abs() < 0.05),
        functions: functions.collect(),
    };
    Ok(Json(view).into_response())
}
