//! Runs the unwinders of language runtimes on the current task.

use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use bytemuck::Pod;
use pilotlight_agent_ebpf::maps::{FileId, UNWIND_STAGE};
use pilotlight_agent_ebpf::record::{End, RawFrame};
use pilotlight_agent_ebpf::runtimes::{Reference, Unwinder, hotspot, python, v8};
use pilotlight_agent_ebpf::unwind::Registers;

use crate::maps::RUNTIMES;
use crate::registers::ARCH;
use crate::scratch::{Scratch, reload};
use crate::task::Task;
use crate::walk;

/// Each change between a runtime's frames and native ones costs a stage, so these do more in one.
const FRAMES_IN_A_STAGE: usize = 28;

/// Notes which code the process's runtime claims, if it has one, and gives the first stage.
#[inline(always)]
pub fn begin(scratch: &mut Scratch) -> u32 {
    // SAFETY: an update replaces the whole entry, which stays readable until the program ends.
    let Some(runtime) = (unsafe { RUNTIMES.get(scratch.header.process) }) else {
        return UNWIND_STAGE;
    };
    scratch.claim = reload(&runtime.claim);
    // The same addresses mean other functions in another process.
    scratch.mix(scratch.header.process.start_nanos);
    scratch.mix(
        u64::from(scratch.header.process.exec_id) << 32 | u64::from(scratch.header.process.pid),
    );
    if runtime.first_stage == 0 { UNWIND_STAGE } else { runtime.first_stage as u32 }
}

/// Takes all of the thread's Python frames. The agent puts them among the native ones.
#[inline(always)]
pub fn python(scratch: &mut Scratch) -> Result<u32, End> {
    let settings: &python::Settings = settings(scratch)?;
    scratch.carried = settings.innermost(Task::current().thread_pointer(), read);
    for _ in 0..python::MAX_FRAMES {
        let frame @ 1.. = reload(&scratch.carried) else { return Ok(UNWIND_STAGE) };
        let reference;
        (reference, scratch.carried) = settings.step(frame, read);
        scratch.push_reference(reference);
    }
    if reload(&scratch.carried) != 0 {
        scratch.push_reference(Reference::CUT);
    }
    Ok(UNWIND_STAGE)
}

#[inline(always)]
pub fn hotspot(scratch: &mut Scratch) -> Result<u32, End> {
    let settings: &hotspot::Settings = settings(scratch)?;
    let carried = &raw mut scratch.carried;
    // SAFETY: the field is in a map's value, and nothing else uses it in this stage.
    let settle = |word| unsafe {
        carried.write_volatile(word);
        carried.read_volatile()
    };
    walk_claimed(
        scratch,
        Unwinder::HotSpot,
        #[inline(always)]
        |at, _| settings.step(ARCH, at, read, settle),
    )
}

#[inline(always)]
pub fn v8(scratch: &mut Scratch) -> Result<u32, End> {
    let settings: &v8::Settings = settings(scratch)?;
    walk_claimed(
        scratch,
        Unwinder::V8,
        #[inline(always)]
        |at, in_file| settings.step(ARCH, at, in_file, read),
    )
}

/// Walks on for as long as the code is the runtime's, and gives the next stage.
#[inline(always)]
fn walk_claimed(
    scratch: &mut Scratch,
    unwinder: Unwinder,
    step: impl Fn(&Registers, bool) -> (Option<Reference>, Result<Registers, End>),
) -> Result<u32, End> {
    for _ in 0..FRAMES_IN_A_STAGE {
        if !walk::enter_frame(scratch)? {
            return Ok(UNWIND_STAGE);
        }
        scratch.depth += 1;
        let at = &scratch.header.registers;
        let is_anonymous = reload(&scratch.mapping.file) == FileId::ANONYMOUS;
        let (reference, caller) = step(at, !is_anonymous);
        match reference {
            Some(reference) => scratch.push_reference(reference),
            // WebAssembly, say, which a perf map may name.
            None if is_anonymous => scratch.push(RawFrame(at.lookup_address())),
            None => {}
        }
        scratch.set_registers(caller?);
    }
    Ok(unwinder as u32)
}

#[inline(always)]
fn settings<T: Pod>(scratch: &Scratch) -> Result<&'static T, End> {
    // SAFETY: as in `begin`.
    let runtime = unsafe { RUNTIMES.get(scratch.header.process) };
    runtime.and_then(|runtime| runtime.settings()).ok_or(End::NotReady)
}

#[inline(always)]
fn read(address: u64) -> u64 {
    let mut word = MaybeUninit::<u64>::uninit();
    // SAFETY: the helper checks the source, and fills the word, with zeros if it fails.
    unsafe {
        bpf_probe_read_user(word.as_mut_ptr().cast(), 8, address as _);
        word.assume_init()
    }
}
