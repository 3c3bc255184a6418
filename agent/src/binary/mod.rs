//! Executable files: opening them in their containers, telling them apart, and parsing them.
//!
//! [`files`] runs in the agent. [`elf`], [`table`], [`names`] and [`allocator`] parse bytes that a
//! container controls, so they run only in the processes that [`reader`] starts.

pub(crate) mod allocator;
pub(crate) mod elf;
pub(crate) mod files;
mod mapping;
pub(crate) mod names;
pub(crate) mod reader;
pub(crate) mod table;

pub(crate) use self::mapping::{CodeRange, Generation, Image};
