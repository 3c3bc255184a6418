//! The first page's figures: the CPU time of each workload and of the costliest functions.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::response::IntoResponse;
use jiff::Timestamp;
use pilotlight_profile::time::TimeRange;
use pilotlight_profile::{Labels, ProfileType};
use serde::{Deserialize, Serialize};

use super::trends::{TimelineView, default_step};
use super::{Answer, bounded};
use crate::query::{Querier, QueryError, Selection, Timelines};

const DEFAULT_FUNCTIONS: usize = 20;
const MAX_FUNCTIONS: usize = 1000;
const MAX_WORKLOADS: usize = 2000;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Parameters {
    from: String,
    to: String,
    limit: Option<usize>,
}

#[derive(Serialize)]
struct Overview {
    #[serde(flatten)]
    workloads: TimelineView,
    total: u128,
    total_before: u128,
    /// For each line, its total in the period before.
    before: Vec<u128>,
    /// Recording had begun when that period did. Otherwise everything would seem to have grown.
    before_is_whole: bool,
    functions: Vec<FunctionView>,
}

#[derive(Serialize)]
struct FunctionView {
    name: String,
    #[serde(rename = "self")]
    own: u128,
    /// Where it costs most.
    labels: Labels,
}

pub(crate) async fn get(
    State(querier): State<Querier>,
    request: Result<Query<Parameters>, QueryRejection>,
) -> Answer {
    let Query(Parameters { from, to, limit }) = request?;
    let limit = bounded("limit", limit, DEFAULT_FUNCTIONS, MAX_FUNCTIONS)?;
    let selection = Selection::parse("cpu", &from, &to)?;
    let range = selection.range;
    let length = range.to.duration_since(range.from);
    let earlier =
        TimeRange { from: range.from.checked_sub(length).unwrap_or(range.from), to: range.from };
    let until_then = TimeRange { from: Timestamp::UNIX_EPOCH.min(earlier.from), to: earlier.from };
    let (now, earlier, costliest, older_types) = tokio::try_join!(
        by_workload(&querier, range, default_step(range)),
        by_workload(&querier, earlier, length.unsigned_abs()),
        querier.costliest_functions(&selection, limit),
        querier.profile_types(until_then),
    )?;

    let sum = |it: &Timelines| it.lines.iter().map(|line| line.total).fold(0, u128::saturating_add);
    let totals: BTreeMap<_, _> = earlier.lines.iter().map(|it| (&it.labels, it.total)).collect();
    let before = now.lines.iter().map(|line| totals.get(&line.labels).copied().unwrap_or(0));
    let functions = costliest.into_iter().map(|function| {
        let main = function.workloads.into_iter().max_by_key(|&(_, own)| own);
        let labels = main.map(|(labels, _)| labels).unwrap_or_default();
        FunctionView { name: function.name, own: function.self_value, labels }
    });
    let overview = Overview {
        total: sum(&now),
        total_before: sum(&earlier),
        before: before.take(MAX_WORKLOADS).collect(),
        before_is_whole: older_types.contains(&ProfileType::cpu()),
        functions: functions.collect(),
        workloads: TimelineView::new(now, range, MAX_WORKLOADS),
    };
    Ok(Json(overview).into_response())
}

/// Outside Kubernetes, a container or a service is a workload of its own. Only those series are
/// told apart by more than their namespace and workload, which the store answers fastest.
async fn by_workload(
    querier: &Querier,
    range: TimeRange,
    step: Duration,
) -> Result<Timelines, QueryError> {
    let select = |query: &str| query.parse().map(|selector| Selection { selector, range });
    let by = ["namespace", "workload"].map(String::from);
    let mut all = querier.timelines(&select("cpu")?, step, &by).await?;
    if all.lines.iter().any(|line| !line.labels.contains_key("workload")) {
        let by = ["namespace", "container", "unit"].map(String::from);
        let loose = querier.timelines(&select(r#"cpu{workload=""}"#)?, all.step, &by).await?;
        all.lines.retain(|line| line.labels.contains_key("workload"));
        all.lines.extend(loose.lines);
    }
    all.lines.retain(|line| line.total > 0);
    all.lines.sort_by_key(|line| std::cmp::Reverse(line.total));
    Ok(all)
}
