//! A connection on loan from a pool, and the transaction that is open on it, if any.

use std::io;

use async_stream::stream;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use sqlx::{AssertSqlSafe, Row, SqlSafeStr};
use tokio::runtime::Handle;
use tokio::sync::OwnedSemaphorePermit;

use super::Pool;
use super::executor::{Item, Statement};
use super::postgres::{LONG_WAIT, SHORT_WAIT};
use super::session::{Session, answer};

/// A read's first rows are held back, so that it can begin again on another connection.
const HELD_ROWS: usize = 256;
const BEGIN_SNAPSHOT: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
const EXPORT_SNAPSHOT: &str = "SELECT pg_export_snapshot()";

/// A borrowed connection. When dropped, it rolls back and goes back to its pool.
#[derive(Debug)]
pub(crate) struct Connection {
    pool: Pool,
    /// `None` once it has failed.
    session: Option<Session>,
    permit: Option<OwnedSemaphorePermit>,
    in_transaction: bool,
    /// Whether the last statement's answer has not been read to its end.
    in_statement: bool,
    /// PostgreSQL's name for the transaction's snapshot, by which another session can take it over.
    snapshot: Option<String>,
}

impl Connection {
    pub(super) fn new(pool: Pool, session: Session, permit: OwnedSemaphorePermit) -> Self {
        Self {
            pool,
            session: Some(session),
            permit: Some(permit),
            in_transaction: false,
            in_statement: false,
            snapshot: None,
        }
    }

    pub(in crate::store::catalog) async fn begin(
        mut self,
        statement: &'static str,
    ) -> sqlx::Result<Self> {
        self.in_transaction = true;
        sqlx::raw_sql(statement).execute(&mut self).await?;
        Ok(self)
    }

    /// A transaction in PostgreSQL that only reads, and keeps its snapshot if it has to move.
    pub(in crate::store::catalog) async fn begin_snapshot(mut self) -> sqlx::Result<Self> {
        self.in_transaction = true;
        let begin = sqlx::raw_sql(AssertSqlSafe(format!("{BEGIN_SNAPSHOT}; {EXPORT_SNAPSHOT}")));
        let row = begin.fetch_one(&mut self).await?;
        self.snapshot = Some(row.try_get(0)?);
        Ok(self)
    }

    /// After an error from PostgreSQL, the transaction may have been committed all the same.
    pub(crate) async fn commit(self) -> sqlx::Result<()> {
        self.end("COMMIT").await
    }

    pub(crate) async fn rollback(self) -> sqlx::Result<()> {
        self.end("ROLLBACK").await
    }

    async fn end(mut self, statement: &'static str) -> sqlx::Result<()> {
        sqlx::raw_sql(statement).execute(&mut self).await?;
        self.in_transaction = false;
        Ok(())
    }

    pub(super) fn session(&mut self) -> sqlx::Result<&mut Session> {
        let lost = || io::Error::new(io::ErrorKind::NotConnected, "the connection was lost").into();
        self.session.as_mut().ok_or_else(lost)
    }

    /// Runs a statement.
    pub(super) fn items(&mut self, statement: Statement) -> BoxStream<'_, sqlx::Result<Item>> {
        let items = stream! {
            let mut may_move = self.pool.0.options.read_only;
            self.in_statement = true;
            loop {
                let mut held = Vec::new();
                let ended = match self.session() {
                    Ok(Session { driver, backend, .. }) => {
                        let mut items = statement.run_on(&mut **driver);
                        loop {
                            let wait = if may_move { SHORT_WAIT } else { LONG_WAIT };
                            match answer(backend.as_ref(), wait, items.try_next()).await {
                                Ok(Some(item)) => held.push(item),
                                ended => break ended.map(drop),
                            }
                            may_move &= backend.is_some() && held.len() < HELD_ROWS;
                            if !may_move {
                                for item in held.drain(..) {
                                    yield Ok(item);
                                }
                            }
                        }
                    }
                    Err(error) => Err(error),
                };
                let Err(error) = ended else {
                    self.in_statement = false;
                    for item in held {
                        yield Ok(item);
                    }
                    break;
                };
                if let Err(error) = self.recover(error, std::mem::take(&mut may_move)).await {
                    yield Err(error);
                    break;
                }
            }
        };
        items.boxed()
    }

    /// Throws a broken session away. Succeeds if a new one has taken its place.
    async fn recover(&mut self, error: sqlx::Error, may_move: bool) -> sqlx::Result<()> {
        let is_broken = matches!(
            error,
            sqlx::Error::Io(_) | sqlx::Error::Protocol(_) | sqlx::Error::WorkerCrashed
        );
        let Some(broken) = self.session.take_if(|_| is_broken) else { return Err(error) };
        // A snapshot lasts only as long as its transaction, so the old backend is ended afterwards.
        let moved = may_move && self.take_over().await.is_ok();
        broken.discard(&error);
        if moved { Ok(()) } else { Err(error) }
    }

    async fn take_over(&mut self) -> sqlx::Result<()> {
        let mut session = self.pool.open().await?;
        if let Some(name) = self.snapshot.take() {
            // The name is the server's own: hexadecimal digits and hyphens.
            let sql =
                format!("{BEGIN_SNAPSHOT}; SET TRANSACTION SNAPSHOT '{name}'; {EXPORT_SNAPSHOT}");
            let rows = session.run(AssertSqlSafe(sql).into_sql_str()).await?;
            self.snapshot = Some(rows.first().ok_or(sqlx::Error::RowNotFound)?.try_get(0)?);
        }
        self.session = Some(session);
        Ok(())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let Some(mut session) = self.session.take() else { return };
        if !self.in_transaction && !self.in_statement {
            return self.pool.put_back(session);
        }
        let Ok(runtime) = Handle::try_current() else { return };
        let pool = self.pool.clone();
        let permit = self.permit.take();
        let in_transaction = self.in_transaction;
        runtime.spawn(async move {
            match session.reset(in_transaction).await {
                Ok(()) => pool.put_back(session),
                Err(error) => session.discard(&error),
            }
            drop(permit);
        });
    }
}
