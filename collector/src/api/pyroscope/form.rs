//! `POST /ingest`: the profile is the body or a field of a form, and the query says what it is.

use std::collections::BTreeMap;
use std::hash::Hash;

use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{DefaultBodyLimit, Extension, FromRequest, Multipart, Query, Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use bytes::Bytes;
use jiff::Timestamp;
use pilotlight_profile::read::{self, Limits};
use pilotlight_profile::time::TimeRange;
use pilotlight_profile::{Counters, Labels, Slice};
use serde::Deserialize;
use xxhash_rust::xxh3::Xxh3;

use super::upload::{Upload, states_its_time};
use super::{HttpError, Push, PushReceiver, invalid, unreadable};
use crate::rights::Caller;

/// The aggregation of values that are averaged over time, not added up.
const AVERAGE: &str = "average";
const MAX_CONFIG_BYTES: usize = 64 << 10;
/// What older clients put at the end of the application's name, and our types for them.
const SUFFIXES: [(&str, &str); 10] = [
    ("cpu", "cpu"),
    ("itimer", "cpu"),
    ("wall", "wall"),
    ("alloc_space", "alloc_space"),
    ("alloc_objects", "alloc_objects"),
    ("inuse_space", "inuse_space"),
    ("inuse_objects", "inuse_objects"),
    ("goroutines", "goroutines"),
    ("mutex_duration", "lock"),
    ("block_duration", "block"),
];

#[derive(Debug, Default, Deserialize, Hash)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Parameters {
    name: String,
    from: String,
    until: String,
    format: String,
    units: String,
    sample_rate: String,
    aggregation_type: String,
}

#[derive(Debug, Default, Hash)]
struct Fields {
    profile: Bytes,
    /// The reading before, of counters that run since the program's start.
    previous: Bytes,
    config: BTreeMap<String, TypeConfig>,
}

#[derive(Debug, Default, Deserialize, Hash)]
#[serde(default, rename_all = "kebab-case")]
struct TypeConfig {
    display_name: String,
    cumulative: bool,
    aggregation: String,
}

pub(super) async fn ingest(
    State(receiver): State<PushReceiver>,
    Extension(caller): Extension<Caller>,
    parameters: Result<Query<Parameters>, QueryRejection>,
    headers: HeaderMap,
    body: Body,
) -> Result<(), HttpError> {
    let (body, _room) = receiver.admission.whole(body).await?;
    let Query(parameters) = parameters?;
    let fields = fields(&headers, body).await?;
    receiver
        .ingest
        .store_push(caller, move || read_push(&parameters, &fields, Timestamp::now()))
        .await
}

async fn fields(headers: &HeaderMap, body: Bytes) -> Result<Fields, HttpError> {
    let media_type = headers.get(CONTENT_TYPE).map(|value| value.as_bytes().to_ascii_lowercase());
    if !media_type.is_some_and(|name| name.starts_with(b"multipart/")) {
        return Ok(Fields { profile: body, ..Fields::default() });
    }
    let broken = |why: String| invalid(format!("cannot read the form: {why}"));
    let mut request = Request::new(Body::from(body));
    *request.headers_mut() = headers.clone();
    DefaultBodyLimit::disable().apply(&mut request);
    let mut form =
        Multipart::from_request(request, &()).await.map_err(|error| broken(error.body_text()))?;
    let mut fields = Fields::default();
    while let Some(field) = form.next_field().await.map_err(|error| broken(error.body_text()))? {
        let name = field.name().unwrap_or_default().to_owned();
        let bytes = field.bytes().await.map_err(|error| broken(error.body_text()))?;
        match name.as_str() {
            "profile" | "jfr" => fields.profile = bytes,
            "prev_profile" => fields.previous = bytes,
            "sample_type_config" if bytes.len() > MAX_CONFIG_BYTES => {
                return Err(broken(format!("{name} is over {MAX_CONFIG_BYTES} bytes")));
            }
            "sample_type_config" => {
                let config = serde_json::from_slice(&bytes);
                fields.config = config.map_err(|error| broken(format!("{name}: {error}")))?;
            }
            _ => {}
        }
    }
    Ok(fields)
}

