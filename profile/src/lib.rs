//! The profile model, its block encoding, file formats and reports.

pub mod analysis;
mod block;
mod call_tree;
/// The inside of the collector's store. It is public for the collector alone, and may change.
#[doc(hidden)]
pub mod compact;
mod completeness;
mod counters;
mod culprits;
pub mod diff;
#[cfg(test)]
mod examples;
mod flame_graph;
mod format;
mod fraction;
pub mod function;
pub mod jfr;
mod label_selector;
pub mod limits;
pub mod meter;
mod profile;
pub mod read;
pub mod reasons;
mod sample_labels;
mod selector;
mod series;
mod stacks;
mod summary;
mod table;
pub mod text;
pub mod time;
mod varint;

pub use block::{Block, BlockError, Directory, SliceSummary};
pub use completeness::{Completeness, Explanation, Shares};
pub use counters::Counters;
pub use culprits::Culprits;
pub use flame_graph::{FlameGraph, FlameNode};
pub use format::{Format, Page, UnknownFormat, write, write_difference, write_pprof};
pub use fraction::Fraction;
pub use label_selector::{LabelSelector, LabelSelectorError};
pub use profile::Profile;
pub use sample_labels::SampleLabels;
pub use selector::{Matchers, Selector, SelectorError};
pub use series::{Labels, ProfileType, Sample, Series, Slice};
pub use stacks::{Frame, FrameId, FrameKind, StackCopier, StackId, Stacks};
pub use summary::{BaseSummary, Empty, EmptyCause, Reading, Summary};
