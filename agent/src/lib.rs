//! The node agent: finds containers, samples them and sends their stacks.
//!
//! [`discovery`] says what to profile. `sampler` runs the programs in `kernel`, and passes each `stack`
//! through `unwind`, `runtimes` and `symbols`, which read files through `binary`. `labels` finds
//! where a process keeps labels of its own, and [`uplink`] sends the result. `memory` makes
//! profiles of page faults and of what `go_heap` reads, and `leaks` probes allocators. [`Agent`]
//! joins these for good, and [`record`] for one local profile. [`scrape`] fetches the profiles that Go programs take
//! themselves, and [`rules`] ask for a `capture` when a container's `usage` is high.

mod access;
mod backoff;
mod binary;
mod capture;
mod clock;
mod coverage;
mod daemon;
pub mod discovery;
pub mod doctor;
mod go_heap;
mod health;
mod kernel;
mod labels;
mod leaks;
mod memory;
mod metrics;
mod reader;
pub mod record;
mod recorder;
pub mod rules;
mod runtimes;
mod sampler;
pub mod scrape;
mod stack;
mod state;
mod status;
mod symbols;
mod sys;
pub mod target;
mod unwind;
pub mod uplink;
mod usage;
mod waits;

pub use binary::reader::debug_file_reader;
pub use daemon::{Agent, Config, Error};
pub use leaks::Error as LeaksError;
pub use reader::serve_reader;
pub use sys::Error as SamplerError;
