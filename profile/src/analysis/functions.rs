//! Numbers the functions of a profile and its base. Only frames that are asked for are looked at.

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use crate::{Frame, FrameId, FrameKind, Stacks};

/// Takes the cost of a stack whose every frame is hidden.
const HIDDEN: &str = "[hidden]";
const NOT_YET: u32 = u32::MAX;

pub(crate) type Identity<'a> = (&'a str, &'a str, FrameKind, &'a str);

/// Lines of one compiled function can lie in many files, but scripts reuse names in every file.
pub(crate) fn identity<'a>(frame: &Frame<'a>) -> Identity<'a> {
    let scripted = matches!(frame.kind, FrameKind::Python | FrameKind::Js);
    (frame.name(), frame.module, frame.kind, if scripted { frame.file } else { "" })
}

/// The profile's frames are numbered first, then the base's, and last [`HIDDEN`].
#[derive(Debug)]
pub(super) struct Functions<'a> {
    stacks: &'a Stacks,
    base: Option<&'a Stacks>,
    of_frame: Vec<u32>,
    /// One frame of each function.
    known: IndexMap<Identity<'a>, Frame<'a>, RandomState>,
}

impl<'a> Functions<'a> {
    pub(super) fn new(stacks: &'a Stacks, base: Option<&'a Stacks>) -> Self {
        let frames = stacks.frames.len() + base.map_or(0, |base| base.frames.len()) + 1;
        let of_frame = vec![NOT_YET; frames];
        let mut functions = Self { stacks, base, of_frame, known: IndexMap::default() };
        if base.is_some() {
            // A path's ID depends on the frame that stands for a name, so that must not vary.
            functions.of_each_frame();
        }
        functions
    }

    pub(super) fn hidden_frame(&self) -> u32 {
        self.of_frame.len() as u32 - 1
    }

    pub(super) fn frame(&self, frame: u32) -> Frame<'a> {
        match (frame.checked_sub(self.stacks.frames.len() as u32), self.base) {
            (None, _) => self.stacks.get(FrameId(frame)),
            (Some(id), Some(base)) if frame != self.hidden_frame() => base.get(FrameId(id)),
            _ => Frame { function: HIDDEN, ..Frame::default() },
        }
    }

    /// The function that a frame is in.
    pub(super) fn of(&mut self, frame: u32) -> u32 {
        if self.of_frame[frame as usize] == NOT_YET {
            let found = self.frame(frame);
            let key = match self.base {
                None => identity(&found),
                Some(_) => (found.name(), "", FrameKind::Unknown, ""),
            };
            let entry = self.known.entry(key);
            self.of_frame[frame as usize] = entry.index() as u32;
            entry.or_insert(found);
        }
        self.of_frame[frame as usize]
    }

    pub(super) fn of_each_frame(&mut self) -> Vec<u32> {
        (0..=self.hidden_frame()).map(|frame| self.of(frame)).collect()
    }

    pub(super) fn get(&self, function: u32) -> Frame<'a> {
        self.known[function as usize]
    }

    /// One frame of each function that has a number so far.
    pub(super) fn iter(&self) -> impl Iterator<Item = &Frame<'a>> {
        self.known.values()
    }

    /// For each frame, whether its function has one of these names.
    pub(super) fn named(&self, names: &[String]) -> Vec<bool> {
        let is_named = |frame| names.iter().any(|name| name == self.frame(frame).name());
        (0..=self.hidden_frame()).map(is_named).collect()
    }
}
