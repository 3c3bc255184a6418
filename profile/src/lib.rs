//! The profile model, its block encoding, merging, selectors, and the readers of other tools' files.

mod block;
mod completeness;
mod counters;
pub mod coverage;
mod culprits;
pub mod debug_files;
#[cfg(any(test, feature = "examples"))]
pub mod examples;
mod fraction;
mod label_selector;
pub mod labels;
pub mod limits;
pub mod meter;
pub mod offer;
pub mod origin;
mod prefix_tree;
pub mod price;
mod profile;
pub mod read;
mod reading;
pub mod reasons;
pub mod sample_labels;
mod selector;
mod series;
mod stacks;
pub mod table;
pub mod text;
pub mod time;
pub mod timeline;
pub mod varint;
pub mod waits;

pub use block::{Block, BlockError, Directory};
pub use completeness::{Completeness, Explanation, Shares};
pub use counters::Counters;
pub use culprits::Culprits;
pub use fraction::Fraction;
pub use label_selector::{LabelSelector, LabelSelectorError};
pub use labels::Labels;
pub use prefix_tree::{PrefixTree, StackId};
pub use profile::{Merging, Profile};
pub use reading::Reading;
pub use sample_labels::SampleLabels;
pub use selector::{Conditions, Matchers, Selector, SelectorError};
pub use series::{ContainerCounters, ProfileType, Sample, Series, Slice};
pub use stacks::{
    Frame, FrameId, FrameKind, FrameRow, GARBAGE_COLLECTION, StackCopier, Stacks, TRUNCATED,
    UNKNOWN, anonymous_function,
};