fn read_push(parameters: &Parameters, fields: &Fields, now: Timestamp) -> Result<Push, HttpError> {
    let (labels, suffix_type) = labels(&parameters.name)?;
    let (from, until) = (time(&parameters.from, now)?, time(&parameters.until, now)?);
    if let format @ ("trie" | "tree" | "lines" | "speedscope") = parameters.format.as_str() {
        let message = format!("format={format} is not read (send pprof, jfr or folded)");
        return Err(HttpError(StatusCode::UNPROCESSABLE_ENTITY, message));
    }
    let mut contents = read::any(&fields.profile, Limits::NETWORK).map_err(unreadable)?;
    if contents.is_untyped() {
        let is_level = parameters.aggregation_type.eq_ignore_ascii_case(AVERAGE);
        let name = suffix_type.unwrap_or(match parameters.units.as_str() {
            "objects" if is_level => "inuse_objects",
            "bytes" if is_level => "inuse_space",
            "objects" => "alloc_objects",
            "bytes" => "alloc_space",
            "goroutines" => "goroutines",
            "lock_nanoseconds" => "lock",
            "lock_samples" => "contentions",
            _ if is_level => "inuse_samples",
            _ => "cpu",
        });
        let period = 1_000_000_000 / rate(&parameters.sample_rate)?;
        // Time is pushed as a count of samples, whichever clock took them.
        let counted = if name == "wall" { "cpu" } else { name };
        contents.keep_only(counted, period).map_err(unreadable)?;
        contents.block.slices[0].series.profile_type.name = name.into();
    } else if !parameters.sample_rate.is_empty() && contents.lacks_period() {
        contents.set_period(1_000_000_000 / rate(&parameters.sample_rate)?);
    }
    let mut block = contents.block;
    for slice in &mut block.slices {
        let config = fields.config.get(&slice.series.profile_type.name);
        if config.is_some_and(|config| config.aggregation.eq_ignore_ascii_case(AVERAGE)) {
            make_level(slice);
        }
    }
    if !fields.previous.is_empty() {
        let mut counters = Counters::default();
        counters.difference(read::pprof(&fields.previous).map_err(unreadable)?);
        block.slices.iter_mut().for_each(read::adopt);
        block = counters.difference(block);
    }
    let configs = || fields.config.values();
    let is_mutex = configs().any(|config| config.display_name.starts_with("mutex"));
    let is_cumulative = fields.previous.is_empty() && configs().any(|config| config.cumulative);
    // Words such as `now` are a new time in each request.
    let is_fixed = until.is_some() && parameters.until.parse::<u64>().is_ok();
    let identity = (is_fixed || states_its_time(&block)).then(|| {
        let mut hasher = Xxh3::new();
        (parameters, fields).hash(&mut hasher);
        hasher.digest128()
    });
    let upload = Upload { labels, is_mutex, is_cumulative, is_end_stamped: false, from, until };
    let left_out = upload.apply(&mut block, now);
    Ok(Push { block, identity, left_out })
}

/// The store knows a level by its name.
fn make_level(slice: &mut Slice) {
    read::adopt(slice);
    let profile_type = &mut slice.series.profile_type;
    if !profile_type.is_level() {
        profile_type.name = format!("inuse_{}", profile_type.name.trim_start_matches("alloc_"));
    }
}

/// Reads `application[.type][{name=value,…}]`.
fn labels(name: &str) -> Result<(Labels, Option<&'static str>), HttpError> {
    let bad = || invalid("name must be like shop.web or shop.web{region=eu,tier=front}");
    let (application, pairs) = match name.trim().split_once('{') {
        Some((application, rest)) => (application.trim(), rest.strip_suffix('}').ok_or_else(bad)?),
        None => (name.trim(), ""),
    };
    let typed = application.rsplit_once('.').and_then(|(stem, suffix)| {
        SUFFIXES.iter().find(|known| known.0 == suffix).map(|known| (stem, Some(known.1)))
    });
    let (application, suffix_type) = typed.unwrap_or((application, None));
    if application.is_empty() {
        return Err(bad());
    }
    let mut labels = Labels::from([("service_name".into(), application.into())]);
    for pair in pairs.split(',').filter(|pair| !pair.trim().is_empty()) {
        let (name, value) = pair.split_once('=').ok_or_else(bad)?;
        labels.insert(name.trim().into(), value.trim().into());
    }
    Ok((labels, suffix_type))
}

fn rate(text: &str) -> Result<u64, HttpError> {
    let hertz = if text.is_empty() { Some(100) } else { text.trim().parse().ok() };
    let hertz = hertz.filter(|hertz| (1..=1_000_000_000).contains(hertz));
    hertz.ok_or_else(|| invalid("sampleRate must be a whole number of samples a second, like 100"))
}

/// A number's length tells its unit. 0 is no time.
fn time(text: &str, now: Timestamp) -> Result<Option<Timestamp>, HttpError> {
    let nanos_in_unit = match text.len() {
        13 => 1_000_000,
        16 => 1000,
        19 => 1,
        _ => 1_000_000_000,
    };
    let time = match text.parse::<u64>() {
        _ if text.is_empty() || text == "0" => return Ok(None),
        Ok(number) => Timestamp::from_nanosecond(i128::from(number) * nanos_in_unit).ok(),
        Err(_) => TimeRange::parse(text, text, now).ok().map(|range| range.to),
    };
    let time = time.filter(|time| i64::try_from(time.as_nanosecond()).is_ok());
    time.map(Some).ok_or_else(|| invalid("from and until must be Unix times, like 1767225600"))
}
