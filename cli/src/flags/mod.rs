//! Groups of flags that several subcommands take.

#[cfg(feature = "agent")]
pub(crate) mod agent;
pub(crate) mod client;
pub(crate) mod cluster;
pub(crate) mod collector;
#[cfg(feature = "agent")]
mod go;
pub(crate) mod namespace;
mod oidc;
pub(crate) mod selection;
pub(crate) mod store;
pub(crate) mod values;
