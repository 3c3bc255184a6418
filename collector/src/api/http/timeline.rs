//! Values over time.

use std::time::Duration;

use axum::Json;
use pilotlight_profile::ProfileType;
use pilotlight_profile::time::{TimeRange, parse_duration};
use pilotlight_report::RangeRead;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Answer;
use super::input::{Count, Filtering, Params, Selecting, comma_separated};
use crate::protocol::HttpError;
use crate::query::{Querier, QueryError, Timeline, Timelines};

const DEFAULT_POINTS: u32 = 180;

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Lines {
    /// A duration, which is rounded up to what is stored. By default it is 1/180 of the range.
    step: String,
    /// Label names, with commas between them. There is a line for each combination of their values.
    by: String,
    /// The number of lines.
    limit: Count<10, 10_000>,
    /// In place of `by`: this function's cost, as two lines whose label `value` is `self` and
    /// `total`. `focus` and `hide` apply to it.
    function: String,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Timeline")]
pub(crate) struct TimelineView<Line> {
    #[serde(flatten)]
    profile_type: ProfileType,
    #[serde(flatten)]
    range: RangeRead,
    /// When the first step begins, in RFC 3339.
    start: String,
    step_seconds: f64,
    /// Largest first.
    lines: Vec<Line>,
    /// The sum of the lines past the limit, with no labels.
    rest: Option<Timeline>,
    /// What was left out, such as another source, another unit or an unreadable block.
    warnings: Vec<String>,
}

impl<Line> TimelineView<Line> {
    /// `line` takes each line with its number.
    pub(super) fn new(found: Timelines, line: impl Fn((usize, Timeline)) -> Line) -> Self {
        Self {
            profile_type: found.profile_type,
            range: RangeRead::from(&found.reading),
            start: found.from.to_string(),
            step_seconds: found.step.as_secs_f64(),
            lines: found.lines.into_iter().enumerate().map(line).collect(),
            rest: found.rest,
            warnings: found.warnings,
        }
    }
}

pub(super) fn default_step(range: TimeRange) -> Duration {
    range.to.duration_since(range.from).unsigned_abs() / DEFAULT_POINTS
}

pub(super) fn parse_step(step: &str, range: TimeRange) -> Result<Duration, QueryError> {
    match step.trim() {
        "" => Ok(default_step(range)),
        step => Ok(parse_duration(step)?),
    }
}

pub(crate) async fn get(
    querier: Querier,
    Params(selecting): Params<Selecting>,
    Params(asked): Params<Lines>,
    Params(filtering): Params<Filtering>,
) -> Answer<Json<TimelineView<Timeline>>> {
    let selection = selecting.parse()?;
    let step = parse_step(&asked.step, selection.range)?;
    let by = comma_separated(&asked.by);
    let found = match (&*asked.function, &*by) {
        ("", by) => querier.timelines(&selection, step, by, asked.limit.0).await?,
        (name, []) => querier.function_timeline(&selection, step, name, filtering.into()).await?,
        _ => return Err(HttpError::bad_request("give by or function, not both".into())),
    };
    Ok(Json(TimelineView::new(found, |(_, line)| line)))
}
