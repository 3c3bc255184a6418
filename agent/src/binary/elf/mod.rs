//! Reads executable files. They come from containers, so this runs only in the reader processes.

mod arm64;
mod exports;
pub(crate) mod go;
pub(crate) mod go_build;
pub(crate) mod old_go;
mod plt;

use std::fs::File;
use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, EhFrame, EhFrameHdr, EndianSlice, UnwindSection as _};
use memmap2::Mmap;
use object::read::elf::{ElfFile64, ProgramHeader as _};
use object::{
    LittleEndian as LE, Object as _, ObjectSection as _, ObjectSymbol as _, SymbolIndex, elf,
};
use pilotlight_agent_ebpf::unwind::Arch;
use rustix::mm::{Advice, madvise};
use serde::{Deserialize, Serialize};

pub(crate) use self::arm64::arm64_address;

pub(crate) type Slice<'a> = EndianSlice<'a, gimli::LittleEndian>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("it cannot be mapped: {0}")]
    Map(#[from] std::io::Error),
    #[error("it is not a 64-bit ELF file: {0}")]
    Format(#[from] object::Error),
    #[error("it is for neither x86-64 nor arm64")]
    Architecture,
}

#[expect(unsafe_code, reason = "the agent's system-call edge")]
pub(crate) fn map(file: &File) -> Result<Mmap, Error> {
    // SAFETY: the owner can change or truncate the file under us. That is why this runs in a
    // process of its own, whose answers are checked and whose death costs one file's names.
    Ok(unsafe { Mmap::map(file) }?)
}

/// Tells the kernel that the pages which were read will not be needed again, so that they leave the
/// agent's working set. None is dropped, and those that another process maps are left alone.
#[expect(unsafe_code, reason = "the agent's system-call edge")]
pub(crate) fn mark_cold(bytes: &Mmap) {
    // SAFETY: the range is a whole mapping, and this advice changes none of its contents.
    _ = unsafe { madvise(bytes.as_ptr().cast_mut().cast(), bytes.len(), Advice::LinuxCold) };
}

/// A loadable segment, as far as the file holds it: a large `.bss` adds nothing.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub(crate) address: u64,
    pub(crate) offset: u64,
    pub(crate) bytes: u64,
    pub(crate) executable: bool,
    pub(crate) writable: bool,
}

impl Segment {
    pub(crate) fn addresses(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.bytes)
    }
}

pub(crate) struct Elf<'a> {
    pub(crate) file: ElfFile64<'a, LE>,
    pub(crate) arch: Arch,
    /// In file order.
    pub(crate) segments: Vec<Segment>,
}

/// A file's `.eh_frame`, and the index of it if there is one.
pub(crate) struct CallFrames<'a> {
    pub(crate) section: EhFrame<Slice<'a>>,
    pub(crate) bases: BaseAddresses,
    index: Option<gimli::ParsedEhFrameHdr<Slice<'a>>>,
}

impl<'a> Elf<'a> {
    pub(crate) fn parse(data: &'a [u8]) -> Result<Self, Error> {
        let file = ElfFile64::<LE>::parse(data)?;
        let arch = match file.architecture() {
            object::Architecture::X86_64 => Arch::X86_64,
            object::Architecture::Aarch64 => Arch::Arm64,
            _ => return Err(Error::Architecture),
        };
        let loadable =
            file.elf_program_headers().iter().filter(|header| header.p_type(LE) == elf::PT_LOAD);
        let mut segments: Vec<_> = loadable
            .map(|header| Segment {
                address: header.p_vaddr(LE),
                offset: header.p_offset(LE),
                bytes: header
                    .p_filesz(LE)
                    .min((data.len() as u64).saturating_sub(header.p_offset(LE))),
                executable: header.p_flags(LE) & elf::PF_X != 0,
                writable: header.p_flags(LE) & elf::PF_W != 0,
            })
            .collect();
        segments.sort_by_key(|segment| segment.offset);
        Ok(Self { file, arch, segments })
    }

    /// The address of the code at a file offset.
    pub(crate) fn address_of(&self, offset: u64) -> Option<u64> {
        let mut code = self.segments.iter().filter(|segment| segment.executable);
        let segment = code.find(|segment| {
            offset.checked_sub(segment.offset).is_some_and(|at| at < segment.bytes)
        })?;
        segment.address.checked_add(offset - segment.offset)
    }

    /// The file offsets of some code.
    pub(crate) fn offsets_of(&self, code: Range<u64>) -> Option<Range<u32>> {
        let segment =
            self.segments.iter().find(|segment| segment.addresses().contains(&code.start))?;
        let offset =
            |address: u64| (address.checked_sub(segment.address)? + segment.offset).try_into().ok();
        Some(offset(code.start)?..offset(code.end.min(segment.addresses().end))?)
    }

    /// The longest stretch between two functions of `.eh_frame`.
    pub(crate) fn largest_undescribed_code(&self) -> Option<Range<u64>> {
        let mut functions: Vec<_> =
            self.call_frames()?.functions().map(|(_, range)| range).collect();
        functions.sort_unstable_by_key(|function| function.start);
        let gaps = functions.windows(2).map(|pair| pair[0].end..pair[1].start);
        let code = self.code();
        let in_code =
            |gap: &Range<u64>| code.iter().any(|code| code.contains(&gap.start.midpoint(gap.end)));
        gaps.filter(|gap| !gap.is_empty() && in_code(gap)).max_by_key(|gap| gap.end - gap.start)
    }

