//! Reads a request's times and selectors as Pilotlight's own.

use jiff::Timestamp;
use pilotlight_profile::labels::{SERVICE, label};
use pilotlight_profile::time::{TimeError, TimeRange, timestamp};
use pilotlight_profile::{Labels, Matchers, ProfileType, Selector};

use super::{Result, types};
use crate::protocol::HttpError;
use crate::query::QueryError;

/// Grafana's name for [`SERVICE`]. Profiles Drilldown shows no series that lacks it.
pub(super) const SERVICE_NAME: &str = "service_name";
const TYPE_LABELS: [&str; 2] = ["__name__", "__profile_type__"];
const MAX_SELECTORS: usize = 16;
const MAX_LABEL_NAMES: usize = 64;

/// The label in the store that one in a request stands for.
pub(super) fn stored_name(label: &str) -> &str {
    if label == SERVICE_NAME { SERVICE } else { label }
}

pub(super) fn with_service_name(mut labels: Labels) -> Labels {
    let service = label(&labels, SERVICE).to_owned();
    labels.insert(SERVICE_NAME.into(), service);
    labels
}

pub(super) fn is_type_label(label: &str) -> bool {
    TYPE_LABELS.contains(&label)
}

/// What Pyroscope has on every series of a type.
pub(super) fn type_labels(profile_type: &ProfileType) -> Labels {
    let described = types::describe(profile_type);
    TYPE_LABELS.map(String::from).into_iter().zip([described.name, described.id]).collect()
}

/// The labels to group by, in order and each once.
pub(super) fn label_names(mut names: Vec<String>) -> Result<Vec<String>> {
    names.sort_unstable();
    names.dedup();
    if names.len() > MAX_LABEL_NAMES {
        let message =
            format!("the request is over the limit of {MAX_LABEL_NAMES} labels to group by");
        return Err(HttpError::bad_request(message));
    }
    Ok(names)
}

/// Selectors of which a series must match one. With none given, every series does.
pub(super) fn any_of(selectors: &[String]) -> Result<Vec<Matchers>> {
    match selectors.len() {
        0 => Ok(vec![Matchers::default()]),
        1..=MAX_SELECTORS => selectors.iter().map(|text| matchers(text)).collect(),
        _ => Err(HttpError::bad_request(format!(
            "the request is over the limit of {MAX_SELECTORS} selectors"
        ))),
    }
}

pub(super) fn matchers(text: &str) -> Result<Matchers> {
    Ok(text.parse().map_err(QueryError::Selector)?)
}

/// `None` if the matchers rule the type out.
pub(super) fn selector(profile_type: &ProfileType, matchers: &Matchers) -> Option<Selector> {
    fn stored(label: &str) -> Option<&str> {
        (!is_type_label(label)).then(|| stored_name(label))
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
