//! How long a selection's containers were kept from the CPU, and by what.
//!
//! `tally` adds up the `counts` that are stored with `cpu`, and `findings` puts them in words. For
//! one workload, the labels of samples add the functions that used its quota, and its neighbours.

mod counts;
mod findings;
mod tally;

use std::time::Duration;

use pilotlight_profile::Merging;
use pilotlight_profile::time::timestamp;
use pilotlight_profile::waits::{NEIGHBOUR, OFFCPU, THROTTLED, WAIT, Wait};
use pilotlight_proto::v1::{CpuContention, Throttling, TimeShare};
use pilotlight_report::analysis::{Analysis, Ranking, StackFilter};

use self::tally::Tally;
use super::line::Steps;
use super::scan::{Apart, Needs, Scan};
use super::timelines::{Group, groups, workloads};
use super::{Querier, Result, Selection, merge};
use crate::memory;

const MAX_FUNCTIONS: usize = 5;
const MAX_NEIGHBOURS: usize = 10;
/// Neighbours are looked for once the wait for a CPU is this part of the time on one,
const NOTABLE_RUNQUEUE_SHARE: f64 = 0.1;
/// and this part of the recorded time.
const NOTABLE_RUNQUEUE_THREADS: f64 = 0.01;
/// A step or a member, while it is added up, and then in the answer and its JSON.
const ROW_BYTES: usize = 512;

impl Querier {
    /// Whatever type the selection names. A limit is for all of a container, so conditions on
    /// samples are passed over.
    pub(crate) async fn throttling(
        &self,
        selection: &Selection,
        step: Duration,
    ) -> Result<Throttling> {
        let running = selection.of_containers("cpu", "")?;
        let needs =
            Needs { apart: Apart::WithoutWorkload, whole_containers: true, ..Needs::default() };
        self.scan(&running, needs, async |mut scan| {
            // Many workloads are read from their totals, in which containers cannot be told apart.
            let is_one_workload = workloads(&scan).len() == 1;
            if is_one_workload {
                scan = Scan::open(self, &running, Needs { apart: Apart::All, ..needs }).await?;
            }
            let steps = Steps::new(&scan, step);
            memory::keep((steps.count + scan.members().len()) * ROW_BYTES)?;
            let step_nanos = steps.step;
            let empty = Tally::new(&scan, steps, is_one_workload);
            let mut tally = scan.feed_counters(empty, step_nanos, Tally::add).await?;

            let (reading, warnings) = scan.finish(&self.metrics);
            let mut found = Throttling {
                from: timestamp(scan.range_read().start).to_string(),
                to: timestamp(scan.range_read().end).to_string(),
                warnings,
                total: Some(tally.sum(scan.present()).contention()),
                workloads: tally.workloads(workloads(&scan)),
                start: timestamp(tally.steps.from).to_string(),
                step_seconds: step_nanos as f64 / 1e9,
                steps: tally.over_time(),
                containers: tally.containers(),
                ..Throttling::default()
            };
            if !is_one_workload {
                found.findings = findings::of_workloads(&found.workloads);
                return Ok(found);
            }
            if found.containers.iter().any(|container| container.enough_cores.is_some()) {
                found.functions = self.quota_users(selection).await?;
            }
            let cpu_seconds = scan.sum(&Vec::from_iter(scan.present())) as f64 / 1e9;
            let least_seconds = (NOTABLE_RUNQUEUE_SHARE * cpu_seconds)
                .max(NOTABLE_RUNQUEUE_THREADS * reading.recorded_seconds.unwrap_or(0.0));
            found.neighbours = self.neighbours(selection, least_seconds).await?;
            found.findings = findings::of_one_workload(&found);
            Ok(found)
        })
        .await
    }

    async fn quota_users(&self, selection: &Selection) -> Result<Vec<TimeShare>> {
        let throttled = selection.of_containers("cpu", &format!(r#"{{{THROTTLED}="true"}}"#))?;
        let scan = Scan::open(self, &throttled, Needs::default()).await?;
        let profile = merge::merge(&scan, Merging::ForGraph).await?;
        let _analysed = memory::charge(profile.memory_bytes() + profile.analysis_bytes())?;
        let rank = move || {
            let analysis = Analysis::new(&profile, None, &StackFilter::default());
            let table = analysis.functions(&Ranking::new(MAX_FUNCTIONS));
            let costs = table.own_costs().filter(|&(_, nanos)| nanos > 0);
            costs.map(|(label, nanos)| time_share(label, nanos, analysis.total())).collect()
        };
        Ok(memory::blocking(rank).await?.0)
    }

    /// Empty if threads waited for a CPU for less than `least_seconds`.
    async fn neighbours(
        &self,
        selection: &Selection,
        least_seconds: f64,
    ) -> Result<Vec<TimeShare>> {
        let ready = format!(r#"{{{WAIT}="{}"}}"#, Wait::Runqueue);
        let needs = Needs { by: &[NEIGHBOUR], ..Needs::default() };
        let scan = Scan::open(self, &selection.of_containers(OFFCPU, &ready)?, needs).await?;
        let total = scan.sum(&Vec::from_iter(scan.present()));
        if total as f64 / 1e9 < least_seconds {
            return Ok(Vec::new());
        }
        let share = |Group { labels, sum, .. }: Group| {
            time_share(labels.get(NEIGHBOUR).map_or("", String::as_str), sum, total)
        };
        let holders = groups(&scan, |_| &[NEIGHBOUR]).into_iter().filter(|group| group.sum > 0);
        Ok(holders.take(MAX_NEIGHBOURS).map(share).collect())
    }
}

fn time_share(name: &str, nanos: u128, of: u128) -> TimeShare {
    TimeShare { name: name.into(), seconds: nanos as f64 / 1e9, share: nanos as f64 / of as f64 }
}

/// Of those that are throttled alike, the one under most pressure comes first.
fn most_throttled_first<T>(all: &mut [T], contention: fn(&T) -> Option<CpuContention>) {
    let key = |one: &T| {
        let CpuContention { throttled_share, pressure, .. } = contention(one).unwrap_or_default();
        [throttled_share, pressure].map(|share| (share.unwrap_or(0.0) * 1e9) as u64)
    };
    all.sort_by_key(|one| std::cmp::Reverse(key(one)));
}
