//! What discovery tells the sampler: which cgroups to profile, and under which labels.

use std::collections::{BTreeMap, VecDeque};
use std::fs::{DirEntry, File};
use std::io::{self, BufRead as _, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Of the cgroups below a target's, only so many are searched for processes.
const MAX_INNER_CGROUPS: usize = 64;

/// The inode of a cgroup v2 directory, which is how eBPF names a cgroup.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, PartialOrd, Ord)]
pub struct CgroupId(pub u64);

/// A cgroup and all below it, except for deeper cgroups that are targets themselves.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Target {
    /// The cgroup v2 directory, as the agent reaches it.
    pub directory: PathBuf,
    /// The labels of its series, apart from `node` and `source`.
    pub labels: BTreeMap<String, String>,
    /// The runtime's ID for it, or `None` for a part of the host.
    pub container_id: Option<String>,
    /// Set when the kernel is to drop its samples, even if an ancestor is profiled.
    pub excluded: bool,
}

impl Target {
    pub(crate) fn is_profiled_container(&self) -> bool {
        self.container_id.is_some() && !self.excluded
    }

    /// Whether the cgroup is there and has a process. One that cannot be read is taken to have.
    pub(crate) fn is_populated(&self) -> bool {
        match std::fs::read_to_string(self.directory.join("cgroup.events")) {
            Ok(events) => !events.lines().any(|line| line == "populated 0"),
            // The root has no such file.
            Err(_) if self.directory.join("cgroup.procs").exists() => true,
            Err(error) => !matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENODEV)),
        }
    }
}

/// The cgroups directly below one. Cgroups come and go, so what cannot be read is skipped.
pub(crate) fn child_cgroups(directory: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
}

/// The PIDs in a target's cgroup or, if it has none, in those below it. crun keeps a container's
/// processes one level down, and so does a systemd inside one.
pub(crate) fn processes_in(directory: &Path) -> io::Result<impl Iterator<Item = u32> + use<>> {
    let mut own = processes_directly_in(directory)?.peekable();
    let mut pending = VecDeque::from_iter(own.peek().is_none().then(|| directory.to_owned()));
    let cgroups = std::iter::from_fn(move || {
        let directory = pending.pop_front()?;
        pending.extend(child_cgroups(&directory).take(MAX_INNER_CGROUPS).map(|child| child.path()));
        Some(directory)
    });
    let inner = cgroups.skip(1).take(MAX_INNER_CGROUPS);
    Ok(own.chain(inner.filter_map(|inner| processes_directly_in(&inner).ok()).flatten()))
}

pub(crate) fn processes_directly_in(
    directory: &Path,
) -> io::Result<impl Iterator<Item = u32> + use<>> {
    let lines = BufReader::new(File::open(directory.join("cgroup.procs"))?).lines();
    Ok(lines.map_while(|line| line.ok()?.parse().ok()))
}

/// Every target on the node at one moment.
pub type Targets = BTreeMap<CgroupId, Arc<Target>>;

#[cfg(test)]
mod tests {
    use super::*;

    /// A container's processes are found where crun puts them, and the host's root keeps to its own.
    #[test]
    fn empty_cgroup_has_the_processes_below_it() {
        let root = tempfile::tempdir().unwrap();
        for (path, pids) in
            [("", "1\n"), ("crio-a.scope", ""), ("crio-a.scope/container", "7\n8\n")]
        {
            std::fs::create_dir_all(root.path().join(path)).unwrap();
            std::fs::write(root.path().join(path).join("cgroup.procs"), pids).unwrap();
        }
        let found = |path| Vec::from_iter(processes_in(&root.path().join(path)).unwrap());
        assert_eq!((found(""), found("crio-a.scope")), (vec![1], vec![7, 8]));
    }
}
