//! Totals and rates over time: of groups of series, or of one function.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use pilotlight_profile::labels::label;
use pilotlight_profile::table::IndexMap;
use pilotlight_profile::time::timestamp;
use pilotlight_profile::{Labels, ProfileType, Reading};
use pilotlight_report::analysis::StackFilter;

use super::function_sink::{FunctionCosts, FunctionSink};
use super::line::{Line, Steps, Timeline};
use super::scan::{Apart, Grain, Needs, Part, Scan};
use super::{Querier, QueryError, Result, Selection};
use crate::memory;

const MAX_POINTS: usize = 4_000_000;
/// While it is added up, and then in the answer and its JSON.
const POINT_BYTES: usize = 160;

#[derive(Debug)]
pub(crate) struct Timelines {
    pub(crate) profile_type: ProfileType,
    pub(crate) reading: Reading,
    /// Where the first point begins: a multiple of the step.
    pub(crate) from: Timestamp,
    pub(crate) step: Duration,
    /// The largest first.
    pub(crate) lines: Vec<Timeline>,
    /// All that is past the limit of lines.
    pub(crate) rest: Option<Timeline>,
    pub(crate) warnings: Vec<String>,
}

impl Timelines {
    /// A line's part of the whole. A line's level is an average over its own life, and only averages
    /// over the same time add up.
    pub(crate) fn part_of_whole(&self, line: &Timeline) -> u128 {
        match (line.recorded_seconds, self.reading.recorded_seconds) {
            (Some(own), Some(whole)) if self.profile_type.is_level() && own < whole => {
                (line.total as f64 * own / whole).round() as u128
            }
            _ => line.total,
        }
    }
}

/// The samples of a scan that have some labels in common.
#[derive(Debug, Default)]
pub(super) struct Group {
    pub(super) labels: Labels,
    pub(super) members: Vec<usize>,
    /// Each is a member, and the number of one of its groups of samples.
    shares: Vec<(usize, u32)>,
    pub(super) sum: u128,
}

impl Group {
    fn add(&mut self, member: usize, group: u32, sum: u128) {
        if self.members.last() != Some(&member) {
            self.members.push(member);
        }
        self.shares.push((member, group));
        self.sum = self.sum.saturating_add(sum);
    }
}

/// A group for each set of values that the labels which `by` chooses have, the largest first.
pub(super) fn groups<'a>(scan: &Scan, by: impl Fn(&Labels) -> &'a [&'a str]) -> Vec<Group> {
    let mut groups = BTreeMap::<Labels, Group>::new();
    for member in scan.present() {
        let labels = &scan.members()[member].series.labels;
        for (group, own, sum) in scan.groups_of(member) {
            let pair = |&name: &&str| {
                let value =
                    [label(labels, name), own.get(name)].into_iter().find(|it| !it.is_empty());
                Some((name.to_owned(), value?.to_owned()))
            };
            let shared = by(labels).iter().filter_map(pair).collect();
            groups.entry(shared).or_default().add(member, group, sum);
        }
    }
    let mut groups = Vec::from_iter(groups.into_iter().map(|(labels, it)| Group { labels, ..it }));
    groups.sort_by_cached_key(|group| std::cmp::Reverse(scan.total_of(&group.members, group.sum)));
    groups
}

/// Outside Kubernetes, a container or a service is a workload of its own.
pub(super) fn workloads(scan: &Scan) -> Vec<Group> {
    groups(scan, |labels: &Labels| match labels.contains_key("workload") {
        true => &["namespace", "workload"],
        false => &["namespace", "container", "unit"],
    })
}

impl Querier {
    /// A line for each set of values that the labels in `by` have.
    pub(crate) async fn timelines(
        &self,
        selection: &Selection,
        step: Duration,
        by: &[&str],
        limit: usize,
    ) -> Result<Timelines> {
        self.scan(selection, Needs { by, ..Needs::default() }, async |scan| {
            self.lines_of(&scan, step, &groups(&scan, |_| by), limit).await
        })
        .await
    }

