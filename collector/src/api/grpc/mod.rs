//! The gRPC services that people call. Those of agents are in `ingest` and `captures`.

mod captures;
mod kills;
mod query;
mod rollouts;
mod symbols;
mod totals;
