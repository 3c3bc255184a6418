//! How errors and messages are written over HTTP, Connect and gRPC, for every layer that needs it.

pub(crate) mod connect;
mod error;
pub(crate) mod grpc;

pub(crate) use self::error::{Failure, HttpError};
