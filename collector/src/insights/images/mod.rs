//! Tells from the lives of pods when a workload's container went over to another build, and back.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use super::MINUTE;
use super::compare::LEAST_BEFORE;
use super::lives::{Build, Image, Life, Place, by_place, lives};
use crate::query::Activity;
use crate::store::SeriesRow;

/// Times are Unix nanoseconds.
#[derive(Clone, Debug)]
pub(crate) struct ImageChange<'a> {
    pub(crate) time: i64,
    pub(crate) place: Place<'a>,
    pub(crate) image: Image<'a>,
    pub(crate) previous_image: Image<'a>,
    pub(super) stint: Stint<'a>,
    pub(super) previous: Stint<'a>,
    /// When either build next began to run.
    pub(super) superseded: Option<i64>,
    pub(super) rolled_back: Option<i64>,
}

/// A time in which some pod always ran a build. Its times are as in [`Life`].
#[derive(Clone, Debug)]
pub(super) struct Stint<'a> {
    build: Build<'a>,
    pub(super) start: i64,
    last: i64,
    pub(super) end: i64,
    pub(super) is_resumed: bool,
    /// All that its series call it.
    pub(super) images: BTreeSet<Image<'a>>,
}

/// Oldest first. The previous build is the newest that still ran, or else the last to have ended.
/// Without `activity`, a build that is back within five minutes seems never to have left.
pub(crate) fn image_changes<'a>(
    rows: &'a [SeriesRow],
    activity: &Activity,
) -> Vec<ImageChange<'a>> {
    let of_place = |(place, rows): (_, Vec<_>)| changes(place, lives(&rows, activity));
    let mut changes = Vec::from_iter(by_place(rows).into_iter().flat_map(of_place));
    changes.sort_by_key(|change| change.time);
    changes
}

pub(super) fn changes<'a>(place: Place<'a>, mut lives: Vec<Life<'a>>) -> Vec<ImageChange<'a>> {
    lives.sort_unstable();
    let stints = stints(&lives);
    let predecessors = predecessors(&stints);
    let change = |(number, previous): (usize, &Option<usize>)| {
        let stint = &stints[number];
        let previous = &stints[(*previous)?];
        let next_of = |build| (number + 1..stints.len()).find(|&next| stints[next].build == build);
        let comeback = next_of(previous.build);
        let rolled_back = match comeback.filter(|&next| predecessors[next] == Some(number)) {
            Some(next) => (stints[next].last > stint.end).then_some(stints[next].start),
            // A canary has gone, and what ran before it never stopped.
            None => (previous.last > stint.end + MINUTE).then_some(stint.last),
        };
        let time = stint.start;
        let next = comeback.into_iter().chain(next_of(stint.build));
        Some(ImageChange {
            time,
            place,
            image: spelling(&lives, stint.build, time, time + 1),
            previous_image: spelling(&lives, previous.build, time - LEAST_BEFORE, time),
            stint: stint.clone(),
            previous: previous.clone(),
            superseded: next.map(|next| stints[next].start).min(),
            rolled_back,
        })
    };
    predecessors.iter().enumerate().filter_map(change).collect()
}

/// Takes lives in order, and gives stints by their starts.
fn stints<'a>(lives: &[Life<'a>]) -> Vec<Stint<'a>> {
    let mut stints = Vec::<Stint<'_>>::new();
    for &Life { build, start, last, end, image, is_resumed } in lives {
        match stints.last_mut().filter(|stint| stint.build == build && start <= stint.end) {
            Some(stint) => {
                stint.last = stint.last.max(last);
                stint.end = stint.end.max(end);
                stint.images.insert(image);
            }
            None => {
                stints.push(Stint { build, start, last, end, is_resumed, images: [image].into() })
            }
        }
    }
    stints.sort_by_key(|stint| stint.start);
    stints
}

/// For each stint, the one before it, if that is of another build.
fn predecessors(stints: &[Stint<'_>]) -> Vec<Option<usize>> {
    let mut predecessors = Vec::new();
    // Those that may yet be one. Each ends before those under it.
    let mut earlier = Vec::<usize>::new();
    for together in stints.chunk_by(|a, b| a.start == b.start) {
        while earlier.len() > 1 && stints[earlier[earlier.len() - 1]].end < together[0].start {
            earlier.pop();
        }
        let previous = earlier.last().copied();
        for stint in together {
            earlier.truncate(earlier.partition_point(|&other| stints[other].end > stint.end));
            earlier.push(predecessors.len());
            predecessors.push(previous.filter(|&other| stints[other].build != stint.build));
        }
    }
    predecessors
}

/// What the pod that ran the build for most of a time called it, or else the last before that time.
fn spelling<'a>(lives: &[Life<'a>], build: Build<'a>, from: i64, to: i64) -> Image<'a> {
    let begun = lives.iter().filter(|life| life.build == build && life.start < to);
    let overlap = |life: &&Life<'_>| life.end.min(to) - life.start.max(from);
    begun.max_by_key(overlap).map(|life| life.image).unwrap_or_default()
}
