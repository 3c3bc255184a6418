//! Ties a capture's targets to the series of the continuous profile, in both directions.

use std::collections::{BTreeSet, HashMap};

use pilotlight_profile::{Labels, Selector};
use pilotlight_proto::v1::{Capture, CaptureTarget};

/// The labels that say where a series ran, narrowest first.
const PLACE: [&str; 5] = ["pod", "workload", "container", "namespace", "node"];
/// How many of the first labels in [`PLACE`] name a container. A series with none of them ran in none.
const NAMES: usize = 3;
/// Three matchers of this size are within the limit of a selector.
const MAX_MATCHER_BYTES: usize = 2700;

/// The value that a target's series have for a label. Empty if that is not known.
fn label<'a>(target: &'a CaptureTarget, name: &str) -> &'a str {
    match name {
        "pod" => &target.pod,
        "workload" => &target.workload,
        "container" => &target.container,
        "namespace" => &target.namespace,
        "node" => &target.node,
        _ => "",
    }
}

/// The series that a selector matches, by where they ran.
pub(super) struct Selected<'a> {
    selector: &'a Selector,
    /// By the narrowest label that each has, and its value.
    series: HashMap<(&'static str, String), Vec<Labels>>,
}

impl<'a> Selected<'a> {
    pub(super) fn new(selector: &'a Selector, all: impl Iterator<Item = Labels>) -> Self {
        let mut series = HashMap::<_, Vec<_>>::new();
        for labels in all {
            let key = |&name: &&'static str| Some((name, labels.get(name)?.clone()));
            if let Some(key) = PLACE[..NAMES].iter().find_map(key) {
                series.entry(key).or_default().push(labels);
            }
        }
        Self { selector, series }
    }

    pub(super) fn ran_in(&self, target: &CaptureTarget) -> bool {
        let agrees = |labels: &Labels| {
            PLACE.into_iter().all(|name| match (labels.get(name), label(target, name)) {
                (None, _) | (_, "") => true,
                (Some(theirs), ours) => theirs == ours,
            })
        };
        let named = |&name: &&'static str| self.series.get(&(name, label(target, name).into()));
        let allows = |name| {
            let value = label(target, name);
            !value.is_empty() && self.selector.allows(name, value)
        };
        // Every container has a `cpu` series, even one that was killed before its first interval.
        (self.selector.type_name() == "cpu" && self.selector.labels().all(allows))
            || PLACE[..NAMES].iter().filter_map(named).flatten().any(agrees)
    }
}

pub(super) fn with_selector(capture: Capture) -> Capture {
    Capture { selector: selector_of(&capture.targets), ..capture }
}

/// The targets' containers in all pods of their workloads, or in their own where that is not known.
fn selector_of(targets: &[CaptureTarget]) -> String {
    let lacks_workload =
        |target: &CaptureTarget| target.workload.is_empty() && !target.pod.is_empty();
    let owner = if targets.iter().any(lacks_workload) { "pod" } else { "workload" };
    let matcher = |name| {
        let values: BTreeSet<_> = targets.iter().map(|target| label(target, name)).collect();
        let matcher = match Vec::from_iter(values)[..] {
            [] | [""] => return None,
            [value] => format!("{name}={value:?}"),
            ref values => {
                let patterns: Vec<_> = values.iter().map(|value| regex::escape(value)).collect();
                format!("{name}=~{:?}", patterns.join("|"))
            }
        };
        Some(matcher).filter(|matcher| matcher.len() <= MAX_MATCHER_BYTES)
    };
    // A component of Kubernetes has no namespace as a target, and may run in no container.
    let in_containers = targets.iter().all(|target| !target.namespace.is_empty());
    let names = ["namespace", owner].into_iter().chain(in_containers.then_some("container"));
    let matchers: Vec<_> = names.filter_map(matcher).collect();
    format!("cpu{{{}}}", matchers.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(workload: &str, pod: &str) -> CaptureTarget {
        CaptureTarget {
            namespace: "shop".into(),
            workload: workload.into(),
            pod: pod.into(),
            container: "main".into(),
            ..CaptureTarget::default()
        }
    }

    /// The selector names workloads where it can, and takes their names as text.
    #[test]
    fn selector_names_the_workloads_or_else_the_pods() {
        let web = [target("web", "web-1"), target("web", "web-2")];
        assert_eq!(selector_of(&web), r#"cpu{namespace="shop", workload="web", container="main"}"#);
        let older = [target("", "web-1")];
        assert_eq!(selector_of(&older), r#"cpu{namespace="shop", pod="web-1", container="main"}"#);
        let two = selector_of(&[target("a.b", "a.b-1"), target("c-d", "c-d-1")]);
        let two: Selector = two.parse().unwrap();
        let allowed = ["a.b", "c-d", "axb"].map(|name| two.allows("workload", name));
        assert_eq!(allowed, [true, true, false]);
    }
}
