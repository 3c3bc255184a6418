//! The ways in for requests. They parse and format, and leave the work to the other modules.

mod grafana;
mod grpc;
pub(crate) mod http;
pub(crate) mod mcp;
mod openapi;
mod pyroscope;
pub(crate) mod routes;
