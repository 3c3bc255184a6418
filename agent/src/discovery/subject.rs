//! One container's target, kept in step with its pod.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::path::PathBuf;
use std::sync::Arc;

use super::go_builds::Schedule;
use super::origin::Origin;
use super::sources::Record;
use super::{Config, Exclusion, Pod, labels};
use crate::target::{CgroupId, Target};

/// How many different sets of pod labels a container may have. Each set is another series, and
/// some operators keep a counter or a time in a label.
const MAX_LABEL_SETS: usize = 16;

/// A container, with what a capture chooses it by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Listed {
    pub(crate) cgroup: CgroupId,
    pub(crate) target: Arc<Target>,
    pub(crate) pod: Arc<Pod>,
    pub(crate) exclusion: Option<Exclusion>,
    /// Its pod comes from a file on the node, and not from the API server.
    pub(crate) is_static: bool,
    /// Its OOM kills come as [`Kill`](super::Kill)s. Otherwise only the kernel can tell of them.
    pub(crate) runtime_reports_kills: bool,
}

impl Listed {
    /// The value of a label of its series, or an empty string.
    pub(crate) fn label(&self, name: &str) -> &str {
        self.target.labels.get(name).map_or("", String::as_str)
    }

    /// Its namespace, pod and container, which stay the same when it is restarted.
    pub(crate) fn names(&self) -> [&str; 3] {
        ["namespace", "pod", "container"].map(|name| self.label(name))
    }
}

/// Every container on the node at one moment, apart from sandboxes.
pub(crate) type Listing = Vec<Listed>;

/// A container's target, with all that its labels are made from.
#[derive(Debug)]
pub(super) struct Subject {
    pub(super) target: Arc<Target>,
    pub(super) exclusion: Option<Exclusion>,
    pub(super) origin: Origin,
    /// When its program is asked what it was built from.
    pub(super) schedule: Schedule,
    /// The labels that are fixed for the container's life.
    identity: BTreeMap<String, String>,
    /// Whether `image` is the pod's own spelling, and not the runtime's name.
    is_image_spelled: bool,
    /// Hashes of the sets of pod labels that it has had.
    label_sets: BTreeSet<u64>,
}

impl Subject {
    pub(super) fn new(directory: PathBuf, record: &Record, pod: &Pod, config: &Config) -> Self {
        let container_id = Some(record.id.clone());
        let target = Target { directory, labels: BTreeMap::new(), container_id, excluded: true };
        let target = Arc::new(target);
        let identity = labels::identity(record, pod);
        let is_image_spelled = record.requested_image.is_some();
        let label_sets = BTreeSet::new();
        let mut subject = Self {
            target,
            exclusion: None,
            origin: Origin::of(record),
            schedule: Schedule::new(),
            identity,
            is_image_spelled,
            label_sets,
        };
        subject.update(pod, config);
        subject
    }

    /// Takes the pod's labels and annotations as they are now.
    pub(super) fn update(&mut self, pod: &Pod, config: &Config) {
        // It is taken only once: a later image in the spec is that of the container's successor.
        let image = self.identity.get("container").and_then(|name| pod.images.get(name));
        if let Some(image) = image.filter(|_| !self.is_image_spelled) {
            self.identity.insert("image".into(), labels::cut(image));
            self.is_image_spelled = true;
        }
        let mut labels = labels::of_pod(&pod.labels, &config.drop_pod_labels);
        let set = foldhash::fast::FixedState::default().hash_one(&labels);
        if self.label_sets.len() < MAX_LABEL_SETS {
            self.label_sets.insert(set);
        } else if !self.label_sets.contains(&set) {
            labels.retain(|name, value| self.target.labels.get(name) == Some(value));
        }
        labels.extend(self.identity.clone());
        labels.extend(self.origin.labels());
        let namespace = self.identity.get("namespace").map_or("", String::as_str);
        self.exclusion = config.choice.exclusion(namespace, pod);
        let excluded = self.exclusion.is_some();
        if (&labels, excluded) != (&self.target.labels, self.target.excluded) {
            self.target = Arc::new(Target { labels, excluded, ..Target::clone(&self.target) });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The distinct series of a container whose pod's `state` label takes these values in turn.
    fn series(states: impl Iterator<Item = u32>) -> BTreeSet<BTreeMap<String, String>> {
        let (config, mut pod) = (Config::default(), Pod::default());
        pod.labels.insert("app".into(), "web".into());
        let mut subject = Subject::new(PathBuf::new(), &Record::default(), &pod, &config);
        let after_each = states.map(|state| {
            pod.labels.insert("state".into(), state.to_string());
            subject.update(&pod, &config);
            subject.target.labels.clone()
        });
        after_each.collect()
    }

    /// The pod's spelling of its image replaces the runtime's, and then stays.
    #[test]
    fn image_is_the_pods_own_spelling() {
        let config = Config::default();
        let pod =
            |image: &str| Pod { images: [("app".into(), image.into())].into(), ..Pod::default() };
        let mut record = Record {
            name: "app".into(),
            image: "docker.io/library/web:1".into(),
            ..Record::default()
        };
        let mut subject = Subject::new(PathBuf::new(), &record, &Pod::default(), &config);
        assert_eq!(subject.target.labels["image"], "docker.io/library/web:1");
        for image in ["web:stable", "web:next"] {
            subject.update(&pod(image), &config);
            assert_eq!(subject.target.labels["image"], "web:stable");
        }
        record.requested_image = Some("web:stable".into());
        let subject = Subject::new(PathBuf::new(), &record, &pod("web:next"), &config);
        assert_eq!(subject.target.labels["image"], "web:stable");
    }

    /// A label that never stops changing is dropped, and the steady ones stay.
    #[test]
    fn counter_in_a_label_does_not_multiply_series() {
        let series = series(0..1000);
        assert_eq!(series.len(), MAX_LABEL_SETS);
        assert!(series.iter().all(|labels| labels["label_app"] == "web"));
    }

    /// A label that goes back and forth, as a leader's does, is followed for good.
    #[test]
    fn label_with_few_values_is_always_followed() {
        let series = series((0..1000).map(|n| n % 2));
        assert_eq!(
            series.iter().map(|labels| labels["label_state"].as_str()).collect::<String>(),
            "01"
        );
    }
}
