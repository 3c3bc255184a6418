//! Serves one unary Connect call.

use axum::body::{Body, to_bytes};
use axum::http::header::CONTENT_ENCODING;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{MethodRouter, post};
use pilotlight_profile::read::{self, Limits};
use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::api::services::Gated;
use crate::memory;
use crate::protocol::HttpError;
use crate::protocol::connect::{ConnectError, Encoding};
use crate::query::{Querier, QueryError};

/// Of a request, before and after inflating.
const MAX_REQUEST_BYTES: usize = 64 << 10;

/// The route that answers a small request with `call`, in the encoding that the request came in.
pub(super) fn rpc<Q, A, F>(call: fn(Querier, Q) -> F) -> MethodRouter<Gated>
where
    Q: Message + Default + DeserializeOwned + 'static,
    A: Message + Serialize + 'static,
    F: Future<Output = Result<A, HttpError>> + Send + 'static,
{
    post(move |querier: Querier, headers: HeaderMap, body: Body| {
        let respond = async move {
            let (encoding, request) = decode::<Q>(&headers, whole(body).await)?;
            let answer = call(querier, request).await?;
            // JSON spells a number out, and its buffer doubles.
            memory::keep(8 * answer.encoded_len()).map_err(QueryError::from)?;
            let response = memory::blocking(move || encoding.respond(answer));
            Ok::<_, HttpError>(response.await.map_err(QueryError::from)?.0)
        };
        async move { respond.await.map_err(ConnectError) }
    })
}

fn decode<Q: Message + Default + DeserializeOwned>(
    headers: &HeaderMap,
    bytes: Result<Vec<u8>, String>,
) -> Result<(Encoding, Q), HttpError> {
    let encoding = Encoding::of(headers).ok_or_else(|| {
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
    Ok((encoding, request))
}

async fn whole(body: Body) -> Result<Vec<u8>, String> {
    let bytes = to_bytes(body, MAX_REQUEST_BYTES).await;
    let bytes = bytes
        .map_err(|_| format!("it is cut short, or over the limit of {MAX_REQUEST_BYTES} bytes"))?;
    let mut limits = Limits::NETWORK;
    limits.bytes = MAX_REQUEST_BYTES;
    read::inflate(&bytes, limits).map(Vec::from).map_err(|error| error.to_string())
}
