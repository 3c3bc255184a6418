//! Finds a stripped file's separate debug file, where GDB would, inside the file's own container.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt as _;
use std::path::Path;

use object::Object as _;

use crate::binary::elf::{self, Elf};
use crate::binary::files::debug_paths::candidates;
use crate::sys::{locate_in, open_regular};

/// The debug file of `elf`, which is at `place`: a root directory, and a path under it.
pub(super) fn find(
    elf: &Elf<'_>,
    place: Option<(&OwnedFd, &Path)>,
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
    let local = place.into_iter().flat_map(|(root, path)| {
        let name = link.map(|(name, _)| Path::new(OsStr::from_bytes(name)));
        let paths = candidates(path, build_id.as_deref(), name);
        paths.into_iter().filter_map(move |path| open_regular(&locate_in(root, &path).ok()?).ok())
    });
    local.chain(downloaded).find(belongs)
}
