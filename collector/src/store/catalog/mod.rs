//! The SQL catalog. Every statement is one that both SQLite and PostgreSQL take.

/// `sqlx::query`, with the values of `$1`, `$2` and so on.
macro_rules! statement {
    ($sql:expr $(, $value:expr)* $(,)?) => { sqlx::query($sql)$(.bind($value))* };
}

mod agents;
mod bounds;
mod capture_targets;
mod captures;
mod change;
mod claims;
mod commit;
mod connect;
mod debug_files;
mod file;
mod identity;
mod kill_posts;
mod label_cache;
mod labels;
mod logins;
mod pool;
mod readings;
mod recordings;
mod refusals;
mod rollouts;
mod rounds;
mod rows;
mod series;
mod series_cache;
mod series_limits;
mod upkeep;
mod view;

pub(crate) use pilotlight_profile::labels::label;
pub(crate) use pilotlight_profile::time::nanos;
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::query::Query;
use sqlx::{Any, AssertSqlSafe, FromRow};

pub(crate) use self::agents::{Node, Presence};
pub(super) use self::bounds::{Bound, BoundName, StoredBounds};
pub(super) use self::capture_targets::StoredResult;
pub(crate) use self::capture_targets::Work;
pub(super) use self::change::{Change, Move};
pub(super) use self::claims::SegmentRow;
pub(super) use self::commit::SliceRow;
pub(super) use self::connect::Access;
pub(crate) use self::debug_files::DebugFileRow;
pub(crate) use self::labels::LabelKinds;
use self::pool::{Connection, Pool};
pub(crate) use self::readings::{LastReading, LastReadings, SeriesReadings};
pub(crate) use self::recordings::recording_node;
pub(crate) use self::refusals::RefusalRow;
pub(crate) use self::rollouts::RolloutRow;
pub(crate) use self::rounds::{Schedule, StoredRound};
pub(crate) use self::rows::{BlockRow, DictionaryRow};
pub(super) use self::series_cache::SeriesCache;
pub(crate) use self::series_cache::{Address, PARTITION_LABELS, address, is_told_by};
pub(super) use self::series_limits::SeriesLimits;
pub(crate) use self::series_limits::{Excess, Source};
pub(super) use self::upkeep::Oldest;
pub(crate) use self::view::{ListedBlock, RawSlice, SeriesRow, View};
use crate::mutex::Mutex;
use crate::store::{Result, SeriesId};

const MIGRATIONS: &[(i64, &str, &str)] = &[
    (1, "segments", include_str!("../../../migrations/1_segments.sql")),
    (2, "captures", include_str!("../../../migrations/2_captures.sql")),
    (3, "blocks", include_str!("../../../migrations/3_blocks.sql")),
    (4, "rounds", include_str!("../../../migrations/4_rounds.sql")),
    (5, "identity", include_str!("../../../migrations/5_identity.sql")),
    (6, "rollouts", include_str!("../../../migrations/6_rollouts.sql")),
    (7, "recordings", include_str!("../../../migrations/7_recordings.sql")),
    (8, "senders", include_str!("../../../migrations/8_senders.sql")),
    (9, "rollbacks", include_str!("../../../migrations/9_rollbacks.sql")),
    (10, "bounds", include_str!("../../../migrations/10_bounds.sql")),
    (11, "refusals", include_str!("../../../migrations/11_refusals.sql")),
    (12, "uploads", include_str!("../../../migrations/12_uploads.sql")),
    (13, "inventory", include_str!("../../../migrations/13_inventory.sql")),
    (14, "labels", include_str!("../../../migrations/14_labels.sql")),
    (15, "kill_posts", include_str!("../../../migrations/15_kill_posts.sql")),
    (16, "debug_files", include_str!("../../../migrations/16_debug_files.sql")),
    (17, "logins", include_str!("../../../migrations/17_logins.sql")),
];
const IDS_PER_STATEMENT: usize = 500;
/// A file takes whole pages of this size.
pub(super) const PAGE_BYTES: u64 = 4096;

