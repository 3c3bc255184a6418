//! The one transaction by which compaction and retention change what the store holds.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use sqlx::AssertSqlSafe;

use super::connect::Lock;
use super::pool::Connection;
use super::{BlockRow, Catalog, DictionaryRow, PAGE_BYTES, list, nanos, run};
use crate::store::garbage::check_not_orphaned;
use crate::store::{ObjectId, StoreError};

/// What a row of `blocks` takes with its indexes, beside its two large columns.
const ROW_BYTES: u64 = 256;

#[derive(Debug, Default)]
pub(in crate::store) struct Change {
    pub(in crate::store) old_segments: Vec<ObjectId>,
    pub(in crate::store) old_blocks: Vec<BlockRow>,
    /// Their objects are written already.
    pub(in crate::store) new_blocks: Vec<NewBlock>,
    /// A dictionary as it was read, unless it is new, and as it is to be.
    pub(in crate::store) dictionary: Option<(Option<DictionaryRow>, DictionaryRow)>,
    pub(in crate::store) moved: Option<Move>,
}

/// Gives all the blocks of one dictionary to a pruned copy of it, and so deletes the first.
#[derive(Debug)]
pub(in crate::store) struct Move {
    pub(in crate::store) from: i64,
    pub(in crate::store) to: i64,
    /// Those whose stacks the copy has. The change fails if any other would move.
    pub(in crate::store) blocks: BTreeSet<i64>,
}

#[derive(Debug)]
pub(in crate::store) struct NewBlock {
    pub(in crate::store) row: BlockRow,
    pub(in crate::store) outline: Vec<u8>,
    pub(in crate::store) costliest: Vec<u8>,
}