    /// A line for each workload.
    pub(crate) async fn workload_timelines(
        &self,
        selection: &Selection,
        step: Duration,
        limit: usize,
    ) -> Result<Timelines> {
        let needs = Needs { apart: Apart::WithoutWorkload, ..Needs::default() };
        self.scan(selection, needs, async |scan| {
            self.lines_of(&scan, step, &workloads(&scan), limit).await
        })
        .await
    }

    /// A line for each of the first `limit` groups, and one for the rest.
    pub(super) async fn lines_of(
        &self,
        scan: &Scan,
        step: Duration,
        groups: &[Group],
        limit: usize,
    ) -> Result<Timelines> {
        let (shown, others) = groups.split_at(limit.min(groups.len()));
        let rest = (!others.is_empty()).then(|| {
            let mut shares = Vec::from_iter(others.iter().flat_map(|it| &it.shares).copied());
            shares.sort_unstable();
            let mut rest = Group::default();
            shares.into_iter().for_each(|(member, group)| rest.add(member, group, 0));
            rest
        });
        let groups = Vec::from_iter(shown.iter().chain(&rest));
        let steps = Steps::new(scan, step);
        if groups.len() > MAX_POINTS / steps.count {
            let cause = format!("the timelines are over the limit of {MAX_POINTS} points");
            return Err(QueryError::TooLarge(cause));
        }
        memory::keep(groups.len() * steps.count * POINT_BYTES)?;
        let shares = groups
            .iter()
            .zip(0..)
            .flat_map(|(it, line)| it.shares.iter().map(move |&it| (it, line)));
        let line_of = IndexMap::<_, usize>::from_iter(shares);
        let mut lines = vec![Line::new(&steps); groups.len()];
        let add = |part: Part| {
            for (group, value) in part.shares() {
                if let Some(&line) = line_of.get(&(part.member, group)) {
                    lines[line].add(&steps, &part, value);
                }
            }
        };
        scan.for_each_part(Grain::Step(steps.step), add).await?;
        let finish = |(line, group): (Line, &Group)| {
            line.finish(&steps, &scan.recorded(&group.members), group.labels.clone())
        };
        let mut lines = Vec::from_iter(lines.into_iter().zip(groups).map(finish));
        let rest = rest.and_then(|_| lines.pop());
        Ok(Timelines { rest, ..self.answer_with(scan, &steps, lines) })
    }

    /// Two lines, labelled `value=self` and `value=total`.
    pub(crate) async fn function_timeline(
        &self,
        selection: &Selection,
        step: Duration,
        function: &str,
        lens: StackFilter,
    ) -> Result<Timelines> {
        self.scan(selection, Needs::default(), async |scan| {
            let steps = Steps::new(&scan, step);
            let lines = [Line::new(&steps), Line::new(&steps)];
            let grain = Grain::Step(steps.step);
            let sink = FunctionSink::new(function, lens, CostsOverTime { steps, lines });
            let CostsOverTime { steps, lines } = scan.feed_runs(sink, grain).await?.costs;
            let recorded = scan.recorded_for_all();
            let finish = |(line, value): (Line, &str)| {
                line.finish(&steps, &recorded, Labels::from([("value".into(), value.into())]))
            };
            let lines = lines.into_iter().zip(["self", "total"]).map(finish).collect();
            Ok(self.answer_with(&scan, &steps, lines))
        })
        .await
    }

    fn answer_with(&self, scan: &Scan, steps: &Steps, lines: Vec<Timeline>) -> Timelines {
        let (reading, warnings) = self.finish(scan);
        Timelines {
            profile_type: scan.profile_type.clone(),
            reading,
            from: timestamp(steps.from),
            step: Duration::from_nanos(steps.step as u64),
            lines,
            rest: None,
            warnings,
        }
    }
}

/// One function's self and total value over time.
struct CostsOverTime {
    steps: Steps,
    lines: [Line; 2],
}

impl FunctionCosts for CostsOverTime {
    fn add(&mut self, part: &Part, costs: [u128; 2]) {
        self.lines.iter_mut().zip(costs).for_each(|(line, cost)| line.add(&self.steps, part, cost));
    }

    fn memory_bytes(&self) -> usize {
        2 * self.steps.count * POINT_BYTES
    }
}
