//! Names offsets in one file, inside a reader process.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;

use blazesym::symbolize::source::{self, Source};
use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolizer};
use memmap2::Mmap;
use object::{Object as _, ObjectSection as _};

use super::split_dwarf::{Mapped, SplitDwarf};
use super::{Origin, bounded, debug_file};
use crate::binary::elf::{self, CallFrames, Elf, go};
use crate::binary::files::debug_paths::SPLIT_DWARF_MARK;
use crate::binary::reader::{Names, Position, Symbol};
use crate::sys::path_of;

/// Calls inlined deeper than this at one address count as part of their caller.
const MAX_INLINED: usize = 64;
/// With any of these, blazesym would look for another file by path, outside the container.
const LINKS: [&str; 3] = [".gnu_debuglink", ".gnu_debugaltlink", ".debug_sup"];

pub(crate) struct FileSymbols {
    bytes: Mmap,
    build_id: Option<String>,
    go: Option<go::TableAddresses>,
    lacks_debug_info: bool,
    /// The debug file if there is one, and the file itself.
    tables: Vec<SymbolTable>,
    symbolizer: Symbolizer,
    /// Set if some of its DWARF is in other files.
    split_from: Option<Origin>,
    /// Where each function that has been named starts, with its end and name. Without DWARF that is
    /// the answer for all of it, and demangling is most of the cost of a name.
    functions: RefCell<BTreeMap<u64, (u64, String)>>,
}

struct SymbolTable {
    file: File,
    /// The size of its DWARF, if that is to be used.
    dwarf_bytes: Option<u64>,
}

impl FileSymbols {
    /// Debug files are looked for only if there is an `origin`. DWARF is used if it is no larger
    /// than `dwarf_bytes`.
    pub(crate) fn open(
        file: File,
        origin: Option<Origin>,
        downloaded: Option<File>,
        dwarf_bytes: u64,
    ) -> Result<Self, elf::Error> {
        let bytes = elf::map(&file)?;
        let elf = Elf::parse(&bytes)?;
        let go = go::TableAddresses::find(&elf);
        let is_stripped = elf.section(".debug_info").is_none() && go.is_none();
        let debug =
            is_stripped.then(|| debug_file::find(&elf, origin.as_ref(), downloaded)).flatten();
        let lacks_debug_info = is_stripped && debug.is_none();

        // Go's own table has its lines, and its DWARF would be read for a few C functions only.
        let dwarf_bytes = if go.is_some() { 0 } else { dwarf_bytes };
        let tables = debug.into_iter().chain([file]).map(|file| {
            let dwarf_bytes = usable_dwarf_bytes(&file).filter(|&bytes| bytes <= dwarf_bytes);
            SymbolTable { file, dwarf_bytes }
        });
        let tables: Vec<_> = tables.collect();
        let is_split = elf.section(SPLIT_DWARF_MARK).is_some()
            && tables.iter().any(|table| table.dwarf_bytes.is_some());
        Ok(Self {
            build_id: elf.build_id(),
            bytes,
            go,
            lacks_debug_info,
            tables,
            symbolizer: Symbolizer::builder().enable_auto_reload(false).build(),
            split_from: origin.filter(|_| is_split),
            functions: RefCell::default(),
        })
    }

    pub(crate) fn dwarf_bytes(&self) -> u64 {
        self.tables.iter().filter_map(|table| table.dwarf_bytes).sum()
    }

    pub(crate) fn names(&self, offsets: &[u32]) -> Result<Names, elf::Error> {
        let offsets = offsets.iter().map(|&offset| offset.into());
        self.names_at(offsets, |elf, offset| elf.address_of(offset))
    }

