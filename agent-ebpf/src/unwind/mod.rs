//! The unwinder: find the [`Rule`] for an address in a [`table`], then [`step`] to the caller.
//!
//! Both are pure functions over a reader of words, so the same code runs in the kernel, on copied
//! stacks in the agent, and in tests for either architecture.

mod end;
mod rule;
mod step;
pub mod table;

pub use end::End;
pub use rule::{Base, GeneralRegisters, Rule, Saved};
pub use step::{Arch, Kept, Registers, step};
