//! Language runtimes: names for the frames that the kernel finds in them and, in [`jvm`], the
//! profiles that a JVM takes of itself.
//!
//! A runtime is a module here and an unwinder in `agent-ebpf/src/runtimes`. Its module recognises a
//! [`Binary`], attaches to a process that maps one, and names that process's references.

mod followed;
mod functions;
mod hotspot;
mod image;
pub(crate) mod jvm;
mod memory;
mod perf_map;
mod python;
mod slot;
mod unsupported;
mod v8;
mod worker;

use std::ops::Range;
use std::path::Path;

use pilotlight_agent_ebpf::maps::{FileId, Mapping};
use pilotlight_agent_ebpf::runtimes::{self as kernel, Reference, Unwinder};
use serde::{Deserialize, Serialize};

pub(crate) use self::followed::{RuntimeMap, Runtimes};
use self::functions::{Function, Functions, Line};
use self::memory::Memory;
pub(crate) use self::slot::Slot;
pub(crate) use self::worker::Job;
use crate::elf::{Elf, Segment};
use crate::sampler::Record;
use crate::unwind::Image;

/// Calls that are inlined deeper in one frame make it unknown.
const MAX_INLINED: usize = 48;

/// A runtime in one process. Nothing that it reads can be trusted, or be expected to stay.
trait Runtime: Send {
    /// The function of a frame, and then each call that is inlined in it.
    fn name(
        &self,
        reference: Reference,
        memory: &Memory,
        known: &mut Functions,
    ) -> Option<Vec<Line>>;

    /// The frames of a thread that is asleep, if they are kept apart from the native stack.
    fn frames_of(&self, _thread_pointer: u64, _memory: &Memory) -> Vec<Reference> {
        Vec::new()
    }

    /// Code that it has generated for good since the last call, and that is walked as a library's is.
    fn new_images(&mut self, _memory: &Memory) -> Vec<Image> {
        Vec::new()
    }
}

/// What a process's unwinder has to be told, and what names its frames.
struct Attached {
    unwinder: Unwinder,
    settings: kernel::Runtime,
    runtime: Box<dyn Runtime>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Refusal {
    Unsupported,
    /// It is still starting, or its memory is out of reach.
    NotYet,
}

/// What an executable file says of the runtime in it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Binary {
    kind: Kind,
    code: Vec<Segment>,
}

#[derive(Debug, Serialize, Deserialize)]
enum Kind {
    Python(python::Binary),
    HotSpot(hotspot::Binary),
    V8(v8::Binary),
    Unsupported,
}

impl Binary {
    /// This runs in a reader process.
    pub(crate) fn of(elf: &Elf<'_>) -> Option<Self> {
        let kind = (python::Binary::of(elf).map(Kind::Python))
            .or_else(|| hotspot::Binary::of(elf).map(Kind::HotSpot))
            .or_else(|| v8::Binary::of(elf).map(Kind::V8))
            .or_else(|| unsupported::is_interpreter(elf).then_some(Kind::Unsupported))?;
        let code = elf.segments.iter().copied().filter(|it| it.executable).take(16).collect();
        Some(Self { kind, code })
    }

    pub(crate) fn has_unwinder(&self) -> bool {
        !matches!(self.kind, Kind::Unsupported)
    }

    /// Whether some code that has no unwind table is a runtime's, and is known to have frame pointers.
    pub(crate) fn keeps_frame_pointers(elf: &Elf<'_>, code: &Range<u64>) -> bool {
        v8::Binary::are_builtins(elf, code)
    }

    /// Whether a file should be looked at although no stack reaches it. One that is cut in a JIT's
    /// code may never get as far as the JIT.
    pub(crate) fn is_worth_a_look(path: &Path) -> bool {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"libjvm.so"))
    }

    fn attach(&self, mapping: &Mapping, memory: &Memory) -> Result<Attached, Refusal> {
        // A mapping begins at a page, which may be before its segment.
        let offset = u64::from(mapping.file_offset);
        let segment = self.code.iter().find(|it| offset < it.offset.saturating_add(it.bytes));
        let Segment { address, offset: start, .. } = *segment.ok_or(Refusal::Unsupported)?;
        let bias = mapping.start.wrapping_sub(offset).wrapping_add(start).wrapping_sub(address);
        match &self.kind {
            Kind::Python(binary) => binary.attach(bias, mapping, memory),
            Kind::HotSpot(binary) => binary.attach(bias, mapping.file, memory),
            Kind::V8(binary) => binary.attach(mapping.file),
            Kind::Unsupported => Err(Refusal::Unsupported),
        }
    }

    fn keeps_frames_apart(&self) -> bool {
        matches!(self.kind, Kind::Python(_))
    }

    /// Makes one stack of the runtime's frames and the native ones.
    fn interleave(&self, file: FileId, record: &mut Record, lack: crate::symbols::Unnamed) {
        match &self.kind {
            Kind::Python(binary) => binary.interleave(file, record, lack),
            Kind::Unsupported => unsupported::mark(file, record),
            Kind::HotSpot(_) | Kind::V8(_) => {}
        }
    }
}
