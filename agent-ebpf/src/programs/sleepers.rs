//! Finds the threads that are asleep when a stream opens. They may not stir until it has closed.
//!
//! Linux 5.15 cannot read another task's memory here, so the agent reads their stacks.

use core::ffi::c_void;

use aya_ebpf::bindings::{BPF_NOEXIST, task_struct};
use aya_ebpf::helpers::bpf_ktime_get_ns;
use aya_ebpf::helpers::generated::{bpf_get_task_stack, bpf_seq_write};
use pilotlight_agent_ebpf::labels::hash_of_names;
use pilotlight_agent_ebpf::maps::Trigger;
use pilotlight_agent_ebpf::record::{Header, MAX_KERNEL_FRAMES};
use pilotlight_agent_ebpf::runtimes::Reference;
use pilotlight_agent_ebpf::unwind::End;

use crate::counters::{self, Trouble};
use crate::maps::{SLEEPER, SLEEPERS_STREAM, STREAM_COUNTS, WAITS};
use crate::registers::SavedRegisters;
use crate::scratch::reload;
use crate::task::Task;
use crate::{filter, waits};

/// The kernel's `bpf_iter__task`. The first field of what `meta` points to is the output.
#[repr(C)]
pub struct Visit {
    meta: *const *mut c_void,
    task: *mut task_struct,
}

#[repr(C)]
pub struct Sleeper {
    /// Read back from here, the pointer is a number to which any offset may be added.
    task: u64,
    saved_registers: SavedRegisters,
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
    let (task, stream) = (Task(reload(&sleeper.task)), *SLEEPERS_STREAM.get(0)?);
    let target = filter::target_of(stream, task)?;
    let id = u32::from(stream.id);
    // SAFETY: the kernel frees a removed map only after running programs have ended.
    let (counts, begun) = unsafe { (STREAM_COUNTS.get(&id)?, WAITS.get(&id)?) };
    if task.is_on_cpu() || !task.has_program() || begun.get_ptr(task.0).is_some() {
        return None;
    }

    let (header, leader) = (&mut sleeper.header, task.leader());
    // SAFETY: the helper takes no pointers.
    header.time_nanos = unsafe { bpf_ktime_get_ns() };
    header.key.target = target;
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

    let bytes = size_of::<Header>() + 8 * (last + 1);
    // SAFETY: the header is followed by that many frames. If the output is full, the kernel visits
    // this task again, so nothing has been changed yet.
    if unsafe { bpf_seq_write((*visit.meta).cast(), (&raw const *header).cast(), bytes as u32) }
        != 0
    {
        return None;
    }
    if counts.insert(header.key, 0, BPF_NOEXIST.into()).is_err() {
        counters::report(&target, Trouble::WaitLost, 1);
        return None;
    }
    waits::begin(task, &header.key, BPF_NOEXIST);
    // If it was woken meanwhile, nothing else would end this wait.
    task.is_on_cpu().then(|| _ = begun.remove(task.0))
}
