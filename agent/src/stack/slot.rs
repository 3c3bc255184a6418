//! The names of one frame, which a worker fills in while its stacks are already being counted.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use pilotlight_profile::Frame;

use super::{Line, Unnamed};

/// A place for a frame's names, which is filled once. Only its own clones are equal to it.
#[derive(Clone, Debug)]
pub(crate) struct Slot(Arc<OnceLock<Names>>);

/// What one reading of a frame has given.
#[derive(Debug)]
struct Names {
    lines: Result<Box<[Line]>, Unnamed>,
    is_provisional: bool,
}

/// The right to fill a [`Slot`]. Dropping it says that the frame has no name.
#[derive(Debug)]
pub(crate) struct SlotWriter(Slot, Unnamed);

impl Slot {
    /// `lack` is the reason to give if no name is found.
    pub(crate) fn new(lack: Unnamed) -> (Self, SlotWriter) {
        let slot = Self(Arc::default());
        (slot.clone(), SlotWriter(slot, lack))
    }

    pub(crate) fn is_filled(&self) -> bool {
        self.0.get().is_some()
    }

    /// Whether it was filled with nothing, or with less than another reading may give.
    pub(crate) fn is_provisional(&self) -> bool {
        self.0.get().is_some_and(|names| names.is_provisional)
    }

    /// Outermost first. A frame that is only the runtime's own book-keeping has none.
    pub(crate) fn frames(&self) -> Result<impl Iterator<Item = Frame<'_>>, Unnamed> {
        let names = self.0.get().ok_or(Unnamed::UnreadableRuntime)?;
        let lines = names.lines.as_ref().map_err(|lack| *lack)?;
        Ok(lines.iter().enumerate().map(|(index, line)| line.frame(index > 0)))
    }
}

impl SlotWriter {
    pub(crate) fn fill(self, lines: Vec<Line>) {
        let is_provisional = lines.iter().any(|line| line.is_provisional);
        _ = self.0.0.set(Names { lines: Ok(lines.into()), is_provisional });
    }
}

impl Drop for SlotWriter {
    fn drop(&mut self) {
        _ = self.0.0.set(Names { lines: Err(self.1), is_provisional: true });
    }
}

impl PartialEq for Slot {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Slot {}

impl Hash for Slot {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}
