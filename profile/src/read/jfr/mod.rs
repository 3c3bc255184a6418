//! Reads Java Flight Recorder files, as the JDK and async-profiler write them.
//!
//! The bytes may come from anywhere. No length in them is trusted, and the time and memory that a
//! file takes are bounded.

mod blank;
mod chunk;
mod cursor;
mod frames;
mod labels;
mod metadata;
mod samples;
mod settings;
#[cfg(test)]
mod tests;

pub use self::blank::samples_only;
pub use self::frames::class_name;
pub use self::samples::{Measure, read};
pub(crate) use self::settings::Settings;
use crate::meter::{self, OverBudget};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum JfrError {
    #[error("this is not a Flight Recorder file")]
    NotJfr,
    #[error("the Flight Recorder file has format version {0}, and only 2 is read")]
    Version(u16),
    #[error("the Flight Recorder file has no finished chunk")]
    Unfinished,
    #[error("the Flight Recorder file is corrupt: {0}")]
    Corrupt(&'static str),
    #[error("the Flight Recorder file is over the limit of {limit} {what}")]
    Limit { what: &'static str, limit: usize },
    #[error(transparent)]
    OverBudget(#[from] OverBudget),
}

type Result<T> = std::result::Result<T, JfrError>;

fn within(amount: usize, limit: usize, what: &'static str) -> Result<()> {
    if amount <= limit { Ok(()) } else { Err(JfrError::Limit { what, limit }) }
}

/// The same for a table whose rows each take so many bytes.
fn rows_within(rows: usize, limit: usize, what: &'static str, row_bytes: usize) -> Result<()> {
    within(rows, limit, what)?;
    Ok(meter::charge_rows(what, rows, row_bytes)?)
}
