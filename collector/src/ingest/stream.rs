//! An agent's stream: its batches, in order, and the reports of its node.

use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use jiff::Timestamp;
use pilotlight_profile::text::printable;
use pilotlight_proto::TIME_HEADER;
use pilotlight_proto::v1::ack::Outcome;
use pilotlight_proto::v1::agent::State;
use pilotlight_proto::v1::agent_message::Kind;
use pilotlight_proto::v1::agent_service_server::AgentService;
use pilotlight_proto::v1::batch::Payload;
use pilotlight_proto::v1::{
    AgentMessage, Batch, CollectorMessage, Hello, NodeReport, Wanted, collector_message,
};
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::time::timeout;
use tonic::{Request, Response, Status, Streaming};

use super::admission::{AgentStreamBody, Frames};
use super::offer::Offer;
use super::refused_targets::RefusedTargets;
use super::{Ingest, Input, Readings, Received, Sender, Settled};
use crate::access::Authorization;
use crate::metrics::Held;
use crate::protocol::grpc::PREFIX_BYTES;
use crate::rights::Caller;
use crate::store::{Presence, nanos};

/// Agents speak at least every 30 seconds, so one that is silent for this long is gone.
pub(super) const MAX_SILENCE: Duration = Duration::from_secs(120);
/// Proxies cut a response that has been quiet for a minute, so none of our streams is.
pub(crate) const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(25);
const MAX_NAME_BYTES: usize = 253;

type Replies = mpsc::Sender<Result<CollectorMessage, Status>>;

#[tonic::async_trait]
impl AgentService for Ingest {
    type AttachStream = BoxStream<'static, Result<CollectorMessage, Status>>;

    async fn attach(
        &self,
        request: Request<Streaming<AgentMessage>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        let authorization = Authorization::of(&request)?;
        let body = request.extensions().get::<AgentStreamBody>();
        let Some(mut messages) = body.and_then(|body| body.lock().take()) else {
            return Err(Status::internal("the stream was not diverted (please report this)"));
        };
        let hello = match self.next(&mut messages).await? {
            Some((AgentMessage { kind: Some(Kind::Hello(hello)) }, _)) => check(hello)?,
            _ => return Err(Status::invalid_argument("the first message must be a Hello")),
        };
        Caller::of(request.extensions().get()).check_node(&hello.node)?;
        let (replies, receiver) = mpsc::channel(4);
        let ingest = self.clone();
        tokio::spawn(async move {
            let _attached = Held::new(&ingest.metrics.agent_streams);
            tracing::debug!(node = hello.node, "an agent attached");
            if let Err(status) = ingest.follow(&hello, authorization, messages, &replies).await {
                tracing::debug!(node = hello.node, "an agent's stream ended: {}", status.message());
                _ = replies.try_send(Err(status));
            }
        });
        // By this the agent learns the collector's time.
        let mut response = Response::new(with_heartbeats(receiver));
        response.metadata_mut().insert(TIME_HEADER, nanos(Timestamp::now()).into());
        Ok(response)
    }
}

