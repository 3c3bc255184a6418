//! The node agent: finds containers, samples them and sends their stacks.
//!
//! [`discovery`] says what to profile, `sampler` counts stacks in the kernel, `unwind` gives the
//! kernel what it needs to walk them, `symbols` names them and [`uplink`] sends them. [`Agent`] joins
//! these for good, and [`record`] for one local profile. [`scrape`] fetches the profiles that Go
//! programs take themselves, and [`rules`] ask for captures when a container's `usage` is high.

mod access;
mod backoff;
mod capture;
mod clock;
mod coverage;
mod daemon;
pub mod discovery;
pub mod doctor;
mod elf;
mod files;
mod health;
mod metrics;
pub mod reader;
pub mod record;
pub mod rules;
mod runtimes;
mod sampler;
pub mod scrape;
mod state;
mod status;
mod symbols;
pub mod target;
mod unwind;
pub mod uplink;
mod usage;

pub use daemon::{Agent, Config, Error};
pub use sampler::{Error as SamplerError, MAX_FREQUENCY};
pub use status::StatusServer;
