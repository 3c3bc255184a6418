//! .NET, as CoreCLR runs it: names the methods at addresses in generated and precompiled code.
//!
//! An address leads to a `MethodDesc` ([`code`], [`precompiled`]), that to a row in its assembly's
//! [`metadata`] ([`methods`]), and the row to a [name](names).

mod code;
mod compiled;
mod frame;
mod layout;
mod metadata;
mod methods;
mod names;
mod pe;
mod precompiled;
mod process;

use std::ops::Range;
use std::path::Path;

use memchr::memmem;
use pilotlight_agent_ebpf::maps::{FileId, Mapping};
use pilotlight_agent_ebpf::record::Location;
use pilotlight_agent_ebpf::runtimes::dotnet::Frame;
use serde::{Deserialize, Serialize};

use self::compiled::Compiled;
use self::layout::Layout;
use self::process::CoreClr;
use super::{Attached, Functions, Language, Memory, Refusal};
use crate::binary::elf::Elf;
use crate::stack::{Call, Record, Unnamed};

/// `libcoreclr.so`, or a program in a single file.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Binary {
    /// The table of globals that the runtime keeps for debuggers.
    dac_table: u64,
    major_version: u32,
    /// Where the ELF file's contents end. A program in a single file has its assemblies past that.
    bundle_offset: u32,
}

impl Language for Binary {
    fn recognise(elf: &Elf<'_>) -> Option<Self> {
        const MARK: &[u8] = b"@(#)Version ";
        let dac_table = elf.export("g_dacTable")?.start;
        let version_in = |section| {
            let (_, bytes) = elf.section(section)?;
            let digits = bytes[memmem::find(bytes, MARK)? + MARK.len()..].split(|&it| it == b'.');
            str::from_utf8(digits.into_iter().next()?).ok()?.parse().ok()
        };
        let ends = elf.segments.iter().map(|it| it.offset.saturating_add(it.bytes));
        Some(Self {
            dac_table,
            major_version: [".data", ".rodata"].into_iter().find_map(version_in).unwrap_or(0),
            bundle_offset: ends.max()?.try_into().ok()?,
        })
    }

    fn is_worth_a_look(path: &Path) -> bool {
        path.ends_with("libcoreclr.so")
    }

    fn bundled_code(&self) -> Range<u32> {
        // A mapping begins at a page, which may be before its contents.
        self.bundle_offset & !0xfff..u32::MAX
    }

    fn attach(&self, bias: u64, mapping: &Mapping, memory: &Memory) -> Result<Attached, Refusal> {
        let layout = Layout::of(self.major_version).ok_or(Refusal::Unsupported)?;
        let table = bias.wrapping_add(self.dac_table);
        let ranges = if layout.has_relative_globals {
            memory.get::<u32>(table, 0).filter(|&it| it != 0).map(|it| bias.wrapping_add(it.into()))
        } else {
            memory.get::<u64>(table, 0).filter(|&it| it != 0)
        };
        let compiled = Compiled::new(layout, ranges.ok_or(Refusal::NotYet)?);
        Ok(CoreClr::attach(compiled, mapping.file))
    }

    /// Takes over the frames that were walked by their pointers alone, before the kernel could.
    fn interleave(&self, _: FileId, record: &mut Record, lack: Unnamed) {
        if lack == Unnamed::UnsupportedRuntime {
            return;
        }
        let leaf = record.first_user_frame();
        for (index, call) in record.frames.iter_mut().enumerate() {
            if let Call::Native(frame) = *call
                && let Location::Anonymous { address } = frame.location()
            {
                let is_running = index == leaf;
                let pc = address + u64::from(!is_running);
                let frame = Frame {
                    pc,
                    is_running,
                    is_measured: false,
                    check: 0,
                    returns: Default::default(),
                };
                *call = Call::Reference(frame.pack(0));
            }
        }
    }
}
