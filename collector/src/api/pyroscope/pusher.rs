//! `push.v1.PusherService/Push`, over Connect and over gRPC.

use axum::body::Body;
use axum::extract::{Extension, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use jiff::Timestamp;
use pilotlight_profile::limits::{MAX_LABEL_BYTES, MAX_LABELS};
use pilotlight_profile::read::{self, Limits};
use pilotlight_profile::{Block, FrameKind, Labels, StackCopier};
use tonic::Status;
use xxhash_rust::xxh3::xxh3_128;

use super::upload::{Upload, states_its_time};
use super::{HttpError, Push, PushReceiver, TOO_LARGE, invalid, unreadable};
use crate::memory;
use crate::protocol::connect::{ConnectError, Encoding};
use crate::protocol::grpc::{self, PREFIX_BYTES};
use crate::rights::Caller;

const MAX_PROFILES: usize = 256;
const MAX_SLICES: usize = 4 * MAX_PROFILES;
/// Of one series' labels. Each type of each profile has its own copy of them.
const MAX_SERIES_LABEL_BYTES: usize = 4 * MAX_LABEL_BYTES;
/// A gRPC message with no fields.
const EMPTY_FRAME: &[u8] = &[0; PREFIX_BYTES];

pub(super) async fn push(
    State(receiver): State<PushReceiver>,
    Extension(caller): Extension<Caller>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let is_grpc = grpc::is_grpc(&headers);
    let stored = async {
        let (body, _room) = receiver.admission.whole(body).await?;
        if !is_grpc && Encoding::of(&headers) != Some(Encoding::Protobuf) {
            let message = "send protobuf, as application/proto or application/grpc".into();
            return Err(HttpError(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
        }
        let message = body.slice(if is_grpc { PREFIX_BYTES.min(body.len()) } else { 0 }..);
        receiver.ingest.store_push(caller, move || read_push(&message, Timestamp::now())).await
    };
    match stored.await {
        Ok(()) if is_grpc => {
            let ok = (HeaderName::from_static("grpc-status"), HeaderValue::from_static("0"));
            let trailers = std::future::ready(Some(Ok(HeaderMap::from_iter([ok]))));
            let body = Body::new(Body::from(EMPTY_FRAME).with_trailers(trailers));
            ([(CONTENT_TYPE, "application/grpc")], body).into_response()
        }
        Ok(()) => [(CONTENT_TYPE, Encoding::Protobuf.media_type())].into_response(),
        Err(error) if is_grpc => Status::from(ConnectError(error)).into_http(),
        Err(error) => ConnectError(error).into_response(),
    }
}

/// A request has series (1). Each has labels (1), of a name (1) and a value (2), and samples (2),
/// of which each holds a pprof file (1). All of them share the limits of one profile.
fn read_push(message: &[u8], now: Timestamp) -> Result<Push, HttpError> {
    let mut limits = Limits::NETWORK;
    let message = read::inflate(message, limits).map_err(unreadable)?;
    let mut push = Push { identity: Some(xxh3_128(&message)), ..Push::default() };
    let mut profiles = 0;
    for series in repeated(&message, 1, MAX_PROFILES, "series")? {
        let labels = labels(series)?;
        let name = labels.get("__name__").map_or("", String::as_str);
        let is_mutex = name == "mutex";
        // Alloy sends these three only as differences, and leaves godeltaprof's unmarked.
        let is_alloys = ["memory", "mutex", "block"].contains(&name);
        let marked = labels.get("__delta__").map(|value| value != "false");
        let wants_difference = marked.or(is_alloys.then_some(false));
        let mut upload = Upload { labels, is_mutex, ..Upload::default() };
        for sample in repeated(series, 2, MAX_PROFILES, "profiles")? {
            profiles += 1;
            within(profiles, MAX_PROFILES, "profiles")?;
            let file = read::inflate(single(sample, 1)?, limits).map_err(unreadable)?;
            // Of all that reading takes, only the block outlasts this profile's turn.
            let mut block =
                memory::metered(|| read::any(&file, limits)).0.map_err(unreadable)?.block;
            memory::keep(2 * block.memory_bytes()).map_err(|error| unreadable(error.into()))?;
            let values: usize = block.slices.iter().map(|slice| slice.samples.len()).sum();
            limits.bytes -= file.len();
            limits.rows = limits.rows.saturating_sub(values.max(block.stacks.stack_count()));

            // A difference has a length, and a plain reading of Go's counters has none.
            let is_reading = block.slices.iter().all(|slice| slice.start == slice.end);
            upload.is_cumulative = wants_difference.unwrap_or(is_reading);
            // Alloy's own differences, and Go's for `?seconds=`, have the later reading's time.
            // What Alloy makes of a JVM's recording has these names too, and the time of its start.
            upload.is_end_stamped = is_alloys && is_from_go(&block);
            push.identity = push.identity.filter(|_| states_its_time(&block));
            push.left_out.extend(upload.apply(&mut block, now));
            let mut copier = StackCopier::new(&block.stacks);
            for sample in block.slices.iter_mut().flat_map(|slice| &mut slice.samples) {
                sample.stack = copier.copy(sample.stack, &mut push.block.stacks);
            }
            push.block.slices.append(&mut block.slices);
            within(push.block.slices.len(), MAX_SLICES, "sample types in all profiles")?;
        }
    }
    Ok(push)
}

/// Whether a Go program took the profile. An empty one counts, as only a scraper sends those.
fn is_from_go(block: &Block) -> bool {
    let samples = block.slices.iter().flat_map(|slice| &slice.samples);
    let mut frames = samples.flat_map(|sample| block.stacks.walk(sample.stack)).peekable();
    frames.peek().is_none() || frames.any(|frame| block.stacks.get(frame).kind == FrameKind::Go)
}

fn labels(series: &[u8]) -> Result<Labels, HttpError> {
    let pairs = repeated(series, 1, MAX_LABELS, "labels on a series")?;
    within(pairs.iter().map(|pair| pair.len()).sum(), MAX_SERIES_LABEL_BYTES, "bytes of labels")?;
    let text =
        |pair, tag| single(pair, tag).map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    pairs.into_iter().map(|pair| Ok((text(pair, 1)?, text(pair, 2)?))).collect()
}

fn within(amount: usize, limit: usize, what: &'static str) -> Result<(), HttpError> {
    let message = || format!("the request is over the limit of {limit} {what} (split it)");
    if amount <= limit { Ok(()) } else { Err(HttpError(TOO_LARGE, message())) }
}

fn single(message: &[u8], tag: u32) -> Result<&[u8], HttpError> {
    Ok(repeated(message, tag, 1, "values in a field")?.pop().unwrap_or_default())
}

/// The bytes of a field's values. Generated code would allocate for them all before any limit.
fn repeated<'a>(
    mut rest: &'a [u8],
    wanted: u32,
    limit: usize,
    what: &'static str,
) -> Result<Vec<&'a [u8]>, HttpError> {
    let broken = || invalid("the body is not a PushRequest in protobuf");
    let mut values = Vec::new();
    while !rest.is_empty() {
        let (tag, bytes) = grpc::next_field(&mut rest).ok_or_else(broken)?;
        values.extend(bytes.filter(|_| tag == wanted));
        within(values.len(), limit, what)?;
    }
    Ok(values)
}
