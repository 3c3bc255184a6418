//! Reads Java Flight Recorder files, as the JDK and async-profiler write them.
//!
//! The bytes may come from anywhere. No length in them is trusted, and the time and memory that a
//! file takes are bounded.

mod chunk;
mod cursor;
mod frames;
mod metadata;
mod samples;
mod settings;
#[cfg(test)]
mod tests;

use self::chunk::{Chunk, Header};
pub use self::frames::class_name;
pub use self::samples::{Measure, read};
pub(crate) use self::settings::Settings;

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
}

type Result<T> = std::result::Result<T, JfrError>;

/// The finished chunks of a file, with nothing left of any event that is not a sample. Recorders
/// also write down the JVM's arguments, properties and environment.
pub fn samples_only(mut bytes: Vec<u8>) -> Result<Vec<u8>> {
    let sizes: Vec<usize> = Header::all(&bytes)?.iter().map(|header| header.size).collect();
    let mut end = 0;
    for size in sizes {
        let raw = &mut bytes[end..end + size];
        let chunk = Chunk::parse(raw)?;
        let mut unwanted = vec![false; size];
        for event in chunk.events() {
            let event = event?;
            if !event.is_structure() && !samples::EVENTS.contains(&chunk.name_of(event.class)) {
                unwanted[event.type_offset..event.end].fill(true);
            }
        }
        chunk::blank(raw, &unwanted);
        end += size;
    }
    bytes.truncate(end);
    Ok(bytes)
}

fn within(amount: usize, limit: usize, what: &'static str) -> Result<()> {
    if amount <= limit { Ok(()) } else { Err(JfrError::Limit { what, limit }) }
}
