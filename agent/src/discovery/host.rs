//! Divides what runs outside containers by systemd unit.

use std::collections::BTreeMap;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::cgroup;
use crate::target::{CgroupId, Target, Targets, child_cgroups};

/// The `unit` of whatever is in no service or scope: kernel threads, or a host without systemd.
const CATCH_ALL: &str = "host";
/// Units beyond these limits count under [`CATCH_ALL`].
const MAX_UNITS: usize = 1024;
const MAX_DEPTH: usize = 6;

/// Lists the root, each unit and, as excluded, the pods' subtree. It reads only the directories
/// above those and above the containers, which are a few dozen on a Kubernetes node.
pub(super) fn scan(mount: &Path, is_container: impl Fn(CgroupId) -> bool) -> Targets {
    let mut targets = Targets::new();
    targets.extend(cgroup::id_of(mount).map(|id| (id, unit(mount.to_owned(), CATCH_ALL))));
    let mut pending = vec![(mount.to_owned(), 1)];
    while let Some((directory, depth)) = pending.pop() {
        for child in child_cgroups(&directory) {
            let id = CgroupId(child.ino());
            let name = child.file_name();
            let name = name.to_string_lossy();
            // Each container of CRI-O's and Podman's has a monitor, whose scope is named after its ID.
            if is_container(id) || name.contains("-conmon-") {
                continue;
            } else if name == "kubepods" || name.ends_with("kubepods.slice") {
                targets.insert(id, excluded(child.path(), None));
            } else if name.ends_with(".service") || name.ends_with(".scope") {
                if targets.len() < MAX_UNITS {
                    targets.insert(id, unit(child.path(), &name));
                }
            } else if depth < MAX_DEPTH {
                pending.push((child.path(), depth + 1));
            }
        }
    }
    targets
}

pub(super) fn excluded(directory: PathBuf, container_id: Option<String>) -> Arc<Target> {
    Arc::new(Target { directory, labels: BTreeMap::new(), container_id, excluded: true })
}

fn unit(directory: PathBuf, name: &str) -> Arc<Target> {
    let labels = BTreeMap::from([("unit".to_owned(), name.to_owned())]);
    Arc::new(Target { directory, labels, container_id: None, excluded: false })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Services and scopes are units, pods are excluded, and nothing inside either is listed.
    #[test]
    fn host_is_divided_by_unit_without_the_pods() {
        let mount = tempfile::tempdir().unwrap();
        for directory in [
            "init.scope",
            "system.slice/kubelet.service/child.scope",
            "system.slice/docker-1.scope",
            "machine.slice/libpod-conmon-4.scope",
            "kubepods.slice/kubepods-pod1.slice/cri-containerd-2.scope",
            "kubelet.slice/kubelet-kubepods.slice",
            "node/kubepods/pod1/3",
        ] {
            std::fs::create_dir_all(mount.path().join(directory)).unwrap();
        }
        let container = cgroup::id_of(&mount.path().join("system.slice/docker-1.scope"));
        let targets = scan(mount.path(), |id| Some(id) == container);
        let mut found: Vec<_> = targets
            .values()
            .map(|target| {
                let path = target.directory.strip_prefix(mount.path()).unwrap().to_str().unwrap();
                (path, target.labels.get("unit").map(String::as_str), target.excluded)
            })
            .collect();
        found.sort();
        let expected = [
            ("", Some("host"), false),
            ("init.scope", Some("init.scope"), false),
            ("kubelet.slice/kubelet-kubepods.slice", None, true),
            ("kubepods.slice", None, true),
            ("node/kubepods", None, true),
            ("system.slice/kubelet.service", Some("kubelet.service"), false),
        ];
        assert_eq!(found, expected);
    }
}
