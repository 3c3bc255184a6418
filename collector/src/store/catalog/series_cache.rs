//! Keeps the `series` and `partitions` tables, writing each row only every few minutes.

use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};
use pilotlight_profile::labels::SERVICE;
use pilotlight_profile::{Labels, ProfileType, Series};
use xxhash_rust::xxh3::xxh3_64;

use super::label_cache::{LabelCache, LabelRows};
use super::pool::Connection;
use super::series_limits::ActiveSeries;
use super::{Catalog, SeriesLimits, SliceRow, from_json, nanos};
use crate::store::{PartitionId, Result, SeriesId};

/// With the type and unit, these make a partition.
pub(crate) const PARTITION_LABELS: [&str; 3] = ["namespace", "source", "workload"];
/// A row that was written is trusted for this long, and says that its series lasts this much longer.
pub(super) const TRUSTED_FOR: SignedDuration = SignedDuration::from_mins(5);

/// A hash, so that any collector gives a series or a partition the same ID without asking.
pub(super) fn id_of(profile_type: &ProfileType, labels_json: &str) -> i64 {
    let identity = [&*profile_type.name, &profile_type.unit, labels_json].join("\0");
    (xxh3_64(identity.as_bytes()) >> 1) as i64
}

pub(super) fn json(labels: &impl serde::Serialize) -> String {
    serde_json::to_string(labels).expect("labels are strings")
}

pub(super) fn partition_json(labels: &Labels) -> String {
    let pairs = PARTITION_LABELS.into_iter().filter_map(|name| labels.get_key_value(name));
    json(&pairs.filter(|(_, value)| !value.is_empty()).collect::<BTreeMap<_, _>>())
}

/// Whether a partition's own labels decide a label's value, so that all its series have the same.
pub(crate) fn is_told_by(partition: &Labels, name: &str) -> bool {
    PARTITION_LABELS.contains(&name) || name == SERVICE && partition.contains_key("workload")
}

/// Where the catalog files a series.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Address {
    pub(crate) partition: PartitionId,
    pub(crate) series: SeriesId,
}

pub(crate) fn address(Series { profile_type, labels }: &Series) -> Address {
    let partition = PartitionId(id_of(profile_type, &partition_json(labels)));
    Address { partition, series: SeriesId(id_of(profile_type, &json(labels))) }
}

/// The times for which a series' row is known to stand.
#[derive(Clone, Copy, Debug)]
pub(super) struct Listing {
    first: i64,
    last: i64,
    written: Timestamp,
}

/// The rows of `series` that this collector has lately written, and need not write again.
#[derive(Debug)]
pub(in crate::store) struct SeriesCache {
    listed: HashMap<SeriesId, Listing>,
    /// The rows of series past this many are written with every batch.
    capacity: usize,
    labels: LabelCache,
    pub(super) active: ActiveSeries,
}

/// What a transaction has written.
pub(super) struct Written(Vec<(SeriesId, Listing)>, LabelRows);

impl SeriesCache {
    pub(in crate::store) fn new(limits: SeriesLimits, memory_bytes: usize) -> Self {
        // The table may be half empty.
        let capacity = memory_bytes / 2 / (2 * size_of::<(SeriesId, Listing)>());
        let labels = LabelCache::new(memory_bytes / 2);
        Self { listed: HashMap::new(), capacity, labels, active: ActiveSeries::new(limits) }
    }

    fn covers(&self, slice: &SliceRow, now: Timestamp) -> bool {
        self.listed.get(&slice.series).is_some_and(|row| {
            (row.first..=row.last).contains(&slice.middle)
                && now.duration_since(row.written).abs() < TRUSTED_FOR
        })
    }

    /// Whether this collector has lately written the series' row.
    pub(super) fn lists(&self, series: SeriesId) -> bool {
        self.listed.contains_key(&series)
    }

    pub(super) fn forget_older_than(&mut self, age: SignedDuration, now: Timestamp) {
        self.listed.retain(|_, row| now.duration_since(row.written).abs() < age);
    }

