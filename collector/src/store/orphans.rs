//! Objects that the catalog does not list.
//!
//! A crash leaves a few, which were never acknowledged, and those are deleted. An older copy of the
//! catalog leaves all that was stored since, and those are kept until someone asks. Meanwhile
//! compaction keeps the older objects that it replaces, so the newest catalog can still be put back.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::pin::pin;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use futures_util::TryStreamExt;
use jiff::Timestamp;
use object_store::ObjectStoreExt;
use object_store::path::Path as ObjectPath;
use serde::Serialize;

use super::block_objects::FOLDERS;
use super::deadline::{in_time, list_in_time};
use super::{Backends, CaptureId, ObjectId, Result, Store, open, results};

/// The object that holds the highest generation which the catalog has had.
pub(super) const GENERATION: &str = "generation";
/// Far longer than an object takes to be listed, if it ever is.
const SETTLING_TIME: Duration = Duration::from_secs(55 * 60);
/// The writes that a crash can cut short: a commit, and a compaction that spans two seconds.
const WRITES_OF_ONE_CRASH: usize = 3;
/// The same for all collectors of a shared store, in the hour between two sweeps.
const WRITES_OF_MANY_CRASHES: usize = 32;
const MAX_ABANDONED: usize = 100_000;

/// A number of objects that the catalog does not list, and their size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Orphans {
    pub objects: u64,
    pub bytes: u64,
}

impl Orphans {
    fn add(&mut self, bytes: u64) {
        self.objects += 1;
        self.bytes += bytes;
    }
}

/// What this collector knows of objects that may yet be listed.
#[derive(Debug, Default)]
pub(super) struct Suspects {
    /// By the monotonic clock, as a wall clock that is ahead would make every new object look old.
    first_seen: HashMap<ObjectId, Instant>,
    /// Its own, whose transactions failed. An outage explains any number of them.
    abandoned: HashSet<ObjectId>,
}

/// Deletes the orphans that a store has kept. Gives those that are deleted, and those that are
/// left because a running collector may be about to list them.
pub async fn delete_orphans(data_dir: &Path, backends: &Backends) -> Result<(Orphans, Orphans)> {
    let store = Store::inspect(data_dir, backends).await?;
    let lock = backends.objects.is_none().then(|| open::lock(data_dir).ok()).flatten();
    let (_, kept_until) = store.catalog.generation().await?;
    let (mut deleted, mut left) = (Orphans::default(), Orphans::default());
    for (id, bytes) in store.unlisted_objects().await? {
        let is_settled =
            Timestamp::now().duration_since(id.created()).unsigned_abs() > SETTLING_TIME;
        if lock.is_some() || (is_settled && id.number <= kept_until) {
            store.delete(id).await?;
            deleted.add(bytes);
        } else {
            left.add(bytes);
        }
    }
    for (path, bytes) in store.unlisted_results().await? {
        store.delete_path(&path).await?;
        deleted.add(bytes);
    }
    if left.objects == 0 {
        store.catalog.stop_keeping_orphans(kept_until).await?;
    }
    Ok((deleted, left))
}

impl Store {
    /// If the objects' generation is ahead of the catalog's, the catalog has been put back, and all
    /// that it does not list is kept from then on. Gives the higher of the two.
    pub(super) async fn notice_restore(&self) -> Result<i64> {
        let stored = self.read_named(GENERATION).await?.unwrap_or_default();
        let of_objects: i64 = String::from_utf8_lossy(&stored).trim().parse().unwrap_or(0);
        let (of_catalog, _) = self.catalog.generation().await?;
        if of_objects > of_catalog {
            tracing::warn!("the catalog is an older copy, and lacks what was stored since");
            self.catalog.keep_orphans_until(ObjectId::new_number()).await?;
            self.catalog.raise_generation(of_objects).await?;
        }
        Ok(of_objects.max(of_catalog))
    }

    /// Counts the catalog's generation up, and then the objects'.
    pub(super) async fn advance_generation(&self) -> Result<()> {
        let next = self.notice_restore().await?.saturating_add(1);
        self.catalog.raise_generation(next).await?;
        let path = ObjectPath::from(GENERATION);
        in_time(self.objects.put(&path, format!("{next}\n").into())).await?;
        Ok(())
    }

