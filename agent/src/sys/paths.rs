//! Opens paths inside a container's root, which may hold any link, FIFO or device.

use std::fs::File;
use std::io::{self, Write as _};
use std::os::fd::{AsFd, AsRawFd as _, OwnedFd};
use std::path::Path;

use rustix::fs::{FileType, MemfdFlags, Mode, OFlags, ResolveFlags};

/// Finds `path` under `root` without opening it. No symlink or `..` can lead out of `root`.
pub(crate) fn locate_in(root: impl AsFd, path: &Path) -> io::Result<OwnedFd> {
    let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    Ok(rustix::fs::openat2(root, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), resolve)?)
}

/// Opens a located file for reading if it is a regular one. To open a FIFO would block, and to open
/// a device can act on it.
pub(crate) fn open_regular(located: &OwnedFd) -> io::Result<File> {
    if FileType::from_raw_mode(rustix::fs::fstat(located)?.st_mode) != FileType::RegularFile {
        return Err(io::Error::other("not a regular file"));
    }
    // Without `NONBLOCK`, a lease that the owner holds would stall the call.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    Ok(rustix::fs::open(path_of(located), flags, Mode::empty())?.into())
}

/// Opens the regular file at `path` under `root`, for reading.
pub(crate) fn open_in(root: impl AsFd, path: &Path) -> io::Result<File> {
    open_regular(&locate_in(root, path)?)
}

/// A new file that is only in memory. `name` is what `/proc` shows for it.
pub(crate) fn memory_file(name: &str, contents: &[u8]) -> io::Result<File> {
    let mut file = File::from(rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC)?);
    file.write_all(contents).map(|()| file)
}

/// A path that leads to the very file that `fd` is, whatever has become of its name.
pub(crate) fn path_of(fd: &impl AsFd) -> String {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd())
}

#[cfg(test)]
mod tests {
    use std::io::Read as _;
    use std::os::unix::fs::symlink;

    use super::*;

    fn read_in(root: &Path, path: &str) -> io::Result<String> {
        let mut text = String::new();
        open_in(File::open(root)?, Path::new(path))?.read_to_string(&mut text)?;
        Ok(text)
    }

    /// Absolute symlinks and `..` stay inside the root, as they do for the container itself.
    #[test]
    fn paths_cannot_leave_the_root() {
        let outside = tempfile::tempdir().unwrap();
        let root = outside.path().join("root");
        std::fs::create_dir(&root).unwrap();
        std::fs::write(outside.path().join("file"), "outside").unwrap();
        std::fs::write(root.join("file"), "inside").unwrap();
        symlink("../file", root.join("up")).unwrap();
        symlink(outside.path().join("file"), root.join("absolute")).unwrap();
        assert_eq!(read_in(&root, "/up").unwrap(), "inside");
        assert_eq!(read_in(&root, "../../file").unwrap(), "inside");
        assert_eq!(read_in(&root, "/absolute").unwrap_err().kind(), io::ErrorKind::NotFound);
    }

    /// A FIFO where a file should be is refused, not waited for.
    #[test]
    fn fifo_is_refused() {
        let root = tempfile::tempdir().unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, root.path().join("lib.so"), Mode::RUSR).unwrap();
        assert_eq!(read_in(root.path(), "lib.so").unwrap_err().to_string(), "not a regular file");
    }
}
