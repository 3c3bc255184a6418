//! The ways in for requests. They parse and format, and leave the work to the other modules.

mod grafana;
mod grpc;
pub(crate) mod http;
mod mcp;
mod openapi;
mod pyroscope;
pub(crate) mod routes;
pub(crate) mod services;

pub use self::http::captures::capture_list;
pub use self::mcp::serve_stdio as serve_mcp;
