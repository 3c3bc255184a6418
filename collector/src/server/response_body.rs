//! Drops a response that its client has stopped reading.
//!
//! hyper asks a body for its next piece only when the client has room for it, so a body that is not
//! asked again is not being read. It cannot act on that, as it is no longer polled. The task that
//! holds it does: the connection's in HTTP/1, and in HTTP/2 the stream's, so other streams go on.

use std::cell::Cell;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::Body;
use bytes::{Buf, Bytes};
use hyper::body::{Body as HttpBody, Frame, SizeHint};
use hyper::rt::Executor;
use tokio::time::{Instant, sleep_until};

use super::InProgress;

/// hyper takes a piece of any size whole, and would then hide how far the client has got.
const MAX_PIECE_BYTES: usize = 64 << 10;

tokio::task_local! {
    /// Since when this task's response has waited for its client.
    static UNREAD_SINCE: Cell<Option<Instant>>;
}

fn note_unread(since: Option<Instant>) {
    _ = UNREAD_SINCE.try_with(|cell| cell.set(since));
}

/// Runs `task` until it ends, or until a [`ResponseBody`] in it has been unread for `stall`.
pub(super) async fn until_unread(stall: Duration, task: impl Future) {
    let unread = async {
        loop {
            let since = UNREAD_SINCE.with(Cell::get).unwrap_or_else(Instant::now);
            if since.elapsed() >= stall {
                return;
            }
            sleep_until(since + stall).await;
        }
    };
    let raced = async {
        tokio::select! {
            biased;
            _ = task => {}
            () = unread => tracing::debug!("dropped a response that its client did not read"),
        }
    };
    UNREAD_SINCE.scope(Cell::new(None), raced).await;
}

/// Spawns the task of each HTTP/2 stream.
#[derive(Clone, Copy, Debug)]
pub(super) struct StreamExecutor {
    pub(super) stall: Duration,
}

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for StreamExecutor {
    fn execute(&self, stream: F) {
        tokio::spawn(until_unread(self.stall, stream));
    }
}

pub(super) struct ResponseBody {
    body: Body,
    /// What is left of a frame that was larger than a piece.
    rest: Bytes,
    _request: InProgress,
}

impl ResponseBody {
    pub(super) fn new(body: Body, request: InProgress) -> Self {
        note_unread(Some(Instant::now()));
        Self { body, rest: Bytes::new(), _request: request }
    }

    fn poll_piece(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        if self.rest.is_empty() {
            match ready!(Pin::new(&mut self.body).poll_frame(context)) {
                Some(Ok(frame))
                    if frame.data_ref().is_some_and(|data| data.len() > MAX_PIECE_BYTES) =>
                {
                    self.rest = frame.into_data().unwrap_or_default();
                }
                other => return Poll::Ready(other),
            }
        }
        // A copy, since a slice in the connection's buffer would keep the whole frame alive.
        let piece = Bytes::copy_from_slice(&self.rest[..self.rest.len().min(MAX_PIECE_BYTES)]);
        self.rest.advance(piece.len());
        if self.rest.is_empty() {
            self.rest = Bytes::new();
        }
        Poll::Ready(Some(Ok(Frame::data(piece))))
    }
}

impl HttpBody for ResponseBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let piece = self.get_mut().poll_piece(context);
        note_unread(piece.is_ready().then(Instant::now));
        piece
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        match self.body.size_hint().exact() {
            Some(bytes) => SizeHint::with_exact(bytes + self.rest.len() as u64),
            None => SizeHint::default(),
        }
    }
}

impl Drop for ResponseBody {
    fn drop(&mut self) {
        note_unread(None);
    }
}
