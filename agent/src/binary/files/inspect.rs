//! Worker threads that list a process's mappings and open its files. Either can block for as long
//! as a container's file system or memory lock likes, so the sampler's thread does neither.

use std::cell::OnceCell;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt as _;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustix::fs::{Mode, OFlags};

use super::OpenFile;
use super::identity::{self, Identities};
use super::listing::list;
use crate::binary::{CodeRange, Generation};
use crate::sys::{Error, Mailbox, memory_file, monotonic_nanos, start_workers};
use crate::target::{CgroupId, processes_in};

/// A request to list one process's mappings, to open some of its files, or both.
#[derive(Debug)]
pub(crate) struct Inspection {
    pub(crate) generation: Generation,
    pub(crate) cgroup: CgroupId,
    pub(crate) cgroup_directory: Option<PathBuf>,
    /// The thread that was sampled. The main thread may have exited and left nothing in /proc.
    pub(crate) thread: u32,
    /// Processes that are likely to have the same root directory.
    pub(crate) relatives: [u32; 2],
    pub(crate) list: bool,
    pub(crate) files: Vec<FileRequest>,
}

/// A mapping whose file is to be opened.
#[derive(Clone, Debug)]
pub(crate) struct FileRequest {
    pub(crate) range: CodeRange,
    /// When it was mapped or, if that was not seen, listed.
    pub(crate) seen_nanos: u64,
    /// The file, if the agent has made it itself.
    pub(crate) image: Option<Arc<OwnedFd>>,
}

#[derive(Debug)]
pub(crate) struct Inspected {
    pub(crate) generation: Generation,
    pub(crate) cgroup: CgroupId,
    /// When the listing was done, and what it held.
    pub(crate) listing: Option<(u64, Vec<CodeRange>)>,
    /// In the order in which they were asked for.
    pub(crate) files: Vec<Option<Arc<OpenFile>>>,
}

pub(crate) struct Inspectors(flume::Sender<Inspection>);

impl Inspectors {
    pub(crate) fn start(mailbox: Mailbox<Inspected>) -> Result<Self, Error> {
        let identities = Identities::default();
        let vdso = copy_vdso().ok();
        let inspect = move |job: Inspection| {
            let (root, listing) = (OnceCell::new(), OnceCell::new());
            let visit =
                Visit { job: &job, identities: &identities, vdso: vdso.as_ref(), root, listing };
            mailbox.post(visit.run());
        };
        start_workers("inspector", inspect).map(Self)
    }

    /// The queue has room for one inspection of every cgroup, and no cgroup has two.
    pub(crate) fn ask(&self, inspection: Inspection) {
        let _ = self.0.try_send(inspection);
    }
}

/// One inspection on its worker, with what it looks up at most once.
struct Visit<'a> {
    job: &'a Inspection,
    identities: &'a Identities,
    vdso: Option<&'a OwnedFd>,
    root: OnceCell<Option<Arc<OwnedFd>>>,
    listing: OnceCell<Vec<CodeRange>>,
}

impl Visit<'_> {
    fn run(self) -> Inspected {
        let Inspection { generation, cgroup, list, ref files, .. } = *self.job;
        let listing =
            list.then(|| self.listing().to_vec()).map(|ranges| (monotonic_nanos(), ranges));
        let files = files.iter().map(|wanted| self.open(wanted)).collect();
        Inspected { generation, cgroup, listing, files }
    }

    fn open(&self, wanted: &FileRequest) -> Option<Arc<OpenFile>> {
        let range = &wanted.range;
        let cgroup = self.job.cgroup;
        if let Some(image) = &wanted.image {
            return self.identities.identify(image, &range.path, None, cgroup).ok();
        }
        if range.is_vdso() {
            return self.identities.identify(self.vdso?, &range.path, None, cgroup).ok();
        }
        let located = self.by_mapping(range).or_else(|| self.by_path(wanted)).or_else(|| {
            // The mapping may have been split since perf reported it.
            let is_part = |part: &&CodeRange| {
                part.inode == range.inode && part.start < range.end && range.start < part.end
            };
            self.by_mapping(self.listing().iter().find(is_part)?)
        });
        let path = range.original_path();
        let file = located.ok_or(io::ErrorKind::NotFound.into());
        let file =
            file.and_then(|located| self.identities.identify(&located, path, self.root(), cgroup));
        file.inspect_err(|error| tracing::debug!("cannot open {path:?}: {error}")).ok()
    }

    /// The mapped file itself, even if it has been deleted or replaced.
    fn by_mapping(&self, range: &CodeRange) -> Option<OwnedFd> {
        let link = format!("/proc/{}/map_files/{:x}-{:x}", self.job.thread, range.start, range.end);
        let located = locate(&link)?;
        same_inode(identity::status(&located).ok()?.stx_ino, range).then_some(located)
    }

    /// For a process that has exited: the file at its path, if that has been there all along.
    fn by_path(&self, wanted: &FileRequest) -> Option<OwnedFd> {
        let located = crate::sys::locate_in(self.root()?, &wanted.range.path).ok()?;
        let status = identity::status(&located).ok()?;
        let changed =
            Duration::new(status.stx_ctime.tv_sec.try_into().ok()?, status.stx_ctime.tv_nsec);
        let age = Duration::from_nanos(monotonic_nanos().saturating_sub(wanted.seen_nanos));
        let is_older = SystemTime::UNIX_EPOCH.checked_add(changed)? <= SystemTime::now() - age;
        (is_older && same_inode(status.stx_ino, &wanted.range)).then_some(located)
    }

    fn root(&self) -> Option<&Arc<OwnedFd>> {
        let of = |pid: u32| locate(&format!("/proc/{pid}/root"));
        let of_neighbour =
            || processes_in(self.job.cgroup_directory.as_ref()?).ok()?.take(4).find_map(of);
        let find = || of(self.job.thread).or_else(|| self.job.relatives.into_iter().find_map(of));
        self.root.get_or_init(|| find().or_else(of_neighbour).map(Arc::new)).as_ref()
    }

    fn listing(&self) -> &[CodeRange] {
        self.listing.get_or_init(|| list(&self.job.thread.to_string()).unwrap_or_default())
    }
}

/// Devices are not compared: on overlayfs and btrfs, mappings and `stat` report different ones.
/// overlayfs may also keep a layer's number in the high bits of an inode's.
fn same_inode(number: u64, range: &CodeRange) -> bool {
    number as u32 == range.inode as u32
}

fn locate(link: &str) -> Option<OwnedFd> {
    rustix::fs::open(link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()
}

/// Every 64-bit process has the same vDSO, so the agent's own serves them all, as a file.
fn copy_vdso() -> io::Result<OwnedFd> {
    let range =
        list("self")?.into_iter().find(CodeRange::is_vdso).ok_or(io::ErrorKind::NotFound)?;
    let mut image = vec![0; (range.end - range.start) as usize];
    File::open("/proc/self/mem")?.read_exact_at(&mut image, range.start)?;
    Ok(memory_file("vdso", &image)?.into())
}
