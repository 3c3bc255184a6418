//! Reads senders' gRPC messages within their share of memory, and turns them away past it.
//!
//! Making them wait would bound nothing, as HTTP/2 buffers a megabyte for each. tonic's own reader
//! cannot be used: it takes a whole message before anyone can refuse it, and each stream keeps the
//! buffer of its largest.

use std::sync::Arc;

use axum::body::{Body, BodyDataStream};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use bytes::{Buf, Bytes};
use futures_util::TryStreamExt;
use pilotlight_proto::{MAX_BATCH_BYTES, MAX_REQUEST_BYTES};
use prometheus_client::metrics::counter::Counter;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::{Result, Status};

use super::stream::MAX_SILENCE;
use crate::memory::Budget;
use crate::mutex::Mutex;
use crate::protocol::HttpError;
use crate::protocol::grpc::{ATTACH, PREFIX_BYTES, next_field};

/// What a field that is a string or a message takes once decoded, beside its text.
const FIELD_BYTES: usize = 64;
/// A message, its batch, its profile, a stack and a frame.
const MAX_NESTING: usize = 4;
const PUSH: &str = "/pilotlight.v1.IngestService/Push";

#[derive(Clone, Debug)]
pub(crate) struct AdmissionControl {
    agents: Share,
    /// Apart, so that pushers cannot turn agents away.
    pushes: Share,
}

/// The memory for one kind of senders' messages that are coming in, or wait for their commit.
#[derive(Clone, Debug)]
struct Share {
    room: Arc<Semaphore>,
    capacity: usize,
    turned_away: Counter,
}

/// An agent's stream, on its way past tonic in the request's extensions.
pub(super) type AgentStreamBody = Arc<Mutex<Option<Frames>>>;

/// Cuts a request's body into gRPC messages, and charges each to a share of memory.
pub(super) struct Frames {
    share: Share,
    body: BodyDataStream,
    /// What has come of the next messages.
    rest: Bytes,
}

/// A message with its prefix. It counts against the budget until the permit is dropped.
type Frame = (Bytes, OwnedSemaphorePermit);

impl AdmissionControl {
    pub(crate) fn new(budget: &Budget, turned_away: Counter) -> Self {
        let share = |capacity| Share {
            room: Arc::new(Semaphore::new(capacity)),
            capacity,
            turned_away: turned_away.clone(),
        };
        Self { agents: share(budget.agents_bytes), pushes: share(budget.pushes_bytes) }
    }

    /// The middleware in front of the gRPC services.
    pub(crate) async fn read(
        State(admission): State<Self>,
        request: Request,
        next: Next,
    ) -> Response {
        let share = match request.uri().path() {
            ATTACH => admission.agents,
            PUSH => admission.pushes,
            _ => return next.run(request).await,
        };
        // An agent waits for this answer, so it need not send a batch to be told.
        if share.room.available_permits() < share.capacity / 8 {
            return share.overloaded().into_http();
        }
        let (mut head, body) = request.into_parts();
        let mut frames = Frames { share, body: body.into_data_stream(), rest: Bytes::new() };
        if head.uri.path() == ATTACH {
            head.extensions.insert(AgentStreamBody::new(Mutex::new(Some(frames))));
            return next.run(Request::from_parts(head, Body::empty())).await;
        }
        match frames.next().await {
            Ok(frame) => {
                let (bytes, _room) = frame.unzip();
                next.run(Request::from_parts(head, bytes.unwrap_or_default().into())).await
            }
            Err(status) => status.into_http(),
        }
    }

