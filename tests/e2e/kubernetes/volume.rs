//! A pod that runs from a volume, and is deleted.

use std::time::Instant;

use pilotlight_rig::{LoopVolume, wait_until};
use serde_json::json;

use super::site::{FREQUENCY, Site};
use crate::recorded::{Recorded, spinner};
use crate::volumes::RELEASE_DEADLINE;

const PATH: &str = "/var/lib/volumes/loop";
const POD: &str = r#"pod="from-volume""#;

/// The file system is gone from the kernel soon after the pod, whose samples all have their names.
pub(super) fn deleted_pod_frees_its_volume(site: &Site) {
    let volume = LoopVolume::with_program(&spinner("a")).unwrap();
    site.run(&format!("mkdir -p {PATH}"));
    site.run(&format!("mount {} {PATH}", volume.device().display()));
    let container = json!({
        "name": "job", "image": "localhost/split:1", "command": ["/data/app", "spin", "600"],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        "resources": {"requests": {"cpu": "10m"}},
    });
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "from-volume", "namespace": "shop"},
        "spec": {
            "containers": [container], "terminationGracePeriodSeconds": 1,
            "volumes": [{"name": "data", "hostPath": {"path": PATH}}],
        },
    });
    site.cluster.apply(&pod.to_string()).unwrap();
    site.wait_for_samples(POD, FREQUENCY);

    // With the node's own mount gone, the file system lasts as long as its last user.
    site.run(&format!("umount {PATH}"));
    assert!(volume.is_live().unwrap());
    let id = site.kubectl(
        "-n shop get pod from-volume -o jsonpath={.status.containerStatuses[0].containerID}",
    );
    let tasks = site.run("ctr -n k8s.io tasks list");
    let task = tasks.lines().find(|line| line.starts_with(id.trim_start_matches("containerd://")));
    let program = format!("/proc/{}/exe", task.unwrap().split_whitespace().nth(1).unwrap());
    site.kubectl("-n shop delete pod from-volume --wait=false");
    wait_until("the container to end", || Ok(std::fs::read_link(&program).is_err())).unwrap();
    let ended = Instant::now();
    wait_until("the file system to go", || Ok(!volume.is_live()?)).unwrap();
    eprintln!("the file system went {:.2?} after the container", ended.elapsed());
    assert!(ended.elapsed() < RELEASE_DEADLINE);

    site.agent().wait_for_intervals();
    let stacks = Recorded::parse(&site.query(POD, "folded")).of_process("app");
    stacks.assert_mostly(0.9, ";main;spin_a;");
    assert_eq!(stacks.with("[app+0x").total(), 0, "{stacks:?}");
}
