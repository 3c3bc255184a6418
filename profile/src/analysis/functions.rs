//! Numbers the functions of a profile and its base. Only frames that are asked for are looked at,
//! and without a base no name is read.

use std::collections::HashMap;

use foldhash::fast::RandomState;

use crate::stacks::UNKNOWN;
use crate::{Frame, FrameId, FrameKind, Stacks};

/// Takes the cost of a stack whose every frame is hidden.
const HIDDEN: &str = "[hidden]";
const NOT_YET: u32 = u32::MAX;

/// Lines of one compiled function can lie in many files, but scripts reuse names in every file.
fn is_scripted(kind: FrameKind) -> bool {
    matches!(kind, FrameKind::Python | FrameKind::Js)
}

/// What tells one function from another.
pub(crate) fn identity<'a>(frame: &Frame<'a>) -> (&'a str, &'a str, FrameKind, &'a str) {
    (frame.name(), frame.module, frame.kind, if is_scripted(frame.kind) { frame.file } else { "" })
}

/// The profile's frames are numbered first, then the base's, and last [`HIDDEN`].
#[derive(Debug)]
pub(super) struct Functions<'a> {
    stacks: &'a Stacks,
    base: Option<&'a Stacks>,
    of_frame: Vec<u32>,
    /// One frame of each function.
    frame_of: Vec<u32>,
    /// By [`identity`], in the numbers of interned strings.
    numbers: HashMap<Option<[u32; 4]>, u32, RandomState>,
    /// The string that an empty name is shown as, or 0.
    unknown: u32,
}

impl<'a> Functions<'a> {
    pub(super) fn new(stacks: &'a Stacks, base: Option<&'a Stacks>) -> Self {
        let frames = stacks.frames.len() + base.map_or(0, |base| base.frames.len()) + 1;
        let unknown = stacks.strings.iter().position(|text| text == UNKNOWN);
        let mut functions = Self {
            stacks,
            base,
            of_frame: vec![NOT_YET; frames],
            frame_of: Vec::new(),
            numbers: HashMap::default(),
            unknown: unknown.map_or(0, |index| index as u32 + 1),
        };
        if base.is_some() {
            functions.number_by_name();
        }
        functions
    }

    /// All at once, since a path's ID depends on which frame stands for a name.
    fn number_by_name(&mut self) {
        let mut numbers = HashMap::<&str, u32, RandomState>::default();
        for frame in 0..=self.hidden_frame() {
            let number =
                *numbers.entry(self.frame(frame).name()).or_insert(self.frame_of.len() as u32);
            self.assign(frame, number);
        }
    }

    fn assign(&mut self, frame: u32, function: u32) {
        self.of_frame[frame as usize] = function;
        if function as usize == self.frame_of.len() {
            self.frame_of.push(frame);
        }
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
            let key = self.stacks.frames.get(frame as usize).map(|row| {
                let name = if row.function == 0 { self.unknown } else { row.function };
                [
                    name,
                    row.module,
                    row.kind as u32,
                    if is_scripted(row.kind) { row.file } else { 0 },
                ]
            });
            let number = *self.numbers.entry(key).or_insert(self.frame_of.len() as u32);
            self.assign(frame, number);
        }
        self.of_frame[frame as usize]
    }

    pub(super) fn of_each_frame(&mut self) -> Vec<u32> {
        (0..=self.hidden_frame()).map(|frame| self.of(frame)).collect()
    }

    /// How many functions have a number so far.
    pub(super) fn count(&self) -> u32 {
        self.frame_of.len() as u32
    }

    pub(super) fn get(&self, function: u32) -> Frame<'a> {
        self.frame(self.frame_of[function as usize])
    }

    /// The line of one of the profile's own frames, if it is in the file that its function shows.
    pub(super) fn line(&self, frame: u32, function: u32) -> u32 {
        let row = |frame: u32| self.stacks.frames.get(frame as usize);
        let rows = row(frame).zip(row(self.frame_of[function as usize]));
        rows.filter(|(own, shown)| own.file == shown.file).map_or(0, |(own, _)| own.line)
    }

    /// For each frame, whether its function has one of these names.
    pub(super) fn named(&self, names: &[String]) -> Vec<bool> {
        let is_named = |frame| names.iter().any(|name| name == self.frame(frame).name());
        (0..=self.hidden_frame()).map(is_named).collect()
    }
}
