//! Gives an interval's raw frames their names, and makes a block of it.

mod cache;
mod debuginfod;
mod kernel;
mod label_limit;
mod namer;
mod slices;

pub use self::debuginfod::Debuginfod;
pub(crate) use self::kernel::check_kernel_addresses;
pub(crate) use self::namer::Namer;
