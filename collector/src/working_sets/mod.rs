//! Each workload's working set, and how soon it will reach its limit. It is all read from the
//! totals of `resident`. `trend` judges one container's line.

mod trend;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use pilotlight_profile::labels::label;
use pilotlight_profile::time::timestamp;
use pilotlight_profile::{Labels, Matchers, Selector, sample_labels};
use schemars::JsonSchema;
use serde::Serialize;

use self::trend::Shape;
pub(crate) use self::trend::{Point, points, since_restart};
use crate::query::{Querier, QueryError, Selection, Timeline, Timelines};

/// The continuous profile of the memory in use.
pub(crate) const RESIDENT: &str = "resident";
/// The label of its samples that says which kind of memory they are.
pub(crate) const KIND: &str = "memory";
/// The one kind that is no part of the working set.
pub(crate) const RECLAIMABLE: &str = "reclaimable";
/// The label of its series that has the container's limit, in bytes.
pub(crate) const LIMIT: &str = "memory_limit";
const CONTAINER_LABELS: [&str; 6] = ["namespace", "workload", "pod", "container", "unit", LIMIT];
/// The agent's usual time between two readings.
pub(crate) const READING_INTERVAL: Duration = Duration::from_secs(30);
/// A container whose last reading is older than this no longer runs.
pub(crate) const MAX_SILENCE: Duration = Duration::from_secs(120);
const STEPS: u32 = 60;
const MAX_CONTAINERS: usize = 5000;

/// A workload that was running at the end of the range.
#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct WorkloadMemory {
    /// `namespace` and `workload`. What has no workload has its `container` or `unit`.
    labels: Labels,
    /// The sum of its containers' working sets, each in its last step.
    bytes: u64,
    /// How many of its containers were running.
    containers: usize,
    /// That sum in each step in which any was recorded.
    rates: Vec<Option<f64>>,
    /// The container that will reach its limit first, or else the one that grows most steadily and
    /// fastest, or else the one that is nearest to its limit.
    worst: ContainerMemory,
}

#[derive(Debug, Serialize, JsonSchema)]
struct ContainerMemory {
    /// Those that select it.
    labels: Labels,
    /// Its working set in its last step.
    bytes: u64,
    limit_bytes: Option<u64>,
    shape: Shape,
    /// From the step that holds `since` to the one that holds `until`.
    grown_bytes: i64,
    /// The middle of its first step in the range, or after its last restart.
    since: String,
    /// The middle of its last step.
    until: String,
    /// Null unless its shape is `steady`.
    bytes_per_second: Option<f64>,
    /// From the end of the range, at that pace. Null also if there is no limit, or if that is over
    /// 100 times as long as it was watched.
    seconds_to_limit: Option<f64>,
}

/// The workloads that a selection's series belong to, whatever its type, the largest first. They
/// take the place of the answer's lines.
pub(crate) async fn by_workload(
    querier: &Querier,
    Selection { selector, range }: &Selection,
) -> Result<(Timelines, Vec<WorkloadMemory>), QueryError> {
    let selection = Selection { selector: working_set(selector)?, range: *range };
    let step = (range.to.duration_since(range.from).unsigned_abs() / STEPS).max(READING_INTERVAL);
    let mut found = querier.timelines(&selection, step, &CONTAINER_LABELS, MAX_CONTAINERS).await?;
    if found.rest.is_some() {
        found.warnings.push(format!(
            "only the {MAX_CONTAINERS} containers with the most memory are looked at \
             (select one namespace)"
        ));
    }
    let end = found.reading.range.map_or(range.to, |read| read.to);
    let workloads = group(&found, end);
    Ok((found, workloads))
}

/// A limit is for all of a container, so conditions on its samples are dropped.
fn working_set(selector: &Selector) -> Result<Selector, QueryError> {
    use sample_labels::{ENDPOINT, IDS, PROCESS, THREAD};
    fn of_series(name: &str) -> Option<&str> {
        let of_samples = [KIND, PROCESS, THREAD, ENDPOINT].contains(&name) || IDS.contains(&name);
        (!of_samples).then_some(name)
    }
    let whole = selector.matchers().select(RESIDENT, of_series).matchers().clone();
    let in_use: Matchers = format!("{{{KIND}!={RECLAIMABLE:?}}}").parse()?;
    Ok(whole.and(in_use).select(RESIDENT, |name| Some(name)))
}

fn group(found: &Timelines, end: Timestamp) -> Vec<WorkloadMemory> {
    let mut lines = BTreeMap::<Labels, Vec<&Timeline>>::new();
    for line in &found.lines {
        let names: &[&str] = match line.labels.contains_key("workload") {
            true => &["namespace", "workload"],
            false => &["namespace", "container", "unit"],
        };
        let mut labels = line.labels.clone();
        labels.retain(|name, _| names.contains(&name.as_str()));
        lines.entry(labels).or_default().push(line);
    }
    let workload = |(labels, lines): (Labels, Vec<&Timeline>)| {
        let running = Vec::from_iter(lines.iter().filter_map(|line| container(found, line, end)));
        let sum_at = |step: usize| {
            lines.iter().filter_map(|line| line.rates[step]).reduce(|sum, level| sum + level)
        };
        Some(WorkloadMemory {
            labels,
            bytes: running.iter().fold(0, |sum, one| sum.saturating_add(one.bytes)),
            containers: running.len(),
            rates: (0..lines[0].rates.len()).map(sum_at).collect(),
            worst: running.into_iter().max_by(|a, b| {
                a.urgency().partial_cmp(&b.urgency()).unwrap_or(std::cmp::Ordering::Equal)
            })?,
        })
    };
    let mut workloads = Vec::from_iter(lines.into_iter().filter_map(workload));
    workloads.sort_by_key(|workload| std::cmp::Reverse(workload.bytes));
    workloads
}

/// `None` if it had ended by `end`.
fn container(found: &Timelines, line: &Timeline, end: Timestamp) -> Option<ContainerMemory> {
    let all = points(found, line);
    let life = since_restart(&all);
    let (first, last) = (life.first()?, life.last()?);
    if timestamp(line.recorded_until?) + MAX_SILENCE < end {
        return None;
    }
    let limit_bytes = label(&line.labels, LIMIT).parse().ok().filter(|&limit| limit > 0);
    let (shape, fit) = trend::judge(life);
    let mut labels = line.labels.clone();
    labels.remove(LIMIT);
    Some(ContainerMemory {
        labels,
        bytes: last.bytes as u64,
        limit_bytes,
        shape,
        grown_bytes: (last.bytes - first.bytes) as i64,
        since: format!("{:.0}", first.time),
        until: format!("{:.0}", last.time),
        bytes_per_second: fit.map(|fit| fit.bytes_per_second),
        seconds_to_limit: fit.and_then(|fit| fit.seconds_to(limit_bytes?, end)),
    })
}

impl ContainerMemory {
    /// Greater for the one that should be looked at first.
    fn urgency(&self) -> (Option<f64>, Option<f64>, Option<f64>, u64) {
        let fullness = self.limit_bytes.map(|limit| self.bytes as f64 / limit as f64);
        let nearness = self.seconds_to_limit.map(|seconds| -seconds);
        (nearness, self.bytes_per_second, fullness, self.bytes)
    }
}
