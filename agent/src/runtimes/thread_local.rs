//! Finds a thread-local variable that has no symbol, by how a small function reads it.
//!
//! The models are those of Drepper's "ELF Handling For Thread-Local Storage".

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Register};
use object::{Object as _, RelocationFlags, elf};
use pilotlight_agent_ebpf::runtimes::ThreadLocal;
use pilotlight_agent_ebpf::unwind::Arch;
use serde::{Deserialize, Serialize};

use super::Memory;
use super::tls_slot::{Libc, fixed, in_slot};
use crate::binary::elf::{Elf, arm64_address};

/// The most of a function that is read.
const MAX_CODE_BYTES: usize = 128;
const RELOCATIONS: [u32; 6] = [
    elf::R_X86_64_DTPMOD64,
    elf::R_X86_64_TLSDESC,
    elf::R_X86_64_TPOFF64,
    elf::R_AARCH64_TLS_DTPMOD,
    elf::R_AARCH64_TLSDESC,
    elf::R_AARCH64_TLS_TPREL,
];

/// How a file's code comes by a thread-local variable.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Access {
    /// A program has it at a distance from the thread pointer.
    Fixed(u64),
    /// For a library, the dynamic linker fills in a slot, as the type of its relocation says.
    Slot { address: u64, relocation: u32, is_musl: bool },
}

impl Access {
    /// That of the first such variable that `function` reads.
    pub(super) fn first_in(elf: &Elf<'_>, function: &Range<u64>) -> Option<Self> {
        Self::read_by(elf, function).or_else(|| Self::read_by(elf, &arm64_callee(elf, function)?))
    }

    fn read_by(elf: &Elf<'_>, function: &Range<u64>) -> Option<Self> {
        let code = elf.code_of(function)?;
        let code = &code[..code.len().min(MAX_CODE_BYTES)];
        let slots =
            elf.file.dynamic_relocations().into_iter().flatten().filter_map(|(address, it)| {
                let RelocationFlags::Elf { r_type } = it.flags() else { return None };
                RELOCATIONS.contains(&r_type).then_some((address, r_type))
            });
        let slots = Vec::from_iter(slots);
        let is_musl = elf
            .section(".dynstr")
            .is_none_or(|(_, names)| memchr::memmem::find(names, b"GLIBC_").is_none());
        let slot = |address: u64| {
            let &(_, relocation) = slots.iter().find(|slot| slot.0 == address)?;
            Some(Self::Slot { address, relocation, is_musl })
        };
        match elf.arch {
            Arch::X86_64 => in_x86(code, function.start, slot),
            Arch::Arm64 => {
                let words =
                    Vec::from_iter(code.as_chunks().0.iter().copied().map(u32::from_le_bytes));
                let mut pairs = (function.start..).step_by(4).zip(words.array_windows());
                pairs.find_map(|(at, &pair)| slot(arm64_address(pair, at)?))
            }
        }
    }

    /// Where it is in a process that has the file `bias` higher than its addresses say.
    pub(super) fn resolve(&self, bias: u64, memory: &Memory) -> Option<ThreadLocal> {
        match *self {
            Self::Fixed(offset) => Some(fixed(offset)),
            Self::Slot { address, relocation, is_musl } => {
                let libc = if is_musl { Libc::Musl } else { Libc::Glibc };
                in_slot(relocation, bias.wrapping_add(address), libc, memory)
            }
        }
    }
}

/// The first function that one calls. On arm64, Ruby leaves the reading to a function of its own.
fn arm64_callee(elf: &Elf<'_>, function: &Range<u64>) -> Option<Range<u64>> {
    let words = elf.code_of(function).filter(|_| elf.arch == Arch::Arm64)?.as_chunks().0;
    let mut words =
        (function.start..).step_by(4).zip(words.iter().copied().map(u32::from_le_bytes));
    let (at, call) = words.find(|(_, word)| word & 0xfc00_0000 == 0x9400_0000)?;
    elf.call_frames()?.function(at.wrapping_add_signed(((call << 6).cast_signed() >> 4).into()))
}

fn in_x86(code: &[u8], start: u64, slot: impl Fn(u64) -> Option<Access>) -> Option<Access> {
    let is_below = |offset: &u64| offset.cast_signed() < 0;
    // The linker may have made a program's `mov %fs:OFFSET` of two instructions: one loads the
    // thread pointer or the offset, and the next has the other.
    let mut has_thread_pointer = false;
    let mut constant = None;
    Decoder::with_ip(64, code, start, DecoderOptions::NONE).into_iter().find_map(|insn| {
        if insn.is_ip_rel_memory_operand() {
            return slot(insn.ip_rel_memory_address());
        }
        let displacement = Some(insn.memory_displacement64()).filter(is_below);
        let offset = match (insn.segment_prefix(), insn.memory_base()) {
            (Register::FS, Register::None) => displacement,
            (Register::FS, _) => constant,
            (_, Register::RAX) if has_thread_pointer => displacement,
            _ => None,
        };
        has_thread_pointer = insn.segment_prefix() == Register::FS;
        constant = insn.try_immediate(1).ok().filter(is_below).or(constant);
        offset.map(Access::Fixed)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each form that a linker leaves in a program gives the offset, and the stack's canary does not.
    #[test]
    fn programs_offset_is_read_in_every_form() {
        let canary = b"\x64\x48\x8b\x04\x25\x28\0\0\0";
        for code in [
            &b"\x64\x48\x8b\x04\x25\xf0\xff\xff\xff"[..],
            b"\x48\xc7\xc0\xf0\xff\xff\xff\x64\x48\x8b\x00",
            b"\x64\x48\x8b\x04\x25\0\0\0\0\x48\x8d\x80\xf0\xff\xff\xff",
        ] {
            let found = in_x86(&[canary, code].concat(), 0, |_| None);
            assert!(
                matches!(found, Some(Access::Fixed(offset)) if offset.cast_signed() == -16),
                "{code:x?}"
            );
        }
    }
}
