//! Blocks and dictionaries as the catalog lists them.

use pilotlight_compact::Tier;
use sqlx::any::AnyRow;
use sqlx::{FromRow, Row};

use crate::store::{BlockId, BlockRange, DictionaryId, ObjectId, PartitionId};

/// A compacted block's row, without its two large columns. Times are Unix nanoseconds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BlockRow {
    pub(crate) id: BlockId,
    pub(crate) partition: PartitionId,
    /// `None` if it has one of its own.
    pub(crate) dictionary: Option<DictionaryId>,
    pub(crate) tier: Tier,
    pub(crate) first_time: i64,
    pub(crate) last_time: i64,
    pub(crate) place: BlockRange,
    /// Until when a new or an unreadable block waits to be merged. 0 for one that a merge wrote.
    pub(crate) rests_until: i64,
    /// When compaction should next look at it.
    pub(crate) due_at: i64,
}

impl BlockRow {
    pub(super) const COLUMNS: &str = "id, partition_id, dictionary_id, tier, first_time, \
        last_time, object_id, block_offset, block_length, rests_until, due_at";
    pub(super) const WIDTH: usize = 11;
}

impl FromRow<'_, AnyRow> for BlockRow {
    fn from_row(row: &AnyRow) -> sqlx::Result<Self> {
        let column = |index: usize| row.try_get::<i64, _>(index);
        let tier = Tier::of_number(column(3)?);
        Ok(Self {
            id: row.try_get(0)?,
            partition: row.try_get(1)?,
            dictionary: Some(column(2)?).filter(|&id| id != 0).map(DictionaryId),
            tier: tier.ok_or_else(|| sqlx::Error::Decode("a block's tier is unknown".into()))?,
            first_time: column(4)?,
            last_time: column(5)?,
            place: BlockRange {
                object: ObjectId::compacted(column(6)?),
                offset: column(7)? as u64,
                length: column(8)? as u64,
            },
            rests_until: column(9)?,
            due_at: column(10)?,
        })
    }
}

/// The row of a dictionary of stacks that some blocks of one partition share.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DictionaryRow {
    pub(crate) id: DictionaryId,
    pub(crate) partition: PartitionId,
    /// Until when it takes new stacks. 0 if it was closed early.
    pub(crate) open_until: i64,
    pub(crate) base: BlockRange,
    pub(crate) tail: Option<BlockRange>,
    /// Whether its tail is in an object with those of others.
    pub(crate) tail_is_packed: bool,
}

impl DictionaryRow {
    pub(super) const COLUMNS: &str = "id, partition_id, open_until, base_id, base_bytes, tail_id, tail_bytes, \
        tail_offset, tail_is_packed";

    /// The size of its parts.
    pub(crate) fn bytes(&self) -> u64 {
        self.parts().iter().map(|part| part.length).sum()
    }

    pub(crate) fn parts(&self) -> Vec<BlockRange> {
        [Some(self.base), self.tail].into_iter().flatten().collect()
    }
}

impl FromRow<'_, AnyRow> for DictionaryRow {
    fn from_row(row: &AnyRow) -> sqlx::Result<Self> {
        let column = |index: usize| row.try_get::<i64, _>(index);
        let part = |number, offset: i64, bytes: i64| BlockRange {
            object: ObjectId::compacted(number),
            offset: offset as u64,
            length: bytes as u64,
        };
        Ok(Self {
            id: row.try_get(0)?,
            partition: row.try_get(1)?,
            open_until: column(2)?,
            base: part(column(3)?, 0, column(4)?),
            tail: Some(part(column(5)?, column(7)?, column(6)?)).filter(|tail| tail.length > 0),
            tail_is_packed: column(8)? != 0,
        })
    }
}
