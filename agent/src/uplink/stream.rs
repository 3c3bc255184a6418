//! The stream to the collector: opened, fed from the spool, and opened again when it breaks or is old.

use std::mem::replace;
use std::sync::Arc;
use std::time::Duration;

use pilotlight_client::connection::Collector;
use pilotlight_client::delivery::Delivery;
use pilotlight_profile::text::printable;
use pilotlight_proto::v1::ack::Outcome;
use pilotlight_proto::v1::agent_message::Kind;
use pilotlight_proto::v1::agent_service_client::AgentServiceClient;
use pilotlight_proto::v1::batch::Payload;
use pilotlight_proto::v1::collector_message::Kind as Answer;
use pilotlight_proto::v1::{
    Ack, AgentMessage, Batch, CollectorMessage, Goodbye, Hello, Inventory, NodeReport, Progress,
};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use super::Shared;
use super::metrics::Metrics;
use crate::backoff::{Backoff, jittered};
use crate::clock::{self, CollectorClock};

const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const LAST_BACKOFF: Duration = Duration::from_secs(15);
/// The collector takes an agent that is silent for two minutes as stopped.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(30);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
/// Batches wait while a stream that works is being replaced.
const RENEW_TIMEOUT: Duration = Duration::from_secs(5);
/// A collector takes up to 15 s to note an agent.
const OVERLAP: Duration = Duration::from_secs(20);

/// The task that keeps a stream open and empties the spool into it.
///
/// Its errors are messages with a cause and a remedy.
pub(super) struct Sender {
    collector: Collector,
    node: String,
    shared: Arc<Shared>,
    report: watch::Receiver<NodeReport>,
    metrics: Metrics,
    backoff: Backoff,
    /// Why the last try failed, until the collector is back.
    outage: Option<String>,
}

/// One open `Attach` call, and what the collector has been told on it.
struct Stream {
    collector: Collector,
    outgoing: mpsc::Sender<AgentMessage>,
    incoming: Streaming<CollectorMessage>,
    /// When the next report is due, if nothing changes.
    report_at: Instant,
    /// What the collector has been told on this stream.
    clock_skew_seconds: Option<i64>,
    inventory: Option<Inventory>,
    progress: Vec<Progress>,
}

impl Sender {
    pub(super) fn new(
        collector: Collector,
        node: String,
        shared: Arc<Shared>,
        report: watch::Receiver<NodeReport>,
        metrics: Metrics,
    ) -> Self {
        let backoff = Backoff::new(FIRST_BACKOFF, LAST_BACKOFF);
        Self { collector, node, shared, report, metrics, backoff, outage: None }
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
        let clock = self.shared.clock.clone();
        let mut stream = self.attach(ANSWER_TIMEOUT).await?;
        let mut renew_at = Instant::now() + jittered(self.collector.max_stream_age());
        self.metrics.connected.set(1);
        loop {
            // Between batches, so that none is in flight.
            if Instant::now() >= renew_at && !self.shared.closing.is_cancelled() {
                if let Ok(renewed) = self.attach(RENEW_TIMEOUT).await {
                    replace(&mut stream, renewed).retire();
                }
                renew_at = Instant::now() + jittered(self.collector.max_stream_age());
            }
            if Instant::now() >= stream.report_at
                || self.report.has_changed().unwrap_or(false)
                || stream.clock_skew_seconds != Some(clock.skew_of(None).seconds())
            {
                let latest = self.report.borrow_and_update().clone();
                stream.report(latest, &clock).await?;
            }

            let oldest = self.shared.spool.lock().await.oldest();
            if let Some((key, mut batch, origin)) = oldest {
                if let Some(Payload::Block(block)) = &mut batch.payload {
                    clock.skew_of(origin).correct_block(block);
                }
                let sent_at = Instant::now();
                let asked = clock::uptime();
                let (ack, collector_time) = stream.deliver(batch).await?;
                clock.observe(asked, collector_time);
                self.metrics.ack_seconds.observe(sent_at.elapsed().as_secs_f64());
                let refusal = (ack.outcome() == Outcome::Refused).then(|| printable(&ack.message));
                self.shared.spool.lock().await.settle(key, refusal.as_deref());
                self.recovered();
                continue;
            }
            if self.shared.closing.is_cancelled() {
                return stream.close().await;
            }
            self.recovered();
            tokio::select! {
                () = self.shared.spooled.notified() => {}
                Ok(()) = self.report.changed() => stream.report_at = Instant::now(),
                () = sleep_until(stream.report_at.min(renew_at)) => {}
                () = self.shared.closing.cancelled() => {}
                message = stream.receive() => message.map(drop)?,
            }
        }
    }

