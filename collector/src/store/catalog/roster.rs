//! Keeps the `series` and `partitions` tables, writing each row only every few minutes.

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use pilotlight_profile::compact::{Address, Tier};
use pilotlight_profile::{Labels, ProfileType, Series};
use sqlx::{AnyConnection, AssertSqlSafe};
use xxhash_rust::xxh3::xxh3_64;

use super::{Catalog, IDS_PER_STATEMENT, SliceRow, list, nanos};
use crate::store::StoreError;

/// With the type and unit, these make a partition.
pub(crate) const PARTITION_LABELS: [&str; 3] = ["namespace", "source", "workload"];
/// A row that was written is trusted for this long, and says that its series lasts this much longer.
pub(super) const TRUSTED_FOR: SignedDuration = SignedDuration::from_mins(5);
const ACTIVE_FOR: SignedDuration = SignedDuration::from_mins(15);
/// Far longer than any collector trusts a row.
const KEPT_FOR: SignedDuration = SignedDuration::from_mins(30);
const RECOUNT_AFTER: SignedDuration = SignedDuration::from_mins(1);

/// A hash, so that any collector gives a series or a partition the same ID without asking.
pub(super) fn id_of(profile_type: &ProfileType, labels_json: &str) -> i64 {
    let identity = [&*profile_type.name, &profile_type.unit, labels_json].join("\0");
    (xxh3_64(identity.as_bytes()) >> 1) as i64
}

pub(super) fn json(labels: &impl serde::Serialize) -> String {
    serde_json::to_string(labels).expect("labels are strings")
}

fn partition_json(labels: &Labels) -> String {
    let pairs = PARTITION_LABELS.into_iter().filter_map(|name| labels.get_key_value(name));
    json(&pairs.filter(|(_, value)| !value.is_empty()).collect::<BTreeMap<_, _>>())
}

pub(crate) fn address(Series { profile_type, labels }: &Series) -> Address {
    let partition = id_of(profile_type, &partition_json(labels));
    Address { partition, series: id_of(profile_type, &json(labels)) }
}

/// The times for which a series' row is known to stand.
#[derive(Clone, Copy, Debug)]
pub(super) struct Listing {
    first: i64,
    last: i64,
    written: Timestamp,
}

/// What one collector knows of the table.
#[derive(Debug)]
pub(in crate::store) struct Roster {
    listed: HashMap<i64, Listing>,
    limit: u64,
    active: u64,
    counted: Timestamp,
}

impl Roster {
    pub(in crate::store) fn new(limit: u64) -> Self {
        Self { listed: HashMap::new(), limit, active: 0, counted: Timestamp::UNIX_EPOCH }
    }

    fn covers(&self, slice: &SliceRow, now: Timestamp) -> bool {
        self.listed.get(&slice.series).is_some_and(|row| {
            (row.first..=row.last).contains(&slice.middle)
                && now.duration_since(row.written).abs() < TRUSTED_FOR
        })
    }

    /// Whether the series of a batch fit within the limit. If so, they count towards it.
    pub(super) async fn admit(
        &mut self,
        connection: &mut AnyConnection,
        slices: &[SliceRow],
        admitted: &mut HashSet<i64>,
        now: Timestamp,
    ) -> sqlx::Result<bool> {
        let since = nanos(now - ACTIVE_FOR);
        if now.duration_since(self.counted).abs() > RECOUNT_AFTER {
            self.listed.retain(|_, row| now.duration_since(row.written).abs() < ACTIVE_FOR);
            let count = sqlx::query_scalar("SELECT COUNT(*) FROM series WHERE touched_at > $1");
            let count: i64 = count.bind(since).fetch_one(&mut *connection).await?;
            (self.active, self.counted) = (count as u64, now);
        }
        let is_unknown = |id: &i64| !self.listed.contains_key(id) && !admitted.contains(id);
        let mut new: HashSet<i64> = slices.iter().map(|s| s.series).filter(is_unknown).collect();
        for ids in Vec::from_iter(new.iter().copied()).chunks(IDS_PER_STATEMENT) {
            let ids = list(ids.iter().copied());
            let sql = format!("SELECT id, touched_at FROM series WHERE id IN ({ids})");
            let select = sqlx::query_as::<_, (i64, i64)>(AssertSqlSafe(sql)).persistent(false);
            for (id, _) in select.fetch_all(&mut *connection).await?.iter().filter(|r| r.1 > since)
            {
                new.remove(id);
            }
        }
        if !new.is_empty() && self.active + new.len() as u64 > self.limit {
            return Ok(false);
        }
        self.active += new.len() as u64;
        admitted.extend(new);
        Ok(true)
    }

