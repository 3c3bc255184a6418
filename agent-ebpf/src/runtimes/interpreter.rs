//! What PHP and Ruby share. Each keeps a stack of frames apart from the native one, and has a frame
//! there for its functions in C too. So the native walk is needed only as far as the interpreter's
//! loop, or the code of its JIT.

use bytemuck::{Pod, Zeroable};

use super::{ReadMemory, Reference};
use crate::unwind::{Arch, GeneralRegisters};

/// A deeper stack keeps its leaf end.
pub const MAX_FRAMES: usize = 512;

/// Where a walk of an interpreter's frames stands.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Cursor {
    /// The address of the next frame, or 0 after the last.
    pub frame: u64,
    /// Whatever else the interpreter's next step needs.
    pub context: u64,
}

/// The settings for one process, which say how to walk its frames.
pub trait Interpreter: Pod {
    fn innermost(
        &self,
        arch: Arch,
        thread_pointer: u64,
        registers: &GeneralRegisters,
        memory: impl ReadMemory,
    ) -> Cursor;

    /// A frame, unless it is only the interpreter's book-keeping, and where its caller is.
    fn step(&self, at: Cursor, memory: impl ReadMemory) -> (Option<Reference>, Cursor);
}
