//! Counts a finished sample by its stack and its labels, and sends the agent whichever of the two it
//! has not seen in this interval.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::helpers::generated::bpf_probe_read_user;
use aya_ebpf::helpers::{bpf_get_smp_processor_id, bpf_ktime_get_ns};
use aya_ebpf::programs::PerfEventContext;
use aya_log_ebpf::debug;
use pilotlight_agent_ebpf::maps::{CONTINUOUS, CountKey, RECENT_TICKS, Tick, Trigger};
use pilotlight_agent_ebpf::record::{
    COPY_PAGE_BYTES, Header, LEAF_COPY_BYTES, MAX_COPY_BYTES, ROOT_COPY_BYTES,
};
use pilotlight_agent_ebpf::unwind::End;

use crate::counters::{self, Trouble};
use crate::maps::{COUNTS_EVEN, COUNTS_ODD, Counts, STREAM_COUNTS, TICKS};
use crate::ring::Fill;
use crate::scratch::{Scratch, reload};
use crate::task::Task;

/// An x86-64 function may keep saved registers this far below the stack pointer.
const RED_ZONE_BYTES: u64 = 128;
const PAGE_START: u64 = !(COPY_PAGE_BYTES as u64 - 1);
/// A stack that seems longer is a coroutine's, whose root end is not known.
const MAX_STACK_BYTES: u64 = 64 << 20;

/// `STAGE` gives each program its own copy of the closure in `debug!`. One that they shared would
/// not be inlined.
#[inline(always)]
pub fn count<const STAGE: u32>(ctx: &PerfEventContext, scratch: &mut Scratch) {
    if scratch.header.end == End::Pending as u16 {
        let fill = Fill::now(scratch);
        if fill.has_room_for_copy(&scratch.header) && send_with_copy(scratch, fill) {
            return;
        }
        scratch.header.end = End::NotReady as u16;
    }
    if reload(&scratch.header.trigger) != Trigger::TICK {
        return send_uncounted(scratch);
    }
    let Some(counts) = counts_of(&scratch.header) else { return };
    let Header { end, thinning, .. } = scratch.header;
    scratch.mix(thinning.weight() << 32 | u64::from(end));
    log_tick(&scratch.header);
    if add_to_count(&scratch.header, counts) {
        return;
    }
    let header = &mut scratch.header;
    header.omits_frames = counts.get_ptr(header.key.of_stack()).is_some().into();
    header.omits_set = counts.get_ptr(header.key.of_labels()).is_some().into();
    if !begin_count(header, counts) {
        send::<STAGE>(ctx, scratch, counts);
    }
}

/// Counts a sample whose stack has been counted with these labels before. False for any other.
#[inline(always)]
fn add_to_count(header: &Header, counts: &Counts) -> bool {
    if reload(&header.ids) != 0 {
        return false;
    }
    counts.get_ptr_mut(header.key).map(|count| counters::add(count, 1)).is_some()
}

/// Counts a tick of which the agent has both the stack and the labels. A stack that is seen only
/// once thus takes one entry in the map, and not two.
#[inline(always)]
fn begin_count(header: &Header, counts: &Counts) -> bool {
    let is_known = reload(&header.omits_frames) != 0 && reload(&header.omits_set) != 0;
    is_known && reload(&header.ids) == 0 && counts.insert(header.key, 1, BPF_NOEXIST.into()).is_ok()
}

/// The record stands for this sample, so two CPUs that both see a stack first lose nothing.
#[inline(always)]
fn send<const STAGE: u32>(ctx: &PerfEventContext, scratch: &mut Scratch, counts: &Counts) {
    let header = &scratch.header;
    if reload(&header.omits_frames) == 0 && reload(&header.end) != End::Whole as u16 {
        let (pid, pc, end) = (header.process.pid, header.registers.pc, header.end);
        debug!(ctx, target: "pilotlight_ebpf", "the stack of process {} is cut at {:x} (end {})", pid, pc, end);
    }
    scratch.complete_record();
    let fill = Fill::now(scratch);
    let header = &scratch.header;
    if !(fill.has_room_for_stack(header) && fill.send(scratch, None)) {
        return counters::report(&header.key.target, Trouble::RingFull, header.thinning.weight());
    }
    if reload(&header.omits_frames) == 0 && !add_key(&header.key.of_stack(), counts) {
        counters::report(&header.key.target, Trouble::CountsFull, 1);
    }
    if reload(&header.omits_set) == 0 {
        add_key(&header.key.of_labels(), counts);
    }
}

