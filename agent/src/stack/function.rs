//! The names of a language runtime's frames.

use std::sync::Arc;

use pilotlight_profile::{Frame, FrameKind, UNKNOWN};

use crate::binary::names::bounded;

/// A function of a language runtime, as it was read from a process.
#[derive(Debug, Default)]
pub(crate) struct Function {
    pub(crate) kind: FrameKind,
    pub(crate) name: String,
    pub(crate) file: String,
    pub(crate) start_line: u32,
    /// What maps its positions to lines, in its runtime's own format.
    pub(crate) line_table: Box<[u8]>,
    /// A JavaScript function's lines are those of its script.
    pub(crate) script: Option<Arc<Function>>,
}

impl Function {
    pub(crate) fn new(kind: FrameKind, name: &str, file: &str) -> Self {
        Self { kind, name: bounded(name), file: bounded(file), ..Self::default() }
    }
}

/// A position in a [`Function`].
#[derive(Clone, Debug)]
pub(crate) struct Line {
    pub(crate) function: Arc<Function>,
    /// 0 if it is not known.
    pub(crate) number: u32,
    /// Whether the running instruction is only near this function's.
    pub(crate) is_approximate: bool,
    /// Whether it has a frame of its own, even where it comes with its caller.
    is_called: bool,
    /// Whether another reading of its frame may tell more.
    pub(super) is_provisional: bool,
}

impl Line {
    pub(crate) fn new(function: Arc<Function>, number: u32) -> Self {
        Self { function, number, is_approximate: false, is_called: false, is_provisional: false }
    }

    /// Has its frame read again for the next stack that passes through it.
    pub(crate) fn provisional(self) -> Self {
        Self { is_provisional: true, ..self }
    }

    /// A function that is never inlined, and has no lines.
    pub(crate) fn called(function: Arc<Function>) -> Self {
        Self { is_called: true, ..Self::new(function, 0) }
    }

    /// A caller that is known to be missing.
    pub(crate) fn unknown() -> Self {
        Self::called(Arc::new(Function::new(FrameKind::Unknown, UNKNOWN, "")))
    }

    /// The frame of generated code of which only a name is known.
    pub(crate) fn native(name: &str) -> Self {
        Self::new(Arc::new(Function::new(FrameKind::Native, name, "")), 0)
    }

    pub(crate) fn frame(&self, has_caller: bool) -> Frame<'_> {
        let Function { kind, ref name, ref file, start_line, .. } = *self.function;
        Frame {
            function: name,
            module: if self.is_approximate { Frame::APPROXIMATE } else { "" },
            file,
            kind,
            line: self.number,
            start_line,
            inlined: has_caller && !self.is_called,
            ..Frame::default()
        }
    }
}
