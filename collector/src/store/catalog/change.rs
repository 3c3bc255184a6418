//! The one transaction by which compaction and retention change what the store holds.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use sqlx::AssertSqlSafe;

use super::pool::Connection;
use super::{BlockRow, Catalog, DictionaryRow, ListedBlock, PAGE_BYTES, list, nanos, run};
use crate::store::garbage::check_not_orphaned;
use crate::store::{BlockId, BlockRange, DictionaryId, ObjectId, Result};

/// What a row of `blocks` takes with its indexes, beside its two large columns.
const ROW_BYTES: u64 = 256;

/// What one transaction takes out of the catalog, and what it lists in its place.
#[derive(Debug, Default)]
pub(in crate::store) struct Change {
    pub(in crate::store) old_segments: Vec<ObjectId>,
    pub(in crate::store) old_blocks: Vec<BlockRow>,
    /// Their objects are written already.
    pub(in crate::store) new_blocks: Vec<ListedBlock>,
    /// Each as it was read, unless it is new, and as it is to be.
    pub(in crate::store) dictionaries: Vec<(Option<DictionaryRow>, DictionaryRow)>,
    pub(in crate::store) moved: Option<Move>,
}

/// Gives all the blocks of one dictionary to a pruned copy of it, and so deletes the first.
#[derive(Debug)]
pub(in crate::store) struct Move {
    pub(in crate::store) from: DictionaryId,
    pub(in crate::store) to: DictionaryId,
    /// Those whose stacks the copy has. The change fails if any other would move.
    pub(in crate::store) blocks: BTreeSet<BlockId>,
}

impl Catalog {
    /// Makes a change. False, with nothing changed, if another has taken any of the same rows
    /// first. So claims only save work, and a collector that outlives its claim does no harm.
    pub(in crate::store) async fn apply(&self, change: &Change, now: Timestamp) -> Result<bool> {
        let mut transaction = self.begin().await?;
        let is_applied = self.try_to_apply(&mut transaction, change, now).await?;
        if is_applied {
            transaction.commit().await?
        } else {
            transaction.rollback().await?
        }
        Ok(is_applied)
    }

    async fn try_to_apply(
        &self,
        connection: &mut Connection,
        change: &Change,
        now: Timestamp,
    ) -> Result<bool> {
        let segments: Vec<_> = change.old_segments.iter().map(|id| id.number).collect();
        let old = change.dictionaries.iter().filter_map(|(old, _)| *old);
        let used = change.old_blocks.iter().filter_map(|block| block.dictionary);
        let left = change.moved.as_ref().map(|moved| moved.from);
        let mut dictionaries: BTreeSet<_> = used.chain(old.map(|old| old.id)).chain(left).collect();
        // Segments that are deleted, and not split, may be the last to use some.
        if change.new_blocks.is_empty() && !segments.is_empty() {
            let sql = format!(
                "SELECT DISTINCT dictionary_id FROM slices
                WHERE dictionary_id <> 0 AND segment_id IN ({})",
                list(&segments)
            );
            let select = sqlx::query_scalar::<_, DictionaryId>(AssertSqlSafe(sql));
            dictionaries.extend(select.persistent(false).fetch_all(&mut *connection).await?);
        }

        // Locking these first keeps one that is gaining a block from being deleted as unused.
        let (locked, lock) = if dictionaries.is_empty() && change.old_blocks.is_empty() {
            (&change.new_blocks.iter().filter_map(|new| new.row.dictionary).collect(), "FOR SHARE")
        } else {
            (&dictionaries, "FOR UPDATE")
        };
        if !self.lock_dictionaries(connection, locked, lock).await? {
            return Ok(false);
        }
        if let Some(moved) = &change.moved
            && !move_blocks(connection, moved).await?
        {
            return Ok(false);
        }
        let blocks = change.old_blocks.iter().map(|block| block.id.0).collect();
        for (table, ids) in [("blocks", &blocks), ("segments", &segments)] {
            let sql = format!("DELETE FROM {table} WHERE id IN ({})", list(ids));
            if !ids.is_empty() && run(connection, sql).await? != ids.len() as u64 {
                return Ok(false);
            }
        }
        if !segments.is_empty() {
            let sql = format!("DELETE FROM slices WHERE segment_id IN ({})", list(&segments));
            run(connection, sql).await?;
        }

        let mut uses = Uses::default();
        change.old_blocks.iter().for_each(|block| uses.add(block.place.object, -1, 0));
        for (old, new) in &change.dictionaries {
            if !replace_dictionary(connection, old.as_ref(), new).await? {
                return Ok(false);
            }
            old.iter().flat_map(DictionaryRow::parts).for_each(|part| uses.add(part.object, -1, 0));
            new.parts().iter().for_each(|part| uses.add(part.object, 1, part.length));
        }
        for block in &change.new_blocks {
            insert_block(connection, block).await?;
            let row_bytes = ROW_BYTES + (block.outline.len() + block.costliest.len()) as u64;
            uses.add(block.row.place.object, 1, block.row.place.length + row_bytes);
        }
        for unused in delete_unused(connection, dictionaries).await? {
            unused.parts().iter().for_each(|part| uses.add(part.object, -1, 0));
        }
        let mut garbage = uses.write(connection, change.new_blocks.is_empty()).await?;
        garbage.extend(&change.old_segments);
        if !change.new_blocks.is_empty() {
            // If this catalog is an older copy, the newest one may list what compaction replaces.
            let select = sqlx::query_scalar("SELECT orphans_kept_until FROM upkeep");
            let kept_until: i64 = select.fetch_one(&mut *connection).await?;
            garbage.retain(|id| id.number > kept_until);
        }
        if !garbage.is_empty() {
            let rows: Vec<_> =
                garbage.iter().map(|id| format!("('{id}',{})", nanos(now))).collect();
            let sql = format!("INSERT INTO garbage (path, since) VALUES {}", rows.join(","));
            run(connection, sql).await?;
        }
        Ok(true)
    }

