//! What the probes on a process's allocator are told, and what they report.

use bytemuck::{Pod, Zeroable};

use crate::maps::TargetKey;

/// The processes that one capture probes at once.
pub const MAX_PROBED: u8 = 16;
/// The slot after theirs, which is for the objects that V8 samples.
pub const V8_SLOT: u8 = MAX_PROBED;

/// What to do at one instruction. It reaches the program as the probe's cookie.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Probe {
    /// The process's index in `PROBED`.
    pub slot: u8,
    pub action: Action,
    /// The registers that hold the action's operands, as indexes of words in `pt_regs`.
    pub operands: [u8; 2],
    /// Changes each time that the probes are attached, so that a call whose return was missed is forgotten.
    pub window: u32,
}

/// What a probe does, and so what its operands mean.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Action(pub u8);

impl Action {
    /// A call for a block. Its operand is the size.
    pub const ALLOCATE: Self = Self(0);
    /// The same, with a size that is the product of two operands.
    pub const ALLOCATE_ARRAY: Self = Self(1);
    /// The same, with the size and then the place where the call is to store the address.
    pub const ALLOCATE_INTO: Self = Self(2);
    /// A call for a block that replaces another. The operands are the new size and that other.
    pub const RESIZE: Self = Self(3);
    /// The return of any of those.
    pub const RETURN: Self = Self(4);
    /// Its operand is the address of a block.
    pub const FREE: Self = Self(5);
    /// Only in events: a resize has replaced the block.
    pub const REPLACE: Self = Self(6);
    /// CPython is about to take the first free block of a pool, which is the operand.
    pub const TAKE_FROM_POOL: Self = Self(7);
    /// It is about to give one back. The operands are the pool and the block.
    pub const GIVE_TO_POOL: Self = Self(8);
    /// V8 has sampled an object. The operands are its address and its size.
    pub const SAMPLE_OBJECT: Self = Self(9);
    /// As `FREE`, in glibc, which has the size in the word before the block.
    pub const FREE_CHUNK: Self = Self(10);
}

/// The value of `PROBED`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Probed {
    pub target: TargetKey,
    /// The CPU time that the probes have taken from the process, reckoned high.
    pub cost_nanos: u64,
    /// Events for which there was no room.
    pub lost: u64,
}

/// A record of `HEAP_EVENTS`. Whatever was at its address before has gone.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct HeapEvent {
    pub address: u64,
    /// Of the block that is there now, or 0.
    pub bytes: u64,
    /// `CLOCK_MONOTONIC`.
    pub time_nanos: u64,
    /// The hashes of its stack and its labels, as in a [`CountKey`](crate::maps::CountKey). For a
    /// free, each is the size of the block, or 0 if that is not known.
    pub stack: [u64; 3],
    pub slot: u16,
    /// 1 if the kernel could not finish its stack, and had no room to send the agent a copy.
    pub lacks_stack: u16,
    /// An [`Action`].
    pub action: u32,
}
