//! An agent's stream: its batches, in order, and its targets.

use std::time::Duration;

use jiff::Timestamp;
use pilotlight_profile::text::printable;
use pilotlight_proto::v1::ack::Outcome;
use pilotlight_proto::v1::agent_message::Kind;
use pilotlight_proto::v1::agent_service_server::AgentService;
use pilotlight_proto::v1::{AgentMessage, CollectorMessage, Hello, TargetList, collector_message};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::Ingest;
use super::inflow::{Diverted, Frame, Frames};
use crate::access::Pass;
use crate::metrics::Held;

/// Agents speak at least every 30 seconds, so one that is silent for this long is gone.
pub(crate) const MAX_SILENCE: Duration = Duration::from_secs(120);
const MAX_NAME_BYTES: usize = 253;

type Replies = mpsc::Sender<Result<CollectorMessage, Status>>;

#[tonic::async_trait]
impl AgentService for Ingest {
    type AttachStream = ReceiverStream<Result<CollectorMessage, Status>>;

    async fn attach(
        &self,
        request: Request<Streaming<AgentMessage>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        let pass = request.extensions().get::<Pass>().cloned();
        let mut messages = Diverted::take(&request)?;
        let hello = match self.next(&mut messages).await? {
            Some((AgentMessage { kind: Some(Kind::Hello(hello)) }, _)) => check(hello)?,
            _ => return Err(Status::invalid_argument("the first message must be a Hello")),
        };
        let (replies, receiver) = mpsc::channel(4);
        let ingest = self.clone();
        tokio::spawn(async move {
            let _attached = Held::new(&ingest.metrics.agent_streams);
            tracing::debug!(node = hello.node, "an agent attached");
            if let Err(status) = ingest.follow(&hello, pass, messages, &replies).await {
                tracing::debug!(node = hello.node, "an agent's stream ended: {}", status.message());
                _ = replies.try_send(Err(status));
            }
        });
        Ok(Response::new(ReceiverStream::new(receiver)))
    }
}

impl Ingest {
    /// Settles each batch before it reads the next. Were a later one to pass one that failed, the
    /// mark would pass it too, and it would be lost as a duplicate.
    async fn follow(
        &self,
        hello: &Hello,
        pass: Option<Pass>,
        mut messages: Frames,
        replies: &Replies,
    ) -> Result<(), Status> {
        self.note(hello, None);
        let mut refusing = false;
        while let Some((message, room)) = self.next(&mut messages).await? {
            pass.as_ref().map_or(Ok(()), Pass::renew)?;
            match message.kind {
                Some(Kind::Batch(batch)) => {
                    let ack = self.settle(batch).await?;
                    drop(room);
                    let refused = ack.outcome() == Outcome::Refused;
                    if refused && !refusing {
                        tracing::warn!(node = hello.node, "refused a batch: {}", ack.message);
                    }
                    refusing = refused;
                    let reply = CollectorMessage { kind: Some(collector_message::Kind::Ack(ack)) };
                    if replies.send_timeout(Ok(reply), MAX_SILENCE).await.is_err() {
                        break;
                    }
                }
                Some(Kind::Targets(targets)) => self.note(hello, Some(&targets)),
                Some(Kind::Heartbeat(_)) => self.note(hello, None),
                Some(Kind::Hello(_)) | None => {}
            }
        }
        Ok(())
    }

    async fn next(
        &self,
        messages: &mut Frames,
    ) -> Result<Option<(AgentMessage, OwnedSemaphorePermit)>, Status> {
        match self.shutdown.run_until_cancelled(messages.next()).await {
            Some(frame) => frame?.map(Frame::decode).transpose(),
            None => Err(Status::unavailable("the collector is shutting down")),
        }
    }

    fn note(&self, hello: &Hello, targets: Option<&TargetList>) {
        self.store.catalog.saw_agent(hello, targets, Timestamp::now());
    }
}

fn check(hello: Hello) -> Result<Hello, Status> {
    check_name(&hello.node)?;
    if !hello.version.is_empty() && check_name(&hello.version).is_err() {
        let message = format!("a version must be up to {MAX_NAME_BYTES} bytes of printable text");
        return Err(Status::invalid_argument(message));
    }
    Ok(hello)
}

pub(crate) fn check_name(name: &str) -> Result<(), Status> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || printable(name) != name {
        return Err(Status::invalid_argument(format!(
            "a node's name must be 1 to {MAX_NAME_BYTES} bytes of printable text (change --node)"
        )));
    }
    Ok(())
}
