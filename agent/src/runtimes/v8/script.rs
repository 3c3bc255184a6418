//! Turns offsets in a script into lines. V8 counts a script's lines only when it prints a stack
//! trace, so they are counted from its source.

use std::sync::Arc;

use pilotlight_profile::FrameKind;

use super::heap::Heap;
use crate::runtimes::Functions;
use crate::stack::{Function, Line};

/// What lies past this many characters, or lines, has no line.
const MAX_SOURCE_UNITS: u32 = 64 << 20;
const MAX_LINES: usize = 1 << 20;
/// A longer script is not searched for its functions' names.
const MAX_SEARCHED_UNITS: u32 = 16 << 10;
/// No function's description is at this address.
const SCRIPTS: u64 = 0;

/// A script. It is cached as a nameless [`Function`], whose table has the offset at which each line
/// ends.
pub(super) struct Script<'a>(pub(super) &'a Function);

impl Script<'_> {
    /// The script of a function. V8's own functions have none.
    pub(super) fn read(
        shared: u64,
        heap: Heap<'_>,
        known: &mut Functions,
    ) -> Option<Arc<Function>> {
        let layout = heap.layout;
        let script = heap.field(shared, layout.shared_script)?;
        heap.has_type(script, layout.script_type).then_some(())?;
        let read = |_: &mut _| {
            let file = heap.string(heap.field(script, layout.script_name)?).unwrap_or_default();
            let line_table =
                line_ends(heap, heap.field(script, layout.script_source)?).unwrap_or_default();
            let file = file.strip_prefix("file://").unwrap_or(&file);
            Some(Function { line_table, ..Function::new(FrameKind::Js, "", file) })
        };
        known.get_or_read([SCRIPTS, heap.field(script, layout.script_id)?], read)
    }

    /// Whether the words of a function's name are in its script's source. Scripts that are in no file come and
    /// go, and the program's own data soon takes the place of their names. V8's made-up names are in `<>`.
    pub(super) fn may_have_name(&self, name: &str, shared: u64, heap: Heap<'_>) -> Option<bool> {
        let is_file = self.0.file.starts_with('/') || self.0.file.starts_with("node:");
        if is_file || name.is_empty() || self.line_and_column(MAX_SEARCHED_UNITS).is_some() {
            return Some(true);
        }
        let script = heap.field(shared, heap.layout.shared_script)?;
        let source = heap.field(script, heap.layout.script_source)?;
        let mut units = Vec::new();
        heap.read_string(source, MAX_SEARCHED_UNITS, |unit| units.push(unit))?;
        let text = String::from_utf16_lossy(&units);
        Some(name.split(['.', ' ']).all(|word| word.starts_with('<') || text.contains(word)))
    }

    /// The line of a function that has reached an offset in its script.
    pub(super) fn line(function: Arc<Function>, offset: Option<u32>) -> Line {
        let place = offset.zip(function.script.as_ref());
        let place = place.and_then(|(offset, script)| Script(script).line_and_column(offset));
        Line::new(function, place.map_or(0, |(line, _)| line))
    }

    /// The line and the column of a character, both from 1.
    pub(super) fn line_and_column(&self, offset: u32) -> Option<(u32, u32)> {
        let ends = self.0.line_table.as_chunks().0;
        let line = ends.partition_point(|&end| u32::from_ne_bytes(end) < offset);
        let start = line.checked_sub(1).map_or(0, |before| u32::from_ne_bytes(ends[before]) + 1);
        (line < ends.len()).then(|| (line as u32 + 1, offset - start + 1))
    }
}

fn line_ends(heap: Heap<'_>, source: u64) -> Option<Box<[u8]>> {
    let mut ends = Vec::new();
    let mut offset = 0_u32;
    heap.read_string(source, MAX_SOURCE_UNITS, |unit| {
        if unit == u16::from(b'\n') && ends.len() < MAX_LINES {
            ends.push(offset);
        }
        offset += 1;
    })?;
    ends.extend((ends.len() < MAX_LINES).then_some(offset));
    Some(bytemuck::cast_slice(&ends).into())
}