/// Sends an allocation's stack and labels, unless the agent has them. It adds up the sizes itself.
#[inline(always)]
pub fn send_if_new(scratch: &mut Scratch) {
    let Some(counts) = counts_of(&scratch.header) else { return };
    if scratch.header.end == End::Pending as u16 {
        let fill = Fill::now(scratch);
        if fill.has_room_for_copy(&scratch.header) && send_with_copy(scratch, fill) {
            return;
        }
        scratch.header.end = End::NotReady as u16;
    }
    scratch.mix(scratch.header.end.into());
    let header = &mut scratch.header;
    header.omits_frames = counts.get_ptr(header.key.of_stack()).is_some().into();
    header.omits_set = counts.get_ptr(header.key.of_labels()).is_some().into();
    if reload(&header.omits_frames) != 0 && reload(&header.omits_set) != 0 {
        return;
    }
    scratch.complete_record();
    let fill = Fill::now(scratch);
    if fill.has_room_for_stack(&scratch.header) && fill.send(scratch, None) {
        add_key(&scratch.header.key.of_stack(), counts);
        add_key(&scratch.header.key.of_labels(), counts);
    }
}

/// The stack of a fault or a wait has figures of its own, so it is sent whole each time. Few are taken.
#[inline(always)]
fn send_uncounted(scratch: &mut Scratch) {
    (scratch.header.omits_frames, scratch.header.omits_set) = (0, 0);
    scratch.complete_record();
    if !Fill::now(scratch).send(scratch, None) && reload(&scratch.header.trigger) == Trigger::WAIT {
        counters::report(&scratch.header.key.target, Trouble::RingFull, 1);
    }
}

#[inline(always)]
fn log_tick(header: &Header) {
    let task = Task::current();
    let (thread, [periods, throttled_periods]) = (task.current_id(), task.group().periods());
    // SAFETY: the helpers take no pointers. One perf event program runs at a time on a CPU, and
    // this slot is that CPU's alone.
    unsafe {
        let Some(recent) = TICKS.get_ptr_mut(bpf_get_smp_processor_id()) else { return };
        let count = (*recent).count;
        (*recent).ticks[count as usize % RECENT_TICKS] = Tick {
            key: header.key,
            ids: header.ids,
            time_nanos: bpf_ktime_get_ns(),
            pid: header.process.pid,
            epoch: header.epoch,
            thread,
            periods,
            throttled_periods,
        };
        (&raw mut (*recent).count).write_volatile(count.wrapping_add(1));
    }
}

#[inline(always)]
fn counts_of(header: &Header) -> Option<&'static Counts> {
    match header.key.target.stream as u32 {
        CONTINUOUS if header.epoch & 1 == 0 => Some(&COUNTS_EVEN),
        CONTINUOUS => Some(&COUNTS_ODD),
        // SAFETY: the kernel frees a removed map only after running programs have ended.
        stream => unsafe { STREAM_COUNTS.get(&stream) },
    }
}

/// False if the map has no room.
#[inline(always)]
fn add_key(key: &CountKey, counts: &Counts) -> bool {
    const EXISTS: i32 = -17;
    matches!(counts.insert(key, 0, BPF_NOEXIST.into()), Ok(()) | Err(EXISTS))
}

/// Sends the frames so far with the stack from where the walk stopped.
#[inline(always)]
fn send_with_copy(scratch: &mut Scratch, fill: Fill) -> bool {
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
    // The rest of the stack is not known yet, so an allocation at it is added up under a key of its own.
    scratch.mix(task.0);
    scratch.mix(scratch.header.time_nanos);

    // The agent may finish it in another interval, whose tally has been sent nothing.
    (scratch.header.omits_frames, scratch.header.omits_set) = (0, 0);
    scratch.complete_record();

    // In the map, or Linux 6.1's verifier would follow the rest once for each value that it can have.
    scratch.carried = 0;
    for offset in (0..MAX_COPY_BYTES).step_by(COPY_PAGE_BYTES) {
        if offset as u64 > used_bytes {
            break;
        }
        let page =
            scratch.words.as_mut_ptr().wrapping_add(scratch.frames_and_labels() + offset / 8);
        let from = if offset < LEAF_COPY_BYTES { start } else { start.wrapping_add(skipped) };
        let source = from.wrapping_add(offset as u64) as *const _;
        // SAFETY: `words` has room for a whole copy after the labels. A page that is not present,
        // such as part of a large buffer, is left as zeros.
        if unsafe { bpf_probe_read_user(page.cast(), COPY_PAGE_BYTES as u32, source) } == 0 {
            scratch.carried = (offset + COPY_PAGE_BYTES) as u64;
        }
    }
    fill.send(scratch, Some((reload(&scratch.carried) as usize).min(MAX_COPY_BYTES)))
}
