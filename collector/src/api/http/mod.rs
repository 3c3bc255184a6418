//! The HTTP API and the probes.

pub(crate) mod analysis;
pub(crate) mod api;
pub(crate) mod budget;
mod capture_view;
pub(crate) mod captures;
mod download;
pub(crate) mod files;
pub(crate) mod overview;
mod packed_file;
pub(crate) mod probes;
mod question;
pub(crate) mod session;
pub(crate) mod trends;

use axum::http::StatusCode;
use axum::response::Response;

use crate::protocol::HttpError;
use crate::query::QueryError;

pub(crate) type Answer = Result<Response, HttpError>;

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
