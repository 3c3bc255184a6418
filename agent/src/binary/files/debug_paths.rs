//! Where GDB would look for a file's separate debug file.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};

use object::read::elf::{FileHeader as _, SectionHeader as _};
use object::{LittleEndian as LE, ReadCache, elf};

use crate::binary::elf::{build_id_text, text_at};

const DEBUG_ROOT: &str = "/usr/lib/debug";
/// Compilers write this section along with split DWARF.
pub(crate) const SPLIT_DWARF_MARK: &str = ".debug_gnu_pubnames";
/// These bound what is read of a container's file outside a reader process.
const MAX_SECTIONS: usize = 4096;
const MAX_SECTION_BYTES: u64 = 4096;

/// Where the debug files of `file`, which is at `path`, may be. Only its list of sections, its
/// build ID and its debug link are read.
pub(super) fn of(file: &File, path: &Path) -> Option<Vec<PathBuf>> {
    let data = &ReadCache::new(file);
    let header = elf::FileHeader64::<LE>::parse(data).ok()?;
    header.shnum(LE, data).ok().filter(|&count| count <= MAX_SECTIONS)?;
    let sections = header.sections(LE, data).ok()?;
    let section = |name: &[u8]| {
        let (_, section) = sections.section_by_name(LE, name)?;
        (section.sh_size(LE) <= MAX_SECTION_BYTES).then_some(section)
    };
    let note = section(b".note.gnu.build-id")
        .and_then(|notes| notes.notes(LE, data).ok()??.next().ok()?);
    let build_id = note.and_then(|note| build_id_text(note.desc()));
    let link = section(b".gnu_debuglink").and_then(|link| text_at(link.data(LE, data).ok()?, 0));
    let mut paths = candidates(path, build_id.as_deref(), link);
    if sections.section_by_name(LE, SPLIT_DWARF_MARK.as_bytes()).is_some() {
        // Its `.dwo` files may be anywhere in the container.
        paths.extend([package_of(path), "/".into()]);
    }
    Some(paths)
}

/// Where `dwp` puts the split DWARF of the file at `path`.
pub(crate) fn package_of(path: &Path) -> PathBuf {
    path.with_added_extension("dwp")
}

pub(crate) fn candidates(path: &Path, build_id: Option<&str>, link: Option<&[u8]>) -> Vec<PathBuf> {
    let by_id =
        build_id.map(|id| format!("{DEBUG_ROOT}/.build-id/{}/{}.debug", &id[..2], &id[2..]));
    let mut paths = Vec::from_iter(by_id.map(PathBuf::from));
    if let (Some(directory), Some(link)) = (path.parent(), link.map(OsStr::from_bytes)) {
        let mirrored = Path::new(DEBUG_ROOT).join(directory.strip_prefix("/").unwrap_or(directory));
        paths.extend([
            directory.join(link),
            directory.join(".debug").join(link),
            mirrored.join(link),
        ]);
    }
    // A link may have the name of the stripped file itself.
    paths.retain(|candidate| candidate != path);
    paths
}
