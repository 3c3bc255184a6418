//! The HTTP side: the API, the probes and the web page.

pub(crate) mod api;
pub(crate) mod probes;
pub(crate) mod session;
pub(crate) mod ui;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

use crate::query::QueryError;

/// Is sent as `{"error": "message"}`.
#[derive(Debug)]
pub(crate) struct HttpError(pub(crate) StatusCode, pub(crate) String);

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        (self.0, Json(serde_json::json!({ "error": self.1 }))).into_response()
    }
}

impl From<QueryError> for HttpError {
    fn from(error: QueryError) -> Self {
        let status = match error {
            QueryError::Selector(_) | QueryError::Time(_) => StatusCode::BAD_REQUEST,
            QueryError::TooLarge(_) => StatusCode::UNPROCESSABLE_ENTITY,
            QueryError::Busy => StatusCode::SERVICE_UNAVAILABLE,
            QueryError::Store(_) | QueryError::Crashed(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, error.to_string())
    }
}

impl From<QueryRejection> for HttpError {
    fn from(rejection: QueryRejection) -> Self {
        Self(StatusCode::BAD_REQUEST, rejection.body_text())
    }
}
