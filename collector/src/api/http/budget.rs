//! Answers each request for stored data within the budget of memory, from its body to the last byte
//! of its answer.

use std::future::ready;
use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::TryStreamExt;
use http_body_util::{BodyExt, Full};
use pilotlight_profile::read::Limits;
use tonic::Status;

use super::Answer;
use crate::access;
use crate::memory::{self, Pool, Reservation};
use crate::protocol::HttpError;
use crate::protocol::connect::{self, ConnectError};
use crate::query::{Querier, QueryError};

/// These wait for news or for a git host, and hold next to nothing meanwhile.
const WAITING_ROUTES: [&str; 6] = [
    "/mcp",
    "/api/v1/capture/watch",
    "/api/v1/regressions",
    "/api/v1/source",
    "/pilotlight.v1.CaptureService/WatchCapture",
    "/pilotlight.v1.InsightService/ListRollouts",
];
const FILE_ROUTES: &str = "/api/v1/file/";
const FILE_REMEDY: &str = "`pilotlight convert` takes larger files";
/// Of any request but a file.
const MAX_REQUEST_BYTES: usize = 4 << 20;
/// A body up to this size counts as part of its connection, so that it never lacks room.
const UNCOUNTED_BYTES: usize = 64 << 10;

/// In the extensions of a response that is streamed: the memory that its body holds.
#[derive(Clone, Copy, Debug)]
pub(super) struct HeldBytes(pub(super) usize);

/// The middleware in front of every route that reads.
pub(crate) async fn guard(
    State(querier): State<Querier>,
    request: Request,
    next: Next,
) -> Response {
    let path = request.uri().path();
    if !access::only_reads(request.method(), path) || WAITING_ROUTES.contains(&path) {
        return next.run(request).await;
    }
    let (head, body) = request.into_parts();
    let answer = answer(&querier, &head, body, next).await;
    answer.unwrap_or_else(|error| refusal(head.uri.path(), error))
}

async fn answer(querier: &Querier, head: &Parts, body: Body, next: Next) -> Answer {
    let transfers = querier.transfers();
    let is_file = head.uri.path().starts_with(FILE_ROUTES);
    let limit = match is_file {
        true => (Limits::NETWORK.bytes, FILE_REMEDY),
        false => (MAX_REQUEST_BYTES, "ask for less"),
    };
    let (body, upload) = receive(body, limit, transfers).await?;
    let attempt = || {
        let request = Request::from_parts(head.clone(), body.clone().into());
        let next = next.clone();
        memory::on_own_thread(async move { measured(next.run(request).await).await })
    };
    let (measured, mut reservation) = match querier.within_budget(attempt).await {
        Err(QueryError::TooLarge(cause)) if is_file => {
            return Err(HttpError(
                StatusCode::UNPROCESSABLE_ENTITY,
                format!("{cause} ({FILE_REMEDY})"),
            ));
        }
        answered => answered?,
    };
    drop((body, upload));
    let (response, bytes) = measured.map_err(QueryError::from)??;
    if bytes <= UNCOUNTED_BYTES {
        return Ok(response);
    }
    // A slow client then holds up no query.
    let mut transfer = Reservation::default();
    if transfers.try_grow(&mut transfer, bytes) {
        reservation = transfer;
    }
    reservation.shrink_to(bytes);
    Ok(holding(response, reservation))
}

/// Takes room as the bytes come, so that a stalled client holds none for what it has yet to send.
async fn receive(
    body: Body,
    (limit, remedy): (usize, &str),
    pool: &Pool,
) -> Result<(Bytes, Reservation), HttpError> {
    let limit = limit.min(pool.capacity());
    let mut chunks = body.into_data_stream();
    let mut bytes = Vec::new();
    let mut reservation = Reservation::default();
    let broken = |error| HttpError::bad_request(format!("the request is cut short: {error}"));
    while let Some(chunk) = chunks.try_next().await.map_err(broken)? {
        let length = bytes.len() + chunk.len();
        if length > limit {
            let message =
                format!("the request is over the limit of {} MiB ({remedy})", limit >> 20);
            return Err(HttpError(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        if !pool.try_grow(&mut reservation, length.saturating_sub(UNCOUNTED_BYTES)) {
            let message = "the collector's memory for uploads and downloads is taken (try again)";
            return Err(HttpError(StatusCode::SERVICE_UNAVAILABLE, message.into()));
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok((bytes.into(), reservation))
}

/// The response, and the memory that its body holds. gRPC encodes a message only once it is read.
async fn measured(response: Response) -> Result<(Response, usize), HttpError> {
    let streamed = response.extensions().get::<HeldBytes>().map(|held| held.0);
    let whole = response.body().size_hint().exact().map(|bytes| bytes as usize);
    if let Some(bytes) = streamed.or(whole) {
        return Ok((response, bytes));
    }
    let (head, body) = response.into_parts();
    let failed = |error| HttpError(StatusCode::INTERNAL_SERVER_ERROR, format!("{error}"));
    let collected = body.collect().await.map_err(failed)?;
    let trailers = collected.trailers().cloned();
    let bytes = collected.to_bytes();
    let length = bytes.len();
    memory::keep(length).map_err(QueryError::from)?;
    let body = Body::new(Full::new(bytes).with_trailers(ready(trailers.map(Ok))));
    Ok((Response::from_parts(head, body), length))
}

/// The reservation lasts for as long as the body does, or any piece of it in the server's buffers.
fn holding(mut response: Response, reservation: Reservation) -> Response {
    if let Some(length) = response.body().size_hint().exact() {
        response.headers_mut().insert(header::CONTENT_LENGTH, length.into());
    }
    let reservation = Arc::new(reservation);
    let hold = move |bytes| memory::attach(bytes, reservation.clone());
    response.map(|body| Body::new(body.map_frame(move |frame| frame.map_data(&hold))))
}

/// In the protocol of the route.
fn refusal(path: &str, error: HttpError) -> Response {
    if connect::serves(path) {
        return ConnectError(error).into_response();
    }
    match error.0 {
        _ if path.starts_with("/api/") => error.into_response(),
        StatusCode::UNPROCESSABLE_ENTITY => Status::resource_exhausted(error.1).into_http(),
        _ => Status::from(ConnectError(error)).into_http(),
    }
}
