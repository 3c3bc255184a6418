use pilotlight_compact::SECOND;
use pilotlight_profile::{ProfileType, Series};

use super::*;
use crate::rollouts::reconcile::Reconciler;
use crate::store::{PartitionId, RolloutRow, SeriesId};

/// A pod, its image as `name` or `name@digest`, and the seconds of its first and last slices.
type Run = (&'static str, &'static str, i64, i64);

fn series_of(runs: &[Run]) -> (Vec<SeriesRow>, Activity) {
    let mut rows = Vec::<SeriesRow>::new();
    let mut activity = Activity::new();
    for &(pod, image, first, last) in runs {
        let (name, digest) = image.split_once('@').unwrap_or((image, ""));
        let labels = [("workload", "web"), ("pod", pod), ("image", name), ("image_digest", digest)];
        let labels = labels.map(|(name, value)| (name.into(), value.into())).into();
        let series = Series { profile_type: ProfileType::cpu(), labels };
        let number = rows.iter().position(|row| row.series == series).unwrap_or_else(|| {
            let id = SeriesId(rows.len() as i64);
            rows.push(SeriesRow {
                id,
                partition: PartitionId(0),
                series,
                first_time: first * SECOND,
                last_time: 0,
            });
            rows.len() - 1
        });
        rows[number].last_time = (last + 300) * SECOND;
        let times = (first..=last).step_by(10).map(|second| second * SECOND);
        activity.entry(SeriesId(number as i64)).or_default().extend(times);
    }
    (rows, activity)
}

/// Each change as `previous>image@second`, and then `<second` if it was rolled back.
fn changes_in(runs: &[Run], has_activity: bool) -> String {
    let (rows, mut activity) = series_of(runs);
    activity.retain(|_, _| has_activity);
    let said = |change: &ImageChange<'_>| {
        let [previous, image] =
            [change.previous_image, change.image].map(|image| [image.name, image.digest].concat());
        let back = change.rolled_back.map(|time| format!("<{}", time / SECOND));
        format!("{previous}>{image}@{}{}", change.time / SECOND, back.unwrap_or_default())
    };
    Vec::from_iter(image_changes(&rows, &activity).iter().map(said)).join(" ")
}

/// More pods, a pause or a common start is no rollout. A rollback is one, and a canary that has gone
/// is not the image before the next. Over hours, the catalog's rows alone tell all that.
#[test]
fn rollouts_follow_what_ran() {
    let cases: [(&[Run], &str); 5] = [
        (
            &[
                ("1", "a", 0, 900),
                ("2", "a", 500, 2000),
                ("3", "a", 3000, 4000),
                ("4", "b", 0, 900),
            ],
            "",
        ),
        (
            &[
                ("1", "a", 0, 1200),
                ("2", "b", 1000, 2000),
                ("3", "b", 1100, 3000),
                ("4", "a", 2900, 4000),
            ],
            "a>b@1000<2900 b>a@2900",
        ),
        (
            &[("1", "a", 0, 5000), ("2", "b", 1000, 2000), ("3", "c", 3000, 9000)],
            "a>b@1000<2000 a>c@3000",
        ),
        (
            &[("1", "a", 0, 4000), ("2", "b", 1000, 4000), ("3", "c", 3000, 9000)],
            "a>b@1000 b>c@3000",
        ),
        (
            &[("1", "a", 0, 1000), ("2", "b", 500, 900), ("3", "c", 6000, 9000)],
            "a>b@500<900 a>c@6000",
        ),
    ];
    for (runs, expected) in cases {
        assert_eq!(changes_in(runs, true), expected);
    }
    for (runs, expected) in &cases[..4] {
        assert_eq!(changes_in(runs, false), *expected);
    }
}

