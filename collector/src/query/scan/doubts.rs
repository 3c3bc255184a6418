//! The notes that say why a scan's rates or levels may be off.

use std::collections::BTreeSet;

use pilotlight_compact::MILLISECOND;
use pilotlight_profile::coverage::Coverage;
use pilotlight_profile::time::timestamp;

use super::sources::full_name;
use super::{Recorded, Scan};
use crate::text::some_of;

/// A node that misses less than this, or less than a tenth of the time, is not worth a note.
const LEAST_GAP_MILLIS: u64 = 60_000;

impl Scan {
    pub(super) fn doubts(&self, recorded: &Recorded) -> Vec<String> {
        let doubts = match self.profile_type.is_level() {
            true => [self.sparse_levels(), None],
            false => [self.partly_recorded_nodes(), self.assumed_times(recorded)],
        };
        doubts.into_iter().chain([self.deleted_start()]).flatten().collect()
    }

    fn deleted_start(&self) -> Option<String> {
        let (until, flag) = self.scope.last_deletion.as_ref()?;
        (self.scope.range.start <= *until).then(|| {
            format!(
                "the range begins before the oldest data: profiles from up to {:.0} were deleted \
                 to keep within the collector's --{flag}",
                timestamp(*until)
            )
        })
    }

    fn partly_recorded_nodes(&self) -> Option<String> {
        let nodes = self.nodes_of(&Vec::from_iter(self.present()));
        let of_any = self.recordings_of(&nodes).millis_within(&self.range_read);
        let has_gap = |node: &&str| {
            let own =
                self.scope.recordings.get(*node).map(|own| own.millis_within(&self.range_read));
            own.is_some_and(|own| of_any - own >= LEAST_GAP_MILLIS.max(of_any / 10))
        };
        let partly = nodes.into_iter().filter(|node| !node.is_empty()).filter(has_gap);
        let partly = BTreeSet::from_iter(partly);
        (!partly.is_empty()).then(|| {
            format!(
                "only part of this time was recorded on {}, so anything that ran there in the rest is missing",
                some_of(partly)
            )
        })
    }

    fn assumed_times(&self, recorded: &Recorded) -> Option<String> {
        // Only the first and the last step of each stretch can have been recorded in part.
        let assumed = &self.tally.assumed;
        let step_millis = (self.tally.assumed_step / MILLISECOND) as u64;
        let in_doubt_millis = 2 * assumed.intervals().count() as u64 * step_millis;
        let matters = in_doubt_millis > recorded.millis() / 20
            || !assumed.is_empty() && !self.superseded.is_empty()
            || self.tally.members.iter().any(|member| member.lacks_lengths);
        matters.then(|| {
            "an earlier release stored some of this without its exact times, \
             so its rates, and any choice between its sources, are estimates"
                .into()
        })
    }

    /// Levels add up only where they are known at the same time.
    fn sparse_levels(&self) -> Option<String> {
        let is_sparse = |covered: &Coverage| {
            let readings = covered.intervals().count() as u64;
            let hull = covered.hull().unwrap_or(0..0);
            readings > 2 && covered.millis() * 4_000_000 < hull.end.abs_diff(hull.start)
        };
        let sparse =
            self.present().filter(|&member| is_sparse(&self.tally.members[member].covered));
        let names = BTreeSet::from_iter(sparse.map(|member| full_name(self.series(member))));
        (!names.is_empty() && self.present().count() > 1).then(|| {
            format!(
                "the readings of {} cover little of the time between them, so they count for too \
                 little beside other series (select one pod, or push at least every five minutes)",
                some_of(names)
            )
        })
    }
}
