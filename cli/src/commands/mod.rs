//! A file for each subcommand, with its `run` and any flags of its own.

pub(crate) mod advice;
#[cfg(feature = "agent")]
pub(crate) mod agent;
pub(crate) mod capture;
pub(crate) mod collector;
pub(crate) mod completions;
pub(crate) mod convert;
pub(crate) mod cost;
pub(crate) mod diff;
#[cfg(feature = "agent")]
pub(crate) mod doctor;
pub(crate) mod import;
pub(crate) mod internal;
pub(crate) mod mcp;
pub(crate) mod query;
#[cfg(feature = "agent")]
pub(crate) mod record;
pub(crate) mod regressions;
#[cfg(feature = "agent")]
pub(crate) mod rules;
pub(crate) mod store;
pub(crate) mod symbols;
pub(crate) mod targets;
pub(crate) mod ui;
#[cfg(feature = "agent")]
pub(crate) mod up;
