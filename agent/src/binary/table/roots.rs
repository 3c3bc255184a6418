//! Finds where the stacks of fibers and coroutines truly end, which their libraries do not say.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic};
use object::{Object as _, ObjectSymbol as _, ObjectSymbolTable as _, RelocationTarget};
use pilotlight_agent_ebpf::unwind::{Arch, Rule};

use crate::binary::elf::{Elf, old_go};

/// Where Go's own tracebacks end. From Go 1.18 its table marks them.
const GO_ROOTS: [&[u8]; 5] =
    [b"runtime.goexit", b"runtime.mstart", b"runtime.rt0_go", b"runtime.mcall", b"runtime.clone"];
/// The most code that is searched in a file. greenlet has a tenth of this.
const MAX_SEARCHED_BYTES: u64 = 1 << 20;

/// Each piece of code that has no caller, with its rule.
pub(super) fn find(elf: &Elf<'_>) -> Vec<(Range<u64>, Rule)> {
    let go = old_go::functions(elf).filter(|(name, _)| GO_ROOTS.contains(name));
    let mut roots = Vec::from_iter(go.map(|(_, code)| (code, Rule::Outermost)));
    if elf.arch == Arch::X86_64 {
        // A return address is looked up by the byte before it.
        let returning_to = |rule| move |address: u64| (address.saturating_sub(1)..address, rule);
        roots.extend(context_trampolines(elf).into_iter().map(returning_to(Rule::Trampoline)));
        roots.extend(greenlet_starts(elf).into_iter().flatten().map(returning_to(Rule::Outermost)));
    }
    roots
}

/// `makecontext` takes the address of the code to which it has a fiber's function return.
fn context_trampolines(elf: &Elf<'_>) -> Vec<u64> {
    let maker = elf.export("makecontext").or_else(|| elf.symbol_of_static_libc("makecontext"));
    let Some(maker) = maker else { return Vec::new() };
    let code = elf.code();
    let takes_address =
        |insn: &Instruction| insn.mnemonic() == Mnemonic::Lea && insn.is_ip_rel_memory_operand();
    let taken = instructions(elf, maker.clone())
        .filter(takes_address)
        .map(|insn| insn.ip_rel_memory_address());
    taken.filter(|at| !maker.contains(at) && code.iter().any(|code| code.contains(at))).collect()
}

/// greenlet runs each coroutine's function with its only call of `PyObject_Call`. Above that call
/// are the remains of whatever stack the coroutine was started from.
fn greenlet_starts(elf: &Elf<'_>) -> Option<Vec<u64>> {
    elf.export("PyInit__greenlet")?;
    let symbols = elf.file.dynamic_symbol_table()?;
    let (slot, _) = elf.file.dynamic_relocations()?.find(|(_, relocation)| {
        let RelocationTarget::Symbol(index) = relocation.target() else { return false };
        symbols
            .symbol_by_index(index)
            .is_ok_and(|symbol| symbol.name_bytes() == Ok(b"PyObject_Call"))
    })?;
    let uses_slot = |insn: &Instruction| {
        insn.is_ip_rel_memory_operand() && insn.ip_rel_memory_address() == slot
    };
    let is_stub = |start: u64| {
        let mut stub = instructions(elf, start..start.saturating_add(16));
        stub.find(|insn| insn.mnemonic() != Mnemonic::Endbr64).is_some_and(|insn| uses_slot(&insn))
    };
    let all = elf.code().into_iter().take(16).flat_map(|code| instructions(elf, code));
    let calls = all.filter(|insn| insn.mnemonic() == Mnemonic::Call);
    let starts = calls.filter(|insn| {
        uses_slot(insn) || insn.is_call_near() && is_stub(insn.near_branch_target())
    });
    Some(starts.map(|call| call.next_ip()).collect())
}

fn instructions<'a>(
    elf: &Elf<'a>,
    code: Range<u64>,
) -> impl Iterator<Item = Instruction> + use<'a> {
    let bytes = elf.bytes_from(code.start).unwrap_or_default();
    let length = bytes.len().min((code.end - code.start).min(MAX_SEARCHED_BYTES) as usize);
    Decoder::with_ip(64, &bytes[..length], code.start, DecoderOptions::NONE).into_iter()
}
