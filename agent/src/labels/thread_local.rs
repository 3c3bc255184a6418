//! Works out where each thread of a process has an exported thread-local variable.
//!
//! A program's own is at a fixed distance from the thread pointer. For a library's, the dynamic
//! linker has left the answer where the library's code looks for it. The terms are those of
//! Drepper's "ELF Handling For Thread-Local Storage" and Oliva's paper on TLS descriptors.

use object::LittleEndian as LE;
use object::elf::ProgramHeader64;
use pilotlight_agent_ebpf::runtimes::ThreadLocal;

use super::loaded::{Loaded, Symbol};
use crate::binary::CodeRange;
use crate::runtimes::Memory;
use crate::runtimes::tls_slot::{Libc, fixed, in_slot};

const IS_ARM64: bool = cfg!(target_arch = "aarch64");
/// The programs and libraries of one process that are looked at.
const MAX_LOADED: usize = 1024;
/// Of those that define the variable.
const MAX_DEFINITIONS: usize = 4;
/// Whether any of a process's programs and libraries exports such a variable.
pub(super) fn is_exported(name: &str, mappings: &[CodeRange], memory: &Memory) -> bool {
    loaded(mappings, memory).any(|it| it.tls_segment.is_some() && it.symbol(name).is_some())
}

fn loaded<'a>(mappings: &[CodeRange], memory: &'a Memory) -> impl Iterator<Item = Loaded<'a>> {
    let starts = mappings.iter().filter(|mapping| {
        mapping.file_offset == 0
            && mapping.inode != 0
            && !mapping.is_shared
            // Reading a device's memory may act on the device.
            && !mapping.path.starts_with("/dev")
    });
    starts.take(MAX_LOADED).filter_map(|mapping| Loaded::at(mapping.start, memory))
}

pub(super) fn locate(name: &str, mappings: &[CodeRange], memory: &Memory) -> Option<ThreadLocal> {
    let loaded = Vec::from_iter(loaded(mappings, memory));
    let is_defined = |name: &str| loaded.iter().any(|object| object.symbol(name).is_some());
    // A library that lets glibc's programs run on musl has glibc's symbol too.
    let marks = [("__dls3", Libc::Musl), ("gnu_get_libc_version", Libc::Glibc)];
    let libc = marks.into_iter().find(|(mark, _)| is_defined(mark)).map(|(_, libc)| libc);
    let definitions = loaded
        .iter()
        .filter_map(|object| Some((object, object.tls_segment?, object.symbol(name)?)));
    definitions.take(MAX_DEFINITIONS).find_map(|(object, segment, symbol)| {
        match object.is_program() {
            true => in_program(&segment, symbol),
            false => in_library(object, symbol, libc?, memory),
        }
    })
}

/// x86-64 has the program's block right below the thread pointer, and arm64 two words above it.
fn in_program(segment: &ProgramHeader64<LE>, symbol: Symbol) -> Option<ThreadLocal> {
    let (address, bytes) = (segment.p_vaddr.get(LE), segment.p_memsz.get(LE));
    let alignment = segment.p_align.get(LE).max(1);
    let block = match IS_ARM64 {
        true => 16_u64.checked_next_multiple_of(alignment)?,
        false => {
            address.wrapping_sub(address.checked_add(bytes)?.checked_next_multiple_of(alignment)?)
        }
    };
    Some(fixed(block.wrapping_add(symbol.value)))
}

fn in_library(
    library: &Loaded,
    symbol: Symbol,
    libc: Libc,
    memory: &Memory,
) -> Option<ThreadLocal> {
    library.relocations_of(symbol).find_map(|(kind, place)| in_slot(kind, place, libc, memory))
}