impl Catalog {
    /// False, with nothing changed, if another change has taken any of the same rows first. So
    /// claims only save work, and a collector that outlives its claim does no harm.
    pub(in crate::store) async fn apply(
        &self,
        change: &Change,
        now: Timestamp,
    ) -> Result<bool, StoreError> {
        let mut transaction = self.begin().await?;
        let connection = &mut *transaction;
        let old = change.dictionary.and_then(|(old, _)| old);
        let used = change.old_blocks.iter().filter_map(|block| block.dictionary);
        let left = change.moved.as_ref().map(|moved| moved.from);
        let dictionaries: BTreeSet<i64> = used.chain(old.map(|old| old.id)).chain(left).collect();

        // Locking these first keeps one that is gaining a block from being deleted as unused.
        let (locked, lock) = if change.old_blocks.is_empty() && left.is_none() {
            (&change.new_blocks.iter().filter_map(|it| it.row.dictionary).collect(), Lock::Shared)
        } else {
            (&dictionaries, Lock::Exclusive)
        };
        if !self.lock_dictionaries(connection, locked, lock).await? {
            transaction.rollback().await?;
            return Ok(false);
        }
        if let Some(moved) = &change.moved
            && !move_blocks(connection, moved).await?
        {
            transaction.rollback().await?;
            return Ok(false);
        }
        let blocks = change.old_blocks.iter().map(|block| block.id).collect();
        let segments: Vec<_> = change.old_segments.iter().map(|id| id.number).collect();
        for (table, ids) in [("blocks", &blocks), ("segments", &segments)] {
            let sql = format!("DELETE FROM {table} WHERE id IN ({})", list(ids.iter().copied()));
            if !ids.is_empty() && run(connection, sql).await? != ids.len() as u64 {
                transaction.rollback().await?;
                return Ok(false);
            }
        }
        if !segments.is_empty() {
            let sql = format!("DELETE FROM slices WHERE segment_id IN ({})", list(segments));
            run(connection, sql).await?;
        }

        let mut uses = Uses::default();
        change.old_blocks.iter().for_each(|block| uses.add(block.place.object, -1, 0));
        if let Some((old, new)) = &change.dictionary {
            if !replace_dictionary(connection, old.as_ref(), new).await? {
                transaction.rollback().await?;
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
        transaction.commit().await?;
        Ok(true)
    }

    /// False if one has gone. Taking them in order rules out a deadlock.
    async fn lock_dictionaries(
        &self,
        connection: &mut Connection,
        ids: &BTreeSet<i64>,
        lock: Lock,
    ) -> sqlx::Result<bool> {
        if ids.is_empty() {
            return Ok(true);
        }
        let (listed, clause) = (list(ids.iter().copied()), self.lock_clause(lock));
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
    /// Blocks share an object only until their first merge. If retention `is_deleting` some, their
    /// part counts as freed at once, or it would go on to delete all the others.
    async fn write(
        self,
        connection: &mut Connection,
        is_deleting: bool,
    ) -> Result<Vec<ObjectId>, StoreError> {
        let mut unused = Vec::new();
        for (id, (users, bytes)) in self.0 {
            if users > 0 {
                check_not_orphaned(id)?;
                sqlx::query("INSERT INTO objects (id, footprint_bytes, users) VALUES ($1, $2, $3)")
                    .bind(id.number)
                    .bind(bytes.next_multiple_of(PAGE_BYTES) as i64)
                    .bind(users)
                    .execute(&mut *connection)
                    .await?;
            } else if users < 0 {
                let update = "UPDATE objects SET users = users + $1,
                                footprint_bytes = footprint_bytes * (users + $3) / users
                              WHERE id = $2 RETURNING users";
                let update = sqlx::query_scalar::<_, i64>(update).bind(users).bind(id.number);
                let update = update.bind(if is_deleting { users } else { 0 });
                if update.fetch_all(&mut *connection).await? == [0] {
                    let delete = sqlx::query("DELETE FROM objects WHERE id = $1").bind(id.number);
                    delete.execute(&mut *connection).await?;
                    unused.push(id);
                }
            }
        }
        Ok(unused)
    }
}

/// False if the dictionary has gained a block since it was pruned.
async fn move_blocks(connection: &mut Connection, moved: &Move) -> sqlx::Result<bool> {
    let update = "UPDATE blocks SET dictionary_id = $1 WHERE dictionary_id = $2 RETURNING id";
    let update = sqlx::query_scalar::<_, i64>(update).bind(moved.to).bind(moved.from);
    Ok(update.fetch_all(connection).await?.iter().all(|id| moved.blocks.contains(id)))
}

/// False if the dictionary is no longer as it was read.
async fn replace_dictionary(
    connection: &mut Connection,
    old: Option<&DictionaryRow>,
    new: &DictionaryRow,
) -> sqlx::Result<bool> {
    let tail =
        |row: &DictionaryRow| row.tail.map_or((0, 0), |t| (t.object.number, t.length as i64));
    let (old_base, old_tail) = old.map_or((0, 0), |old| (old.base.object.number, tail(old).0));
    let upsert = sqlx::query(
        "INSERT INTO dictionaries
           (id, partition_id, open_until, base_id, base_bytes, tail_id, tail_bytes)
         VALUES ($1, $2, $3, $4, $5, $6, $7)
         ON CONFLICT (id) DO UPDATE SET base_id = $4, base_bytes = $5, tail_id = $6, tail_bytes = $7,
           open_until = CASE WHEN $3 = 0 THEN $3 ELSE dictionaries.open_until END
         WHERE dictionaries.base_id = $8 AND dictionaries.tail_id = $9",
    )
    .bind(new.id)
    .bind(new.partition)
    .bind(new.open_until)
    .bind(new.base.object.number)
    .bind(new.base.length as i64)
    .bind(tail(new).0)
    .bind(tail(new).1)
    .bind(old_base)
    .bind(old_tail);
    Ok(upsert.execute(connection).await?.rows_affected() == 1)
}

async fn delete_unused(
    connection: &mut Connection,
    dictionaries: BTreeSet<i64>,
) -> sqlx::Result<Vec<DictionaryRow>> {
    if dictionaries.is_empty() {
        return Ok(Vec::new());
    }
    let sql = format!(
        "DELETE FROM dictionaries WHERE id IN ({})
         AND NOT EXISTS (SELECT 1 FROM blocks WHERE dictionary_id = dictionaries.id) RETURNING {}",
        list(dictionaries),
        DictionaryRow::COLUMNS
    );
    sqlx::query_as(AssertSqlSafe(sql)).persistent(false).fetch_all(connection).await
}

async fn insert_block(connection: &mut Connection, block: &NewBlock) -> sqlx::Result<()> {
    let BlockRow { id, partition, first_time, last_time, place, rests_until, due_at, .. } =
        block.row;
    let sql = format!(
        "INSERT INTO blocks ({}, outline, costliest)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)",
        BlockRow::COLUMNS
    );
    let (dictionary, tier) = (block.row.dictionary.unwrap_or(0), block.row.tier as i64);
    let (object, offset, length) = (place.object.number, place.offset as i64, place.length as i64);
    let insert = [id, partition, dictionary, tier, first_time, last_time]
        .into_iter()
        .chain([object, offset, length, rests_until, due_at])
        .fold(sqlx::query(AssertSqlSafe(sql)), |insert, number| insert.bind(number));
    insert.bind(&block.outline[..]).bind(&block.costliest[..]).execute(connection).await.map(drop)
}
