//! Values over time, as Grafana reads them: it divides a flow by the step that it asked for.

use std::time::Duration;

use jiff::Timestamp;
use pilotlight_profile::Selector;
use pilotlight_profile::compact::{Tier, nanos, timestamp};
use pilotlight_profile::time::TimeRange;
use pilotlight_proto::querier::{
    LabelPair, Point, SelectSeriesRequest, SelectSeriesResponse, Series,
};

use super::request::{self, stored_name};
use super::{Result, types};
use crate::http::HttpError;
use crate::query::{Querier, Selection, Timeline, Timelines};

const STEP_SECONDS: std::ops::RangeInclusive<f64> = 0.001..=366.0 * 86_400.0;
const MAX_GROUP_LABELS: usize = 64;
/// A longer step widens the range, which may reach coarser data. There are three tiers.
const MAX_ROUNDS: usize = 4;

pub(super) async fn select(
    querier: Querier,
    asked: SelectSeriesRequest,
) -> Result<SelectSeriesResponse> {
    let SelectSeriesRequest { mut group_by, step, limit, .. } = asked;
    request::refuse_filters(asked.stack_trace_selector, &[])?;
    let profile_type = types::parse(&asked.profile_type_id)?;
    let range = request::range(asked.start, asked.end)?;
    let matchers = request::matchers(&asked.label_selector)?;
    if !STEP_SECONDS.contains(&step) {
        return Err(HttpError::bad_request("give a step in seconds, from 0.001 to a year".into()));
    }
    group_by.sort_unstable();
    group_by.dedup();
    if group_by.len() > MAX_GROUP_LABELS {
        let message =
            format!("the request is over the limit of {MAX_GROUP_LABELS} labels to group by");
        return Err(HttpError::bad_request(message));
    }
    let Some(selector) = request::selector(&profile_type, &matchers) else {
        return Ok(SelectSeriesResponse::default());
    };

    let by: Vec<_> = group_by.iter().map(|label| stored_name(label).to_owned()).collect();
    let step = Duration::from_secs_f64(step);
    let found = in_whole_steps(&querier, selector, range, step, &by).await?;
    let now = Timestamp::now();
    let series = found.lines.iter().map(|line| {
        let pair = |name: &String| {
            let value = line.labels.get(stored_name(name))?.clone();
            Some(LabelPair { name: name.clone(), value })
        };
        let labels = group_by.iter().filter_map(pair).collect();
        Series { labels, points: points(&found, line, step, range.to, now) }
    });
    let limit = usize::try_from(limit).ok().filter(|&limit| limit > 0).unwrap_or(usize::MAX);
    let series: Vec<_> = series.filter(|it| !it.points.is_empty()).take(limit).collect();
    if !series.is_empty() {
        types::check_unit(&profile_type, &found.profile_type)?;
    }
    Ok(SelectSeriesResponse { series })
}

/// A step that the range cuts would show too low a rate, so the range is widened. Only the store's
/// answer tells how long a step its data needs.
async fn in_whole_steps(
    querier: &Querier,
    selector: Selector,
    range: TimeRange,
    asked: Duration,
    by: &[String],
) -> Result<Timelines> {
    let mut step = (asked.as_nanos() as u64).next_multiple_of(Tier::Recent.resolution() as u64);
    let [from, to] = [range.from, range.to].map(|time| nanos(time) as u64);
    let (mut selection, mut rounds) = (Selection { selector, range }, 1);
    loop {
        let [from, to] = [from - from % step, to.next_multiple_of(step)]
            .map(|time| timestamp(i64::try_from(time).unwrap_or(i64::MAX)));
        selection.range = TimeRange { from, to };
        let found = querier.timelines(&selection, Duration::from_nanos(step), by).await?;
        if found.step.as_nanos() == step.into() || rounds == MAX_ROUNDS {
            return Ok(found);
        }
        (step, rounds) = (found.step.as_nanos() as u64, rounds + 1);
    }
}

/// From the line's first value to its last, each at the end of its step or else of the range.
fn points(
    found: &Timelines,
    line: &Timeline,
    asked: Duration,
    end: Timestamp,
    now: Timestamp,
) -> Vec<Point> {
    let is_level = found.profile_type.is_level();
    let (from, step) = (found.from.as_millisecond(), found.step.as_millis() as i64);
    let ends = (1..).map(|steps| from + steps * step);
    // A flow's step that is not over has only a part of its value.
    let steps =
        ends.zip(&line.points).take_while(|&(at, _)| is_level || at <= now.as_millisecond());
    // A level is 0 in the steps between two readings.
    let steps = steps.skip_while(|&(_, &value)| value == 0).filter(|&(_, &it)| !is_level || it > 0);
    let scale = if is_level { 1.0 } else { asked.div_duration_f64(found.step) };
    let point = |(at, &value): (i64, &u128)| Point {
        value: value as f64 * scale,
        timestamp: at.min(end.as_millisecond()),
    };
    let mut points: Vec<_> = steps.map(point).collect();
    points.truncate(points.iter().rposition(|it| it.value > 0.0).map_or(0, |last| last + 1));
    points
}
