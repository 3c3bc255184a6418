//! Reads what a Go program answers, within limits, and says what is wrong with it.

use std::error::Error;
use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::Response;
use hyper::body::Body;
use pilotlight_profile::read::{self, Limits, ReadError};
use pilotlight_profile::reasons::{self, Reason};
use pilotlight_profile::text::printable;
use pilotlight_profile::{Block, ProfileType};
use pilotlight_proto::go::GoEvent;
use pilotlight_proto::v1::Fault;

use crate::causes::root_cause;

/// The largest profile that is fetched. All five of a target's then fit in one delivery.
const MAX_BYTES: usize = 8 << 20;
const MAX_INFLATED_BYTES: usize = 32 << 20;
const MAX_REFUSAL_BYTES: usize = 16 << 10;
const MAX_DETAIL_CHARS: usize = 250;
/// Beyond the time for which a CPU profile runs. A collector waits 30 s for a result.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(12);

/// Why there is no profile. It reads as a cause and a remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {detail} ({})", reason.cause, reason.remedy)]
pub struct Failure {
    pub reason: Reason,
    detail: String,
}

impl Failure {
    pub fn new(reason: Reason, detail: impl fmt::Display) -> Self {
        let detail: String = detail.to_string().trim().chars().take(MAX_DETAIL_CHARS).collect();
        Self { reason, detail: printable(&detail).into_owned() }
    }

    /// For a fault of the connection.
    pub fn unreachable(error: &(dyn Error + 'static)) -> Self {
        Self::new(reasons::UNREACHABLE, root_cause(error))
    }

    pub fn unreadable(detail: impl fmt::Display) -> Self {
        Self::new(reasons::NOT_A_PROFILE, detail)
    }

    pub fn fault(&self) -> Fault {
        Fault { cause: self.reason.name.into(), message: self.to_string() }
    }
}

/// Waits for the answer to a request for `event` in a capture of `duration`, and gives its file.
pub async fn receive<B>(
    event: GoEvent,
    duration: Duration,
    response: impl Future<Output = Result<Response<B>, Failure>>,
) -> Result<Bytes, Failure>
where
    B: Body<Error: Into<Box<dyn Error + Send + Sync>>>,
{
    let whole = async {
        let (head, body) = response.await?.into_parts();
        let status = head.status.as_u16();
        let limit = if status == 200 { MAX_BYTES } else { MAX_REFUSAL_BYTES };
        match Limited::new(body, limit).collect().await.map(|body| body.to_bytes()) {
            body if status != 200 => Err(refusal(status, &body.unwrap_or_default())),
            Err(error) if error.is::<LengthLimitError>() => {
                Err(Failure::new(reasons::TOO_LARGE, format!("over {} MiB", MAX_BYTES >> 20)))
            }
            body => body.map_err(|error| Failure::unreachable(&*error)),
        }
    };
    let limit = event.takes(duration) + ANSWER_TIMEOUT;
    let late = format!("no whole answer came in {} s", limit.as_secs());
    let answer = tokio::time::timeout(limit, whole).await;
    answer.unwrap_or_else(|_| Err(Failure::new(reasons::UNREACHABLE, late)))
}

fn refusal(status: u16, body: &[u8]) -> Failure {
    let json = serde_json::from_slice::<serde_json::Value>(body).unwrap_or_default();
    let text = String::from_utf8_lossy(body);
    let said = json["message"]
        .as_str()
        .or(text.lines().next())
        .filter(|line| !line.starts_with(['<', '{']));
    let reason = match status {
        300..=399 => reasons::REDIRECTED,
        401 => reasons::UNAUTHORIZED,
        403 => reasons::FORBIDDEN,
        // A kubelet keeps the path, and refuses the method.
        404 | 405 => reasons::PROFILING_OFF,
        _ if text.contains("profiling already in use") => reasons::CPU_PROFILE_RUNNING,
        502..=504 => reasons::UNREACHABLE,
        _ => reasons::NOT_A_PROFILE,
    };
    Failure::new(reason, format!("HTTP {status} {}", said.unwrap_or_default()))
}

/// A slice for each of the event's types, with the values as Go gave them.
pub fn parse(event: GoEvent, file: &[u8]) -> Result<Block, Failure> {
    let limits = Limits { bytes: MAX_INFLATED_BYTES, ..Limits::NETWORK };
    let block = read::inflate(file, limits).and_then(|inflated| read::pprof(&inflated));
    let mut block = block.map_err(|error| match error {
        ReadError::Limit { what, limit } => {
            Failure::new(reasons::TOO_LARGE, format!("over {limit} {what}"))
        }
        error => Failure::unreadable(error),
    })?;
    let mut found = std::mem::take(&mut block.slices);
    for &name in event.profile_types() {
        // A mutex profile has the types of a block profile.
        let as_read = ProfileType::named(if event == GoEvent::Mutex { "block" } else { name });
        let place = found.iter().position(|slice| slice.series.profile_type == as_read);
        let missing = || Failure::unreadable(format!("it has no values of the type {name}"));
        let mut slice = found.swap_remove(place.ok_or_else(missing)?);
        slice.series.profile_type = ProfileType::named(name);
        // A heap profile does not say how many samples each of its records stands for.
        slice.samples.iter_mut().for_each(|sample| sample.count = sample.count.max(1));
        block.slices.push(slice);
    }
    Ok(block)
}
