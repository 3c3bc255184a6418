//! Compacted blocks, which hold the slices of one workload, and the dictionaries that they share.
//! `docs/storage.md` describes them.
//!
//! Structs are stored with postcard, by the position of their fields. Any change to one is a new
//! [`Version`], and the old shape must still be read.

mod check;
mod dictionary;
mod filter;
mod functions;
mod index;
mod keyed;
mod known;
mod labels;
mod merge;
mod outline;
mod prune;
mod run;
mod section;
mod split;
mod sums;
#[cfg(test)]
mod tests;
mod tier;
mod writer;

pub use check::check;
pub use dictionary::{Dictionary, Extent, KeyLabels, StoredDictionary};
pub use filter::FunctionFilter;
pub use functions::{BucketFunctions, Costliest, Owners};
pub use index::{Chunk, Index, SliceEntry};
pub use keyed::KeyedSamples;
pub use known::KnownStacks;
pub use labels::BlockLabels;
pub use merge::{Merged, Merger, with_labels};
pub use outline::{Bucket, Outline, Period};
pub use prune::Pruner;
pub use run::Run;
pub use section::{SectionRange, Version, inflate};
pub use split::{Address, SplitOff, Splitter};
pub use sums::{Summed, Sums};
pub use tier::{DAY, HOUR, MILLISECOND, MINUTE, SECOND, SPANS_KEPT_FOR, Tier};
pub use writer::Compacted;
