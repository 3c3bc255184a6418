//! A file for each subcommand, with its `Args` and its `run`.

pub(crate) mod agent;
pub(crate) mod capture;
pub(crate) mod collector;
pub(crate) mod convert;
pub(crate) mod diff;
pub(crate) mod doctor;
pub(crate) mod import;
pub(crate) mod internal;
pub(crate) mod query;
pub(crate) mod record;
pub(crate) mod regressions;
pub(crate) mod rules;
pub(crate) mod store;
pub(crate) mod targets;
pub(crate) mod ui;
pub(crate) mod up;