    /// Locks dictionaries, in order so that there is no deadlock. False if one has gone.
    pub(super) async fn lock_dictionaries(
        &self,
        connection: &mut Connection,
        ids: &BTreeSet<DictionaryId>,
        lock: &str,
    ) -> sqlx::Result<bool> {
        if ids.is_empty() {
            return Ok(true);
        }
        let listed = list(ids);
        // A transaction in SQLite holds all rows already.
        let clause = if self.is_postgres { lock } else { "" };
        let sql =
            format!("SELECT id FROM dictionaries WHERE id IN ({listed}) ORDER BY id {clause}");
        let select = sqlx::query(AssertSqlSafe(sql)).persistent(false);
        Ok(select.fetch_all(connection).await?.len() == ids.len())
    }
}

/// For each object, how many users it gains, and its size if it is new.
#[derive(Default)]
struct Uses(BTreeMap<ObjectId, (i64, u64)>);

impl Uses {
    fn add(&mut self, id: ObjectId, users: i64, bytes: u64) {
        let sums = self.0.entry(id).or_default();
        *sums = (sums.0 + users, sums.1 + bytes);
    }

    /// Gives the objects that have lost their last user.
    ///
    /// Only blocks of about one time share an object. If retention `is_deleting` some, their
    /// part counts as freed at once, or it would go on to delete all the others.
    async fn write(self, connection: &mut Connection, is_deleting: bool) -> Result<Vec<ObjectId>> {
        let mut unused = Vec::new();
        for (id, (users, bytes)) in self.0 {
            if users > 0 {
                check_not_orphaned(id)?;
                let insert = "INSERT INTO objects (id, footprint_bytes, users) VALUES ($1, $2, $3)";
                let footprint = bytes.next_multiple_of(PAGE_BYTES) as i64;
                statement!(insert, id.number, footprint, users).execute(&mut *connection).await?;
            } else if users < 0 {
                let update = "UPDATE objects SET users = users + $1,
                                footprint_bytes = footprint_bytes * (users + $3) / users
                              WHERE id = $2 RETURNING users";
                let update = sqlx::query_scalar::<_, i64>(update).bind(users).bind(id.number);
                let update = update.bind(if is_deleting { users } else { 0 });
                if update.fetch_all(&mut *connection).await? == [0] {
                    let delete = statement!("DELETE FROM objects WHERE id = $1", id.number);
                    delete.execute(&mut *connection).await?;
                    unused.push(id);
                }
            }
        }
        Ok(unused)
    }
}

