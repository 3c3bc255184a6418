//! Tells files apart by content, so that a hundred containers of one image share one entry.
//!
//! Two files are one only if they are the same inode of one layer, or are equal in every byte, and if
//! their containers have the same debug files for them. So no container names another's frames.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use foldhash::HashMap;
use pilotlight_agent_ebpf::maps::FileId;
use rustix::fs::{AtFlags, Statx, StatxFlags, StatxTimestamp};

use super::content::Digest;
use super::open::{Descriptors, OpenFile, OpenId};
use super::{MAX_OPEN_FILES, debug_paths};
use crate::sys::{locate_in, lock, open_regular};
use crate::target::CgroupId;

/// The content of an executable file, which tables and names belong to. It holds no descriptor:
/// it can be read only while some container has it as an [`OpenFile`].
#[derive(Debug)]
pub(crate) struct CodeFile {
    pub(crate) id: FileId,
    /// Where it was first seen.
    pub(crate) path: PathBuf,
    /// Whether its containers have a file where its debug file would be.
    pub(crate) has_debug_file: bool,
    /// The digest of all of its bytes. It is taken only when another file has the same ends.
    whole: OnceLock<Digest>,
    copies: Mutex<Copies>,
}

#[derive(Debug, Default)]
struct Copies {
    open: Vec<Weak<OpenFile>>,
    /// How the last one was found when it was closed. `Changed` stays for good.
    closed_as: Condition,
    /// Set once a copy has been read that its container may have tampered with. No other joins it then.
    is_private: bool,
}

/// What has become of a file since it was opened.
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
        lock(&self.copies).closed_as
    }

    pub(crate) fn is_open(&self) -> bool {
        self.opened().iter().any(|open| open.is_open())
    }

    /// A copy that can be read: `preferred`, unless another is more to be trusted. Of the others, the
    /// newest is the least likely to be of a container that has ended.
    pub(crate) fn readable(&self, preferred: Option<Arc<OpenFile>>) -> Option<Arc<OpenFile>> {
        let all = Vec::from_iter(preferred.into_iter().chain(self.opened().into_iter().rev()));
        all.iter().find(|open| open.is_untouched()).cloned().or_else(|| {
            let touched = all.into_iter().find(|open| open.is_readable())?;
            lock(&self.copies).is_private = true;
            Some(touched)
        })
    }

    fn may_be_joined(&self) -> bool {
        let copies = lock(&self.copies);
        copies.closed_as != Condition::Changed && !copies.is_private
    }

    /// The digest of all of its bytes, or `None` if that was not taken while a copy was open.
    fn whole_digest(&self) -> Option<Digest> {
        self.whole.get().copied().or_else(|| {
            let digest = self.opened().iter().find_map(|open| open.whole_digest())?;
            Some(*self.whole.get_or_init(|| digest))
        })
    }

    pub(super) fn note_closed(&self, condition: Condition) {
        let mut copies = lock(&self.copies);
        if copies.closed_as != Condition::Changed {
            copies.closed_as = condition;
        }
    }

    fn opened(&self) -> Vec<Arc<OpenFile>> {
        let mut copies = lock(&self.copies);
        copies.open.retain(|open| open.strong_count() > 0);
        copies.open.iter().filter_map(Weak::upgrade).collect()
    }
}

/// A file's size and modification time.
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

/// One version of one inode. The change time, which no process can set, tells it from any other that
/// has its number. The device is no help: each overlay mount of a layer makes up its own.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub(super) struct Inode {
    number: u64,
    changed: (i64, u32),
    pub(super) version: Version,
}

impl Inode {
    pub(super) fn of(status: &Statx) -> Self {
        Self {
            number: status.stx_ino,
            changed: time(status.stx_ctime),
            version: Version::of(status),
        }
    }
}

/// What files must have in common before they are compared any further.
#[derive(Clone, Debug, Hash, PartialEq, Eq)]
struct Fingerprint {
    ends: Digest,
    debug_files: Vec<Inode>,
}

/// One container's way to an inode. Two that share a volume each have their own mount of it.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub(super) struct MountedInode {
    pub(super) inode: Inode,
    mount: u64,
    /// The mount of the process's root, which is held open with the file.
    root_mount: Option<u64>,
    pub(super) cgroup: CgroupId,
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
    by_mount: HashMap<MountedInode, Weak<OpenFile>>,
    by_inode: HashMap<(Inode, Fingerprint), Weak<CodeFile>>,
    by_fingerprint: HashMap<Fingerprint, Vec<Weak<CodeFile>>>,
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
        let root_mount = root.map(status).transpose()?.map(|root| root.stx_mnt_id);
        let found = status(located)?;
        let inode = Inode::of(&found);
        let mounted = MountedInode { inode, mount: found.stx_mnt_id, root_mount, cgroup };
        let open = lock(&self.0).by_mount.get(&mounted).and_then(Weak::upgrade);
        let is_current = |open: &Arc<OpenFile>| {
            !open.is_retired() && lock(&open.code.copies).closed_as != Condition::Changed
        };
        if let Some(open) = open.filter(is_current) {
            return Ok(open);
        }

        let file = open_regular(located)?;
        let debug_paths = root.and_then(|_| debug_paths::of(&file, path)).unwrap_or_default();
        let inode_at =
            |path: &PathBuf| Some(Inode::of(&status(locate_in(root?, path).ok()?).ok()?));
        let fingerprint = Fingerprint {
            ends: Digest::of_ends(&file, found.stx_size)?,
            debug_files: debug_paths.iter().filter_map(inode_at).collect(),
        };
        let code =
            self.content((inode, fingerprint), path, || Digest::of_whole(&file, found.stx_size));
        let id = lock(&self.0).next_open_id()?;
        let descriptors =
            Descriptors { file, root: root.cloned(), version: inode.version, inode: Some(inode) };
        let open = Arc::new(OpenFile::new(id, code, path.into(), mounted, descriptors));
        lock(&open.code.copies).open.push(Arc::downgrade(&open));
        lock(&self.0).by_mount.insert(mounted, Arc::downgrade(&open));
        Ok(open)
    }

    /// The entry that a file shares with its equals, or a new one. `whole` reads all of the file.
    fn content(
        &self,
        key: (Inode, Fingerprint),
        path: &Path,
        whole: impl FnOnce() -> Option<Digest>,
    ) -> Arc<CodeFile> {
        let joinable = |entry: &Weak<CodeFile>| entry.upgrade().filter(|code| code.may_be_joined());
        let mut index = lock(&self.0);
        if let Some(known) = index.by_inode.get(&key).and_then(joinable) {
            return known;
        }
        let alike = Vec::from_iter(
            index.by_fingerprint.get(&key.1).into_iter().flatten().filter_map(joinable),
        );
        if alike.is_empty() {
            let code = index.new_file(path, &key.1, None);
            return index.remember(key, code);
        }
        drop(index);
        let whole = whole();
        let equal = alike.into_iter().find(|code| whole.is_some() && code.whole_digest() == whole);
        let mut index = lock(&self.0);
        let code = equal.unwrap_or_else(|| index.new_file(path, &key.1, whole));
        index.remember(key, code)
    }
}

