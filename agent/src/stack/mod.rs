//! The data that flows from the kernel to a block.
//!
//! Each stack arrives as a [`Record`] and joins a [`Tally`], which becomes an [`Interval`] and then
//! a [`Named`] one. A runtime's frame holds a [`Slot`], which gets its names meanwhile.

mod capacity;
mod function;
mod interval;
mod label_sets;
mod labels;
mod memory;
mod moments;
mod record;
mod slot;
mod tally;
mod ticks;
mod waits;

use std::time::Duration;

pub(crate) use self::capacity::Capacity;
pub(crate) use self::function::{Function, Line};
pub use self::interval::Sampled;
pub(crate) use self::interval::{Interval, Named, Release, Usage};
pub(crate) use self::label_sets::{LabelSets, LabelsId};
pub(crate) use self::labels::{AttributeNames, RawLabels, task_name};
pub(crate) use self::memory::{
    FaultStack, GoHeap, HeapOutcome, INTERVALS_PER_READING, MemoryEvents, NamedMemory, RawMemory,
};
pub(crate) use self::moments::{Moments, Source};
pub(crate) use self::record::{Asleep, Call, Record};
pub(crate) use self::slot::{Slot, SlotWriter};
pub(crate) use self::tally::{Step, Tally};
pub(crate) use self::waits::{Span, State, Waits};

/// How long a walk may be parked. It is then counted as far as it got.
pub(crate) const MAX_WAIT: Duration = Duration::from_secs(30);

/// Why a frame has no name.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub(crate) enum Unnamed {
    NoSymbols,
    Jit,
    UnreadableFile,
    KernelHidden,
    UnsupportedRuntime,
    UnreadableRuntime,
}
