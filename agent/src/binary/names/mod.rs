//! Names the offsets in one file, from its symbols and its DWARF.

mod debug_file;
mod file;
mod split_dwarf;
pub(crate) mod upload;

use std::os::fd::OwnedFd;
use std::path::PathBuf;

pub(crate) use self::file::FileSymbols;

/// Longer names, which only templates and generics make, are cut with `…`.
pub(crate) const MAX_NAME_BYTES: usize = 2048;

/// Where a program is: its container's root, and its path there.
pub(crate) struct Origin {
    pub(crate) root: OwnedFd,
    pub(crate) path: PathBuf,
}

/// `text`, cut to [`MAX_NAME_BYTES`].
pub(crate) fn bounded(text: &str) -> String {
    match text.floor_char_boundary(MAX_NAME_BYTES) {
        end if end < text.len() => format!("{}…", &text[..end]),
        _ => text.to_owned(),
    }
}
