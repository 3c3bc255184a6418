//! One container's descriptors on an executable file, and the reader processes that share them.
//!
//! A descriptor or a mapping keeps its file system alive after `umount`, with its last writes not
//! yet on the disk. So these can be closed at any moment, whoever else refers to them.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt as _;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use rustix::process::{Pid, PidfdFlags, Signal};

use super::content::Digest;
use super::identity::{CodeFile, Condition, Inode, MountedInode, Version, status};
use crate::sys::{lock, memory_file};

/// A copy that takes longer than this is given up.
const COPY_TIME: Duration = Duration::from_millis(300);
const COPY_STEP_BYTES: u64 = 1 << 20;

/// Tells apart all the files that have been opened.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
#[cfg_attr(test, derive(Default))]
pub(crate) struct OpenId(pub(super) u64);

/// A [`CodeFile`] as it was opened through one container's mount.
#[derive(Debug)]
pub(crate) struct OpenFile {
    pub(crate) id: OpenId,
    pub(crate) code: Arc<CodeFile>,
    /// Where it is, under [`Descriptors::root`].
    pub(crate) path: PathBuf,
    pub(super) mounted: MountedInode,
    /// Set once it is on its way to being closed. No further process may rely on it then.
    is_retired: AtomicBool,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// `None` once it is closed.
    descriptors: Option<Arc<Descriptors>>,
    loans: Vec<Weak<Loan>>,
}

#[derive(Debug)]
pub(crate) struct Descriptors {
    pub(crate) file: File,
    /// The container's root directory, in which to look for a debug file.
    pub(crate) root: Option<Arc<OwnedFd>>,
    pub(super) version: Version,
    /// The inode as it was identified. `None` for a copy of a file that had been touched since.
    pub(super) inode: Option<Inode>,
}

/// A process to which files are lent.
#[derive(Debug)]
pub(crate) struct Borrower {
    pidfd: OwnedFd,
    was_killed: AtomicBool,
}

/// Stands for a borrower's descriptors and mappings of a file, for as long as it lives.
#[derive(Debug)]
pub(crate) struct Loan {
    pub(crate) file: Arc<OpenFile>,
    borrower: Arc<Borrower>,
}

impl Borrower {
    pub(crate) fn new(pid: Pid) -> io::Result<Self> {
        let pidfd = rustix::process::pidfd_open(pid, PidfdFlags::empty())?;
        Ok(Self { pidfd, was_killed: AtomicBool::new(false) })
    }

    /// Whether it was killed to get a file back, which is no fault of what it was reading.
    pub(crate) fn was_killed(&self) -> bool {
        self.was_killed.load(Ordering::SeqCst)
    }

    fn kill(&self) {
        self.was_killed.store(true, Ordering::SeqCst);
        let _ = rustix::process::pidfd_send_signal(&self.pidfd, Signal::KILL);
    }
}

impl OpenFile {
    pub(super) fn new(
        id: OpenId,
        code: Arc<CodeFile>,
        path: PathBuf,
        mounted: MountedInode,
        descriptors: Descriptors,
    ) -> Self {
        let state = State { descriptors: Some(Arc::new(descriptors)), loans: Vec::new() };
        Self {
            id,
            code,
            path,
            mounted,
            is_retired: AtomicBool::new(false),
            state: Mutex::new(state),
        }
    }

    pub(super) fn retire(&self) {
        self.is_retired.store(true, Ordering::SeqCst);
    }

    pub(crate) fn is_retired(&self) -> bool {
        self.is_retired.load(Ordering::SeqCst)
    }

    pub(super) fn is_open(&self) -> bool {
        lock(&self.state).descriptors.is_some()
    }

    /// Whether it is open, and still holds what was sampled.
    pub(super) fn is_readable(&self) -> bool {
        self.condition().is_some_and(|condition| condition != Condition::Changed)
    }

    /// Whether it is open, and nothing at all has been done to it. A container can set back a file's
    /// modification time, and so alter one that still seems readable.
    pub(super) fn is_untouched(&self) -> bool {
        self.descriptors().is_some_and(|descriptors| descriptors.is_untouched())
    }

    pub(super) fn whole_digest(&self) -> Option<Digest> {
        let descriptors = self.descriptors()?;
        Digest::of_whole(&descriptors.file, descriptors.version.bytes)
            .filter(|_| descriptors.is_untouched())
    }

    /// `None` once it is closed.
    pub(super) fn condition(&self) -> Option<Condition> {
        Some(self.descriptors()?.condition())
    }

    /// The descriptors to send to `borrower`, unless it is closed. Drop them once they are sent.
    pub(crate) fn lend(
        self: &Arc<Self>,
        borrower: &Arc<Borrower>,
    ) -> Option<(Arc<Loan>, Arc<Descriptors>)> {
        let mut state = lock(&self.state);
        let descriptors = state.descriptors.clone()?;
        let loan = Arc::new(Loan { file: Arc::clone(self), borrower: Arc::clone(borrower) });
        state.loans.retain(|loan| loan.strong_count() > 0);
        state.loans.push(Arc::downgrade(&loan));
        Some((loan, descriptors))
    }

    /// Closes it, and kills any reader that still has it. The last close of an unmounted file
    /// system writes that out, so this may block.
    pub(crate) fn close(&self) {
        self.replace(None);
    }

    /// Closes it, but leaves a copy in memory in its place if one can be made quickly.
    pub(super) fn close_leaving_copy(&self) {
        let Some(original) = self.descriptors() else { return };
        let copy = original.copy().inspect_err(|error| {
            tracing::debug!("cannot keep a copy of {:?}: {error}", self.path);
        });
        drop(original);
        self.replace(copy.ok());
    }

    fn replace(&self, copy: Option<Descriptors>) {
        let mut state = lock(&self.state);
        let Some(old) = state.descriptors.take() else { return };
        state.descriptors = copy.map(Arc::new);
        let loans = std::mem::take(&mut state.loans);
        loans.iter().filter_map(Weak::upgrade).for_each(|loan| loan.borrower.kill());
        drop(state);
        self.code.note_closed(old.condition());
    }

    fn descriptors(&self) -> Option<Arc<Descriptors>> {
        lock(&self.state).descriptors.clone()
    }
}

impl Descriptors {
    fn is_untouched(&self) -> bool {
        status(&self.file).is_ok_and(|now| Some(Inode::of(&now)) == self.inode)
    }

    fn condition(&self) -> Condition {
        match status(&self.file) {
            Ok(now) if Version::of(&now) != self.version => Condition::Changed,
            Ok(now) if now.stx_nlink == 0 => Condition::Deleted,
            Ok(_) => Condition::Intact,
            Err(_) => Condition::Changed,
        }
    }

    fn copy(&self) -> io::Result<Self> {
        let deadline = Instant::now() + COPY_TIME;
        let file = memory_file("copy", &[])?;
        let mut buffer = vec![0; COPY_STEP_BYTES as usize];
        for offset in (0..self.version.bytes).step_by(COPY_STEP_BYTES as usize) {
            if Instant::now() > deadline {
                return Err(io::ErrorKind::TimedOut.into());
            }
            let part = &mut buffer[..COPY_STEP_BYTES.min(self.version.bytes - offset) as usize];
            self.file.read_exact_at(part, offset)?;
            file.write_all_at(part, offset)?;
        }
        if self.condition() == Condition::Changed {
            return Err(io::Error::other("it has been overwritten"));
        }
        let made = status(&file)?;
        let inode = self.is_untouched().then(|| Inode::of(&made));
        Ok(Self { version: Version::of(&made), inode, file, root: None })
    }
}
