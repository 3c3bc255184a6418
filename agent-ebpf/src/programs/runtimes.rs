//! Runs the unwinders of language runtimes on the current task.

use aya_ebpf::helpers::bpf_ktime_get_ns;
use bytemuck::{Contiguous as _, Pod};
use pilotlight_agent_ebpf::maps::{FileId, UNWIND_STAGE};
use pilotlight_agent_ebpf::record::{MAX_FRAMES_UNDER_PYTHON, MAX_USER_FRAMES, RawFrame};
use pilotlight_agent_ebpf::runtimes::interpreter::{self, Interpreter};
use pilotlight_agent_ebpf::runtimes::{
    ReadMemory as _, Reference, Stage, dotnet, go, hotspot, mix, php, python, ruby, v8,
};
use pilotlight_agent_ebpf::unwind::{Arch, End, Kept, Registers, Rule, step};

use crate::maps::RUNTIMES;
use crate::memory::UserMemory;
use crate::registers::ARCH;
use crate::scratch::{Scratch, reload};
use crate::task::Task;
use crate::walk;

/// Each change between a runtime's frames and native ones costs a stage, so these do more in one.
const FRAMES_IN_A_STAGE: usize = 28;
/// One stage for all of an interpreter's frames would be near the limit of an older verifier.
pub const INTERPRETER_STAGES: usize = 4;
/// The index among the general registers of HotSpot's `rbcp`, which is `r13` or `x22`.
const NEXT_BYTECODE: usize = if matches!(ARCH, Arch::X86_64) { 2 } else { 7 };

/// Notes which code the process's runtime claims, if it has one, and gives the first stage.
#[inline(always)]
pub fn begin(scratch: &mut Scratch) -> u32 {
    // SAFETY: an update replaces the whole entry, which stays readable until the program ends.
    let Some(runtime) = (unsafe { RUNTIMES.get(scratch.header.process) }) else {
        return UNWIND_STAGE;
    };
    scratch.claim = reload(&runtime.claim);
    // The same addresses mean other functions in another process.
    let [start_nanos, generation]: [u64; 2] = bytemuck::cast(scratch.header.process);
    scratch.mix(start_nanos);
    scratch.mix(generation);
    scratch.reads.process = mix(mix(0, start_nanos), generation);
    if runtime.first_stage == 0 { UNWIND_STAGE } else { runtime.first_stage as u32 }
}

/// Goes from a system stack to its goroutine's, by the rule at which `unwind` stopped.
#[inline(always)]
pub fn goroutine(scratch: &mut Scratch) -> Result<u32, End> {
    let Rule::Goroutine { switch, frame_bytes } = Rule::unpack(reload(&scratch.rule)) else {
        return Err(End::Goroutine);
    };
    let memory = UserMemory::of(scratch);
    let header = &scratch.header;
    let switch = go::Switch::unpack(switch);
    let caller = switch.caller(ARCH, frame_bytes, &header.registers, &header.general, memory)?;
    scratch.set_registers(caller);
    Ok(UNWIND_STAGE)
}

/// Takes all of the thread's Python frames. The agent puts them among the native ones.
#[inline(always)]
pub fn python(scratch: &mut Scratch) -> Result<u32, End> {
    let settings: &python::Settings = settings(scratch)?;
    let memory = UserMemory::of(scratch);
    // It follows `sample`, and then itself.
    if reload(&scratch.stages) == 1 {
        (scratch.python_thread, scratch.python_frame) =
            settings.innermost(Task::current().thread_pointer(), memory);
        scratch.carried = reload(&scratch.python_frame);
    }
    for _ in 0..python::MAX_FRAMES / INTERPRETER_STAGES {
        let frame @ 1.. = reload(&scratch.carried) else { return Ok(Stage::UnderPython as u32) };
        let reference;
        (reference, scratch.carried) = settings.step(frame, memory);
        scratch.push_reference(reference);
    }
    if reload(&scratch.carried) != 0 {
        if (reload(&scratch.stages) as usize) < INTERPRETER_STAGES {
            return Ok(Stage::Python as u32);
        }
        scratch.push_reference(Reference::CUT);
    }
    Ok(Stage::UnderPython as u32)
}

