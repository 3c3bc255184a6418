//! Interned strings, frames and stacks.

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use serde::Serialize;

use crate::limits::MAX_NAME_BYTES;

/// What stands for a function, or a whole stack, about which nothing is known.
pub(crate) const UNKNOWN: &str = "[unknown]";

/// What kind of code a frame ran. The numbers are stored in blocks.
#[derive(Clone, Copy, Debug, Default, Hash, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FrameKind {
    #[default]
    Unknown = 0,
    /// The root of a sampled stack: the name of the process.
    Process = 1,
    Native = 2,
    Kernel = 3,
    Go = 4,
    Python = 5,
    Jvm = 6,
    Js = 7,
}

impl FrameKind {
    pub(crate) fn from_number(number: u32) -> Self {
        [Self::Process, Self::Native, Self::Kernel, Self::Go, Self::Python, Self::Jvm, Self::Js]
            .into_iter()
            .find(|&kind| kind as u32 == number)
            .unwrap_or_default()
    }
}

/// One call in a stack. An empty string or 0 means unknown.
#[derive(Clone, Copy, Debug, Default, Hash, PartialEq, Eq, PartialOrd, Ord)]
pub struct Frame<'a> {
    pub function: &'a str,
    pub module: &'a str,
    pub build_id: &'a str,
    pub file: &'a str,
    pub kind: FrameKind,
    pub address: u64,
    pub line: u32,
    /// The line on which the function starts.
    pub start_line: u32,
    /// Whether the function was inlined into its caller, the frame nearer the root.
    pub inlined: bool,
}

impl<'a> Frame<'a> {
    /// The name to show, which is never empty.
    pub(crate) fn name(&self) -> &'a str {
        if self.function.is_empty() { UNKNOWN } else { self.function }
    }
}

/// A frame in the [`Stacks`] that made it.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, PartialOrd, Ord)]
pub struct FrameId(pub(crate) u32);

/// A stack in the [`Stacks`] that made it. It is greater than the ID of its callers' stack.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, PartialOrd, Ord)]
pub struct StackId(pub(crate) u32);

impl StackId {
    /// The empty stack.
    pub const ROOT: Self = Self(0);
}

/// Numbers strings from 1, with 0 for the empty one.
#[derive(Clone, Debug, Default)]
pub(crate) struct Strings(IndexSet<Box<str>, RandomState>);

impl Strings {
    pub(crate) fn intern(&mut self, text: &str) -> u32 {
        if text.is_empty() {
            return 0;
        }
        let index = self.0.get_index_of(text).unwrap_or_else(|| self.0.insert_full(text.into()).0);
        index as u32 + 1
    }

    pub(crate) fn get(&self, id: u32) -> &str {
        id.checked_sub(1).map_or("", |index| &self.0[index as usize])
    }

    /// Every string but the empty one, in order.
    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.iter().map(|text| &**text)
    }
}

/// A [`Frame`] with its strings interned.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub(crate) struct FrameRow {
    pub(crate) function: u32,
    pub(crate) module: u32,
    pub(crate) build_id: u32,
    pub(crate) file: u32,
    pub(crate) kind: FrameKind,
    pub(crate) address: u64,
    pub(crate) line: u32,
    pub(crate) start_line: u32,
    pub(crate) inlined: bool,
}

/// Frames, and a prefix tree of the stacks made of them. Nothing is allocated for what is already
/// here.
#[derive(Clone, Debug, Default)]
pub struct Stacks {
    pub(crate) strings: Strings,
    pub(crate) frames: IndexSet<FrameRow, RandomState>,
    /// Entry n is stack n + 1: its callers and its leaf.
    pub(crate) nodes: IndexSet<(StackId, FrameId), RandomState>,
}

impl Stacks {
    /// Interns a frame.
    pub fn frame(&mut self, frame: &Frame<'_>) -> FrameId {
        let row = FrameRow {
            function: self.name(frame.function),
            module: self.name(frame.module),
            build_id: self.name(frame.build_id),
            file: self.name(frame.file),
            kind: frame.kind,
            address: frame.address,
            line: frame.line,
            start_line: frame.start_line,
            inlined: frame.inlined,
        };
        self.frame_row(row)
    }

    /// Interns the stack in which `parent` calls `frame`.
    pub fn push(&mut self, parent: StackId, frame: FrameId) -> StackId {
        StackId(self.nodes.insert_full((parent, frame)).0 as u32 + 1)
    }

    /// Interns a stack of which only the function names are known, from root to leaf.
    pub fn named<'a>(&mut self, names: impl IntoIterator<Item = &'a str>) -> StackId {
        names.into_iter().fold(StackId::ROOT, |parent, function| {
            let frame = self.frame(&Frame { function, ..Frame::default() });
            self.push(parent, frame)
        })
    }

    /// The frame behind an ID. Panics if the ID is not from here.
    pub fn get(&self, id: FrameId) -> Frame<'_> {
        let row = &self.frames[id.0 as usize];
        Frame {
            function: self.strings.get(row.function),
            module: self.strings.get(row.module),
            build_id: self.strings.get(row.build_id),
            file: self.strings.get(row.file),
            kind: row.kind,
            address: row.address,
            line: row.line,
            start_line: row.start_line,
            inlined: row.inlined,
        }
    }

    /// A stack's frames, from leaf to root. Panics if the ID is not from here.
    pub fn walk(&self, mut stack: StackId) -> impl Iterator<Item = FrameId> {
        std::iter::from_fn(move || {
            let (parent, leaf) = self.split(stack)?;
            stack = parent;
            Some(leaf)
        })
    }

    /// How many stacks there are, with every prefix but the empty one.
    pub fn stack_count(&self) -> usize {
        self.nodes.len()
    }

    pub(crate) fn name(&mut self, text: &str) -> u32 {
        self.strings.intern(&text[..text.floor_char_boundary(MAX_NAME_BYTES)])
    }

    pub(crate) fn frame_row(&mut self, row: FrameRow) -> FrameId {
        FrameId(self.frames.insert_full(row).0 as u32)
    }

    fn split(&self, stack: StackId) -> Option<(StackId, FrameId)> {
        stack.0.checked_sub(1).map(|index| self.nodes[index as usize])
    }
}

/// Copies stacks from one table into one other, visiting each frame and prefix once.
#[derive(Debug)]
pub struct StackCopier<'a> {
    from: &'a Stacks,
    frames: Vec<Option<FrameId>>,
    /// `ROOT` for what is not copied yet.
    stacks: Vec<StackId>,
    path: Vec<(StackId, FrameId)>,
}

impl<'a> StackCopier<'a> {
    pub fn new(from: &'a Stacks) -> Self {
        Self {
            from,
            frames: vec![None; from.frames.len()],
            stacks: vec![StackId::ROOT; from.nodes.len() + 1],
            path: Vec::new(),
        }
    }

    /// The same stack in `into`, which must be the same table on every call.
    pub fn copy(&mut self, mut stack: StackId, into: &mut Stacks) -> StackId {
        while self.stacks[stack.0 as usize] == StackId::ROOT
            && let Some((parent, leaf)) = self.from.split(stack)
        {
            self.path.push((stack, leaf));
            stack = parent;
        }
        let mut copy = self.stacks[stack.0 as usize];
        while let Some((stack, leaf)) = self.path.pop() {
            let frame = self.frames[leaf.0 as usize]
                .get_or_insert_with(|| into.frame(&self.from.get(leaf)));
            copy = into.push(copy, *frame);
            self.stacks[stack.0 as usize] = copy;
        }
        copy
    }
}
