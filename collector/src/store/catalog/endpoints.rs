//! Where each node's agent could fetch Go profiles.

use jiff::Timestamp;
use pilotlight_proto::v1::EndpointList;
use prost::Message;

use super::agents::STOPPED_AFTER;
use super::{Catalog, decode, nanos};
use crate::store::StoreError;

impl Catalog {
    pub(crate) async fn saw_endpoints(
        &self,
        list: &EndpointList,
        now: Timestamp,
    ) -> Result<(), StoreError> {
        let insert = sqlx::query(
            "INSERT INTO endpoints (node, last_seen, list) VALUES ($1, $2, $3)
             ON CONFLICT (node) DO UPDATE SET last_seen = $2, list = $3",
        );
        let insert = insert.bind(&list.node).bind(nanos(now)).bind(list.encode_to_vec());
        insert.execute(&self.writer).await?;
        Ok(())
    }

    /// The node that was heard from last comes first.
    pub(crate) async fn endpoints(&self, now: Timestamp) -> Result<Vec<EndpointList>, StoreError> {
        let select = sqlx::query_scalar::<_, Vec<u8>>(
            "SELECT list FROM endpoints WHERE last_seen >= $1 ORDER BY last_seen DESC",
        );
        let rows = select.bind(nanos(now - STOPPED_AFTER)).fetch_all(&self.readers).await?;
        rows.iter().map(|list| Ok(decode(list)?)).collect()
    }
}
