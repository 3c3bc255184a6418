//! Counts a finished stack, and sends the agent those that it has not seen in this interval.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

use aya_ebpf::bindings::{
    BPF_NOEXIST, BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP, BPF_RB_RING_SIZE,
};
use aya_ebpf::helpers::generated::bpf_probe_read_user;
use aya_ebpf::helpers::{bpf_ktime_get_ns, bpf_ringbuf_output, bpf_ringbuf_query};
use aya_ebpf::programs::PerfEventContext;
use aya_log_ebpf::debug;
use pilotlight_agent_ebpf::record::{
    COPY_PAGE_BYTES, End, Header, LEAF_COPY_BYTES, MAX_COPY_BYTES, ROOT_COPY_BYTES,
};

use crate::maps::{COUNTS_EVEN, COUNTS_ODD, RECORDS, TARGETS};
use crate::scratch::Scratch;
use crate::task::Task;

/// An x86-64 function may keep saved registers this far below the stack pointer.
const RED_ZONE_BYTES: u64 = 128;
const PAGE_START: u64 = !(COPY_PAGE_BYTES as u64 - 1);
/// A stack that seems longer is a coroutine's, whose root end is not known.
const MAX_STACK_BYTES: u64 = 64 << 20;

#[inline(always)]
pub fn count(ctx: &PerfEventContext, scratch: &mut Scratch) {
    if scratch.header.end == End::Pending as u32 {
        // Copies are large, so they leave half of the ring to the stacks that are finished.
        if ring_is_under(2) && send_with_copy(scratch) {
            return;
        }
        scratch.header.end = End::NotReady as u32;
    }
    scratch.mix(scratch.header.end.into());
    let header = &scratch.header;
    let counts = if header.epoch & 1 == 0 { &COUNTS_EVEN } else { &COUNTS_ODD };
    if let Some(count) = counts.get_ptr_mut(&header.key) {
        return increment(count);
    }

    if header.end != End::Whole as u32 {
        let (pid, pc, end) = (header.process.pid, header.registers.pc, header.end);
        debug!(ctx, target: "pilotlight_ebpf", "the stack of process {} is cut at {:x} (end {})", pid, pc, end);
    }
    // The record stands for this sample, so two CPUs that both see a stack first lose nothing.
    // The agent empties the ring several times a second, and is woken only if that is too slow.
    let wakeup = if ring_is_under(8) { BPF_RB_NO_WAKEUP } else { BPF_RB_FORCE_WAKEUP };
    let sent = send(scratch, 0, wakeup);
    if sent && matches!(counts.insert(&header.key, &0, BPF_NOEXIST.into()), Ok(()) | Err(EXISTS)) {
        return;
    }
    if let Some(target) = TARGETS.get_ptr_mut(&header.key.target) {
        // SAFETY: the pointer is to a map value.
        increment(unsafe {
            if sent { &raw mut (*target).counts_full } else { &raw mut (*target).ring_full }
        });
    }
}

/// `-EEXIST`.
const EXISTS: i32 = -17;

/// Sends the frames so far with the stack from where the walk stopped, and wakes the agent, which
/// has to open the process's files before it exits.
#[inline(always)]
fn send_with_copy(scratch: &mut Scratch) -> bool {
    let task = Task::current();
    let sp = scratch.header.registers.sp;
    let start = sp.wrapping_sub(RED_ZONE_BYTES) & PAGE_START;
    let used_bytes = task.stack_bytes_above(sp).saturating_add(sp.wrapping_sub(start));
    let root_offset = (used_bytes.saturating_add(COPY_PAGE_BYTES as u64) & PAGE_START)
        .saturating_sub(ROOT_COPY_BYTES as u64);
    let skipped = root_offset.saturating_sub(LEAF_COPY_BYTES as u64);
    let used_bytes =
        if used_bytes > MAX_STACK_BYTES { LEAF_COPY_BYTES as u64 - 1 } else { used_bytes };
    scratch.header.leaf_address = start;
    scratch.header.root_address = start.wrapping_add(LEAF_COPY_BYTES as u64).wrapping_add(skipped);
    scratch.header.thread = task.id();
    // SAFETY: the helper takes no pointers.
    scratch.header.time_nanos = unsafe { bpf_ktime_get_ns() };

    let mut copied = 0;
    for offset in (0..MAX_COPY_BYTES).step_by(COPY_PAGE_BYTES) {
        if offset as u64 > used_bytes {
            break;
        }
        let page = scratch.words.as_mut_ptr().wrapping_add(scratch.frames() + offset / 8);
        let from = if offset < LEAF_COPY_BYTES { start } else { start.wrapping_add(skipped) };
        let source = from.wrapping_add(offset as u64) as *const _;
        // SAFETY: `words` has room for a whole copy after the frames. A page that is not present,
        // such as part of a large buffer, is left as zeros.
        if unsafe { bpf_probe_read_user(page.cast(), COPY_PAGE_BYTES as u32, source) } == 0 {
            copied = offset + COPY_PAGE_BYTES;
        }
    }
    send(scratch, copied, BPF_RB_FORCE_WAKEUP)
}

#[inline(always)]
fn send(scratch: &Scratch, copy_bytes: usize, wakeup: u32) -> bool {
    let bytes = size_of::<Header>() + scratch.frames() * 8 + copy_bytes;
    let record = (&raw const scratch.header).cast_mut().cast();
    // SAFETY: the header is followed by that many bytes of `words`.
    unsafe { bpf_ringbuf_output(ring(), record, bytes as u64, wakeup.into()) == 0 }
}

/// Whether less than one part in `parts` of the ring is in use.
#[inline(always)]
fn ring_is_under(parts: u64) -> bool {
    // SAFETY: the pointer is to a ring buffer map.
    let query = |what: u32| unsafe { bpf_ringbuf_query(ring(), what.into()) };
    query(BPF_RB_AVAIL_DATA) * parts < query(BPF_RB_RING_SIZE)
}

#[inline(always)]
fn ring() -> *mut core::ffi::c_void {
    (&raw const RECORDS).cast_mut().cast()
}

#[inline(always)]
fn increment(counter: *mut u64) {
    // SAFETY: map values are aligned, and stay valid while the program runs.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(counter, 1) };
}
