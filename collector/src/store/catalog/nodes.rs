//! The nodes whose agents take captures, and their containers.

use std::collections::BTreeMap;

use jiff::Timestamp;
use pilotlight_proto::v1::ContainerList;
use prost::Message;

use super::agents::LISTED_FOR;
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
        let rows = select.bind(nanos(now - LISTED_FOR)).fetch_all(&self.readers).await?;
        rows.into_iter().map(|(node, list)| Ok((node, super::decode(&list)?))).collect()
    }

    /// The agents that send profiles but take no captures.
    pub(crate) async fn nodes_without_captures(
        &self,
        now: Timestamp,
    ) -> Result<Vec<String>, StoreError> {
        self.write_reports().await;
        let select = sqlx::query_scalar(
            "SELECT node FROM agents WHERE last_seen >= $1
             AND node NOT IN (SELECT node FROM nodes WHERE last_seen >= $1)",
        );
        let mut nodes = select.bind(nanos(now - LISTED_FOR)).fetch_all(&self.readers).await?;
        nodes.sort_unstable();
        Ok(nodes)
    }
}
