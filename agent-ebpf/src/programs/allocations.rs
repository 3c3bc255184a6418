//! Reports each block that a probed process is given, and each that it frees.
//!
//! The agent loads these programs and the stages once more for a capture, as uprobes, with a scratch
//! of their own. A uprobe can be preempted, so a thread claims its CPU's scratch while it walks.

use aya_ebpf::bindings::{BPF_ANY, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::{
    bpf_get_current_pid_tgid, bpf_ktime_get_ns, bpf_probe_read_user, bpf_ringbuf_output,
};
use pilotlight_agent_ebpf::allocations::{Action, HeapEvent, Probe, Probed};
use pilotlight_agent_ebpf::maps::TargetKey;

use crate::counters;
use crate::maps::{CALLS, HEAP_EVENTS, PROBED};
use crate::registers::{RETURN_VALUE, STACK_POINTER, of_user_code};
use crate::scratch::{Scratch, reload};

/// What a trap and the step over its instruction cost, under a hypervisor.
const TRAP_NANOS: u64 = 4000;
/// A claim that is older is of a walk that never ended.
const CLAIM_NANOS: u64 = 1_000_000_000;

// glibc's `struct malloc_chunk`, in `malloc/malloc.c`.
const CHUNK_HEADER_BYTES: u64 = 8;
const CHUNK_FLAGS: u64 = 7;

// CPython's `struct pool_header`, in `Objects/obmalloc.c`. Pools have 4 KiB, and since 3.10 have 16.
const POOL_ALIGNMENT: u64 = 4 << 10;
const MAX_POOL_BYTES: u64 = 16 << 10;
const POOL_FREE_BLOCK: u64 = 8;
const POOL_SIZE_CLASS: u64 = 36;
const SIZE_CLASSES: u32 = 32;
const CLASS_STEP_BYTES: u64 = 16;

/// A thread's outermost call into the allocator, which has not returned.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Call {
    stack_pointer: u64,
    bytes: u64,
    /// Where the address will be stored, or the block that is to be resized.
    pointer: u64,
    window: u32,
    action: u32,
}

/// The allocation whose stack a CPU is walking.
#[repr(C)]
pub struct Walked {
    thread: u64,
    event: HeapEvent,
}

/// Does what a probe is for. If a block has been allocated, gives the scratch to walk its stack in.
#[inline(always)]
pub fn hit(probe: Probe) -> Option<(&'static mut Scratch, TargetKey)> {
    let probed = PROBED.get_ptr_mut(probe.slot.into())?;
    charge(probed, TRAP_NANOS);
    let (first, second) = (of_user_code(probe.operands[0]), of_user_code(probe.operands[1]));
    // SAFETY: the helper takes no pointers.
    let time_nanos = unsafe { bpf_ktime_get_ns() };
    let slot = probe.slot.into();
    let mut event = HeapEvent {
        address: first,
        bytes: 0,
        time_nanos,
        stack: [first; 3],
        slot,
        lacks_stack: 0,
        action: probe.action.0.into(),
    };
    match probe.action {
        Action::FREE => return release(event, 0, probed),
        Action::FREE_CHUNK => {
            let chunk = read::<u64>(first.wrapping_sub(CHUNK_HEADER_BYTES))? & !CHUNK_FLAGS;
            return release(event, chunk.saturating_sub(CHUNK_HEADER_BYTES), probed);
        }
        Action::GIVE_TO_POOL => {
            event.address = second;
            return release(event, bytes_in_pool(first, second)?, probed);
        }
        Action::TAKE_FROM_POOL => {
            event.address = read(first.wrapping_add(POOL_FREE_BLOCK))?;
            event.bytes = bytes_in_pool(first, event.address)?;
        }
        Action::SAMPLE_OBJECT => event.bytes = second,
        Action::RETURN => {
            let call = leave(probe.window)?;
            let result = of_user_code(RETURN_VALUE);
            if call.action == Action::RESIZE.0.into() && result != 0 {
                (event.address, event.action) = (call.pointer, Action::REPLACE.0.into());
                send(&event, probed);
            }
            let is_stored = call.action == Action::ALLOCATE_INTO.0.into();
            event.address =
                if is_stored { read(call.pointer).filter(|_| result as u32 == 0)? } else { result };
            (event.bytes, event.action) = (call.bytes, call.action);
        }
        Action::ALLOCATE_ARRAY => return enter(probe, first.wrapping_mul(second), 0),
        _ => return enter(probe, first, second),
    }
    if event.address == 0 {
        return None;
    }
    let scratch = Scratch::of_this_cpu()?;
    let walked = &mut scratch.allocation;
    let is_claimed = walked.thread != 0 && time_nanos < walked.event.time_nanos + CLAIM_NANOS;
    if event.bytes == 0 || is_claimed {
        event.bytes = 0;
        send(&event, probed);
        return None;
    }
    *walked = Walked { thread: bpf_get_current_pid_tgid(), event };
    // SAFETY: map values stay valid while the program runs.
    Some((scratch, unsafe { (*probed).target }))
}

