//! Keeps SQLite's files no larger than they need be. For PostgreSQL, these do nothing.

use super::{Catalog, PAGE_BYTES};
use crate::store::Result;

/// A larger catalog from an earlier release is not rewritten. It reuses its free pages.
const MAX_REWRITTEN_BYTES: u64 = 64 << 20;
/// Fewer free pages than this, or than a twentieth of all, are left for new rows.
const SPARE_PAGES: i64 = 16;

impl Catalog {
    /// Lets the file shrink from now on. That takes a rewrite, for which there must be room.
    pub(in crate::store) async fn allow_shrinking(&self, free: u64) -> Result<()> {
        if self.is_postgres || self.pragma("PRAGMA auto_vacuum").await? != 0 {
            return Ok(());
        }
        if self.pragma("PRAGMA page_count").await? as u64 * PAGE_BYTES
            <= MAX_REWRITTEN_BYTES.min(free / 4)
        {
            let rewrite = sqlx::raw_sql("PRAGMA auto_vacuum = INCREMENTAL; VACUUM");
            rewrite.execute(&self.writer).await?;
        }
        Ok(())
    }

    /// Has the log reused before it grows to its usual 4 MiB, for which a full volume has no room.
    pub(in crate::store) async fn keep_log_short(&self) -> Result<()> {
        if !self.is_postgres {
            sqlx::raw_sql("PRAGMA wal_autocheckpoint = 32").execute(&self.writer).await?;
        }
        Ok(())
    }

    /// Gives up to 16 MiB of free pages back to the volume, and the log too if no query needs it.
    pub(in crate::store) async fn shrink(&self) -> Result<()> {
        if self.is_postgres {
            return Ok(());
        }
        let spare = SPARE_PAGES.max(self.pragma("PRAGMA page_count").await? / 20);
        if self.pragma("PRAGMA freelist_count").await? > spare {
            sqlx::raw_sql("PRAGMA incremental_vacuum(4096)").execute(&self.writer).await?;
        }
        // With a timeout, the checkpoint would hold up commits while it waits for queries.
        let truncate = sqlx::raw_sql("PRAGMA busy_timeout = 0; PRAGMA wal_checkpoint(TRUNCATE)");
        let truncated = truncate.execute(&self.writer).await;
        sqlx::raw_sql("PRAGMA busy_timeout = 5000").execute(&self.writer).await?;
        Ok(truncated.map(drop)?)
    }

    async fn pragma(&self, sql: &'static str) -> Result<i64> {
        Ok(sqlx::query_scalar(sql).persistent(false).fetch_one(&self.writer).await?)
    }
}
