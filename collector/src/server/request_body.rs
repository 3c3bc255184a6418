//! Ends a request whose body stops coming, or only trickles.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use hyper::body::{Body as HttpBody, Frame, SizeHint};
use tokio::time::{Instant, Sleep, sleep};
use tonic::Status;
use tower::ServiceExt;

use crate::protocol::HttpError;
use crate::protocol::grpc::ATTACH;

const MIN_BYTES_PER_SECOND: u32 = 4096;
const TOO_SLOW: &str =
    "the request's body stopped coming, or came at under 4 KiB/s (send it again)";

/// A request's body with a deadline. Waiting for the client uses up an allowance, and each byte that
/// comes earns some of it back. The time in which the handler is not reading costs nothing.
struct RequestBody {
    body: Body,
    allowance: Duration,
    max_allowance: Duration,
    /// Set while the client is waited for.
    deadline: Option<Pin<Box<Sleep>>>,
    /// Set once the deadline is missed.
    stalled: Arc<AtomicBool>,
}

/// Has the router answer a request, whose body gets a deadline.
pub(super) async fn respond(router: Router, mut request: Request, stall: Duration) -> Response {
    let stalled = Arc::new(AtomicBool::new(false));
    // An agent's stream is mostly quiet, and has a deadline for each message instead.
    if request.uri().path() != ATTACH {
        request = request.map(|body| {
            Body::new(RequestBody {
                body,
                allowance: stall,
                max_allowance: stall,
                deadline: None,
                stalled: stalled.clone(),
            })
        });
    }
    let Ok(response) = router.oneshot(request).await;
    // A handler takes any failure of a body for a bad request. gRPC's status is right already.
    if stalled.load(Ordering::Relaxed) && response.status().is_client_error() {
        return HttpError(StatusCode::REQUEST_TIMEOUT, TOO_SLOW.into()).into_response();
    }
    response
}

impl HttpBody for RequestBody {
    type Data = Bytes;
    type Error = axum::BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let this = self.get_mut();
        let Poll::Ready(frame) = Pin::new(&mut this.body).poll_frame(context) else {
            let deadline = this.deadline.get_or_insert_with(|| Box::pin(sleep(this.allowance)));
            ready!(deadline.as_mut().poll(context));
            this.stalled.store(true, Ordering::Relaxed);
            return Poll::Ready(Some(Err(Status::deadline_exceeded(TOO_SLOW).into())));
        };
        if let Some(deadline) = this.deadline.take() {
            this.allowance = deadline.deadline().saturating_duration_since(Instant::now());
        }
        if let Some(Ok(frame)) = &frame {
            let bytes = frame.data_ref().map_or(0, Bytes::len);
            let earned = Duration::from_secs(bytes as u64) / MIN_BYTES_PER_SECOND;
            this.allowance = (this.allowance + earned).min(this.max_allowance);
        }
        Poll::Ready(frame.map(|frame| frame.map_err(axum::Error::into_inner)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
