//! How a walk can end.

use bytemuck::Contiguous;

/// Why a walk ended.
#[repr(u16)]
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, Contiguous)]
pub enum End {
    /// It reached the outermost frame.
    Whole,
    /// The kernel lacks a mapping or a table, and sent a copy of the stack.
    Pending,
    /// As `Pending`, but there was no room for a copy.
    NotReady,
    TooDeep,
    /// Nothing says how to find the caller.
    NoRule,
    /// The rule pointed at memory that cannot be read, or at no caller.
    BadStack,
    /// A return address is in no executable mapping.
    UnknownCode,
    /// A mapped file could not be opened.
    UnreadableFile,
    /// The process is a 32-bit one.
    ForeignCode,
    /// The process is outside the agent's PID namespace.
    HiddenProcess,
    /// The agent had no room for its frames.
    NoRoom,
    /// The callers are on a goroutine's stack, which could not be found.
    Goroutine,
    /// The callers are a virtual thread's, in the JVM's heap, and could not be found.
    VirtualThread,
}
