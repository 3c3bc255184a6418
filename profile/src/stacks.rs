//! Interned strings, frames and stacks.

use serde::Serialize;
use strum::{FromRepr, IntoStaticStr};

use crate::limits::MAX_NAME_BYTES;
use crate::prefix_tree::{PrefixTree, StackId};
use crate::table::{Strings, Table};

/// What stands for a function, or a whole stack, about which nothing is known.
pub const UNKNOWN: &str = "[unknown]";
/// What stands for the callers that a cut stack lacks.
pub const TRUNCATED: &str = "[truncated]";
/// The frame above the native ones of a collector that has no symbols to be known by.
pub const GARBAGE_COLLECTION: &str = "(garbage collection)";

/// What kind of code a frame ran. Blocks store the numbers, and links hold hashes of the names.
#[derive(Clone, Copy, Debug, Default, Hash, PartialEq, Eq, PartialOrd, Ord)]
// As a number in blocks, and as a word in JSON and in links.
#[derive(FromRepr, IntoStaticStr, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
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
    /// Stands for a whole stack that is not in its block: see [`offer`](crate::offer). No answer has it.
    #[schemars(skip)]
    Elsewhere = 8,
    Php = 9,
    Ruby = 10,
    Dotnet = 11,
}

impl FrameKind {
    /// pprof has no field for a kind. These cannot be told from a frame's files, so they are written
    /// as its function's system name.
    pub const PPROF_MARKS: [(Self, &'static str); 6] = [
        (Self::Process, "(process)"),
        (Self::Kernel, "(kernel)"),
        (Self::Js, "(javascript)"),
        (Self::Php, "(php)"),
        (Self::Ruby, "(ruby)"),
        (Self::Dotnet, "(.net)"),
    ];

    pub fn from_number(number: u32) -> Self {
        Self::from_repr(number as usize).unwrap_or_default()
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
    /// The module of an inlined function that the running instruction is only near to. HotSpot, unless it
    /// has `DebugNonSafepoints`, and V8's Maglev say what is inlined at calls and checks alone.
    pub const APPROXIMATE: &'static str = "inlined, approximate";

    /// The frame that stands for a process, at the root of its stacks.
    pub fn process(name: &'a str) -> Self {
        Self { function: name, kind: FrameKind::Process, ..Self::default() }
    }

    pub fn is_approximate(&self) -> bool {
        self.inlined && self.module == Self::APPROXIMATE
    }

    /// The name to show, which is never empty.
    pub fn name(&self) -> &'a str {
        if self.function.is_empty() { UNKNOWN } else { self.function }
    }
}

/// A frame in the [`Stacks`] that made it.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, PartialOrd, Ord)]
pub struct FrameId(pub u32);

/// A [`Frame`] with its strings interned.
#[derive(Clone, Copy, Debug, Default, Hash, PartialEq, Eq)]
pub struct FrameRow {
    pub function: u32,
    pub module: u32,
    pub build_id: u32,
    pub file: u32,
    pub kind: FrameKind,
    pub address: u64,
    pub line: u32,
    pub start_line: u32,
    pub inlined: bool,
}

impl FrameRow {
    /// The numbers of its strings.
    pub fn texts(&mut self) -> [&mut u32; 4] {
        [&mut self.function, &mut self.module, &mut self.build_id, &mut self.file]
    }
}

/// Frames, and a prefix tree of the stacks made of them. Nothing is allocated for what is already
/// here.
#[derive(Clone, Debug, Default)]
pub struct Stacks {
    pub strings: Strings,
    pub frames: Table<FrameRow>,
    pub nodes: PrefixTree<FrameId>,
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
    #[inline]
    pub fn push(&mut self, parent: StackId, frame: FrameId) -> StackId {
        self.nodes.intern(parent, frame)
    }

    /// As [`Self::push`], for a frame that is not interned yet.
    pub fn push_frame(&mut self, parent: StackId, frame: &Frame<'_>) -> StackId {
        let frame = self.frame(frame);
        self.push(parent, frame)
    }

