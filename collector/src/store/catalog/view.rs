//! What a query reads of the catalog, all as it was at one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use futures_util::TryStreamExt;
use pilotlight_compact::{HOUR, MINUTE, Tier};
use pilotlight_profile::labels::SERVICE;
use pilotlight_profile::meter::OverBudget;
use pilotlight_profile::waits::OFFCPU;
use pilotlight_profile::{Conditions, Labels, ProfileType, Selector, Series};
use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, FromRow, Row};

use super::pool::Connection;
use super::series_cache::{TRUSTED_FOR, json};
use super::{
    BlockRow, Catalog, DictionaryRow, IDS_PER_STATEMENT, PARTITION_LABELS, from_json, is_told_by,
    label, list,
};
use crate::memory::{self, Charge};
use crate::rights::{NAMESPACE, Namespaces};
use crate::store::{Address, BlockRange, ObjectId, PartitionId, Result, SeriesId};

/// Rows are charged for in steps of this size.
const CHARGE_STEP_BYTES: usize = 64 << 10;
/// A row is charged for briefly at this size, so that 8,192 make a query a large one.
/// Few of those run at once, which leaves connections for the small ones.
const ROW_WEIGHT_BYTES: usize = 24 << 10;
const SELECT_PARTITIONS: &str =
    "SELECT id, id, type, unit, labels, touched_at, touched_at FROM partitions";
const SELECT_SERIES: &str =
    "SELECT id, partition_id, type, unit, labels, first_time, last_time FROM series";
/// A longer label would make a slow pattern.
const MAX_PATTERN_BYTES: usize = 512;

/// A partition, with the labels that make it, or a series.
#[derive(Clone, Debug)]
pub(crate) struct SeriesRow {
    /// Of no use in a partition's row.
    pub(crate) id: SeriesId,
    pub(crate) partition: PartitionId,
    pub(crate) series: Series,
    pub(crate) first_time: i64,
    /// Up to five minutes after its last data.
    pub(crate) last_time: i64,
}

impl SeriesRow {
    /// The time of the data for which the row was last written.
    pub(crate) fn last_known(&self) -> i64 {
        self.last_time - TRUSTED_FOR.as_nanos() as i64
    }

    /// Whether its data was over two minutes old when the row was written.
    pub(crate) fn is_late(&self, touched_at: i64) -> bool {
        self.last_known() < touched_at - 2 * MINUTE
    }
}

/// A block, with its two large columns. A read leaves `costliest` empty unless asked for it.
#[derive(Debug)]
pub(crate) struct ListedBlock {
    pub(crate) row: BlockRow,
    pub(crate) outline: Vec<u8>,
    pub(crate) costliest: Vec<u8>,
}

/// A slice that is still in its segment.
#[derive(Debug)]
pub(crate) struct RawSlice {
    pub(crate) address: Address,
    pub(crate) time: Range<i64>,
    pub(crate) block: BlockRange,
    pub(crate) total: u128,
}

/// A snapshot of the catalog, which charges the current query for the rows that it gives.
#[derive(Debug)]
pub(crate) struct View {
    transaction: Connection,
    /// It lists no other partitions, and everything else is found by its partition.
    pub(super) visible: Namespaces,
    /// For the rows that it has given. Whoever keeps many of them takes this too.
    pub(crate) memory: Charge,
}

impl Catalog {
    pub(crate) async fn view(&self, visible: &Namespaces) -> Result<View> {
        let transaction = self.snapshot().await?;
        Ok(View { transaction, visible: visible.clone(), memory: Charge::default() })
    }

    /// Those that have profiles, whoever may see them. It is for finding out who may.
    pub(crate) async fn namespaces(&self) -> Result<BTreeSet<String>> {
        let rows =
            self.select::<(String,)>("SELECT DISTINCT labels FROM partitions".into()).await?;
        let mut namespaces = BTreeSet::new();
        for (labels,) in rows {
            namespaces.extend(from_json::<Labels>(&labels)?.remove(NAMESPACE));
        }
        Ok(namespaces)
    }
}

