//! What the store knows without merging a profile: values over time, labels and rollouts.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::response::IntoResponse;
use pilotlight_profile::Labels;
use pilotlight_profile::compact::timestamp;
use pilotlight_profile::time::{TimeRange, parse_duration};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Answer, HttpError, bounded};
use crate::insights::{Insights, image_changes};
use crate::query::{Querier, QueryError, Selection, Timelines};

const DEFAULT_POINTS: u32 = 180;
const DEFAULT_LINES: usize = 10;
const MAX_LINES: usize = 10_000;
const DEFAULT_VALUES: usize = 1000;
const MAX_VALUES: usize = 100_000;
/// The latest are given.
const MAX_ROLLOUTS: usize = 1000;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Parameters {
    query: String,
    from: String,
    to: String,
    step: String,
    by: String,
    function: String,
    limit: Option<usize>,
}

type Request = Result<Query<Parameters>, QueryRejection>;

impl Parameters {
    fn selection(&self) -> Result<Selection, QueryError> {
        Selection::parse(&self.query, &self.from, &self.to)
    }
}

#[derive(Serialize)]
pub(super) struct TimelineView {
    r#type: String,
    unit: String,
    from: String,
    to: String,
    start: String,
    step_seconds: f64,
    lines: Vec<Line>,
    /// The sum of the lines past the limit.
    rest: Option<Line>,
    warnings: Vec<String>,
}

#[derive(Default, Serialize)]
struct Line {
    labels: Labels,
    total: u128,
    points: Vec<u128>,
}

impl Line {
    fn plus(mut self, other: Self) -> Self {
        self.total = self.total.saturating_add(other.total);
        for (ours, theirs) in self.points.iter_mut().zip(other.points) {
            *ours = ours.saturating_add(theirs);
        }
        self
    }
}

impl TimelineView {
    pub(super) fn new(found: Timelines, range: TimeRange, limit: usize) -> Self {
        let mut lines = (found.lines.into_iter()).map(|line| Line {
            labels: line.labels,
            total: line.total,
            points: line.points,
        });
        Self {
            r#type: found.profile_type.name,
            unit: found.profile_type.unit,
            from: range.from.to_string(),
            to: range.to.to_string(),
            start: found.from.to_string(),
            step_seconds: found.step.as_secs_f64(),
            lines: lines.by_ref().take(limit).collect(),
            rest: lines.reduce(Line::plus).map(|rest| Line { labels: Labels::new(), ..rest }),
            warnings: found.warnings,
        }
    }
}

pub(super) fn default_step(range: TimeRange) -> Duration {
    range.to.duration_since(range.from).unsigned_abs() / DEFAULT_POINTS
}

pub(crate) async fn timeline(State(querier): State<Querier>, request: Request) -> Answer {
    let Query(asked) = request?;
    let (selection, limit) =
        (asked.selection()?, bounded("limit", asked.limit, DEFAULT_LINES, MAX_LINES)?);
    let range = selection.range;
    let step = match asked.step.trim() {
        "" => default_step(range),
        step => parse_duration(step).map_err(QueryError::from)?,
    };
    let by: Vec<_> =
        asked.by.split(',').map(str::trim).filter(|it| !it.is_empty()).map(String::from).collect();
    let found = match (&*asked.function, &*by) {
        ("", by) => querier.timelines(&selection, step, by).await?,
        (function, []) => querier.function_timeline(&selection, step, function).await?,
        _ => return Err(HttpError::bad_request("give by or function, not both".into())),
    };
    Ok(Json(TimelineView::new(found, range, limit)).into_response())
}

pub(crate) async fn labels(State(querier): State<Querier>, request: Request) -> Answer {
    let Query(asked) = request?;
    let limit = bounded("limit", asked.limit, DEFAULT_VALUES, MAX_VALUES)?;
    let Selection { selector, range } = asked.selection()?;
    let known = querier.known_series(Some(&selector), range).await?;
    let mut labels = BTreeMap::<&str, BTreeSet<&str>>::new();
    for (name, value) in known.iter().flat_map(|known| &known.series.labels) {
        let values = labels.entry(name).or_default();
        values.insert(value);
        if values.len() > limit {
            values.pop_last();
        }
    }
    let types = querier.profile_types(range).await?;
    let types: Vec<_> = types.iter().map(|it| json!({"type": it.name, "unit": it.unit})).collect();
    Ok(Json(json!({"types": types, "labels": labels})).into_response())
}

pub(crate) async fn rollouts(State(querier): State<Querier>, request: Request) -> Answer {
    let Selection { selector, range } = request?.selection()?;
    let known = querier.known_series(Some(&selector), range).await?;
    let mut found = image_changes(&known);
    found.retain(|change| (range.from..range.to).contains(&timestamp(change.time)));
    let views = found[found.len().saturating_sub(MAX_ROLLOUTS)..].iter().map(|change| {
        let [namespace, workload, container] = change.place;
        json!({"time": timestamp(change.time).to_string(), "namespace": namespace,
            "workload": workload, "container": container,
            "previous_image": change.previous.image, "image": change.image})
    });
    Ok(Json(json!({"rollouts": Vec::from_iter(views)})).into_response())
}

pub(crate) async fn regressions(State(insights): State<Insights>, request: Request) -> Answer {
    let Query(asked) = request?;
    Ok(Json(insights.list(&asked.from, &asked.to).await?).into_response())
}
