//! Serves one unary Connect call.

use axum::body::{Body, to_bytes};
use axum::http::header::CONTENT_ENCODING;
use axum::http::{HeaderMap, StatusCode};
use pilotlight_profile::read::{self, Limits};
use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::api::http::Answer;
use crate::memory;
use crate::protocol::HttpError;
use crate::protocol::connect::Encoding;
use crate::query::QueryError;

/// Of a request to [`unary`], before and after inflating.
const MAX_REQUEST_BYTES: usize = 64 << 10;

/// Answers a small request, in the encoding that it came in.
pub(crate) async fn unary<Q, A, F>(
    headers: HeaderMap,
    body: Body,
    call: impl FnOnce(Q) -> F,
) -> Answer
where
    Q: Message + Default + DeserializeOwned,
    A: Message + Serialize + 'static,
    F: Future<Output = Result<A, HttpError>>,
{
    let bytes = whole(body).await;
    let encoding = Encoding::of(&headers).ok_or_else(|| {
        let message = "send application/proto or application/json (this is Connect, not gRPC)";
        HttpError(StatusCode::UNSUPPORTED_MEDIA_TYPE, message.into())
    })?;
    if headers.get(CONTENT_ENCODING).is_some_and(|name| name != "gzip" && name != "identity") {
        let message = "the request's compression is not known (use gzip, or none)";
        return Err(HttpError(StatusCode::NOT_IMPLEMENTED, message.into()));
    }
    let request = bytes.and_then(|bytes| encoding.decode(&bytes));
    let request = request
        .map_err(|cause| HttpError::bad_request(format!("cannot read the request: {cause}")))?;
    let answer = call(request).await?;
    // JSON spells a number out, and its buffer doubles.
    memory::keep(8 * answer.encoded_len()).map_err(QueryError::from)?;
    let response = memory::blocking(move || encoding.respond(answer));
    Ok(response.await.map_err(QueryError::from)?.0)
}

async fn whole(body: Body) -> Result<Vec<u8>, String> {
    let bytes = to_bytes(body, MAX_REQUEST_BYTES).await;
    let bytes = bytes
        .map_err(|_| format!("it is cut short, or over the limit of {MAX_REQUEST_BYTES} bytes"))?;
    let mut limits = Limits::NETWORK;
    limits.bytes = MAX_REQUEST_BYTES;
    read::inflate(&bytes, limits).map(Vec::from).map_err(|error| error.to_string())
}