impl View {
    /// The partitions that may hold series which match, and have a series `during` any range given.
    pub(crate) async fn partitions(
        &mut self,
        selector: &Selector,
        during: Option<Range<i64>>,
    ) -> Result<Vec<SeriesRow>> {
        let during =
            during.map(|range| format!(" AND {}", has_series_during(range))).unwrap_or_default();
        let mut texts = vec![selector.type_name().to_owned()];
        let likes = likes(selector, |name| PARTITION_LABELS.contains(&name), &mut texts);
        let sql = format!("{SELECT_PARTITIONS} WHERE type = $1{likes}{during}");
        self.visible_partitions(sql, &texts, |labels| allows_partition(selector, labels)).await
    }

    async fn visible_partitions(
        &mut self,
        sql: String,
        texts: &[String],
        wanted: impl Fn(&Labels) -> bool,
    ) -> Result<Vec<SeriesRow>> {
        let visible = self.visible.clone();
        self.rows(sql, texts, |row| {
            let row = series_row(row)?;
            let labels = &row.series.labels;
            Ok((visible.covers(labels) && wanted(labels)).then_some(row))
        })
        .await
    }

    pub(crate) async fn partition_ids(&mut self, selector: &Selector) -> Result<Vec<PartitionId>> {
        Ok(self.partitions(selector, None).await?.iter().map(|row| row.partition).collect())
    }

    pub(crate) async fn all_partitions(&mut self) -> Result<Vec<SeriesRow>> {
        self.visible_partitions(SELECT_PARTITIONS.into(), &[], |_| true).await
    }

    /// All of a partition's series that may have data from then on.
    pub(crate) async fn series_since(
        &mut self,
        partition: PartitionId,
        time: i64,
    ) -> Result<Vec<SeriesRow>> {
        let sql = format!("{SELECT_SERIES} WHERE last_time >= {time}");
        self.rows_in(&sql, &[partition], series_row).await
    }

    /// Those of [`Self::for_each_series`] that are `wanted`.
    pub(crate) async fn series(
        &mut self,
        partitions: &[PartitionId],
        selector: &Selector,
        range: Range<i64>,
        wanted: impl Fn(&Series) -> bool,
    ) -> Result<Vec<SeriesRow>> {
        let mut rows = Vec::new();
        let mut held = Charge::default();
        let keep = |row: SeriesRow| {
            if wanted(&row.series) {
                held.add(2 * size_of::<SeriesRow>() + row.series.memory_bytes())?;
                rows.push(row);
            }
            Ok(())
        };
        self.for_each_series(partitions, selector, range, keep).await?;
        self.memory.merge(held);
        Ok(rows)
    }

    /// The series that match or whose samples may, and that began before the range's end and ended after its start.
    pub(crate) async fn for_each_series(
        &mut self,
        partitions: &[PartitionId],
        selector: &Selector,
        Range { start, end }: Range<i64>,
        mut visit: impl FnMut(SeriesRow) -> Result<(), OverBudget>,
    ) -> Result<()> {
        let kinds = self.label_kinds(partitions, selector.labels()).await?;
        let mut alike = BTreeMap::<Conditions, Vec<PartitionId>>::new();
        for partition in partitions {
            let on_samples =
                |name: &str| kinds.get(partition).is_some_and(|it| it.may_be_on_samples(name));
            alike.entry(selector.conditions_on(on_samples)).or_default().push(*partition);
        }
        for (of_samples, partitions) in alike {
            let is_of_series = |name: &str| {
                let may_be_on_samples =
                    !(selector.conditions_on(|other| other == name) & of_samples).is_empty();
                !may_be_on_samples && name != SERVICE && !PARTITION_LABELS.contains(&name)
            };
            let mut texts = Vec::new();
            let likes = likes(selector, is_of_series, &mut texts);
            let sql =
                format!("{SELECT_SERIES} WHERE last_time >= {start} AND first_time < {end}{likes}");
            for sql in for_partitions(&sql, &partitions) {
                let read = |row: &AnyRow| {
                    let row = series_row(row)?;
                    if selector.leaves_to_samples(&row.series, of_samples).is_some() {
                        visit(row)?;
                    }
                    Ok(())
                };
                self.for_each_row(sql, &texts, read).await?;
            }
        }
        Ok(())
    }

