//! What the rest of the agent needs of Linux. It imports none of the agent's other modules.

pub(crate) mod btf;
mod clock;
mod error;
mod heap;
mod mailbox;
mod paths;
pub(crate) mod privileges;
mod threads;

pub(crate) use self::clock::monotonic_nanos;
pub use self::error::Error;
pub(crate) use self::heap::{keep_heap_small, trim_heap};
pub(crate) use self::mailbox::{Inbox, Mailbox};
pub(crate) use self::paths::{locate_in, memory_file, open_in, open_regular, path_of};
pub(crate) use self::threads::{lock, spawn, start_workers};
