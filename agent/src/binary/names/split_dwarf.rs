//! Inlined calls from split DWARF, which `-gsplit-dwarf` leaves in a `.dwo` file for each source, or
//! `dwp` packs into one beside the program. The program itself keeps only its lines.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt as _;
use std::path::Path;
use std::sync::Arc;

use addr2line::{Context, LookupContinuation as _, LookupResult, SplitDwarfLoad};
use gimli::{Dwarf, DwarfPackage, LittleEndian, SectionId};
use memmap2::Mmap;

use super::file::demangled;
use super::{Origin, bounded};
use crate::binary::elf::{self, Elf, Slice};
use crate::binary::files::debug_paths::package_of;
use crate::binary::reader::Symbol;
use crate::sys::open_in;

/// The most `.dwo` files that one request reads, and the most that any file may hold.
const MAX_FILES: usize = 256;
const MAX_FILE_BYTES: usize = 1 << 30;

/// The files that one request has mapped. They outlive what is parsed from them.
pub(super) struct Mapped(Box<[OnceCell<Mmap>]>);

impl Mapped {
    pub(super) fn new() -> Self {
        Self(std::iter::repeat_with(OnceCell::new).take(MAX_FILES).collect())
    }

    fn open(&self, root: &OwnedFd, path: &Path) -> Option<Elf<'_>> {
        let bytes = elf::map(&open_in(root, path).ok()?).ok()?;
        let bytes = Some(bytes).filter(|bytes| bytes.len() <= MAX_FILE_BYTES)?;
        let free = self.0.iter().find(|cell| cell.get().is_none())?;
        Elf::parse(free.get_or_init(|| bytes)).ok()
    }
}

pub(super) struct SplitDwarf<'a> {
    context: Context<Slice<'a>>,
    package: Option<DwarfPackage<Slice<'a>>>,
    origin: &'a Origin,
    mapped: &'a Mapped,
}

impl<'a> SplitDwarf<'a> {
    pub(super) fn new(elf: &Elf<'a>, origin: &'a Origin, mapped: &'a Mapped) -> Option<Self> {
        let context =
            Context::from_dwarf(Dwarf::load(|id| section(elf, Some(id.name()))).ok()?).ok()?;
        let package = mapped.open(&origin.root, &package_of(&origin.path)).and_then(|package| {
            DwarfPackage::load(|id| section(&package, id.dwo_name()), Slice::new(&[], LittleEndian))
                .ok()
        });
        Some(Self { context, package, origin, mapped })
    }

    /// The function at `address`, then each call that is inlined in it.
    pub(super) fn symbols(&self, address: u64) -> Option<Vec<Symbol>> {
        let mut lookup = self.context.find_frames(address);
        let mut frames = loop {
            match lookup {
                LookupResult::Output(frames) => break frames.ok()?,
                LookupResult::Load { load, continuation } => {
                    lookup = continuation.resume(self.load(&load).map(Arc::new));
                }
            }
        };
        let mut symbols = Vec::new();
        while let Some(frame) = frames.next().ok()? {
            let location = frame.location.as_ref();
            symbols.push(Symbol {
                function: bounded(&demangled(&frame.function?.raw_name().ok()?)),
                file: bounded(location.and_then(|at| at.file).unwrap_or_default()),
                line: location.and_then(|at| at.line).unwrap_or(0),
                ..Symbol::default()
            });
        }
        symbols.reverse();
        Some(symbols)
    }

    /// A unit is taken only if it has the ID that the program gives it.
    fn load(&self, wanted: &SplitDwarfLoad<Slice<'a>>) -> Option<Dwarf<Slice<'a>>> {
        let packed = self
            .package
            .as_ref()
            .and_then(|dwp| dwp.find_cu(wanted.dwo_id, &wanted.parent).ok()?);
        packed.or_else(|| {
            let [directory, name] = [wanted.comp_dir, wanted.path]
                .map(|text| OsStr::from_bytes(text.map_or(&[], |text| text.slice())));
            let file = self.mapped.open(&self.origin.root, &Path::new(directory).join(name))?;
            let mut dwarf = Dwarf::load(|id: SectionId| section(&file, id.dwo_name())).ok()?;
            dwarf.make_dwo(&wanted.parent);
            let unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
            (unit.dwo_id == Some(wanted.dwo_id)).then_some(dwarf)
        })
    }
}

fn section<'a>(elf: &Elf<'a>, name: Option<&str>) -> gimli::Result<Slice<'a>> {
    Ok(Slice::new(name.and_then(|name| elf.section(name)).unwrap_or_default().1, LittleEndian))
}
