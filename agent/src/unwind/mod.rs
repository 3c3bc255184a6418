//! The agent's side of unwinding: it gives the kernel each process's mappings and each file's
//! table, and until the kernel has them it finishes the walks itself, on copies of the stack.

mod address_space;
mod copy;
mod process;
mod processes;
mod tables;

pub(crate) use self::processes::{Processes, Replaced};
pub(crate) use self::tables::{Built, Tables};
