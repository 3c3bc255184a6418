//! Tells from the lives of series when a workload's container went over to another image.

use std::collections::BTreeMap;

use pilotlight_profile::Series;

use crate::store::SeriesRow;

/// Times are Unix nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ImageChange<'a> {
    pub(crate) time: i64,
    /// The namespace, the workload and the container.
    pub(crate) place: [&'a str; 3],
    pub(crate) image: &'a str,
    pub(crate) previous: Stint<'a>,
}

/// A time in which some pod always ran an image. It ends up to five minutes after its last data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Stint<'a> {
    pub(crate) image: &'a str,
    pub(crate) start: i64,
    pub(crate) end: i64,
}

/// A series' place, as in [`ImageChange`], and its image.
pub(super) fn place_of(series: &Series) -> Option<([&str; 3], &str)> {
    let [namespace, workload, container, image] = ["namespace", "workload", "container", "image"]
        .map(|name| series.labels.get(name).map_or("", String::as_str));
    (!workload.is_empty() && !image.is_empty()).then_some(([namespace, workload, container], image))
}

/// Oldest first. The previous image is the newest that still ran, or else the last to have ended.
pub(crate) fn image_changes(rows: &[SeriesRow]) -> Vec<ImageChange<'_>> {
    let mut places = BTreeMap::<_, Vec<_>>::new();
    for row in rows {
        let Some((place, image)) = place_of(&row.series) else { continue };
        let stint = Stint { image, start: row.first_time, end: row.last_time };
        places.entry(place).or_default().push(stint);
    }
    let mut changes = Vec::new();
    for (place, mut stints) in places {
        stints.sort_unstable();
        stints.dedup_by(|next, stint| {
            let goes_on = next.image == stint.image && next.start <= stint.end;
            stint.end = if goes_on { stint.end.max(next.end) } else { stint.end };
            goes_on
        });
        stints.sort_unstable_by_key(|stint| stint.start);
        // Those that may yet be a previous one. Each ends before those under it.
        let mut earlier = Vec::<Stint<'_>>::new();
        for together in stints.chunk_by(|a, b| a.start == b.start) {
            let time = together[0].start;
            while earlier.len() > 1 && earlier[earlier.len() - 1].end < time {
                earlier.pop();
            }
            if let Some(&previous) = earlier.last() {
                let images = together.iter().map(|it| it.image).filter(|&it| it != previous.image);
                changes.extend(images.map(|image| ImageChange { time, place, image, previous }));
            }
            for &stint in together {
                earlier.truncate(earlier.partition_point(|it| it.end > stint.end));
                earlier.push(stint);
            }
        }
    }
    changes.sort_unstable();
    changes
}

#[cfg(test)]
mod tests {
    use pilotlight_profile::ProfileType;

    use super::*;

    fn changes(pods: &[(&str, i64, i64)]) -> String {
        let row = |&(image, first_time, last_time): &(&str, i64, i64)| {
            let labels = [("workload".into(), "web".into()), ("image".into(), image.into())].into();
            let series = Series { profile_type: ProfileType::cpu(), labels };
            SeriesRow { id: 0, partition: 0, series, first_time, last_time }
        };
        let rows: Vec<_> = pods.iter().map(row).collect();
        let said = |it: &ImageChange<'_>| format!("{}{}@{} ", it.previous.image, it.image, it.time);
        image_changes(&rows).iter().map(said).collect()
    }

    /// More pods, a pause or a common start is no rollout. A rollback is one, and a canary that has
    /// gone is not the image before the next.
    #[test]
    fn rollouts_follow_what_ran() {
        assert_eq!(changes(&[("a", 0, 9), ("a", 5, 20), ("a", 30, 40), ("b", 0, 9)]), "");
        assert_eq!(
            changes(&[("a", 0, 12), ("b", 10, 20), ("b", 11, 30), ("a", 29, 40)]),
            "ab@10 ba@29 "
        );
        assert_eq!(changes(&[("a", 0, 50), ("b", 10, 20), ("c", 30, 90)]), "ab@10 ac@30 ");
        assert_eq!(changes(&[("a", 0, 50), ("b", 10, 40), ("c", 30, 90)]), "ab@10 bc@30 ");
        assert_eq!(changes(&[("a", 0, 20), ("b", 5, 10), ("c", 60, 90)]), "ab@5 ac@60 ");
    }
}
