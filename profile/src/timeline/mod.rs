//! One container's samples with their times and threads, as the flight recorder kept them.

mod encoding;

use jiff::Timestamp;

use crate::waits::Wait;
use crate::{StackId, Stacks};

/// Ticks and waits, each with its time, its thread and its stack.
#[derive(Clone, Debug, Default)]
pub struct Timeline {
    /// The time that was recorded. Every event lies within it.
    pub start: Timestamp,
    pub end: Timestamp,
    pub stacks: Stacks,
    pub threads: Vec<Thread>,
    /// In the order of their starts.
    pub events: Vec<Event>,
}

impl Timeline {
    /// The time from its start to its end.
    pub fn duration_nanos(&self) -> u64 {
        u64::try_from(self.end.duration_since(self.start).as_nanos()).unwrap_or(0)
    }
}

#[derive(Clone, Debug, Default, Hash, PartialEq, Eq)]
pub struct Thread {
    /// As the node numbers it.
    pub id: u32,
    /// Its labels `process` and `thread`.
    pub process: String,
    pub name: String,
}

/// A tick that found a thread running, or one of its waits. Waits are sampled, so nothing is known of
/// a thread between its events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    /// From the timeline's start.
    pub start_nanos: u64,
    /// A wait's own length, or the time from one tick to the next.
    pub length_nanos: u64,
    /// The time that it stands for in a profile, with that of the samples that were not taken.
    pub value_nanos: u64,
    /// An index into [`Timeline::threads`].
    pub thread: u32,
    pub stack: StackId,
    /// `None` for a tick.
    pub wait: Option<Wait>,
}
