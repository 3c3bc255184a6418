//! Takes captures on the collector's orders.
//!
//! `link` brings the orders, and `orders` has the `supervisor` carry out each with one of the
//! `engines`. Results wait in the `outbox`. `audit` holds each CPU profile against the container's
//! own account. `kills` needs no order: it hands in the last profiles before an OOM kill, with what
//! `heaps` holds.

mod audit;
mod containers;
mod engines;
mod heaps;
mod kills;
mod link;
mod orders;
mod outbox;
mod supervisor;
mod unreported;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use pilotlight_proto::v1::Progress;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use self::engines::jvm::Jvms;
pub(crate) use self::kills::{Encoded, Interval};
use self::outbox::Outbox;
use crate::clock::CollectorClock;
use crate::discovery::{Kill, Listing};
use crate::recorder::FlightRecorder;
use crate::sampler::Streams;
use crate::scrape::Fetcher;
use crate::uplink::{self, Uplink};
use crate::usage::Cgroups;

/// Captures that run at once on a node.
const MAX_CAPTURES: u32 = 4;
/// At shutdown, how long captures get to hand over what they have, and then to deliver it.
const STOP_TIME: Duration = Duration::from_secs(8);
const FLUSH_TIME: Duration = Duration::from_secs(3);

/// One target of one capture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    capture: u64,
    index: u32,
}

impl Key {
    fn capture_id(self) -> String {
        format!("{:016x}", self.capture)
    }
}

/// What all captures on this node share.
struct Node {
    name: String,
    listing: watch::Receiver<Listing>,
    streams: Streams,
    jvms: Jvms,
    go: Arc<Fetcher>,
    /// A running capture holds one.
    permits: Semaphore,
    /// Of the targets that have begun and have no result yet.
    progress: watch::Sender<BTreeMap<Key, Progress>>,
    outbox: Outbox,
    clock: CollectorClock,
    /// The latest of the continuous profile.
    intervals: watch::Sender<kills::Intervals>,
    recorder: FlightRecorder,
    stopping: CancellationToken,
}

impl Node {
    /// Waits until the flight recorder has this time.
    async fn catch_up(&self, time: Timestamp) {
        self.recorder.catch_up(time, &self.streams).await;
    }
}

/// The tasks that take the node's captures and deliver their results.
///
/// Dropping it leaves the collector at once. Results that it lacks stay for the next start.
pub(crate) struct Captures {
    node: Arc<Node>,
    tasks: JoinSet<()>,
}

impl Captures {
    /// Call it within a tokio runtime, with the state directory locked.
    pub(crate) fn start(
        config: &uplink::Config,
        async_profiler: Option<PathBuf>,
        listing: watch::Receiver<Listing>,
        (streams, recorder): (Streams, FlightRecorder),
        go: Arc<Fetcher>,
        uplink: &Uplink,
    ) -> Self {
        let node = Arc::new(Node {
            name: config.node.clone(),
            listing,
            streams,
            jvms: Jvms::new(async_profiler),
            go,
            permits: Semaphore::new(MAX_CAPTURES as usize),
            progress: watch::Sender::default(),
            outbox: Outbox::open(config.state_dir.join(crate::state::CAPTURES)),
            clock: uplink.clock(),
            intervals: watch::Sender::default(),
            recorder,
            stopping: CancellationToken::new(),
        });
        let mut tasks = JoinSet::new();
        tasks.spawn(link::report(node.clone(), uplink.node_report.clone()));
        tasks.spawn(link::take_orders(node.clone(), config.collector.clone()));
        tasks.spawn(link::deliver(node.clone(), config.collector.clone()));
        Self { node, tasks }
    }

    /// From now on, an OOM kill leaves a capture of its container's last profiles.
    pub(crate) fn follow_kills(&mut self, kills: mpsc::Receiver<Kill>, cgroups: Cgroups) {
        self.tasks.spawn(kills::keep_last(self.node.clone(), cgroups, kills));
    }

    pub(crate) fn remember(&self, interval: Interval) {
        self.node.intervals.send_modify(|intervals| kills::remember(intervals, interval));
    }

    /// Once polled, ends the running captures. The sampler has to run until this is over.
    pub(crate) fn stop(&self) -> impl Future<Output = ()> + use<> {
        let node = self.node.clone();
        async move {
            node.stopping.cancel();
            _ = timeout(STOP_TIME, node.permits.acquire_many(MAX_CAPTURES)).await;
        }
    }

    /// Delivers what it can in a few seconds.
    pub(crate) async fn close(self) {
        _ = timeout(FLUSH_TIME, self.node.outbox.emptied()).await;
    }
}
