//! The nodes whose agents take captures, and their containers.

use std::collections::BTreeMap;

use jiff::Timestamp;
use pilotlight_proto::v1::ContainerList;
use pilotlight_proto::v1::agent::State;
use prost::Message;
use sqlx::AssertSqlSafe;

use super::agents::STOPPED_AFTER;
use super::{Catalog, nanos};
use crate::store::StoreError;

impl Catalog {
    /// Notes that the node's agent is there. With `None`, its containers stay as they are.
    pub(crate) async fn saw_node(
        &self,
        node: &str,
        containers: Option<&ContainerList>,
        now: Timestamp,
    ) -> Result<(), StoreError> {
        let _writing = self.reports.writing.lock().await;
        sqlx::query(
            "INSERT INTO nodes (node, last_seen, containers) VALUES ($1, $2, $3)
             ON CONFLICT (node) DO UPDATE SET last_seen = $2,
               containers = CASE WHEN $4 = 1 THEN $3 ELSE nodes.containers END",
        )
        .bind(node)
        .bind(nanos(now))
        .bind(containers.map(Message::encode_to_vec).unwrap_or_default())
        .bind(i64::from(containers.is_some()))
        .execute(&self.writer)
        .await?;
        Ok(())
    }

    pub(crate) async fn nodes(
        &self,
        now: Timestamp,
    ) -> Result<BTreeMap<String, ContainerList>, StoreError> {
        let select = sqlx::query_as::<_, (String, Vec<u8>)>(
            "SELECT node, containers FROM nodes WHERE last_seen >= $1",
        );
        let rows = select.bind(nanos(now - STOPPED_AFTER)).fetch_all(&self.readers).await?;
        rows.into_iter().map(|(node, list)| Ok((node, super::decode(&list)?))).collect()
    }

    /// The agents that send profiles but are too old for captures, or for those of Go's profiles.
    pub(crate) async fn nodes_without_captures(
        &self,
        is_go: bool,
        now: Timestamp,
    ) -> Result<Vec<String>, StoreError> {
        self.write_reports().await;
        // Against the agent's own last word, as a dead agent's streams fall silent one by one.
        let select = sqlx::query_scalar(AssertSqlSafe(format!(
            "SELECT node FROM agents WHERE last_seen >= $1 AND state <> $2 AND NOT EXISTS (
               SELECT 1 FROM {} AS able
               WHERE able.node = agents.node AND able.last_seen >= agents.last_seen - $3)",
            if is_go { "endpoints" } else { "nodes" }
        )));
        let select = select.bind(nanos(now - STOPPED_AFTER)).bind(State::Stopped as i64);
        let mut nodes =
            select.bind(STOPPED_AFTER.as_nanos() as i64).fetch_all(&self.readers).await?;
        nodes.sort_unstable();
        Ok(nodes)
    }
}
