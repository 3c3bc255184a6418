//! Turns a Go function's stack offsets into rules. Frame pointers alone would skip the caller of
//! every function that has no frame, or has not built it yet.

use pilotlight_agent_ebpf::runtimes::go::{Kind, Switch};
use pilotlight_agent_ebpf::unwind::{Arch, Base, Rule, Saved};

use crate::binary::elf::Elf;
use crate::binary::elf::go::{Function, minor_version};

/// These leave a goroutine for good or begin a thread, so what runs under them has no caller.
const ROOTS: [&[u8]; 4] = [b"runtime.mcall", b"runtime.clone", b"runtime.gogo", b"gogo"];

/// Calls `push` with each address at which the rule changes.
pub(super) fn rules(elf: &Elf<'_>, function: &Function<'_>, mut push: impl FnMut(u64, Rule)) {
    if function.is_top_frame() || ROOTS.contains(&function.name()) {
        return push(function.entry, Rule::Outermost);
    }
    let to_goroutine = |kind: Kind, frame_bytes: i32| {
        let has_ret = minor_version(elf).is_some_and(|minor| minor < 25);
        Rule::Goroutine { switch: Switch { kind, has_ret }.pack(), frame_bytes }
    };
    let kind = match function.name() {
        b"runtime.morestack" => return push(function.entry, to_goroutine(Kind::Morestack, 0)),
        b"runtime.systemstack" => Some(Kind::Systemstack),
        b"runtime.asmcgocall" => Some(Kind::Cgo),
        _ => None,
    };
    // With no frame of its own, a function that switches stacks leaves no way back on the stack.
    if function.switches_stack() && function.stack_offsets().all(|run| run.1 == 0) {
        let is_known = kind == Some(Kind::Systemstack) && elf.arch == Arch::X86_64;
        let rule = if is_known { to_goroutine(Kind::Systemstack, 8) } else { Rule::Unknown };
        return push(function.entry, rule);
    }
    for (run, frame_bytes) in function.stack_offsets() {
        let rule = rule(elf.arch, frame_bytes, function.switches_stack()).unwrap_or(Rule::Unknown);
        push(run.start, rule);
        // On arm64 these two have overwritten the frame pointer by the time of their call.
        let Some(kind) = kind.filter(|_| elf.arch == Arch::Arm64) else { continue };
        for after in run.step_by(4).filter(|&at| is_arm64_indirect_call(elf, at)).map(|at| at + 4) {
            push(after - 1, to_goroutine(kind, frame_bytes));
            push(after, rule);
        }
    }
}

/// Whether the instruction at `address` is `BLR`.
fn is_arm64_indirect_call(elf: &Elf<'_>, address: u64) -> bool {
    elf.u32_at(address).is_some_and(|code| code & 0xffff_fc1f == 0xd63f_0000)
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
        _ if switches_stack => (Base::FP, -fp),
        _ => (Base::SP, above_sp),
    };
    let offset_bytes = offset.try_into().ok()?;
    Some(Rule::Frame { base, offset_bytes, fp: Saved::at(fp)?, pc: Saved::at(pc)? })
}
