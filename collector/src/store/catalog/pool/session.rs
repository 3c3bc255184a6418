//! One open connection to either database, on which no wait for PostgreSQL is endless.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use sqlx::any::AnyRow;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, SqlSafeStr, SqlStr};
use sqlx_core::any::AnyConnectionBackend;
use tokio::time::{sleep, timeout};

use super::postgres::{Backend, CONNECT_TIMEOUT, LONG_WAIT, Postgres, SHORT_WAIT, timed_out};

/// A backend's caches only grow, so its connection is replaced after this long.
const MAX_AGE: Duration = Duration::from_secs(30 * 60);
const CONNECT_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, Debug)]
pub(in crate::store::catalog) enum Database {
    Sqlite(Arc<SqliteConnectOptions>),
    Postgres(Arc<Postgres>),
}

#[derive(Debug)]
pub(super) struct Session {
    pub(super) driver: Box<dyn AnyConnectionBackend>,
    /// `None` for SQLite.
    pub(super) backend: Option<Backend>,
    opened: Instant,
}

impl Session {
    /// Waits a little for a PostgreSQL that is starting, or has no connection to spare.
    pub(super) async fn open(database: &Database, set_up: &'static str) -> sqlx::Result<Self> {
        let opened = Instant::now();
        match database {
            Database::Sqlite(options) => {
                let driver = Box::new(options.connect().await?);
                let mut session = Self { driver, backend: None, opened };
                session.run(set_up.into_sql_str()).await?;
                Ok(session)
            }
            Database::Postgres(server) => loop {
                match server.connect(set_up).await {
                    Ok((connection, backend)) => {
                        let driver = Box::new(connection);
                        return Ok(Self { driver, backend: Some(backend), opened });
                    }
                    Err(error) if !is_transient(&error) => return Err(error),
                    Err(_) if opened.elapsed() < CONNECT_TIMEOUT => sleep(CONNECT_PAUSE).await,
                    Err(error @ sqlx::Error::Io(_)) => return Err(error),
                    Err(error) => return Err(io::Error::other(error).into()),
                }
            },
        }
    }

    /// SQLite's connections stay open, since a full disk may have no room to open one.
    pub(super) fn is_too_old(&self) -> bool {
        self.backend.is_some() && self.opened.elapsed() > MAX_AGE
    }

    /// Whether a connection that has been idle still works.
    pub(super) async fn check(&mut self) -> sqlx::Result<()> {
        if self.backend.is_none() {
            return Ok(());
        }
        let pinged = timeout(SHORT_WAIT, self.driver.ping()).await;
        pinged.unwrap_or_else(|_| Err(timed_out("an idle connection to PostgreSQL went silent")))
    }

    /// Runs statements that take no arguments.
    pub(super) async fn run(&mut self, sql: SqlStr) -> sqlx::Result<Vec<AnyRow>> {
        let mut items = self.driver.fetch_many(sql, false, None);
        let mut rows = Vec::new();
        while let Some(item) = answer(self.backend.as_ref(), LONG_WAIT, items.try_next()).await? {
            rows.extend(item.right());
        }
        Ok(rows)
    }

    /// Waits out a statement that was given up, and rolls back.
    pub(super) async fn reset(&mut self, in_transaction: bool) -> sqlx::Result<()> {
        answer(self.backend.as_ref(), LONG_WAIT, self.driver.ping()).await?;
        if !in_transaction {
            return Ok(());
        }
        match self.run("ROLLBACK".into_sql_str()).await {
            // SQLite rolls back by itself after some errors, such as a full disk.
            Err(sqlx::Error::Database(error)) if error.message().contains("no transaction") => {
                Ok(())
            }
            rolled_back => rolled_back.map(drop),
        }
    }

    /// Closes a connection that has failed. If it was silent, its backend is ended too.
    pub(super) fn discard(mut self, cause: &sqlx::Error) {
        let sqlx::Error::Io(cause) = cause else { return };
        if let (io::ErrorKind::TimedOut, Some(backend)) = (cause.kind(), self.backend.take()) {
            tracing::warn!(
                "{cause}, so the connection is replaced \
                 (look for a fail-over, or a proxy or firewall that drops connections)"
            );
            tokio::spawn(async move {
                backend.terminate().await;
                // Not before, or a pooler could give the backend to another client.
                drop(self);
            });
        }
    }

    pub(super) async fn close(self) {
        _ = timeout(LONG_WAIT, self.driver.close()).await;
    }
}

/// Waits for one answer. SQLite is in this process, and cannot go silent.
pub(super) async fn answer<T>(
    backend: Option<&Backend>,
    wait: Duration,
    answer: impl Future<Output = sqlx::Result<T>>,
) -> sqlx::Result<T> {
    match backend {
        Some(backend) => backend.answer(wait, answer).await,
        None => answer.await,
    }
}

fn is_transient(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::Io(error) => error.kind() == io::ErrorKind::ConnectionRefused,
        sqlx::Error::Database(error) => error.is_transient_in_connect_phase(),
        _ => false,
    }
}