    /// The same for any numbers of which `address_of` gives the address, if they are in its code.
    pub(super) fn names_at(
        &self,
        places: impl Iterator<Item = u64>,
        address_of: impl Fn(&Elf<'_>, u64) -> Option<u64>,
    ) -> Result<Names, elf::Error> {
        let elf = Elf::parse(&self.bytes)?;
        let go = self.go.and_then(|addresses| addresses.table(&elf));
        let frames = elf.call_frames();
        let mapped = Mapped::new();
        let split =
            self.split_from.as_ref().and_then(|origin| SplitDwarf::new(&elf, origin, &mapped));
        let in_plt = |address: u64| {
            let target = native(&demangled(elf.plt_target(address)?), None);
            Some(vec![Symbol { function: format!("{}@plt", target.function), ..target }])
        };
        let native = |address: u64| {
            let mut symbols = self.native_symbols(address, frames.as_ref())?;
            let described = split
                .as_ref()
                .filter(|_| symbols.len() == 1)
                .and_then(|split| split.symbols(address));
            if let Some(mut described) = described.filter(|calls| !calls.is_empty()) {
                described.truncate(1 + MAX_INLINED);
                described[0].function = symbols.remove(0).function;
                symbols = described;
            }
            Some(symbols)
        };
        let positions = places.map(|place| {
            let Some(address) = address_of(&elf, place) else {
                return Position::Unnamed { address: place, to_instruction: None };
            };
            let symbols = go.and_then(|table| go_symbols(&table, address));
            // On arm64 the PLT has no unwind table, so the label before it would seem to reach over it.
            match symbols.or_else(|| in_plt(address)).or_else(|| native(address)) {
                Some(symbols) => Position::Named(symbols.into()),
                None => {
                    let start = function_start(frames.as_ref(), address).unwrap_or(address);
                    let to_instruction = address.wrapping_sub(start).try_into().ok();
                    Position::Unnamed { address: start, to_instruction }
                }
            }
        });
        let positions = positions.collect();
        Ok(Names {
            build_id: self.build_id.clone(),
            lacks_debug_info: self.lacks_debug_info,
            positions,
        })
    }

    fn native_symbols(&self, address: u64, frames: Option<&CallFrames<'_>>) -> Option<Vec<Symbol>> {
        let mut functions = self.functions.borrow_mut();
        let known = functions.range(..=address).next_back().filter(|(_, (end, _))| address < *end);
        if let Some((_, (_, name))) = known {
            return Some(vec![native(name, None)]);
        }
        let function_at = |address: u64| function_start(frames, address);
        // A label with no size reaches to the next symbol, perhaps across functions that lost theirs.
        let is_certain = |found: &Sym<'_>| {
            !found.name.is_empty()
                && (found.size.is_some() || function_at(found.addr) == function_at(address))
        };
        // DWARF gives a function in several parts, as one with a `.cold` path is, no start or size.
        let is_in_parts = |found: &Sym<'_>| !found.name.is_empty() && found.addr == 0;
        let found = self.tables.iter().find_map(|table| {
            let look_up = |debug_syms: bool| {
                let source = source::Elf { debug_syms, ..source::Elf::new(path_of(&table.file)) };
                let input = Input::VirtOffset(address);
                let found = self.symbolizer.symbolize_single(&Source::Elf(source), input);
                let found = found.ok()?.into_sym()?;
                Some(Sym { name: demangled(&found.name).into_owned().into(), ..found })
            };
            let symbol = || look_up(false).filter(is_certain);
            let described = table.dwarf_bytes.and_then(|_| look_up(true));
            match described.filter(|found| is_certain(found) || is_in_parts(found)) {
                Some(found) => Some(with_symbols_name(found, symbol)),
                None => symbol(),
            }
        })?;
        if let (Some(size), 0) = (found.size, self.dwarf_bytes()) {
            let end = found.addr.saturating_add(size as u64);
            functions.insert(found.addr, (end, found.name.to_string()));
        }
        let inlined = found.inlined.iter().filter(|call| !call.name.is_empty()).take(MAX_INLINED);
        let inlined = inlined.map(|call| native(&demangled(&call.name), call.code_info.as_ref()));
        Some([native(&found.name, found.code_info.as_deref())].into_iter().chain(inlined).collect())
    }
}

/// A function has one name, whether or not there was room to read its DWARF. That may give an alias,
/// such as `__GI___send`, or with only line tables no more than the last part of a path.
fn with_symbols_name<'a>(found: Sym<'a>, symbol: impl FnOnce() -> Option<Sym<'a>>) -> Sym<'a> {
    let own = found.name.split(['<', '(']).next().unwrap_or_default();
    if own.is_empty() || own.contains("::") {
        return found;
    }
    // The symbol of a compiler's clone has a suffix, and a linker may have folded two methods into one.
    let is_alias =
        |symbol: &Sym<'_>| symbol.addr == found.addr && !symbol.name.contains(['.', ':']);
    match symbol().filter(|symbol| is_alias(symbol) || symbol.name.contains(&format!("::{own}"))) {
        Some(symbol) => Sym { name: symbol.name, ..found },
        None => found,
    }
}

/// A C function called `f` or `i` would pass for the mangled name of a C++ type.
pub(super) fn demangled(name: &str) -> Cow<'_, str> {
    let is_mangled = name.starts_with("_Z") || name.starts_with("_R");
    if is_mangled { addr2line::demangle_auto(name.into(), None) } else { name.into() }
}

fn function_start(frames: Option<&CallFrames<'_>>, address: u64) -> Option<u64> {
    frames?.function(address).map(|function| function.start)
}

fn go_symbols(table: &go::Table<'_>, address: u64) -> Option<Vec<Symbol>> {
    let function = table.function_at(address)?;
    let text = |bytes: &[u8]| bounded(&String::from_utf8_lossy(bytes));
    let symbols =
        function.frames(address)?.into_iter().rev().take(MAX_INLINED).map(|frame| Symbol {
            function: text(frame.name),
            file: text(frame.file),
            line: frame.line,
            start_line: frame.start_line,
            is_go: true,
        });
    Some(symbols.collect())
}

fn native(name: &str, code: Option<&CodeInfo<'_>>) -> Symbol {
    // A symbol table may give a versioned name, such as `memcpy@@GLIBC_2.14`.
    let name = name.split_once('@').map_or(name, |(name, _)| name);
    // GCC gives the unlikely paths of a function a symbol of their own, but nothing calls that.
    let name = name.trim_end_matches(" [clone .cold]").trim_end_matches(".cold");
    Symbol {
        function: bounded(name),
        file: code.map(|code| bounded(&code.to_path().to_string_lossy())).unwrap_or_default(),
        line: code.and_then(|code| code.line).unwrap_or(0),
        ..Symbol::default()
    }
}

/// The uncompressed size of a file's DWARF, if it has any that stands by itself.
pub(super) fn usable_dwarf_bytes(file: &File) -> Option<u64> {
    let bytes = elf::map(file).ok()?;
    let elf = Elf::parse(&bytes).ok()?;
    elf.section(".debug_info").filter(|_| LINKS.iter().all(|link| elf.section(link).is_none()))?;
    let dwarf = elf
        .file
        .sections()
        .filter(|section| section.name().is_ok_and(|name| name.starts_with(".debug_")));
    let mut sizes = dwarf.map(|section| section.compressed_file_range().ok());
    sizes.try_fold(0_u64, |sum, range| sum.checked_add(range?.uncompressed_size))
}
