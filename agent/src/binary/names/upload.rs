//! A debug file that has come to a collector without its program, inside a reader process.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read as _};
use std::ops::Range;

use gimli::{Dwarf, DwarfSections, LittleEndian};
use object::read::elf::SectionHeader as _;
use object::{
    CompressionFormat, LittleEndian as LE, Object as _, ObjectKind, ObjectSection as _,
    ObjectSymbol as _, SymbolKind,
};
use pilotlight_profile::debug_files::{CodeAddress, DebugInfo, Symbol};

use super::FileSymbols;
use super::file::usable_dwarf_bytes;
use crate::binary::elf::{self, Elf, Slice};
use crate::binary::reader::Position;

/// Of DWARF, once it is uncompressed.
const MAX_DWARF_BYTES: u64 = 2 << 30;

/// Checks all that will be read of a file. The error says what is wrong with it, and what to do.
pub(crate) fn inspect(file: &File) -> Result<DebugInfo, String> {
    let bytes = elf::map(file).map_err(|error| error.to_string())?;
    if !bytes.starts_with(&object::elf::ELFMAG) {
        return Err("it is not an ELF file (upload a debug file, or an unstripped program)".into());
    }
    let elf = Elf::parse(&bytes).map_err(|error| match error {
        elf::Error::Format(cause) if bytes.get(4..6) == Some(&[2, 1]) => damaged(cause),
        _ => "it is for neither x86-64 nor arm64, which are all that agents sample".into(),
    })?;
    if !matches!(elf.file.kind(), ObjectKind::Executable | ObjectKind::Dynamic) {
        return Err("it is of no program or library (upload what the linker made of it)".into());
    }
    for section in elf.file.sections() {
        section.name().and(section.data()).map_err(damaged)?;
    }
    let build_id =
        elf.build_id().ok_or("it has no build ID (link the program with -Wl,--build-id)")?;
    let mut has_functions = false;
    for symbol in elf.file.symbols() {
        symbol.name_bytes().map_err(damaged)?;
        has_functions |= symbol.kind() == SymbolKind::Text && !symbol.is_undefined();
    }
    let dwarf_bytes = usable_dwarf_bytes(file);
    match dwarf_bytes {
        Some(..=MAX_DWARF_BYTES) => check_dwarf(&elf)?,
        Some(_) => return Err("its DWARF is over the limit of 2 GiB (build it with -g1)".into()),
        None if has_functions => {}
        None => return Err("it is stripped (upload the file from before `strip`)".into()),
    }
    Ok(DebugInfo { build_id, has_lines: dwarf_bytes.is_some() })
}

fn damaged(cause: impl std::fmt::Display) -> String {
    format!("it is damaged or cut short: {cause} (copy it from the build again)")
}

/// Walks every entry and every line.
fn check_dwarf(elf: &Elf<'_>) -> Result<(), String> {
    fn walk(dwarf: &Dwarf<Slice<'_>>) -> gimli::Result<()> {
        let mut headers = dwarf.units();
        while let Some(header) = headers.next()? {
            let mut unit = dwarf.unit(header)?;
            let mut entries = unit.entries_raw(None)?;
            while !entries.is_empty() {
                if let Some(abbreviation) = entries.read_abbreviation()? {
                    entries.skip_attributes(abbreviation.attributes())?;
                }
            }
            if let Some(mut rows) = unit.line_program.take().map(|program| program.rows()) {
                while rows.next_row()?.is_some() {}
            }
        }
        Ok(())
    }

    let sections = DwarfSections::load(|id| uncompressed(elf, id.name()));
    let sections =
        sections.map_err(|cause| damaged(format!("in a compressed section, {cause}")))?;
    walk(&sections.borrow(|bytes| Slice::new(bytes, LittleEndian)))
        .map_err(|cause| damaged(format!("in its DWARF, {cause}")))
}

fn uncompressed<'a>(elf: &Elf<'a>, name: &str) -> io::Result<Cow<'a, [u8]>> {
    let Some(section) = elf.file.section_by_name(name) else { return Ok(Cow::default()) };
    let stored = section.compressed_data().map_err(io::Error::other)?;
    let decoder: Box<dyn io::Read> = match stored.format {
        CompressionFormat::None => return Ok(stored.data.into()),
        CompressionFormat::Zstandard => Box::new(zstd::Decoder::new(stored.data)?),
        _ => Box::new(flate2::read::ZlibDecoder::new(stored.data)),
    };
    let size = stored.uncompressed_size.min(MAX_DWARF_BYTES);
    let mut bytes = Vec::with_capacity(size as usize + 1);
    match decoder.take(size + 1).read_to_end(&mut bytes)? as u64 == size {
        true => Ok(bytes.into()),
        false => Err(io::Error::other("the size is wrong")),
    }
}

/// An uploaded debug file that is open for names.
pub(crate) struct UploadedFile {
    symbols: FileSymbols,
    /// The addresses of its code. A debug file's sections keep those, though they have no contents.
    code: Vec<Range<u64>>,
    /// In order.
    function_starts: Vec<u64>,
}

impl UploadedFile {
    pub(crate) fn open(file: File, with_lines: bool) -> Result<Self, elf::Error> {
        let bytes = elf::map(&file)?;
        let elf = Elf::parse(&bytes)?;
        let code = elf.file.sections().filter_map(|section| {
            let flags = section.elf_section_header().sh_flags(LE);
            let addresses = section.address()..section.address().saturating_add(section.size());
            (flags & u64::from(object::elf::SHF_EXECINSTR) != 0).then_some(addresses)
        });
        let dwarf_bytes = if with_lines { MAX_DWARF_BYTES } else { 0 };
        Ok(Self {
            code: code.collect(),
            function_starts: elf.function_starts().into_iter().map(|(start, _)| start).collect(),
            symbols: FileSymbols::open(file, None, None, dwarf_bytes)?,
        })
    }

    /// For each address, its function and then each call inlined in it, or none.
    pub(crate) fn names(&self, wanted: &[CodeAddress]) -> Result<Vec<Vec<Symbol>>, elf::Error> {
        let addresses = wanted.iter().map(|wanted| match *wanted {
            CodeAddress::Instruction(address) | CodeAddress::FunctionStart(address) => address,
        });
        let is_code = |address: &u64| self.code.iter().any(|code| code.contains(address));
        let names = self.symbols.names_at(addresses, |_, address| Some(address).filter(is_code))?;
        let symbols = |(wanted, position): (&CodeAddress, Position)| {
            let Position::Named(symbols) = position else { return Vec::new() };
            let CodeAddress::FunctionStart(start) = wanted else { return symbols.into() };
            // The sample was anywhere in the function, so its line is not known.
            let function = symbols.into_iter().take(1);
            let function = function.filter(|_| self.function_starts.binary_search(start).is_ok());
            function.map(|symbol| Symbol { file: String::new(), line: 0, ..symbol }).collect()
        };
        Ok(wanted.iter().zip(names.positions).map(symbols).collect())
    }
}
