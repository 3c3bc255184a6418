//! Leaves out each pod's start, since start-up and JIT compilation are no regression.

use std::collections::BTreeMap;

use pilotlight_compact::MINUTE;

use super::{Member, Scan};

/// The most that is left out of a pod's start.
const MAX_WARM_UP_NANOS: i64 = 5 * MINUTE;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
pub(crate) enum WarmUp {
    #[default]
    #[serde(rename = "keep")]
    Kept,
    /// Up to a third of the oldest pod's life.
    #[serde(rename = "skip")]
    LeftOut,
}

impl Member {
    /// What identifies its pod: the namespace and the name. With no pod, the values of its labels.
    pub(in crate::query) fn pod(&self) -> Vec<&str> {
        let labels = &self.series.labels;
        match ["namespace", "pod"].map(|name| labels.get(name).map(String::as_str)) {
            [namespace, Some(pod)] => vec![namespace.unwrap_or_default(), pod],
            _ => self.container_labels().map(|(_, value)| value).collect(),
        }
    }
}

impl Scan {
    /// Has each member count only from the end of its pod's warm-up. Each must be a series.
    pub(super) fn leave_out_warm_up(&mut self) {
        let members = &self.scope.members;
        // A pod that is given another label goes on as another series.
        let mut births = BTreeMap::<_, i64>::new();
        for member in members {
            let birth = births.entry(member.pod()).or_insert(member.birth);
            *birth = member.birth.min(*birth);
        }
        let birth = |member: usize| births[&members[member].pod()];
        let age = |member: usize| Some(self.life(member)?.1.saturating_sub(birth(member)));
        let Some(oldest @ 1..) = (0..members.len()).filter_map(age).max() else { return };
        for (member, counts_from) in self.counts_from.iter_mut().enumerate() {
            *counts_from = counts_from.map(|_| birth(member) + MAX_WARM_UP_NANOS.min(oldest / 3));
        }
    }
}