/// Steps over the code that Python has made itself, whose functions the `python` stage has taken.
/// Any other JIT's is walked by frame pointers.
#[inline(always)]
pub fn python_jit(scratch: &mut Scratch) -> Result<u32, End> {
    let settings: &python::Settings = settings(scratch)?;
    let memory = UserMemory::of(scratch);
    if matches!(ARCH, Arch::X86_64) {
        if let Some(caller) = python::caller_of_trampoline(&scratch.header.registers, memory) {
            scratch.set_registers(caller);
            return Ok(Stage::UnderPython as u32);
        }
        scratch.carried = scratch.python_frame;
        for _ in 0..python::MAX_FRAMES {
            let frame = reload(&scratch.carried);
            if frame == 0 || settings.is_entry_above(frame, &scratch.header.registers) {
                break;
            }
            scratch.carried = memory.word(frame.wrapping_add(settings.frame_previous.into()));
        }
        let at = reload(&scratch.header.registers);
        let entry = reload(&scratch.carried);
        if settings.is_entry_above(entry, &at)
            && let Some(caller) = settings.caller_of_jit(&at, entry, memory)
        {
            scratch.set_registers(caller);
            return Ok(Stage::UnderPython as u32);
        }
    }
    walk_claimed(
        scratch,
        Walker {
            stage: Stage::PythonJit,
            native: Stage::UnderPython as u32,
            max_frames: MAX_FRAMES_UNDER_PYTHON,
        },
        #[inline(always)]
        |at, _| {
            (
                Reference::NONE,
                step(ARCH, Rule::FramePointer, at, |_| 0, |address| Some(memory.word(address))),
            )
        },
    )
}

/// Moves the stack pointer up to the innermost Java frame, and leaves all Java frames to `hotspot`.
#[inline(always)]
pub fn spills(scratch: &mut Scratch) -> Result<u32, End> {
    let settings: &hotspot::Settings = settings(scratch)?;
    let memory = UserMemory::of(scratch);
    if matches!(ARCH, Arch::X86_64) {
        let at = &mut scratch.header.registers;
        at.sp = at.sp.wrapping_add(settings.spilled_bytes(at, memory));
    }
    scratch.claim.stage = Stage::HotSpot as u32;
    // A running interpreted frame cannot be told from one that has called Java at the same bytecode.
    let at = &scratch.header.registers;
    let is_interpreting = at.returned == 0 && settings.is_interpreted(at.pc);
    scratch.java_caller = if is_interpreting { u32::MAX } else { scratch.frames() as u32 };
    Ok(Stage::HotSpot as u32)
}

#[inline(always)]
pub fn hotspot(scratch: &mut Scratch) -> Result<u32, End> {
    let settings: &hotspot::Settings = settings(scratch)?;
    let memory = UserMemory::of(scratch);
    let next_bytecode = scratch.header.general[NEXT_BYTECODE];
    let sites = &raw mut scratch.call_sites;
    let next = walk_claimed(
        scratch,
        Walker::among_native_frames(Stage::HotSpot),
        #[inline(always)]
        |at, _| {
            if at.pc == settings.continuations.return_barrier && at.returned != 0 {
                return (Reference::NONE, Err(End::VirtualThread));
            }
            if settings.is_interpreted(at.pc) {
                return settings.step_interpreted(ARCH, at, next_bytecode, memory);
            }
            // SAFETY: it is in a map's value, and nothing else in the walk uses it.
            let Some(site) = (unsafe { (*sites).find(at, settings, memory) }) else {
                return (Reference::NONE, Err(End::UnknownCode));
            };
            site.step(ARCH, at, memory)
        },
    );
    if matches!(next, Err(End::VirtualThread)) { Ok(Stage::Frozen as u32) } else { next }
}

