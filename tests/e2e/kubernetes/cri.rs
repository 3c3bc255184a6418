//! The same pods through CRI, as CRI-O would give them.

use pilotlight_agent::discovery::{Config, Runtime};
use pilotlight_rig::wait_until;
use serde_json::json;

use super::site::Site;
use crate::discovery::Following;

/// Set to `cri`, it has every agent of the test use CRI alone.
const RUNTIME_VARIABLE: &str = "PILOTLIGHT_TEST_RUNTIME";

/// The chart's `agent.runtime`.
pub(super) fn chosen_runtime() -> String {
    std::env::var(RUNTIME_VARIABLE).unwrap_or_default()
}

/// The agent has found the node's socket by itself, and has taken containerd's own API unless told not to.
pub(super) fn assert_runtime_is_the_chosen_one(site: &Site) {
    let through = if chosen_runtime() == "cri" { " through CRI" } else { "" };
    let line = format!("following containerd{through} at /host/run/containerd/containerd.sock");
    let log = site.kubectl("logs daemonset/pilotlight-agent");
    assert!(log.contains(&line) && log.matches("following ").count() == 1, "{log}");
}

/// CRI gives each pod the cgroup, the labels and the opt-out that containerd's own API gives it, and
/// a pod is followed from its start to its end.
pub(super) fn cri_agrees_with_containerd(site: &Site) {
    let [cri, containerd] = [Runtime::Cri, Runtime::Containerd].map(|runtime| {
        let sockets = vec![site.cluster.runtime_socket()];
        Following::start(Config { sockets, runtimes: vec![runtime], ..Config::default() })
    });
    let container = json!({"name": "app", "image": "localhost/pause:1"});
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": "late", "namespace": "secret-lab", "labels": {"team": "lab"}},
        "spec": {"containers": [container], "terminationGracePeriodSeconds": 0},
    });
    site.cluster.apply(&pod.to_string()).unwrap();
    let has_late = || {
        let targets = cri.targets();
        targets.values().any(|target| target.labels["pod"] == "late")
    };
    wait_until("the new pod", || Ok(has_late())).unwrap();

    // An image that was imported has no digest from a registry, so CRI gives its ID instead.
    let comparable = |following: &Following| {
        let targets = following.targets().into_iter().map(|(cgroup, target)| {
            let mut target = std::sync::Arc::unwrap_or_clone(target);
            assert!(target.labels.remove("image_digest").unwrap().starts_with("sha256:"));
            (cgroup, target)
        });
        Vec::from_iter(targets)
    };
    if wait_until("both to agree", || Ok(comparable(&cri) == comparable(&containerd))).is_err() {
        assert_eq!(comparable(&cri), comparable(&containerd));
    }
    assert!(cri.targets().values().any(|target| target.excluded), "no pod has opted out");
    site.kubectl("-n secret-lab delete pod late");
    wait_until("the pod to go", || Ok(!has_late())).unwrap();
}
