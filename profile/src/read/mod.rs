//! Reads the files that other profilers write. The bytes may come from anywhere, so the time and
//! the memory that they take are bounded.

mod contents;
mod cpuprofile;
mod folded;
pub mod jfr;
mod json;
mod names;
mod perf_script;
mod pprof;
mod recording;
mod speedscope;
mod stack_dump;
mod text;
mod wire;

use std::borrow::Cow;
use std::io::Read;

use flate2::read::MultiGzDecoder;

pub use self::contents::{Contents, Kind};
use self::jfr::JfrError;
pub use self::names::{adopt, name_for_store};
use crate::limits::{MAX_DEPTH, MAX_ROWS};
use crate::meter::{self, OverBudget};
use crate::{Block, Frame, StackId, Stacks};

/// Sample types in one file.
const MAX_TYPES: usize = 64;
/// What a reader takes for each stack, and for each row of another table, in vectors that double.
const STACK_BYTES: usize = 96;
const ROW_BYTES: usize = 256;
/// What it takes for each byte of a file: the names that it copies, and what it parses whole.
const BYTES_PER_BYTE: usize = 4;
/// A gzipped file is inflated in pieces of this size.
const PIECE_BYTES: usize = 256 << 10;

/// How much one input may hold.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Bytes, before and after inflating.
    pub bytes: usize,
    /// Rows in each table: strings, functions, frames, stacks and values.
    pub rows: usize,
}

impl Limits {
    /// For a file that a user names.
    pub const FILE: Self = Self { bytes: 1 << 30, rows: MAX_ROWS };
    /// For what a daemon gets from the network.
    pub const NETWORK: Self = Self { bytes: 64 << 20, rows: 2 << 20 };

    fn check_rows(self, rows: usize, what: &'static str) -> Result<()> {
        within(rows, self.rows, what)?;
        let row_bytes = if what == "stacks" { STACK_BYTES } else { ROW_BYTES };
        Ok(meter::charge_rows(what, rows, row_bytes)?)
    }

    /// For a reader of text, whose frames come with its stacks.
    fn check_stacks(self, stacks: &Stacks, samples: usize) -> Result<()> {
        self.check_rows(stacks.stack_count().max(samples), "stacks")?;
        self.check_rows(stacks.frames.len(), "frames")
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("it is empty (check the command that wrote it)")]
    Empty,
    #[error("it is not pprof, JFR, V8's or speedscope's JSON, or stacks as text ({0})")]
    Unknown(&'static str),
    #[error("it cannot be inflated: {0} (is it cut short?)")]
    Gzip(std::io::Error),
    #[error("it is not valid pprof: {0} (is it cut short, or another kind of file?)")]
    Pprof(&'static str),
    #[error("it is not a valid JSON profile: {0} (is it cut short?)")]
    Json(String),
    #[error("it has negative values, as a difference does (read the two profiles instead)")]
    Negative,
    #[error("it has no sample type {wanted:?} (choose among {names})")]
    NoSuchType { wanted: String, names: String },
    #[error(transparent)]
    OverBudget(#[from] OverBudget),
    #[error(transparent)]
    Jfr(#[from] JfrError),
    #[error("it is over the limit of {limit} {what} (take a smaller profile)")]
    Limit { what: &'static str, limit: usize },
}

type Result<T> = std::result::Result<T, ReadError>;

/// Reads pprof, gzipped or not, into a slice for each sample type, named as [`adopt`] does.
pub fn pprof(bytes: &[u8]) -> Result<Block> {
    let mut block = pprof::read(&inflate(bytes, Limits::NETWORK)?, Limits::NETWORK)?.block;
    block.slices.iter_mut().for_each(adopt);
    Ok(block)
}

/// Reads a file of any [`Kind`], gzipped or not.
pub fn any(bytes: &[u8], limits: Limits) -> Result<Contents> {
    let bytes = inflate(bytes, limits)?;
    meter::charge(bytes.len() * BYTES_PER_BYTE)?;
    match &*bytes {
        [] => Err(ReadError::Empty),
        [b'F', b'L', b'R', 0, ..] => recording::read(&bytes),
        _ if bytes.starts_with(b"PERFILE2") => {
            Err(ReadError::Unknown("it is perf's own data: pass what `perf script` prints of it"))
        }
        // The first string of every pprof file is empty, so its length is a zero byte.
        _ if encoding_rs::Encoding::for_bom(&bytes).is_none() && bytes.contains(&0) => {
            pprof::read(&bytes, limits).map_err(|error| match error {
                ReadError::Pprof(_) if !wire::starts_like_pprof(&bytes) => ReadError::Unknown(
                    "it is binary: unpack an archive first, and save text as UTF-8",
                ),
                error => error,
            })
        }
        _ => text::read(&bytes, limits),
    }
}

/// The bytes themselves, unless they are gzipped.
pub fn inflate(bytes: &[u8], limits: Limits) -> Result<Cow<'_, [u8]>> {
    within(bytes.len(), limits.bytes, "bytes")?;
    if !bytes.starts_with(&[0x1f, 0x8b]) {
        return Ok(bytes.into());
    }
    let mut inflated = Vec::new();
    let mut decoder = MultiGzDecoder::new(bytes).take(limits.bytes as u64);
    loop {
        meter::charge(PIECE_BYTES)?;
        let mut piece = decoder.by_ref().take(PIECE_BYTES as u64);
        if piece.read_to_end(&mut inflated).map_err(ReadError::Gzip)? < PIECE_BYTES {
            break;
        }
    }
    let more = decoder.into_inner().read(&mut [0]).map_err(ReadError::Gzip)?;
    within(inflated.len() + more, limits.bytes, "bytes once inflated")?;
    Ok(inflated.into())
}

fn within(amount: usize, limit: usize, what: &'static str) -> Result<()> {
    if amount <= limit { Ok(()) } else { Err(ReadError::Limit { what, limit }) }
}

fn check_depth(depth: usize) -> Result<()> {
    within(depth, MAX_DEPTH, "frames in a stack")
}

/// Interns the stack of these frames, which start at its root. One that has no name is called by
/// its place.
fn stack_of<'a>(stacks: &mut Stacks, frames: impl Iterator<Item = Frame<'a>>) -> Result<StackId> {
    let mut stack = StackId::ROOT;
    for (frame, depth) in frames.zip(1..) {
        check_depth(depth)?;
        let frame = if frame.function.is_empty() {
            stacks.frame(&Frame { function: &names::unnamed(frame.module, frame.address), ..frame })
        } else {
            stacks.frame(&frame)
        };
        stack = stacks.push(stack, frame);
    }
    Ok(stack)
}
