//! Lists the rollouts that the newest series show.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use jiff::Timestamp;
use pilotlight_profile::compact::timestamp;
use pilotlight_profile::{ProfileType, diff};
use pilotlight_proto::v1::Rollout;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::images::{ImageChange, image_changes, place_of};
use super::{MINUTE, SECOND, compare};
use crate::store::{RolloutRow, SeriesRow, Store, StoreError, nanos};

const TYPES: [&str; 2] = ["cpu", "alloc_space"];
/// Images that were first seen within this time of each other both ran before the agent did.
const LEAST_LEAD: i64 = 15 * SECOND;
/// A series' row can be committed this long after its time, or by a collector with another clock.
const OVERLAP: i64 = 30 * SECOND;

#[derive(Debug, Default)]
pub(super) struct Finder {
    /// The latest time at which a row that it has seen was written.
    mark: Option<i64>,
    /// The rows of the last look, each with that time.
    seen: HashSet<(i64, i64)>,
    /// Until when each image is known to run. One more pod of it is no cause to read a workload's
    /// whole past.
    running: HashMap<u64, i64>,
}

impl Finder {
    /// Rollouts before `horizon` are past retention.
    pub(super) async fn look(&mut self, store: &Store, horizon: i64) -> Result<(), StoreError> {
        let (mut view, now) = (store.catalog.view().await?, nanos(Timestamp::now()));
        let since = match self.mark {
            Some(mark) => mark - OVERLAP,
            None => view.last_touch().await?.min(now) - 15 * MINUTE,
        };
        let touched = view.touched_series(TYPES, since).await?;
        // For each partition with news, the times for which data came late.
        let mut news = BTreeMap::<i64, Vec<Range<i64>>>::new();
        for (row, touch) in touched.iter().filter(|it| !self.seen.contains(&(it.0.id, it.1))) {
            let goes_on =
                self.running.get(&image_of(row)).is_some_and(|&end| row.first_time <= end);
            let is_new = row.first_time > touch - 10 * MINUTE && !goes_on;
            let is_late = row.is_late(*touch);
            if place_of(&row.series).is_some() && (is_new || is_late || self.mark.is_none()) {
                let late =
                    (is_late && self.mark.is_some()).then_some(row.first_time..row.last_time);
                news.entry(row.partition).or_default().extend(late);
            }
        }
        let mut rows = Vec::new();
        for (&partition, late) in &news {
            let series = view.series(&[partition], None, horizon..i64::MAX).await?;
            let mut pairs = HashSet::new();
            for change in image_changes(&series) {
                let row = row_of(&series[0].series.profile_type, &change, now);
                let window = compare::window(&row);
                let reopened = late.iter().any(|it| it.start < window.end && it.end > window.start);
                let is_rollout = change.time - change.previous.start >= LEAST_LEAD;
                if is_rollout && change.time >= horizon && pairs.insert(row.id) {
                    rows.push((row, reopened));
                }
            }
        }
        drop(view);
        for (row, reopened) in rows {
            store.catalog.add_rollout(&row, reopened).await?;
        }
        self.mark = touched.iter().map(|it| it.1.min(now)).max().max(self.mark).or(Some(since));
        self.seen = touched.iter().map(|(row, touch)| (row.id, *touch)).collect();
        for (row, _) in &touched {
            let end = self.running.entry(image_of(row)).or_default();
            *end = row.last_time.max(*end);
        }
        self.running.retain(|_, end| *end > now - OVERLAP);
        Ok(())
    }
}

/// Stands for a series' image, in its container and partition.
fn image_of(row: &SeriesRow) -> u64 {
    let (place, image) = place_of(&row.series).unwrap_or_default();
    xxh3_64_with_seed([place[2], image].join("\0").as_bytes(), row.partition.cast_unsigned())
}

fn row_of(profile_type: &ProfileType, change: &ImageChange<'_>, now: i64) -> RolloutRow {
    let &ImageChange { time, place: [namespace, workload, container], image, previous } = change;
    let identity = [&*profile_type.name, namespace, workload, container, previous.image, image];
    RolloutRow {
        id: (xxh3_64(identity.join("\0").as_bytes()) >> 1) as i64,
        began: time,
        previous_end: previous.end.min(time),
        found: now,
        due: time + compare::FIRST_LOOK,
        is_announced: false,
        rollout: Rollout {
            time: format!("{:.0}", timestamp(time)),
            namespace: namespace.into(),
            workload: workload.into(),
            container: container.into(),
            previous_image: previous.image.into(),
            image: image.into(),
            judgement: Some(diff::undecided(profile_type, "it has not been judged yet")),
            ..Rollout::default()
        },
    }
}
