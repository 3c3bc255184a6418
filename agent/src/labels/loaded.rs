//! Reads the dynamic symbols and relocations of a program or a library from its process's memory.
//!
//! A tracer's library may be in no stack, and so is never opened as a file.

use object::LittleEndian as LE;
use object::elf::{self, Dyn64, FileHeader64, GnuHashHeader, ProgramHeader64, Rela64, Sym64};

use crate::runtimes::Memory;

const MAX_SEGMENTS: u16 = 64;
const MAX_DYNAMIC_ENTRIES: u64 = 512;
const MAX_CHAIN_LENGTH: u32 = 256;
/// Of one table, not counting the relative relocations that it begins with.
const MAX_RELOCATIONS: u64 = 1 << 17;

/// A program or a library that a process has loaded.
pub(super) struct Loaded<'a> {
    memory: &'a Memory<'a>,
    start: u64,
    /// How much higher an address is in the process than in the file.
    bias: u64,
    dynamic: Vec<Dyn64<LE>>,
    pub(super) tls_segment: Option<ProgramHeader64<LE>>,
}

/// A symbol that is defined in a [`Loaded`].
#[derive(Clone, Copy)]
pub(super) struct Symbol {
    index: u32,
    pub(super) value: u64,
}

impl<'a> Loaded<'a> {
    /// `None` unless a dynamically linked ELF file begins at `start`.
    pub(super) fn at(start: u64, memory: &'a Memory<'a>) -> Option<Self> {
        let header: FileHeader64<LE> = element(memory, start, 0)?;
        if (header.e_ident.magic, header.e_ident.class) != (elf::ELFMAG, elf::ELFCLASS64) {
            return None;
        }
        let table = start.wrapping_add(header.e_phoff.get(LE));
        let indexes = 0..header.e_phnum.get(LE).min(MAX_SEGMENTS);
        let segments: Vec<ProgramHeader64<LE>> =
            indexes.map_while(|index| element(memory, table, index.into())).collect();
        let first = |kind: u32| segments.iter().find(|segment| segment.p_type.get(LE) == kind);
        let load = first(elf::PT_LOAD)?;
        let bias = start.wrapping_add(load.p_offset.get(LE)).wrapping_sub(load.p_vaddr.get(LE));
        let entries = bias.wrapping_add(first(elf::PT_DYNAMIC)?.p_vaddr.get(LE));
        let dynamic = (0..MAX_DYNAMIC_ENTRIES)
            .map_while(|index| element::<Dyn64<LE>>(memory, entries, index))
            .take_while(|entry| entry.d_tag.get(LE) != 0)
            .collect();
        Some(Self { memory, start, bias, dynamic, tls_segment: first(elf::PT_TLS).copied() })
    }

    /// Whether it is the process's program. Only that has a place for a debugger's pointer.
    pub(super) fn is_program(&self) -> bool {
        self.value(elf::DT_DEBUG).is_some()
    }

    /// Looks a name up in its GNU hash table.
    pub(super) fn symbol(&self, name: &str) -> Option<Symbol> {
        let table = self.address(elf::DT_GNU_HASH)?;
        let header: GnuHashHeader<LE> = element(self.memory, table, 0)?;
        let bucket_count = header.bucket_count.get(LE);
        let filter_bytes = 8 * u64::from(header.bloom_count.get(LE));
        let buckets = table.wrapping_add(size_of_val(&header) as u64 + filter_bytes);
        let word = |index: u64| element::<u32>(self.memory, buckets, index);
        let hash = elf::gnu_hash(name.as_bytes());
        let first = word(hash.checked_rem(bucket_count)?.into())?;
        for index in first..first.saturating_add(MAX_CHAIN_LENGTH) {
            // The chains follow the buckets. A link is a symbol's hash, and is odd in the last.
            let in_chains = index.checked_sub(header.symbol_base.get(LE))?;
            let link = word(u64::from(bucket_count) + u64::from(in_chains))?;
            if link | 1 == hash | 1
                && let Some(symbol) = self.symbol_if_named(index, name)
            {
                return Some(symbol);
            }
            if link & 1 != 0 {
                break;
            }
        }
        None
    }

    /// The type of each relocation against a symbol, with the address that it has filled in.
    pub(super) fn relocations_of(&self, symbol: Symbol) -> impl Iterator<Item = (u32, u64)> {
        let table = move |address_tag: i64, bytes_tag: i64, first: u64| {
            let address = self.address(address_tag).unwrap_or(0);
            let count = self.value(bytes_tag).unwrap_or(0) / size_of::<Rela64<LE>>() as u64;
            (first..count.min(first.saturating_add(MAX_RELOCATIONS)))
                .map_while(move |index| element::<Rela64<LE>>(self.memory, address, index))
        };
        let relative = self.value(elf::DT_RELACOUNT).unwrap_or(0);
        table(elf::DT_JMPREL, elf::DT_PLTRELSZ, 0)
            .chain(table(elf::DT_RELA, elf::DT_RELASZ, relative))
            .filter(move |entry| entry.r_sym(LE, false) == symbol.index)
            .map(|entry| (entry.r_type(LE, false), self.bias.wrapping_add(entry.r_offset.get(LE))))
    }

    fn symbol_if_named(&self, index: u32, name: &str) -> Option<Symbol> {
        let symbol: Sym64<LE> = element(self.memory, self.address(elf::DT_SYMTAB)?, index.into())?;
        let text = self.address(elf::DT_STRTAB)?.wrapping_add(symbol.st_name.get(LE).into());
        let is_it = symbol.st_shndx.get(LE) != elf::SHN_UNDEF
            && self.memory.c_string(text, name.len() as u32 + 1)? == name;
        is_it.then_some(Symbol { index, value: symbol.st_value.get(LE) })
    }

    fn value(&self, tag: i64) -> Option<u64> {
        let entry = self.dynamic.iter().find(|entry| entry.d_tag.get(LE) == tag)?;
        Some(entry.d_val.get(LE))
    }

    /// glibc relocates the addresses in the dynamic section, and musl does not.
    fn address(&self, tag: i64) -> Option<u64> {
        let value = self.value(tag)?;
        Some(if value < self.start { value.wrapping_add(self.bias) } else { value })
    }
}

/// An element of the array at `address`.
fn element<T: object::Pod>(memory: &Memory, address: u64, index: u64) -> Option<T> {
    let address = address.wrapping_add(index.wrapping_mul(size_of::<T>() as u64));
    let bytes = memory.bytes(address, 0, size_of::<T>())?;
    object::from_bytes(&bytes).ok().map(|(element, _)| *element)
}
