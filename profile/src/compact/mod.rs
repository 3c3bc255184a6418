//! Compacted blocks, which hold the slices of one workload, and the dictionaries that they share.
//! `docs/storage.md` describes them.
//!
//! Structs are stored with postcard, by the position of their fields. Any change to one is a new
//! [`VERSION`], and the old shape must still be read.

mod check;
mod coverage;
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
mod writer;

pub use check::check;
pub use coverage::{Coverage, weigh};
pub use dictionary::{Dictionary, Extent};
pub use filter::FunctionFilter;
pub use functions::{BucketFunctions, Costliest};
pub use known::KnownStacks;
pub use merge::{Merger, Tier};
pub use outline::{Bucket, Chunk, Entry, Index, Outline, Place};
pub use prune::Pruner;
pub use run::Run;
pub use section::inflate;
pub use split::{Address, Splitter};
pub use sums::Sums;
pub use writer::Compacted;

const VERSION: u8 = 1;

/// A time as compacted blocks and the catalog keep it, clamped to the years 1678 to 2261.
pub fn nanos(time: jiff::Timestamp) -> i64 {
    time.as_nanosecond().clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

/// The inverse of [`nanos`].
pub fn timestamp(nanos: i64) -> jiff::Timestamp {
    jiff::Timestamp::from_nanosecond(nanos.into()).expect("every i64 is in jiff's range")
}
