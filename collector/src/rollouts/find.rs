//! Watches the catalog's series for workloads whose images may have changed, and lists their rollouts.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use jiff::Timestamp;
use pilotlight_compact::{MINUTE, SECOND};
use pilotlight_profile::ProfileType;
use pilotlight_profile::waits::OFFCPU;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::compare::{self, LONGEST};
use super::images::{ImageChange, changes};
use super::pod_runs::{ContainerKey, by_place, place_of, pod_runs};
use super::reconcile::{Reconciler, place_id};
use crate::query::{Activity, Querier, QueryError};
use crate::rights::Namespaces;
use crate::store::{PartitionId, RolloutRow, SeriesId, SeriesRow, Store, label, nanos};
use crate::text;

const TYPES: [&str; 2] = ["cpu", "alloc_space"];
/// A series' row can be committed this long after its time, or by a collector with another clock.
const OVERLAP: i64 = 30 * SECOND;
/// How often a container that has lately run several images is read. No row is written when one of
/// them stops, or when a pod goes back to a series that it had minutes ago.
const RIVALS_PERIOD: i64 = 20 * SECOND;
/// An image is remembered for this long after its end, so that the end is seen.
const REMEMBERED_FOR: i64 = 3 * MINUTE;

/// For each partition with news, the times for which data came late.
type News = BTreeMap<PartitionId, Vec<Range<i64>>>;

/// A write to a series' row, with enough of the row to tell whether it may show a rollout.
#[derive(Debug)]
struct Touch {
    series: SeriesId,
    time: i64,
    /// Its partition, and what stands for its container's name.
    container: (PartitionId, u64),
    image: u64,
    pod_run: Range<i64>,
    is_late: bool,
}

#[derive(Debug, Default)]
pub(super) struct Finder {
    /// The latest time at which a row that it has seen was written.
    mark: Option<i64>,
    /// The rows of the last look, each with that time.
    seen: HashSet<(SeriesId, i64)>,
    /// For each partition and container, until when each image is known to run. One more pod of
    /// its only image is no cause to read a workload's whole past.
    running: HashMap<(PartitionId, u64), HashMap<u64, i64>>,
    /// When the containers with several images were last read.
    rivals_read: i64,
}

impl Finder {
    /// Rollouts before `horizon` are past retention.
    pub(super) async fn look(
        &mut self,
        store: &Store,
        querier: &Querier,
        horizon: i64,
    ) -> Result<(), QueryError> {
        let now = nanos(Timestamp::now());
        let mut view = store.catalog.view(&Namespaces::All).await?;
        let since = match self.mark {
            Some(mark) => mark - OVERLAP,
            None => view.last_touch().await?.min(now) - 15 * MINUTE,
        };
        let mut touched = Vec::new();
        let mut latest = None;
        let note = |row: SeriesRow, time: i64| {
            latest = latest.max(Some(time.min(now)));
            touched.extend(keys_of(&row).map(|(container, image)| Touch {
                series: row.id,
                time,
                container,
                image,
                pod_run: row.first_time..row.last_time,
                is_late: row.is_late(time),
            }));
        };
        view.for_each_touched_series(TYPES, since, note).await?;
        drop(view);
        let mut news = self.news(&touched);
        if now >= self.rivals_read + RIVALS_PERIOD {
            self.rivals_read = now;
            for ((partition, _), _) in self.running.iter().filter(|(_, images)| images.len() > 1) {
                news.entry(*partition).or_default();
            }
        }
        if !news.is_empty() {
            list_rollouts(store, querier, &news, horizon..now).await?;
        }
        self.mark = latest.max(self.mark).or(Some(since));
        self.seen = touched.iter().map(|touch| (touch.series, touch.time)).collect();
        for Touch { container, image, pod_run, .. } in touched {
            let end = self.running.entry(container).or_default().entry(image).or_default();
            *end = pod_run.end.max(*end);
        }
        self.running.retain(|_, images| {
            images.retain(|_, end| *end > now - REMEMBERED_FOR);
            !images.is_empty()
        });
        Ok(())
    }

    fn news(&self, touched: &[Touch]) -> News {
        let mut news = News::new();
        for touch in touched.iter().filter(|touch| !self.seen.contains(&(touch.series, touch.time)))
        {
            let alone = self.running.get(&touch.container).filter(|images| images.len() == 1);
            let goes_on =
                alone.and_then(|images| images.get(&touch.image)) >= Some(&touch.pod_run.start);
            let is_new = touch.pod_run.start > touch.time - 10 * MINUTE && !goes_on;
            if is_new || touch.is_late || self.mark.is_none() {
                let late = (touch.is_late && self.mark.is_some()).then(|| touch.pod_run.clone());
                news.entry(touch.container.0).or_default().extend(late);
            }
        }
        news
    }
}

/// What stands for a series' container, and for its image.
fn keys_of(row: &SeriesRow) -> Option<((PartitionId, u64), u64)> {
    let ([.., container], image) = place_of(&row.series)?;
    let image = xxh3_64_with_seed(image.name.as_bytes(), xxh3_64(image.digest.as_bytes()));
    Some(((row.partition, xxh3_64(container.as_bytes())), image))
}

