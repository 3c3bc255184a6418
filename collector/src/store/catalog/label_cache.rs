//! Keeps the tables of labels' names and values, writing each row only every few minutes.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, Hash, RandomState};

use jiff::Timestamp;
use pilotlight_compact::{HOUR, MINUTE};
use pilotlight_profile::Labels;
use pilotlight_profile::labels::is_label_name;
use sqlx::AssertSqlSafe;

use super::pool::Connection;
use super::series_cache::TRUSTED_FOR;
use super::{Catalog, SliceRow, from_json, label, nanos};
use crate::store::{PartitionId, Result};

/// In place of a name: the partition's samples may have labels that have no row.
pub(super) const ANY_NAME: &str = "*";
/// Longer ones can be selected by, and are not listed. PostgreSQL's indexes take no longer row.
const MAX_NAME_BYTES: usize = 256;
const MAX_VALUE_BYTES: usize = 1024;
/// The most rows that a partition's samples add in an hour: of names, and of values for each name.
const MAX_NEW_ROWS: u32 = 1000;
const ROWS_PER_STATEMENT: usize = 200;

/// Whether the tables list a label of this name.
pub(super) fn is_listed(name: &str) -> bool {
    name.len() <= MAX_NAME_BYTES && is_label_name(name)
}

#[derive(Clone, Copy, Debug)]
struct Times {
    first: i64,
    last: i64,
}

impl Times {
    fn add(&mut self, other: Self) {
        *self = Self { first: self.first.min(other.first), last: self.last.max(other.last) };
    }
}

/// Rows to write. They are in order, so that two collectors never wait for each other.
#[derive(Debug, Default)]
pub(super) struct LabelRows {
    names: BTreeMap<(PartitionId, String, bool), Times>,
    values: BTreeMap<(String, String, PartitionId), Times>,
}

/// The rows that this collector has lately written, each by a hash of its key.
#[derive(Debug)]
pub(super) struct LabelCache {
    listed: HashMap<u64, (Times, Timestamp)>,
    /// The hour, and how many rows the samples of a partition have added in it for some name.
    added: HashMap<u64, (i64, u32)>,
    capacity: usize,
    hasher: RandomState,
}

impl LabelCache {
    pub(super) fn new(memory_bytes: usize) -> Self {
        // The table may be half empty.
        let capacity = memory_bytes / (2 * size_of::<(u64, (Times, Timestamp))>());
        let (listed, added, hasher) = Default::default();
        Self { listed, added, capacity, hasher }
    }

    /// Adds the rows that a series needs, whose own row stands for `first` to `last`.
    pub(super) fn add_series(
        &self,
        rows: &mut LabelRows,
        (partition, labels): (PartitionId, &Labels),
        [first, last]: [i64; 2],
        now: Timestamp,
    ) {
        let needed = Times { first, last };
        // With a little to spare, the labels that many series share are written once a minute.
        let times = Times { first, last: last.saturating_add(MINUTE) };
        for (name, value) in labels.iter().filter(|(name, _)| is_listed(name)) {
            if !self.covers((partition, &**name, false), needed, now) {
                rows.add_name(partition, name, false, times);
            }
            let key = (&**name, &**value, partition);
            if !self.covers(key, needed, now) {
                let is_shared = self.listed.contains_key(&self.hasher.hash_one(key));
                rows.add_value(partition, name, value, if is_shared { times } else { needed });
            }
        }
    }

    /// Adds the rows that a slice's samples need.
    pub(super) fn add_samples(&mut self, rows: &mut LabelRows, slice: &SliceRow, now: Timestamp) {
        let partition = slice.partition;
        let needed = Times { first: slice.middle, last: slice.middle };
        let times =
            Times { last: slice.middle.saturating_add(TRUSTED_FOR.as_nanos() as i64), ..needed };
        for (name, value) in slice.sample_labels.iter().flat_map(|set| set.iter()) {
            let key = (partition, name, true);
            if !self.covers(key, needed, now) {
                let is_pending = rows.names.contains_key(&(partition, name.to_owned(), true));
                let has_room = is_pending || self.has_room(key, (partition, ""), now);
                rows.add_name(partition, if has_room { name } else { ANY_NAME }, true, times);
            }
            let key = (name, value, partition);
            if !value.is_empty() && !self.covers(key, needed, now) {
                let is_pending = rows.values.contains_key(&(name.into(), value.into(), partition));
                if is_pending || self.has_room(key, (partition, name), now) {
                    rows.add_value(partition, name, value, times);
                }
            }
        }
    }

    fn covers(&self, key: impl Hash, needed: Times, now: Timestamp) -> bool {
        self.listed.get(&self.hasher.hash_one(key)).is_some_and(|&(times, written)| {
            times.first <= needed.first && needed.last <= times.last && is_fresh(written, now)
        })
    }

    /// Whether a row is there already, or else may be added to those of its `kind`.
    fn has_room(&mut self, key: impl Hash, kind: (PartitionId, &str), now: Timestamp) -> bool {
        if self.listed.contains_key(&self.hasher.hash_one(key)) {
            return true;
        }
        let hour = nanos(now) / HOUR;
        let added = self.added.entry(self.hasher.hash_one(kind)).or_default();
        *added = (hour, if added.0 == hour { added.1.saturating_add(1) } else { 1 });
        added.1 <= MAX_NEW_ROWS
    }

