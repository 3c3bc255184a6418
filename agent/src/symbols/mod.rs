//! Gives an interval's raw frames their names, and makes a block of it.

mod cache;
mod debug_file;
mod debuginfod;
mod file;
mod kernel;
mod namer;
mod split_dwarf;

pub(crate) use debuginfod::Debuginfod;
pub(crate) use file::{FileSymbols, MAX_NAME_BYTES, bounded};
pub(crate) use kernel::check_kernel_addresses;
pub(crate) use namer::{Named, Namer, Unnamed};