/// False if the dictionary has gained a block since it was pruned, or a segment has its keys.
async fn move_blocks(connection: &mut Connection, moved: &Move) -> sqlx::Result<bool> {
    let select = statement!("SELECT 1 FROM slices WHERE dictionary_id = $1 LIMIT 1", moved.from);
    if select.fetch_optional(&mut *connection).await?.is_some() {
        return Ok(false);
    }
    let update = "UPDATE blocks SET dictionary_id = $1 WHERE dictionary_id = $2 RETURNING id";
    let update = sqlx::query_scalar::<_, BlockId>(update).bind(moved.to).bind(moved.from);
    Ok(update.fetch_all(connection).await?.iter().all(|id| moved.blocks.contains(id)))
}

/// False if the dictionary is no longer as it was read.
async fn replace_dictionary(
    connection: &mut Connection,
    old: Option<&DictionaryRow>,
    new: &DictionaryRow,
) -> sqlx::Result<bool> {
    // An object's number and size. They are 0 for a part that is not there.
    let columns = |part: Option<BlockRange>| {
        part.map_or((0, 0), |part| (part.object.number, part.length as i64))
    };
    let (base, base_bytes) = columns(Some(new.base));
    let (tail, tail_bytes) = columns(new.tail);
    let (old_base, _) = columns(old.map(|old| old.base));
    let (old_tail, _) = columns(old.and_then(|old| old.tail));
    let upsert = "INSERT INTO dictionaries
          (id, partition_id, open_until, base_id, base_bytes, tail_id, tail_bytes, tail_offset,
        tail_is_packed) VALUES ($1, $2, $3, $4, $5, $6, $7, $10, $11)
        ON CONFLICT (id) DO UPDATE SET base_id = $4, base_bytes = $5, tail_id = $6, tail_bytes = $7,
        tail_offset = $10, tail_is_packed = $11,
          open_until = CASE WHEN $3 = 0 THEN $3 ELSE dictionaries.open_until END
        WHERE dictionaries.base_id = $8 AND dictionaries.tail_id = $9";
    let upsert = statement!(upsert, new.id, new.partition, new.open_until, base, base_bytes);
    let upsert = upsert.bind(tail).bind(tail_bytes).bind(old_base).bind(old_tail);
    let upsert = upsert.bind(new.tail.map_or(0, |tail| tail.offset as i64));
    let upsert = upsert.bind(i64::from(new.tail_is_packed));
    Ok(upsert.execute(connection).await?.rows_affected() == 1)
}

async fn delete_unused(
    connection: &mut Connection,
    dictionaries: BTreeSet<DictionaryId>,
) -> sqlx::Result<Vec<DictionaryRow>> {
    if dictionaries.is_empty() {
        return Ok(Vec::new());
    }
    let sql = format!(
        "DELETE FROM dictionaries WHERE id IN ({})
         AND NOT EXISTS (SELECT 1 FROM blocks WHERE dictionary_id = dictionaries.id)
        AND NOT EXISTS (SELECT 1 FROM slices WHERE dictionary_id = dictionaries.id) RETURNING {}",
        list(&dictionaries),
        DictionaryRow::COLUMNS
    );
    sqlx::query_as(AssertSqlSafe(sql)).persistent(false).fetch_all(connection).await
}

async fn insert_block(connection: &mut Connection, block: &ListedBlock) -> sqlx::Result<()> {
    let BlockRow { id, partition, first_time, last_time, place, rests_until, due_at, .. } =
        block.row;
    let sql = format!(
        "INSERT INTO blocks ({}, outline, costliest)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)",
        BlockRow::COLUMNS
    );
    let dictionary = block.row.dictionary.map_or(0, i64::from);
    let (object, offset, length) = (place.object.number, place.offset as i64, place.length as i64);
    let insert = [id.0, partition.0, dictionary, block.row.tier.number(), first_time, last_time]
        .into_iter()
        .chain([object, offset, length, rests_until, due_at])
        .fold(sqlx::query(AssertSqlSafe(sql)), |insert, number| insert.bind(number));
    insert.bind(&block.outline[..]).bind(&block.costliest[..]).execute(connection).await.map(drop)
}
