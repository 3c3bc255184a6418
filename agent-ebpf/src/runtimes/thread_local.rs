//! Finds a variable of the current thread.

use bytemuck::{Pod, Zeroable};

use super::ReadMemory;

/// Where each thread has a thread-local variable. Offsets wrap, as some are negative.
///
/// A library that was loaded late has its variables in a block of their own, which is found
/// through the thread's dynamic thread vector (DTV).
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct ThreadLocal {
    /// From the library's block or, if `slot` is 0, from the thread pointer.
    pub offset: u64,
    /// Where the pointer to the DTV is, from the thread pointer.
    pub dtv: u64,
    /// Where the pointer to the block is in the DTV.
    pub slot: u64,
    /// The slot is the library's only if the DTV's word at `guard` is at least `least`. That word is
    /// the DTV's length or its generation.
    pub guard: u64,
    pub least: u64,
}

impl ThreadLocal {
    /// `None` if the thread has not used the library's variables yet.
    #[inline(always)]
    pub fn address(&self, thread_pointer: u64, memory: impl ReadMemory) -> Option<u64> {
        if self.slot == 0 {
            return Some(thread_pointer.wrapping_add(self.offset));
        }
        let dtv = memory.word(thread_pointer.wrapping_add(self.dtv));
        if memory.word(dtv.wrapping_add(self.guard)) < self.least {
            return None;
        }
        match memory.word(dtv.wrapping_add(self.slot)) {
            // The second is glibc's `TLS_DTV_UNALLOCATED`.
            0 | u64::MAX => None,
            block => Some(block.wrapping_add(self.offset)),
        }
    }
}
