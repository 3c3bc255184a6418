//! Reads the tables of labels' names and values, and deletes the rows whose data is gone.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use jiff::Timestamp;
use pilotlight_compact::Tier;
use pilotlight_profile::labels::SERVICE;
use pilotlight_profile::meter::OverBudget;
use pilotlight_profile::sample_labels::IDS;
use pilotlight_profile::waits::WAIT;
use sqlx::Row;
use sqlx::any::AnyRow;

use super::label_cache::{ANY_NAME, is_listed};
use super::series_cache::TRUSTED_FOR;
use super::view::for_partitions;
use super::{Catalog, IDS_PER_STATEMENT, PARTITION_LABELS, View, list, nanos, run};
use crate::store::{PartitionId, Result};

/// Up to so many rows of values are read by partition and then sorted. Where there are more, they
/// are read in order, and the first few are soon found.
const MAX_SORTED_ROWS: usize = 40_000;
/// Up to so many values are each looked up from the one before, which passes over the other
/// partitions' rows of it. A label with more values has few rows of each.
const MAX_SOUGHT_VALUES: usize = 5000;

/// Which of some labels a partition has on its samples, and which on its series.
#[derive(Clone, Debug, Default)]
pub(crate) struct LabelKinds {
    of_samples: BTreeSet<String>,
    of_series: BTreeSet<String>,
}

impl LabelKinds {
    fn is_on_samples(&self, name: &str) -> bool {
        self.of_samples.contains(name)
    }

    pub(crate) fn may_be_on_samples(&self, name: &str) -> bool {
        self.is_on_samples(name) || self.has_unlisted() && can_be_on_samples(name)
    }

    /// Whether its samples may have labels that the catalog does not know.
    pub(crate) fn has_unlisted(&self) -> bool {
        self.is_on_samples(ANY_NAME)
    }

    pub(crate) fn is_only_on_samples(&self, name: &str) -> bool {
        self.may_be_on_samples(name) && !self.of_series.contains(name)
    }
}

fn can_be_on_samples(name: &str) -> bool {
    is_listed(name) && name != SERVICE && !PARTITION_LABELS.contains(&name)
}

impl View {
    /// For each of the partitions whose samples may have any of these labels, at any time.
    pub(crate) async fn label_kinds(
        &mut self,
        partitions: &[PartitionId],
        names: impl Iterator<Item = &str>,
    ) -> Result<HashMap<PartitionId, LabelKinds>> {
        let names = BTreeSet::from_iter(names.filter(|name| can_be_on_samples(name)));
        let mut kinds = HashMap::<PartitionId, LabelKinds>::new();
        if names.is_empty() {
            return Ok(kinds);
        }
        let texts = Vec::from_iter(names.into_iter().chain([ANY_NAME]).map(String::from));
        let places = Vec::from_iter((1..=texts.len()).map(|place| format!("${place}"))).join(",");
        let sql = format!(
            "SELECT partition_id, name, of_samples FROM label_names WHERE name IN ({places})"
        );
        for sql in for_partitions(&sql, partitions) {
            let add = |row: &AnyRow| {
                let kinds = kinds.entry(row.try_get(0)?).or_default();
                let is_of_samples = row.try_get::<i64, _>(2)? != 0;
                let names =
                    if is_of_samples { &mut kinds.of_samples } else { &mut kinds.of_series };
                names.insert(row.try_get(1)?);
                Ok(())
            };
            self.for_each_row(sql, &texts, add).await?;
        }
        kinds.retain(|_, kinds| !kinds.of_samples.is_empty());
        Ok(kinds)
    }

    /// The labels that the partitions have in a range, but for IDs. With `of_samples`, only those
    /// that no series of the same partition has, and `wait`, which series have for just one value.
    pub(crate) async fn label_names(
        &mut self,
        partitions: &[PartitionId],
        Range { start, end }: Range<i64>,
        of_samples: bool,
    ) -> Result<BTreeSet<String>> {
        let only = match of_samples {
            true => {
                format!("HAVING MIN(of_samples) = 1 OR name = '{WAIT}' AND MAX(of_samples) = 1")
            }
            false => String::new(),
        };
        let mut names = BTreeSet::new();
        for ids in partitions.chunks(IDS_PER_STATEMENT) {
            let sql = format!(
                "SELECT DISTINCT name, MIN(of_samples) FROM label_names
                WHERE last_time >= {start} AND first_time < {end} AND partition_id IN ({})
                GROUP BY partition_id, name {only}",
                list(ids)
            );
            let read = |row: &AnyRow| Ok(Some((row.try_get(0)?, row.try_get(1)?)));
            let rows: Vec<(String, i64)> = self.rows(sql, &[], read).await?;
            let is_offered = |(name, of_samples): &(String, i64)| {
                name != ANY_NAME && (*of_samples == 0 || !IDS.contains(&&**name))
            };
            names.extend(rows.into_iter().filter(is_offered).map(|(name, _)| name));
        }
        Ok(names)
    }

