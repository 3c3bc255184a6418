//! Walks the current task's stack into the scratch record.

use aya_ebpf::helpers::{bpf_get_current_task_btf, bpf_get_stack, bpf_ktime_get_ns};
use aya_ebpf::{EbpfContext as _, programs::PerfEventContext};
use pilotlight_agent_ebpf::labels::hash_of_names;
use pilotlight_agent_ebpf::maps::{FileId, GOROUTINE_STAGE, Mapping, ProcessKey, UNWIND_STAGE};
use pilotlight_agent_ebpf::record::{
    MAX_FRAMES_UNDER_PYTHON, MAX_KERNEL_FRAMES, MAX_USER_FRAMES, RawFrame,
};
use pilotlight_agent_ebpf::runtimes::Stage;
use pilotlight_agent_ebpf::unwind::{Base, End, Rule, step};

use crate::maps::PROCESSES;
use crate::registers::ARCH;
use crate::runtimes::INTERPRETER_STAGES;
use crate::scratch::{Scratch, reload};
use crate::task::Task;

/// Takes the process and the thread, the kernel's frames and the registers at which the user's begin.
#[inline(always)]
pub fn begin(ctx: &PerfEventContext, scratch: &mut Scratch, is_in_kernel: bool) -> Result<(), End> {
    // SAFETY: the helper takes no pointers.
    let pointer = unsafe { bpf_get_current_task_btf() };
    // Read back from the map, the pointer is a number to which any offset may be added.
    scratch.carried = pointer as u64;
    let task = Task(reload(&scratch.carried));
    let leader = task.leader();
    let name = leader.name();
    scratch.header.process = Task::current_process(leader);
    scratch.header.name = bytemuck::cast(name);
    scratch.mix(name[0]);
    scratch.mix(name[1]);
    let thread_name = if task.0 == leader.0 { name } else { task.name() };
    scratch.header.thread_name = bytemuck::cast(thread_name);
    scratch.header.key.labels = hash_of_names(name, thread_name);

    if is_in_kernel {
        take_kernel_frames(ctx, scratch);
        if !task.has_program() {
            return Err(End::Whole);
        }
    }
    let registers = scratch.saved_registers.of_user_code(pointer).ok_or(End::ForeignCode)?;
    scratch.set_registers(registers);
    scratch.saved_registers.copy_general(&mut scratch.header.general);
    match (scratch.header.registers.pc, scratch.header.process.pid) {
        // An io_uring worker belongs to a process and never runs its code.
        (0, _) => Err(End::Whole),
        (_, 0) => Err(End::HiddenProcess),
        _ => Ok(()),
    }
}

#[inline(always)]
fn take_kernel_frames(ctx: &PerfEventContext, scratch: &mut Scratch) {
    let (words, room) = (scratch.words.as_mut_ptr().cast(), MAX_KERNEL_FRAMES as u32 * 8);
    // SAFETY: `words` has room for that many bytes.
    let bytes = unsafe { bpf_get_stack(ctx.as_ptr(), words, room, 0) };
    scratch.header.frames = (bytes.max(0) >> 3) as u16;
    scratch.header.kernel_frames = scratch.header.frames;
    for index in 0..MAX_KERNEL_FRAMES {
        if index >= reload(&scratch.header.frames).into() {
            break;
        }
        scratch.mix(scratch.words[index]);
    }
}

#[inline(always)]
pub fn native(scratch: &mut Scratch) -> Result<u32, End> {
    resume::<0>(scratch, MAX_USER_FRAMES, UNWIND_STAGE)
}

#[inline(always)]
pub fn under_python(scratch: &mut Scratch) -> Result<u32, End> {
    resume::<2>(scratch, MAX_FRAMES_UNDER_PYTHON, Stage::UnderPython as u32)
}

