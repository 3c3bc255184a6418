//! Adds up a scan's parts by member, and finds the range that they stand for.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use pilotlight_compact::{MILLISECOND, Tier};
use pilotlight_profile::coverage::Coverage;

use super::{Grain, Part, Scan};
use crate::memory::Charge;
use crate::query::Result;
use crate::store::SeriesId;

/// An entry of a table that may be half empty, and its lists.
const OUTERMOST_BYTES: usize = 256;

/// A scan's totals by member, and where its data begins and ends. It is made without reading stacks.
#[derive(Debug, Default)]
pub(super) struct Tally {
    pub(super) members: Vec<MemberTally>,
    /// The minutes and hours that were stored without their coverage.
    pub(super) assumed: Coverage,
    /// The longest of those steps, in nanoseconds.
    pub(super) assumed_step: i64,
    /// How many entries the members' `by_group` have.
    groups: usize,
    start: Edge,
    end: Edge,
    /// By member and series, until all parts are seen.
    outermost: HashMap<(usize, Option<SeriesId>), Outermost>,
}

/// The parts that may be a series' first and last, each with its weight. One that is longer than
/// its neighbours can look so by itself, and is then ruled out by a part that lies wholly beyond it.
#[derive(Debug)]
struct Outermost {
    firsts: Vec<(Range<i64>, f64)>,
    lasts: Vec<(Range<i64>, f64)>,
    earliest_end: i64,
    latest_start: i64,
}

#[derive(Clone, Debug, Default)]
pub(super) struct MemberTally {
    /// Whether any of its parts is in the range.
    pub(super) is_present: bool,
    pub(super) value: u128,
    /// The same by the numbers of its groups of samples, but for the first.
    pub(super) by_group: BTreeMap<u32, u128>,
    pub(super) covered: Coverage,
    pub(super) life: Option<(i64, i64)>,
    /// When it had samples, in the range or near it. Kept only where sources are mixed.
    pub(super) sampled: Coverage,
    /// Of its value, what came in profiles that do not say how long they took.
    pub(super) untimed: u128,
    /// Whether it has parts that were stored as sent, but without their lengths.
    pub(super) lacks_lengths: bool,
    /// The time of the last part that is still as it was sent.
    newest: Range<i64>,
}

/// Where the series' first parts begin, or their last ones end.
///
/// ```text
/// asked        |------------------|
/// pod a    [----x----][----x----]
/// pod b        [----x----][----x----]
/// read       |-------------------|
/// ```
///
/// Each node's intervals have their own phase. With the mean of their ends, weighted by their
/// rates, a steady load's total is exactly its rate times the range.
#[derive(Debug, Default)]
struct Edge {
    weight: f64,
    /// Nanoseconds from the end that was asked, times weight.
    weighted_offsets: f64,
}

impl Edge {
    fn add(&mut self, offset: i64, weight: f64) {
        self.weight += weight;
        self.weighted_offsets += weight * offset as f64;
    }

    fn near(&self, asked: i64) -> i64 {
        if self.weight == 0.0 {
            return asked;
        }
        let mean = asked.saturating_add((self.weighted_offsets / self.weight) as i64);
        mean.saturating_add(MILLISECOND / 2).div_euclid(MILLISECOND) * MILLISECOND
    }
}

impl Tally {
    pub(super) async fn of(scan: &Scan) -> Result<Self> {
        let members = vec![MemberTally::default(); scan.scope.members.len()];
        let mut tally = Self { members, ..Self::default() };
        let mut edges = Charge::default();
        let add = |part: Part| {
            tally.add(scan, &part);
            // A failure ends the walk after this block.
            _ = edges.resize((tally.outermost.len() + tally.groups) * OUTERMOST_BYTES);
        };
        scan.for_each_part(Grain::Any, add).await?;
        tally.settle_edges(&scan.scope.range);
        for member in &mut tally.members {
            member.covered.join();
            member.sampled.join();
            if member.lacks_lengths {
                member.covered.bridge(Tier::Minutes.resolution());
            }
        }
        tally.assumed.join();
        edges.resize(tally.groups * OUTERMOST_BYTES)?;
        edges.keep();
        Ok(tally)
    }

