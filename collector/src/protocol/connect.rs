//! Unary calls in the Connect protocol: a bare message in a `POST`, and errors in JSON.

use axum::Json;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tonic::{Code, Status};

use crate::protocol::HttpError;

const PREFIXES: [&str; 5] = [
    "/push.v1.PusherService/",
    "/querier.v1.QuerierService/",
    "/settings.v1.SettingsService/",
    "/capabilities.v1.FeatureFlagsService/",
    // Not Connect, but Grafana logs in to these and reads their errors in the same way.
    "/pyroscope/render",
];

/// Whether the path is one whose clients speak Connect.
pub(crate) fn serves(path: &str) -> bool {
    PREFIXES.iter().any(|prefix| path.starts_with(prefix))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Encoding {
    Protobuf,
    Json,
}

impl Encoding {
    pub(crate) fn of(headers: &HeaderMap) -> Option<Self> {
        let given = headers.get(CONTENT_TYPE)?.as_bytes().to_ascii_lowercase();
        let is_given = |encoding: &Self| given.starts_with(encoding.media_type().as_bytes());
        [Self::Protobuf, Self::Json].into_iter().find(is_given)
    }

    pub(crate) fn media_type(self) -> &'static str {
        match self {
            Self::Protobuf => "application/proto",
            Self::Json => "application/json",
        }
    }

    pub(crate) fn decode<M: Message + Default + DeserializeOwned>(
        self,
        bytes: &[u8],
    ) -> Result<M, String> {
        match self {
            Self::Protobuf => M::decode(bytes).map_err(|error| error.to_string()),
            Self::Json => serde_json::from_slice(bytes).map_err(|error| error.to_string()),
        }
    }

    pub(crate) fn respond(self, message: impl Message + Serialize) -> Response {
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