    /// Interns a stack of which only the function names are known, from root to leaf.
    pub fn named<'a>(&mut self, names: impl IntoIterator<Item = &'a str>) -> StackId {
        names.into_iter().fold(StackId::ROOT, |parent, function| {
            self.push_frame(parent, &Frame { function, ..Frame::default() })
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
    pub fn walk(&self, stack: StackId) -> impl Iterator<Item = FrameId> {
        self.nodes.walk(stack)
    }

    /// How many stacks there are, with every prefix but the empty one.
    pub fn stack_count(&self) -> usize {
        self.nodes.len()
    }

    /// Interns a string, cut to [`MAX_NAME_BYTES`].
    pub fn name(&mut self, text: &str) -> u32 {
        self.strings.intern(&text[..text.floor_char_boundary(MAX_NAME_BYTES)])
    }

    pub fn frame_row(&mut self, row: FrameRow) -> FrameId {
        FrameId(self.frames.intern(row))
    }

    /// The frame in which a stack ends. Nothing is known of the empty stack's.
    pub fn leaf(&self, stack: StackId) -> Frame<'_> {
        self.nodes.split(stack).map(|(_, leaf)| self.get(leaf)).unwrap_or_default()
    }

    /// Adds all rows of another table without looking for their equals. Gives what is to be added
    /// to the number of each of its stacks.
    pub fn append(&mut self, other: &Self) -> u32 {
        let [strings, frames, nodes] =
            [self.strings.iter().len(), self.frames.len(), self.nodes.len()]
                .map(|rows| rows as u32);
        let moved = |number: u32, by: u32| if number == 0 { 0 } else { number + by };
        other.strings.iter().for_each(|text| _ = self.strings.append(text));
        for &(mut row) in other.frames.iter() {
            row.texts().into_iter().for_each(|text| *text = moved(*text, strings));
            self.frames.append(row);
        }
        self.nodes.reserve(other.nodes.len());
        for (parent, leaf) in &other.nodes {
            self.nodes.append((StackId(moved(parent.0, nodes)), FrameId(leaf.0 + frames)));
        }
        nodes
    }

    /// Interns all stacks of another table, and gives the copy of each by its number.
    pub fn absorb(&mut self, other: &Self) -> Vec<StackId> {
        let mut copier = StackCopier::new(other);
        let frames = (0..other.frames.len() as u32).map(|id| copier.copy_frame(FrameId(id), self));
        let frames = Vec::from_iter(frames);
        let mut copies = Vec::with_capacity(other.nodes.len() + 1);
        copies.push(StackId::ROOT);
        for (parent, leaf) in &other.nodes {
            copies.push(self.push(copies[parent.0 as usize], FrameId(frames[leaf.0 as usize])));
        }
        copies
    }

    /// Takes from each named frame what differs between builds of the same function.
    pub fn forget_builds(&mut self) {
        let forget = |&row: &FrameRow| match row.function {
            0 => row,
            _ => FrameRow { build_id: 0, address: 0, line: 0, start_line: 0, ..row },
        };
        self.frames = Vec::from_iter(self.frames.iter().map(forget)).into();
    }

    pub fn memory_bytes(&self) -> usize {
        self.strings.memory_bytes() + self.frames.memory_bytes() + self.nodes.memory_bytes()
    }
}

/// Copies stacks from one table into one other, visiting each string, frame and prefix once.
#[derive(Debug)]
pub struct StackCopier<'a> {
    from: &'a Stacks,
    strings: Copies,
    frames: Copies,
    stacks: Copies,
    path: Vec<(StackId, FrameId)>,
}

impl<'a> StackCopier<'a> {
    pub fn new(from: &'a Stacks) -> Self {
        Self {
            from,
            strings: Copies::new(from.strings.iter().len() + 1),
            frames: Copies::new(from.frames.len()),
            stacks: Copies::new(from.nodes.len() + 1),
            path: Vec::new(),
        }
    }

    /// The same stack in `into`, which must be the same table on every call.
    pub fn copy(&mut self, mut stack: StackId, into: &mut Stacks) -> StackId {
        while self.stacks.get(stack.0).is_none()
            && let Some((parent, leaf)) = self.from.nodes.split(stack)
        {
            self.path.push((stack, leaf));
            stack = parent;
        }
        let mut copy = self.stacks.get(stack.0).map_or(StackId::ROOT, StackId);
        while let Some((stack, leaf)) = self.path.pop() {
            let frame = self.frames.get(leaf.0).unwrap_or_else(|| self.copy_frame(leaf, into));
            copy = into.push(copy, FrameId(frame));
            self.stacks.set(stack.0, copy.0);
        }
        copy
    }

    /// Makes ready for another table to copy into, in time that grows only with what was copied.
    pub fn reset(&mut self) {
        for copies in [&mut self.strings, &mut self.frames, &mut self.stacks] {
            copies.made.drain(..).for_each(|original| copies.numbers[original as usize] = 0);
        }
    }

    fn copy_frame(&mut self, id: FrameId, into: &mut Stacks) -> u32 {
        let mut row = self.from.frames[id.0 as usize];
        for string in row.texts() {
            *string = self.strings.get(*string).unwrap_or_else(|| {
                self.strings.set(*string, into.strings.intern(self.from.strings.get(*string)))
            });
        }
        self.frames.set(id.0, into.frame_row(row).0)
    }
}

/// The number of each row's copy.
#[derive(Debug)]
struct Copies {
    /// One more than the number, and 0 for a row that is not copied yet.
    numbers: Vec<u32>,
    made: Vec<u32>,
}

impl Copies {
    fn new(rows: usize) -> Self {
        Self { numbers: vec![0; rows], made: Vec::new() }
    }

    fn get(&self, original: u32) -> Option<u32> {
        self.numbers[original as usize].checked_sub(1)
    }

    fn set(&mut self, original: u32, copy: u32) -> u32 {
        self.numbers[original as usize] = copy + 1;
        self.made.push(original);
        copy
    }
}

/// The name of a JavaScript function that has none, from its script and its line and column there.
/// That of a script's top level has no place.
pub fn anonymous_function(file: &str, place: Option<(u32, u32)>) -> String {
    match (file.rsplit('/').next().unwrap_or(file), place) {
        ("", _) => "(anonymous)".to_owned(),
        (script, None | Some((1, 1))) => format!("(anonymous in {script})"),
        (script, Some((line, column))) => format!("(anonymous in {script}:{line}:{column})"),
    }
}
