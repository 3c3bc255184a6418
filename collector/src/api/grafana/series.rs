//! Values over time, as Grafana reads them: it divides a flow by the step that it asked for.

use std::time::Duration;

use jiff::Timestamp;
use pilotlight_profile::time::TimeRange;
use pilotlight_proto::querier::{
    LabelPair, Point, SelectSeriesRequest, SelectSeriesResponse, Series, StackTraceSelector,
};

use super::request::{self, stored_name};
use super::{Result, types, unimplemented};
use crate::protocol::HttpError;
use crate::query::{Querier, Selection, Timeline, Timelines};

const STEP_SECONDS: std::ops::RangeInclusive<f64> = 0.001..=366.0 * 86_400.0;

pub(super) async fn select(
    querier: Querier,
    asked: SelectSeriesRequest,
) -> Result<SelectSeriesResponse> {
    let SelectSeriesRequest { group_by, step, limit, .. } = asked;
    if asked.stack_trace_selector.is_some_and(|given| given != StackTraceSelector::default()) {
        let message = "Pilotlight does not select stacks by their frames here (select by labels)";
        return Err(unimplemented(message));
    }
    let profile_type = types::parse(&asked.profile_type_id)?;
    let range = request::range(asked.start, asked.end)?;
    let matchers = request::matchers(&asked.label_selector)?;
    if !STEP_SECONDS.contains(&step) {
        return Err(HttpError::bad_request("give a step in seconds, from 0.001 to a year".into()));
    }
    let group_by = request::label_names(group_by)?;
    let Some(selector) = request::selector(&profile_type, &matchers) else {
        return Ok(SelectSeriesResponse::default());
    };

    let by: Vec<_> = group_by.iter().map(|label| stored_name(label)).collect();
    let step = Duration::from_secs_f64(step);
    let limit = usize::try_from(limit).ok().filter(|&limit| limit > 0).unwrap_or(usize::MAX);
    let found = querier.timelines(&Selection { selector, range }, step, &by, limit).await?;
    super::require_whole(&found.reading, &found.warnings)?;
    let series = found.lines.iter().map(|line| {
        let pair = |name: &String| {
            let value = line.labels.get(stored_name(name))?.clone();
            Some(LabelPair { name: name.clone(), value })
        };
        let labels = group_by.iter().filter_map(pair).collect();
        Series { labels, points: points(&found, line, step, range) }
    });
    let series: Vec<_> = series.filter(|line| !line.points.is_empty()).collect();
    if !series.is_empty() {
        types::check_unit(&profile_type, &found.profile_type)?;
    }
    Ok(SelectSeriesResponse { series })
}

/// From the line's first value to its last, each at the end of its step or else of the range. A step
/// that was not recorded has no point.
fn points(found: &Timelines, line: &Timeline, asked: Duration, range: TimeRange) -> Vec<Point> {
    let is_level = found.profile_type.is_level();
    let (from, step) = (found.from.as_millisecond(), found.step.as_millis() as i64);
    let [start, end, now] =
        [range.from, range.to, Timestamp::now()].map(|time| time.as_millisecond());
    let steps = (1..).map(|steps| from + steps * step).zip(&line.rates);
    // Some nodes have yet to send their part of a step that is not over.
    let steps = steps.filter(|&(at, _)| at > start && at - step < end && (is_level || at <= now));
    let scale = if is_level { 1.0 } else { asked.as_secs_f64() };
    let point = |(at, rate): (i64, &Option<f64>)| {
        Some(Point { value: (*rate)? * scale, timestamp: at.min(end) })
    };
    let mut points = Vec::from_iter(steps.filter_map(point).skip_while(|point| point.value == 0.0));
    points.truncate(points.iter().rposition(|point| point.value > 0.0).map_or(0, |last| last + 1));
    points
}
