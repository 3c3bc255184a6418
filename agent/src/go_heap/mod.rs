//! Reads the heap profile that Go's runtime keeps, from the process's memory.
//!
//! A `program`'s file says where its `buckets` are, and `processes` has each read in its turn.

mod buckets;
mod processes;
mod program;

pub(crate) use self::processes::{GoHeaps, Reading};
pub(crate) use self::program::HeapProfiler;
