//! Connecting to SQLite or PostgreSQL: all that differs between the two.

use std::io;
use std::path::Path;
use std::time::Duration;

use sqlx::any::AnyPoolOptions;
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::{Any, AnyConnection, Connection, SqlSafeStr, Transaction};
use url::Url;

use super::agents::Reports;
use super::{Catalog, MIGRATIONS};
use crate::store::StoreError;

const READERS: u32 = 8;
const POSTGRES_WRITERS: u32 = 4;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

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

#[derive(Clone, Copy, Debug)]
pub(super) enum Lock {
    Shared,
    Exclusive,
}

impl Catalog {
    #[cfg(test)]
    pub(in crate::store) async fn open(path: &Path) -> Result<Self, StoreError> {
        Self::sqlite(path, Access::Migrate).await
    }

    /// `path` must be absolute.
    pub(in crate::store) async fn sqlite(path: &Path, access: Access) -> Result<Self, StoreError> {
        sqlx::any::install_default_drivers();
        let file = Url::from_file_path(path).expect("the path is absolute");
        let mode = if access == Access::Migrate { "rwc" } else { "rw" };
        let url = format!("sqlite://{}?mode={mode}", file.path());
        // Connections stay open, since a full disk may have no room to open one.
        let options = |connections| {
            pool(connections, SQLITE)
                .idle_timeout(None)
                .max_lifetime(None)
                .test_before_acquire(false)
        };
        let writer = options(1).connect(&url).await?;
        prepare(&mut *writer.acquire().await?, access).await?;
        Ok(Self {
            writer,
            readers: options(READERS).connect(&url).await?,
            is_postgres: false,
            reports: Reports::default(),
        })
    }

    pub(in crate::store) async fn postgres(url: &Url, access: Access) -> Result<Self, StoreError> {
        sqlx::any::install_default_drivers();
        // Not from a pool, which would hide why it cannot connect, and limit a migration's time.
        let connecting =
            tokio::time::timeout(CONNECT_TIMEOUT, AnyConnection::connect(url.as_str()));
        let late = |_| sqlx::Error::Io(io::ErrorKind::TimedOut.into());
        let mut connection = connecting.await.map_err(late)??;
        prepare(&mut connection, access).await?;
        connection.close().await?;
        let connect = |connections, set_up| {
            pool(connections, set_up).acquire_timeout(CONNECT_TIMEOUT).connect_lazy(url.as_str())
        };
        let writer = connect(POSTGRES_WRITERS, POSTGRES_WRITER)?;
        Ok(Self {
            writer,
            readers: connect(READERS, POSTGRES_READER)?,
            is_postgres: true,
            reports: Reports::default(),
        })
    }

    /// A transaction whose reads all see the moment of the first.
    pub(crate) async fn snapshot(&self) -> Result<Transaction<'static, Any>, StoreError> {
        let begin = match self.is_postgres {
            true => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
            false => "BEGIN",
        };
        Ok(self.readers.begin_with(begin).await?)
    }

    /// A transaction that writes. SQLite runs one at a time. In PostgreSQL others run beside it,
    /// each statement sees what they have committed, and only the rows that it writes are locked.
    pub(crate) async fn begin(&self) -> Result<Transaction<'static, Any>, StoreError> {
        let begin = if self.is_postgres { "BEGIN" } else { "BEGIN IMMEDIATE" };
        Ok(self.writer.begin_with(begin).await?)
    }

    /// Ends a `SELECT` that locks its rows. A transaction in SQLite holds them all already.
    pub(super) fn lock_clause(&self, lock: Lock) -> &'static str {
        match (self.is_postgres, lock) {
            (false, _) => "",
            (true, Lock::Shared) => "FOR SHARE",
            (true, Lock::Exclusive) => "FOR UPDATE",
        }
    }
}

fn pool(connections: u32, set_up: &'static str) -> AnyPoolOptions {
    AnyPoolOptions::new().max_connections(connections).after_connect(move |connection, _| {
        Box::pin(async move { sqlx::raw_sql(set_up).execute(connection).await.map(drop) })
    })
}

/// In PostgreSQL the migrator takes a lock, so collectors that start at once take turns.
async fn prepare(connection: &mut AnyConnection, access: Access) -> Result<(), StoreError> {
    if access == Access::Inspect {
        let select = sqlx::query_scalar("SELECT version FROM _sqlx_migrations");
        let applied: Vec<i64> = match select.fetch_all(connection).await {
            Err(sqlx::Error::Database(error)) if error.message().contains("_sqlx_migrations") => {
                Vec::new()
            }
            applied => applied?,
        };
        return match applied.iter().find(|it| MIGRATIONS.iter().all(|known| known.0 != **it)) {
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