impl Ingest {
    /// Settles each batch before it reads the next. Were a later one to pass one that failed, the
    /// mark would pass it too, and it would be lost as a duplicate.
    async fn follow(
        &self,
        hello: &Hello,
        authorization: Authorization,
        mut messages: Frames,
        replies: &Replies,
    ) -> Result<(), Status> {
        let catalog = &self.store.catalog;
        let mut presence = Presence {
            node: hello.node.clone(),
            version: hello.version.clone(),
            last_seen: Timestamp::now(),
            state: State::Running,
            clock_skew_seconds: None,
        };
        catalog.saw_agent(&presence, None, None);
        let mut refusing = false;
        let mut refused_targets = RefusedTargets::default();
        let mut offered: Option<(Bytes, u64, Offer)> = None;
        loop {
            let next = self.next(&mut messages).await;
            let Ok(Some((message, room))) = next else {
                if !self.shutdown.is_cancelled() {
                    catalog.saw_agent(&Presence { state: State::Silent, ..presence }, None, None);
                }
                return next.map(drop);
            };
            let Caller { node, .. } = authorization.renew().await?;
            presence.last_seen = Timestamp::now();
            let batch = match message.kind {
                Some(Kind::Batch(batch)) => batch.into(),
                Some(Kind::Offer(batch)) => {
                    offered = None;
                    let Batch { spool_id, sequence, .. } = batch.clone();
                    let offer = self.look_up(block_of(batch)).await;
                    let missing = offer.as_ref().and_then(|offer| offer.assembly.missing());
                    let stacks = Bytes::copy_from_slice(missing.unwrap_or_default());
                    match offer {
                        Some(offer) if stacks.is_empty() => {
                            Received { spool_id, sequence, input: Input::Offered(offer, None) }
                        }
                        offer => {
                            offered = offer.map(|offer| (spool_id, sequence, offer));
                            let wanted =
                                collector_message::Kind::Wanted(Wanted { sequence, stacks });
                            match reply(replies, wanted).await {
                                true => continue,
                                false => break,
                            }
                        }
                    }
                }
                Some(Kind::Supplement(batch)) => {
                    let is_its =
                        |(id, number, _): &_| (id, number) == (&batch.spool_id, &batch.sequence);
                    let (spool_id, sequence, offer) =
                        offered.take().filter(is_its).ok_or_else(|| {
                            Status::invalid_argument("a supplement must follow its offer")
                        })?;
                    Received {
                        spool_id,
                        sequence,
                        input: Input::Offered(offer, Some(block_of(batch))),
                    }
                }
                Some(Kind::Report(report)) => {
                    let NodeReport { mut targets, clock_skew_seconds, inventory, progress } =
                        report;
                    refused_targets.mark(&mut targets);
                    presence.clock_skew_seconds = clock_skew_seconds;
                    catalog.saw_agent(&presence, Some(targets), inventory);
                    if !progress.is_empty() {
                        // A failure ends the stream, and the agent then reports everything again.
                        catalog.note_progress(&hello.node, &progress).await?;
                    }
                    continue;
                }
                Some(Kind::Goodbye(_)) => {
                    catalog.saw_agent(&Presence { state: State::Stopped, ..presence }, None, None);
                    break;
                }
                Some(Kind::Hello(_)) | None => {
                    catalog.saw_agent(&presence, None, None);
                    continue;
                }
            };
            let Settled { ack, left_out } =
                self.settle(batch, Sender::Agent { node }, Readings::None).await?;
            refused_targets.note(left_out);
            drop(room);
            let refused = ack.outcome() == Outcome::Refused;
            if refused && !refusing {
                tracing::warn!(node = hello.node, "refused a batch: {}", ack.message);
            }
            refusing = refused;
            if !reply(replies, collector_message::Kind::Ack(ack)).await {
                break;
            }
        }
        Ok(())
    }

    async fn next(
        &self,
        messages: &mut Frames,
    ) -> Result<Option<(AgentMessage, OwnedSemaphorePermit)>, Status> {
        let frame = self.shutdown.run_until_cancelled(messages.next()).await;
        let frame = frame.ok_or_else(|| Status::unavailable("the collector is shutting down"))?;
        let Some((bytes, room)) = frame? else { return Ok(None) };
        let message = AgentMessage::decode(bytes.slice(PREFIX_BYTES..));
        Ok(Some((message.map_err(|error| Status::internal(error.to_string()))?, room)))
    }
}

/// Empty if the batch has none, which is then refused as any other bytes that are no block.
fn block_of(batch: Batch) -> Bytes {
    if let Some(Payload::Block(bytes)) = batch.payload { bytes } else { Bytes::new() }
}

/// False if the agent has gone, or no longer reads.
async fn reply(replies: &Replies, kind: collector_message::Kind) -> bool {
    let message = CollectorMessage { kind: Some(kind), unix_nanos: nanos(Timestamp::now()) };
    replies.send_timeout(Ok(message), MAX_SILENCE).await.is_ok()
}

/// A message of no kind is a heartbeat.
fn with_heartbeats(
    replies: mpsc::Receiver<Result<CollectorMessage, Status>>,
) -> BoxStream<'static, Result<CollectorMessage, Status>> {
    let messages = stream::unfold(replies, |mut replies| async move {
        let message = match timeout(HEARTBEAT_INTERVAL, replies.recv()).await {
            Ok(reply) => reply?,
            Err(_) => Ok(CollectorMessage { kind: None, unix_nanos: nanos(Timestamp::now()) }),
        };
        Some((message, replies))
    });
    messages.boxed()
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
