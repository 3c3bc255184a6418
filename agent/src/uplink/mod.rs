//! Gets blocks to the collector exactly once: each goes to a spool on disk, and leaves it when the
//! collector has acknowledged it. The same stream carries the node's report of itself.

mod metrics;
mod record;
mod spool;
mod stream;

use std::io;
use std::mem::replace;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use pilotlight_client::connection::Collector;
use pilotlight_proto::v1;
use prometheus_client::registry::Registry;
use strum::VariantArray as _;
use tokio::sync::{Mutex, Notify, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::metrics::{Loss, Metrics};
use self::spool::Spool;
use self::stream::Sender;
use crate::clock::CollectorClock;

/// How long [`Uplink::close`] goes on sending.
const FLUSH_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Config {
    pub collector: Collector,
    pub node: String,
    /// The spool is its `spool` directory.
    pub state_dir: PathBuf,
    /// Past this, the oldest batches are dropped.
    pub spool_bytes: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {}: {cause} (pass a directory that you can write to as --state-dir)", path.display())]
    Directory { path: PathBuf, cause: io::Error },
    #[error("another agent is using {} (stop it, or pass another --state-dir)", .0.display())]
    InUse(PathBuf),
}

#[derive(Debug)]
struct Shared {
    /// Shared so that a block is on disk when `send` returns, whatever the stream is waiting for.
    spool: Mutex<Spool>,
    clock: CollectorClock,
    spooled: Notify,
    closing: CancellationToken,
}

/// The spool, with the task that sends it to the collector.
///
/// Dropping it stops the sending at once. What is spooled stays for the next start.
#[derive(Debug)]
pub struct Uplink {
    shared: Arc<Shared>,
    /// What the node says of itself. The collector is told of each change.
    pub(crate) node_report: watch::Sender<v1::NodeReport>,
    task: JoinSet<()>,
}

impl Uplink {
    /// Takes the spool and starts to send what is in it. Call it within a tokio runtime.
    pub fn start(config: Config, registry: &mut Registry) -> Result<Self, Error> {
        let metrics = Metrics::register(registry.sub_registry_with_prefix("uplink"));
        // An alert on a rate needs the 0 before the first event.
        for &loss in Loss::VARIANTS {
            metrics.dropped(loss);
        }
        let directory = config.state_dir.join(crate::state::SPOOL);
        let spool = Spool::open(directory, config.spool_bytes, metrics.clone())?;
        let shared = Arc::new(Shared {
            clock: spool.clock.clone(),
            spool: Mutex::new(spool),
            spooled: Notify::new(),
            closing: CancellationToken::new(),
        });
        let (node_report, reported) = watch::channel(v1::NodeReport::default());
        let sender = Sender::new(config.collector, config.node, shared.clone(), reported, metrics);
        let mut task = JoinSet::new();
        task.spawn(sender.run());
        Ok(Self { shared, node_report, task })
    }

    pub(crate) fn clock(&self) -> CollectorClock {
        self.shared.clock.clone()
    }

    /// Spools a block. It never waits for the collector, and what it cannot keep it counts.
    pub async fn send(&self, encoded_block: Vec<u8>) {
        self.shared.spool.lock().await.push(encoded_block.into());
        self.shared.spooled.notify_one();
    }

    /// Replaces the list of targets. Only the latest list is sent, and only if it differs.
    pub fn report(&self, targets: Vec<v1::Target>) {
        self.node_report
            .send_if_modified(|known| replace(&mut known.targets, targets) != known.targets);
    }

    /// Sends what it can in a few seconds. The rest stays spooled.
    pub async fn close(mut self) {
        self.shared.closing.cancel();
        _ = tokio::time::timeout(FLUSH_TIME, self.task.join_next()).await;
        self.task.shutdown().await;
        self.shared.spool.lock().await.log_remainder();
    }
}