    /// Writes the rows that the slices need. Pass what it gives to [`Self::trust`] once committed.
    pub(super) async fn write(
        &self,
        connection: &mut AnyConnection,
        slices: Vec<&SliceRow>,
        now: Timestamp,
    ) -> sqlx::Result<Vec<(i64, Listing)>> {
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
            sqlx::query(
                "INSERT INTO series
                   (id, type, unit, labels, first_time, last_time, partition_id, touched_at)
                 VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
                 ON CONFLICT (id) DO UPDATE SET touched_at = $8,
                   first_time = CASE WHEN $5 < series.first_time THEN $5 ELSE series.first_time END,
                   last_time = CASE WHEN $6 > series.last_time THEN $6 ELSE series.last_time END",
            )
            .bind(id)
            .bind(&slice.profile_type.name)
            .bind(&slice.profile_type.unit)
            .bind(&slice.labels)
            .bind(row.first)
            .bind(row.last)
            .bind(partition)
            .bind(nanos(now))
            .execute(&mut *connection)
            .await?;
        }
        Ok(rows.into_iter().map(|(id, (_, row))| (id, row)).collect())
    }

    pub(super) fn trust(&mut self, written: Vec<(i64, Listing)>) {
        self.listed.extend(written);
    }
}

/// Takes each series' type and labels, and gives the ID of its partition.
async fn write_partitions(
    connection: &mut AnyConnection,
    series: Vec<(&ProfileType, &str)>,
    now: Timestamp,
) -> sqlx::Result<Vec<i64>> {
    let (mut rows, mut ids) = (BTreeMap::new(), Vec::new());
    for (profile_type, labels) in series {
        let labels = partition_json(&serde_json::from_str(labels).map_err(sqlx::Error::decode)?);
        let id = id_of(profile_type, &labels);
        rows.insert(id, (profile_type, labels));
        ids.push(id);
    }
    for (id, (profile_type, labels)) in rows {
        sqlx::query(
            "INSERT INTO partitions (id, type, unit, labels, touched_at) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (id) DO UPDATE SET touched_at = $5",
        )
        .bind(id)
        .bind(&profile_type.name)
        .bind(&profile_type.unit)
        .bind(labels)
        .bind(nanos(now))
        .execute(&mut *connection)
        .await?;
    }
    Ok(ids)
}

impl Catalog {
    /// Gives a partition to each series that was stored before there were any.
    pub(in crate::store) async fn partition_series(
        &self,
        now: Timestamp,
    ) -> Result<(), StoreError> {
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
                let update = sqlx::query("UPDATE series SET partition_id = $1 WHERE id = $2");
                update.bind(partition).bind(id).execute(&mut *transaction).await?;
            }
            transaction.commit().await?;
        }
    }

    /// Deletes the series, and then the partitions, whose data is all gone.
    pub(in crate::store) async fn forget_series(&self, now: Timestamp) -> Result<(), StoreError> {
        let before = nanos(now - KEPT_FOR);
        // Compaction moves a slice's time by less than the coarsest resolution.
        sqlx::query(
            "DELETE FROM series WHERE touched_at < $1
             AND NOT EXISTS (SELECT 1 FROM slices WHERE series_id = series.id)
             AND NOT EXISTS (SELECT 1 FROM blocks WHERE partition_id = series.partition_id
                             AND last_time >= series.first_time - $2
                             AND first_time <= series.last_time + $2)",
        )
        .bind(before)
        .bind(Tier::Hours.resolution())
        .execute(&self.writer)
        .await?;
        sqlx::query(
            "DELETE FROM partitions WHERE touched_at < $1
             AND NOT EXISTS (SELECT 1 FROM series WHERE partition_id = partitions.id)",
        )
        .bind(before)
        .execute(&self.writer)
        .await?;
        Ok(())
    }
}
