//! What captures exchange with the collector. Each call is made again until it succeeds.
//!
//! The uplink warns of a collector that is away, so these keep quiet about that.

use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream;
use pilotlight_client::connection::Collector;
use pilotlight_profile::text::printable;
use pilotlight_proto::v1::control_service_client::ControlServiceClient;
use pilotlight_proto::v1::{Delivery, Inventory, NodeReport, TakeOrdersRequest};
use prost::Message;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::orders::{Runs, reconcile};
use super::{Node, containers};
use crate::backoff::{Backoff, jittered};
use crate::clock::{CollectorClock, Origin};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
/// Well within the 30 s that a collector waits for results after a restart.
const LAST_BACKOFF: Duration = Duration::from_secs(5);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);
/// The collector takes nothing slower. A result has the time that this needs, on top of the above.
const MIN_BYTES_PER_SECOND: u32 = 4096;
/// Larger results queue apart, so that one on a slow link keeps no small one waiting.
const MAX_SMALL_BYTES: usize = 1 << 20;

/// Runs for as long as it is polled. Captures go on while the stream is down.
pub(super) async fn take_orders(node: Arc<Node>, collector: Collector) {
    let mut runs = Runs::new();
    let mut backoff = Backoff::new(FIRST_BACKOFF, LAST_BACKOFF);
    loop {
        let opened = Instant::now();
        let max_age = jittered(collector.max_stream_age());
        let ended = timeout(max_age, follow(&node, &collector, &mut runs)).await;
        if ended.is_err() || opened.elapsed() > LAST_BACKOFF {
            backoff.reset();
        }
        if let Ok(Err(cause)) = ended {
            tracing::debug!("cannot take orders for captures: {}", printable(&cause));
            sleep(backoff.pause()).await;
        }
    }
}

async fn follow(
    node: &Arc<Node>,
    collector: &Collector,
    runs: &mut Runs,
) -> Result<Infallible, String> {
    let failed = |status| collector.explain(&status);
    let connection = collector.connect().await.map_err(|error| error.to_string())?;
    let mut client = ControlServiceClient::new(connection);
    let opened = client.take_orders(TakeOrdersRequest { node: node.name.clone() });
    let opened = timeout(ANSWER_TIMEOUT, opened).await.map_err(|_| "no answer came")?;
    let mut incoming = opened.map_err(failed)?.into_inner();
    while let Some(orders) = incoming.message().await.map_err(failed)? {
        reconcile(node, runs, orders.orders);
    }
    Err("the collector ended the stream".into())
}

/// Keeps the captures' part of the node's report up to date, for as long as it is polled.
pub(super) async fn report(node: Arc<Node>, report: watch::Sender<NodeReport>) {
    let mut listing = node.listing.clone();
    let mut instances = node.go.instances.clone();
    let mut progress = node.progress.subscribe();
    loop {
        let containers = containers::for_collector(&listing.borrow_and_update());
        let inventory = Some(Inventory { containers, endpoints: node.go.for_collector() });
        let running: Vec<_> = progress.borrow_and_update().values().cloned().collect();
        report.send_if_modified(|report| {
            let is_news = report.inventory != inventory || report.progress != running;
            (report.inventory, report.progress) = (inventory, running);
            is_news
        });
        tokio::select! {
            Ok(()) = listing.changed() => {}
            Ok(()) = instances.changed() => {}
            _ = progress.changed() => {}
        }
    }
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
            client
                .deliver(stream::iter([delivery]))
                .await
                .map_err(|status| collector.explain(&status))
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
    skew.correct_timeline(&mut delivery.timeline);
    delivery
}