/// Takes a virtual thread's frames from the heap, and then goes on with its carrier's.
#[inline(always)]
pub fn frozen(scratch: &mut Scratch) -> Result<u32, End> {
    let settings: &hotspot::Settings = settings(scratch)?;
    let memory = UserMemory::of(scratch);
    if reload(&scratch.frozen.entry) == 0 {
        let first = settings.first_frozen(&scratch.header.registers, memory);
        scratch.frozen = first.ok_or(End::VirtualThread)?;
        let (top, _) = settings.step_frozen(&reload(&scratch.frozen), memory)?;
        if let Some(top) = top {
            drop_frames_being_frozen(scratch, settings, top, memory);
        }
    }
    for _ in 0..FRAMES_IN_A_STAGE {
        if reload(&scratch.depth) as usize >= MAX_USER_FRAMES {
            return Err(End::TooDeep);
        }
        scratch.depth += 1;
        let at = reload(&scratch.frozen);
        let (reference, next) = settings.step_frozen(&at, memory)?;
        if let Some(next) = next {
            scratch.frozen = next;
        } else {
            scratch.frozen.entry = 0;
            scratch.set_registers(Registers::returning_to(
                memory.word(settings.continuations.entry_pc_variable),
                at.entry,
                0,
            ));
            return Ok(Stage::HotSpot as u32);
        }
        if let Some(reference) = reference {
            scratch.push_reference(reference);
        }
    }
    Ok(Stage::Frozen as u32)
}

/// While the JVM freezes a virtual thread, its frames are both on the stack and in the heap. The
/// `top` one there has then called the JVM, itself or through a stub. At any other time it has called Java.
#[inline(always)]
fn drop_frames_being_frozen(
    scratch: &mut Scratch,
    settings: &hotspot::Settings,
    top: Reference,
    memory: UserMemory,
) {
    let first = reload(&scratch.java_caller) as usize;
    let Some(innermost) = scratch.reference_at(first) else { return };
    let index = if settings.is_stub(innermost, memory) { first + 3 } else { first };
    if scratch.reference_at(index) == Some(top) {
        scratch.header.frames = index as u16;
    }
}

#[inline(always)]
pub fn v8(scratch: &mut Scratch) -> Result<u32, End> {
    let settings: &v8::Settings = settings(scratch)?;
    let memory = UserMemory::of(scratch);
    walk_claimed(
        scratch,
        Walker::among_native_frames(Stage::V8),
        #[inline(always)]
        |at, in_file| settings.step(ARCH, at, in_file, memory),
    )
}

#[inline(always)]
pub fn dotnet(scratch: &mut Scratch) -> Result<u32, End> {
    let settings: &dotnet::Settings = settings(scratch)?;
    // SAFETY: the helper takes no pointers.
    let now_nanos = unsafe { bpf_ktime_get_ns() };
    let memory = UserMemory::of(scratch);
    walk_claimed(
        scratch,
        Walker::among_native_frames(Stage::Dotnet),
        #[inline(always)]
        |at, _| settings.step(ARCH, at, now_nanos, memory),
    )
}

#[inline(always)]
pub fn php(scratch: &mut Scratch) -> Result<u32, End> {
    interpret::<php::Settings>(scratch, Stage::Php)
}

#[inline(always)]
pub fn ruby(scratch: &mut Scratch) -> Result<u32, End> {
    interpret::<ruby::Settings>(scratch, Stage::Ruby)
}

