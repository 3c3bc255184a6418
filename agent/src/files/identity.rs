//! Tells files apart by content, so that a hundred containers of one image share one entry.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt as _;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use foldhash::HashMap;
use pilotlight_agent_ebpf::maps::FileId;
use rustix::fs::{AtFlags, Statx, StatxFlags, StatxTimestamp};
use xxhash_rust::xxh3::Xxh3Default;

use super::MAX_OPEN_FILES;
use super::open::{Descriptors, OpenFile, OpenId};
use crate::target::CgroupId;

/// A file up to this size is hashed whole.
const WHOLE_BYTES: u64 = 256 << 10;
/// Of a larger one, its length and this much of each end, where its build ID and sections are.
const END_BYTES: u64 = 32 << 10;

/// The content of an executable file, which tables and names belong to. It holds no descriptor:
/// it can be read only while some container has it as an [`OpenFile`].
#[derive(Debug)]
pub(crate) struct CodeFile {
    pub(crate) id: FileId,
    /// Where it was first seen.
    pub(crate) path: PathBuf,
    copies: Mutex<Copies>,
}

#[derive(Debug, Default)]
struct Copies {
    open: Vec<Weak<OpenFile>>,
    /// How the last one was found when it was closed. `Changed` stays for good.
    closed_as: Condition,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Condition {
    #[default]
    Intact,
    Deleted,
    /// It was written to in place, so it is no longer what was sampled.
    Changed,
}

impl CodeFile {
    /// Whether one of its copies has been overwritten, and else what became of the last one closed.
    pub(crate) fn condition(&self) -> Condition {
        if self.opened().iter().any(|open| open.condition() == Some(Condition::Changed)) {
            self.note_closed(Condition::Changed);
        }
        self.copies().closed_as
    }

    pub(crate) fn is_open(&self) -> bool {
        self.opened().iter().any(|open| open.is_open())
    }

    /// A copy that can be read.
    pub(crate) fn readable(&self) -> Option<Arc<OpenFile>> {
        self.opened().into_iter().find(|open| open.is_readable())
    }

    pub(super) fn note_closed(&self, condition: Condition) {
        let mut copies = self.copies();
        if copies.closed_as != Condition::Changed {
            copies.closed_as = condition;
        }
    }

    fn opened(&self) -> Vec<Arc<OpenFile>> {
        let mut copies = self.copies();
        copies.open.retain(|open| open.strong_count() > 0);
        copies.open.iter().filter_map(Weak::upgrade).collect()
    }

