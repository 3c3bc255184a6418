//! The agents heard from in the last day, and what each has reported of its node.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};
use pilotlight_proto::v1::agent::State;
use pilotlight_proto::v1::{Agent, Inventory, NodeReport, Target};
use prost::Message;
use tokio::sync::Notify;

use super::{Catalog, nanos};
use crate::jobs;
use crate::mutex::Mutex;
use crate::rights::Namespaces;
use crate::store::Result;

/// An agent reports every 30 seconds, and its report may wait for `MAX_PAUSE` before it is written.
const SILENT_AFTER: SignedDuration = SignedDuration::from_secs(75);
const STOPPED_AFTER: SignedDuration = SignedDuration::from_secs(120);
const LISTED_FOR: SignedDuration = SignedDuration::from_hours(24);
/// Of the agents that are past `STOPPED_AFTER`, the latest so many are listed.
const MAX_STOPPED: i64 = 200;
/// The reports that share one transaction. A commit of batches can come between two transactions.
const REPORTS_AT_ONCE: usize = 100;
const MIN_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(15);

/// Each agent's latest report, until it is written. A transaction for each would take more syncs
/// than their batches do.
#[derive(Debug, Default)]
pub(super) struct Reports {
    /// In order, so that two collectors lock rows in the same order.
    waiting: Mutex<BTreeMap<String, Report>>,
    added: Notify,
    /// Held while reports are written, so that a commit waits behind at most one such writer.
    writing: tokio::sync::Mutex<()>,
}

/// What a stream has shown of its agent.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Presence {
    pub(crate) node: String,
    pub(crate) version: String,
    pub(crate) last_seen: Timestamp,
    pub(crate) state: State,
    pub(crate) clock_skew_seconds: Option<i64>,
}

/// The encoded columns of a row. One that is `None` stays as it is.
#[derive(Clone, Debug, PartialEq)]
struct Report {
    presence: Presence,
    targets: Option<Bytes>,
    inventory: Option<Bytes>,
}

/// A node whose agent takes captures.
#[derive(Clone, Debug, Default)]
pub(crate) struct Node {
    pub(crate) name: String,
    pub(crate) inventory: Inventory,
}

impl Catalog {
    /// What is `None` stays as it is. Older news than is known is passed over, as a broken stream
    /// may be noticed after the agent has opened another.
    pub(crate) fn saw_agent(
        &self,
        presence: &Presence,
        targets: Option<Vec<Target>>,
        inventory: Option<Inventory>,
    ) {
        let targets = targets.map(|targets| NodeReport { targets, ..NodeReport::default() });
        let targets = targets.map(|targets| targets.encode_to_vec().into());
        let inventory = inventory.map(|inventory| inventory.encode_to_vec().into());
        let mut waiting = self.reports.waiting.lock();
        let first = || Report { presence: presence.clone(), targets: None, inventory: None };
        let report = waiting.entry(presence.node.clone()).or_insert_with(first);
        if presence.last_seen >= report.presence.last_seen {
            let targets = targets.or(report.targets.take());
            let inventory = inventory.or(report.inventory.take());
            *report = Report { presence: presence.clone(), targets, inventory };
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

    /// What fails is kept for the next write, as an agent sends its inventory only when that changes.
    pub(super) async fn write_reports(&self) {
        let _writing = self.reports.writing.lock().await;
        let reports = self.reports.waiting.lock().clone();
        for reports in Vec::from_iter(reports).chunks(REPORTS_AT_ONCE) {
            if let Err(error) = self.upsert_agents(reports).await {
                return tracing::debug!("cannot note the agents' reports: {error}");
            }
            let mut waiting = self.reports.waiting.lock();
            for (node, written) in reports {
                if waiting.get(node) == Some(written) {
                    waiting.remove(node);
                }
            }
        }
    }

    async fn upsert_agents(&self, reports: &[(String, Report)]) -> Result<()> {
        let mut transaction = self.begin().await?;
        for (node, Report { presence, targets, inventory }) in reports {
            // A running agent is always news, even after the collector's clock is set back.
            let upsert = "INSERT INTO agents
                   (node, version, last_seen, targets, state, clock_skew_seconds, inventory)
                 VALUES ($1, $2, $3, $4, $6, $7, $8)
                 ON CONFLICT (node) DO UPDATE SET version = $2, last_seen = $3,
                   targets = CASE WHEN $5 = 1 THEN $4 ELSE agents.targets END,
                   state = $6, clock_skew_seconds = $7, inventory = COALESCE($8, agents.inventory)
                 WHERE agents.last_seen <= $3 OR $6 = 1";
            let Presence { version, last_seen, state, clock_skew_seconds, .. } = presence;
            let list = targets.as_deref().unwrap_or_default();
            let has_list = i64::from(targets.is_some());
            let upsert = statement!(upsert, node, version, nanos(*last_seen), list, has_list);
            let upsert = upsert.bind(*state as i64).bind(*clock_skew_seconds);
            upsert.bind(inventory.as_deref()).execute(&mut transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Unless all is visible, only those that have a visible target.
    pub(crate) async fn agents(&self, now: Timestamp, visible: &Namespaces) -> Result<Vec<Agent>> {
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
            let NodeReport { mut targets, .. } = super::decode(&list)?;
            targets.retain(|target| visible.covers(&target.labels));
            if targets.is_empty() && !visible.is_all() {
                continue;
            }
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

    /// The nodes that can take a capture, the last to be heard from first. Then the names of those
    /// whose agents run, but have sent no inventory.
    pub(crate) async fn nodes(
        &self,
        now: Timestamp,
        visible: &Namespaces,
    ) -> Result<(Vec<Node>, Vec<String>)> {
        self.write_reports().await;
        let select = sqlx::query_as::<_, (String, Option<Vec<u8>>)>(
            "SELECT node, inventory FROM agents
             WHERE last_seen >= $1 AND (inventory IS NOT NULL OR state <> $2)
             ORDER BY last_seen DESC",
        );
        let select = select.bind(nanos(now - STOPPED_AFTER)).bind(State::Stopped as i64);
        let (mut nodes, mut unreported) = (Vec::new(), Vec::new());
        for (name, inventory) in select.fetch_all(&self.readers).await? {
            match inventory {
                Some(inventory) => {
                    let inventory = visible_part(super::decode(&inventory)?, visible);
                    nodes.push(Node { name, inventory });
                }
                None => unreported.push(name),
            }
        }
        unreported.sort_unstable();
        Ok((nodes, unreported))
    }

    pub(in crate::store) async fn forget_stopped_agents(&self, now: Timestamp) -> Result<()> {
        self.write(statement!("DELETE FROM agents WHERE last_seen < $1", nanos(now - LISTED_FOR)))
            .await
    }
}

fn visible_part(mut inventory: Inventory, visible: &Namespaces) -> Inventory {
    if !visible.is_all() {
        let Inventory { containers, endpoints } = &mut inventory;
        containers.retain(|container| visible.has(&container.namespace));
        let ids = HashSet::<_>::from_iter(containers.iter().map(|container| &container.id));
        endpoints.retain(|found| found.component.is_empty() && ids.contains(&found.container_id));
    }
    inventory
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
