//! Names a pod's workload from its owner or else, to the same effect, from its name and labels.

use super::{Owner, Pod};

/// A generated name is its controller's prefix, cut to this length, and five random characters.
const MAX_PREFIX: usize = 58;
const RANDOM_SUFFIX: usize = 5;

/// A CronJob's Jobs end in their scheduled time, in minutes since 1970. This range is the years
/// 2017 to 2160, and leaves out dates such as 20250131.
const SCHEDULED_MINUTES: std::ops::Range<u64> = 25_000_000..100_000_000;

/// The Deployment, StatefulSet, DaemonSet, Job, CronJob or other controller of the pod that is
/// called `pod`, or else the pod itself.
pub(super) fn workload<'a>(pod: &'a str, known: &'a Pod) -> &'a str {
    let label = |name: &str| known.labels.get(name).map(String::as_str);
    let hash = label("pod-template-hash").or(label("rollouts-pod-template-hash"));
    // A static pod is owned by its node.
    let owner = if let Some(owner) = known.owner.as_ref().filter(|owner| owner.kind != "Node") {
        Some(above(owner, hash))
    } else if let Some(job) = label("batch.kubernetes.io/job-name").or(label("job-name")) {
        Some(cron_job_of(job).unwrap_or(job))
    } else if let Some(hash) = hash {
        generated_from(pod, &format!("-{hash}-"))
    } else if label("statefulset.kubernetes.io/pod-name").is_some() {
        numbered(pod).map(|(name, _)| name)
    } else if label("pod-template-generation").or(label("controller-revision-hash")).is_some() {
        generated_from(pod, "-")
    } else if label("tier") == Some("control-plane") {
        // The control plane's static pods are named after their component and their node.
        label("component").filter(|component| pod.starts_with(component))
    } else {
        None
    };
    owner.filter(|owner| !owner.is_empty()).unwrap_or(pod)
}

/// The controller above a pod's owner. Its name is in the owner's, which saves the right to read
/// ReplicaSets and Jobs.
fn above<'a>(owner: &'a Owner, hash: Option<&str>) -> &'a str {
    let controller = match owner.kind.as_str() {
        "ReplicaSet" => hash.and_then(|hash| owner.name.strip_suffix(hash)?.strip_suffix('-')),
        "Job" => cron_job_of(&owner.name),
        _ => None,
    };
    controller.unwrap_or(&owner.name)
}

fn cron_job_of(job: &str) -> Option<&str> {
    numbered(job).filter(|(_, number)| SCHEDULED_MINUTES.contains(number)).map(|(name, _)| name)
}

fn numbered(name: &str) -> Option<(&str, u64)> {
    let (name, number) = name.rsplit_once('-')?;
    Some((name, number.parse().ok()?))
}

/// The owner's name in a pod name that was generated from it and `joint`.
fn generated_from<'a>(pod: &'a str, joint: &str) -> Option<&'a str> {
    let prefix = pod.get(..pod.len().checked_sub(RANDOM_SUFFIX)?)?;
    if prefix.len() < MAX_PREFIX {
        return prefix.strip_suffix(joint);
    }
    (0..=joint.len()).rev().find_map(|kept| prefix.strip_suffix(joint.get(..kept)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(pod: &str, labels: &[(&str, &str)]) -> String {
        let labels = labels.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        workload(pod, &Pod { labels, ..Pod::default() }).to_owned()
    }

    /// An owner names the workload in full, whatever the pod is called.
    #[test]
    fn owner_names_the_workload() {
        let long = "a".repeat(70);
        for (kind, name, expected) in [
            ("ReplicaSet", format!("{long}-7d4b9c8f6").as_str(), long.as_str()),
            ("ReplicaSet", "by-hand", "by-hand"),
            ("StatefulSet", "db-2", "db-2"),
            ("Job", "backup-29345678", "backup"),
            ("Job", "migrate-42", "migrate-42"),
            ("Cluster", "postgres", "postgres"),
            ("Node", "node-1", "pod"),
        ] {
            let labels = [("pod-template-hash".into(), "7d4b9c8f6".into())].into();
            let owner = Some(Owner { kind: kind.into(), name: name.into() });
            assert_eq!(workload("pod", &Pod { labels, owner, ..Pod::default() }), expected);
        }
    }

    /// Each built-in controller's pods get the controller's name.
    #[test]
    fn pods_are_named_after_their_controller() {
        assert_eq!(of("my-web-7d4b9c8f6-x2x9z", &[("pod-template-hash", "7d4b9c8f6")]), "my-web");
        let stateful = [
            ("statefulset.kubernetes.io/pod-name", "db-2-10"),
            ("controller-revision-hash", "db-2-5c9f"),
        ];
        assert_eq!(of("db-2-10", &stateful), "db-2");
        let daemon = [("controller-revision-hash", "5c9f"), ("pod-template-generation", "3")];
        assert_eq!(of("kube-proxy-b7k2q", &daemon), "kube-proxy");
        assert_eq!(of("migrate-3-b7k2q", &[("job-name", "migrate")]), "migrate");
        let cron = [("batch.kubernetes.io/job-name", "backup-29345678")];
        assert_eq!(of("backup-29345678-b7k2q", &cron), "backup");
        let control_plane = [("tier", "control-plane"), ("component", "etcd")];
        assert_eq!(of("etcd-node-1", &control_plane), "etcd");
    }

    /// A number in a Job's own name is not taken for a CronJob's schedule.
    #[test]
    fn numbered_job_keeps_its_number() {
        for job in ["migrate-42", "report-20261225"] {
            assert_eq!(of(&format!("{job}-b7k2q"), &[("job-name", job)]), job);
        }
    }

    /// Kubernetes cuts long names inside the hash, and every rollout still gets the same workload.
    #[test]
    fn long_deployment_name_survives_the_cut() {
        for length in 40..70 {
            let name = "a".repeat(length);
            let mut pod = format!("{name}-7d4b9c8f6-");
            pod.truncate(MAX_PREFIX);
            let found = of(&format!("{pod}x2x9z"), &[("pod-template-hash", "7d4b9c8f6")]);
            assert_eq!(found, name[..length.min(MAX_PREFIX)]);
        }
    }

    /// A pod with no controller, or with labels that do not fit its name, is its own workload.
    #[test]
    fn other_pods_are_their_own_workload() {
        assert_eq!(of("debug-shell", &[("run", "debug-shell")]), "debug-shell");
        assert_eq!(of("copy", &[("pod-template-hash", "7d4b9c8f6")]), "copy");
        assert_eq!(of("ééé", &[("pod-template-generation", "1")]), "ééé");
    }
}