    fn copies(&self) -> MutexGuard<'_, Copies> {
        self.copies.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub(super) struct Version {
    pub(super) bytes: u64,
    modified: (i64, u32),
}

impl Version {
    pub(super) fn of(status: &Statx) -> Self {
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

/// One container's way to an inode. Two that share a volume each have their own mount of it.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub(super) struct Place {
    inode: Inode,
    mount: u64,
    /// The mount of the process's root, which is held open with the file.
    root_mount: Option<u64>,
    pub(super) cgroup: CgroupId,
}

impl Place {
    pub(super) fn bytes(&self) -> u64 {
        self.inode.version.bytes
    }
}

fn time(timestamp: StatxTimestamp) -> (i64, u32) {
    (timestamp.tv_sec, timestamp.tv_nsec)
}

/// What is cached of a file. It asks no network file system, which might never answer.
pub(super) fn status(fd: impl AsFd) -> io::Result<Statx> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    Ok(rustix::fs::statx(fd, "", flags, StatxFlags::BASIC_STATS | StatxFlags::MNT_ID)?)
}

/// The files that are known. The inspectors share it, and never hold the lock over a read.
#[derive(Debug, Default)]
pub(super) struct Identities(Mutex<Index>);

#[derive(Debug, Default)]
struct Index {
    by_place: HashMap<Place, Weak<OpenFile>>,
    by_inode: HashMap<Inode, Weak<CodeFile>>,
    by_content: HashMap<u128, Weak<CodeFile>>,
    last_id: u32,
    last_open_id: u64,
}

impl Identities {
    /// Opens a located file, which a process of `cgroup` has at `path` under `root`.
    pub(super) fn identify(
        &self,
        located: &OwnedFd,
        path: &Path,
        root: Option<&Arc<OwnedFd>>,
        cgroup: CgroupId,
    ) -> io::Result<Arc<OpenFile>> {
        let index = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let usable = |entry: Option<&Weak<CodeFile>>| {
            entry?.upgrade().filter(|file| file.copies().closed_as != Condition::Changed)
        };
        let root_mount = root.map(status).transpose()?.map(|root| root.stx_mnt_id);
        let status = status(located)?;
        let version = Version::of(&status);
        let device = (status.stx_dev_major, status.stx_dev_minor);
        let inode =
            Inode { device, number: status.stx_ino, changed: time(status.stx_ctime), version };
        let place = Place { inode, mount: status.stx_mnt_id, root_mount, cgroup };
        let known = usable(index().by_inode.get(&inode));
        let open = index().by_place.get(&place).and_then(Weak::upgrade);
        let is_current = |open: &Arc<OpenFile>| {
            !open.is_retired() && open.code.copies().closed_as != Condition::Changed
        };
        if let Some(open) = open.filter(is_current) {
            return Ok(open);
        }

        let file = super::open_regular(located)?;
        let code = match known {
            Some(code) => code,
            None => {
                let content = content_hash(&file, version.bytes)?;
                let mut index = index();
                let code = usable(index.by_content.get(&content));
                let code = code.unwrap_or_else(|| index.new_file(path));
                index.remember(inode, content, &code);
                code
            }
        };
        let id = index().next_open_id()?;
        let descriptors = Descriptors { file, root: root.cloned(), version };
        let open = Arc::new(OpenFile::new(id, code, path.into(), place, descriptors));
        open.code.copies().open.push(Arc::downgrade(&open));
        index().by_place.insert(place, Arc::downgrade(&open));
        Ok(open)
    }
}

impl Index {
    /// Every container start brings new inodes for the same files, and nothing says when they go.
    const MAX_INODES: usize = 4 * super::MAX_FILES;

    fn new_file(&mut self, path: &Path) -> Arc<CodeFile> {
        self.last_id = self.last_id % FileId::MAX.0 + 1;
        Arc::new(CodeFile { id: FileId(self.last_id), path: path.into(), copies: Mutex::default() })
    }

    fn next_open_id(&mut self) -> io::Result<OpenId> {
        if self.by_place.len() >= self.by_place.capacity().min(MAX_OPEN_FILES) {
            self.by_place.retain(|_, open| open.strong_count() > 0);
        }
        if self.by_place.len() >= MAX_OPEN_FILES {
            return Err(io::Error::other(format!("{MAX_OPEN_FILES} files are open already")));
        }
        self.last_open_id += 1;
        Ok(OpenId(self.last_open_id))
    }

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

    fn identify(identities: &Identities, path: &Path) -> Arc<OpenFile> {
        identities.identify(&File::open(path).unwrap().into(), path, None, CgroupId(1)).unwrap()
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
        assert_eq!(files.each_ref().map(|file| file.code.id.0), [1, 1, 2, 3]);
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
        assert_eq!(old.code.condition(), Condition::Changed);
        assert_ne!(identify(&identities, &second).code.id, old.code.id);
    }

    /// Content can be read until the last of its copies is closed, and from memory after that if asked.
    #[test]
    fn content_outlives_one_of_its_copies() {
        let (dir, identities) = (tempfile::tempdir().unwrap(), Identities::default());
        let [first, second] = ["first", "second"].map(|name| {
            std::fs::write(dir.path().join(name), "code").unwrap();
            identify(&identities, &dir.path().join(name))
        });
        first.close();
        assert_eq!(first.code.readable().unwrap().id, second.id);
        second.close_leaving_copy();
        std::fs::write(dir.path().join("second"), "other code").unwrap();
        assert!(second.is_readable());
        second.close();
        assert!(!first.code.is_open());
    }
}
