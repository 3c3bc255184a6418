//! Brings the listed rollouts of one container in line with the changes that its series show.

use std::ops::Range;

use pilotlight_compact::{MINUTE, SECOND};
use pilotlight_profile::ProfileType;
use pilotlight_profile::time::timestamp;
use pilotlight_proto::v1::Rollout;
use pilotlight_report::diff;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::compare;
use super::images::ImageChange;
use super::pod_runs::{ContainerKey, Image};
use crate::store::RolloutRow;

/// Images that were first seen within this time of each other both ran before the agent did.
const LEAST_LEAD: i64 = 15 * SECOND;
/// Compaction moves the time of a slice by less than this.
const DRIFT: i64 = MINUTE;
/// Data that is younger than this is as exact as it ever was, so it can correct what was noted.
const EXACT_FOR: i64 = 30 * MINUTE;

pub(super) fn place_id(type_name: &str, place: ContainerKey<'_>) -> i64 {
    (xxh3_64([&[type_name][..], &place].concat().join("\0").as_bytes()) >> 1) as i64
}

/// The previous image and the new one.
pub(super) fn images_of(rollout: &Rollout) -> [Image<'_>; 2] {
    [
        Image { name: &rollout.previous_image, digest: &rollout.previous_digest },
        Image { name: &rollout.image, digest: &rollout.digest },
    ]
}

pub(super) struct Reconciler<'a> {
    pub(super) profile_type: &'a ProfileType,
    /// The times for which data has just come late.
    pub(super) late: &'a [Range<i64>],
    /// From the start of retention to now.
    pub(super) kept: Range<i64>,
}

impl Reconciler<'_> {
    /// Of the rows that have no `place` yet, those of this one.
    pub(super) fn adopted(
        rows: &[RolloutRow],
        type_name: &str,
        place: ContainerKey<'_>,
    ) -> Vec<RolloutRow> {
        let is_here = |row: &&RolloutRow| {
            let Rollout { namespace, workload, container, judgement, .. } = &row.rollout;
            [namespace, workload, container] == place
                && judgement.as_ref().is_some_and(|judgement| judgement.r#type == type_name)
        };
        rows.iter().filter(is_here).cloned().collect()
    }

    /// The rows that are new or have changed, each with whether it is to be judged again.
    pub(super) fn writes(
        &self,
        changes: &[ImageChange<'_>],
        listed: Vec<RolloutRow>,
    ) -> Vec<(RolloutRow, bool)> {
        let mut rows = listed.clone();
        rows.sort_by_key(|row| row.began);
        for change in changes {
            if change.time - change.previous.start >= LEAST_LEAD && change.time >= self.kept.start {
                self.apply(change, &mut rows);
            }
        }
        let write = |row: RolloutRow| {
            let old = listed.iter().find(|old| old.id == row.id);
            let has_changed = old != Some(&row);
            let is_reopened = old.is_some_and(|old| old.due != row.due);
            has_changed.then_some((row, is_reopened))
        };
        rows.into_iter().filter_map(write).collect()
    }

    fn apply(&self, change: &ImageChange<'_>, rows: &mut Vec<RolloutRow>) {
        let now = self.kept.end;
        let found = self.row_of(change);
        let window = compare::window(&found);
        let is_late =
            self.late.iter().any(|late| late.start < window.end && late.end > window.start);
        let has_previous =
            |row: &RolloutRow| change.previous.images.contains(&images_of(&row.rollout)[0]);
        // Once its data is old, one period may be all that is left of several tries.
        let is_try = |row: &RolloutRow| {
            (change.time - DRIFT..=change.period.end).contains(&row.began)
                && change.period.images.contains(&images_of(&row.rollout)[1])
                && (has_previous(row) || !is_late)
        };
        let (Some(first), Some(last)) =
            (rows.iter().position(is_try), rows.iter().rposition(is_try))
        else {
            return rows.push(found);
        };
        let noted = |old: Option<i64>, new: Option<i64>| match old {
            Some(time) if time < now - EXACT_FOR => old,
            _ => new,
        };
        if has_previous(&rows[last]) {
            rows[last].rolled_back = noted(rows[last].rolled_back, change.rolled_back);
        }
        let row = &mut rows[first];
        let judged_until = compare::window(row).end;
        row.place = found.place;
        row.superseded = noted(row.superseded, change.superseded);
        if is_late {
            row.began = found.began;
            row.previous_end = found.previous_end;
            row.found = now;
        }
        if is_late || compare::window(row).end != judged_until {
            row.due = found.due.max(now);
        }
    }

    fn row_of(&self, change: &ImageChange<'_>) -> RolloutRow {
        let &ImageChange { time, image, previous_image, .. } = change;
        let [namespace, workload, container] = change.place;
        let place = place_id(&self.profile_type.name, change.place);
        let images = [previous_image.name, previous_image.digest, image.name, image.digest];
        let id = xxh3_64_with_seed(images.join("\0").as_bytes(), (place ^ time).cast_unsigned());
        RolloutRow {
            id: (id >> 1) as i64,
            place,
            began: time,
            previous_end: change.previous.end.min(time),
            superseded: change.superseded,
            rolled_back: change.rolled_back,
            is_resumed: change.period.is_resumed,
            found: self.kept.end,
            due: time + compare::FIRST_LOOK,
            is_announced: false,
            rollout: Rollout {
                time: format!("{:.0}", timestamp(time)),
                namespace: namespace.into(),
                workload: workload.into(),
                container: container.into(),
                previous_image: previous_image.name.into(),
                previous_digest: previous_image.digest.into(),
                image: image.name.into(),
                digest: image.digest.into(),
                judgement: Some(diff::undecided(self.profile_type, "it has not been judged yet")),
                ..Rollout::default()
            },
        }
    }
}
