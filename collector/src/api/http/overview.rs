//! The first page's figures: the CPU time of each workload and of the costliest functions.

use axum::Json;
use pilotlight_profile::Labels;
use pilotlight_profile::price::Price;
use pilotlight_report::ownership::Spending;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Answer;
use super::input::{Count, Params, Selecting};
use super::timeline::{TimelineView, default_step};
use crate::query::{Overview, Querier, Timeline, Trend};

const MAX_WORKLOADS: usize = 2000;

#[derive(Debug, Deserialize, JsonSchema)]
pub(crate) struct FunctionLimit {
    /// The number of functions.
    #[serde(default)]
    limit: Count<20, 1000>,
}

/// There is a line for each of the largest 2,000 workloads. What has no `workload` label has one for
/// each `container` or `unit`.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Overview")]
pub(crate) struct OverviewView {
    #[serde(flatten)]
    workloads: TimelineView<Workload>,
    total: u128,
    rate: Option<f64>,
    /// In the equally long period before.
    total_before: u128,
    #[serde(flatten)]
    growth: Growth,
    /// For each line, its total in that period.
    before: Vec<u128>,
    /// Whether that period was recorded for about as long, so that the totals can be compared.
    before_is_whole: bool,
    /// An estimate of what `total` costs in a month, at `price`.
    monthly_cost: Option<f64>,
    price: Option<Price>,
    /// By own code, as `own` gives them elsewhere. They come from each block's list of its
    /// costliest, so a value can be a little low.
    functions: Vec<CostlyFunction>,
}

#[derive(Serialize, JsonSchema)]
struct Workload {
    #[serde(flatten)]
    line: Timeline,
    #[serde(flatten)]
    growth: Growth,
}

#[derive(Serialize, JsonSchema)]
struct Growth {
    /// Null unless the period before was recorded for at least half as long.
    rate_before: Option<f64>,
    /// From `rate_before` to `rate`, where 0.1 is a tenth more. Null if that was 0, or not recorded.
    change: Option<f64>,
}

impl From<&Trend> for Growth {
    fn from(trend: &Trend) -> Self {
        Self { rate_before: trend.rate_before, change: trend.change() }
    }
}

#[derive(Serialize, JsonSchema)]
struct CostlyFunction {
    name: String,
    label: String,
    #[serde(rename = "self")]
    own: u128,
    /// What `self` went to.
    spent: Spending,
    rate: Option<f64>,
    /// Of the workload where it costs most.
    labels: Labels,
}

pub(crate) async fn get(
    querier: Querier,
    Params(selecting): Params<Selecting>,
    Params(FunctionLimit { limit: Count(limit) }): Params<FunctionLimit>,
) -> Answer<Json<OverviewView>> {
    let selection = selecting.parse()?;
    selection.require_cpu("the overview")?;
    let overview =
        querier.overview(&selection, default_step(selection.range), MAX_WORKLOADS, limit);
    let Overview { workloads, all, trends, functions } = overview.await?;
    let functions = functions.into_iter().map(|function| CostlyFunction {
        name: function.name,
        label: function.label,
        own: function.self_value,
        spent: function.spending,
        rate: function.rate,
        labels: function.labels,
    });
    // Totals can be set side by side only if both periods were recorded for about as long.
    let seconds = |total: u128, rate: Option<f64>| rate.map(|rate| total as f64 / rate);
    let times = seconds(all.total_before, all.rate_before).zip(seconds(all.total, all.rate));
    let workload = |(number, line)| Workload { line, growth: Growth::from(&trends[number]) };
    Ok(Json(OverviewView {
        monthly_cost: workloads.reading.monthly_cost(&workloads.profile_type, all.total),
        price: workloads.reading.price.clone(),
        workloads: TimelineView::new(workloads, workload),
        total: all.total,
        rate: all.rate,
        total_before: all.total_before,
        growth: Growth::from(&all),
        before: trends.iter().map(|trend| trend.total_before).collect(),
        before_is_whole: times.is_some_and(|(before, now)| (before / now - 1.0).abs() < 0.05),
        functions: functions.collect(),
    }))
}
