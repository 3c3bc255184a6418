//! Writes generated code and its names as an ELF file, in memory.

use std::fs::File;
use std::io::{self, Write as _};
use std::ops::Range;
use std::sync::Arc;

use object::{LittleEndian as LE, U16, U32, U64, bytes_of, bytes_of_slice, elf};
use rustix::fs::MemfdFlags;

use crate::binary::{CodeRange, Image};

/// The code's offset in the file, which is also its address there.
const CODE_AT: u64 = 128;
/// The strings begin with the names of the sections, at offsets 1, 7 and 15.
const SECTION_NAMES: &[u8] = b"\0.text\0.symtab\0.strtab\0";
const TEXT_SECTION: u16 = 1;
const STRINGS_SECTION: u16 = 3;

/// The image of `code`, which is at `start` in its process and holds `functions`.
pub(super) fn write(
    module: &str,
    start: u64,
    code: &[u8],
    functions: &[(Range<u64>, String)],
) -> io::Result<Image> {
    let mut strings = SECTION_NAMES.to_vec();
    let mut symbols = vec![elf::Sym64::<LE>::default()];
    for (function, name) in functions {
        symbols.push(elf::Sym64 {
            st_name: U32::new(LE, strings.len() as u32),
            st_info: elf::STB_GLOBAL << 4 | elf::STT_FUNC,
            st_other: 0,
            st_shndx: U16::new(LE, TEXT_SECTION),
            st_value: U64::new(LE, function.start - start + CODE_AT),
            st_size: U64::new(LE, function.end - function.start),
        });
        strings.extend(name.bytes().chain([0]));
    }

    let mut bytes = vec![0; CODE_AT as usize];
    let mut add = |name: u32, kind: u32, content: &[u8]| {
        let header = section(name, kind, bytes.len() as u64, content.len() as u64);
        bytes.extend(content);
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        header
    };
    let sections = [
        section(0, elf::SHT_NULL, 0, 0),
        elf::SectionHeader64 {
            sh_flags: U64::new(LE, (elf::SHF_ALLOC | elf::SHF_EXECINSTR).into()),
            sh_addr: U64::new(LE, CODE_AT),
            ..add(1, elf::SHT_PROGBITS, code)
        },
        elf::SectionHeader64 {
            sh_link: U32::new(LE, STRINGS_SECTION.into()),
            sh_entsize: U64::new(LE, size_of::<elf::Sym64<LE>>() as u64),
            ..add(7, elf::SHT_SYMTAB, bytes_of_slice(&symbols))
        },
        add(15, elf::SHT_STRTAB, &strings),
    ];
    let headers =
        [bytes_of(&header(bytes.len() as u64)), bytes_of(&segment(code.len() as u64))].concat();
    bytes[..headers.len()].copy_from_slice(&headers);
    bytes.extend(bytes_of_slice(&sections));

    let mut file = File::from(rustix::fs::memfd_create("image", MemfdFlags::CLOEXEC)?);
    file.write_all(&bytes)?;
    let end = start + code.len() as u64;
    let range = CodeRange {
        start,
        end,
        file_offset: CODE_AT,
        inode: 0,
        is_shared: false,
        path: module.into(),
    };
    Ok(Image { range, file: Arc::new(file.into()) })
}

fn header(sections_at: u64) -> elf::FileHeader64<LE> {
    let size = size_of::<elf::FileHeader64<LE>>();
    let machine = if cfg!(target_arch = "aarch64") { elf::EM_AARCH64 } else { elf::EM_X86_64 };
    elf::FileHeader64 {
        e_ident: elf::Ident {
            magic: elf::ELFMAG,
            class: elf::ELFCLASS64,
            data: elf::ELFDATA2LSB,
            version: elf::EV_CURRENT,
            os_abi: elf::ELFOSABI_NONE,
            abi_version: 0,
            padding: [0; 7],
        },
        e_type: U16::new(LE, elf::ET_DYN),
        e_machine: U16::new(LE, machine),
        e_version: U32::new(LE, elf::EV_CURRENT.into()),
        e_entry: U64::default(),
        e_phoff: U64::new(LE, size as u64),
        e_shoff: U64::new(LE, sections_at),
        e_flags: U32::default(),
        e_ehsize: U16::new(LE, size as u16),
        e_phentsize: U16::new(LE, size_of::<elf::ProgramHeader64<LE>>() as u16),
        e_phnum: U16::new(LE, 1),
        e_shentsize: U16::new(LE, size_of::<elf::SectionHeader64<LE>>() as u16),
        e_shnum: U16::new(LE, STRINGS_SECTION + 1),
        e_shstrndx: U16::new(LE, STRINGS_SECTION),
    }
}

fn segment(bytes: u64) -> elf::ProgramHeader64<LE> {
    elf::ProgramHeader64 {
        p_type: U32::new(LE, elf::PT_LOAD),
        p_flags: U32::new(LE, elf::PF_R | elf::PF_X),
        p_offset: U64::new(LE, CODE_AT),
        p_vaddr: U64::new(LE, CODE_AT),
        p_paddr: U64::new(LE, CODE_AT),
        p_filesz: U64::new(LE, bytes),
        p_memsz: U64::new(LE, bytes),
        p_align: U64::new(LE, 1),
    }
}

fn section(name: u32, kind: u32, offset: u64, bytes: u64) -> elf::SectionHeader64<LE> {
    elf::SectionHeader64 {
        sh_name: U32::new(LE, name),
        sh_type: U32::new(LE, kind),
        sh_flags: U64::default(),
        sh_addr: U64::default(),
        sh_offset: U64::new(LE, offset),
        sh_size: U64::new(LE, bytes),
        sh_link: U32::default(),
        sh_info: U32::default(),
        sh_addralign: U64::new(LE, 1),
        sh_entsize: U64::default(),
    }
}