    /// For when some rows have been deleted.
    pub(super) fn distrust(&mut self) {
        self.listed.values_mut().for_each(|(_, written)| *written = Timestamp::UNIX_EPOCH);
    }

    /// Takes rows that have been committed.
    pub(super) fn trust(&mut self, LabelRows { names, values }: LabelRows, now: Timestamp) {
        if self.listed.len() + self.added.len() > self.capacity {
            self.listed.retain(|_, &mut (_, written)| is_fresh(written, now));
            self.added.retain(|_, &mut (hour, _)| hour == nanos(now) / HOUR);
            if self.listed.len() + self.added.len() > self.capacity / 4 * 3 {
                (self.listed, self.added) = Default::default();
            }
        }
        let names = names.into_iter().map(|(key, times)| (self.hasher.hash_one(key), times));
        let values = values.into_iter().map(|(key, times)| (self.hasher.hash_one(key), times));
        self.listed.extend(names.chain(values).map(|(key, times)| (key, (times, now))));
    }
}

fn is_fresh(written: Timestamp, now: Timestamp) -> bool {
    now.duration_since(written).abs() < TRUSTED_FOR
}

impl LabelRows {
    fn add_name(&mut self, partition: PartitionId, name: &str, of_samples: bool, times: Times) {
        self.names.entry((partition, name.into(), of_samples)).or_insert(times).add(times);
    }

    fn add_value(&mut self, partition: PartitionId, name: &str, value: &str, times: Times) {
        if (1..=MAX_VALUE_BYTES).contains(&value.len()) {
            self.values.entry((name.into(), value.into(), partition)).or_insert(times).add(times);
        }
    }

    pub(super) async fn write(
        &self,
        connection: &mut Connection,
        now: Timestamp,
    ) -> sqlx::Result<()> {
        let now = nanos(now);
        for rows in Vec::from_iter(&self.names).chunks(ROWS_PER_STATEMENT) {
            let tuples = rows.iter().zip(1..).map(|(((partition, _, of_samples), times), n)| {
                let Times { first, last } = times;
                format!("({},${n},{},{first},{last},{now})", partition.0, i64::from(*of_samples))
            });
            let sql = upsert("label_names", "partition_id, name, of_samples", tuples);
            let insert = sqlx::query(AssertSqlSafe(sql)).persistent(false);
            let insert = rows.iter().fold(insert, |insert, ((_, name, _), _)| insert.bind(name));
            insert.execute(&mut *connection).await?;
        }
        for rows in Vec::from_iter(&self.values).chunks(ROWS_PER_STATEMENT) {
            let tuples =
                rows.iter().zip(1..).map(|(((.., partition), Times { first, last }), n)| {
                    format!("(${},${},{},{first},{last},{now})", 2 * n - 1, 2 * n, partition.0)
                });
            let sql = upsert("label_values", "name, value, partition_id", tuples);
            let mut insert = sqlx::query(AssertSqlSafe(sql)).persistent(false);
            for ((name, value, _), _) in rows {
                insert = insert.bind(name).bind(value.as_bytes());
            }
            insert.execute(&mut *connection).await?;
        }
        Ok(())
    }
}

fn upsert(table: &str, key: &str, tuples: impl Iterator<Item = String>) -> String {
    format!(
        "INSERT INTO {table} ({key}, first_time, last_time, touched_at) VALUES {}
        ON CONFLICT ({key}) DO UPDATE SET touched_at = excluded.touched_at,
        first_time = CASE WHEN excluded.first_time < {table}.first_time
            THEN excluded.first_time ELSE {table}.first_time END,
        last_time = CASE WHEN excluded.last_time > {table}.last_time
            THEN excluded.last_time ELSE {table}.last_time END",
        Vec::from_iter(tuples).join(",")
    )
}

impl Catalog {
    /// Lists the labels of the series that were stored before labels were listed.
    pub(in crate::store) async fn list_older_labels(&self, now: Timestamp) -> Result<()> {
        let nothing = LabelCache::new(0);
        loop {
            let select = sqlx::query_as::<_, (i64, PartitionId, String, i64, i64)>(
                "SELECT series.id, partition_id, labels, first_time, last_time
                FROM series_without_labels AS old JOIN series ON series.id = old.id
                ORDER BY old.id LIMIT 5000",
            );
            let series = select.fetch_all(&self.writer).await?;
            let Some(&(last_id, ..)) = series.last() else { return Ok(()) };
            let mut rows = LabelRows::default();
            for &(_, partition, ref labels, first, last) in &series {
                let labels: Labels = from_json(labels)?;
                nothing.add_series(&mut rows, (partition, &labels), [first, last], now);
                // Only their blocks can tell. What agents sampled themselves had none.
                if label(&labels, "source") != "ebpf" {
                    rows.add_name(partition, ANY_NAME, true, Times { first, last });
                }
            }
            let mut transaction = self.begin().await?;
            rows.write(&mut transaction, now).await?;
            let delete = statement!("DELETE FROM series_without_labels WHERE id <= $1", last_id);
            delete.execute(&mut transaction).await?;
            transaction.commit().await?;
        }
    }
}
