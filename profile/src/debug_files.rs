//! Naming frames after they were stored, from the debug file of their build.
//!
//! An agent stores a frame that it cannot name as `[module+0xSTART]`, after the start of its function,
//! with the file's build ID and a [`CodeAddress`]. [`with_names`] puts in its place the frames that the
//! agent would have made, had it had the debug file.

use std::fs::File;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use crate::meter::{self, OverBudget};
use crate::{Frame, FrameId, FrameKind, StackId, Stacks};

/// The size of the largest debug file that a collector takes.
pub const MAX_FILE_BYTES: u64 = 1 << 30;

/// A place in a file's code, as `nm` and `addr2line` number it. That is the same in a program and in
/// its debug file, whereas an offset in the file is not.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum CodeAddress {
    /// Of the instruction itself, so it has a line and inlined calls.
    Instruction(u64),
    /// All that earlier agents kept. It is named only if a function does start there.
    FunctionStart(u64),
}

impl CodeAddress {
    /// The `start_line` of an unnamed frame whose address is an [`Instruction`](Self::Instruction).
    /// Such a frame has no other use for that field, which every stored format already has.
    pub const INSTRUCTION_MARK: u32 = 1;

    /// That of a frame which a debug file could name.
    pub fn of(frame: &Frame<'_>) -> Option<Self> {
        let named_after = address_in_name(frame).filter(|_| is_build_id(frame.build_id))?;
        match frame.start_line {
            Self::INSTRUCTION_MARK => Some(Self::Instruction(frame.address)),
            _ => (frame.address == named_after).then_some(Self::FunctionStart(named_after)),
        }
    }
}

/// Whether the frame is in a file that lacks its name.
pub fn lacks_symbol(frame: &Frame<'_>) -> bool {
    address_in_name(frame).is_some()
}

fn address_in_name(frame: &Frame<'_>) -> Option<u64> {
    let (_, digits) = frame.function.strip_prefix('[')?.strip_suffix(']')?.rsplit_once("+0x")?;
    u64::from_str_radix(digits, 16).ok()
}

/// Whether it is a GNU build ID as agents write it, and so is safe in a URL and in SQL.
pub fn is_build_id(text: &str) -> bool {
    (4..=128).contains(&text.len())
        && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// A function at an address, or a call that is inlined there. `Text` is a string, or the index of one.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Symbol<Text = String> {
    pub function: Text,
    pub file: Text,
    pub line: u32,
    pub start_line: u32,
    pub is_go: bool,
}

/// What a sound debug file is of, and has.
#[derive(Debug, Serialize, Deserialize)]
pub struct DebugInfo {
    pub build_id: String,
    /// Whether it has DWARF that can be used. If not, it has only a symbol table.
    pub has_lines: bool,
}

/// Parses debug files where they can do no harm. The agent has the parser, which needs Linux, and
/// the collector has to build without it.
pub trait DebugFileReader: fmt::Debug + Send {
    /// Checks all of a file. The inner error says what is wrong with it, and the outer one that the
    /// reader failed.
    fn inspect(&mut self, file: &File) -> io::Result<Result<DebugInfo, String>>;

    /// For each address, its function and then each call inlined in it, or none. The reader keeps the
    /// file that it was last given, which it knows by `key`.
    fn names(
        &mut self,
        key: u64,
        file: &File,
        with_lines: bool,
        addresses: &[CodeAddress],
    ) -> io::Result<Vec<Vec<Symbol>>>;
}

/// A table of stacks in which some frames have been given names.
#[derive(Debug)]
pub struct NamedStacks {
    pub stacks: Stacks,
    /// What each stack of the old table has become, by its number. Several may have become one.
    pub copies: Vec<StackId>,
}

/// Copies a table, with the symbols that `names_of` has for a frame in place of that frame.
pub fn with_names<'a>(
    old: &Stacks,
    names_of: impl Fn(FrameId) -> &'a [Symbol],
) -> Result<NamedStacks, OverBudget> {
    let inlined = old.nodes.iter().map(|&(_, leaf)| names_of(leaf).len().saturating_sub(1));
    meter::charge(old.memory_bytes() + 32 * (old.nodes.len() + inlined.sum::<usize>()))?;
    let mut stacks = Stacks::default();
    let mut frames = Vec::with_capacity(old.frames.len());
    let mut ranges = Vec::with_capacity(old.frames.len());
    for id in (0..old.frames.len() as u32).map(FrameId) {
        let start = frames.len();
        let frame = old.get(id);
        for (depth, symbol) in names_of(id).iter().enumerate() {
            // With no build ID or address, as an agent stores it, so that the two are one frame.
            frames.push(stacks.frame(&Frame {
                function: &symbol.function,
                module: frame.module,
                file: &symbol.file,
                line: symbol.line,
                start_line: symbol.start_line,
                inlined: depth > 0,
                kind: if symbol.is_go { FrameKind::Go } else { FrameKind::Native },
                ..Frame::default()
            }));
        }
        if frames.len() == start {
            frames.push(stacks.frame(&frame));
        }
        ranges.push(start..frames.len());
    }
    let mut copies = Vec::with_capacity(old.nodes.len() + 1);
    copies.push(StackId::ROOT);
    for (parent, leaf) in &old.nodes {
        let own = frames[ranges[leaf.0 as usize].clone()].iter();
        copies.push(own.fold(copies[parent.0 as usize], |stack, &frame| stacks.push(stack, frame)));
    }
    Ok(NamedStacks { stacks, copies })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Another tool's frame has an address in memory, which no debug file knows.
    #[test]
    fn only_addresses_in_the_file_are_looked_up() {
        let frame = Frame { function: "[app+0x10]", build_id: "ab12", ..Frame::default() };
        let marked = Frame { address: 0x14, start_line: CodeAddress::INSTRUCTION_MARK, ..frame };
        assert_eq!(CodeAddress::of(&marked), Some(CodeAddress::Instruction(0x14)));
        let start = Frame { address: 0x10, ..frame };
        assert_eq!(CodeAddress::of(&start), Some(CodeAddress::FunctionStart(0x10)));
        assert_eq!(CodeAddress::of(&Frame { address: 0x40_0010, ..frame }), None);
        assert_eq!(CodeAddress::of(&Frame { function: "main", ..marked }), None);
        assert_eq!(CodeAddress::of(&Frame { build_id: "../ab12", ..marked }), None);
    }
}
