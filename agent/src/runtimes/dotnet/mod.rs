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

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use memchr::memmem;
use pilotlight_agent_ebpf::maps::{FileId, Mapping};
use pilotlight_agent_ebpf::record::Location;
use pilotlight_agent_ebpf::runtimes::dotnet::{Frame, check, patchpoint_counter, step_managed};
use pilotlight_agent_ebpf::runtimes::{
    self as kernel, ReadMemory as _, Reference, Stage, Unwinder,
};
use pilotlight_agent_ebpf::unwind::{Arch, Registers};
use pilotlight_profile::FrameKind;
use serde::{Deserialize, Serialize};

use self::compiled::{Compiled, Found};
use self::layout::Layout;
use super::{Attached, Functions, Language, Memory, Refusal, Runtime, Stepped};
use crate::binary::Image;
use crate::binary::elf::Elf;
use crate::stack::{Call, Function, Line, Record, Unnamed};

/// Stands for any of the short pieces of code by which the runtime passes a call on.
const STUB: &str = "(stub)";

/// `libcoreclr.so`, or a program in a single file.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Binary {
    /// The table of globals that the runtime keeps for debuggers.
    dac_table: u64,
    major_version: u32,
    /// Where the ELF file's contents end. A program in a single file has its assemblies past that.
    bundle_offset: u32,
}

struct CoreClr {
    compiled: Compiled,
    stub: Arc<Function>,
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
        Ok(Attached {
            unwinder: Unwinder::Dotnet,
            settings: kernel::Runtime::on_the_stack(Stage::Dotnet, 0_u64, (mapping.file, 0..0)),
            runtime: Box::new(CoreClr {
                compiled: Compiled::new(layout, ranges.ok_or(Refusal::NotYet)?),
                stub: Arc::new(Function::new(FrameKind::Dotnet, STUB, "")),
            }),
        })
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
                let frame = Frame { pc, is_running, check: 0, returns: Default::default() };
                *call = Call::Reference(frame.pack());
            }
        }
    }
}

impl Runtime for CoreClr {
    /// Also gives the callers that the walk passed over.
    fn name(
        &mut self,
        reference: Reference,
        memory: &Memory,
        known: &mut Functions,
    ) -> Option<Vec<Line>> {
        let frame = Frame::unpack(reference);
        if frame == Frame::REPLACED {
            return Some(Vec::new());
        }
        let returns_to = |offset| frame.returns.iter().find_map(|it| it.at(offset));
        let (mut pc, mut is_running, mut sp_offset) = (frame.pc, frame.is_running, 0);
        let mut lines = Vec::new();
        // The offset grows with each turn, so each return address is followed once at most.
        loop {
            let found = self.compiled.at(pc.checked_sub((!is_running).into())?, memory, known)?;
            let (function, return_offset) = match found {
                Found::Method(method) => {
                    let is_sure = !lines.is_empty() || method.is_permanent && frame.check != 0;
                    if !is_sure && !is_as_sampled(&frame, memory) {
                        return None;
                    }
                    (method.function, method.prologue.return_offset(pc, is_running, memory))
                }
                // Some stubs are in no list. One may have pushed a register, or two arguments.
                _ if is_running => {
                    let offset = [0, 8, 16].into_iter().find(|&it| returns_to(it).is_some());
                    if matches!(found, Found::Unlisted) && offset.is_none() {
                        return None;
                    }
                    (Arc::clone(&self.stub), offset.or(Some(0)))
                }
                Found::Unlisted if lines.is_empty() => return None,
                // The runtime calls managed code through stubs of its own, which have frame pointers.
                _ => (Arc::clone(&self.stub), None),
            };
            lines.push(Line::called(function));
            let Some(offset) = return_offset.map(|offset| sp_offset + offset) else { break };
            let Some(caller) = returns_to(offset) else {
                lines.push(Line::unknown());
                break;
            };
            (pc, is_running, sp_offset) = (caller, false, offset + 8);
        }
        lines.reverse();
        Some(lines)
    }

    fn step(&self, at: &Registers, _: bool, memory: &Memory) -> Option<Stepped> {
        Some(step_managed(Arch::HOST, at, memory))
    }

    fn catch_up(&mut self, _: &Memory) -> Vec<Image> {
        self.compiled.forget_collectible();
        Vec::new()
    }

    fn cache_bytes(&self) -> usize {
        self.compiled.bytes()
    }

    fn clear_cache(&mut self) {
        self.compiled.clear();
    }
}

/// Whether a frame's code is still there. Nor may it be the old frame of an optimised loop, which the
/// kernel has not put right, and which then stands in its caller's place.
fn is_as_sampled(frame: &Frame, memory: &Memory) -> bool {
    let code = memory.words(frame.pc.wrapping_sub(16));
    (frame.check == 0 || frame.check == check(code[1]))
        && (frame.is_running || patchpoint_counter(code).is_none())
}
