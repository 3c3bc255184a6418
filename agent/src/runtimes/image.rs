//! Writes generated code and its names as an ELF file, in memory.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use object::write::elf::{FileHeader, ProgramHeader, SectionHeader, Sym, Writer};
use object::{Endianness, elf};

use crate::binary::{CodeRange, Image};
use crate::sys::memory_file;

/// The code's offset in the file, which is also its address there.
const CODE_AT: u64 = 128;

/// The image of `code`, which is at `start` in its process and holds `functions`.
pub(super) fn write(
    module: &str,
    start: u64,
    code: &[u8],
    functions: &[(Range<u64>, String)],
) -> io::Result<Image> {
    let code_bytes = code.len() as u64;
    let mut bytes = Vec::new();
    let mut writer = Writer::new(Endianness::Little, true, &mut bytes);

    // The writer takes two passes in the same order: one to lay the file out, and one to fill it.
    writer.reserve_file_header();
    writer.reserve_program_headers(1);
    writer.reserve_until((CODE_AT + code_bytes) as usize);
    let text_name = writer.add_section_name(b".text");
    let text = Some(writer.reserve_section_index());
    writer.reserve_symtab_section_index();
    writer.reserve_strtab_section_index();
    writer.reserve_shstrtab_section_index();
    let mut symbols = Vec::new();
    for (function, name) in functions {
        writer.reserve_symbol_index(text);
        symbols.push(Sym {
            name: Some(writer.add_string(name.as_bytes())),
            section: text,
            st_info: elf::STB_GLOBAL << 4 | elf::STT_FUNC,
            st_other: 0,
            st_shndx: 0,
            st_value: function.start - start + CODE_AT,
            st_size: function.end - function.start,
        });
    }
    writer.reserve_symtab();
    writer.reserve_strtab();
    writer.reserve_shstrtab();
    writer.reserve_section_headers();

    let header = FileHeader {
        os_abi: elf::ELFOSABI_NONE,
        abi_version: 0,
        e_type: elf::ET_DYN,
        e_machine: if cfg!(target_arch = "aarch64") { elf::EM_AARCH64 } else { elf::EM_X86_64 },
        e_entry: 0,
        e_flags: 0,
    };
    writer.write_file_header(&header).map_err(io::Error::other)?;
    writer.write_program_header(&ProgramHeader {
        p_type: elf::PT_LOAD,
        p_flags: elf::PF_R | elf::PF_X,
        p_offset: CODE_AT,
        p_vaddr: CODE_AT,
        p_paddr: CODE_AT,
        p_filesz: code_bytes,
        p_memsz: code_bytes,
        p_align: 1,
    });
    writer.pad_until(CODE_AT as usize);
    writer.write(code);
    writer.write_null_symbol();
    symbols.iter().for_each(|symbol| writer.write_symbol(symbol));
    writer.write_strtab();
    writer.write_shstrtab();
    writer.write_null_section_header();
    writer.write_section_header(&SectionHeader {
        name: Some(text_name),
        sh_type: elf::SHT_PROGBITS,
        sh_flags: (elf::SHF_ALLOC | elf::SHF_EXECINSTR).into(),
        sh_addr: CODE_AT,
        sh_offset: CODE_AT,
        sh_size: code_bytes,
        sh_link: 0,
        sh_info: 0,
        sh_addralign: 1,
        sh_entsize: 0,
    });
    writer.write_symtab_section_header(1);
    writer.write_strtab_section_header();
    writer.write_shstrtab_section_header();

    let range = CodeRange {
        start,
        end: start + code_bytes,
        file_offset: CODE_AT,
        inode: 0,
        is_shared: false,
        path: module.into(),
    };
    Ok(Image { range, file: Arc::new(memory_file("image", &bytes)?.into()) })
}
