//! A download that waits for its client compressed, and is inflated as the client reads.
//!
//! Text formats repeat every caller, so a file can be a hundred times its profile. Writing straight
//! to the client would hold the profile for as long as the slowest one takes, and an error would
//! come after the status.

use std::io::{self, BufWriter, Cursor, Read, Write};

use axum::body::Body;
use futures_util::stream;
use zstd::stream::{Decoder, Encoder};

use crate::memory::{self, Charge};

const MAX_FILE_BYTES: usize = 256 << 20;
const PIECE_BYTES: usize = 64 << 10;
const LEVEL: i32 = 1;
/// zstd's tables and window at that level, and a piece.
const CODEC_BYTES: usize = 1536 << 10;

pub(super) struct PackedFile {
    encoder: BufWriter<Encoder<'static, Packed>>,
    length: usize,
}

#[derive(Default)]
struct Packed {
    bytes: Vec<u8>,
    charge: Charge,
}

impl PackedFile {
    pub(super) fn new() -> io::Result<Self> {
        memory::keep(CODEC_BYTES).map_err(io::Error::other)?;
        let encoder = Encoder::new(Packed::default(), LEVEL)?;
        Ok(Self { encoder: BufWriter::with_capacity(PIECE_BYTES, encoder), length: 0 })
    }

    /// As it was written.
    pub(super) fn length(&self) -> usize {
        self.length
    }

    /// Also gives the memory that the body holds.
    pub(super) fn into_body(self) -> io::Result<(Body, usize)> {
        let Packed { bytes, charge } = self.encoder.into_inner()?.finish()?;
        charge.keep();
        let held_bytes = bytes.len() + CODEC_BYTES;
        let mut decoder = Decoder::with_buffer(Cursor::new(bytes))?;
        let pieces = std::iter::from_fn(move || {
            let mut piece = Vec::with_capacity(PIECE_BYTES);
            let read = decoder.by_ref().take(PIECE_BYTES as u64).read_to_end(&mut piece);
            read.map(|length| (length > 0).then_some(piece)).transpose()
        });
        Ok((Body::from_stream(stream::iter(pieces)), held_bytes))
    }
}

impl Write for PackedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.length + bytes.len() > MAX_FILE_BYTES {
            let mebibytes = MAX_FILE_BYTES >> 20;
            return Err(io::Error::other(format!("the file is over the limit of {mebibytes} MiB")));
        }
        self.encoder.write(bytes).inspect(|written| self.length += written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Write for Packed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.charge.add(bytes.len()).map_err(io::Error::other)?;
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
