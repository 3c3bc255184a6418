//! When new series were refused at a limit, for the answers that lack them.

use std::collections::BTreeMap;
use std::ops::Range;

use pilotlight_compact::Tier;
use pilotlight_profile::{Labels, ProfileType, Selector, Series, Slice};
use sqlx::Row;
use sqlx::any::AnyRow;

use super::pool::Connection;
use super::series_cache::{id_of, json};
use super::view::{Listed, allows_partition};
use super::{Catalog, Excess, PARTITION_LABELS, Source, View, from_json, nanos};
use crate::store::Result;

/// A time in which new series of a partition, or of a whole source, were refused.
#[derive(Clone, Debug)]
pub(crate) struct RefusalRow {
    /// A partition's type and labels. For a whole source it has no type, and that one label.
    pub(crate) series: Series,
    pub(crate) time: Range<i64>,
}

impl RefusalRow {
    pub(crate) fn new(slice: &Slice, excess: Excess) -> Self {
        let mut series = slice.series.clone();
        series.labels.retain(|name, _| PARTITION_LABELS.contains(&&**name));
        if let Excess::Source(_) = excess {
            let source = Source::of(&series.labels).to_string();
            series.profile_type = ProfileType { name: String::new(), unit: String::new() };
            series.labels = Labels::from([("source".into(), source)]);
        }
        Self { series, time: nanos(slice.start)..nanos(slice.end) }
    }

    pub(crate) fn is_of_whole_source(&self) -> bool {
        self.series.profile_type.name.is_empty()
    }

    /// Joins rows into one for each series and hour, in order of their keys.
    pub(crate) fn joined(rows: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut joined = BTreeMap::new();
        for row in rows {
            let Range { start, end } = row.time;
            let time = &mut joined.entry(row.key()).or_insert(row).time;
            *time = time.start.min(start)..time.end.max(end);
        }
        joined.into_values().collect()
    }

    fn key(&self) -> (i64, i64) {
        let Series { profile_type, labels } = &self.series;
        (id_of(profile_type, &json(labels)), Tier::Hours.bucket(self.time.end))
    }
}

impl Listed for RefusalRow {
    fn heap_bytes(&self) -> usize {
        self.series.memory_bytes()
    }
}

pub(super) async fn write(connection: &mut Connection, rows: Vec<RefusalRow>) -> sqlx::Result<()> {
    for row in RefusalRow::joined(rows) {
        let (id, hour) = row.key();
        let upsert = "INSERT INTO refusals (id, hour, type, labels, first_time, last_time)
            VALUES ($1, $2, $3, $4, $5, $6)
            ON CONFLICT (id, hour) DO UPDATE SET
              first_time = CASE WHEN $5 < refusals.first_time THEN $5 ELSE refusals.first_time END,
              last_time = CASE WHEN $6 > refusals.last_time THEN $6 ELSE refusals.last_time END";
        let RefusalRow { series: Series { profile_type, labels }, time } = row;
        let upsert =
            statement!(upsert, id, hour, profile_type.name, json(&labels), time.start, time.end);
        upsert.execute(&mut *connection).await?;
    }
    Ok(())
}

impl Catalog {
    pub(in crate::store) async fn forget_refusals(&self, before: i64) -> Result<()> {
        self.write(statement!("DELETE FROM refusals WHERE last_time < $1", before)).await
    }
}

impl View {
    /// The refusals in the range that may have been of series which match.
    pub(crate) async fn refusals(
        &mut self,
        selector: &Selector,
        Range { start, end }: Range<i64>,
    ) -> Result<Vec<RefusalRow>> {
        let sql = format!(
            "SELECT type, labels, first_time, last_time FROM refusals
             WHERE type IN ($1, '') AND last_time >= {start} AND first_time < {end}"
        );
        let visible = self.visible.clone();
        let read = |row: &AnyRow| {
            let labels = from_json(&row.try_get::<String, _>(1)?)?;
            let profile_type = ProfileType { name: row.try_get(0)?, unit: String::new() };
            let series = Series { profile_type, labels };
            let row = RefusalRow { series, time: row.try_get(2)?..row.try_get(3)? };
            let may_match = match row.is_of_whole_source() {
                true => selector.allows("source", Source::of(&row.series.labels).into()),
                false => {
                    visible.covers(&row.series.labels)
                        && allows_partition(selector, &row.series.labels)
                }
            };
            Ok(may_match.then_some(row))
        };
        self.rows(sql, &[selector.type_name().to_owned()], read).await
    }
}
