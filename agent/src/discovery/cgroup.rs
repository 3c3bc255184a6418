//! Turns the paths in `/proc/PID/cgroup` into directories of the mounted cgroup v2 hierarchy.
//!
//! Those paths are relative to the reader's cgroup namespace, whose root may lie below the mount's
//! (in a pod) or above it (on a node that is itself a container). The agent knows its own cgroup
//! both as a path and as a directory, and finds any other by the way from its own to that one.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::Error;
use crate::target::{CgroupId, child_cgroups, processes_directly_in};

const CGROUP2_SUPER_MAGIC: u64 = 0x6367_7270;

/// Finds the cgroup v2 hierarchy under `root`, on a v2 or a hybrid host.
pub fn find_hierarchy(root: &Path) -> Result<PathBuf, Error> {
    let is_v2 = |path: &PathBuf| {
        rustix::fs::statfs(path).is_ok_and(|stat| stat.f_type as u64 == CGROUP2_SUPER_MAGIC)
    };
    [root.to_owned(), root.join("unified")]
        .into_iter()
        .find(is_v2)
        .ok_or_else(|| Error::NoHierarchy { root: root.to_owned() })
}

#[derive(Debug)]
pub(super) struct Hierarchy {
    pub(super) mount: PathBuf,
    /// The agent's cgroup as `/proc/self/cgroup` gives it.
    own_path: String,
    /// The same cgroup, relative to the mount.
    own_directory: PathBuf,
}

impl Hierarchy {
    pub(super) fn open(root: &Path) -> Result<Self, Error> {
        let mount = find_hierarchy(root)?;
        let outside = || Error::OutsideHierarchy { mount: mount.clone() };
        let own_path = path_of("self").ok_or_else(outside)?;
        let own_directory =
            find_process(&mount, &own_path, std::process::id()).ok_or_else(outside)?;
        Ok(Self { mount, own_path, own_directory })
    }

    /// The directory of the agent's own cgroup.
    pub(super) fn own(&self) -> PathBuf {
        self.mount.join(&self.own_directory)
    }

    /// The directory, relative to the mount, of a path from `/proc/PID/cgroup`.
    pub(super) fn resolve(&self, path: &str) -> Option<PathBuf> {
        let (own, other) = (components(&self.own_path), components(path));
        let shared = own.iter().zip(&other).take_while(|(a, b)| a == b).count();
        if own[shared..].contains(&"..") {
            return None;
        }
        let mut directory = self.own_directory.clone();
        let ups = std::iter::repeat_n("..", own.len() - shared);
        for step in ups.chain(other[shared..].iter().copied()) {
            match step {
                ".." => directory.pop().then_some(())?,
                name => directory.push(name),
            }
        }
        Some(directory)
    }
}

/// A process's cgroup v2 path, or `None` if it has gone.
pub(super) fn path_of(pid: impl std::fmt::Display) -> Option<String> {
    let text = fs::read(format!("/proc/{pid}/cgroup")).ok()?;
    v2_path(&String::from_utf8_lossy(&text)).map(str::to_owned)
}

pub(super) fn id_of(directory: &Path) -> Option<CgroupId> {
    fs::metadata(directory).ok().map(|metadata| CgroupId(metadata.ino()))
}

fn v2_path(proc_cgroup: &str) -> Option<&str> {
    proc_cgroup.lines().find_map(|line| line.strip_prefix("0::"))
}

fn components(path: &str) -> Vec<&str> {
    path.split('/').filter(|name| !name.is_empty()).collect()
}

/// The directory, relative to the mount, that holds a process. It is at `path` unless a cgroup
/// namespace is in the way.
fn find_process(mount: &Path, path: &str, pid: u32) -> Option<PathBuf> {
    let holds_it = |directory: &Path| {
        processes_directly_in(&mount.join(directory))
            .is_ok_and(|mut pids| pids.any(|member| member == pid))
    };
    let likely: PathBuf = components(path).into_iter().filter(|name| *name != "..").collect();
    if holds_it(&likely) {
        return Some(likely);
    }
    let mut pending = vec![PathBuf::new()];
    while let Some(directory) = pending.pop() {
        if holds_it(&directory) {
            return Some(directory);
        }
        let children = child_cgroups(&mount.join(&directory));
        pending.extend(children.map(|child| directory.join(child.file_name())));
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(own_path: &str, own_directory: &str, path: &str) -> Option<String> {
        let hierarchy = Hierarchy {
            mount: PathBuf::new(),
            own_path: own_path.into(),
            own_directory: own_directory.into(),
        };
        hierarchy.resolve(path).map(|directory| directory.display().to_string())
    }

    /// A hybrid host lists its v1 controllers too, and a path may hold colons.
    #[test]
    fn only_the_v2_line_is_read() {
        let hybrid = "10:cpu,cpuacct:/a\n1:name=systemd:/b\n0::/c.slice:cri-containerd:d\n";
        assert_eq!(v2_path(hybrid), Some("/c.slice:cri-containerd:d"));
        assert_eq!(v2_path("10:cpu,cpuacct:/a\n"), None);
    }

    /// With no namespace in the way, a path is its own directory.
    #[test]
    fn host_paths_are_directories() {
        let own = "system.slice/agent.service";
        let resolve = |path| resolve(&format!("/{own}"), own, path).unwrap();
        assert_eq!(resolve("/kubepods/pod1/c"), "kubepods/pod1/c");
        assert_eq!(resolve("/system.slice/b.scope"), "system.slice/b.scope");
        assert_eq!(resolve("/"), "");
    }

    /// In a pod's private cgroup namespace, paths climb out of the agent's own cgroup.
    #[test]
    fn private_namespace_paths_start_from_the_agent() {
        let resolve = |path| resolve("/", "kubepods/burstable/pod1/agent", path);
        assert_eq!(resolve("/").unwrap(), "kubepods/burstable/pod1/agent");
        assert_eq!(resolve("/../sidecar").unwrap(), "kubepods/burstable/pod1/sidecar");
        assert_eq!(resolve("/../../../pod2/c").unwrap(), "kubepods/pod2/c");
        assert_eq!(resolve("/../../../../../elsewhere"), None);
    }

    /// A node that is a container may have only its own part of the hierarchy mounted.
    #[test]
    fn mount_may_be_a_subtree() {
        let resolve = |path| resolve("/docker/node/kubelet/a", "kubelet/a", path);
        assert_eq!(resolve("/docker/node/kubelet/b").unwrap(), "kubelet/b");
        assert_eq!(resolve("/docker/other-node/kubelet/b"), None);
    }

    /// The agent finds its own directory by its PID when its path says only `/`.
    #[test]
    fn own_directory_is_found_by_pid() {
        let mount = tempfile::tempdir().unwrap();
        for (directory, members) in [("", "1\n420\n"), ("pods/a", "4\n"), ("pods/b", "7\n42\n")] {
            fs::create_dir_all(mount.path().join(directory)).unwrap();
            fs::write(mount.path().join(directory).join("cgroup.procs"), members).unwrap();
        }
        assert_eq!(find_process(mount.path(), "/", 42), Some("pods/b".into()));
        assert_eq!(find_process(mount.path(), "/", 43), None);
    }
}
