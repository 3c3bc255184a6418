//! Unary calls in the Connect protocol: a bare message in a `POST`, and errors in JSON.

use axum::Json;
use axum::body::{Body, to_bytes};
use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use pilotlight_profile::read::{self, Limits};
use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tonic::{Code, Status};

use super::{Answer, HttpError};
use crate::memory;
use crate::query::QueryError;

const SERVICES: [&str; 2] = ["/push.v1.PusherService/", "/querier.v1.QuerierService/"];
/// Of a request to [`unary`], before and after inflating.
const MAX_REQUEST_BYTES: usize = 64 << 10;

/// Whether the path is under a service whose clients speak Connect.
pub(crate) fn serves(path: &str) -> bool {
    SERVICES.iter().any(|service| path.starts_with(service))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Encoding {
    Protobuf,
    Json,
}

impl Encoding {
    pub(crate) fn of(headers: &HeaderMap) -> Option<Self> {
        let given = headers.get(CONTENT_TYPE)?.as_bytes().to_ascii_lowercase();
        let is_given = |it: &Self| given.starts_with(it.media_type().as_bytes());
        [Self::Protobuf, Self::Json].into_iter().find(is_given)
    }

    pub(crate) fn media_type(self) -> &'static str {
        match self {
            Self::Protobuf => "application/proto",
            Self::Json => "application/json",
        }
    }

    fn decode<M: Message + Default + DeserializeOwned>(self, bytes: &[u8]) -> Result<M, String> {
        match self {
            Self::Protobuf => M::decode(bytes).map_err(|error| error.to_string()),
            Self::Json => serde_json::from_slice(bytes).map_err(|error| error.to_string()),
        }
    }

    fn respond(self, message: impl Message + Serialize) -> Response {
        match self {
            Self::Protobuf => {
                ([(CONTENT_TYPE, self.media_type())], message.encode_to_vec()).into_response()
            }
            Self::Json => Json(message).into_response(),
        }
    }
}

/// Is sent as `{"code": "invalid_argument", "message": "…"}`.
#[derive(Debug)]
pub(crate) struct ConnectError(pub(crate) HttpError);

impl ConnectError {
    fn code(&self) -> (Code, &'static str) {
        match self.0.0 {
            StatusCode::UNAUTHORIZED => (Code::Unauthenticated, "unauthenticated"),
            StatusCode::FORBIDDEN => (Code::PermissionDenied, "permission_denied"),
            StatusCode::NOT_IMPLEMENTED => (Code::Unimplemented, "unimplemented"),
            StatusCode::SERVICE_UNAVAILABLE => (Code::Unavailable, "unavailable"),
            status if status.is_server_error() => (Code::Internal, "internal"),
            // Clients try again after `resource_exhausted`, which is no use for what is too large.
            _ => (Code::InvalidArgument, "invalid_argument"),
        }
    }
}

impl IntoResponse for ConnectError {
    fn into_response(self) -> Response {
        let ((_, code), HttpError(status, message)) = (self.code(), self.0);
        (status, Json(serde_json::json!({ "code": code, "message": message }))).into_response()
    }
}

impl From<ConnectError> for Status {
    fn from(error: ConnectError) -> Self {
        Self::new(error.code().0, error.0.1)
    }
}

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
    if headers.get(CONTENT_ENCODING).is_some_and(|it| it != "gzip" && it != "identity") {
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