    /// The first and the last time of all the series that match.
    pub(crate) async fn lives(&mut self, selector: &Selector) -> Result<Option<(i64, i64)>> {
        let ids = self.partition_ids(selector).await?;
        let mut lives: Vec<(i64, i64)> = Vec::new();
        if selector.labels().any(|name| !PARTITION_LABELS.contains(&name)) {
            let note = |row: SeriesRow| {
                lives.push((row.first_time, row.last_time));
                Ok(())
            };
            self.for_each_series(&ids, selector, 0..i64::MAX, note).await?;
        } else {
            for ids in ids.chunks(IDS_PER_STATEMENT) {
                let sql = format!(
                    "SELECT MIN(first_time), MAX(last_time) FROM series
                     WHERE partition_id IN ({}) GROUP BY partition_id",
                    list(ids)
                );
                let read = |row: &AnyRow| Ok(Some((row.try_get(0)?, row.try_get(1)?)));
                lives.extend(self.rows(sql, &[], read).await?);
            }
        }
        Ok(lives.into_iter().reduce(|all, life| (all.0.min(life.0), all.1.max(life.1))))
    }

    /// The time of the newest data that a bound has deleted, and that bound's flag.
    pub(crate) async fn last_deletion(&mut self) -> Result<Option<(i64, String)>> {
        let sql = "SELECT deleted_until, deleted_by FROM upkeep WHERE deleted_until > 0";
        Ok(sqlx::query_as(sql).fetch_optional(&mut self.transaction).await?)
    }

    /// When a series' row was last written. One with data is written every five minutes.
    pub(crate) async fn last_touch(&mut self) -> Result<i64> {
        let select = sqlx::query_scalar("SELECT COALESCE(MAX(touched_at), 0) FROM series");
        Ok(select.fetch_one(&mut self.transaction).await?)
    }

    /// The series of two types whose rows were written since then, each with that time.
    pub(crate) async fn for_each_touched_series(
        &mut self,
        types: [&str; 2],
        since: i64,
        mut visit: impl FnMut(SeriesRow, i64),
    ) -> Result<()> {
        let sql = format!(
            "SELECT id, partition_id, type, unit, labels, first_time, last_time, touched_at
             FROM series WHERE touched_at > {since} AND type IN ($1, $2)"
        );
        let visible = self.visible.clone();
        let read = |row: &AnyRow| {
            let series = series_row(row)?;
            if visible.covers(&series.series.labels) {
                visit(series, row.try_get(7)?);
            }
            Ok(())
        };
        self.for_each_row(sql, &types.map(String::from), read).await
    }

    /// Each partition with each node on which it had a series in the range.
    pub(crate) async fn placements(
        &mut self,
        partitions: &[PartitionId],
        Range { start, end }: Range<i64>,
    ) -> Result<Vec<(PartitionId, String)>> {
        let sql = format!(
            "SELECT DISTINCT partition_id, node FROM series
             WHERE node IS NOT NULL AND last_time >= {start} AND first_time < {end}"
        );
        self.rows_in(&sql, partitions, |row| FromRow::from_row(row)).await
    }