/// A rollback within minutes is seen, and so is the same rollout made again, whether the pods get
/// new names or keep theirs.
#[test]
fn quick_rollback_and_second_try_are_seen() {
    for [one, two, three, four] in [["1", "2", "3", "4"], ["0"; 4]] {
        let runs = [
            (one, "a", 0, 600),
            (two, "b", 600, 700),
            (three, "a", 700, 800),
            (four, "b", 800, 900),
        ];
        assert_eq!(changes_in(&runs, true), "a>b@600<700 b>a@700<800 a>b@800");
    }
}

/// While a canary runs, neither another pod of the old image nor the replacement of its only one
/// rolls the canary back.
#[test]
fn running_canary_is_not_rolled_back() {
    let canary = ("2", "b", 600, 2000);
    assert_eq!(changes_in(&[("1", "a", 0, 900), canary, ("3", "a", 900, 2000)], true), "a>b@600");
    let replaced = changes_in(&[("1", "a", 0, 900), canary, ("3", "a", 1000, 2000)], true);
    assert!(!replaced.contains("@600<"), "{replaced}");
}

/// A new build under the old tag is a rollout, and another tag of the old build is none.
#[test]
fn builds_are_told_apart_by_digest() {
    assert_eq!(changes_in(&[("1", "a@1", 0, 600), ("2", "a@2", 600, 900)], true), "a1>a2@600");
    assert_eq!(changes_in(&[("1", "a@1", 0, 600), ("2", "b@1", 600, 900)], true), "");
}

/// An agent that adds the digest, or spells the image as the pod does, makes no rollout and hides none.
#[test]
fn upgrade_of_an_agent_is_no_rollout() {
    for (old, new) in [("a", "a@1"), ("docker.io/library/a:latest", "a@1"), ("alias", "a@1")] {
        // The second pod's node is upgraded later, and the third's never.
        let upgrade = [
            ("1", old, 0, 600),
            ("1", new, 610, 2000),
            ("2", old, 100, 900),
            ("2", new, 910, 2000),
            ("3", old, 700, 1000),
        ];
        assert_eq!(changes_in(&upgrade, true), "", "{old}");
        let rebuilt = [&upgrade[..], &[("4", "a@2", 2000, 3000)]].concat();
        assert_eq!(changes_in(&rebuilt, true), "a1>a2@2000", "{old}");
    }
    assert_eq!(
        changes_in(&[("1", "docker.io/x/a:1", 0, 600), ("2", "x/a:1@1", 5000, 6000)], true),
        ""
    );
    assert_eq!(changes_in(&[("1", "a", 0, 600), ("2", "b@2", 600, 900)], true), "a>b2@600");
}

/// A listed rollout is known again by its time and its images, whatever its ID and however little
/// the old series still tell. It is neither listed twice nor loses its mark.
#[test]
fn listed_rollouts_are_kept() {
    let runs =
        [("1", "a", 0, 600), ("2", "b", 600, 700), ("3", "a", 700, 800), ("4", "b", 800, 900)];
    let (series, activity) = series_of(&runs);
    let writes = |now: i64, activity: &Activity, listed: &[RolloutRow]| {
        let reconciler =
            Reconciler { profile_type: &ProfileType::cpu(), late: &[], kept: 0..now * SECOND };
        let writes = reconciler.writes(&image_changes(&series, activity), listed.to_vec());
        Vec::from_iter(writes.into_iter().map(|(row, _)| row))
    };
    let listed = writes(1000, &activity, &[]);
    assert_eq!(listed.len(), 3);
    assert_eq!(writes(1100, &activity, &listed), []);
    assert_eq!(writes(9000, &Activity::new(), &listed), []);

    let mut older = listed.clone();
    older[0] =
        RolloutRow { id: 7, place: 0, superseded: None, rolled_back: None, ..listed[0].clone() };
    assert_eq!(Reconciler::adopted(&older[..1], "cpu", ["", "web", ""]).len(), 1);
    let due = 1100 * SECOND;
    assert_eq!(writes(1100, &activity, &older), [RolloutRow { id: 7, due, ..listed[0].clone() }]);
}
