//! Finds the threads that have waited for long, and hands their time so far to the agent.
//!
//! Linux 5.15 cannot read another task's memory here, so the agent reads their stacks.

use core::ffi::c_void;

use aya_ebpf::bindings::task_struct;
use aya_ebpf::helpers::bpf_ktime_get_ns;
use aya_ebpf::helpers::generated::{bpf_get_task_stack, bpf_seq_write};
use pilotlight_agent_ebpf::labels::hash_of_names;
use pilotlight_agent_ebpf::maps::Trigger;
use pilotlight_agent_ebpf::record::{Header, MAX_KERNEL_FRAMES};
use pilotlight_agent_ebpf::runtimes::Reference;
use pilotlight_agent_ebpf::unwind::End;
use pilotlight_agent_ebpf::waits::Stuck;

use crate::maps::{SLEEPER, TARGETS, WAIT_CONTROL};
use crate::registers::SavedRegisters;
use crate::scratch::reload;
use crate::task::Task;
use crate::{filter, waits};

/// A thread whose stack the agent has not read within this time is found again.
const READING_NANOS: u64 = 60_000_000_000;

/// The kernel's `bpf_iter__task`. The first field of what `meta` points to is the output.
#[repr(C)]
pub struct Visit {
    meta: *const *mut c_void,
    task: *mut task_struct,
}

/// The scratch of `sleepers`, in which it builds what it writes for one thread.
#[repr(C)]
pub struct Sleeper {
    /// Read back from here, the pointer is a number to which any offset may be added.
    task: u64,
    saved_registers: SavedRegisters,
    /// What is written starts here.
    stuck: Stuck,
    header: Header,
    /// The kernel's, and then the thread pointer.
    frames: [u64; MAX_KERNEL_FRAMES + 1],
}

#[inline(always)]
pub fn visit(visit: &Visit) -> Option<()> {
    let pointer = core::ptr::NonNull::new(visit.task)?.as_ptr();
    // SAFETY: one thread of the agent runs this program.
    let sleeper = unsafe { SLEEPER.get_ptr_mut(0)?.as_mut() }?;
    sleeper.task = pointer as u64;
    let task = Task(reload(&sleeper.task));
    // SAFETY: the helper takes no pointers.
    let now = unsafe { bpf_ktime_get_ns() };
    let Some(thread) = waits::thread(task) else {
        waits::follow(task, now);
        return None;
    };
    let (since_nanos, found_nanos) = (reload(&thread.since_nanos), reload(&thread.found_nanos));
    if since_nanos == 0 || since_nanos >= now {
        return None;
    }
    sleeper.stuck = Stuck { task: task.0, found_nanos, since_nanos, until_nanos: now };
    if found_nanos != 0 && reload(&thread.is_known) != 0 {
        write(visit, sleeper, 0)?;
        // If it was woken meanwhile, it has no wait to go on with.
        return (reload(&thread.since_nanos) == since_nanos).then(|| thread.since_nanos = now);
    }
    // SAFETY: as for the sleeper.
    let control = unsafe { WAIT_CONTROL.get_ptr_mut(0)?.as_mut() }?;
    let (age, [usual, captured]) = (now - since_nanos, control.stuck_nanos);
    let is_being_read = found_nanos != 0 && now < found_nanos + READING_NANOS;
    if is_being_read || age < usual.min(captured) || task.is_on_cpu() || !task.has_program() {
        return None;
    }
    let target = filter::target_of(control.stream, task)?;
    // SAFETY: the value is read at once, and any bits are valid.
    match unsafe { TARGETS.get(target) }?.is_captured {
        0 if age >= usual => control.stuck_left = control.stuck_left.checked_sub(1)?,
        1.. if age >= captured => {}
        _ => return None,
    }
    (sleeper.stuck.found_nanos, sleeper.header.key.target) = (now, target);
    let frames = describe(sleeper, pointer);
    write(visit, sleeper, size_of::<Header>() + 8 * frames)?;
    (thread.found_nanos, thread.is_known) = (reload(&sleeper.stuck.found_nanos), 0);
    Some(())
}

/// Writes a thread's time, and so many bytes of its record. If the output is full the kernel visits
/// the task again, so the thread's entry must not have been changed yet.
#[inline(always)]
fn write(visit: &Visit, sleeper: &Sleeper, record_bytes: usize) -> Option<()> {
    let (start, bytes) = (&raw const sleeper.stuck, size_of::<Stuck>() + record_bytes);
    // SAFETY: the header follows, and then the frames.
    (unsafe { bpf_seq_write((*visit.meta).cast(), start.cast(), bytes as u32) } == 0).then_some(())
}

/// Fills in the record of a thread, and gives the words that its frames take.
#[inline(always)]
fn describe(sleeper: &mut Sleeper, pointer: *mut task_struct) -> usize {
    let task = Task(reload(&sleeper.task));
    let (header, leader) = (&mut sleeper.header, task.leader());
    header.time_nanos = sleeper.stuck.found_nanos;
    header.key.hash = [task.0, header.time_nanos];
    header.process = leader.process(leader.id());
    let (name, thread_name) = (leader.name(), task.name());
    header.name = bytemuck::cast(name);
    header.thread_name = bytemuck::cast(thread_name);
    header.key.labels = hash_of_names(name, thread_name);
    (header.thread, header.trigger) = (task.id(), Trigger::WAIT);
    let end = match sleeper.saved_registers.of_user_code(pointer) {
        None => End::ForeignCode,
        Some(at) if at.pc == 0 => End::Whole,
        Some(at) => {
            let to = &mut header.registers;
            (to.pc, to.sp, to.fp, to.lr) = (at.pc, at.sp, at.fp, at.lr);
            sleeper.saved_registers.copy_general(&mut header.general);
            header.leaf_address = at.sp;
            header.root_address = at.sp.saturating_add(task.stack_bytes_above(at.sp));
            End::Pending
        }
    };
    header.end = end as u16;
    let (frames, room) = (sleeper.frames.as_mut_ptr().cast(), 8 * MAX_KERNEL_FRAMES as u32);
    // SAFETY: `frames` has room for that many bytes.
    let taken = unsafe { bpf_get_task_stack(pointer, frames, room, 0) };
    header.kernel_frames = (taken.max(0) >> 3) as u16;
    header.frames = header.kernel_frames + 1;
    let last = usize::from(reload(&header.kernel_frames)).min(MAX_KERNEL_FRAMES);
    sleeper.frames[last] = task.thread_pointer() & !Reference::TAG_MASK | Reference::THREAD_TAG;
    last + 1
}
