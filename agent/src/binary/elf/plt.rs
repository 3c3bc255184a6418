//! The entries of the procedure linkage table, through which a file calls another's functions. They
//! have no symbols.

use std::ops::Range;

use object::{Object as _, ObjectSymbol as _, ObjectSymbolTable as _, SymbolIndex};
use pilotlight_agent_ebpf::unwind::Arch;

use super::{Elf, arm64_address};

const SECTIONS: [&str; 3] = [".plt", ".plt.sec", ".plt.got"];
const ENDBR64: &[u8] = b"\xf3\x0f\x1e\xfa";
const BND_PREFIX: &[u8] = b"\xf2";
/// `jmp [rip + OFFSET]`.
const JUMP: &[u8] = b"\xff\x25";
const PUSH: u8 = 0x68;
const BTI_C: u32 = 0xd503_245f;

impl<'a> Elf<'a> {
    /// The function that an entry is about to jump to, if `address` is in one.
    pub(crate) fn plt_target(&self, address: u64) -> Option<&'a str> {
        let code = SECTIONS.into_iter().find_map(|name| {
            let (start, bytes) = self.section(name)?;
            bytes.get(address.checked_sub(start)? as usize..).filter(|code| !code.is_empty())
        })?;
        let slot = match self.arch {
            Arch::X86_64 => x86_slot(code, address)?,
            Arch::Arm64 => self.arm64_slot(address)?,
        };

        // A relocation is an address, a symbol's index above a type, and an addend. The first
        // section is by far the shorter, and has most of the entries' slots.
        let sections = [".rela.plt", ".rela.dyn"].into_iter().filter_map(|name| self.section(name));
        let relocations = sections.flat_map(|(_, bytes)| bytes.as_chunks::<24>().0);
        let mut relocations = relocations.map(|&bytes| bytemuck::cast::<_, [u64; 3]>(bytes));
        let [_, info, _] = relocations.find(|&[at, ..]| at == slot)?;
        let index = SymbolIndex((info >> 32) as usize);
        let symbol = self.file.dynamic_symbol_table()?.symbol_by_index(index).ok()?;
        symbol.name().ok().filter(|name| !name.is_empty())
    }

    /// The entries of x86-64 that are `jmp [SLOT]; push INDEX; jmp FIRST`, if the file has such.
    pub(crate) fn lazy_plt_entries(&self) -> Option<Range<u64>> {
        let (start, bytes) = self.section(".plt").filter(|_| self.arch == Arch::X86_64)?;
        let is_lazy = bytes.get(16..)?.starts_with(JUMP) && bytes.get(22) == Some(&PUSH);
        is_lazy.then_some(start.checked_add(16)?..start.checked_add(bytes.len() as u64)?)
    }

    /// An entry is `[bti c;] adrp x16; ldr x17; add x16; [autia1716;] br x17`.
    fn arm64_slot(&self, address: u64) -> Option<u64> {
        let first = if self.u32_at(address)? == BTI_C { address.checked_add(4)? } else { address };
        (0..5)
            .filter_map(|back| first.checked_sub(4 * back))
            .find_map(|at| arm64_address([self.u32_at(at)?, self.u32_at(at.checked_add(4)?)?], at))
    }
}

/// The address from which `code`, which is at `address`, takes its target.
fn x86_slot(code: &[u8], address: u64) -> Option<u64> {
    let jump = code.strip_prefix(ENDBR64).unwrap_or(code);
    let jump = jump.strip_prefix(BND_PREFIX).unwrap_or(jump);
    let (offset, rest) = jump.strip_prefix(JUMP)?.split_first_chunk()?;
    let next = address.checked_add((code.len() - rest.len()) as u64)?;
    next.checked_add_signed(i32::from_le_bytes(*offset).into())
}
