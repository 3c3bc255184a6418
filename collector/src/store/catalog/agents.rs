//! The agents heard from lately, and their targets.

use std::collections::BTreeMap;
use std::sync::{MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use pilotlight_proto::v1::{Agent, Hello, TargetList};
use prost::Message;
use tokio::sync::{Mutex, Notify};

use super::{Catalog, nanos};
use crate::store::StoreError;

/// An agent is listed for this long after it last spoke, which it does every 30 seconds.
pub(super) const LISTED_FOR: SignedDuration = SignedDuration::from_secs(120);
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

#[derive(Debug, Default)]
struct Report {
    version: String,
    seen: i64,
    targets: Option<Vec<u8>>,
}

impl Reports {
    fn waiting(&self) -> MutexGuard<'_, BTreeMap<String, Report>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Catalog {
    /// Notes that the agent is there. With `None`, its targets stay as they are.
    pub(crate) fn saw_agent(&self, hello: &Hello, targets: Option<&TargetList>, now: Timestamp) {
        let targets = targets.map(Message::encode_to_vec);
        let mut waiting = self.reports.waiting();
        let report = waiting.entry(hello.node.clone()).or_default();
        let targets = targets.or(report.targets.take());
        *report = Report { version: hello.version.clone(), seen: nanos(now), targets };
        self.reports.added.notify_one();
    }

    /// Writes what agents report, for as long as it is polled.
    pub(crate) async fn follow_agents(&self) {
        loop {
            self.reports.added.notified().await;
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
        for (node, Report { version, seen, targets }) in reports {
            sqlx::query(
                "INSERT INTO agents (node, version, last_seen, targets) VALUES ($1, $2, $3, $4)
                 ON CONFLICT (node) DO UPDATE SET version = $2, last_seen = $3,
                   targets = CASE WHEN $5 = 1 THEN $4 ELSE agents.targets END",
            )
            .bind(node)
            .bind(version)
            .bind(seen)
            .bind(targets.as_deref().unwrap_or_default())
            .bind(i64::from(targets.is_some()))
            .execute(&mut *transaction)
            .await?;
        }
        Ok(transaction.commit().await?)
    }

    pub(crate) async fn agents(&self, now: Timestamp) -> Result<Vec<Agent>, StoreError> {
        self.write_reports().await;
        let select = sqlx::query_as::<_, (String, String, i64, Vec<u8>)>(
            "SELECT node, version, last_seen, targets FROM agents WHERE last_seen >= $1",
        );
        let rows = select.bind(nanos(now - LISTED_FOR)).fetch_all(&self.readers).await?;
        let mut agents = Vec::with_capacity(rows.len());
        for (node, version, last_seen_unix_nanos, list) in rows {
            let TargetList { targets } = super::decode(&list)?;
            agents.push(Agent { node, version, last_seen_unix_nanos, targets });
        }
        // Not in SQL, where the order of text depends on the database.
        agents.sort_unstable_by(|a, b| a.node.cmp(&b.node));
        Ok(agents)
    }

    pub(in crate::store) async fn forget_silent_agents(
        &self,
        now: Timestamp,
    ) -> Result<(), StoreError> {
        for delete in
            ["DELETE FROM agents WHERE last_seen < $1", "DELETE FROM nodes WHERE last_seen < $1"]
        {
            sqlx::query(delete).bind(nanos(now - LISTED_FOR)).execute(&self.writer).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use pilotlight_proto::v1::Target;

    use super::*;

    /// A heartbeat keeps an agent and its targets listed, and silence ends that.
    #[tokio::test]
    async fn silent_agent_expires() {
        let directory = tempfile::tempdir().unwrap();
        let catalog = Catalog::open(&directory.path().join("catalog.db")).await.unwrap();
        let at = |seconds: i64| Timestamp::from_second(1_700_000_000 + seconds).unwrap();
        let hello = Hello { node: "a".into(), version: "1".into() };
        let targets = vec![Target { container_id: "c".into(), ..Target::default() }];
        catalog.saw_agent(&hello, None, at(0));
        assert_eq!(catalog.agents(at(0)).await.unwrap()[0].targets, []);
        let list = TargetList { targets: targets.clone() };
        catalog.saw_agent(&hello, Some(&list), at(0));
        catalog.saw_agent(&hello, None, at(100));
        assert_eq!(catalog.agents(at(200)).await.unwrap()[0].targets, targets);
        assert_eq!(catalog.agents(at(230)).await.unwrap(), []);
    }
}
