//! Finds a stripped file's separate debug file, where GDB would, inside the file's own container.

use std::fs::File;

use object::Object as _;

use super::Origin;
use crate::binary::elf::{self, Elf};
use crate::binary::files::debug_paths::candidates;
use crate::sys::open_in;

/// The debug file of `elf`: one in its container, or else the `downloaded` one.
pub(super) fn find(
    elf: &Elf<'_>,
    origin: Option<&Origin>,
    downloaded: Option<File>,
) -> Option<File> {
    let build_id = elf.build_id();
    let link = elf.file.gnu_debuglink().ok().flatten();
    let belongs = |candidate: &File| {
        elf::map(candidate).is_ok_and(|bytes| match (&build_id, link) {
            (Some(_), _) => Elf::parse(&bytes).is_ok_and(|debug| debug.build_id() == build_id),
            (None, Some((_, checksum))) => crc32fast::hash(&bytes) == checksum,
            (None, None) => false,
        })
    };
    let local = origin.into_iter().flat_map(|Origin { root, path }| {
        let paths = candidates(path, build_id.as_deref(), link.map(|(name, _)| name));
        paths.into_iter().filter_map(move |path| open_in(root, &path).ok())
    });
    local.chain(downloaded).find(belongs)
}