/// `kept` runs from the start of retention to now.
async fn list_rollouts(
    store: &Store,
    querier: &Querier,
    news: &News,
    kept: Range<i64>,
) -> Result<(), QueryError> {
    let unplaced = store.catalog.rollouts_of(0).await?;
    for (&partition, late) in news {
        let list = || list_of_partition(store, querier, partition, late, &kept, &unplaced);
        match querier.within_budget(list).await {
            // It would never pass, and must not stop the other workloads from being judged.
            Err(error @ QueryError::TooLarge(_)) => {
                tracing::warn!("cannot look for rollouts in a workload with so many pods: {error}");
            }
            listed => listed?.0?,
        }
    }
    Ok(())
}

/// Lists the rollouts of one partition's containers. Doing this again changes nothing more.
async fn list_of_partition(
    store: &Store,
    querier: &Querier,
    partition: PartitionId,
    late: &[Range<i64>],
    kept: &Range<i64>,
    unplaced: &[RolloutRow],
) -> Result<(), QueryError> {
    let catalog = &store.catalog;
    let mut view = catalog.view(&Namespaces::All).await?;
    let series = view.series_since(partition, kept.start).await?;
    std::mem::take(&mut view.memory).keep();
    drop(view);
    for (place, rows) in by_place(&series) {
        let profile_type = &rows[0].series.profile_type;
        let from = late.iter().map(|late| late.start).fold(kept.end, i64::min) - LONGEST;
        let activity = activity(querier, place, &rows, from..kept.end + MINUTE).await?;
        let changes = changes(place, pod_runs(&rows, &activity));
        if changes.is_empty() {
            continue;
        }
        let waits = ProfileType::named(OFFCPU);
        let with_waits = match *profile_type == ProfileType::cpu() {
            true => with_waits(store, rows[0], &changes).await?,
            false => Vec::new(),
        };
        for (profile_type, changes) in [(profile_type, &changes), (&waits, &with_waits)] {
            if changes.is_empty() {
                continue;
            }
            let mut listed = catalog.rollouts_of(place_id(&profile_type.name, place)).await?;
            listed.extend(Reconciler::adopted(unplaced, &profile_type.name, place));
            let reconciler = Reconciler { profile_type, late, kept: kept.clone() };
            for (row, reopened) in reconciler.writes(changes, listed) {
                catalog.put_rollout(&row, reopened).await?;
            }
        }
    }
    Ok(())
}

/// Of the changes that a container's `cpu` shows, those around which it has waits too. The series of
/// waits cannot show a rollout themselves, as they pause whenever nothing waits.
async fn with_waits<'a>(
    store: &Store,
    row: &SeriesRow,
    changes: &[ImageChange<'a>],
) -> Result<Vec<ImageChange<'a>>, QueryError> {
    let equal = |name| [name, "=", label(&row.series.labels, name)];
    let selector =
        text::selector(OFFCPU, ["namespace", "workload", "container", "source"].map(equal));
    // Labels that are too long for a selector must not stop the other workloads from being judged.
    let Ok(selector) = selector.parse() else { return Ok(Vec::new()) };
    let Some((first, last)) = store.catalog.view(&Namespaces::All).await?.lives(&selector).await?
    else {
        return Ok(Vec::new());
    };
    let is_near =
        |change: &&ImageChange<'_>| (first - LONGEST..last + LONGEST).contains(&change.time);
    Ok(changes.iter().filter(is_near).cloned().collect())
}

/// What [`image_changes`](super::image_changes) needs to tell quick rollbacks in the hour before `end`.
pub(crate) async fn latest_activity(
    querier: &Querier,
    rows: &[SeriesRow],
    end: Timestamp,
) -> Result<Activity, QueryError> {
    let end = nanos(end.min(Timestamp::now()));
    let mut all = Activity::new();
    for (place, rows) in by_place(rows) {
        all.extend(activity(querier, place, &rows, end - LONGEST..end).await?);
    }
    Ok(all)
}

/// When a container's series had samples. Empty unless it had several images in the range.
async fn activity(
    querier: &Querier,
    place: ContainerKey<'_>,
    rows: &[&SeriesRow],
    range: Range<i64>,
) -> Result<Activity, QueryError> {
    let recent = rows.iter().filter(|row| row.last_time >= range.start);
    if recent.filter_map(|row| keys_of(row)).collect::<HashSet<_>>().len() < 2 {
        return Ok(Activity::new());
    }
    let selector = compare::selector(&rows[0].series.profile_type.name, place, &[]);
    let read = async { querier.activity(&compare::selection(&selector, range)?).await };
    match read.await {
        // These would never pass, and must not stop the other workloads from being judged.
        Err(QueryError::TooLarge(_) | QueryError::Selector(_)) => Ok(Activity::new()),
        activity => activity,
    }
}
