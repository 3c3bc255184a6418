//! What the store knows without merging a profile: values over time, labels and rollouts.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::response::IntoResponse;
use pilotlight_profile::time::{TimeRange, parse_duration, timestamp};
use pilotlight_profile::{Reading, Series};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::question::AskedLens;
use super::{Answer, bounded};
use crate::memory;
use crate::protocol::HttpError;
use crate::query::{FirstValues, Querier, QueryError, Selection, Timeline, Timelines};
use crate::rollouts::{Insights, image_changes, latest_activity};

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

/// Each line also has the fields of a `T`.
#[derive(Serialize)]
pub(super) struct TimelineView<T> {
    r#type: String,
    unit: String,
    from: Option<String>,
    to: Option<String>,
    asked_from: Option<String>,
    asked_to: Option<String>,
    recorded_seconds: Option<f64>,
    start: String,
    step_seconds: f64,
    lines: Vec<LineView<T>>,
    /// The sum of the lines past the limit.
    rest: Option<Timeline>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct LineView<T> {
    #[serde(flatten)]
    line: Timeline,
    #[serde(flatten)]
    more: T,
}

impl<T> TimelineView<T> {
    /// `more` takes the number of a line.
    pub(super) fn new(found: Timelines, more: impl Fn(usize) -> T) -> Self {
        let Reading { range, asked, recorded_seconds, .. } = found.reading;
        let view = |(number, line)| LineView { line, more: more(number) };
        Self {
            r#type: found.profile_type.name,
            unit: found.profile_type.unit,
            from: range.map(|range| range.from.to_string()),
            to: range.map(|range| range.to.to_string()),
            asked_from: asked.map(|range| range.from.to_string()),
            asked_to: asked.map(|range| range.to.to_string()),
            recorded_seconds,
            start: found.from.to_string(),
            step_seconds: found.step.as_secs_f64(),
            lines: found.lines.into_iter().enumerate().map(view).collect(),
            rest: found.rest,
            warnings: found.warnings,
        }
    }
}

pub(super) fn default_step(range: TimeRange) -> Duration {
    range.to.duration_since(range.from).unsigned_abs() / DEFAULT_POINTS
}

pub(crate) async fn timeline(
    State(querier): State<Querier>,
    AskedLens(lens): AskedLens,
    request: Request,
) -> Answer {
    let Query(asked) = request?;
    let (selection, limit) =
        (asked.selection()?, bounded("limit", asked.limit, DEFAULT_LINES, MAX_LINES)?);
    let range = selection.range;
    let step = match asked.step.trim() {
        "" => default_step(range),
        step => parse_duration(step).map_err(QueryError::from)?,
    };
    let by: Vec<_> = asked.by.split(',').map(str::trim).filter(|it| !it.is_empty()).collect();
    let found = match (&*asked.function, &*by) {
        ("", by) => querier.timelines(&selection, step, by, limit).await?,
        (function, []) => querier.function_timeline(&selection, step, function, lens).await?,
        _ => return Err(HttpError::bad_request("give by or function, not both".into())),
    };
    Ok(Json(TimelineView::new(found, |_| ())).into_response())
}

pub(crate) async fn labels(State(querier): State<Querier>, request: Request) -> Answer {
    let Query(asked) = request?;
    let limit = bounded("limit", asked.limit, DEFAULT_VALUES, MAX_VALUES)?;
    let Selection { selector, range } = asked.selection()?;
    let mut labels = BTreeMap::<String, FirstValues>::new();
    let note = |series: Series| {
        for (name, value) in series.labels {
            if !labels.contains_key(&name) {
                memory::keep(3 * name.len() + size_of::<[String; 32]>())?;
            }
            labels.entry(name).or_insert_with(|| FirstValues::new(limit)).insert(value)?;
        }
        Ok(())
    };
    querier.for_each_known_series(&selector, range, note).await?;
    let labels = labels.into_iter().map(|(name, values)| (name, values.into_vec()));
    let labels = BTreeMap::from_iter(labels);
    let types = querier.profile_types(range).await?;
    let types: Vec<_> = types.iter().map(|it| json!({"type": it.name, "unit": it.unit})).collect();
    Ok(Json(json!({"types": types, "labels": labels})).into_response())
}

pub(crate) async fn rollouts(State(querier): State<Querier>, request: Request) -> Answer {
    let Selection { selector, range } = request?.selection()?;
    let known = querier.known_series(&selector, range).await?;
    let activity = latest_activity(&querier, &known, range.to).await?;
    let mut found = image_changes(&known, &activity);
    found.retain(|change| (range.from..range.to).contains(&timestamp(change.time)));
    let views = found[found.len().saturating_sub(MAX_ROLLOUTS)..].iter().map(|change| {
        let [namespace, workload, container] = change.place;
        json!({"time": timestamp(change.time).to_string(), "namespace": namespace,
            "workload": workload, "container": container,
            "previous_image": change.previous_image.name, "image": change.image.name,
            "previous_digest": change.previous_image.digest, "digest": change.image.digest})
    });
    Ok(Json(json!({"rollouts": Vec::from_iter(views)})).into_response())
}

pub(crate) async fn regressions(State(insights): State<Insights>, request: Request) -> Answer {
    let Query(asked) = request?;
    Ok(Json(insights.list(&asked.from, &asked.to).await?).into_response())
}