/// Reports the allocation whose stack has been walked, and gives up the claim.
#[inline(always)]
pub fn report(scratch: &mut Scratch, lacks_stack: bool) {
    let Walked { thread, event } = &mut scratch.allocation;
    // Two threads found the scratch free at once, and the other has it.
    if reload(thread) != bpf_get_current_pid_tgid() {
        return;
    }
    let key = &scratch.header.key;
    event.stack = [key.hash[0], key.hash[1], key.labels];
    event.lacks_stack = lacks_stack.into();
    if let Some(probed) = PROBED.get_ptr_mut(event.slot.into()) {
        send(event, probed);
        // SAFETY: the helper takes no pointers.
        charge(probed, unsafe { bpf_ktime_get_ns() }.saturating_sub(event.time_nanos));
    }
    *thread = 0;
}

/// Notes a call, unless the allocator itself makes it. It always gives `None`.
#[inline(always)]
fn enter<T>(probe: Probe, bytes: u64, pointer: u64) -> Option<T> {
    let (thread, stack_pointer) = (bpf_get_current_pid_tgid(), of_user_code(STACK_POINTER));
    // SAFETY: only this thread changes its entry.
    let outer = unsafe { CALLS.get(thread) }.filter(|call| call.window == probe.window);
    if outer.is_none_or(|call| call.stack_pointer < stack_pointer) {
        let (window, action) = (probe.window, probe.action.0.into());
        let call = Call { stack_pointer, bytes, pointer, window, action };
        let _ = CALLS.insert(thread, call, BPF_ANY.into());
    }
    None
}

/// Gives the outermost call, if that is the one that is returning.
#[inline(always)]
fn leave(window: u32) -> Option<Call> {
    let thread = bpf_get_current_pid_tgid();
    // SAFETY: only this thread changes its entry.
    let call = *unsafe { CALLS.get(thread) }?;
    if call.window != window || of_user_code(STACK_POINTER) < call.stack_pointer {
        return None;
    }
    let _ = CALLS.remove(thread);
    Some(call)
}

/// Reports a free. It always gives `None`.
#[inline(always)]
fn release<T>(mut event: HeapEvent, bytes: u64, probed: *mut Probed) -> Option<T> {
    // Read back, a zero does not become a call of `memset`.
    (event.stack, event.action) = ([reload(&bytes); 3], Action::FREE.0.into());
    if event.address != 0 {
        send(&event, probed);
    }
    None
}

/// The size of a pool's block. Other linked lists are changed by the same instructions, and give `None`.
#[inline(always)]
fn bytes_in_pool(pool: u64, block: u64) -> Option<u64> {
    (pool.is_multiple_of(POOL_ALIGNMENT) && block.wrapping_sub(pool) < MAX_POOL_BYTES)
        .then_some(())?;
    let class =
        read::<u32>(pool.wrapping_add(POOL_SIZE_CLASS)).filter(|&class| class < SIZE_CLASSES)?;
    Some(CLASS_STEP_BYTES * u64::from(class + 1))
}

#[inline(always)]
fn read<T>(address: u64) -> Option<T> {
    // SAFETY: the helper checks the address, and any bits are valid in an integer.
    unsafe { bpf_probe_read_user(address as *const T) }.ok()
}

#[inline(always)]
fn charge(probed: *mut Probed, nanos: u64) {
    counters::add(
        probed.wrapping_byte_add(core::mem::offset_of!(Probed, cost_nanos)).cast(),
        nanos,
    );
}

#[inline(always)]
fn send(event: &HeapEvent, probed: *mut Probed) {
    let ring = (&raw const HEAP_EVENTS).cast_mut().cast();
    let (record, bytes) = (core::ptr::from_ref(event).cast_mut().cast(), size_of::<HeapEvent>());
    // SAFETY: the size is the record's own.
    if unsafe { bpf_ringbuf_output(ring, record, bytes as u64, BPF_RB_NO_WAKEUP.into()) } != 0 {
        counters::add(probed.wrapping_byte_add(core::mem::offset_of!(Probed, lost)).cast(), 1);
    }
}