    /// Deletes what a crash left behind, and reports the rest. `alone_since` is a time before which
    /// no object can still be on its way into the catalog.
    pub(super) async fn sweep_orphans(
        &self,
        alone_since: Option<Timestamp>,
        now: Instant,
    ) -> Result<()> {
        self.advance_generation().await?;
        let unlisted = self.unlisted_objects().await?;
        let (_, mut kept_until) = self.catalog.generation().await?;
        let new = unlisted.keys().copied().filter(|id| id.number > kept_until).collect();
        let (mut doomed, unexplained) = self.settled(new, alone_since, now);
        let most = if self.sole { WRITES_OF_ONE_CRASH } else { WRITES_OF_MANY_CRASHES };
        if count_writes(&unexplained) <= most {
            doomed.extend(unexplained);
        } else {
            kept_until = unexplained.iter().map(|id| id.number).fold(kept_until, i64::max);
            self.catalog.keep_orphans_until(kept_until).await?;
        }
        for id in doomed.into_iter().filter(|id| id.number > kept_until) {
            self.delete(id).await?;
            self.metrics.deleted_segments.of("orphan").inc();
            tracing::info!(
                reason = "orphan",
                "deleted {id}, which a crash or an outage left unlisted"
            );
        }

        let mut kept = Orphans::default();
        unlisted.iter().filter(|(id, _)| id.number <= kept_until).for_each(|(_, &n)| kept.add(n));
        self.unlisted_results().await?.into_iter().for_each(|(_, bytes)| kept.add(bytes));
        self.metrics.orphan_objects.set(kept.objects as i64);
        self.metrics.orphan_bytes.set(kept.bytes as i64);
        if kept.objects > 0 {
            tracing::warn!(
                "keeping orphans ({}, of {}): objects that the catalog does not list, and that no \
                 crash explains (put back the newest catalog, or run `pilotlight store delete-orphans`)",
                kept.objects,
                ByteSize(kept.bytes)
            );
        } else if kept_until > 0 {
            self.catalog.stop_keeping_orphans(kept_until).await?;
        }
        Ok(())
    }

    /// Those that will never be listed: this collector's own failed writes, and the others.
    fn settled(
        &self,
        unlisted: Vec<ObjectId>,
        alone_since: Option<Timestamp>,
        now: Instant,
    ) -> (Vec<ObjectId>, Vec<ObjectId>) {
        let mut suspects = self.suspects.lock();
        let earlier = std::mem::take(&mut suspects.first_seen);
        let mut settled = Vec::new();
        for id in unlisted {
            let first_seen = earlier.get(&id).copied().unwrap_or(now);
            let is_from_before = alone_since.is_some_and(|since| id.created() < since);
            if is_from_before || now.duration_since(first_seen) >= SETTLING_TIME {
                settled.push(id);
            } else {
                suspects.first_seen.insert(id, first_seen);
            }
        }
        settled.into_iter().partition(|id| suspects.abandoned.remove(id))
    }

    /// Notes objects that this collector wrote, and could neither list nor delete.
    pub(super) fn abandon(&self, ids: Vec<ObjectId>) {
        let abandoned = &mut self.suspects.lock().abandoned;
        if abandoned.len() >= MAX_ABANDONED {
            abandoned.clear();
        }
        abandoned.extend(ids);
    }

    /// All that the catalog does not list. Beside a running collector, that can be a write under way.
    pub(super) async fn count_orphans(&self) -> Result<Orphans> {
        let mut orphans = Orphans::default();
        self.unlisted_objects().await?.into_values().for_each(|bytes| orphans.add(bytes));
        self.unlisted_results().await?.into_iter().for_each(|(_, bytes)| orphans.add(bytes));
        Ok(orphans)
    }

    /// The segments, blocks and debug files that the catalog does not list, with their sizes. A second look
    /// leaves out those that were being listed or deleted.
    async fn unlisted_objects(&self) -> Result<BTreeMap<ObjectId, u64>> {
        let mut unlisted = self.look_for_unlisted().await?;
        if !unlisted.is_empty() {
            let again = self.look_for_unlisted().await?;
            unlisted.retain(|id, _| again.contains_key(id));
        }
        Ok(unlisted)
    }

    async fn look_for_unlisted(&self) -> Result<BTreeMap<ObjectId, u64>> {
        let mut unlisted = BTreeMap::new();
        for folder in FOLDERS {
            let mut chunks = pin!(self.list(folder).try_chunks(500).map_err(|error| error.1));
            while let Some(chunk) = chunks.try_next().await? {
                let sizes = HashMap::<ObjectId, u64>::from_iter(chunk);
                let ids = self.catalog.unlisted(sizes.keys().copied().collect()).await?;
                unlisted.extend(ids.into_iter().map(|id| (id, sizes[&id])));
            }
        }
        Ok(unlisted)
    }

    /// A capture has its row before it has results and until after them, so no crash explains these.
    async fn unlisted_results(&self) -> Result<Vec<(ObjectPath, u64)>> {
        let objects: Vec<_> = list_in_time(&*self.objects, results::PREFIX).try_collect().await?;
        let listed = self.catalog.capture_ids().await?;
        let is_unlisted = |path: &ObjectPath| {
            let name = path.filename().and_then(|name| name.split_once('-'));
            name.and_then(|(id, _)| CaptureId::parse(id)).is_some_and(|id| !listed.contains(&id))
        };
        let unlisted = objects.into_iter().filter(|object| is_unlisted(&object.location));
        Ok(unlisted.map(|object| (object.location, object.size)).collect())
    }
}

/// A commit writes one segment. A compaction names all of its objects at once.
fn count_writes(ids: &[ObjectId]) -> usize {
    let (segments, compacted): (Vec<&ObjectId>, Vec<_>) =
        ids.iter().partition(|id| **id == ObjectId::segment(id.number));
    let seconds = HashSet::<_>::from_iter(compacted.iter().map(|id| id.created().as_second()));
    segments.len() + seconds.len()
}
