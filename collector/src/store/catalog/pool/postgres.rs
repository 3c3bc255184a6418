//! Connects to PostgreSQL, and tells a slow statement from a connection that has gone silent.
//!
//! A fail-over or a proxy can leave a connection open with nothing passing through it. From our end
//! that looks like a slow statement, so the server is asked over another connection, the *monitor*.
//! If the connection's backend is gone, or waits for us while we wait for it, no answer will come.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, PgConnection};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};
use url::Url;

pub(in crate::store::catalog) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to wait before suspecting silence, where being wrong costs only a new connection.
pub(super) const SHORT_WAIT: Duration = Duration::from_millis(500);
/// The same, where being wrong fails the work. It also lets a large statement reach the server.
pub(in crate::store::catalog) const LONG_WAIT: Duration = Duration::from_secs(5);
/// The server ends a statement after 60 s. This is for when it cannot be reached at all.
const MAX_WAIT: Duration = Duration::from_secs(65);
/// An answer that the backend sent just before the monitor looked gets this long to arrive.
const IN_FLIGHT: Duration = Duration::from_millis(200);

/// A process ID may be reused, so a backend is known by its start too.
const IDENTIFY: &str = "SELECT pid, COALESCE(extract(epoch FROM backend_start)::text, '')
    FROM pg_stat_activity WHERE pid = pg_backend_pid()";
const COUNT_IF_WORKING: &str = "SELECT COUNT(*) FROM pg_stat_activity
    WHERE pid = $1 AND COALESCE(extract(epoch FROM backend_start)::text, '') = $2
    AND (wait_event_type IS DISTINCT FROM 'Client'
         OR state_change > clock_timestamp() - interval '250 ms')";
/// A backend that is working is left alone: it may be waiting for a replica to take its commit.
const TERMINATE: &str = "SELECT COUNT(pg_terminate_backend(pid)) FROM pg_stat_activity
    WHERE pid = $1 AND COALESCE(extract(epoch FROM backend_start)::text, '') = $2
    AND wait_event_type = 'Client'";

pub(in crate::store::catalog) struct Postgres {
    /// May hold a password.
    url: Url,
    /// Opened when it is first needed.
    monitor: Mutex<Option<PgConnection>>,
}

/// The server's process for one connection.
#[derive(Clone, Debug)]
pub(in crate::store::catalog) struct Backend {
    server: Arc<Postgres>,
    pid: i32,
    started: String,
}

impl Postgres {
    pub(in crate::store::catalog) fn new(url: Url) -> Arc<Self> {
        Arc::new(Self { url, monitor: Mutex::default() })
    }

    /// Opens a connection and runs `set_up` on it. If that is slow, a second try runs beside it.
    pub(in crate::store::catalog) async fn connect(
        self: &Arc<Self>,
        set_up: &'static str,
    ) -> sqlx::Result<(PgConnection, Backend)> {
        let second = async {
            sleep(SHORT_WAIT).await;
            self.connect_once(set_up).await
        };
        tokio::select! {
            connected = self.connect_once(set_up) => connected,
            Ok(connected) = second => Ok(connected),
            () = sleep(CONNECT_TIMEOUT) => Err(timed_out("PostgreSQL took no connection in time")),
        }
    }

    async fn connect_once(
        self: &Arc<Self>,
        set_up: &'static str,
    ) -> sqlx::Result<(PgConnection, Backend)> {
        // PgBouncer refuses this parameter, and the catalog has no floats.
        let options = PgConnectOptions::from_url(&self.url)?.extra_float_digits(None);
        let mut connection = options.connect().await?;
        if !set_up.is_empty() {
            sqlx::raw_sql(set_up).execute(&mut connection).await?;
        }
        let (pid, started) = sqlx::query_as(IDENTIFY).fetch_one(&mut connection).await?;
        Ok((connection, Backend { server: self.clone(), pid, started }))
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Postgres").finish_non_exhaustive()
    }
}

impl Backend {
    /// Waits for one answer from this backend. The monitor is first asked after `wait`.
    pub(super) async fn answer<T>(
        &self,
        wait: Duration,
        answer: impl Future<Output = sqlx::Result<T>>,
    ) -> sqlx::Result<T> {
        let given_up = async {
            let silence = timeout(MAX_WAIT, self.silence(wait)).await;
            silence.unwrap_or_else(|_| timed_out("PostgreSQL did not answer in time"))
        };
        tokio::select! {
            biased;
            answer = answer => answer,
            error = given_up => Err(error),
        }
    }

    /// Ends once the connection is known to be silent, and never while the backend is working.
    pub(in crate::store::catalog) async fn silence(&self, mut wait: Duration) -> sqlx::Error {
        loop {
            sleep(wait).await;
            // In a task, so that an answer that comes meanwhile does not cost the monitor's connection.
            if let Ok(Some(0)) = tokio::spawn(self.clone().ask(COUNT_IF_WORKING)).await {
                sleep(IN_FLIGHT).await;
                return timed_out("a connection to PostgreSQL went silent");
            }
            wait = (wait * 2).min(LONG_WAIT);
        }
    }

    /// Rolls its transaction back and frees its locks, since it may never hear that we have left.
    pub(super) async fn terminate(self) {
        self.ask(TERMINATE).await;
    }

    /// The count that a statement about this backend gives, if the server can be asked.
    async fn ask(self, sql: &'static str) -> Option<i64> {
        let asked = async {
            let mut monitor = self.server.monitor.lock().await;
            // The monitor can go silent too, even when it is new.
            for wait in [SHORT_WAIT, SHORT_WAIT, LONG_WAIT] {
                let mut connection = match monitor.take() {
                    Some(connection) => connection,
                    None => self.server.connect("").await.ok()?.0,
                };
                if let Ok(Ok(count)) = timeout(wait, self.count(sql, &mut connection)).await {
                    *monitor = Some(connection);
                    return Some(count);
                }
            }
            None
        };
        timeout(CONNECT_TIMEOUT, asked).await.ok()?
    }

    async fn count(&self, sql: &'static str, monitor: &mut PgConnection) -> sqlx::Result<i64> {
        sqlx::query_scalar(sql).bind(self.pid).bind(self.started.clone()).fetch_one(monitor).await
    }
}

pub(super) fn timed_out(message: &'static str) -> sqlx::Error {
    io::Error::new(io::ErrorKind::TimedOut, message).into()
}
