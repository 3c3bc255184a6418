//! What discovery tells the sampler: which cgroups to profile, and under which labels.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead as _, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Arc;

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
    /// The containerd ID, or `None` for a part of the host.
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

/// The PIDs that are directly in the cgroup at `directory`.
pub(crate) fn processes_in(directory: &Path) -> io::Result<impl Iterator<Item = u32> + use<>> {
    let lines = BufReader::new(File::open(directory.join("cgroup.procs"))?).lines();
    Ok(lines.map_while(|line| line.ok()?.parse().ok()))
}

/// Every target on the node at one moment.
pub type Targets = BTreeMap<CgroupId, Arc<Target>>;
