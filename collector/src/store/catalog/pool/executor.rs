//! Lets sqlx's queries run on a [`Pool`] or a [`Connection`].

use async_stream::try_stream;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use sqlx::any::{AnyArguments, AnyQueryResult, AnyRow, AnyStatement, AnyTypeInfo};
use sqlx::{Any, Either, Execute, Executor, SqlStr};
use sqlx_core::any::{AnyArgumentBuffer, AnyConnectionBackend, AnyValueKind};

use super::postgres::LONG_WAIT;
use super::session::{Session, answer};
use super::{Connection, Pool};

/// A row, or the summary that follows a statement's rows.
pub(super) type Item = Either<AnyQueryResult, AnyRow>;
type Items<'a> = BoxStream<'a, sqlx::Result<Item>>;

/// A query that can be run more than once.
pub(super) struct Statement {
    sql: SqlStr,
    arguments: Option<Vec<AnyValueKind>>,
    persistent: bool,
}

impl Statement {
    fn new<'q>(mut query: impl Execute<'q, Any>) -> sqlx::Result<Self> {
        let arguments = query.take_arguments().map_err(sqlx::Error::Encode)?;
        let arguments = arguments.map(|arguments| arguments.values.0);
        let persistent = query.persistent();
        Ok(Self { sql: query.sql(), arguments, persistent })
    }

    pub(super) fn run_on<'a>(&self, driver: &'a mut dyn AnyConnectionBackend) -> Items<'a> {
        let values = self.arguments.clone().map(AnyArgumentBuffer);
        let arguments = values.map(|values| AnyArguments { values });
        driver.fetch_many(self.sql.clone(), self.persistent, arguments)
    }
}

impl<'c> Executor<'c> for &'c mut Connection {
    type Database = Any;

    fn fetch_many<'e, 'q: 'e, E>(self, query: E) -> Items<'e>
    where
        'c: 'e,
        E: 'q + Execute<'q, Any>,
    {
        match Statement::new(query) {
            Ok(statement) => self.items(statement),
            Err(error) => stream::once(async { Err(error) }).boxed(),
        }
    }

    fn fetch_optional<'e, 'q: 'e, E>(self, query: E) -> BoxFuture<'e, sqlx::Result<Option<AnyRow>>>
    where
        'c: 'e,
        E: 'q + Execute<'q, Any>,
    {
        first_row(self.fetch_many(query)).boxed()
    }

    fn prepare_with<'e>(
        self,
        sql: SqlStr,
        parameters: &'e [AnyTypeInfo],
    ) -> BoxFuture<'e, sqlx::Result<AnyStatement>>
    where
        'c: 'e,
    {
        Box::pin(async move {
            let Session { driver, backend, .. } = self.session()?;
            answer(backend.as_ref(), LONG_WAIT, driver.prepare_with(sql, parameters)).await
        })
    }
}

impl<'c> Executor<'c> for &'c Pool {
    type Database = Any;

    fn fetch_many<'e, 'q: 'e, E>(self, query: E) -> Items<'e>
    where
        'c: 'e,
        E: 'q + Execute<'q, Any>,
    {
        let statement = Statement::new(query);
        Box::pin(try_stream! {
            let statement = statement?;
            let mut connection = self.acquire().await?;
            let mut items = connection.items(statement);
            while let Some(item) = items.try_next().await? {
                yield item;
            }
        })
    }

    fn fetch_optional<'e, 'q: 'e, E>(self, query: E) -> BoxFuture<'e, sqlx::Result<Option<AnyRow>>>
    where
        'c: 'e,
        E: 'q + Execute<'q, Any>,
    {
        first_row(self.fetch_many(query)).boxed()
    }

    fn prepare_with<'e>(
        self,
        sql: SqlStr,
        parameters: &'e [AnyTypeInfo],
    ) -> BoxFuture<'e, sqlx::Result<AnyStatement>>
    where
        'c: 'e,
    {
        Box::pin(async move { self.acquire().await?.prepare_with(sql, parameters).await })
    }
}

/// Reads to the end, so that a statement that writes has been committed.
async fn first_row(mut items: Items<'_>) -> sqlx::Result<Option<AnyRow>> {
    let mut first = None;
    while let Some(item) = items.try_next().await? {
        first = first.or(item.right());
    }
    Ok(first)
}
