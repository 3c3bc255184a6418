//! The catalog's connections. sqlx's own pool waits for ever on one that has gone silent.
//!
//! A [`Pool`] lends a [`Connection`], and sqlx's queries run on either. Beneath a connection is a
//! `session`, which `postgres` watches. A read whose session goes silent moves to a new one. A write
//! fails, since it may have been carried out.

mod connection;
mod executor;
mod postgres;
mod session;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::timeout;

pub(crate) use self::connection::Connection;
pub(super) use self::postgres::{CONNECT_TIMEOUT, LONG_WAIT, Postgres};
pub(super) use self::session::Database;
use self::session::Session;
use crate::mutex::Mutex;

#[derive(Debug)]
pub(super) struct Options {
    pub(super) database: Database,
    pub(super) connections: u32,
    /// Runs on each new connection.
    pub(super) set_up: &'static str,
    /// Whether its statements only read, so that one may be run twice.
    pub(super) read_only: bool,
    /// How long to wait while all connections are in use.
    pub(super) acquire_timeout: Duration,
}

#[derive(Clone, Debug)]
pub(super) struct Pool(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    options: Options,
    permits: Arc<Semaphore>,
    idle: Mutex<Vec<Session>>,
}

impl Pool {
    /// Connections are opened as they are needed.
    pub(super) fn new(options: Options) -> Self {
        let permits = Arc::new(Semaphore::new(options.connections as usize));
        Self(Arc::new(Shared { options, permits, idle: Mutex::default() }))
    }

    pub(super) async fn acquire(&self) -> sqlx::Result<Connection> {
        let permit =
            timeout(self.0.options.acquire_timeout, self.0.permits.clone().acquire_owned());
        let permit = permit.await.map_err(|_| sqlx::Error::PoolTimedOut)?;
        let permit = permit.map_err(|_| sqlx::Error::PoolClosed)?;
        let session = match self.take_idle().await {
            Some(session) => session,
            None => self.open().await?,
        };
        Ok(Connection::new(self.clone(), session, permit))
    }

    /// Waits for the connections that are in use.
    pub(super) async fn close(&self) {
        let _all = self.0.permits.acquire_many(self.0.options.connections).await;
        self.0.permits.close();
        let idle = std::mem::take(&mut *self.0.idle.lock());
        for session in idle {
            session.close().await;
        }
    }

    /// An idle session that works. If one has failed, all are dropped, as after a fail-over.
    async fn take_idle(&self) -> Option<Session> {
        let mut session = self.0.idle.lock().pop()?;
        if session.is_too_old() {
            session.close().await;
            return None;
        }
        match session.check().await {
            Ok(()) => Some(session),
            Err(error) => {
                let others = std::mem::take(&mut *self.0.idle.lock());
                for session in others.into_iter().chain([session]) {
                    session.discard(&error);
                }
                None
            }
        }
    }

    async fn open(&self) -> sqlx::Result<Session> {
        Session::open(&self.0.options.database, self.0.options.set_up).await
    }

    /// The session that has worked last is the next to be used.
    fn put_back(&self, session: Session) {
        self.0.idle.lock().push(session);
    }
}