    /// A plain HTTP body. It counts against the budget until the permit is dropped.
    pub(crate) async fn whole(
        &self,
        body: Body,
    ) -> Result<(Bytes, OwnedSemaphorePermit), HttpError> {
        let read = async {
            let mut chunks = body.into_data_stream();
            let mut bytes = Vec::new();
            let mut room = self.pushes.take(0)?;
            let broken = |error| HttpError::bad_request(format!("cannot read the body: {error}"));
            while let Some(chunk) = chunks.try_next().await.map_err(broken)? {
                if bytes.len() + chunk.len() > MAX_BATCH_BYTES {
                    let limit = MAX_BATCH_BYTES >> 20;
                    let message =
                        format!("the body is over the limit of {limit} MiB (push less at a time)");
                    return Err(HttpError(StatusCode::PAYLOAD_TOO_LARGE, message));
                }
                room.merge(self.pushes.take(chunk.len())?);
                bytes.extend_from_slice(&chunk);
            }
            Ok((bytes.into(), room))
        };
        let slow = |_| HttpError(StatusCode::REQUEST_TIMEOUT, "the body took two minutes".into());
        tokio::time::timeout(MAX_SILENCE, read).await.map_err(slow)?
    }
}

impl Share {
    fn take(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        self.room.clone().try_acquire_many_owned(bytes as u32).map_err(|_| self.overloaded())
    }

    fn overloaded(&self) -> Status {
        self.turned_away.inc();
        let message = format!(
            "the collector is at its limit of {} MiB of batches that wait to be stored \
             (if this lasts, give it more CPU, more memory or a faster disk, or add collectors)",
            self.capacity >> 20
        );
        tracing::warn!("{message}");
        Status::unavailable(message)
    }
}

impl Frames {
    /// `None` once the sender has ended the stream.
    pub(super) async fn next(&mut self) -> Result<Option<Frame>> {
        let silent = |_| Status::deadline_exceeded("the sender was silent for two minutes");
        tokio::time::timeout(MAX_SILENCE, self.read()).await.map_err(silent)?
    }

    async fn read(&mut self) -> Result<Option<Frame>> {
        let mut bytes = Vec::new();
        let mut room = self.share.take(0)?;
        let mut length = PREFIX_BYTES;
        while bytes.len() < length {
            if self.rest.is_empty() {
                let chunk = self.body.try_next().await;
                self.rest = match chunk.map_err(|error| Status::from_error(error.into_inner()))? {
                    Some(chunk) => chunk,
                    None if bytes.is_empty() => return Ok(None),
                    None => return Err(Status::internal("the stream ended inside a message")),
                };
            }
            let piece = self.rest.split_to(self.rest.len().min(length - bytes.len()));
            // As the bytes come, so that a slow sender holds no room for what it has yet to send.
            room.merge(self.share.take(piece.len())?);
            bytes.extend_from_slice(&piece);
            if length == PREFIX_BYTES && bytes.len() == PREFIX_BYTES {
                length += message_length(&bytes)?;
                bytes.reserve_exact(length - PREFIX_BYTES);
            }
        }
        let decoded_bytes = count_fields(&bytes[PREFIX_BYTES..], MAX_NESTING) * FIELD_BYTES;
        if bytes.len() + decoded_bytes > self.share.capacity {
            return Err(Status::out_of_range(format!(
                "a message is too large: once decoded, it is over the {} MiB that the collector's \
                 memory limit leaves for it (split it, or send a block)",
                self.share.capacity >> 20
            )));
        }
        room.merge(self.share.take(decoded_bytes)?);
        Ok(Some((bytes.into(), room)))
    }
}

/// The fields with a length, each of which may decode to far more than its two bytes. Without the
/// schema, any that reads as a message is taken for one.
fn count_fields(mut message: &[u8], nesting: usize) -> usize {
    let mut count = 0;
    while let Some((_, field)) = next_field(&mut message) {
        let Some(field) = field else { continue };
        count += 1 + if nesting > 1 { count_fields(field, nesting - 1) } else { 0 };
    }
    count
}

fn message_length(mut prefix: &[u8]) -> Result<usize> {
    match (prefix.get_u8(), prefix.get_u32() as usize) {
        (0, length @ ..=MAX_REQUEST_BYTES) => Ok(length),
        (0, length) => Err(Status::out_of_range(format!(
            "a message of {length} bytes is too large: the limit for a batch is {} MiB (split it)",
            MAX_BATCH_BYTES >> 20
        ))),
        _ => Err(Status::unimplemented("messages cannot be compressed (turn that off)")),
    }
}
