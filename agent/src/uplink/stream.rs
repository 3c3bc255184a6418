//! The stream to the collector: opened, fed from the spool, and opened again when it breaks.

use std::sync::Arc;
use std::time::Duration;

use pilotlight_profile::text::printable;
use pilotlight_proto::client::Collector;
use pilotlight_proto::v1::ack::Outcome;
use pilotlight_proto::v1::agent_message::Kind;
use pilotlight_proto::v1::agent_service_client::AgentServiceClient;
use pilotlight_proto::v1::{
    Ack, AgentMessage, CollectorMessage, Heartbeat, Hello, Target, TargetList, collector_message,
};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use super::Shared;
use super::metrics::Metrics;
use crate::backoff::Backoff;

const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const LAST_BACKOFF: Duration = Duration::from_secs(15);
/// The collector stops listing an agent that is silent for two minutes.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(30);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

/// Its errors are messages with a cause and a remedy.
pub(super) struct Sender {
    collector: Collector,
    node: String,
    shared: Arc<Shared>,
    targets: watch::Receiver<Vec<Target>>,
    metrics: Metrics,
    backoff: Backoff,
    /// Why the last try failed, until the collector is back.
    outage: Option<String>,
}

struct Stream {
    collector: Collector,
    outgoing: mpsc::Sender<AgentMessage>,
    incoming: Streaming<CollectorMessage>,
}

impl Sender {
    pub(super) fn new(
        collector: Collector,
        node: String,
        shared: Arc<Shared>,
        targets: watch::Receiver<Vec<Target>>,
        metrics: Metrics,
    ) -> Self {
        let backoff = Backoff::new(FIRST_BACKOFF, LAST_BACKOFF);
        Self { collector, node, shared, targets, metrics, backoff, outage: None }
    }

    /// Ends after `closing`, once the spool is empty or one more try has failed.
    pub(super) async fn run(mut self) {
        loop {
            let last_try = self.shared.closing.is_cancelled();
            let ended = self.attach_and_send().await;
            self.metrics.connected.set(0);
            let Err(cause) = ended else { return };
            self.metrics.failures.inc();
            // A collector that comes back and refuses the token is news.
            if self.outage.as_ref() != Some(&cause) {
                tracing::warn!("{}; profiles are spooled meanwhile", printable(&cause));
            }
            self.outage = Some(cause);
            if last_try {
                return;
            }
            self.shared.closing.run_until_cancelled(sleep(self.backoff.pause())).await;
        }
    }

    async fn attach_and_send(&mut self) -> Result<(), String> {
        let attach = timeout(ANSWER_TIMEOUT, Stream::attach(&self.collector, &self.node));
        let mut stream = attach.await.map_err(|_| silent(&self.collector))??;
        self.metrics.connected.set(1);
        let mut must_report = true;
        let mut heartbeat_at = Instant::now();
        loop {
            if std::mem::take(&mut must_report) || self.targets.has_changed().unwrap_or(false) {
                let targets = self.targets.borrow_and_update().clone();
                stream.send(Kind::Targets(TargetList { targets })).await?;
                heartbeat_at = Instant::now() + HEARTBEAT_INTERVAL;
            } else if Instant::now() >= heartbeat_at {
                stream.send(Kind::Heartbeat(Heartbeat {})).await?;
                heartbeat_at = Instant::now() + HEARTBEAT_INTERVAL;
            }

            let oldest = self.shared.spool.lock().await.oldest();
            if let Some((key, batch)) = oldest {
                let (sequence, sent_at) = (batch.sequence, Instant::now());
                stream.send(Kind::Batch(batch)).await?;
                let ack = timeout(ANSWER_TIMEOUT, stream.ack_of(sequence)).await;
                let ack = ack.map_err(|_| silent(&self.collector))??;
                self.metrics.ack_seconds.observe(sent_at.elapsed().as_secs_f64());
                let refusal = (ack.outcome() == Outcome::Refused).then(|| printable(&ack.message));
                self.shared.spool.lock().await.settle(key, refusal.as_deref());
                self.recovered();
                continue;
            }
            if self.shared.closing.is_cancelled() {
                return Ok(());
            }
            self.recovered();
            tokio::select! {
                () = self.shared.spooled.notified() => {}
                Ok(()) = self.targets.changed() => must_report = true,
                () = sleep_until(heartbeat_at) => {}
                () = self.shared.closing.cancelled() => {}
                message = stream.receive() => message.map(drop)?,
            }
        }
    }

    /// An open stream is not enough: a collector with a full disk opens one and stores nothing.
    fn recovered(&mut self) {
        self.backoff.reset();
        if self.outage.take().is_some() {
            tracing::info!("the collector at {} is back", self.collector);
        }
    }
}

impl Stream {
    async fn attach(collector: &Collector, node: &str) -> Result<Self, String> {
        let connection = collector.connect().await.map_err(|error| error.to_string())?;
        let (outgoing, messages) = mpsc::channel(2);
        let hello = Hello { node: node.to_owned(), version: env!("CARGO_PKG_VERSION").to_owned() };
        _ = outgoing.try_send(AgentMessage { kind: Some(Kind::Hello(hello)) });
        let attached =
            AgentServiceClient::new(connection).attach(ReceiverStream::new(messages)).await;
        let incoming = attached.map_err(|status| collector.explain(&status))?.into_inner();
        Ok(Self { collector: collector.clone(), outgoing, incoming })
    }

    async fn send(&mut self, kind: Kind) -> Result<(), String> {
        let sent = timeout(ANSWER_TIMEOUT, self.outgoing.send(AgentMessage { kind: Some(kind) }));
        // If the stream has ended, the next `receive` tells why.
        sent.await.map(drop).map_err(|_| silent(&self.collector))
    }

    async fn ack_of(&mut self, sequence: u64) -> Result<Ack, String> {
        loop {
            match self.receive().await?.kind {
                Some(collector_message::Kind::Ack(ack)) if ack.sequence == sequence => {
                    return Ok(ack);
                }
                _ => {}
            }
        }
    }

    async fn receive(&mut self) -> Result<CollectorMessage, String> {
        let message = self.incoming.message().await.map_err(|s| self.collector.explain(&s))?;
        let closed =
            || format!("the collector at {} ended the stream (see its log)", self.collector);
        message.ok_or_else(closed)
    }
}

fn silent(collector: &Collector) -> String {
    format!("the collector at {collector} does not answer (check its log, and the network to it)")
}
