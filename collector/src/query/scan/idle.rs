//! Leaves idle waits out of `offcpu`, unless the selector has a matcher on `wait`.
//!
//! Agents send them as series of their own, so leaving those out reads no samples. Other sources,
//! such as an imported recording, have the label on their samples.

use pilotlight_profile::labels::label;
use pilotlight_profile::waits::{OFFCPU, WAIT, Wait};
use pilotlight_profile::{SampleLabels, Selector, Series};

use super::{Member, Scan};

const NOTE: &str = "idle waits are left out: those of threads that wait for work \
                    (select wait=\"idle\" to see them, or wait=~\".*\" for all waits)";

pub(super) fn is_left_out(selector: &Selector) -> bool {
    selector.type_name() == OFFCPU && !selector.names(WAIT)
}

pub(super) fn is_idle_series(series: &Series) -> bool {
    series.profile_type.name == OFFCPU && label(&series.labels, WAIT) == Wait::Idle.name()
}

/// The labels of an idle series' sample, for a profile that no longer has its series.
pub(super) fn marked(labels: &SampleLabels) -> SampleLabels {
    SampleLabels::of_pairs(labels.iter().chain([(WAIT, Wait::Idle.name())]).collect())
}

impl Member {
    /// Its labels but for `wait`, which all the series of one container share.
    pub(in crate::query) fn container_labels(&self) -> impl Iterator<Item = (&str, &str)> {
        let labels = self.series.labels.iter().map(|(name, value)| (&**name, &**value));
        labels.filter(|&(name, _)| name != WAIT)
    }
}

impl Scan {
    pub(super) fn leave_out_idle_series(&mut self) {
        let range = &self.scope.range;
        let mut has_any = false;
        for (member, counts_from) in self.scope.members.iter().zip(&mut self.counts_from) {
            if is_idle_series(&member.series) {
                *counts_from = None;
                has_any |= member.birth < range.end && member.death >= range.start;
            }
            has_any |= member.rule.drops_idle;
        }
        self.notes.extend(has_any.then(|| NOTE.to_owned()));
    }
}
