//! Reads a request's times and selectors as Pilotlight's own.

use axum::http::StatusCode;
use jiff::Timestamp;
use pilotlight_profile::time::{TimeError, TimeRange, timestamp};
use pilotlight_profile::{Labels, Matchers, ProfileType, Selector};
use pilotlight_proto::querier::StackTraceSelector;

use super::{Result, types};
use crate::protocol::HttpError;
use crate::query::QueryError;

/// Dashboards made for Pyroscope select by this, which is Pilotlight's `workload`.
pub(super) const SERVICE_NAME: &str = "service_name";
const TYPE_LABELS: [&str; 2] = ["__name__", "__profile_type__"];

/// The label in the store that one in a request stands for.
pub(super) fn stored_name(label: &str) -> &str {
    if label == SERVICE_NAME { "workload" } else { label }
}

/// What Pyroscope has on every series of a type.
pub(super) fn type_labels(profile_type: &ProfileType) -> Labels {
    let described = types::describe(profile_type);
    TYPE_LABELS.map(String::from).into_iter().zip([described.name, described.id]).collect()
}

pub(super) fn matchers(text: &str) -> Result<Matchers> {
    Ok(text.parse().map_err(QueryError::Selector)?)
}

/// `None` if the matchers rule the type out.
pub(super) fn selector(profile_type: &ProfileType, matchers: &Matchers) -> Option<Selector> {
    fn stored(label: &str) -> Option<&str> {
        (!TYPE_LABELS.contains(&label)).then(|| stored_name(label))
    }
    let allowed =
        type_labels(profile_type).iter().all(|(name, value)| matchers.allows(name, value));
    allowed.then(|| matchers.select(&profile_type.name, stored))
}

pub(super) fn range(start: i64, end: i64) -> Result<TimeRange> {
    let time = |millis: i64| {
        let nanos = millis.checked_mul(1_000_000).filter(|&nanos| nanos >= 0);
        nanos.map(timestamp).ok_or_else(|| {
            HttpError::bad_request(format!("{millis} is not a time (give Unix milliseconds)"))
        })
    };
    match (time(start)?, time(end)?) {
        _ if end == 0 => {
            Err(HttpError::bad_request("give a start and an end, in Unix milliseconds".into()))
        }
        (from, to) if from > to => Err(QueryError::Time(TimeError::Backwards { from, to }).into()),
        (from, to) => Ok(TimeRange { from, to }),
    }
}

pub(super) fn range_or_all(start: i64, end: i64) -> Result<TimeRange> {
    match (start, end) {
        (0, 0) => Ok(TimeRange { from: Timestamp::UNIX_EPOCH, to: timestamp(i64::MAX) }),
        _ => range(start, end),
    }
}

/// Passing over a filter would show more than was asked for, as if it were that.
pub(super) fn refuse_filters(
    stacks: Option<StackTraceSelector>,
    ids: &[Vec<String>],
) -> Result<()> {
    let by = if stacks.is_some_and(|given| given != StackTraceSelector::default()) {
        "their frames"
    } else if ids.iter().any(|ids| !ids.is_empty()) {
        "span, trace or profile ID"
    } else {
        return Ok(());
    };
    let message = format!("Pilotlight does not select stacks by {by} here (select by labels)");
    Err(HttpError(StatusCode::NOT_IMPLEMENTED, message))
}
