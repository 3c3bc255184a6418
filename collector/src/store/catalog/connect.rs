//! Connecting to SQLite or PostgreSQL, and beginning transactions, which differ between the two.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use sqlx::migrate::{Migrate, MigrateError, Migration, MigrationType, Migrator};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Row, SqlSafeStr};
use sqlx_core::any::AnyConnectionBackend;
use url::Url;

use super::pool::{CONNECT_TIMEOUT, Connection, Database, LONG_WAIT, Options, Pool, Postgres};
use super::{Catalog, MIGRATIONS};
use crate::store::{Result, StoreError};

const READERS: u32 = 8;
const POSTGRES_WRITERS: u32 = 4;
const SQLITE_ACQUIRE_TIMEOUT: Duration = Duration::from_secs(30);

/// Under WAL, anything less than FULL can lose a committed transaction with the power.
const SQLITE: &str =
    "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 8388608";
/// The timeouts free the locks of a collector whose machine has vanished.
const POSTGRES_WRITER: &str = "SET statement_timeout = '60s';
    SET idle_in_transaction_session_timeout = '30s';
    SET default_transaction_isolation = 'read committed';
    SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'";
const POSTGRES_READER: &str = "SET statement_timeout = '60s';
    SET idle_in_transaction_session_timeout = '1h';
    SET jit = off";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::store) enum Access {
    /// Creates the catalog or brings it up to date.
    Migrate,
    /// Takes it only if it is up to date.
    Inspect,
}

impl Catalog {
    #[cfg(test)]
    pub(in crate::store) async fn open(path: &Path) -> Result<Self> {
        Self::sqlite(path, Access::Migrate).await
    }

    /// `path` must be absolute.
    pub(in crate::store) async fn sqlite(path: &Path, access: Access) -> Result<Self> {
        let options =
            SqliteConnectOptions::new().filename(path).create_if_missing(access == Access::Migrate);
        let mut first = options.connect().await?;
        sqlx::raw_sql(SQLITE).execute(&mut first).await?;
        prepare(&mut first, access).await?;
        let catalog = Self::new(Database::Sqlite(Arc::new(options)));
        // Now, since a full disk may later have no room to open one.
        catalog.writer.acquire().await?;
        catalog.readers.acquire().await?;
        sqlx::Connection::close(first).await?;
        Ok(catalog)
    }

    pub(in crate::store) async fn postgres(url: &Url, access: Access) -> Result<Self> {
        let server = Postgres::new(url.clone());
        // Not from a pool, which would wait for a server that is down, and limit a migration's time.
        let (mut first, backend) = server.connect("").await?;
        tokio::select! {
            biased;
            prepared = prepare(&mut first, access) => prepared?,
            error = backend.silence(LONG_WAIT) => return Err(error.into()),
        }
        sqlx::Connection::close(first).await?;
        Ok(Self::new(Database::Postgres(server)))
    }

    fn new(database: Database) -> Self {
        let is_postgres = matches!(database, Database::Postgres(_));
        let acquire_timeout = if is_postgres { CONNECT_TIMEOUT } else { SQLITE_ACQUIRE_TIMEOUT };
        let pool = |connections, set_up, read_only| {
            let database = database.clone();
            Pool::new(Options { database, connections, set_up, read_only, acquire_timeout })
        };
        let writer = match is_postgres {
            true => pool(POSTGRES_WRITERS, POSTGRES_WRITER, false),
            false => pool(1, SQLITE, false),
        };
        let readers = pool(READERS, if is_postgres { POSTGRES_READER } else { SQLITE }, true);
        let (reports, captures_changed, deleted_series) = Default::default();
        Self { writer, readers, is_postgres, reports, captures_changed, deleted_series }
    }

    /// A transaction whose reads all see the same moment.
    pub(crate) async fn snapshot(&self) -> Result<Connection> {
        let connection = self.readers.acquire().await?;
        Ok(match self.is_postgres {
            true => connection.begin_snapshot().await?,
            false => connection.begin("BEGIN").await?,
        })
    }

    /// A transaction that writes. SQLite runs one at a time. In PostgreSQL others run beside it,
    /// each statement sees what they have committed, and only the rows that it writes are locked.
    pub(crate) async fn begin(&self) -> Result<Connection> {
        let begin = if self.is_postgres { "BEGIN" } else { "BEGIN IMMEDIATE" };
        Ok(self.writer.acquire().await?.begin(begin).await?)
    }
}

/// In PostgreSQL the migrator takes a lock, so collectors that start at once take turns.
async fn prepare(
    connection: &mut (impl AnyConnectionBackend + Migrate),
    access: Access,
) -> Result<()> {
    if access == Access::Inspect {
        let applied = match applied_migrations(connection).await {
            Err(sqlx::Error::Database(error)) if error.message().contains("_sqlx_migrations") => {
                Vec::new()
            }
            applied => applied?,
        };
        let is_unknown = |version: &&i64| MIGRATIONS.iter().all(|known| known.0 != **version);
        return match applied.iter().find(is_unknown) {
            Some(newer) => Err(StoreError::NewerCatalog(*newer)),
            None if applied.len() < MIGRATIONS.len() => Err(StoreError::OlderCatalog),
            None => Ok(()),
        };
    }
    let migrations = MIGRATIONS.iter().map(|&(version, name, sql)| {
        Migration::new(version, name.into(), MigrationType::Simple, sql.into_sql_str(), false)
    });
    // `run` would make this future one that cannot be sent between threads.
    let migrator = Migrator::with_migrations(migrations.collect());
    migrator.run_direct(None, connection, false).await.map_err(|error| match error {
        MigrateError::VersionMissing(version) => StoreError::NewerCatalog(version),
        error => StoreError::Catalog(error.into()),
    })
}

async fn applied_migrations(connection: &mut dyn AnyConnectionBackend) -> sqlx::Result<Vec<i64>> {
    let select = "SELECT version FROM _sqlx_migrations".into_sql_str();
    let items: Vec<_> = connection.fetch_many(select, false, None).try_collect().await?;
    items.into_iter().filter_map(|item| item.right()).map(|row| row.try_get(0)).collect()
}