    /// Visits at least the first `limit` values that a label has in the partitions in a range.
    pub(crate) async fn for_each_label_value(
        &mut self,
        partitions: &[PartitionId],
        name: &str,
        (Range { start, end }, limit): (Range<i64>, usize),
        mut visit: impl FnMut(String) -> Result<(), OverBudget>,
    ) -> Result<()> {
        let texts = [name.to_owned()];
        let visible = self.visible.clone();
        let mut visit = |row: &AnyRow| -> Result<()> {
            let value = String::from_utf8_lossy(row.try_get(0)?);
            Ok(visit(visible.show(name, &value).to_owned())?)
        };
        for ids in partitions.chunks(IDS_PER_STATEMENT).filter(|_| is_listed(name)) {
            let (ids, recent) = (list(ids), format!("name = $1 AND last_time >= {start}"));
            let some = format!(
                "FROM label_values WHERE partition_id IN ({ids}) AND {recent} LIMIT {MAX_SORTED_ROWS}"
            );
            let count = format!("SELECT COUNT(*), 0 FROM (SELECT 1 AS one {some}) AS found");
            let read = |row: &AnyRow| Ok(Some((row.try_get::<i64, _>(0)?, ())));
            let is_few = matches!(
                self.rows(count, &texts, read).await?[..],
                [(count, ())] if (count as usize) < MAX_SORTED_ROWS
            );
            let rows = match is_few {
                true => format!("(SELECT value, first_time {some}) AS listed WHERE"),
                // The sum keeps the database from using the index by partition.
                false => format!("label_values WHERE partition_id + 0 IN ({ids}) AND {recent} AND"),
            };
            let rows = format!("{rows} first_time < {end}");
            let mut found = 0;
            let mut add = |row: &AnyRow| {
                found += 1;
                visit(row)
            };
            if !is_few {
                let sought = first_values_by_seeking(&rows, limit.min(MAX_SOUGHT_VALUES));
                self.for_each_row(sought, &texts, &mut add).await?;
                if found < MAX_SOUGHT_VALUES || found == limit {
                    continue;
                }
            }
            let sql = format!("SELECT DISTINCT value FROM {rows} ORDER BY value LIMIT {limit}");
            self.for_each_row(sql, &texts, &mut visit).await?;
        }
        Ok(())
    }
}

/// A loose index scan, which neither database plans by itself. `rows` ends in a condition.
fn first_values_by_seeking(rows: &str, limit: usize) -> String {
    let first = |more| format!("(SELECT value FROM {rows} {more} ORDER BY value LIMIT 1)");
    format!(
        "WITH RECURSIVE found (known, number) AS (SELECT {}, 1
            UNION ALL SELECT {}, number + 1 FROM found WHERE known IS NOT NULL AND number < {limit})
        SELECT known FROM found WHERE known IS NOT NULL",
        first(""),
        first("AND value > found.known"),
    )
}

impl Catalog {
    /// Deletes the labels that ended by a time and have no data left: in some partitions, or else
    /// in those that are gone.
    pub(in crate::store) async fn forget_labels(
        &self,
        partitions: Option<&[PartitionId]>,
        until: i64,
        now: Timestamp,
    ) -> Result<()> {
        // A collector counts on a row that it has written for so long, and others' clocks differ.
        let settled = nanos(now - TRUSTED_FOR * if self.is_postgres { 6 } else { 1 });
        // A block's own times are those of its minutes or its hours.
        let (hours, hour) = (Tier::Hours.number(), Tier::Hours.resolution());
        let margin =
            format!("CASE tier WHEN {hours} THEN {hour} ELSE {} END", Tier::Minutes.resolution());
        let whose = match partitions {
            Some(ids) => format!("partition_id IN ({})", list(ids)),
            None => "partition_id NOT IN (SELECT id FROM partitions)".into(),
        };
        let mut transaction = self.begin().await?;
        for table in ["label_names", "label_values"] {
            let sql = format!(
                "DELETE FROM {table} WHERE {whose} AND last_time <= {until} AND touched_at < {settled}
                AND NOT EXISTS (SELECT 1 FROM blocks WHERE partition_id = {table}.partition_id
                    AND first_time - {margin} <= {table}.last_time)
                AND last_time < COALESCE((SELECT MIN(middle) FROM slices), {})",
                i64::MAX
            );
            run(&mut transaction, sql).await?;
        }
        Ok(transaction.commit().await?)
    }
}
