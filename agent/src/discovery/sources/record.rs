//! A container, in the same terms for every runtime.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::discovery::Pod;

/// One run of a container.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Task {
    /// The containerd namespace. Other runtimes have none.
    pub(crate) namespace: String,
    pub(crate) container_id: String,
    /// Its first process. It is 0 for a sandbox that has none, as is usual under CRI-O.
    pub(crate) pid: u32,
}

impl Task {
    pub(super) fn new(container_id: String, pid: u32) -> Self {
        Self { namespace: String::new(), container_id, pid }
    }

    /// Whether it is containerd's view of one of Docker's containers. With `userns-remap`, the
    /// namespace's name has user and group IDs after it.
    pub(crate) fn is_dockers(&self) -> bool {
        self.namespace == "moby" || self.namespace.starts_with("moby-")
    }
}

/// The running containers of one runtime.
pub(crate) type Containers = BTreeMap<Task, Arc<Record>>;

/// What its runtime knows of a container.
#[derive(Clone, Debug, Default)]
pub(crate) struct Record {
    pub(crate) id: String,
    /// Its names where it is in no pod. `workload` may be empty.
    pub(crate) namespace: String,
    pub(crate) workload: String,
    pub(crate) name: String,
    /// The runtime's name for the image, which may be any of its tags.
    pub(crate) image: String,
    /// The image as its pod spells it, if the runtime keeps that.
    pub(crate) requested_image: Option<String>,
    /// Empty if it is not known.
    pub(crate) image_digest: String,
    /// Its own, and its image's.
    pub(crate) labels: BTreeMap<String, String>,
    /// Under containerd, the cgroup of its first process when it was found.
    pub(crate) cgroup_path: Option<String>,
    pub(crate) is_sandbox: bool,
    /// The pod's annotations, if it is a sandbox.
    pub(crate) annotations: BTreeMap<String, String>,
}

impl Record {
    pub(crate) fn pod_uid(&self) -> Option<&str> {
        self.label("io.kubernetes.pod.uid")
    }

    pub(crate) fn label(&self, name: &str) -> Option<&str> {
        self.labels.get(name).map(String::as_str)
    }

    /// The pod of a sandbox, which is the only container that has the pod's own labels.
    pub(crate) fn to_pod(&self) -> Pod {
        Pod::from_sandbox(self.labels.clone(), self.annotations.clone())
    }
}

/// Leaves only the labels that describe an image. Its author chooses them, so no other may pass for
/// one of the kubelet's.
pub(super) fn oci_labels(mut labels: BTreeMap<String, String>) -> BTreeMap<String, String> {
    labels.retain(|name, _| name.starts_with("org.opencontainers.image."));
    labels
}

/// The digest in a reference such as `docker-pullable://web@sha256:…`, or in an image's ID.
pub(super) fn digest_in(reference: &str) -> String {
    let last = reference.rsplit(['@', '/']).next().unwrap_or_default();
    match last {
        _ if is_id(last) => format!("sha256:{last}"),
        _ if reference.contains('@') || last.starts_with("sha256:") => last.into(),
        _ => String::new(),
    }
}

/// Whether it has the form of a container's or an image's ID.
pub(super) fn is_id(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// containerd, CRI-O and cri-dockerd each spell an image's digest and its ID in their own way.
    #[test]
    fn digest_is_found_in_each_spelling() {
        let hex = "1d".repeat(32);
        for start in [
            "registry:5000/shop/web@sha256:",
            "docker-pullable://web@sha256:",
            "docker://sha256:",
            "sha256:",
            "",
        ] {
            assert_eq!(digest_in(&format!("{start}{hex}")), format!("sha256:{hex}"));
        }
        assert_eq!([digest_in("shop/web:2"), digest_in("")], ["", ""]);
    }
}
