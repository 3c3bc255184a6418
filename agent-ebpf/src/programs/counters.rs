//! Adds to numbers in maps, from any CPU.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

use pilotlight_agent_ebpf::maps::{TargetKey, TargetState};

use crate::maps::TARGETS;

/// `counter` is in a map's value.
#[inline(always)]
pub fn add(counter: *mut u64, amount: u64) {
    // SAFETY: map values are aligned, and stay valid while the program runs.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(counter, amount) };
}

#[derive(Clone, Copy)]
#[repr(usize)]
pub enum Trouble {
    RingFull = core::mem::offset_of!(TargetState, ring_full),
    CountsFull = core::mem::offset_of!(TargetState, counts_full),
    WaitLost = core::mem::offset_of!(TargetState, waits_lost),
}

#[inline(always)]
pub fn report(target: &TargetKey, trouble: Trouble, times: u64) {
    if let Some(state) = TARGETS.get_ptr_mut(target) {
        add(state.wrapping_byte_add(trouble as usize).cast(), times);
    }
}
