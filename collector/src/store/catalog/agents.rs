//! The agents heard from lately, and their targets.

use jiff::{SignedDuration, Timestamp};
use pilotlight_proto::v1::{Agent, Hello, TargetList};
use prost::Message;

use super::{Catalog, nanos};
use crate::store::StoreError;

/// An agent is listed for this long after it last spoke, which it does every 30 seconds.
pub(super) const LISTED_FOR: SignedDuration = SignedDuration::from_secs(120);

impl Catalog {
    /// Notes that the agent is there. With `None`, its targets stay as they are.
    pub(crate) async fn saw_agent(
        &self,
        hello: &Hello,
        targets: Option<&TargetList>,
        now: Timestamp,
    ) -> Result<(), StoreError> {
        sqlx::query(
            "INSERT INTO agents (node, version, last_seen, targets) VALUES ($1, $2, $3, $4)
             ON CONFLICT (node) DO UPDATE SET version = $2, last_seen = $3,
               targets = CASE WHEN $5 = 1 THEN $4 ELSE agents.targets END",
        )
        .bind(&hello.node)
        .bind(&hello.version)
        .bind(nanos(now))
        .bind(targets.map(Message::encode_to_vec).unwrap_or_default())
        .bind(i64::from(targets.is_some()))
        .execute(&self.writer)
        .await?;
        Ok(())
    }

    pub(crate) async fn agents(&self, now: Timestamp) -> Result<Vec<Agent>, StoreError> {
        let select = sqlx::query_as::<_, (String, String, i64, Vec<u8>)>(
            "SELECT node, version, last_seen, targets FROM agents WHERE last_seen >= $1
             ORDER BY node",
        );
        let rows = select.bind(nanos(now - LISTED_FOR)).fetch_all(&self.readers).await?;
        let mut agents = Vec::with_capacity(rows.len());
        for (node, version, last_seen_unix_nanos, list) in rows {
            let TargetList { targets } = super::decode(&list)?;
            agents.push(Agent { node, version, last_seen_unix_nanos, targets });
        }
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
        catalog.saw_agent(&hello, None, at(0)).await.unwrap();
        assert_eq!(catalog.agents(at(0)).await.unwrap()[0].targets, []);
        let list = TargetList { targets: targets.clone() };
        catalog.saw_agent(&hello, Some(&list), at(0)).await.unwrap();
        catalog.saw_agent(&hello, None, at(100)).await.unwrap();
        assert_eq!(catalog.agents(at(200)).await.unwrap()[0].targets, targets);
        assert_eq!(catalog.agents(at(230)).await.unwrap(), []);
    }
}
