//! Digests of files. A container chooses its files' bytes, so these must not be possible to forge.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt as _;

use ring::digest::{Context, SHA256, SHA256_OUTPUT_LEN};

/// How much of each end of a file is read, where its build ID and its list of sections are.
const END_BYTES: u64 = 32 << 10;
/// A larger file is never read whole, and so is never taken for a copy of another.
const MAX_WHOLE_BYTES: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub(super) struct Digest([u8; SHA256_OUTPUT_LEN]);

impl Digest {
    /// Of a file's length and its two ends. It tells nearly all files apart, and costs little.
    pub(super) fn of_ends(file: &File, bytes: u64) -> io::Result<Self> {
        Self::of_parts(file, bytes, [0, bytes.saturating_sub(END_BYTES)])
    }

    pub(super) fn of_whole(file: &File, bytes: u64) -> Option<Self> {
        let starts = (bytes <= MAX_WHOLE_BYTES).then(|| (0..bytes).step_by(END_BYTES as usize))?;
        Self::of_parts(file, bytes, starts).ok()
    }

    fn of_parts(
        file: &File,
        bytes: u64,
        starts: impl IntoIterator<Item = u64>,
    ) -> io::Result<Self> {
        let mut context = Context::new(&SHA256);
        context.update(&bytes.to_le_bytes());
        let mut buffer = vec![0; END_BYTES as usize];
        for start in starts {
            let part = &mut buffer[..END_BYTES.min(bytes - start) as usize];
            file.read_exact_at(part, start)?;
            context.update(part);
        }
        context.finish().as_ref().try_into().map(Self).map_err(io::Error::other)
    }
}
