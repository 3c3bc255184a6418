//! What is made of profiles: tables, graphs, comparisons, and the files that hold them.
//!
//! [`function`] says when two frames are one function. [`analysis`] answers the page's questions,
//! [`diff`] judges a change, and [`write()`] writes a file in any [`Format`]. [`timeline`] shows
//! the time inside a capture. [`terminal`] fits tables and prose to a window.

pub mod analysis;
mod call_tree;
pub mod diff;
mod format;
pub mod function;
pub mod goroutines;
pub mod spelling;
mod summary;
pub mod targets;
pub mod terminal;
pub mod timeline;
pub mod title;

pub use analysis::{FlameGraph, FlameNode};
pub use format::{
    Format, LabelTotals, Page, StacksFile, UnknownFormat, pprof_message, write, write_difference,
    write_pprof, write_top,
};
pub use summary::{BaseSummary, Empty, EmptyCause, RangeRead, Summary};

/// The same as a cast. Nearly every value is narrow, and those convert several times as fast.
#[inline]
fn float(value: u128) -> f64 {
    #[cold]
    fn wide(value: u128) -> f64 {
        value as f64
    }
    u64::try_from(value).map_or_else(|_| wide(value), |narrow| narrow as f64)
}
