//! What a query reads of the catalog, all as it was at one moment.

use std::ops::Range;

use futures_util::TryStreamExt;
use pilotlight_profile::{ProfileType, Selector, Series};
use sqlx::any::AnyRow;
use sqlx::{Any, AssertSqlSafe, FromRow, Row, Transaction};

use super::roster::{TRUSTED_FOR, json};
use super::{BlockRow, Catalog, DictionaryRow, IDS_PER_STATEMENT, PARTITION_LABELS, list};
use crate::store::{BlockRange, ObjectId, StoreError};

/// Rows of one table that one query may hold.
const MAX_ROWS: usize = 2_000_000;
/// A longer label would make a slow pattern.
const MAX_PATTERN_BYTES: usize = 512;

/// A partition, with the labels that make it, or a series.
#[derive(Clone, Debug)]
pub(crate) struct SeriesRow {
    pub(crate) id: i64,
    pub(crate) partition: i64,
    pub(crate) series: Series,
    pub(crate) first_time: i64,
    /// Up to five minutes after its last data.
    pub(crate) last_time: i64,
}

impl SeriesRow {
    /// Whether its data was over two minutes old when the row was written.
    pub(crate) fn is_late(&self, touched_at: i64) -> bool {
        let (ahead, delay) = (TRUSTED_FOR.as_nanos() as i64, 120_000_000_000);
        self.last_time - ahead < touched_at - delay
    }
}

/// A block, with its two large columns. `costliest` is empty unless it was asked for.
#[derive(Debug)]
pub(crate) struct ListedBlock {
    pub(crate) row: BlockRow,
    pub(crate) outline: Vec<u8>,
    pub(crate) costliest: Vec<u8>,
}

/// A slice that is still in its segment.
#[derive(Debug)]
pub(crate) struct RawSlice {
    pub(crate) series: i64,
    pub(crate) partition: i64,
    pub(crate) time: Range<i64>,
    pub(crate) middle: i64,
    pub(crate) block: BlockRange,
    pub(crate) total: u128,
}

