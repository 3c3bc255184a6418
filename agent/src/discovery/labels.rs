//! Turns a container's record and its pod into the labels of its series.

use std::collections::BTreeMap;

use pilotlight_profile::limits::{MAX_LABEL_BYTES, MAX_LABELS};

use super::sources::Record;
use super::workload::workload;
use super::{Pod, choice};

/// The most pod labels that a series takes. `app` and `app.kubernetes.io/*` go first.
const MAX_POD_LABELS: usize = MAX_LABELS / 4;

/// Labels that controllers set anew for each pod or rollout.
const VOLATILE: [&str; 11] = [
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/controller-uid",
    "batch.kubernetes.io/job-completion-index",
    "batch.kubernetes.io/job-name",
    "controller-revision-hash",
    "controller-uid",
    "job-name",
    "pod-template-generation",
    "pod-template-hash",
    "rollouts-pod-template-hash",
    "statefulset.kubernetes.io/pod-name",
];

/// The labels that say which container a series is of.
pub(super) fn identity(container: &Record, pod: &Pod) -> BTreeMap<String, String> {
    let or = |name, otherwise| container.label(name).unwrap_or(otherwise);
    let pod_name = or("io.kubernetes.pod.name", "");
    let identity = [
        ("namespace", or("io.kubernetes.pod.namespace", &container.namespace)),
        (
            "workload",
            if pod_name.is_empty() { &container.workload } else { workload(pod_name, pod) },
        ),
        ("pod", pod_name),
        ("container", or("io.kubernetes.container.name", &container.name)),
        ("image", container.requested_image.as_ref().unwrap_or(&container.image)),
        ("image_digest", &container.image_digest),
    ];
    let present = identity.into_iter().filter(|(_, value)| !value.is_empty());
    present.map(|(name, value)| (name.to_owned(), cut(value))).collect()
}

/// A pod's labels as its series have them, without those that match a pattern in `dropped`.
pub(super) fn of_pod(
    labels: &BTreeMap<String, String>,
    dropped: &[String],
) -> BTreeMap<String, String> {
    let mut kept: Vec<_> = labels
        .iter()
        .filter(|(name, _)| !VOLATILE.contains(&name.as_str()))
        .filter(|(name, _)| !dropped.iter().any(|pattern| choice::matches(pattern, name)))
        .map(|(name, value)| (prometheus_name(name), cut(value)))
        .filter(|(name, value)| name.len() <= MAX_LABEL_BYTES && !value.is_empty())
        .collect();
    kept.sort_by_key(|(name, _)| {
        name != "label_app" && !name.starts_with("label_app_kubernetes_io_")
    });
    kept.truncate(MAX_POD_LABELS);
    // Of two names with one spelling the later wins here, so the first in order is given last.
    kept.into_iter().rev().collect()
}

pub(super) fn cut(value: &str) -> String {
    value[..value.floor_char_boundary(MAX_LABEL_BYTES)].to_owned()
}

fn prometheus_name(name: &str) -> String {
    format!("label_{}", name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn map(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
        pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
    }

    fn record(labels: &[(&str, &str)]) -> Record {
        let (namespace, name, image) = ("k8s.io".into(), "c0ffee".into(), "shop/web:2".into());
        Record { namespace, name, image, labels: map(labels), ..Record::default() }
    }

    fn series_labels(container: &Record, sandbox: Option<&Record>) -> BTreeMap<String, String> {
        let pod = sandbox.map(Record::to_pod).unwrap_or_default();
        identity(container, &pod).into_iter().chain(of_pod(&pod.labels, &[])).collect()
    }

    /// Labels are dropped by their name in Kubernetes, or by its start.
    #[test]
    fn chosen_labels_are_dropped() {
        let labels = map(&[("app", "a"), ("build", "1"), ("builder", "b"), ("ci.io/run", "2")]);
        let kept = of_pod(&labels, &["build".into(), "ci.io/*".into()]);
        assert_eq!(kept, map(&[("label_app", "a"), ("label_builder", "b")]));
    }

    /// A pod's container takes its identity from its own labels and the rest from the sandbox.
    #[test]
    fn pod_labels_come_from_the_sandbox_without_the_volatile_ones() {
        let container = record(&[
            ("io.kubernetes.container.name", "server"),
            ("io.kubernetes.pod.name", "web-7d4b9c8f6-x2x9z"),
            ("io.kubernetes.pod.namespace", "shop"),
            ("maintainer", "from the image"),
        ]);
        let sandbox = record(&[
            ("app.kubernetes.io/part-of", "Shop"),
            ("canary", ""),
            ("io.cri-containerd.kind", "sandbox"),
            ("io.kubernetes.pod.uid", "1-2"),
            ("pod-template-hash", "7d4b9c8f6"),
        ]);
        let expected = map(&[
            ("container", "server"),
            ("image", "shop/web:2"),
            ("label_app_kubernetes_io_part_of", "Shop"),
            ("namespace", "shop"),
            ("pod", "web-7d4b9c8f6-x2x9z"),
            ("workload", "web"),
        ]);
        assert_eq!(series_labels(&container, Some(&sandbox)), expected);
    }

    /// Outside Kubernetes a container goes by its runtime's names for it.
    #[test]
    fn plain_container_is_named_by_its_runtime() {
        let expected = [("container", "c0ffee"), ("image", "shop/web:2"), ("namespace", "k8s.io")];
        assert_eq!(series_labels(&record(&[("a", "b")]), None), map(&expected));
    }

    /// A pod with too many or too long labels keeps its series, and the labels that name its app.
    #[test]
    fn labels_stay_within_the_limits() {
        let mut sandbox = record(&[("app", &"é".repeat(MAX_LABEL_BYTES))]);
        sandbox.labels.insert("a".repeat(MAX_LABEL_BYTES), "long".into());
        sandbox.labels.extend((0..200).map(|n| (format!("ab{n}"), "x".into())));
        let labels = series_labels(&record(&[]), Some(&sandbox));
        assert_eq!(labels.keys().filter(|name| name.starts_with("label_")).count(), MAX_POD_LABELS);
        assert_eq!(labels["label_app"].len(), MAX_LABEL_BYTES);
        assert!(labels.keys().all(|name| name.len() <= MAX_LABEL_BYTES));
    }
}
