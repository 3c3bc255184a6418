//! Sends blocks over gRPC, as a pusher or an agent does. The other benchmarks of the collector use it too.

use anyhow::{Result, bail};
use pilotlight_client::connection::{Collector, Connection};
use pilotlight_client::delivery::Delivery;
use pilotlight_proto::v1::agent_message::Kind;
use pilotlight_proto::v1::agent_service_client::AgentServiceClient;
use pilotlight_proto::v1::batch::Payload;
use pilotlight_proto::v1::ingest_service_client::IngestServiceClient;
use pilotlight_proto::v1::{
    Ack, AgentMessage, Batch, CollectorMessage, Hello, Wanted, collector_message,
};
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
    /// How many batches were stored without being sent whole.
    pub shortened: u64,
}

impl AgentStream {
    pub async fn open(url: &str, node: String, version: &str) -> Result<Self> {
        let (outgoing, messages) = mpsc::channel(2);
        let hello = Kind::Hello(Hello { node, version: version.into() });
        outgoing.send(AgentMessage { kind: Some(hello) }).await?;
        let mut client = AgentServiceClient::new(connect(url).await?);
        let incoming = client.attach(ReceiverStream::new(messages)).await?.into_inner();
        Ok(Self { outgoing, incoming, shortened: 0 })
    }

    pub async fn send(&self, kind: Kind) -> Result<()> {
        Ok(self.outgoing.send(AgentMessage { kind: Some(kind) }).await?)
    }

    /// Sends a batch as an agent does.
    pub async fn deliver(&mut self, batch: Batch) -> Result<Ack> {
        let (mut delivery, first) = Delivery::begin(batch);
        self.exchange(first, |wanted| Ok(delivery.answer(wanted))).await
    }

    /// Sends a message and then what `answer` gives, and reads past heartbeats to the acknowledgement.
    pub async fn exchange(
        &mut self,
        first: Kind,
        mut answer: impl FnMut(&Wanted) -> Result<Kind>,
    ) -> Result<Ack> {
        let mut is_whole = matches!(first, Kind::Batch(_));
        self.send(first).await?;
        while let Some(reply) = self.incoming.message().await? {
            match reply.kind {
                Some(collector_message::Kind::Ack(ack)) => {
                    self.shortened += u64::from(!is_whole);
                    return Ok(ack);
                }
                Some(collector_message::Kind::Wanted(wanted)) => {
                    let next = answer(&wanted)?;
                    is_whole = matches!(next, Kind::Batch(_));
                    self.send(next).await?;
                }
                None => {}
            }
        }
        bail!("the collector ended the stream")
    }
}
