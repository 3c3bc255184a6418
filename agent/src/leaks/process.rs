//! A process that may be probed: its allocators, and what `/proc` says of its memory.

use std::fs::File;
use std::os::unix::fs::FileExt as _;
use std::path::Path;

use foldhash::{HashMap, HashSet};
use procfs::process::{self, MMPermissions};

use crate::binary::allocator::{Allocator, Runtime, Site};
use crate::binary::reader::Reader;
use crate::metrics::Metrics;
use crate::sampler::ProcessTree;
use crate::sys::open_regular;
use crate::target::processes_in;

const MAX_MEMBERS: usize = 1024;
const MAX_FILES: usize = 1024;
const READER_BYTES: u64 = 256 << 20;

pub(super) struct Process {
    pub(super) pid: u32,
    pub(super) name: String,
    pub(super) proc: process::Process,
    /// `/proc/PID/mem`, which gives nothing once the program has exited or been replaced.
    pub(super) memory: File,
    /// An address that the program always has.
    code_address: u64,
    pub(super) allocators: Vec<(File, Vec<Site>)>,
    pub(super) runtime: Option<Runtime>,
    /// The file that the runtime is in.
    pub(super) runtime_file: Option<File>,
}

/// What is known of the files that processes map, by device and inode.
pub(super) struct Files {
    reader: Reader,
    known: HashMap<((i32, i32), u64), Allocator>,
}

impl Files {
    pub(super) fn new() -> Self {
        Self {
            reader: Reader::new(Some(READER_BYTES), Metrics::default()),
            known: HashMap::default(),
        }
    }
}

impl Process {
    /// `None` if it has gone, or has no program.
    pub(super) fn open(pid: u32, files: &mut Files) -> Option<Self> {
        let proc = process::Process::new(pid.cast_signed()).ok()?;
        let (memory, stat) = (proc.mem().ok()?, proc.stat().ok()?);
        let (mut allocators, mut runtime, mut seen) = (Vec::new(), None, HashSet::default());
        let mut runtime_file = None;
        let maps = proc.maps().ok()?.into_iter();
        let code = maps.filter(|map| map.inode != 0 && map.perms.contains(MMPermissions::EXECUTE));
        for map in code.filter(|map| seen.insert((map.dev, map.inode))).take(MAX_FILES) {
            let (start, end) = map.address;
            let path = format!("/proc/{pid}/map_files/{start:x}-{end:x}");
            let flags = rustix::fs::OFlags::PATH | rustix::fs::OFlags::CLOEXEC;
            let located = rustix::fs::open(path, flags, rustix::fs::Mode::empty());
            let Some(file) = located.ok().and_then(|it| open_regular(&it).ok()) else { continue };
            let read = || files.reader.allocator(&file).unwrap_or_default();
            let allocator = files.known.entry((map.dev, map.inode)).or_insert_with(read);
            if runtime.is_none() && allocator.runtime.is_some() {
                (runtime, runtime_file) = (allocator.runtime, file.try_clone().ok());
            }
            allocators
                .extend((!allocator.sites.is_empty()).then(|| (file, allocator.sites.clone())));
        }
        let (name, code_address) = (stat.comm, stat.startcode);
        Some(Self { pid, name, proc, memory, code_address, allocators, runtime, runtime_file })
            .filter(Self::is_running)
    }

    pub(super) fn is_node(&self) -> bool {
        matches!(self.runtime, Some(Runtime::Node { .. }))
    }

    /// It is false after an `exec` too.
    pub(super) fn is_running(&self) -> bool {
        self.memory.read_exact_at(&mut [0], self.code_address).is_ok()
    }

    /// Its anonymous memory, with what is swapped out.
    pub(super) fn anonymous_bytes(&self) -> Option<u64> {
        anonymous_bytes(&self.proc)
    }
}

fn anonymous_bytes(proc: &process::Process) -> Option<u64> {
    let status = proc.status().ok()?;
    Some((status.rssanon? + status.vmswap.unwrap_or(0)) << 10)
}

/// The processes of a tree or else of a cgroup, the largest first.
pub(super) fn members(tree: Option<ProcessTree>, cgroup: &Path) -> Vec<u32> {
    let mut pids = match tree {
        Some(tree) => descendants(tree),
        None => processes_in(cgroup).into_iter().flatten().take(MAX_MEMBERS).collect(),
    };
    pids.retain(|&pid| pid != std::process::id());
    let size = |pid: u32| anonymous_bytes(&process::Process::new(pid.cast_signed()).ok()?);
    pids.sort_by_cached_key(|&pid| std::cmp::Reverse(size(pid)));
    pids
}

fn descendants(ProcessTree { root_pid, with_root }: ProcessTree) -> Vec<u32> {
    let mut children = HashMap::<u32, Vec<u32>>::default();
    for stat in process::all_processes().into_iter().flatten().flatten().flat_map(|it| it.stat()) {
        children.entry(stat.ppid.cast_unsigned()).or_default().push(stat.pid.cast_unsigned());
    }
    let (mut found, mut next) = (vec![root_pid], 0);
    while let Some(parent) = found.get(next).filter(|_| next < MAX_MEMBERS) {
        found.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }
    found.split_off((!with_root).into())
}
