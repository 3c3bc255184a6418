//! The agents heard from in the last day, and their targets.

use std::collections::BTreeMap;
use std::sync::{MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use pilotlight_proto::v1::agent::State;
use pilotlight_proto::v1::{Agent, TargetList};
use prost::Message;
use tokio::sync::{Mutex, Notify};

use super::{Catalog, nanos};
use crate::jobs;
use crate::store::StoreError;

/// An agent speaks every 30 seconds, and its word may wait for `MAX_PAUSE` before it is written.
const SILENT_AFTER: SignedDuration = SignedDuration::from_secs(75);
pub(super) const STOPPED_AFTER: SignedDuration = SignedDuration::from_secs(120);
const LISTED_FOR: SignedDuration = SignedDuration::from_hours(24);
/// Of the agents that are past `STOPPED_AFTER`, the latest so many are listed.
const MAX_STOPPED: i64 = 200;
/// So many share a transaction, and a commit of batches can come between two.
const REPORTS_AT_ONCE: usize = 100;
const MIN_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(15);

/// Each agent's latest word, until it is written. A transaction for each would take more syncs
/// than their batches do.
#[derive(Debug, Default)]
pub(super) struct Reports {
    /// In order, so that two collectors lock rows in the same order.
    waiting: std::sync::Mutex<BTreeMap<String, Report>>,
    added: Notify,
    /// Held by whoever writes `agents` or `nodes`, so that a commit waits behind at most one.
    pub(super) writing: Mutex<()>,
}

/// What a stream has shown of its agent.
#[derive(Clone, Debug)]
pub(crate) struct Presence {
    pub(crate) node: String,
    pub(crate) version: String,
    pub(crate) last_seen: Timestamp,
    pub(crate) state: State,
    pub(crate) clock_skew_seconds: Option<i64>,
}

#[derive(Debug)]
struct Report {
    presence: Presence,
    targets: Option<Vec<u8>>,
}

impl Reports {
    fn waiting(&self) -> MutexGuard<'_, BTreeMap<String, Report>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Catalog {
    /// With `None`, the agent's targets stay as they are. Older news than is known is passed over,
    /// as a broken stream may be noticed after the agent has opened another.
    pub(crate) fn saw_agent(&self, presence: &Presence, targets: Option<&TargetList>) {
        let targets = targets.map(Message::encode_to_vec);
        let mut waiting = self.reports.waiting();
        let first = || Report { presence: presence.clone(), targets: None };
        let report = waiting.entry(presence.node.clone()).or_insert_with(first);
        if presence.last_seen >= report.presence.last_seen {
            let targets = targets.or(report.targets.take());
            *report = Report { presence: presence.clone(), targets };
        }
        self.reports.added.notify_one();
    }

    /// Writes what agents report, for as long as it is polled.
    pub(crate) async fn follow_agents(&self) {
        loop {
            jobs::idle(self.reports.added.notified()).await;
            let started = Instant::now();
            self.write_reports().await;
            tokio::time::sleep((started.elapsed() * 20).clamp(MIN_PAUSE, MAX_PAUSE)).await;
        }
    }

    /// What fails is dropped, as the agents' next reports mend it.
    pub(super) async fn write_reports(&self) {
        let _writing = self.reports.writing.lock().await;
        let reports: Vec<_> = std::mem::take(&mut *self.reports.waiting()).into_iter().collect();
        for reports in reports.chunks(REPORTS_AT_ONCE) {
            if let Err(error) = self.upsert_agents(reports).await {
                return tracing::debug!("cannot note the agents' targets: {error}");
            }
        }
    }

    async fn upsert_agents(&self, reports: &[(String, Report)]) -> Result<(), StoreError> {
        let mut transaction = self.begin().await?;
        for (node, Report { presence, targets }) in reports {
            // A running agent is always news, even after the collector's clock is set back.
            sqlx::query(
                "INSERT INTO agents (node, version, last_seen, targets, state, clock_skew_seconds)
                 VALUES ($1, $2, $3, $4, $6, $7)
                 ON CONFLICT (node) DO UPDATE SET version = $2, last_seen = $3,
                   targets = CASE WHEN $5 = 1 THEN $4 ELSE agents.targets END,
                   state = $6, clock_skew_seconds = $7
                 WHERE agents.last_seen <= $3 OR $6 = 1",
            )
            .bind(node)
            .bind(&presence.version)
            .bind(nanos(presence.last_seen))
            .bind(targets.as_deref().unwrap_or_default())
            .bind(i64::from(targets.is_some()))
            .bind(presence.state as i64)
            .bind(presence.clock_skew_seconds)
            .execute(&mut *transaction)
            .await?;
        }
        Ok(transaction.commit().await?)
    }

    pub(crate) async fn agents(&self, now: Timestamp) -> Result<Vec<Agent>, StoreError> {
        self.write_reports().await;
        let select = sqlx::query_as::<_, (String, String, i64, Vec<u8>, i64, Option<i64>)>(
            "SELECT node, version, last_seen, targets, state, clock_skew_seconds FROM agents
             WHERE last_seen >= $1 OR node IN (
               SELECT node FROM agents WHERE last_seen < $1 AND last_seen >= $2
               ORDER BY last_seen DESC LIMIT $3)",
        );
        let select = select.bind(nanos(now - STOPPED_AFTER)).bind(nanos(now - LISTED_FOR));
        let rows = select.bind(MAX_STOPPED).fetch_all(&self.readers).await?;
        let mut agents = Vec::with_capacity(rows.len());
        for (node, version, last_seen_unix_nanos, list, state, clock_skew_seconds) in rows {
            let TargetList { targets } = super::decode(&list)?;
            let silence = SignedDuration::from_nanos(nanos(now) - last_seen_unix_nanos);
            agents.push(Agent {
                node,
                version,
                last_seen_unix_nanos,
                targets,
                state: (state as i32).max(state_after(silence).into()),
                silent_seconds: silence.as_secs().try_into().unwrap_or(0),
                clock_skew_seconds,
            });
        }
        // Not in SQL, where the order of text depends on the database.
        agents.sort_unstable_by(|a, b| a.node.cmp(&b.node));
        Ok(agents)
    }

    pub(in crate::store) async fn forget_stopped_agents(
        &self,
        now: Timestamp,
    ) -> Result<(), StoreError> {
        for delete in [
            "DELETE FROM agents WHERE last_seen < $1",
            "DELETE FROM nodes WHERE last_seen < $1",
            "DELETE FROM endpoints WHERE last_seen < $1",
        ] {
            sqlx::query(delete).bind(nanos(now - LISTED_FOR)).execute(&self.writer).await?;
        }
        Ok(())
    }
}

fn state_after(silence: SignedDuration) -> State {
    if silence > STOPPED_AFTER {
        State::Stopped
    } else if silence > SILENT_AFTER {
        State::Silent
    } else {
        State::Running
    }
}

#[cfg(test)]
mod tests;