/// Takes all of an interpreter's frames before the native walk, and ends that at the interpreter's loop.
#[inline(always)]
fn interpret<T: Interpreter>(scratch: &mut Scratch, stage: Stage) -> Result<u32, End> {
    let is_after_native_walk = reload(&scratch.mapping.end) != 0;
    if is_after_native_walk {
        scratch.push(RawFrame::user(&scratch.mapping, scratch.header.registers.lookup_address()));
        return Err(End::Whole);
    }
    let settings: &T = settings(scratch)?;
    let memory = UserMemory::of(scratch);
    // It follows `sample`, and then itself.
    if reload(&scratch.stages) == 1 {
        scratch.interpreted = settings.innermost(
            ARCH,
            Task::current().thread_pointer(),
            &scratch.header.general,
            memory,
        );
        if reload(&scratch.interpreted.frame) == 0 {
            scratch.claim.stage = 0;
        }
    }
    for _ in 0..interpreter::MAX_FRAMES / INTERPRETER_STAGES {
        let at = reload(&scratch.interpreted);
        if at.frame == 0 {
            return Ok(UNWIND_STAGE);
        }
        let reference;
        (reference, scratch.interpreted) = settings.step(at, memory);
        if let Some(reference) = reference {
            scratch.push_reference(reference);
        }
    }
    if reload(&scratch.interpreted.frame) != 0 {
        if (reload(&scratch.stages) as usize) < INTERPRETER_STAGES {
            return Ok(stage as u32);
        }
        scratch.push_reference(Reference::CUT);
    }
    Ok(UNWIND_STAGE)
}

/// A stage that walks a runtime's code, and the one that takes over in any other.
struct Walker {
    stage: Stage,
    native: u32,
    max_frames: usize,
}

impl Walker {
    #[inline(always)]
    fn among_native_frames(stage: Stage) -> Self {
        Self { stage, native: UNWIND_STAGE, max_frames: MAX_USER_FRAMES }
    }
}

/// Walks on for as long as the code is the runtime's, and gives the next stage.
#[inline(always)]
fn walk_claimed(
    scratch: &mut Scratch,
    walker: Walker,
    step: impl Fn(&Registers, bool) -> (Reference, Result<Registers, End>),
) -> Result<u32, End> {
    if !step_claimed(scratch, &walker, &step, true)? {
        return Ok(walker.native);
    }
    for _ in 1..FRAMES_IN_A_STAGE {
        if !step_claimed(scratch, &walker, &step, false)? {
            return Ok(walker.native);
        }
    }
    Ok(walker.stage as u32)
}

/// Takes one frame, and is false if that is not the runtime's. Only a stage's first can have been
/// interrupted, so the verifier is spared those cases in all others.
#[inline(always)]
fn step_claimed(
    scratch: &mut Scratch,
    walker: &Walker,
    step: &impl Fn(&Registers, bool) -> (Reference, Result<Registers, End>),
    is_first: bool,
) -> Result<bool, End> {
    if !walk::enter_frame(scratch, walker.max_frames)? {
        return Ok(false);
    }
    scratch.depth += 1;
    let returned = if is_first { scratch.header.registers.returned } else { 1 };
    let at = &Registers { returned, ..scratch.header.registers };
    let is_anonymous = reload(&scratch.mapping.file) == FileId::ANONYMOUS;
    let (reference, caller) = step(at, !is_anonymous);
    let address = at.lookup_address();
    // Stored at once, or the compiler copies an `Err`'s unset fields, which the verifier refuses.
    // An end is kept as a number for the same reason.
    scratch.carried = match caller {
        Ok(caller) => {
            scratch.set_registers(Registers { kept: Kept::NONE, ..caller });
            u64::MAX
        }
        Err(end) => end as u64,
    };
    if reference.is_some() {
        scratch.push_reference(reference);
    } else if is_anonymous && reload(&scratch.carried) != End::VirtualThread as u64 {
        // WebAssembly, say, which a perf map may name.
        scratch.push(RawFrame(address));
    }
    End::from_integer(reload(&scratch.carried) as u16).map_or(Ok(true), Err)
}

#[inline(always)]
fn settings<T: Pod>(scratch: &Scratch) -> Result<&'static T, End> {
    // SAFETY: as in `begin`.
    let runtime = unsafe { RUNTIMES.get(scratch.header.process) };
    runtime.and_then(|runtime| runtime.settings()).ok_or(End::NotReady)
}
