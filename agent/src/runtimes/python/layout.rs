//! Where the fields of CPython's structs are.

use bytemuck::{Pod, Zeroable};
use pilotlight_agent_ebpf::runtimes::python::{MARKER_SHIFT, Settings};

use super::layouts::LAYOUTS;
use crate::runtimes::{Memory, Refusal};

/// From this version on, `_PyRuntime` begins with the offsets, since builds differ in them.
const FIRST_TO_PUBLISH: u8 = 13;
const COOKIE: [u8; 8] = *b"xdebugpy";
/// From `co_firstlineno` to `co_version`, which no process publishes. See `Include/cpython/code.h`.
const VERSION_BYTES: u32 = 24;
const MAX_OFFSET: u64 = 1 << 20;

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub(super) struct Layout {
    pub(super) free_threaded: u32,
    pub(super) runtime_interpreters: u32,
    pub(super) interpreter_next: u32,
    pub(super) interpreter_threads: u32,
    pub(super) thread_next: u32,
    pub(super) thread_id: u32,
    pub(super) thread_frame: u32,
    pub(super) holder_frame: u32,
    pub(super) frame_previous: u32,
    pub(super) frame_code: u32,
    pub(super) frame_position: u32,
    pub(super) frame_marker: u32,
    pub(super) code_name: u32,
    pub(super) code_qualified_name: u32,
    pub(super) code_file: u32,
    pub(super) code_first_line: u32,
    pub(super) code_line_table: u32,
    pub(super) code_instructions: u32,
    pub(super) object_type: u32,
    pub(super) bytes_length: u32,
    pub(super) bytes_data: u32,
    pub(super) string_length: u32,
    pub(super) string_state: u32,
    pub(super) string_header_bytes: u32,
}

impl Layout {
    /// `runtime` is the address of `_PyRuntime`.
    pub(super) fn of(minor: u8, runtime: u64, memory: &Memory) -> Result<Self, Refusal> {
        let (_, mut layout) =
            *LAYOUTS.iter().find(|known| known.0 == minor).ok_or(Refusal::Unsupported)?;
        let cookie: [u8; 8] = memory.get(runtime, 0).ok_or(Refusal::NotYet)?;
        if minor < FIRST_TO_PUBLISH {
            return Ok(layout);
        }
        if cookie != COOKIE {
            return Err(Refusal::NotYet);
        }
        let fields: &mut [u32] = bytemuck::cast_slice_mut(std::slice::from_mut(&mut layout));
        for field in fields.iter_mut().filter(|field| **field != 0) {
            let published =
                memory.get::<u64>(runtime, *field).filter(|&offset| offset < MAX_OFFSET);
            *field = published.ok_or(Refusal::Unsupported)? as u32;
        }
        Ok(layout)
    }

    pub(super) fn settings(&self, minor: u8, runtime: u64) -> Settings {
        let code_fields = self.code_first_line & !7;
        let in_fields = |offset: u32| offset.wrapping_sub(code_fields);
        Settings {
            interpreters: runtime.wrapping_add(self.runtime_interpreters.into()),
            position_mask: if minor < 11 { u32::MAX.into() } else { (1 << MARKER_SHIFT) - 1 },
            loop_parts: Default::default(),
            interpreter_next: self.interpreter_next,
            interpreter_threads: self.interpreter_threads,
            thread_next: self.thread_next,
            thread_id: self.thread_id,
            thread_frame: self.thread_frame,
            holder_frame: if matches!(minor, 11 | 12) { self.holder_frame + 1 } else { 0 },
            frame_previous: self.frame_previous,
            frame_code: self.frame_code,
            frame_position: self.frame_position,
            frame_marker: self.frame_marker,
            // In 3.11 the marker is `is_entry`, and from 3.12 the owner itself.
            frame_owner: self.frame_marker + u32::from(minor == 11),
            code_fields,
            code_name: in_fields(self.code_name),
            code_file: in_fields(self.code_file),
            code_first_line: in_fields(self.code_first_line),
            code_version: if minor < 12 {
                0
            } else {
                in_fields(self.code_first_line + VERSION_BYTES)
            },
            string_hash: self.string_length + 8,
            unused: 0,
        }
    }
}
