//! What a file that holds CPython says of it. Stripping leaves the symbols that this needs.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions};
use pilotlight_agent_ebpf::unwind::Arch;
use serde::{Deserialize, Serialize};

use crate::binary::elf::Elf;

/// Before 3.11 a binary does not state its version. Each exports a function that the last lacked.
const NEW_IN: [(u8, &str); 2] = [(10, "Py_NewRef"), (9, "PyFrame_GetCode")];
/// A function that the loop jumps into at this many places is a part of it.
const MIN_JUMP_TARGETS: usize = 8;
const MAX_PARTS: usize = 4;

#[derive(Debug, Serialize, Deserialize)]
pub(in crate::runtimes) struct Binary {
    /// The `N` of Python 3.`N`, or 0 if it is not known.
    pub(super) minor: u8,
    /// The addresses of `_PyRuntime` and `PyCode_Type`.
    pub(super) runtime: u64,
    pub(super) code_type: u64,
    /// The file offsets of the interpreter's loop. Its main part is the last.
    pub(super) eval: Vec<Range<u32>>,
}

impl Binary {
    pub(super) fn of(elf: &Elf<'_>) -> Option<Self> {
        let code_type = elf.export("PyCode_Type")?.start;
        let eval =
            elf.export("_PyEval_EvalFrameDefault").or_else(|| elf.export("PyEval_EvalFrameEx"))?;
        let minor = match elf.exported("Py_Version").map(u32::to_be_bytes) {
            Some([3, minor, ..]) => minor,
            Some(_) => 0,
            None => {
                NEW_IN.iter().find(|(_, name)| elf.export(name).is_some()).map_or(0, |new| new.0)
            }
        };
        let runtime = elf.export("_PyRuntime").map_or(0, |symbol| symbol.start);
        let parts = cold_parts(elf, &eval).unwrap_or_default().into_iter().chain([eval]);
        let eval = parts.filter_map(|part| elf.offsets_of(part)).collect();
        Some(Self { minor, runtime, code_type, eval })
    }
}

/// Compilers move a function's rare paths away, under names that stripping removes.
fn cold_parts(elf: &Elf<'_>, eval: &Range<u64>) -> Option<Vec<Range<u64>>> {
    let frames = elf.call_frames().filter(|_| elf.arch == Arch::X86_64)?;
    let code = elf.bytes_from(eval.start)?.get(..(eval.end - eval.start) as usize)?;
    let instructions = Decoder::with_ip(64, code, eval.start, DecoderOptions::NONE).into_iter();
    let jumps = instructions.filter(|insn| insn.is_jmp_near() || insn.is_jcc_near());
    let targets: BTreeSet<_> = jumps.map(|jump| jump.near_branch_target()).collect();
    let mut parts = BTreeMap::<_, usize>::new();
    let outside = targets.into_iter().filter(|target| !eval.contains(target));
    for part in outside.filter_map(|target| frames.function(target)) {
        *parts.entry((part.start, part.end)).or_default() += 1;
    }
    let parts = parts.into_iter().filter(|&(_, targets)| targets >= MIN_JUMP_TARGETS);
    Some(parts.map(|((start, end), _)| start..end).take(MAX_PARTS).collect())
}
