//! Tells from the lives of pods when a workload's container went over to another build, and back.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use pilotlight_compact::MINUTE;

use super::compare::LEAST_BEFORE;
use super::pod_runs::{Build, ContainerKey, Image, PodRun, by_place, pod_runs};
use crate::query::Activity;
use crate::store::SeriesRow;

/// A container's change from one image to another. Times are Unix nanoseconds.
#[derive(Clone, Debug)]
pub(crate) struct ImageChange<'a> {
    pub(crate) time: i64,
    pub(crate) place: ContainerKey<'a>,
    pub(crate) image: Image<'a>,
    pub(crate) previous_image: Image<'a>,
    pub(super) period: BuildPeriod<'a>,
    pub(super) previous: BuildPeriod<'a>,
    /// When either build next began to run.
    pub(super) superseded: Option<i64>,
    pub(super) rolled_back: Option<i64>,
}

/// A time in which some pod always ran a build. Its times are as in [`PodRun`].
#[derive(Clone, Debug)]
pub(super) struct BuildPeriod<'a> {
    build: Build<'a>,
    pub(super) start: i64,
    last: i64,
    pub(super) end: i64,
    pub(super) is_resumed: bool,
    /// All that its series call it.
    pub(super) images: BTreeSet<Image<'a>>,
}

/// The changes that some series show, oldest first.
///
/// The previous build is the newest that still ran, or else the last to have ended.
/// Without `activity`, a build that is back within five minutes seems never to have left.
pub(crate) fn image_changes<'a>(
    rows: &'a [SeriesRow],
    activity: &Activity,
) -> Vec<ImageChange<'a>> {
    let of_place = |(place, rows): (_, Vec<_>)| changes(place, pod_runs(&rows, activity));
    let mut changes = Vec::from_iter(by_place(rows).into_iter().flat_map(of_place));
    changes.sort_by_key(|change| change.time);
    changes
}

pub(super) fn changes<'a>(
    place: ContainerKey<'a>,
    mut pod_runs: Vec<PodRun<'a>>,
) -> Vec<ImageChange<'a>> {
    pod_runs.sort_unstable();
    let periods = periods(&pod_runs);
    let predecessors = predecessors(&periods);
    let change = |(number, previous): (usize, &Option<usize>)| {
        let period = &periods[number];
        let previous = &periods[(*previous)?];
        let next_of =
            |build| (number + 1..periods.len()).find(|&next| periods[next].build == build);
        let comeback = next_of(previous.build);
        let rolled_back = match comeback.filter(|&next| predecessors[next] == Some(number)) {
            Some(next) => (periods[next].last > period.end).then_some(periods[next].start),
            // A canary has gone, and what ran before it never stopped.
            None => (previous.last > period.end + MINUTE).then_some(period.last),
        };
        let time = period.start;
        let next = comeback.into_iter().chain(next_of(period.build));
        Some(ImageChange {
            time,
            place,
            image: spelling(&pod_runs, period.build, time, time + 1),
            previous_image: spelling(&pod_runs, previous.build, time - LEAST_BEFORE, time),
            period: period.clone(),
            previous: previous.clone(),
            superseded: next.map(|next| periods[next].start).min(),
            rolled_back,
        })
    };
    predecessors.iter().enumerate().filter_map(change).collect()
}

/// Joins the sorted runs of pods into periods of builds, in order of their starts.
fn periods<'a>(pod_runs: &[PodRun<'a>]) -> Vec<BuildPeriod<'a>> {
    let mut periods = Vec::<BuildPeriod<'_>>::new();
    for &PodRun { build, start, last, end, image, is_resumed } in pod_runs {
        match periods.last_mut().filter(|period| period.build == build && start <= period.end) {
            Some(period) => {
                period.last = period.last.max(last);
                period.end = period.end.max(end);
                period.images.insert(image);
            }
            None => periods.push(BuildPeriod {
                build,
                start,
                last,
                end,
                is_resumed,
                images: [image].into(),
            }),
        }
    }
    periods.sort_by_key(|period| period.start);
    periods
}

/// For each period, the one before it, if that is of another build.
fn predecessors(periods: &[BuildPeriod<'_>]) -> Vec<Option<usize>> {
    let mut predecessors = Vec::new();
    // Those that may yet be one. Each ends before those under it.
    let mut earlier = Vec::<usize>::new();
    for together in periods.chunk_by(|a, b| a.start == b.start) {
        while earlier.len() > 1 && periods[earlier[earlier.len() - 1]].end < together[0].start {
            earlier.pop();
        }
        let previous = earlier.last().copied();
        for period in together {
            earlier.truncate(earlier.partition_point(|&other| periods[other].end > period.end));
            earlier.push(predecessors.len());
            predecessors.push(previous.filter(|&other| periods[other].build != period.build));
        }
    }
    predecessors
}

/// What the pod that ran the build for most of a time called it, or else the last before that time.
fn spelling<'a>(pod_runs: &[PodRun<'a>], build: Build<'a>, from: i64, to: i64) -> Image<'a> {
    let begun = pod_runs.iter().filter(|pod_run| pod_run.build == build && pod_run.start < to);
    let overlap = |pod_run: &&PodRun<'_>| pod_run.end.min(to) - pod_run.start.max(from);
    begun.max_by_key(overlap).map(|pod_run| pod_run.image).unwrap_or_default()
}
