//! When each pod of a workload's container ran which build.

use std::collections::{BTreeMap, HashMap};

use pilotlight_compact::SECOND;
use pilotlight_profile::Series;

use crate::query::Activity;
use crate::store::{SeriesRow, label};

/// A pod is taken to run on for twice its longest silence, and for at least this long.
const LEAST_GRACE: i64 = 15 * SECOND;

/// The namespace, the workload and the container.
pub(crate) type ContainerKey<'a> = [&'a str; 3];

/// A series' labels `image` and `image_digest`. Older agents and most pushes give no digest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Image<'a> {
    pub(crate) name: &'a str,
    pub(crate) digest: &'a str,
}

/// What tells builds apart, whatever they are called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Build<'a> {
    Digest(&'a str),
    Name(&'a str),
}

/// A time in which one pod ran one image. Times are Unix nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PodRun<'a> {
    pub(super) build: Build<'a>,
    pub(super) start: i64,
    /// Its last known data.
    pub(super) last: i64,
    /// Until when it is taken to have run.
    pub(super) end: i64,
    pub(super) image: Image<'a>,
    /// Whether its series had an earlier life.
    pub(super) is_resumed: bool,
}

fn image_of(series: &Series) -> Image<'_> {
    Image { name: label(&series.labels, "image"), digest: label(&series.labels, "image_digest") }
}

/// A series' container and image, if it is of a workload and names its image.
pub(super) fn place_of(series: &Series) -> Option<(ContainerKey<'_>, Image<'_>)> {
    let place = ["namespace", "workload", "container"].map(|name| label(&series.labels, name));
    let image = image_of(series);
    (!place[1].is_empty() && !image.name.is_empty()).then_some((place, image))
}

pub(super) fn by_place(rows: &[SeriesRow]) -> BTreeMap<ContainerKey<'_>, Vec<&SeriesRow>> {
    let mut places = BTreeMap::<_, Vec<_>>::new();
    for row in rows {
        if let Some((place, _)) = place_of(&row.series) {
            places.entry(place).or_default().push(row);
        }
    }
    places
}

/// The runs that one container's series show. Those not in `activity` are known only by their rows.
pub(super) fn pod_runs<'a>(rows: &[&'a SeriesRow], activity: &Activity) -> Vec<PodRun<'a>> {
    let mut rows = rows.to_vec();
    rows.sort_by_key(|row| row.first_time);
    let builds = builds(&rows);
    let mut pods = HashMap::<&str, Vec<(&SeriesRow, Build<'_>)>>::new();
    for (&row, build) in rows.iter().zip(builds) {
        pods.entry(label(&row.series.labels, "pod")).or_default().push((row, build));
    }
    let times = |row: &SeriesRow| activity.get(&row.id).map_or(&[][..], Vec::as_slice);
    let mut pod_runs = Vec::new();
    for (pod, series) in pods {
        for &(row, build) in &series {
            // Series that name no pod may be of many, which run several builds at once.
            let rivals = || series.iter().filter(|other| other.1 != build && !pod.is_empty());
            // One slice is not enough: those of a container and of its successor overlap.
            let replaced_at = |from: i64, to: i64| {
                let inside = |time: &i64| from < *time && *time < to;
                let slices = rivals().flat_map(|rival| times(rival.0)).copied().filter(inside);
                let starts = rivals().map(|rival| rival.0.first_time).filter(inside);
                slices.clone().nth(1).and_then(|_| slices.chain(starts).min())
            };
            pod_runs.extend(lives_of(row, build, times(row), replaced_at));
        }
    }
    pod_runs
}

/// A pod that keeps its name goes on with its old series when it is rolled back. `replaced_at` tells
/// when, between two times, the pod began to run another build.
fn lives_of<'a>(
    row: &'a SeriesRow,
    build: Build<'a>,
    times: &[i64],
    replaced_at: impl Fn(i64, i64) -> Option<i64>,
) -> Vec<PodRun<'a>> {
    let image = image_of(&row.series);
    let mut pod_run = PodRun {
        build,
        start: row.first_time,
        last: row.first_time,
        end: row.last_time,
        image,
        is_resumed: false,
    };
    let mut pod_runs = Vec::new();
    let mut longest_silence = None;
    for (number, &time) in times.iter().enumerate() {
        if let Some(end) = replaced_at(pod_run.last, time) {
            pod_runs.push(PodRun { end, ..pod_run });
            pod_run = PodRun { start: time, is_resumed: true, ..pod_run };
        } else if number > 0 {
            longest_silence = longest_silence.max(Some(time - pod_run.last));
        }
        pod_run.last = time;
    }
    if let Some(silence) = longest_silence {
        pod_run.end = pod_run.last + LEAST_GRACE.max(2 * silence);
        pod_run.end = pod_run.end.min(row.last_time.max(pod_run.last));
    } else if times.is_empty() {
        pod_run.last = row.last_known().max(row.first_time);
    }
    pod_runs.push(pod_run);
    pod_runs
}

/// The build of each row. They are oldest first.
///
/// An agent's upgrade adds the digest to a running container's labels, and may spell its image
/// otherwise. So a row with no digest takes that of the row with which its pod went on, or else the
/// first that is known for its name.
fn builds<'a>(rows: &[&'a SeriesRow]) -> Vec<Build<'a>> {
    let images = Vec::from_iter(rows.iter().map(|row| image_of(&row.series)));
    let mut digests = Vec::from_iter(images.iter().map(|image| image.digest));
    let mut latest = HashMap::<&str, usize>::new();
    for (later, row) in rows.iter().enumerate() {
        let pod = label(&row.series.labels, "pod");
        let Some(earlier) = latest.insert(pod, later).filter(|_| !pod.is_empty()) else { continue };
        let goes_on = row.first_time <= rows[earlier].last_time;
        if goes_on && images[earlier].digest.is_empty() && digests[earlier].is_empty() {
            digests[earlier] = images[later].digest;
        }
    }
    let mut by_name = HashMap::new();
    for (image, &digest) in images.iter().zip(&digests).filter(|(_, digest)| !digest.is_empty()) {
        by_name.entry(short_name(image.name)).or_insert(digest);
    }
    let build = |(image, digest): (&Image<'a>, &'a str)| {
        let name = short_name(image.name);
        let digest = Some(digest).filter(|digest| !digest.is_empty());
        digest.or(by_name.get(name).copied()).map_or(Build::Name(name), Build::Digest)
    };
    images.iter().zip(digests).map(build).collect()
}

/// Without what containerd adds to the name in a pod's spec.
fn short_name(name: &str) -> &str {
    let name = name.strip_prefix("docker.io/").unwrap_or(name);
    let name = name.strip_prefix("library/").unwrap_or(name);
    name.strip_suffix(":latest").unwrap_or(name)
}
