//! Tells files apart by content, so that a hundred containers of one image share one entry.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt as _;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use foldhash::HashMap;
use pilotlight_agent_ebpf::maps::FileId;
use rustix::fs::{AtFlags, Statx, StatxFlags, StatxTimestamp};
use xxhash_rust::xxh3::Xxh3Default;

/// A file up to this size is hashed whole.
const WHOLE_BYTES: u64 = 256 << 10;
/// Of a larger one, its length and this much of each end, where its build ID and sections are.
const END_BYTES: u64 = 32 << 10;

/// An open executable file. It can be named for as long as this lives, whatever its processes do.
#[derive(Debug)]
pub(crate) struct CodeFile {
    pub(crate) id: FileId,
    pub(crate) file: File,
    /// Where it was first seen, under `root`.
    pub(crate) path: PathBuf,
    pub(crate) root: Option<Arc<OwnedFd>>,
    version: Version,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Condition {
    Intact,
    Deleted,
    /// It was written to in place, so it is no longer what was sampled.
    Changed,
}

impl CodeFile {
    pub(crate) fn condition(&self) -> Condition {
        match status(&self.file) {
            Ok(now) if Version::of(&now) != self.version => Condition::Changed,
            Ok(now) if now.stx_nlink == 0 => Condition::Deleted,
            Ok(_) => Condition::Intact,
            Err(_) => Condition::Changed,
        }
    }
}

#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
struct Version {
    bytes: u64,
    modified: (i64, u32),
}

impl Version {
    fn of(status: &Statx) -> Self {
        Self { bytes: status.stx_size, modified: time(status.stx_mtime) }
    }
}

/// One version of one inode. The change time tells a reused inode number from its last owner.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
struct Inode {
    device: (u32, u32),
    number: u64,
    changed: (i64, u32),
    version: Version,
}

fn time(timestamp: StatxTimestamp) -> (i64, u32) {
    (timestamp.tv_sec, timestamp.tv_nsec)
}

/// What is cached of a file. It asks no network file system, which might never answer.
pub(super) fn status(fd: impl AsFd) -> io::Result<Statx> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    Ok(rustix::fs::statx(fd, "", flags, StatxFlags::BASIC_STATS)?)
}

/// The files that are open. The inspectors share it, and never hold the lock over a read.
#[derive(Debug, Default)]
pub(super) struct Identities(Mutex<Index>);

#[derive(Debug, Default)]
struct Index {
    by_inode: HashMap<Inode, Weak<CodeFile>>,
    by_content: HashMap<u128, Weak<CodeFile>>,
    last_id: u32,
}

impl Identities {
    /// The entry for a located file, which was found at `path` under the directory that `root` gives.
    pub(super) fn identify(
        &self,
        located: &OwnedFd,
        path: &Path,
        root: impl FnOnce() -> Option<Arc<OwnedFd>>,
    ) -> io::Result<Arc<CodeFile>> {
        let index = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let usable = |entry: Option<&Weak<CodeFile>>| {
            entry?.upgrade().filter(|file| file.condition() != Condition::Changed)
        };
        let status = status(located)?;
        let version = Version::of(&status);
        let device = (status.stx_dev_major, status.stx_dev_minor);
        let inode =
            Inode { device, number: status.stx_ino, changed: time(status.stx_ctime), version };
        if let Some(known) = usable(index().by_inode.get(&inode)) {
            return Ok(known);
        }

        let file = super::open_regular(located)?;
        let (content, root) = (content_hash(&file, version.bytes)?, root());
        let mut index = index();
        let entry = usable(index.by_content.get(&content)).unwrap_or_else(|| {
            index.last_id = index.last_id % FileId::MAX.0 + 1;
            Arc::new(CodeFile { id: FileId(index.last_id), file, path: path.into(), root, version })
        });
        index.remember(inode, content, &entry);
        Ok(entry)
    }
}

impl Index {
    /// Every container start brings new inodes for the same files, and nothing says when they go.
    const MAX_INODES: usize = 4 * super::MAX_FILES;

    fn remember(&mut self, inode: Inode, content: u128, file: &Arc<CodeFile>) {
        if self.by_inode.len() == self.by_inode.capacity() {
            self.by_inode.retain(|_, file| file.strong_count() > 0);
            self.by_content.retain(|_, file| file.strong_count() > 0);
        }
        if self.by_inode.len() >= Self::MAX_INODES {
            self.by_inode.clear();
        }
        self.by_inode.insert(inode, Arc::downgrade(file));
        self.by_content.insert(content, Arc::downgrade(file));
    }
}

fn content_hash(file: &File, bytes: u64) -> io::Result<u128> {
    let mut hash = Xxh3Default::new();
    hash.update(&bytes.to_le_bytes());
    let mut buffer = vec![0; END_BYTES as usize];
    let step = if bytes <= WHOLE_BYTES { END_BYTES } else { bytes - END_BYTES };
    for offset in (0..bytes).step_by(step as usize) {
        let part = &mut buffer[..END_BYTES.min(bytes - offset) as usize];
        file.read_exact_at(part, offset)?;
        hash.update(part);
    }
    Ok(hash.digest128())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identify(identities: &Identities, path: &Path) -> Arc<CodeFile> {
        identities.identify(&File::open(path).unwrap().into(), path, || None).unwrap()
    }

    /// Copies of a file are one entry, and files that differ at either end are two.
    #[test]
    fn files_are_told_apart_by_content() {
        let (dir, identities) = (tempfile::tempdir().unwrap(), Identities::default());
        let file = |name: &str, changed_byte: usize| {
            let mut content = vec![0; 1 << 20];
            content[changed_byte] = 1;
            std::fs::write(dir.path().join(name), content).unwrap();
            identify(&identities, &dir.path().join(name))
        };
        let files = [file("a", 9), file("copy", 9), file("head", 10), file("tail", (1 << 20) - 1)];
        assert_eq!(files.each_ref().map(|file| file.id.0), [1, 1, 2, 3]);
    }

    /// A file that is overwritten in place no longer stands for its old content.
    #[test]
    fn overwritten_file_is_not_shared() {
        let (dir, identities) = (tempfile::tempdir().unwrap(), Identities::default());
        let (first, second) = (dir.path().join("first"), dir.path().join("second"));
        std::fs::write(&first, "old").unwrap();
        std::fs::write(&second, "old").unwrap();
        let old = identify(&identities, &first);
        std::fs::write(&first, "newer").unwrap();
        assert_eq!(old.condition(), Condition::Changed);
        assert_ne!(identify(&identities, &second).id, old.id);
    }
}
