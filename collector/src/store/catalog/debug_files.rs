//! The rows of debug files. A file that is replaced or deleted becomes garbage in the same transaction.

use jiff::Timestamp;
use pilotlight_profile::debug_files::is_build_id;

use super::{Catalog, IDS_PER_STATEMENT, list, nanos};
use crate::store::garbage::check_not_orphaned;
use crate::store::{ObjectId, Result};

const SELECT: &str =
    "SELECT build_id, object_id, bytes, checksum, has_lines, used_at FROM debug_files";

/// The debug file of one build.
#[derive(Clone, Debug)]
pub(crate) struct DebugFileRow {
    pub(crate) build_id: String,
    pub(crate) object: ObjectId,
    pub(crate) bytes: u64,
    pub(in crate::store) checksum: u64,
    pub(crate) has_lines: bool,
    /// In Unix nanoseconds.
    pub(crate) used_at: i64,
}

impl Catalog {
    pub(crate) async fn has_debug_files(&self) -> Result<bool> {
        let any = sqlx::query("SELECT object_id FROM debug_files LIMIT 1");
        Ok(any.fetch_optional(&self.readers).await?.is_some())
    }

    /// How many there are, and their size.
    pub(in crate::store) async fn debug_file_totals(&self) -> Result<(u64, u64)> {
        let sums = "SELECT COUNT(*), CAST(COALESCE(SUM(bytes), 0) AS BIGINT) FROM debug_files";
        let (count, bytes): (i64, i64) = sqlx::query_as(sums).fetch_one(&self.readers).await?;
        Ok((count as u64, bytes as u64))
    }

    /// Those of these builds that have one.
    pub(crate) async fn debug_files(&self, build_ids: &[&str]) -> Result<Vec<DebugFileRow>> {
        let sound = build_ids.iter().filter(|id| is_build_id(id));
        let quoted = Vec::from_iter(sound.map(|id| format!("'{id}'")));
        let mut rows = Vec::new();
        for some in quoted.chunks(IDS_PER_STATEMENT) {
            let condition = format!("WHERE build_id IN ({})", some.join(","));
            rows.extend(self.select_debug_files(&condition).await?);
        }
        Ok(rows)
    }

    /// Up to so many, of which the first has been unused for longest.
    pub(in crate::store) async fn debug_files_by_use(
        &self,
        most: u32,
    ) -> Result<Vec<DebugFileRow>> {
        self.select_debug_files(&format!("ORDER BY used_at LIMIT {most}")).await
    }

    async fn select_debug_files(&self, clauses: &str) -> Result<Vec<DebugFileRow>> {
        let rows: Vec<(String, i64, i64, i64, i64, i64)> =
            self.select(format!("{SELECT} {clauses}")).await?;
        let rows = rows.into_iter().map(|(build_id, object, bytes, checksum, lines, used_at)| {
            DebugFileRow {
                build_id,
                object: ObjectId::debug_file(object),
                bytes: bytes as u64,
                checksum: checksum.cast_unsigned(),
                has_lines: lines != 0,
                used_at,
            }
        });
        Ok(rows.collect())
    }

    /// Lists a file, unless its build has one that is no poorer. Says whether it is listed.
    pub(in crate::store) async fn list_debug_file(&self, file: &DebugFileRow) -> Result<bool> {
        let mut transaction = self.begin().await?;
        let has_lines = i64::from(file.has_lines);
        let poorer = "DELETE FROM debug_files WHERE build_id = $1 AND has_lines < $2
                      RETURNING object_id";
        let poorer = sqlx::query_scalar(poorer).bind(&*file.build_id).bind(has_lines);
        if let Some(replaced) = poorer.fetch_optional(&mut transaction).await? {
            to_garbage(ObjectId::debug_file(replaced)).execute(&mut transaction).await?;
        }
        let insert = statement!(
            "INSERT INTO debug_files (build_id, object_id, bytes, checksum, has_lines, used_at)
             VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (build_id) DO NOTHING",
            &*file.build_id,
            file.object.number,
            file.bytes as i64,
            file.checksum.cast_signed(),
            has_lines,
            file.used_at
        );
        let is_listed = insert.execute(&mut transaction).await?.rows_affected() > 0;
        check_not_orphaned(file.object)?;
        transaction.commit().await?;
        Ok(is_listed)
    }

    pub(crate) async fn unlist_debug_file(&self, object: ObjectId) -> Result<()> {
        let mut transaction = self.begin().await?;
        let delete = statement!("DELETE FROM debug_files WHERE object_id = $1", object.number);
        if delete.execute(&mut transaction).await?.rows_affected() > 0 {
            to_garbage(object).execute(&mut transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    pub(crate) async fn note_use_of_debug_files(&self, objects: &[ObjectId]) -> Result<()> {
        let now = nanos(Timestamp::now());
        for some in objects.chunks(IDS_PER_STATEMENT) {
            let numbers = list(some);
            let sql =
                format!("UPDATE debug_files SET used_at = {now} WHERE object_id IN ({numbers})");
            self.write(sqlx::query(sqlx::AssertSqlSafe(sql)).persistent(false)).await?;
        }
        Ok(())
    }
}

fn to_garbage(object: ObjectId) -> super::Query<'static, sqlx::Any, super::AnyArguments> {
    let insert = "INSERT INTO garbage (path, since) VALUES ($1, $2)";
    statement!(insert, object.to_string(), nanos(Timestamp::now()))
}
