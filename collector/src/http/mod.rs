//! The HTTP side: the API, the probes and the web page.

pub(crate) mod analysis;
pub(crate) mod api;
pub(crate) mod budget;
mod capture_view;
pub(crate) mod captures;
pub(crate) mod connect;
mod download;
pub(crate) mod files;
pub(crate) mod overview;
mod packed_file;
pub(crate) mod probes;
mod question;
pub(crate) mod session;
pub(crate) mod trends;
pub(crate) mod ui;

use axum::Json;
use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use tonic::{Code, Status};

use crate::query::QueryError;

type Answer = Result<Response, HttpError>;

/// Is sent as `{"error": "message"}`.
#[derive(Debug)]
pub(crate) struct HttpError(pub(crate) StatusCode, pub(crate) String);

impl HttpError {
    pub(crate) fn bad_request(message: String) -> Self {
        Self(StatusCode::BAD_REQUEST, message)
    }
}

/// A parameter that counts something.
fn bounded(
    name: &str,
    asked: Option<usize>,
    default: usize,
    max: usize,
) -> Result<usize, HttpError> {
    let count = Some(asked.unwrap_or(default)).filter(|count| (1..=max).contains(count));
    count.ok_or_else(|| HttpError::bad_request(format!("{name} must be from 1 to {max}")))
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        (self.0, Json(serde_json::json!({ "error": self.1 }))).into_response()
    }
}

impl From<QueryError> for HttpError {
    fn from(error: QueryError) -> Self {
        let status = match error {
            QueryError::Selector(_) | QueryError::Time(_) | QueryError::Unfit(_) => {
                StatusCode::BAD_REQUEST
            }
            QueryError::TooLarge(_) | QueryError::OverBudget(_) => StatusCode::UNPROCESSABLE_ENTITY,
            QueryError::Busy(_) => StatusCode::SERVICE_UNAVAILABLE,
            QueryError::Store(ref cause) if cause.is_outage() => StatusCode::SERVICE_UNAVAILABLE,
            QueryError::Store(_) | QueryError::Damaged(_) | QueryError::Crashed(_) => {
                StatusCode::INTERNAL_SERVER_ERROR
            }
        };
        Self(status, error.to_string())
    }
}

impl From<Status> for HttpError {
    fn from(error: Status) -> Self {
        let status = match error.code() {
            Code::InvalidArgument => StatusCode::BAD_REQUEST,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::FailedPrecondition => StatusCode::CONFLICT,
            Code::ResourceExhausted => StatusCode::UNPROCESSABLE_ENTITY,
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, error.message().to_owned())
    }
}

impl From<JsonRejection> for HttpError {
    fn from(rejection: JsonRejection) -> Self {
        Self(StatusCode::BAD_REQUEST, rejection.body_text())
    }
}

impl From<QueryRejection> for HttpError {
    fn from(rejection: QueryRejection) -> Self {
        Self(StatusCode::BAD_REQUEST, rejection.body_text())
    }
}
