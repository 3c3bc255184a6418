//! Adds up a scan's counters by member, by step and by the name of the container.

use std::collections::BTreeMap;
use std::sync::Arc;

use pilotlight_profile::ContainerCounters;
use pilotlight_profile::coverage::Coverage;
use pilotlight_proto::v1::{ThrottledContainer, ThrottledWorkload, ThrottlingStep};

use super::counts::{Counts, Demand};
use crate::query::line::Steps;
use crate::query::scan::{Member, Part, Scan};
use crate::query::timelines::Group;

pub(super) struct Tally {
    scan: Arc<Scan>,
    pub(super) steps: Steps,
    /// Whether each member is a series, and all are of one workload.
    has_containers: bool,
    by_member: Vec<Counts>,
    by_step: Vec<Counts>,
    /// When any container had a limit.
    limited: Coverage,
    demands: BTreeMap<String, Demand>,
}

fn container_name(member: &Member) -> &str {
    let labels = &member.series.labels;
    labels.get("container").or(labels.get("unit")).map_or("", String::as_str)
}

impl Tally {
    pub(super) fn new(scan: &Arc<Scan>, steps: Steps, has_containers: bool) -> Self {
        Self {
            scan: scan.clone(),
            has_containers,
            by_member: vec![Counts::default(); scan.members().len()],
            by_step: vec![Counts::default(); steps.count],
            limited: Coverage::default(),
            demands: BTreeMap::new(),
            steps,
        }
    }

    pub(super) fn add(&mut self, part: &Part, counters: &ContainerCounters) {
        let counts = Counts::of(counters);
        for (step, share) in self.steps.shares_of(part) {
            self.by_step[step].add(&counts, share);
        }
        if counts.has_limit() {
            self.limited.add(&part.coverage);
        }
        if !part.is_in_range {
            return;
        }
        self.by_member[part.member].add(&counts, 1.0);
        if self.has_containers {
            let name = container_name(&self.scan.members()[part.member]);
            self.demands.entry(name.to_owned()).or_default().add(part.time, &counts);
        }
    }

    pub(super) fn sum(&self, members: impl Iterator<Item = usize>) -> Counts {
        let mut sum = Counts::default();
        members.for_each(|member| sum.add(&self.by_member[member], 1.0));
        sum
    }

    pub(super) fn workloads(&self, groups: Vec<Group>) -> Vec<ThrottledWorkload> {
        let workload = |Group { labels, members, .. }: Group| {
            let counts = self.sum(members.into_iter());
            let contention = Some(counts.contention());
            counts.is_known().then_some(ThrottledWorkload { labels, contention })
        };
        let mut workloads = Vec::from_iter(groups.into_iter().filter_map(workload));
        super::most_throttled_first(&mut workloads, |workload| workload.contention);
        workloads
    }

    pub(super) fn containers(&self) -> Vec<ThrottledContainer> {
        let container = |(name, demand): (&String, &Demand)| {
            let is_named = |&member: &usize| container_name(&self.scan.members()[member]) == name;
            let counts = self.sum(self.scan.present().filter(is_named));
            counts.is_known().then(|| ThrottledContainer {
                name: name.clone(),
                contention: Some(counts.contention()),
                limit_cores: demand.limit_cores(),
                enough_cores: demand.enough_cores().filter(|_| counts.is_throttled()),
            })
        };
        let mut containers = Vec::from_iter(self.demands.iter().filter_map(container));
        super::most_throttled_first(&mut containers, |container| container.contention);
        containers
    }

    pub(super) fn over_time(&mut self) -> Vec<ThrottlingStep> {
        self.limited.join();
        let all_have_limits = self.has_containers
            && self.scan.present().all(|member| self.by_member[member].has_limit());
        let step = |(index, counts): (usize, &Counts)| {
            let millis = self.limited.millis_within(&self.steps.time_read(index));
            let rate = |nanos: f64| {
                (counts.has_limit() && millis > 0).then(|| nanos / 1e6 / millis as f64)
            };
            ThrottlingStep {
                contention: Some(counts.contention()),
                throttled_rate: rate(counts.throttled),
                limit_cores: rate(counts.quota).filter(|_| all_have_limits),
            }
        };
        self.by_step.iter().enumerate().map(step).collect()
    }
}
