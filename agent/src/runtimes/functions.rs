//! The functions of one process that have been read.

use std::sync::Arc;

use foldhash::HashMap;
use pilotlight_profile::{Frame, FrameKind};

use super::v8::Script;
use crate::symbols::bounded;

#[derive(Debug, Default)]
pub(super) struct Function {
    pub(super) kind: FrameKind,
    pub(super) name: String,
    pub(super) file: String,
    pub(super) start_line: u32,
    /// What its runtime finds lines in.
    pub(super) line_table: Box<[u8]>,
    /// A JavaScript function's lines are those of its script.
    pub(super) script: Option<Script>,
}

impl Function {
    pub(super) fn new(kind: FrameKind, name: &str, file: &str) -> Self {
        Self { kind, name: bounded(name), file: bounded(file), ..Self::default() }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Line {
    pub(super) function: Arc<Function>,
    /// 0 if it is not known.
    pub(super) number: u32,
    /// Whether the running instruction is only near this function's.
    pub(super) is_approximate: bool,
}

impl Line {
    pub(super) fn new(function: Arc<Function>, number: u32) -> Self {
        Self { function, number, is_approximate: false }
    }

    pub(super) fn frame(&self, inlined: bool) -> Frame<'_> {
        let Function { kind, ref name, ref file, start_line, .. } = *self.function;
        Frame {
            function: name,
            module: if self.is_approximate { Frame::APPROXIMATE } else { "" },
            file,
            kind,
            line: self.number,
            start_line,
            inlined,
            ..Frame::default()
        }
    }
}

impl From<Arc<Function>> for Line {
    fn from(function: Arc<Function>) -> Self {
        Self::new(function, 0)
    }
}

#[derive(Debug, Default)]
pub(super) struct Functions {
    by_key: HashMap<[u64; 2], Arc<Function>>,
    pub(super) bytes: usize,
}

impl Functions {
    /// `key` is an address, and something that no other function at that address has.
    pub(super) fn get_or_read(
        &mut self,
        key: [u64; 2],
        read: impl FnOnce(&mut Self) -> Option<Function>,
    ) -> Option<Arc<Function>> {
        if let Some(known) = self.by_key.get(&key) {
            return Some(Arc::clone(known));
        }
        let function = Arc::new(read(self)?);
        let text_bytes = function.name.len() + function.file.len() + function.line_table.len();
        self.bytes += 2 * size_of::<Function>() + text_bytes;
        self.by_key.insert(key, Arc::clone(&function));
        Some(function)
    }

    /// The same under a second key, which is quicker to come by than the first.
    pub(super) fn get_or_find(
        &mut self,
        key: [u64; 2],
        find: impl FnOnce(&mut Self) -> Option<Arc<Function>>,
    ) -> Option<Arc<Function>> {
        if let Some(known) = self.by_key.get(&key) {
            return Some(Arc::clone(known));
        }
        let function = find(self)?;
        self.bytes += 2 * size_of::<([u64; 2], Arc<Function>)>();
        self.by_key.insert(key, Arc::clone(&function));
        Some(function)
    }
}
