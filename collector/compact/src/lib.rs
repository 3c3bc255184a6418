//! Compacted blocks, which hold the slices of one workload, and the dictionaries that they share.
//! `docs/storage.md` describes them.
//!
//! Structs are stored with postcard, by the position of their fields. Any change to one is a new
//! [`VERSION`], and the old shape must still be read.

mod check;
mod dictionary;
mod filter;
mod functions;
mod known;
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
pub use dictionary::{Dictionary, Extent};
pub use filter::FunctionFilter;
pub use functions::{BucketFunctions, Costliest};
pub use known::KnownStacks;
pub use merge::Merger;
pub use outline::{Bucket, Chunk, Index, Outline, SliceEntry};
pub use prune::Pruner;
pub use run::Run;
pub use section::{SectionRange, inflate};
pub use split::{Address, Splitter};
pub use sums::Sums;
pub use tier::{DAY, HOUR, MILLISECOND, MINUTE, SECOND, Tier};
pub use writer::Compacted;

const VERSION: u8 = 1;