    fn add(&mut self, scan: &Scan, part: &Part) {
        let member = &mut self.members[part.member];
        if scan.scope.is_mixed && part.has_samples {
            member.sampled.add(&part.time_taken());
        }
        if !part.is_in_range {
            return;
        }
        member.is_present = true;
        member.value = member.value.saturating_add(part.value);
        for (group, value) in part.shares().filter(|&(group, _)| group > 0) {
            let sum = member.by_group.entry(group).or_insert_with(|| {
                self.groups += 1;
                0
            });
            *sum = sum.saturating_add(value);
        }
        match scan.profile_type.is_level() {
            true => member.covered.add(&part.coverage),
            false => member.covered.add_lasting(&part.coverage),
        }
        if part.value > 0 {
            let (first, last) = member.life.unwrap_or((part.time, part.time));
            member.life = Some((first.min(part.time), last.max(part.time)));
        }
        if part.coverage.millis() <= part.coverage.intervals().count() as u64 {
            member.untimed = member.untimed.saturating_add(part.value);
        }
        if part.tier == Tier::Recent && part.hull().end > member.newest.end {
            member.newest = part.hull();
        }
        member.lacks_lengths |= part.is_assumed && part.tier == Tier::Recent;
        if part.is_assumed && part.tier != Tier::Recent {
            self.assumed.add(&part.coverage);
            self.assumed_step = self.assumed_step.max(part.tier.resolution());
        }
        if !scan.profile_type.is_level() {
            self.add_edges(part, &scan.scope.range, scan.scope.now);
        }
    }

    /// A part is its series' first if one just like it, right before it, would not have been read.
    fn add_edges(&mut self, part: &Part, asked: &Range<i64>, now: i64) {
        let hull = part.hull();
        let millis = part.coverage.millis();
        if millis <= 1 {
            return;
        }
        let length = hull.end - hull.start;
        let reach = match part.tier {
            _ if part.outlasts(asked.end.abs_diff(asked.start)) => 0,
            Tier::Recent => length / 2,
            _ => (Tier::Recent.resolution() - 1).min(length / 2),
        };
        // An idle series has its say only where all are idle.
        let weight = (part.value as f64 / millis as f64).max(1e-9);
        let series = self.outermost.entry((part.member, part.series)).or_insert(Outermost {
            firsts: Vec::new(),
            lasts: Vec::new(),
            earliest_end: hull.end,
            latest_start: hull.start,
        });
        series.earliest_end = series.earliest_end.min(hull.end);
        series.latest_start = series.latest_start.max(hull.start);
        if hull.start.saturating_sub(reach) < asked.start.saturating_add((reach == 0).into()) {
            series.firsts.push((hull.clone(), weight));
        }
        let next_is_unsent = part.tier == Tier::Recent && hull.end + length > now;
        if hull.end.saturating_add(reach) >= asked.end || next_is_unsent {
            series.lasts.push((hull, weight));
        }
    }

    fn settle_edges(&mut self, asked: &Range<i64>) {
        for series in std::mem::take(&mut self.outermost).into_values() {
            for (hull, weight) in series.firsts {
                if hull.start < series.earliest_end {
                    self.start.add(hull.start - asked.start, weight);
                }
            }
            for (hull, weight) in series.lasts {
                if hull.end > series.latest_start {
                    self.end.add(hull.end.saturating_sub(asked.end), weight);
                }
            }
        }
    }

    /// The earliest time from which some series' next part is still to be sent.
    pub(super) fn unsent_from(&self, now: i64) -> Option<i64> {
        let newest = self.members.iter().map(|member| &member.newest);
        newest.filter(|part| part.end + (part.end - part.start) > now).map(|part| part.end).min()
    }

    pub(super) fn range_read(&self, asked: &Range<i64>) -> Range<i64> {
        let read = self.start.near(asked.start)..self.end.near(asked.end);
        if read.is_empty() { asked.clone() } else { read }
    }
}
