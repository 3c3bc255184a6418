//! The calls to the collector, each made again until it succeeds.
//!
//! The uplink warns of a collector that is away, so these keep quiet about that.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream;
use pilotlight_client::connection::{Collector, Connection};
use pilotlight_profile::text::printable;
use pilotlight_proto::v1::control_service_client::ControlServiceClient;
use pilotlight_proto::v1::endpoint_service_client::EndpointServiceClient;
use pilotlight_proto::v1::{Delivery, NodeReport};
use prost::Message;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;

use super::orders::Runs;
use super::{Node, containers};
use crate::backoff::{Backoff, jittered};
use crate::clock::{self, CollectorClock, Origin};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
/// Well within the 30 s that a collector waits for results after a restart.
const LAST_BACKOFF: Duration = Duration::from_secs(5);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(30);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);
/// The collector takes nothing slower. A result has the time that this needs, on top of the above.
const MIN_BYTES_PER_SECOND: u32 = 4096;
/// Larger results queue apart, so that one on a slow link keeps no small one waiting.
const MAX_SMALL_BYTES: usize = 1 << 20;

enum Break {
    /// The stream has reached its age.
    Renew,
    Other(String),
}

/// Runs for as long as it is polled. Captures go on while the stream is down.
pub(super) async fn take_orders(node: Arc<Node>, collector: Collector) {
    let mut runs = Runs::new(node.clone());
    let mut backoff = Backoff::new(FIRST_BACKOFF, LAST_BACKOFF);
    loop {
        let opened = Instant::now();
        let Err(cause) = follow(&node, &collector, &mut runs).await;
        if opened.elapsed() > LAST_BACKOFF {
            backoff.reset();
        }
        match cause {
            Break::Renew => backoff.reset(),
            Break::Other(cause) => {
                tracing::debug!("cannot take orders for captures: {}", printable(&cause));
                sleep(backoff.pause()).await;
            }
        }
    }
}

async fn follow(
    node: &Node,
    collector: &Collector,
    runs: &mut Runs,
) -> Result<std::convert::Infallible, Break> {
    let failed = |status: tonic::Status| Break::Other(collector.explain(&status));
    let connection = collector.connect().await.map_err(|error| Break::Other(error.to_string()))?;
    let (reports, outgoing) = mpsc::channel(1);
    let receive = async {
        let mut client = ControlServiceClient::new(connection.clone());
        let asked = clock::uptime();
        let opened = timeout(ANSWER_TIMEOUT, client.take_orders(ReceiverStream::new(outgoing)));
        let opened = opened.await.map_err(|_| Break::Other("no answer came".into()))?;
        let response = opened.map_err(failed)?;
        node.clock.observe_headers(asked, response.metadata());
        let mut incoming = response.into_inner();
        while let Some(orders) = incoming.message().await.map_err(failed)? {
            runs.reconcile(orders.orders);
        }
        Err(Break::Other("the collector ended the stream".into()))
    };
    tokio::select! {
        ended = receive => ended,
        never = report(node, reports) => never,
        status = report_endpoints(node, connection.clone()) => Err(failed(status)),
        () = sleep(jittered(collector.max_stream_age())) => Err(Break::Renew),
    }
}

/// Sends them now and after each change, until that fails.
async fn report_endpoints(node: &Node, connection: Connection) -> tonic::Status {
    let mut client = EndpointServiceClient::new(connection);
    let (mut listing, mut instances) = (node.listing.clone(), node.go.instances.clone());
    let (mut sent, mut heartbeat_at) = (None, Instant::now());
    loop {
        let list = node.go.for_collector();
        if sent.as_ref() != Some(&list) || Instant::now() >= heartbeat_at {
            match client.report_endpoints(sent.insert(list).clone()).await {
                Ok(_) => heartbeat_at = Instant::now() + HEARTBEAT_INTERVAL,
                Err(status) => return status,
            }
        }
        tokio::select! {
            Ok(()) = listing.changed() => {}
            Ok(()) = instances.changed() => {}
            () = tokio::time::sleep_until(heartbeat_at) => {}
        }
    }
}

