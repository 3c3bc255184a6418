//! The transaction that settles a group of batches.

use jiff::Timestamp;
use pilotlight_profile::Slice;
use pilotlight_proto::v1::ack::Outcome;
use sqlx::AnyConnection;

use super::{BlockRange, Catalog, SeriesId, nanos};
use crate::store::segments::SegmentId;
use crate::store::{Entry, Position, StoreError};

/// A file takes whole pages of this size.
const PAGE_BYTES: u64 = 4096;
/// What a row of `slices` takes with its two indexes, a little over.
const ROW_BYTES: u64 = 128;

/// What the catalog keeps of a slice.
#[derive(Debug)]
pub(crate) struct SliceRow {
    series: SeriesId,
    type_name: String,
    unit: String,
    labels: String,
    middle: i64,
    duration: i64,
    total: u128,
}

impl SliceRow {
    pub(crate) fn new(slice: &Slice) -> Self {
        let profile_type = slice.series.profile_type.clone();
        let labels = serde_json::to_string(&slice.series.labels).expect("labels are strings");
        let duration = nanos(slice.end).saturating_sub(nanos(slice.start));
        Self {
            series: SeriesId::new(&profile_type, &labels),
            type_name: profile_type.name,
            unit: profile_type.unit,
            labels,
            middle: nanos(slice.start) + duration / 2,
            duration,
            total: slice.total(),
        }
    }
}

impl Catalog {
    /// Advances each spool's mark and lists the blocks that won. The blocks of all `entries`, in
    /// order, are already in `segment`.
    pub(in crate::store) async fn commit(
        &self,
        segment: SegmentId,
        entries: &[Entry],
        now: Timestamp,
    ) -> Result<Vec<Outcome>, StoreError> {
        let mut transaction = self.writer.begin().await?;
        let mut outcomes = Vec::with_capacity(entries.len());
        let (mut offset, mut rows, mut last_time) = (0, 0, None);
        for Entry { position, contents } in entries {
            let is_new = match position {
                Some(position) => advance_mark(&mut transaction, *position, now).await?,
                None => true,
            };
            outcomes.push(match (is_new, contents) {
                (false, _) => Outcome::Duplicate,
                (true, None) => Outcome::Refused,
                (true, Some(_)) => Outcome::Stored,
            });
            let Some(contents) = contents else { continue };
            let block = BlockRange { segment, offset, length: contents.block.len() as u64 };
            offset += block.length;
            if is_new {
                for slice in &contents.slices {
                    insert_slice(&mut transaction, slice, block).await?;
                    rows += 1;
                    last_time = last_time.max(Some(slice.middle));
                }
            }
        }
        if let Some(last_time) = last_time {
            sqlx::query(
                "INSERT INTO segments (id, footprint_bytes, last_time) VALUES ($1, $2, $3)",
            )
            .bind(segment.0)
            .bind((offset.next_multiple_of(PAGE_BYTES) + rows * ROW_BYTES) as i64)
            .bind(last_time)
            .execute(&mut *transaction)
            .await?;
        }
        transaction.commit().await?;
        Ok(outcomes)
    }

    pub(in crate::store) async fn forget_spools(
        &self,
        before: Timestamp,
    ) -> Result<(), StoreError> {
        let delete = sqlx::query("DELETE FROM spools WHERE updated_at < $1").bind(nanos(before));
        delete.execute(&self.writer).await?;
        Ok(())
    }
}

/// False if the mark is already there or beyond.
async fn advance_mark(
    connection: &mut AnyConnection,
    position: Position,
    now: Timestamp,
) -> sqlx::Result<bool> {
    let upsert = sqlx::query(
        "INSERT INTO spools (id, mark, updated_at) VALUES ($1, $2, $3)
         ON CONFLICT (id) DO UPDATE SET mark = excluded.mark, updated_at = excluded.updated_at
         WHERE spools.mark < excluded.mark",
    )
    .bind(format!("{:032x}", position.spool))
    .bind(position.sequence)
    .bind(nanos(now));
    Ok(upsert.execute(connection).await?.rows_affected() > 0)
}

async fn insert_slice(
    connection: &mut AnyConnection,
    slice: &SliceRow,
    block: BlockRange,
) -> sqlx::Result<()> {
    sqlx::query(
        "INSERT INTO series (id, type, unit, labels, first_time, last_time)
         VALUES ($1, $2, $3, $4, $5, $5)
         ON CONFLICT (id) DO UPDATE SET
           first_time = CASE WHEN $5 < series.first_time THEN $5 ELSE series.first_time END,
           last_time = CASE WHEN $5 > series.last_time THEN $5 ELSE series.last_time END",
    )
    .bind(slice.series.0)
    .bind(&slice.type_name)
    .bind(&slice.unit)
    .bind(&slice.labels)
    .bind(slice.middle)
    .execute(&mut *connection)
    .await?;
    sqlx::query(
        "INSERT INTO slices (series_id, middle, duration, segment_id, block_offset, block_length,
                             total_high, total_low)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
    )
    .bind(slice.series.0)
    .bind(slice.middle)
    .bind(slice.duration)
    .bind(block.segment.0)
    .bind(block.offset as i64)
    .bind(block.length as i64)
    .bind((slice.total >> 32) as i64)
    .bind(i64::from(slice.total as u32))
    .execute(connection)
    .await?;
    Ok(())
}
