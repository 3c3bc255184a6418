//! All that an account is made from.

use std::time::Duration;

use jiff::Timestamp;
use pilotlight_profile::Profile;
use pilotlight_proto::v1::{CaptureTarget, Replica};

use crate::text::selector;
use crate::working_sets::Point;

#[derive(Debug, Default)]
pub(super) struct Evidence {
    pub(super) id: String,
    pub(super) time: Timestamp,
    pub(super) target: CaptureTarget,
    pub(super) limit_bytes: Option<u64>,
    /// The container's `resident` just before the kill, with the labels of its samples.
    pub(super) resident: Option<Readings>,
    pub(super) heap: Option<Readings>,
    /// Selects the continuous heap profile, if there is one.
    pub(super) heap_selector: Option<String>,
    pub(super) victim_pid: Option<u64>,
    pub(super) last_fault: Option<Profile>,
    pub(super) curve: Vec<Point>,
    pub(super) curve_step: Duration,
    /// Whether the agent restarted while the container grew, so that earlier stacks cannot be compared.
    pub(super) has_new_agent: bool,
    /// The same container in the workload's other pods, the largest first.
    pub(super) replicas: Vec<Replica>,
    pub(super) warnings: Vec<String>,
}

/// A profile from just before the kill, and one from when its growth began.
#[derive(Debug)]
pub(super) struct Readings {
    pub(super) last: Profile,
    pub(super) earlier: Option<(Timestamp, Profile)>,
}

impl Evidence {
    /// Selects the killed container. Each of `more` is a label, an operator and a value.
    pub(super) fn container(&self, type_name: &str, more: &[[&str; 3]]) -> String {
        self.select(type_name, ["pod", &self.target.pod], more)
    }

    /// Selects that container in every pod of its workload.
    pub(super) fn workload(&self, type_name: &str, more: &[[&str; 3]]) -> String {
        self.select(type_name, ["workload", &self.target.workload], more)
    }

    fn select(&self, type_name: &str, owner: [&str; 2], more: &[[&str; 3]]) -> String {
        let CaptureTarget { namespace, container, .. } = &self.target;
        let place = [["namespace", namespace], owner, ["container", container]];
        let given = place.into_iter().filter(|[_, value]| !value.is_empty());
        selector(
            type_name,
            given.map(|[name, value]| [name, "=", value]).chain(more.iter().copied()),
        )
    }
}
