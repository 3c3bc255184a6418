//! The agent's side of unwinding: it gives the kernel each process's mappings and each file's
//! table, and until the kernel has them it finishes the walks itself, on copies of the stack.

mod address_space;
mod copy;
mod process;
mod processes;
pub(crate) mod table;
mod tables;

pub(crate) use address_space::{CodeRange, Image};
pub(crate) use processes::{Change, Generation, MAX_WAIT, ProcessMap, Processes, Replaced};
pub(crate) use tables::{Table, TableMap, Tables};