    /// Writes the rows that the slices need. Pass what it gives to [`Self::trust`] once committed.
    pub(super) async fn write(
        &mut self,
        connection: &mut Connection,
        slices: Vec<&SliceRow>,
        now: Timestamp,
    ) -> sqlx::Result<Written> {
        let mut labels = LabelRows::default();
        slices.iter().for_each(|slice| self.labels.add_samples(&mut labels, slice, now));
        let ahead = TRUSTED_FOR.as_nanos() as i64;
        // Rows are written in order of ID, so that two collectors never wait for each other.
        let mut rows = BTreeMap::new();
        for slice in slices.into_iter().filter(|slice| !self.covers(slice, now)) {
            let (first, last) = (slice.middle, slice.middle.saturating_add(ahead));
            let new = (slice, Listing { first, last, written: now });
            let (_, row) = rows.entry(slice.series).or_insert(new);
            (row.first, row.last) = (row.first.min(first), row.last.max(last));
        }
        let series = rows.values().map(|(slice, _)| (&slice.profile_type, &*slice.labels));
        let partitions = write_partitions(connection, series.collect(), now).await?;
        for ((id, (slice, row)), partition) in rows.iter().zip(partitions) {
            let own = (partition, &from_json(&slice.labels)?);
            self.labels.add_series(&mut labels, own, [row.first, row.last], now);
            let upsert = "INSERT INTO series
                  (id, type, unit, labels, first_time, last_time, partition_id, touched_at, node)
                VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
                ON CONFLICT (id) DO UPDATE SET touched_at = $8, node = $9,
                  first_time = CASE WHEN $5 < series.first_time THEN $5 ELSE series.first_time END,
                  last_time = CASE WHEN $6 > series.last_time THEN $6 ELSE series.last_time END";
            let SliceRow { profile_type: ProfileType { name, unit }, labels, node, .. } = slice;
            let upsert = statement!(upsert, id, name, unit, labels, row.first, row.last, partition);
            upsert.bind(nanos(now)).bind(node.clone()).execute(&mut *connection).await?;
        }
        labels.write(connection, now).await?;
        Ok(Written(rows.into_iter().map(|(id, (_, row))| (id, row)).collect(), labels))
    }

    pub(super) fn trust(&mut self, Written(written, labels): Written, now: Timestamp) {
        self.labels.trust(labels, now);
        for (series, listing) in written {
            if self.listed.len() < self.capacity || self.lists(series) {
                self.listed.insert(series, listing);
            }
        }
    }

    /// Has the rows of these series written again, as they have been deleted.
    pub(super) fn distrust(&mut self, deleted: Vec<SeriesId>) {
        deleted.iter().for_each(|id| _ = self.listed.remove(id));
        if !deleted.is_empty() {
            self.labels.distrust();
        }
    }
}

/// Takes each series' type and labels, and gives the ID of its partition.
async fn write_partitions(
    connection: &mut Connection,
    series: Vec<(&ProfileType, &str)>,
    now: Timestamp,
) -> sqlx::Result<Vec<PartitionId>> {
    let mut rows = BTreeMap::new();
    let mut ids = Vec::new();
    for (profile_type, labels) in series {
        let labels = partition_json(&from_json(labels)?);
        let id = PartitionId(id_of(profile_type, &labels));
        rows.insert(id, (profile_type, labels));
        ids.push(id);
    }
    for (id, (ProfileType { name, unit }, labels)) in rows {
        let upsert = "INSERT INTO partitions (id, type, unit, labels, touched_at)
                      VALUES ($1, $2, $3, $4, $5) ON CONFLICT (id) DO UPDATE SET touched_at = $5";
        statement!(upsert, id, name, unit, labels, nanos(now)).execute(&mut *connection).await?;
    }
    Ok(ids)
}

impl Catalog {
    /// Gives a partition to each series that was stored before there were any.
    pub(in crate::store) async fn partition_series(&self, now: Timestamp) -> Result<()> {
        loop {
            let select = sqlx::query_as::<_, (i64, String, String, String)>(
                "SELECT id, type, unit, labels FROM series WHERE partition_id IS NULL LIMIT 5000",
            );
            let typed = |(id, name, unit, labels)| (id, ProfileType { name, unit }, labels);
            let rows: Vec<_> =
                select.fetch_all(&self.writer).await?.into_iter().map(typed).collect();
            if rows.is_empty() {
                return Ok(());
            }
            let mut transaction = self.begin().await?;
            let series = rows.iter().map(|(_, profile_type, labels)| (profile_type, &**labels));
            let partitions = write_partitions(&mut transaction, series.collect(), now).await?;
            for ((id, ..), partition) in rows.iter().zip(partitions) {
                let update = "UPDATE series SET partition_id = $1 WHERE id = $2";
                statement!(update, partition, id).execute(&mut transaction).await?;
            }
            transaction.commit().await?;
        }
    }
}
