//! What a file that holds Ruby says of it. From 3.3 it exports none of its internals, so they are
//! found by the code and the data that stripping leaves.

use std::cmp::Reverse;
use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind};
use pilotlight_agent_ebpf::unwind::Arch;
use serde::{Deserialize, Serialize};

use crate::binary::elf::{Elf, text_at};
use crate::runtimes::Memory;
use crate::runtimes::interpreter::Loop;
use crate::runtimes::thread_local::Access;

/// `vm_exec_core` is among so many of the largest functions.
const LARGEST: usize = 16;
/// The serial number of the first ID that is not built in.
const FIRST_FREE_ID: Range<u64> = 200..400;
const MAX_CANDIDATES: usize = 64;

#[derive(Debug, Serialize, Deserialize)]
pub(in crate::runtimes) struct Binary {
    /// Major and minor.
    pub(super) version: Option<[u8; 2]>,
    /// To `ruby_current_ec`.
    pub(super) context: Option<Access>,
    pub(super) execute: Loop,
    /// The variables that begin as `ruby_global_symbols` does.
    pub(super) symbol_tables: Vec<u64>,
    pub(super) during_collection: Option<Flag>,
}

/// A bit that is found by following pointers.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Flag {
    variable: u64,
    /// Each is added to the pointer that the address so far holds.
    offsets: Vec<u64>,
    bit: u8,
}

impl Binary {
    pub(super) fn of(elf: &Elf<'_>) -> Option<Self> {
        elf.export("ruby_init")?;
        Some(Self {
            version: version(elf),
            context: Access::first_in(elf, &elf.export("rb_thread_current")?),
            execute: Loop::at(elf, dispatcher(elf)?),
            symbol_tables: symbol_tables(elf),
            during_collection: Flag::returned_by(elf, "rb_during_gc"),
        })
    }
}

fn version(elf: &Elf<'_>) -> Option<[u8; 2]> {
    let text = text_at(elf.bytes_from(elf.export("ruby_version")?.start)?, 0)?;
    let mut numbers = str::from_utf8(text).ok()?.split('.').map(|number| number.parse().ok());
    Some([numbers.next()??, numbers.next()??])
}

/// `vm_exec_core`, which ends each of its instructions with a jump through a pointer.
fn dispatcher(elf: &Elf<'_>) -> Option<Range<u64>> {
    let mut functions = Vec::from_iter(elf.call_frames()?.functions().map(|(_, range)| range));
    functions.sort_unstable_by_key(|function| Reverse(function.end.saturating_sub(function.start)));
    functions.into_iter().take(LARGEST).max_by_key(|function| {
        let code = elf.code_of(function).unwrap_or_default();
        match elf.arch {
            Arch::X86_64 => {
                let instructions = Decoder::new(64, code, DecoderOptions::NONE).into_iter();
                instructions
                    .filter(|insn| insn.is_jmp_near_indirect() && !insn.is_ip_rel_memory_operand())
                    .count()
            }
            Arch::Arm64 => {
                let is_br =
                    |word: &&[u8; 4]| u32::from_le_bytes(**word) & 0xffff_fc1f == 0xd61f_0000;
                code.as_chunks().0.iter().filter(is_br).count()
            }
        }
    })
}

/// It starts as the next ID, and two pointers that are null.
fn symbol_tables(elf: &Elf<'_>) -> Vec<u64> {
    let (start, data) = elf.section(".data").unwrap_or_default();
    let windows = (start..).step_by(8).zip(data.as_chunks().0.array_windows());
    let fits = |words: &[[u8; 8]; 3]| matches!(words.map(u64::from_le_bytes), [id, 0, 0] if FIRST_FREE_ID.contains(&id));
    windows
        .filter(|(_, words)| fits(words))
        .map(|(address, _)| address)
        .take(MAX_CANDIDATES)
        .collect()
}

impl Flag {
    /// Reads an x86-64 function that only loads pointers, and then shifts a bit down.
    fn returned_by(elf: &Elf<'_>, name: &str) -> Option<Self> {
        const MAX_INSTRUCTIONS: usize = 16;
        let function = elf.export(name).filter(|_| elf.arch == Arch::X86_64)?;
        let instructions =
            Decoder::with_ip(64, elf.code_of(&function)?, function.start, DecoderOptions::NONE);
        let (mut variable, mut offsets) = (None, Vec::new());
        // After `lea`, the register holds the variable's address, and the next load is of the variable.
        let mut holds_address = false;
        for insn in instructions.into_iter().take(MAX_INSTRUCTIONS) {
            match (insn.mnemonic(), insn.op1_kind()) {
                (Mnemonic::Shr, OpKind::Immediate8) => {
                    return Some(Self {
                        variable: variable?,
                        offsets,
                        bit: insn.immediate8() % 64,
                    });
                }
                (Mnemonic::Lea | Mnemonic::Mov, OpKind::Memory)
                    if insn.is_ip_rel_memory_operand() =>
                {
                    variable = Some(insn.ip_rel_memory_address());
                    holds_address = insn.mnemonic() == Mnemonic::Lea;
                }
                (Mnemonic::Mov | Mnemonic::Movzx, OpKind::Memory) if holds_address => {
                    holds_address = false
                }
                (Mnemonic::Mov | Mnemonic::Movzx, OpKind::Memory) => {
                    offsets.push(insn.memory_displacement64())
                }
                (Mnemonic::Call | Mnemonic::Jmp | Mnemonic::Ret, _) => return None,
                _ => {}
            }
        }
        None
    }

    /// The address of its word in a process, and its mask. `None` while a pointer on the way is null.
    pub(super) fn resolve(&self, bias: u64, memory: &Memory) -> Option<(u64, u64)> {
        let follow = |address: u64, offset: &u64| {
            Some(
                memory
                    .get::<u64>(address, 0)
                    .filter(|&pointer| pointer != 0)?
                    .wrapping_add(*offset),
            )
        };
        Some((
            self.offsets.iter().try_fold(bias.wrapping_add(self.variable), follow)?,
            1 << self.bit,
        ))
    }
}
