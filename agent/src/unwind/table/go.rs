//! Turns a Go function's stack offsets into rules. Frame pointers alone would skip the caller of
//! every function that has no frame, or has not built it yet.

use pilotlight_agent_ebpf::unwind::{Arch, Base, Rule, Saved};

use crate::elf::go::Function;

/// These leave a goroutine for good, so what runs under them has no caller.
const LEAVE_GOROUTINE: [&[u8]; 2] = [b"runtime.mcall", b"runtime.morestack"];

/// Calls `push` with each address at which the rule changes.
pub(super) fn rules(arch: Arch, function: &Function<'_>, mut push: impl FnMut(u64, Rule)) {
    // With no frame of its own, a function that switches stacks leaves no way back.
    let no_way_back = function.switches_stack() && function.stack_offsets().all(|run| run.1 == 0);
    if function.is_top_frame() || no_way_back || LEAVE_GOROUTINE.contains(&function.name()) {
        return push(function.entry, Rule::Outermost);
    }
    for (run, frame_bytes) in function.stack_offsets() {
        push(
            run.start,
            rule(arch, frame_bytes, function.switches_stack()).unwrap_or(Rule::Unknown),
        );
    }
}

fn rule(arch: Arch, frame_bytes: i32, switches_stack: bool) -> Option<Rule> {
    let frame = i64::from(frame_bytes);
    // Where the two registers are saved, from the CFA, and how far that is above the stack pointer.
    let (fp, pc, above_sp) = match arch {
        Arch::X86_64 => (-16, -8, frame + 8),
        Arch::Arm64 => (-frame - 8, -frame, frame),
    };
    let (base, offset) = match frame {
        ..0 => return None,
        0 => return Some(super::gaps::on_entry(arch)),
        // The frame pointer points at its own saved value, whichever stack is in use.
        _ if switches_stack => (Base::Fp, -fp),
        _ => (Base::Sp, above_sp),
    };
    let offset_bytes = offset.try_into().ok()?;
    Some(Rule::Frame { base, offset_bytes, fp: Saved::at(fp)?, pc: Saved::at(pc)? })
}