    async fn attach(&self, limit: Duration) -> Result<Stream, String> {
        let attach = Stream::attach(&self.collector, &self.node, &self.shared.clock);
        timeout(limit, attach).await.map_err(|_| silent(&self.collector))?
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
    async fn attach(
        collector: &Collector,
        node: &str,
        clock: &CollectorClock,
    ) -> Result<Self, String> {
        let connection = collector.connect().await.map_err(|error| error.to_string())?;
        let (outgoing, messages) = mpsc::channel(2);
        let hello = Hello { node: node.to_owned(), version: env!("CARGO_PKG_VERSION").to_owned() };
        _ = outgoing.try_send(AgentMessage { kind: Some(Kind::Hello(hello)) });
        let asked = clock::uptime();
        let attached =
            AgentServiceClient::new(connection).attach(ReceiverStream::new(messages)).await;
        let response = attached.map_err(|status| collector.explain(&status))?;
        clock.observe_headers(asked, response.metadata());
        let incoming = response.into_inner();
        Ok(Self {
            collector: collector.clone(),
            outgoing,
            incoming,
            report_at: Instant::now(),
            clock_skew_seconds: None,
            inventory: None,
            progress: Vec::new(),
        })
    }

    /// Leaves out the inventory and the progress if the collector has them already.
    async fn report(&mut self, latest: NodeReport, clock: &CollectorClock) -> Result<(), String> {
        let NodeReport { targets, mut inventory, mut progress, .. } = latest;
        if replace(&mut self.inventory, inventory.clone()) == inventory {
            inventory = None;
        }
        if replace(&mut self.progress, progress.clone()) == progress {
            progress.clear();
        }
        for step in &mut progress {
            step.started_unix_nanos = clock.own_skew().correct(step.started_unix_nanos);
        }
        let clock_skew_seconds = Some(clock.skew_of(None).seconds());
        self.clock_skew_seconds = clock_skew_seconds;
        self.report_at = Instant::now() + HEARTBEAT_INTERVAL;
        self.send(Kind::Report(NodeReport { targets, clock_skew_seconds, inventory, progress }))
            .await
    }

    async fn send(&mut self, kind: Kind) -> Result<(), String> {
        let sent = timeout(ANSWER_TIMEOUT, self.outgoing.send(AgentMessage { kind: Some(kind) }));
        // If the stream has ended, the next `receive` tells why.
        sent.await.map(drop).map_err(|_| silent(&self.collector))
    }

    /// A collector lists an agent as silent when its stream ends. That is old news by the time of
    /// this end, as the next collector has then noted the new stream.
    fn retire(self) {
        tokio::spawn(async move {
            sleep(OVERLAP.min(self.collector.max_stream_age())).await;
            drop(self);
        });
    }

    /// Waits for the collector to end the stream too, which shows that it has heard the goodbye.
    async fn close(mut self) -> Result<(), String> {
        self.send(Kind::Goodbye(Goodbye {})).await?;
        drop(self.outgoing);
        _ = self.incoming.message().await;
        Ok(())
    }

    /// Gives the batch's acknowledgement, with the collector's time.
    async fn deliver(&mut self, batch: Batch) -> Result<(Ack, i64), String> {
        let sequence = batch.sequence;
        let (mut delivery, mut next) = Delivery::begin(batch);
        loop {
            self.send(next).await?;
            let answer = timeout(ANSWER_TIMEOUT, self.answer_to(sequence)).await;
            match answer.map_err(|_| silent(&self.collector))?? {
                (Answer::Ack(ack), unix_nanos) => return Ok((ack, unix_nanos)),
                (Answer::Wanted(wanted), _) => next = delivery.answer(&wanted),
            }
        }
    }

    async fn answer_to(&mut self, sequence: u64) -> Result<(Answer, i64), String> {
        loop {
            let CollectorMessage { kind, unix_nanos } = self.receive().await?;
            let number = |answer: &Answer| match answer {
                Answer::Ack(ack) => ack.sequence,
                Answer::Wanted(wanted) => wanted.sequence,
            };
            if let Some(answer) = kind.filter(|answer| number(answer) == sequence) {
                return Ok((answer, unix_nanos));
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
