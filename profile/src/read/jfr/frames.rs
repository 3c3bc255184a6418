//! Turns a chunk's stack traces into stacks.

use foldhash::HashMap;

use super::chunk::{Chunk, Value};
use super::{Result, rows_within};
use crate::limits::MAX_DEPTH;
use crate::{Frame, FrameId, FrameKind, FrameRow, StackId, Stacks, TRUNCATED, UNKNOWN};

const MAX_STACKS: usize = 1 << 20;
const MAX_FRAMES: usize = 1 << 18;
const MAX_NAMES_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug)]
pub(super) struct Trace {
    pub(super) stack: StackId,
    pub(super) depth: u64,
    pub(super) truncated: bool,
}

/// Interns the stack traces of one chunk after another.
#[derive(Debug, Default)]
pub(super) struct TraceInterner {
    pub(super) stacks: Stacks,
    root: StackId,
    names_bytes: usize,
    /// These two are of the current chunk.
    traces: HashMap<Value, Trace>,
    methods: HashMap<Value, FrameId>,
}

impl TraceInterner {
    pub(super) fn new(process: Option<&str>) -> Self {
        let mut interner = Self::default();
        if let Some(name) = process {
            interner.root = interner.stacks.push_frame(StackId::ROOT, &Frame::process(name));
        }
        interner
    }

    pub(super) fn next_chunk(&mut self) {
        (self.traces, self.methods) = Default::default();
    }

    /// The stack of an event.
    pub(super) fn trace(&mut self, chunk: &Chunk<'_>, event: Value) -> Result<Trace> {
        let Some(stored) = chunk.get(event, &["stackTrace"])? else {
            return Ok(Trace { stack: self.marked(UNKNOWN), depth: 1, truncated: false });
        };
        if let Some(&known) = self.traces.get(&stored) {
            return Ok(known);
        }
        let frames = chunk.items(stored, "frames", MAX_DEPTH - 2)?;
        let truncated = chunk.number(stored, &["truncated"])? != 0;
        let mut stack = if truncated { self.marked(TRUNCATED) } else { self.root };
        for &frame in frames.iter().rev() {
            let frame = self.frame(chunk, frame)?;
            stack = self.stacks.push(stack, frame);
        }
        rows_within(self.stacks.stack_count(), MAX_STACKS, "stacks", 96)?;
        rows_within(self.stacks.frames.len(), MAX_FRAMES, "frames", 256)?;
        rows_within(self.traces.len().max(self.methods.len()), MAX_STACKS, "stacks", 96)?;
        let trace = Trace { stack, depth: frames.len() as u64, truncated };
        self.traces.insert(stored, trace);
        Ok(trace)
    }

    fn marked(&mut self, function: &str) -> StackId {
        self.stacks.push_frame(self.root, &Frame { function, ..Frame::default() })
    }

    fn frame(&mut self, chunk: &Chunk<'_>, frame: Value) -> Result<FrameId> {
        let Some(method) = chunk.get(frame, &["method"])? else {
            return Ok(self.stacks.frame(&Frame::default()));
        };
        let id = match self.methods.get(&method) {
            Some(&known) => known,
            None => self.method(chunk, method)?,
        };
        // An unknown line is -1.
        let line = (chunk.number(frame, &["lineNumber"])? as i32).max(0).cast_unsigned();
        Ok(self.stacks.frame_row(FrameRow { line, ..self.stacks.frames[id.0 as usize] }))
    }

    fn method(&mut self, chunk: &Chunk<'_>, method: Value) -> Result<FrameId> {
        let name = chunk.text(method, &["name", "string"])?;
        let class = chunk.text(method, &["type", "name", "string"])?;
        // async-profiler gives these descriptors to functions, whose class is then their library.
        let (kind, function, module) = match &*chunk.text(method, &["descriptor", "string"])? {
            "()L;" => (FrameKind::Native, name, &*class),
            "(Lk;)L;" => (FrameKind::Kernel, name, ""),
            _ if class.is_empty() => (FrameKind::Jvm, name, ""),
            _ => (FrameKind::Jvm, format!("{}.{name}", class_name(&class)).into(), ""),
        };
        let known = self.stacks.strings.iter().len();
        let id =
            self.stacks.frame(&Frame { function: &function, module, kind, ..Frame::default() });
        if self.stacks.strings.iter().len() > known {
            self.names_bytes += function.len() + module.len();
            rows_within(self.names_bytes, MAX_NAMES_BYTES, "bytes of names", 4)?;
        }
        self.methods.insert(method, id);
        Ok(id)
    }
}

/// A class as Java source spells it. Lambdas and other hidden classes lose their numbers and
/// addresses, which differ from one JVM to the next and would keep their profiles from merging.
pub fn class_name(stored: &str) -> String {
    let element = stored.trim_start_matches('[');
    let dimensions = stored.len() - element.len();
    let element = match element {
        _ if dimensions == 0 => element,
        "B" => "byte",
        "C" => "char",
        "D" => "double",
        "F" => "float",
        "I" => "int",
        "J" => "long",
        "S" => "short",
        "Z" => "boolean",
        _ => element.strip_prefix('L').unwrap_or(element).trim_end_matches(';'),
    };
    let ends = ["/0x", ".0x", "+0x"].map(|address| element.find(address));
    let lambda = element.find("$$Lambda").map(|start| start + "$$Lambda".len());
    let end = ends.into_iter().chain([lambda]).flatten().min().unwrap_or(element.len());
    element[..end].replace('/', ".") + &"[]".repeat(dimensions)
}