/// Sends all that there is to say, and then whatever changes. It never returns.
async fn report<T>(node: &Node, reports: mpsc::Sender<NodeReport>) -> T {
    let (mut listing, mut progress) = (node.listing.clone(), node.progress.subscribe());
    let mut sent = None;
    let mut heartbeat_at = Instant::now();
    while let Ok(permit) = reports.reserve().await {
        let containers = containers::for_collector(&listing.borrow_and_update());
        let mut report = NodeReport { node: node.name.clone(), ..NodeReport::default() };
        report.progress = progress.borrow_and_update().values().cloned().collect();
        for step in &mut report.progress {
            step.started_unix_nanos = node.clock.own_skew().correct(step.started_unix_nanos);
        }
        // Only a report with no progress, or one with containers, keeps the node listed.
        let due = Instant::now() >= heartbeat_at;
        if sent.as_ref() != Some(&containers) || (due && !report.progress.is_empty()) {
            report.containers = Some(sent.insert(containers).clone());
        }
        if due || report.containers.is_some() {
            heartbeat_at = Instant::now() + HEARTBEAT_INTERVAL;
            permit.send(report);
        } else if !report.progress.is_empty() {
            permit.send(report);
        }
        tokio::select! {
            Ok(()) = listing.changed() => {}
            Ok(()) = progress.changed() => {}
            () = tokio::time::sleep_until(heartbeat_at) => {}
        }
    }
    // The stream has ended, and its other half tells why.
    std::future::pending().await
}

/// Empties the outbox, for as long as it is polled.
pub(super) async fn deliver(node: Arc<Node>, collector: Collector) {
    tokio::join!(
        deliver_sized(&node, &collector, 0..MAX_SMALL_BYTES),
        deliver_sized(&node, &collector, MAX_SMALL_BYTES..usize::MAX),
    );
}

/// Results take turns, so one that always fails does not hold up the rest.
async fn deliver_sized(node: &Node, collector: &Collector, sizes: Range<usize>) {
    let mut backoff = Backoff::new(FIRST_BACKOFF, LAST_BACKOFF);
    let mut last = None;
    loop {
        let (key, delivery) = node.outbox.next(&sizes, last).await;
        last = Some(key);
        let sending = Duration::from_secs(delivery.encoded_len() as u64) / MIN_BYTES_PER_SECOND;
        let call = async {
            let connection =
                collector.connect_to_upload().await.map_err(|error| error.to_string())?;
            let mut client = ControlServiceClient::new(connection);
            node.clock.observed().await;
            let delivery = by_collectors_clock(delivery, &node.clock);
            client.deliver(stream::iter([delivery])).await.map_err(|it| collector.explain(&it))
        };
        let answer = timeout(ANSWER_TIMEOUT + sending, call).await;
        match answer.unwrap_or_else(|_| Err("no answer came".into())) {
            Ok(_) => {
                node.outbox.remove(key).await;
                backoff.reset();
            }
            Err(cause) => {
                if !backoff.has_paused() {
                    tracing::warn!("a capture's result is kept for later: {}", printable(&cause));
                }
                sleep(backoff.pause()).await;
            }
        }
    }
}

fn by_collectors_clock(mut delivery: Delivery, clock: &CollectorClock) -> Delivery {
    let skew = clock.skew_of(Origin::decode(&std::mem::take(&mut delivery.clock_origin)));
    delivery.started_unix_nanos = skew.correct(delivery.started_unix_nanos);
    delivery.ended_unix_nanos = skew.correct(delivery.ended_unix_nanos);
    delivery.profiles.iter_mut().for_each(|profile| skew.correct_block(&mut profile.block));
    delivery
}