#[derive(Debug)]
pub(crate) struct Catalog {
    /// For SQLite one connection, so that writers queue here and not on its lock.
    writer: Pool,
    readers: Pool,
    is_postgres: bool,
    reports: agents::Reports,
    /// Signalled after each write to a capture. It only saves the wait for the next poll.
    pub(crate) captures_changed: tokio::sync::watch::Sender<()>,
    /// The series whose rows have been deleted since the last commit, which must no longer count
    /// on them. Only SQLite's one writer uses this, inside its transactions.
    deleted_series: Mutex<Vec<SeriesId>>,
}

impl Catalog {
    pub(crate) async fn ping(&self) -> Result<()> {
        sqlx::query("SELECT id FROM segments LIMIT 1").fetch_optional(&self.readers).await?;
        Ok(())
    }

    pub(crate) async fn close(&self) {
        self.write_reports().await;
        self.readers.close().await;
        self.writer.close().await;
    }

    /// Runs a statement that writes, as a transaction of its own.
    async fn write(&self, statement: Query<'_, Any, AnyArguments>) -> Result<()> {
        statement.execute(&self.writer).await?;
        Ok(())
    }

    /// Runs a `SELECT` that holds only numbers and fixed words, and is not worth keeping prepared.
    async fn select<T>(&self, sql: String) -> Result<Vec<T>>
    where
        T: for<'r> FromRow<'r, AnyRow> + Send + Unpin,
    {
        Ok(sqlx::query_as(AssertSqlSafe(sql)).persistent(false).fetch_all(&self.readers).await?)
    }
}

/// Runs a statement that holds only numbers and fixed words, and gives the rows that it changed.
async fn run(connection: &mut Connection, sql: String) -> sqlx::Result<u64> {
    let statement = sqlx::query(AssertSqlSafe(sql)).persistent(false);
    Ok(statement.execute(connection).await?.rows_affected())
}

fn decode<M: prost::Message + Default>(column: &[u8]) -> Result<M, sqlx::Error> {
    M::decode(column).map_err(sqlx::Error::decode)
}

fn from_json<T: serde::de::DeserializeOwned>(column: &str) -> sqlx::Result<T> {
    serde_json::from_str(column).map_err(sqlx::Error::decode)
}

/// IDs for an `IN (…)`. SQLite and PostgreSQL have no array parameter in common.
fn list<'a, T: Copy + Into<i64> + 'a>(ids: impl IntoIterator<Item = &'a T>) -> String {
    ids.into_iter().map(|&id| id.into().to_string()).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::StoreError;

    /// No `kill -9` would show that commits are not synced, so the setting itself is checked.
    #[tokio::test]
    async fn commits_are_synced() {
        let directory = tempfile::tempdir().unwrap();
        let catalog = Catalog::open(&directory.path().join("a b?#%.db")).await.unwrap();
        let query = sqlx::query_scalar("PRAGMA synchronous");
        let level: i64 = query.fetch_one(&catalog.writer).await.unwrap();
        assert_eq!(level, 2, "2 is FULL");
        assert!(directory.path().join("a b?#%.db").exists());
    }

    /// A catalog from before captures gets their tables, and keeps its rows.
    #[tokio::test]
    async fn older_catalog_is_brought_up_to_date() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("catalog.db");
        let catalog = Catalog::open(&path).await.unwrap();
        let undo = "DROP TABLE captures; DROP TABLE capture_targets;
                    DELETE FROM _sqlx_migrations WHERE version = 2;
                    INSERT INTO segments (id, footprint_bytes, last_time) VALUES (1, 4096, 0)";
        sqlx::raw_sql(undo).execute(&catalog.writer).await.unwrap();
        catalog.close().await;
        let catalog = Catalog::open(&path).await.unwrap();
        assert_eq!(catalog.footprint_bytes().await.unwrap(), 4096);
        assert_eq!(catalog.capture_totals().await.unwrap(), (0, 0));
    }

    /// A catalog with a migration that this release lacks is left alone.
    #[tokio::test]
    async fn newer_catalog_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("catalog.db");
        let catalog = Catalog::open(&path).await.unwrap();
        let bump = "UPDATE _sqlx_migrations SET version = 99 WHERE version = 1";
        sqlx::query(bump).execute(&catalog.writer).await.unwrap();
        catalog.close().await;
        assert!(matches!(Catalog::open(&path).await, Err(StoreError::NewerCatalog(99))));
    }
}
