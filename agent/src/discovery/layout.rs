//! Tells which cgroup is a container's, from the one that its first process is in.

use std::path::Path;

/// Where a container's cgroup is. Paths are relative to the hierarchy's mount.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Layout<'a> {
    /// A cgroup named after the container. The process may be in a child of it.
    Known(&'a Path),
    /// A cgroup with some other name, taken as it is.
    Unknown(&'a Path),
    /// The root, or a cgroup that holds the shim: profiling it would pull other processes in.
    Shared,
}

pub(super) fn classify<'a>(
    process: &'a Path,
    container_id: &str,
    shim: Option<&Path>,
) -> Layout<'a> {
    let named = process.ancestors().find(|ancestor| {
        ancestor.file_name().and_then(|name| name.to_str()).is_some_and(|n| names(n, container_id))
    });
    match named {
        Some(directory) => Layout::Known(directory),
        None if process == Path::new("") => Layout::Shared,
        None if shim.is_some_and(|shim| shim.starts_with(process)) => Layout::Shared,
        None => Layout::Unknown(process),
    }
}

/// Whether a cgroup's name is a runtime's spelling of the ID, and not one that only contains it.
fn names(name: &str, id: &str) -> bool {
    if let Some(prefix) = name.strip_suffix(".scope").and_then(|unit| unit.strip_suffix(id)) {
        return prefix.ends_with('-') && !prefix.ends_with("conmon-");
    }
    let is_prefix = |prefix| ["", "crio-", "libpod-", "libpod-payload-"].contains(&prefix);
    name.strip_suffix(id).is_some_and(|prefix| is_prefix(prefix) || prefix.ends_with(':'))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "3b1f0c9e5a7d4e62b8c1d0f9a6e3b2c4d5e6f708192a3b4c5d6e7f8091a2b3c4";

    /// Each driver's and runtime's layout is cut at the container, also from a child cgroup.
    #[test]
    fn every_known_layout_is_cut_at_the_container() {
        let slice = "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod1_2.slice";
        let kind = "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-pod1_2.slice";
        for container in [
            format!("{slice}/cri-containerd-{ID}.scope"),
            format!("{slice}/crio-{ID}.scope"),
            format!("{slice}/docker-{ID}.scope"),
            format!("kubepods.slice/kubepods-pod1_2.slice/cri-containerd-{ID}.scope"),
            format!("system.slice/docker-{ID}.scope"),
            format!("kubepods/besteffort/pod1-2/{ID}"),
            format!("kubepods/pod1-2/{ID}"),
            format!("kubepods/burstable/pod1-2/crio-{ID}"),
            format!("docker/{ID}"),
            format!("machine.slice/libpod-{ID}.scope"),
            format!("libpod_parent/libpod-{ID}"),
            format!("system.slice/web.service/libpod-payload-{ID}"),
            format!("system.slice/containerd.service/kubepods-pod1_2.slice:cri-containerd:{ID}"),
            format!("system.slice/k3s.service/kubepods-pod1_2.slice:cri-containerd:{ID}"),
            format!("{kind}/cri-containerd-{ID}.scope"),
            format!("docker/{}/kubelet/kubepods/pod1-2/{ID}", "f".repeat(64)),
        ] {
            for child in ["", "/container", "/init.scope", "/system.slice/web.service"] {
                let process = format!("{container}{child}");
                let layout = classify(Path::new(&process), ID, Some(Path::new("system.slice")));
                assert_eq!(layout, Layout::Known(Path::new(&container)), "{process}");
            }
        }
    }

    /// A short ID that is part of an ancestor's name, or CRI-O's monitor, is not the container.
    #[test]
    fn a_name_that_contains_the_id_is_not_the_container() {
        for process in ["my-web/a", "webs/a", "cobweb.scope/a", "crio-conmon-web.scope/a"] {
            let process = Path::new(process);
            assert_eq!(classify(process, "web", None), Layout::Unknown(process));
        }
    }

    /// An unknown layout keeps its samples, unless other processes would come with it.
    #[test]
    fn unknown_layout_is_kept_unless_shared() {
        let shim = Some(Path::new("system.slice/containerd.service"));
        let classify = |process| classify(Path::new(process), ID, shim);
        assert_eq!(classify("jobs/7"), Layout::Unknown(Path::new("jobs/7")));
        assert_eq!(classify(""), Layout::Shared);
        assert_eq!(classify("system.slice"), Layout::Shared);
        assert_eq!(classify("system.slice/containerd.service"), Layout::Shared);
    }
}
