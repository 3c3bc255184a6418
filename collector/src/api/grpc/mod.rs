//! The gRPC services that people call. Those of agents are in `ingest` and `captures`.

mod captures;
mod insights;
mod kills;
mod query;
mod symbols;
mod totals;