    /// The times in which nodes were recorded, as far as they overlap the range.
    pub(crate) async fn recordings(
        &mut self,
        type_name: &str,
        Range { start, end }: Range<i64>,
    ) -> Result<Vec<(String, Range<i64>)>> {
        let select = format!(
            "SELECT node, first_time, last_time FROM recordings AS run
             WHERE last_time > {start} AND first_time < {end}"
        );
        let mut sql = format!("{select} AND type = $1");
        // An interval without waits has no slice. But an unbroken recording of CPU time is one run
        // of one agent, and if that sent any waits it was looking for them throughout.
        if type_name == OFFCPU {
            sql += &format!(
                " UNION ALL {select} AND type = 'cpu' AND EXISTS (SELECT 1 FROM recordings
                  WHERE type = $1 AND node = run.node
                  AND last_time > run.first_time AND first_time < run.last_time)"
            );
        }
        let read = |row: &AnyRow| Ok(Some((row.try_get(0)?, row.try_get(1)?..row.try_get(2)?)));
        self.rows(sql, &[type_name.to_owned()], read).await
    }

    /// The blocks with a slice in the range, or with one of their hours partly in it: those of
    /// spans, or else the others.
    pub(crate) async fn blocks(
        &mut self,
        partitions: &[PartitionId],
        Range { start, end }: Range<i64>,
        of_spans: bool,
        with_costliest: bool,
    ) -> Result<Vec<ListedBlock>> {
        let (hours, spans) = (Tier::Hours.number(), Tier::Spans.number());
        let is = if of_spans { "=" } else { "<>" };
        let (earlier, later) = (start.saturating_sub(HOUR), end.saturating_add(HOUR));
        let columns = BlockRow::COLUMNS;
        let more = if with_costliest { ", costliest" } else { "" };
        let sql = format!(
            "SELECT {columns}, outline{more} FROM blocks
             WHERE last_time >= {earlier} AND first_time < {later} AND tier {is} {spans}
             AND (tier = {hours} OR last_time >= {start} AND first_time < {end})"
        );
        self.rows_in(&sql, partitions, |row| {
            let costliest = with_costliest.then(|| row.try_get(BlockRow::WIDTH + 1)).transpose()?;
            Ok(ListedBlock {
                row: BlockRow::from_row(row)?,
                outline: row.try_get(BlockRow::WIDTH)?,
                costliest: costliest.unwrap_or_default(),
            })
        })
        .await
    }

    pub(crate) async fn dictionaries(
        &mut self,
        partitions: &[PartitionId],
    ) -> Result<Vec<DictionaryRow>> {
        let sql = format!("SELECT {} FROM dictionaries WHERE 1 = 1", DictionaryRow::COLUMNS);
        self.rows_in(&sql, partitions, |row| FromRow::from_row(row)).await
    }

    pub(crate) async fn slices(
        &mut self,
        partitions: &[PartitionId],
        Range { start, end }: Range<i64>,
    ) -> Result<Vec<RawSlice>> {
        let sql = format!(
            "SELECT series_id, partition_id, middle, duration, segment_id, block_offset,
                    block_length, total_high, total_low
             FROM series JOIN slices ON series_id = series.id
             WHERE last_time >= {start} AND middle >= {start} AND middle < {end}"
        );
        self.rows_in(&sql, partitions, |row| {
            let column = |index: usize| row.try_get::<i64, _>(index);
            let (middle, duration) = (column(2)?, column(3)?);
            let start = middle - duration / 2;
            let (object, offset) = (ObjectId::segment(column(4)?), column(5)? as u64);
            Ok(RawSlice {
                address: Address { series: row.try_get(0)?, partition: row.try_get(1)? },
                time: start..start + duration,
                block: BlockRange { object, offset, length: column(6)? as u64 },
                total: ((column(7)? as u128) << 32) + column(8)? as u128,
            })
        })
        .await
    }

    /// The types that have a series in the range.
    pub(crate) async fn types(&mut self, range: Range<i64>) -> Result<Vec<ProfileType>> {
        let during = has_series_during(range);
        if !self.visible.is_all() {
            let sql = format!("{SELECT_PARTITIONS} WHERE {during}");
            let partitions = self.visible_partitions(sql, &[], |_| true).await?;
            let types = partitions.into_iter().map(|row| row.series.profile_type);
            return Ok(Vec::from_iter(BTreeSet::from_iter(types)));
        }
        let sql = format!("SELECT DISTINCT type, unit FROM partitions WHERE {during}");
        let read =
            |row: &AnyRow| Ok(Some(ProfileType { name: row.try_get(0)?, unit: row.try_get(1)? }));
        self.rows(sql, &[], read).await
    }

    async fn rows_in<T: Listed>(
        &mut self,
        sql: &str,
        partitions: &[PartitionId],
        read: impl Fn(&AnyRow) -> sqlx::Result<T>,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        for sql in for_partitions(sql, partitions) {
            all.append(&mut self.rows(sql, &[], |row| read(row).map(Some)).await?);
        }
        Ok(all)
    }

    pub(super) async fn rows<T: Listed>(
        &mut self,
        sql: String,
        texts: &[String],
        read: impl Fn(&AnyRow) -> sqlx::Result<Option<T>>,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        let mut bytes = 0;
        let mut held = Charge::default();
        let keep = |row: &AnyRow| {
            let Some(row) = read(row)? else { return Ok(()) };
            // Twice, as the vector doubles.
            bytes += 2 * size_of::<T>() + row.heap_bytes();
            if bytes > held.bytes() {
                held.resize(bytes + CHARGE_STEP_BYTES)?;
            }
            all.push(row);
            Ok(())
        };
        self.for_each_row(sql, texts, keep).await?;
        held.resize(bytes)?;
        self.memory.merge(held);
        Ok(all)
    }

    pub(super) async fn for_each_row(
        &mut self,
        sql: String,
        texts: &[String],
        mut visit: impl FnMut(&AnyRow) -> Result<()>,
    ) -> Result<()> {
        let select = sqlx::query(AssertSqlSafe(sql)).persistent(false);
        let select = texts.iter().fold(select, |select, text| select.bind(text.clone()));
        let mut rows = select.fetch(&mut self.transaction);
        while let Some(row) = rows.try_next().await? {
            drop(memory::charge(ROW_WEIGHT_BYTES)?);
            visit(&row)?;
            // Rows that are waiting would otherwise keep this thread from all other requests.
            tokio::task::consume_budget().await;
        }
        Ok(())
    }
}

