//! The HTTP API and the probes.

pub(crate) mod analysis;
pub(crate) mod budget;
mod capture_part;
mod capture_view;
pub(crate) mod captures;
pub(crate) mod download;
pub(crate) mod files;
pub(crate) mod function;
mod input;
pub(crate) mod lists;
pub(crate) mod memory;
pub(crate) mod oidc;
pub(crate) mod overview;
mod packed_file;
pub(crate) mod probes;
pub(crate) mod question;
pub(crate) mod savings;
pub(crate) mod session;
pub(crate) mod symbols;
pub(crate) mod throttling;
pub(crate) mod timeline;

use aide::UseApi;
use axum::Json;
use axum::response::Response;

use crate::protocol::HttpError;
use crate::query::QueryError;

pub(crate) type Answer<T = Response> = Result<T, HttpError>;
/// The JSON of a `T`, which has been written already, off the runtime's threads.
type Written<T> = Answer<UseApi<Response, Json<T>>>;

impl From<QueryError> for HttpError {
    fn from(error: QueryError) -> Self {
        tonic::Status::from(error).into()
    }
}
