//! The profile model, its block encoding, file formats and reports.

pub mod analysis;
mod block;
mod call_tree;
/// The inside of the collector's store. It is public for the collector alone, and may change.
#[doc(hidden)]
pub mod compact;
mod completeness;
mod counters;
pub mod diff;
#[cfg(test)]
mod examples;
mod flame_graph;
mod format;
pub mod jfr;
mod label_selector;
pub mod limits;
mod profile;
pub mod read;
pub mod reasons;
mod selector;
mod series;
mod stacks;
mod table;
pub mod text;
pub mod time;
mod varint;

pub use block::{Block, BlockError, Directory, SliceSummary};
pub use completeness::{Completeness, Explanation, Shares};
pub use counters::Counters;
pub use flame_graph::{BaseSummary, FlameGraph, FlameNode, Summary};
pub use format::{Format, Page, UnknownFormat, write, write_difference, write_pprof};
pub use label_selector::{LabelSelector, LabelSelectorError};
pub use profile::Profile;
pub use selector::{Matchers, Selector, SelectorError};
pub use series::{Labels, ProfileType, Sample, SampleLabels, Series, Slice};
pub use stacks::{Frame, FrameId, FrameKind, StackCopier, StackId, Stacks};
