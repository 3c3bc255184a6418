//! The time in a scan's range that was recorded, over which rates and averages are taken.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use pilotlight_profile::Fraction;
use pilotlight_profile::coverage::Coverage;

use super::Scan;

/// A flow has no rate if more than one part in so many of it is of unknown length.
const UNTIMED_PARTS: u128 = 20;

/// When some members were recorded: while they have data, and while their nodes do.
#[derive(Debug)]
pub(in crate::query) struct Recorded {
    coverage: Coverage,
    range: Range<i64>,
    is_level: bool,
    /// Whether much of a flow came in profiles that do not say how long they took.
    is_untimed: bool,
}

impl Recorded {
    pub(super) fn millis(&self) -> u64 {
        self.coverage.millis_within(&self.range)
    }

    /// When the last of it ends, in Unix nanoseconds.
    pub(in crate::query) fn end(&self) -> Option<i64> {
        self.coverage.hull().map(|hull| hull.end)
    }

    pub(in crate::query) fn millis_within(&self, range: &Range<i64>) -> u64 {
        let both = self.range.start.max(range.start)..self.range.end.min(range.end);
        if both.is_empty() { 0 } else { self.coverage.millis_within(&both) }
    }

    pub(in crate::query) fn seconds(&self) -> Option<f64> {
        Some(self.millis() as f64 / 1000.0).filter(|&seconds| seconds > 0.0 && !self.is_untimed)
    }

    /// What makes a total of a sum: all of a flow's, and a level's over its time.
    pub(in crate::query) fn to_total(&self) -> Fraction {
        if self.is_level { Fraction::new(1, self.millis().into()) } else { Fraction::ALL }
    }

    /// A flow's sum for each second, or the level that a sum stands for.
    pub(in crate::query) fn rate(&self, sum: u128) -> Option<f64> {
        self.rate_over(sum as f64, self.millis()).filter(|_| !self.is_untimed)
    }

    pub(in crate::query) fn rate_over(&self, sum: f64, millis: u64) -> Option<f64> {
        let per_milli = (millis > 0).then(|| sum / millis as f64)?;
        Some(if self.is_level { per_milli } else { per_milli * 1000.0 })
    }
}

impl Scan {
    pub(in crate::query) fn recorded(&self, members: &[usize]) -> Recorded {
        self.recorded_on(members, self.nodes_of(members))
    }

    /// The same, for these nodes in place of the members' own.
    pub(in crate::query) fn recorded_on(
        &self,
        members: &[usize],
        nodes: BTreeSet<&str>,
    ) -> Recorded {
        let is_level = self.profile_type.is_level();
        // A level is known only while it is read.
        let mut coverage = if is_level { Coverage::default() } else { self.recordings_of(&nodes) };
        members.iter().for_each(|&member| coverage.add(&self.tally.members[member].covered));
        coverage.join();
        let untimed = members.iter().map(|&member| self.tally.members[member].untimed);
        let is_untimed =
            !is_level && untimed.fold(0, u128::saturating_add) > self.sum(members) / UNTIMED_PARTS;
        Recorded { coverage, range: self.range_read.clone(), is_level, is_untimed }
    }

    /// An idle container sends nothing, so with no data at all it is the nodes that tell.
    pub(in crate::query) fn recorded_for_all(&self) -> Recorded {
        let present = Vec::from_iter(self.present());
        match present.is_empty() {
            true => self.recorded(&Vec::from_iter(0..self.scope.members.len())),
            false => self.recorded(&present),
        }
    }

    /// Whether the scan's type was being recorded on a node at a time in its range.
    pub(in crate::query) fn was_recorded(&self, node: &str, time: i64) -> bool {
        let recording = self.scope.recordings.get(node);
        recording.is_some_and(|recording| recording.millis_within(&(time..time + 1)) > 0)
    }

    pub(in crate::query) fn nodes_of(&self, members: &[usize]) -> BTreeSet<&str> {
        let nodes = members.iter().flat_map(|&member| &self.scope.members[member].nodes);
        nodes.map(String::as_str).collect()
    }

    pub(super) fn recordings_of(&self, nodes: &BTreeSet<&str>) -> Coverage {
        let mut coverage = Coverage::default();
        for recorded in nodes.iter().filter_map(|&node| self.scope.recordings.get(node)) {
            coverage.add(recorded);
        }
        coverage.join();
        coverage
    }

    /// The mean number of pods that ran, each from its first data to its last.
    pub(super) fn pods(&self, recorded: &Recorded) -> Option<f64> {
        if self.scope.has_whole_partitions() {
            return None;
        }
        let mut lives = BTreeMap::<_, Range<i64>>::new();
        for (member, tally) in self.scope.members.iter().zip(&self.tally.members) {
            let Some(hull) = tally.covered.hull() else { continue };
            let life = lives.entry(member.pod()).or_insert(hull.clone());
            *life = life.start.min(hull.start)..life.end.max(hull.end);
        }
        let millis: u64 = lives.values().map(|life| recorded.millis_within(life)).sum();
        (millis > 0).then(|| millis as f64 / recorded.millis() as f64)
    }
}
