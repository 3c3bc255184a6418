//! Sends blocks over gRPC, as a pusher or an agent does. The other benchmarks of the collector use it too.

use anyhow::{Result, bail};
use pilotlight_client::connection::{Collector, Connection};
use pilotlight_proto::v1::agent_message::Kind;
use pilotlight_proto::v1::agent_service_client::AgentServiceClient;
use pilotlight_proto::v1::batch::Payload;
use pilotlight_proto::v1::ingest_service_client::IngestServiceClient;
use pilotlight_proto::v1::{Ack, AgentMessage, Batch, CollectorMessage, Hello, collector_message};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

/// A runtime on the calling thread.
pub fn runtime() -> Result<Runtime> {
    Ok(Builder::new_current_thread().enable_all().build()?)
}

pub async fn connect(url: &str) -> Result<Connection> {
    let collector: Collector = url.parse()?;
    Ok(collector.connect().await?)
}

/// A batch of an encoded block. With an empty `spool_id`, each copy of it counts.
pub fn batch(spool_id: &[u8], sequence: u64, block: Vec<u8>) -> Batch {
    let payload = Some(Payload::Block(block.into()));
    Batch { spool_id: spool_id.to_vec().into(), sequence, payload }
}

/// Pushes a batch on a new connection. If the call fails, the error is its [`tonic::Status`].
pub fn push(url: &str, batch: Batch) -> Result<Ack> {
    let runtime = runtime()?;
    let mut client = IngestServiceClient::new(runtime.block_on(connect(url))?);
    Ok(runtime.block_on(client.push(batch))?.into_inner())
}

/// An agent's stream to a collector.
#[derive(Debug)]
pub struct AgentStream {
    outgoing: mpsc::Sender<AgentMessage>,
    incoming: tonic::Streaming<CollectorMessage>,
}

impl AgentStream {
    pub async fn open(url: &str, node: String, version: &str) -> Result<Self> {
        let (outgoing, messages) = mpsc::channel(2);
        let hello = Kind::Hello(Hello { node, version: version.into() });
        outgoing.send(AgentMessage { kind: Some(hello) }).await?;
        let mut client = AgentServiceClient::new(connect(url).await?);
        let incoming = client.attach(ReceiverStream::new(messages)).await?.into_inner();
        Ok(Self { outgoing, incoming })
    }

    pub async fn send(&self, kind: Kind) -> Result<()> {
        Ok(self.outgoing.send(AgentMessage { kind: Some(kind) }).await?)
    }

    /// Sends a batch, and reads past heartbeats to its acknowledgement.
    pub async fn deliver(&mut self, batch: Batch) -> Result<Ack> {
        self.send(Kind::Batch(batch)).await?;
        while let Some(reply) = self.incoming.message().await? {
            if let Some(collector_message::Kind::Ack(ack)) = reply.kind {
                return Ok(ack);
            }
        }
        bail!("the collector ended the stream")
    }
}