/// Walks on for one stage. `Ok` means that there is more, and gives the stage for it. After each
/// frame, it tries a [quick step](step_quickly) so many times.
#[inline(always)]
fn resume<const QUICK: usize>(
    scratch: &mut Scratch,
    max_frames: usize,
    stage: u32,
) -> Result<u32, End> {
    // The deepest stack leaves stages for a runtime, and one to see that it is too deep.
    for _ in 0..MAX_USER_FRAMES.div_ceil(crate::MAX_STAGES as usize - INTERPRETER_STAGES - 1) {
        if enter_frame(scratch, max_frames)? {
            return Ok(scratch.claim.stage);
        }
        scratch.depth += 1;
        take_frame(scratch)?;
        // Unpacked right where it is matched. Otherwise the compiler leaves pointers in the fields
        // that a variant lacks, and an older verifier cannot see that they are never used.
        let rule = Rule::unpack(reload(&scratch.rule));
        let read = |address: u64| scratch.reads.stack.read(address).map(|[word]| word);
        let general = |register: Base| register.value_in(&scratch.header.general);
        match step(ARCH, rule, &scratch.header.registers, general, read) {
            Ok(caller) => scratch.set_registers(caller),
            Err(End::Goroutine) => return Ok(GOROUTINE_STAGE),
            Err(end) => return Err(end),
        }
        for _ in 0..QUICK {
            step_quickly(scratch, max_frames)?;
        }
    }
    Ok(stage)
}

/// Takes a frame only if it is an ordinary one, in the same file as the last, and its rule has been
/// used lately. Nearly all of an interpreter's are, and this takes an older verifier far less to check.
#[inline(always)]
fn step_quickly(scratch: &mut Scratch, max_frames: usize) -> Result<(), End> {
    let address = reload(&scratch.header.registers.pc)
        .wrapping_sub(reload(&scratch.header.registers.returned));
    if reload(&scratch.depth) as usize >= max_frames || !scratch.mapping.contains(address) {
        return Ok(());
    }
    let frame = RawFrame::user(&scratch.mapping, address);
    let Some(rule) = scratch.rules.recent(frame, scratch.withdrawn_tables) else { return Ok(()) };
    let rule @ (Rule::Frame { base: Base::SP | Base::FP, .. }
    | Rule::SavesRbx { base: Base::SP | Base::FP, .. }) = Rule::unpack(rule)
    else {
        return Ok(());
    };
    scratch.depth += 1;
    scratch.push(frame);
    let read = |address: u64| scratch.reads.stack.read(address).map(|[word]| word);
    let caller = step(ARCH, rule, &scratch.header.registers, |_| 0, read)?;
    scratch.set_registers(caller);
    Ok(())
}

/// Finds the mapping of the current frame, and says whether the process's runtime claims it.
#[inline(always)]
pub fn enter_frame(scratch: &mut Scratch, max_frames: usize) -> Result<bool, End> {
    if reload(&scratch.depth) as usize >= max_frames {
        return Err(End::TooDeep);
    }
    let address = scratch.header.registers.lookup_address();
    if !scratch.mapping.contains(address) {
        scratch.mapping = find_mapping(&scratch.header.process, address)?;
    }
    Ok(reload(&scratch.claim.stage) != 0 && scratch.claim.covers(&scratch.mapping, address))
}

/// Adds the current frame to the record and finds its rule, if the agent has supplied its table.
#[inline(always)]
fn take_frame(scratch: &mut Scratch) -> Result<(), End> {
    let at = &scratch.header.registers;
    let address = reload(&at.pc).wrapping_sub(reload(&at.returned));
    let frame = RawFrame::user(&scratch.mapping, address);
    scratch.rule = match scratch.mapping.file {
        FileId::ANONYMOUS => Rule::FramePointer.pack(),
        _ => scratch.rules.find(frame, scratch.withdrawn_tables)?,
    };
    let shift = at.frame_address(reload(&scratch.rule)).wrapping_sub(address);
    scratch.push(RawFrame(frame.0.wrapping_add(shift)));
    Ok(())
}

#[inline(always)]
fn find_mapping(process: &ProcessKey, address: u64) -> Result<Mapping, End> {
    // SAFETY: an update replaces the whole entry, which stays readable until the program ends.
    let mappings = unsafe { PROCESSES.get(process) }.ok_or(End::Pending)?;
    match mappings.index_of(address).and_then(|index| mappings.list.get(reload(&index))) {
        Some(mapping) => Ok(reload(mapping)),
        // SAFETY: the helper takes no pointers.
        None if unsafe { bpf_ktime_get_ns() } < mappings.no_copies_until_nanos => {
            Err(End::UnknownCode)
        }
        None => Err(End::Pending),
    }
}
