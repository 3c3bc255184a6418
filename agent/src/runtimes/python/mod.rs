//! CPython: recognises its binary, and reads the code objects that its frames refer to.

mod binary;
mod interleave;
mod layout;
mod layouts;
mod lines;

use pilotlight_agent_ebpf::maps::{FileId, Mapping};
use pilotlight_agent_ebpf::runtimes::python::{
    CODE_FIELDS_BYTES, FRAME_HEADER_BYTES, MARKER_SHIFT, MAX_FRAMES, Settings,
};
use pilotlight_agent_ebpf::runtimes::{self as kernel, Reference, Stage, Unwinder};
use pilotlight_profile::FrameKind;

pub(super) use self::binary::Binary;
use self::layout::Layout;
use super::{Attached, Functions, Language, Memory, Refusal, Runtime};
use crate::binary::elf::Elf;
use crate::binary::names::MAX_NAME_BYTES;
use crate::stack::{Function, Line, Record, Unnamed};

/// A function with a larger one goes without lines.
const MAX_LINE_TABLE_BYTES: usize = 256 << 10;
const FIRST_WITH_JIT: u8 = 13;

struct Python {
    minor: u8,
    layout: Layout,
    settings: Settings,
    code_type: u64,
}

impl Language for Binary {
    fn recognise(elf: &Elf<'_>) -> Option<Self> {
        Self::of(elf)
    }

    fn keeps_frames_apart(&self) -> bool {
        true
    }

    fn interleave(&self, file: FileId, record: &mut Record, lack: Unnamed) {
        self.place_frames(file, record, lack);
    }

    fn attach(&self, bias: u64, mapping: &Mapping, memory: &Memory) -> Result<Attached, Refusal> {
        let runtime = bias.wrapping_add(self.runtime);
        let layout = Layout::of(self.minor, runtime, memory)?;
        let mut settings = layout.settings(self.minor, runtime);
        let in_header = [settings.frame_code, settings.frame_previous, settings.frame_marker];
        if in_header.iter().any(|&offset| offset >= FRAME_HEADER_BYTES)
            || settings.code_name.max(settings.code_file) >= CODE_FIELDS_BYTES
        {
            return Err(Refusal::Unsupported);
        }
        let file_start = mapping.start.wrapping_sub(mapping.file_offset.into());
        let parts = self.eval.0.iter().rev().filter(|_| self.minor >= FIRST_WITH_JIT);
        for (known, part) in settings.loop_parts.iter_mut().zip(parts) {
            *known = [file_start.wrapping_add(part.start.into()), part.len() as u64];
        }
        let code_type = bias.wrapping_add(self.code_type);
        Ok(Attached {
            unwinder: Unwinder::Python,
            settings: kernel::Runtime::on_the_stack(
                Stage::PythonJit,
                settings,
                (FileId::ANONYMOUS, 0..0),
            )
            .beginning_with(Stage::Python),
            runtime: Box::new(Python { minor: self.minor, layout, settings, code_type }),
        })
    }
}

impl Runtime for Python {
    fn name(
        &mut self,
        reference: Reference,
        memory: &Memory,
        known: &mut Functions,
    ) -> Option<Vec<Line>> {
        let Reference { address: code, position, check } = reference;
        let read = |_: &mut _| {
            (self.settings.check(code, memory) == check).then(|| self.read(code, memory))?
        };
        let function = known.get_or_read([code, check], read)?;
        // From 3.13, a frame of the interpreter's own checks what `__init__` returns.
        if function.file == "__init__" {
            return Some(Vec::new());
        }
        let position = position & ((1 << MARKER_SHIFT) - 1);
        let instructions = code.wrapping_add(self.layout.code_instructions.into());
        let offset = match self.minor {
            // An index, which is -1 before the first instruction.
            9 => u64::from((position as i32).max(0).cast_unsigned()),
            10 => 2 * u64::from((position as i32).max(0).cast_unsigned()),
            _ => position.saturating_sub(instructions),
        };
        let number = lines::find(self.minor, &function.line_table, function.start_line, offset);
        Some(vec![Line::new(function, number.unwrap_or(0))])
    }

    fn frames_of(&self, thread_pointer: u64, memory: &Memory) -> Vec<Reference> {
        let mut frames = Vec::new();
        let (_, mut frame) = self.settings.innermost(thread_pointer, memory);
        while frame != 0 && frames.len() < MAX_FRAMES {
            let (reference, caller) = self.settings.step(frame, memory);
            frames.push(reference);
            frame = caller;
        }
        frames.extend((frame != 0).then_some(Reference::CUT));
        frames
    }
}

impl Python {
    fn read(&self, code: u64, memory: &Memory) -> Option<Function> {
        let layout = &self.layout;
        if memory.get::<u64>(code, layout.object_type)? != self.code_type {
            return None;
        }
        let text = |field: u32| self.string(memory.get(code, field)?, memory);
        let (name, file) = (text(layout.code_qualified_name)?, text(layout.code_file)?);
        let table = memory.get(code, layout.code_line_table)?;
        let bytes =
            memory.get(table, layout.bytes_length).filter(|&bytes| bytes <= MAX_LINE_TABLE_BYTES);
        let table = bytes.and_then(|bytes| memory.bytes(table, layout.bytes_data, bytes));
        Some(Function {
            start_line: memory.get(code, layout.code_first_line)?,
            line_table: table.unwrap_or_default().into(),
            ..Function::new(FrameKind::Python, &name, &file)
        })
    }

    /// A compact string has one, two or four bytes for each character, right after its header.
    fn string(&self, object: u64, memory: &Memory) -> Option<String> {
        let Layout { string_length, string_state, string_header_bytes, free_threaded, .. } =
            self.layout;
        let length = memory.get::<usize>(object, string_length)?.min(MAX_NAME_BYTES + 1);
        let state = memory.get::<u32>(object, string_state)?;
        let state = state >> if free_threaded != 0 && self.minor >= 14 { 8 } else { 2 };
        let width = (state & 7) as usize;
        let is_compact = state & 8 != 0;
        let is_ascii = state & 16 != 0;
        if !is_compact || ![1, 2, 4].contains(&width) {
            return None;
        }
        // Any other has room for a copy in UTF-8 and, until 3.12, for the length of a wide one.
        let more = match self.minor {
            _ if is_ascii => 0,
            ..12 => 24,
            _ => 16,
        };
        let bytes = memory.bytes(object, string_header_bytes + more, length * width)?;
        let number = |unit: &[u8]| unit.iter().rfold(0, |sum, &byte| sum << 8 | u32::from(byte));
        let character = |unit| char::from_u32(number(unit)).unwrap_or(char::REPLACEMENT_CHARACTER);
        Some(bytes.chunks(width).map(character).collect())
    }
}
