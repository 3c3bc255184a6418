//! Finds the OOM kills that no runtime reports, as CRI and Podman do not.
//!
//! A cgroup counts its kills, so it is read each second. But one whose first process is killed may
//! be removed sooner. For that, the kernel's own word on each victim comes with the interval.

use std::collections::BTreeMap;
use std::os::unix::fs::{DirEntryExt as _, MetadataExt as _};
use std::path::PathBuf;
use std::time::Duration;

use tokio::time::Instant;

use crate::discovery::Listed;
use crate::target::{CgroupId, child_cgroups};
use crate::usage::Cgroups;

const TICK: Duration = Duration::from_secs(1);

#[derive(Debug)]
struct Counter {
    directory: PathBuf,
    /// The cgroups directly below the container's. crun keeps its processes in one.
    inner: Vec<CgroupId>,
    /// The kills that are known.
    kills: u64,
    has_gone: bool,
}

/// The `oom_kill` counters of the containers whose runtimes report no kills.
#[derive(Debug)]
pub(super) struct KillCounters {
    cgroups: Cgroups,
    counters: BTreeMap<CgroupId, Counter>,
    next_reading: Instant,
}

impl KillCounters {
    pub(super) fn new(cgroups: Cgroups) -> Self {
        Self { cgroups, counters: BTreeMap::new(), next_reading: Instant::now() }
    }

    pub(super) fn add(&mut self, listed: &Listed) {
        if !listed.runtime_reports_kills && listed.exclusion.is_none() {
            self.add_cgroup(listed.cgroup, listed.target.directory.clone());
        }
    }

    fn add_cgroup(&mut self, cgroup: CgroupId, directory: PathBuf) {
        self.counters.entry(cgroup).or_insert_with(|| Counter {
            inner: child_cgroups(&directory).take(4).map(|entry| CgroupId(entry.ino())).collect(),
            kills: self.cgroups.oom_kills(&directory).unwrap_or(0),
            has_gone: false,
            directory,
        });
    }

    pub(super) fn retain(&mut self, is_known: impl Fn(&CgroupId) -> bool) {
        self.counters.retain(|cgroup, _| is_known(cgroup));
    }

    /// When [`Self::read`] is due, if any container needs it.
    pub(super) fn next_reading(&self) -> Option<Instant> {
        self.counters.values().any(|counter| !counter.has_gone).then_some(self.next_reading)
    }

    /// The containers that have had a kill since they were last read.
    pub(super) fn read(&mut self) -> Vec<CgroupId> {
        self.next_reading = Instant::now() + TICK;
        let counters = self.counters.iter_mut();
        let killed = counters.filter_map(|(&cgroup, counter)| {
            counter.has_risen(cgroup, &self.cgroups)?.then_some(cgroup)
        });
        killed.collect()
    }

    /// The container of a kill that the kernel has tied to `cgroup`, unless it is known already.
    ///
    /// When a whole node is short of memory, that may be the cgroup of a process that asked for more,
    /// and not the victim's. A counter that can still be read settles it.
    pub(super) fn confirm(&mut self, cgroup: CgroupId) -> Option<CgroupId> {
        let mut counters = self.counters.iter_mut();
        let (&own, counter) =
            counters.find(|(own, counter)| **own == cgroup || counter.inner.contains(&cgroup))?;
        counter.has_risen(own, &self.cgroups).unwrap_or(true).then_some(own)
    }
}

impl Counter {
    /// `None` if it cannot be read. A container that is restarted has a new cgroup at the same path.
    fn has_risen(&mut self, cgroup: CgroupId, cgroups: &Cgroups) -> Option<bool> {
        let is_there = || self.directory.metadata().is_ok_and(|found| found.ino() == cgroup.0);
        self.has_gone = self.has_gone || !is_there();
        let kills = (!self.has_gone).then(|| cgroups.oom_kills(&self.directory))??;
        Some(kills > std::mem::replace(&mut self.kills, kills))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// A kill counts once and an earlier one never. The kernel is believed once the cgroup has gone.
    #[test]
    fn counter_goes_before_the_kernels_word() {
        let root = tempfile::tempdir().unwrap();
        let (scope, inner) = (root.path().join("a.scope"), root.path().join("a.scope/container"));
        fs::create_dir_all(&inner).unwrap();
        let set = |kills| fs::write(scope.join("memory.events"), format!("oom_kill {kills}"));
        let [own, inner] = [&scope, &inner].map(|path| CgroupId(path.metadata().unwrap().ino()));
        let mut unreported = KillCounters::new(Cgroups(root.path().into()));
        set(3).unwrap();
        unreported.add_cgroup(own, scope.clone());
        assert_eq!((unreported.read(), unreported.confirm(inner)), (vec![], None));
        set(4).unwrap();
        assert_eq!((unreported.read(), unreported.confirm(inner)), (vec![own], None));
        fs::remove_dir_all(&scope).unwrap();
        assert_eq!((unreported.read(), unreported.confirm(inner)), (vec![], Some(own)));
        assert_eq!(unreported.next_reading(), None);
    }
}
