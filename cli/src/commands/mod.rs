//! A file for each subcommand, with its `Args` and its `run`.

pub(crate) mod collector;
pub(crate) mod query;
pub(crate) mod targets;