    /// The file's bytes from `address` to the end of its segment.
    pub(crate) fn bytes_from(&self, address: u64) -> Option<&'a [u8]> {
        let segment =
            self.segments.iter().find(|segment| segment.addresses().contains(&address))?;
        let bytes = &self.file.data()[segment.offset as usize..][..segment.bytes as usize];
        bytes.get((address - segment.address) as usize..)
    }

    /// The bytes of a function, or of any other range of addresses within one segment.
    pub(crate) fn code_of(&self, function: &Range<u64>) -> Option<&'a [u8]> {
        self.bytes_from(function.start)?.get(..function.end.checked_sub(function.start)? as usize)
    }

    pub(crate) fn u32_at(&self, address: u64) -> Option<u32> {
        u32_at(self.bytes_from(address)?, 0)
    }

    /// A section's address and bytes, as they are in the file.
    pub(crate) fn section(&self, name: &str) -> Option<(u64, &'a [u8])> {
        let section = self.file.section_by_name(name)?;
        Some((section.address(), section.data().ok().filter(|data| !data.is_empty())?))
    }

    /// The addresses that hold instructions, in order.
    pub(crate) fn code(&self) -> Vec<Range<u64>> {
        let text =
            self.file.sections().filter(|section| section.kind() == object::SectionKind::Text);
        let mut code: Vec<_> = text
            .map(|section| section.address()..section.address().saturating_add(section.size()))
            .collect();
        if code.is_empty() {
            code = self
                .segments
                .iter()
                .filter(|segment| segment.executable)
                .map(Segment::addresses)
                .collect();
        }
        code.sort_by_key(|range| range.start);
        code
    }

    /// The addresses at which symbols say that a function begins, in order. Each that is not exported
    /// comes with its symbol.
    pub(crate) fn function_starts(&self) -> Vec<(u64, Option<SymbolIndex>)> {
        let own = self.file.symbols().map(|symbol| (symbol, Some(symbol.index())));
        let symbols = own.chain(self.file.dynamic_symbols().map(|symbol| (symbol, None)));
        let functions = symbols.filter(|(symbol, _)| {
            symbol.kind() == object::SymbolKind::Text && symbol.is_definition()
        });
        let mut starts = Vec::from_iter(functions.map(|(symbol, index)| (symbol.address(), index)));
        starts.sort_unstable_by_key(|start| start.0);
        starts
    }

    /// Whether a symbol is the cold part of a function, which is jumped to with its frame already built.
    pub(crate) fn is_cold_part(&self, symbol: SymbolIndex) -> bool {
        let name = self.file.symbol_by_index(symbol).and_then(|symbol| symbol.name());
        name.is_ok_and(|name| name.contains(".cold"))
    }

    /// Its GNU build ID, in hexadecimal.
    pub(crate) fn build_id(&self) -> Option<String> {
        build_id_text(self.file.build_id().ok()??)
    }

    pub(crate) fn call_frames(&self) -> Option<CallFrames<'a>> {
        let mut bases = BaseAddresses::default();
        let mut headers = self.file.elf_program_headers().iter();
        let index =
            headers.find(|header| header.p_type(LE) == elf::PT_GNU_EH_FRAME).and_then(|header| {
                bases.eh_frame_hdr.section = Some(header.p_vaddr(LE));
                bases.eh_frame_hdr.data = Some(header.p_vaddr(LE));
                let bytes = self.bytes_from(header.p_vaddr(LE))?;
                EhFrameHdr::new(bytes, gimli::LittleEndian).parse(&bases, 8).ok()
            });
        // A file stripped of its section headers still has the index, which points at the frames.
        let (address, bytes) = self.section(".eh_frame").or_else(|| {
            let address = index.as_ref()?.eh_frame_ptr().direct().ok()?;
            Some((address, self.bytes_from(address)?))
        })?;
        let mut section = EhFrame::new(bytes, gimli::LittleEndian);
        if self.arch == Arch::Arm64 {
            section.set_vendor(gimli::Vendor::AArch64);
        }
        Some(CallFrames { section, bases: bases.set_eh_frame(address), index })
    }
}

pub(crate) fn build_id_text(id: &[u8]) -> Option<String> {
    (2..=64).contains(&id.len()).then(|| id.iter().map(|byte| format!("{byte:02x}")).collect())
}

impl CallFrames<'_> {
    /// Each function's addresses, with the offset of its entry.
    pub(crate) fn functions(&self) -> impl Iterator<Item = (usize, Range<u64>)> {
        let mut entries = self.section.entries(&self.bases);
        std::iter::from_fn(move || entries.next().ok()?).filter_map(|entry| {
            let CieOrFde::Fde(partial) = entry else { return None };
            let entry = partial.parse(EhFrame::cie_from_offset).ok()?;
            Some((entry.offset(), entry.initial_address()..entry.end_address()))
        })
    }

    /// The bounds of the function that holds `address`, which stripping does not hide.
    pub(crate) fn function(&self, address: u64) -> Option<Range<u64>> {
        let table = self.index.as_ref()?.table()?;
        let entry =
            table.fde_for_address(&self.section, &self.bases, address, EhFrame::cie_from_offset);
        entry.ok().map(|entry| entry.initial_address()..entry.end_address())
    }
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    bytes.get(offset..)?.first_chunk().copied().map(u32::from_le_bytes)
}

fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    bytes.get(offset..)?.first_chunk().copied().map(u64::from_le_bytes)
}

/// The string at `offset`, up to its zero.
pub(crate) fn text_at(bytes: &[u8], offset: u32) -> Option<&[u8]> {
    bytes.get(offset as usize..)?.split(|&byte| byte == 0).next()
}