#[derive(Debug)]
pub(crate) struct View(Transaction<'static, Any>);

impl Catalog {
    pub(crate) async fn view(&self) -> Result<View, StoreError> {
        Ok(View(self.snapshot().await?))
    }
}

impl View {
    /// The partitions that may hold series which match.
    pub(crate) async fn partitions(
        &mut self,
        selector: Option<&Selector>,
    ) -> Result<Vec<SeriesRow>, StoreError> {
        let mut sql =
            "SELECT id, id, type, unit, labels, touched_at, touched_at FROM partitions".to_owned();
        let Some(selector) = selector else {
            return self.rows(sql, &[], |row| series_row(row).map(Some)).await;
        };
        let mut texts = vec![selector.type_name().to_owned()];
        sql += &format!(" WHERE type = $1{}", likes(selector, true, &mut texts));
        self.rows(sql, &texts, |row| {
            let row = series_row(row)?;
            let value = |name| row.series.labels.get(name).map_or("", String::as_str);
            let allowed = PARTITION_LABELS.iter().all(|&name| selector.allows(name, value(name)));
            Ok(allowed.then_some(row))
        })
        .await
    }

    /// The series that match, and that began before the range's end and ended after its start.
    pub(crate) async fn series(
        &mut self,
        partitions: &[i64],
        selector: Option<&Selector>,
        Range { start, end }: Range<i64>,
    ) -> Result<Vec<SeriesRow>, StoreError> {
        let mut texts = Vec::new();
        let likes = selector.map(|it| likes(it, false, &mut texts)).unwrap_or_default();
        let sql = format!(
            "SELECT id, partition_id, type, unit, labels, first_time, last_time FROM series
             WHERE last_time >= {start} AND first_time < {end}{likes}"
        );
        self.rows_in(&sql, partitions, &texts, |row| {
            let row = series_row(row)?;
            Ok(selector.is_none_or(|selector| selector.matches(&row.series)).then_some(row))
        })
        .await
    }

    /// When a series' row was last written. One with data is written every five minutes.
    pub(crate) async fn last_touch(&mut self) -> Result<i64, StoreError> {
        let select = sqlx::query_scalar("SELECT COALESCE(MAX(touched_at), 0) FROM series");
        Ok(select.fetch_one(&mut *self.0).await?)
    }

    /// The series of two types whose rows were written since then, each with that time.
    pub(crate) async fn touched_series(
        &mut self,
        types: [&str; 2],
        since: i64,
    ) -> Result<Vec<(SeriesRow, i64)>, StoreError> {
        let sql = format!(
            "SELECT id, partition_id, type, unit, labels, first_time, last_time, touched_at
             FROM series WHERE touched_at > {since} AND type IN ($1, $2)"
        );
        let read = |row: &AnyRow| Ok(Some((series_row(row)?, row.try_get(7)?)));
        self.rows(sql, &types.map(String::from), read).await
    }

    pub(crate) async fn blocks(
        &mut self,
        partitions: &[i64],
        Range { start, end }: Range<i64>,
        with_costliest: bool,
    ) -> Result<Vec<ListedBlock>, StoreError> {
        let (columns, more) = (BlockRow::COLUMNS, if with_costliest { ", costliest" } else { "" });
        let sql = format!(
            "SELECT {columns}, outline{more} FROM blocks
             WHERE last_time >= {start} AND first_time < {end}"
        );
        self.rows_in(&sql, partitions, &[], |row| {
            let costliest = with_costliest.then(|| row.try_get(BlockRow::WIDTH + 1)).transpose()?;
            Ok(Some(ListedBlock {
                row: BlockRow::from_row(row)?,
                outline: row.try_get(BlockRow::WIDTH)?,
                costliest: costliest.unwrap_or_default(),
            }))
        })
        .await
    }

    pub(crate) async fn dictionaries(
        &mut self,
        partitions: &[i64],
    ) -> Result<Vec<DictionaryRow>, StoreError> {
        let sql = format!("SELECT {} FROM dictionaries WHERE 1 = 1", DictionaryRow::COLUMNS);
        self.rows_in(&sql, partitions, &[], |row| DictionaryRow::from_row(row).map(Some)).await
    }

    pub(crate) async fn slices(
        &mut self,
        partitions: &[i64],
        Range { start, end }: Range<i64>,
    ) -> Result<Vec<RawSlice>, StoreError> {
        let sql = format!(
            "SELECT series_id, partition_id, middle, duration, segment_id, block_offset,
                    block_length, total_high, total_low
             FROM series JOIN slices ON series_id = series.id
             WHERE last_time >= {start} AND middle >= {start} AND middle < {end}"
        );
        self.rows_in(&sql, partitions, &[], |row| {
            let column = |index: usize| row.try_get::<i64, _>(index);
            let (middle, duration) = (column(2)?, column(3)?);
            let start = middle - duration / 2;
            let (object, offset) = (ObjectId::segment(column(4)?), column(5)? as u64);
            Ok(Some(RawSlice {
                series: column(0)?,
                partition: column(1)?,
                time: start..start + duration,
                middle,
                block: BlockRange { object, offset, length: column(6)? as u64 },
                total: ((column(7)? as u128) << 32) + column(8)? as u128,
            }))
        })
        .await
    }

    /// The types that have a series in the range.
    pub(crate) async fn types(
        &mut self,
        Range { start, end }: Range<i64>,
    ) -> Result<Vec<ProfileType>, StoreError> {
        let sql = format!(
            "SELECT DISTINCT type, unit FROM partitions WHERE EXISTS (
               SELECT 1 FROM series WHERE partition_id = partitions.id
               AND last_time >= {start} AND first_time < {end})"
        );
        let read =
            |row: &AnyRow| Ok(Some(ProfileType { name: row.try_get(0)?, unit: row.try_get(1)? }));
        self.rows(sql, &[], read).await
    }

    async fn rows_in<T>(
        &mut self,
        sql: &str,
        partitions: &[i64],
        texts: &[String],
        read: impl Fn(&AnyRow) -> sqlx::Result<Option<T>>,
    ) -> Result<Vec<T>, StoreError> {
        let mut all = Vec::new();
        for ids in partitions.chunks(IDS_PER_STATEMENT) {
            let sql = format!("{sql} AND partition_id IN ({})", list(ids.iter().copied()));
            all.append(&mut self.rows(sql, texts, &read).await?);
            check_count(all.len())?;
        }
        Ok(all)
    }

    async fn rows<T>(
        &mut self,
        sql: String,
        texts: &[String],
        read: impl Fn(&AnyRow) -> sqlx::Result<Option<T>>,
    ) -> Result<Vec<T>, StoreError> {
        let select = sqlx::query(AssertSqlSafe(sql)).persistent(false);
        let select = texts.iter().fold(select, |select, text| select.bind(text.clone()));
        let (mut rows, mut all) = (select.fetch(&mut *self.0), Vec::new());
        while let Some(row) = rows.try_next().await? {
            all.extend(read(&row)?);
            check_count(all.len())?;
        }
        Ok(all)
    }
}

fn check_count(rows: usize) -> Result<(), StoreError> {
    if rows > MAX_ROWS { Err(StoreError::TooManyRows(MAX_ROWS)) } else { Ok(()) }
}

fn series_row(row: &AnyRow) -> sqlx::Result<SeriesRow> {
    let profile_type = ProfileType { name: row.try_get(2)?, unit: row.try_get(3)? };
    let labels =
        serde_json::from_str(&row.try_get::<String, _>(4)?).map_err(sqlx::Error::decode)?;
    Ok(SeriesRow {
        id: row.try_get(0)?,
        partition: row.try_get(1)?,
        series: Series { profile_type, labels },
        first_time: row.try_get(5)?,
        last_time: row.try_get(6)?,
    })
}

/// Conditions that let the database pass over most rows which cannot match. Their patterns are
/// added to `texts`, to be bound.
fn likes(selector: &Selector, of_partition: bool, texts: &mut Vec<String>) -> String {
    let mut sql = String::new();
    for (name, value) in selector.required() {
        let pair = format!("{}:{}", json(&name), json(&value));
        if PARTITION_LABELS.contains(&name) == of_partition && pair.len() <= MAX_PATTERN_BYTES {
            let pair = pair.replace('!', "!!").replace('%', "!%").replace('_', "!_");
            texts.push(format!("%{pair}%"));
            sql += &format!(" AND labels LIKE ${} ESCAPE '!'", texts.len());
        }
    }
    sql
}