impl Index {
    /// Every container start brings new inodes for the same files, and nothing says when they go.
    const MAX_INODES: usize = 4 * super::MAX_FILES;

    fn new_file(
        &mut self,
        path: &Path,
        fingerprint: &Fingerprint,
        whole: Option<Digest>,
    ) -> Arc<CodeFile> {
        self.last_id = self.last_id % FileId::MAX.0 + 1;
        let code = Arc::new(CodeFile {
            id: FileId(self.last_id),
            path: path.into(),
            has_debug_file: !fingerprint.debug_files.is_empty(),
            whole: whole.map_or_else(OnceLock::new, OnceLock::from),
            copies: Mutex::default(),
        });
        let alike = self.by_fingerprint.entry(fingerprint.clone()).or_default();
        alike.retain(|code| code.strong_count() > 0);
        alike.push(Arc::downgrade(&code));
        code
    }

    fn next_open_id(&mut self) -> io::Result<OpenId> {
        if self.by_mount.len() >= self.by_mount.capacity().min(MAX_OPEN_FILES) {
            self.by_mount.retain(|_, open| open.strong_count() > 0);
        }
        if self.by_mount.len() >= MAX_OPEN_FILES {
            return Err(io::Error::other(format!("{MAX_OPEN_FILES} files are open already")));
        }
        self.last_open_id += 1;
        Ok(OpenId(self.last_open_id))
    }

    fn remember(&mut self, key: (Inode, Fingerprint), code: Arc<CodeFile>) -> Arc<CodeFile> {
        if self.by_inode.len() == self.by_inode.capacity() {
            self.by_inode.retain(|_, code| code.strong_count() > 0);
            self.by_fingerprint.retain(|_, alike| alike.iter().any(|code| code.strong_count() > 0));
        }
        if self.by_inode.len() >= Self::MAX_INODES {
            self.by_inode.clear();
        }
        self.by_inode.insert(key, Arc::downgrade(&code));
        code
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::unix::fs::FileExt as _;

    use super::*;

    fn identify(identities: &Identities, path: &Path) -> Arc<OpenFile> {
        identities.identify(&File::open(path).unwrap().into(), path, None, CgroupId(1)).unwrap()
    }

    /// Copies of a file are one entry, and files that differ anywhere are two.
    #[test]
    fn files_are_told_apart_by_content() {
        let (dir, identities) = (tempfile::tempdir().unwrap(), Identities::default());
        let file = |name: &str, changed_byte: usize| {
            let mut content = vec![0; 1 << 20];
            content[changed_byte] = 1;
            std::fs::write(dir.path().join(name), content).unwrap();
            identify(&identities, &dir.path().join(name))
        };
        let files = [
            file("a", 9),
            file("copy", 9),
            file("head", 10),
            file("tail", (1 << 20) - 1),
            file("middle", 500_000),
            file("beside", 500_001),
            file("again", 500_001),
        ];
        assert_eq!(files.each_ref().map(|file| file.code.id.0), [1, 1, 2, 3, 4, 5, 5]);
    }

    /// A copy that is altered behind its old modification time is not read for another's frames.
    #[test]
    fn tampered_copy_is_not_trusted() {
        let (dir, identities) = (tempfile::tempdir().unwrap(), Identities::default());
        let copy = |name: &str| {
            std::fs::write(dir.path().join(name), "code").unwrap();
            identify(&identities, &dir.path().join(name))
        };
        let [forged, honest] = ["forged", "honest"].map(copy);
        let file = File::options().write(true).open(dir.path().join("forged")).unwrap();
        let modified = file.metadata().unwrap().modified().unwrap();
        // The change time moves only once in a tick of the kernel's clock.
        while forged.is_untouched() {
            file.write_all_at(b"evil", 0).and_then(|()| file.set_modified(modified)).unwrap();
        }
        assert_eq!(forged.code.readable(Some(Arc::clone(&forged))).unwrap().id, honest.id);
        honest.close();
        assert_eq!(forged.code.readable(None).unwrap().id, forged.id);
        assert_ne!(copy("later").code.id, forged.code.id);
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
        assert_eq!(first.code.readable(None).unwrap().id, second.id);
        second.close_leaving_copy();
        std::fs::write(dir.path().join("second"), "other code").unwrap();
        assert!(second.is_readable());
        second.close();
        assert!(!first.code.is_open());
    }
}
