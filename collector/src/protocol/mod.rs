//! How errors and messages are written over HTTP and Connect, by every layer that may answer a request.

pub(crate) mod connect;
mod error;

pub(crate) use self::error::{Failure, HttpError};