/// A row that a query holds.
pub(super) trait Listed {
    /// By default, that of a name or two.
    fn heap_bytes(&self) -> usize {
        64
    }
}

impl Listed for SeriesRow {
    fn heap_bytes(&self) -> usize {
        self.series.memory_bytes()
    }
}

impl Listed for ListedBlock {
    fn heap_bytes(&self) -> usize {
        self.outline.len() + self.costliest.len()
    }
}

impl Listed for RawSlice {}
impl Listed for DictionaryRow {}
impl Listed for ProfileType {}
impl<A, B> Listed for (A, B) {}

/// A condition on a row of `partitions`. With `EXISTS` under a `DISTINCT`, SQLite visits every series.
fn has_series_during(Range { start, end }: Range<i64>) -> String {
    format!(
        "(SELECT 1 FROM series WHERE partition_id = partitions.id
          AND last_time >= {start} AND first_time < {end} LIMIT 1) IS NOT NULL"
    )
}

/// The statement once for each few of the partitions.
pub(super) fn for_partitions(sql: &str, partitions: &[PartitionId]) -> Vec<String> {
    let narrowed = |ids| format!("{sql} AND partition_id IN ({})", list(ids));
    partitions.chunks(IDS_PER_STATEMENT).map(narrowed).collect()
}

/// Whether a partition with these labels may have series that match.
pub(super) fn allows_partition(selector: &Selector, labels: &Labels) -> bool {
    let mut told = selector.labels().filter(|name| is_told_by(labels, name));
    told.all(|name| selector.allows(name, label(labels, name)))
}

fn series_row(row: &AnyRow) -> sqlx::Result<SeriesRow> {
    let profile_type = ProfileType { name: row.try_get(2)?, unit: row.try_get(3)? };
    let labels = from_json(&row.try_get::<String, _>(4)?)?;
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
fn likes(selector: &Selector, chosen: impl Fn(&str) -> bool, texts: &mut Vec<String>) -> String {
    let mut sql = String::new();
    for (name, value) in selector.required() {
        let pair = format!("{}:{}", json(&name), json(&value));
        if chosen(name) && pair.len() <= MAX_PATTERN_BYTES {
            let pair = pair.replace('!', "!!").replace('%', "!%").replace('_', "!_");
            texts.push(format!("%{pair}%"));
            sql += &format!(" AND labels LIKE ${} ESCAPE '!'", texts.len());
        }
    }
    sql
}
