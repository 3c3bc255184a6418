//! The collector: stores stacks and answers queries.

mod http;
mod ingest;
mod metrics;
mod query;
mod routes;
mod store;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::ListenerExt;
use prometheus_client::registry::Registry;
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::sync::CancellationToken;

use crate::ingest::Ingest;
use crate::metrics::Metrics;
use crate::query::Querier;
pub use crate::query::{AgentView, TargetView, TargetsView};
pub use crate::store::StoreError;
use crate::store::{Retention, Store};

/// How long requests get to finish once the collector is told to stop.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Config {
    pub listen: SocketAddr,
    pub data_dir: PathBuf,
    /// How long data is kept.
    pub retention: Duration,
    /// The oldest data is deleted to keep the store below this.
    pub max_bytes: u64,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot listen on {address}: {cause} ({})", listen_remedy(cause))]
    Listen { address: SocketAddr, cause: io::Error },
    #[error(transparent)]
    Store(#[from] StoreError),
}

fn listen_remedy(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::AddrInUse => "stop what has the port, or pass another with --listen",
        io::ErrorKind::PermissionDenied => "pass a port from 1024 up with --listen",
        _ => "pass an address of this machine with --listen",
    }
}

/// A collector that has its port and its store, and is ready to [`serve`](Self::serve).
#[derive(Debug)]
pub struct Collector {
    listener: TcpListener,
    address: SocketAddr,
    store: Arc<Store>,
    retention: Retention,
    metrics: Metrics,
    registry: Registry,
}

impl Collector {
    /// Takes the port and the data directory. From now on, connections wait to be served.
    pub async fn bind(config: Config) -> Result<Self, Error> {
        let (listener, address) = listen(config.listen)
            .map_err(|cause| Error::Listen { address: config.listen, cause })?;
        let mut registry = Registry::default();
        let metrics = Metrics::register(&mut registry);
        let store = Arc::new(Store::open(&config.data_dir, metrics.clone()).await?);
        let retention = Retention { age: config.retention, bytes: config.max_bytes };
        Ok(Self { listener, address, store, retention, metrics, registry })
    }

    /// Where it listens, which tells the port if 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// What `/metrics` serves, for an agent in the same process to add to.
    pub fn registry_mut(&mut self) -> &mut Registry {
        &mut self.registry
    }

    /// Serves until `shutdown` is cancelled, then lets running requests finish.
    pub async fn serve(self, shutdown: CancellationToken) -> Result<(), Error> {
        let Self { listener, address, store, retention, metrics, registry } = self;
        let (queue, committer) = store::commit_queue(store.clone());
        let ingest = Ingest::new(store.clone(), queue, retention.age, metrics.clone(), &shutdown);
        let router = routes::all(ingest, Querier::new(store.clone(), metrics), registry);
        let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
        let server = axum::serve(listener, router)
            .with_graceful_shutdown(shutdown.clone().cancelled_owned());
        let overdue = async {
            shutdown.cancelled().await;
            tokio::time::sleep(SHUTDOWN_GRACE).await;
        };
        // Whatever is cut short here was not acknowledged, and will be sent again.
        let served = tokio::select! {
            served = server.into_future() => served,
            () = committer => Ok(()),
            () = store.keep_within(retention) => Ok(()),
            () = overdue => Ok(()),
        };
        _ = tokio::time::timeout(SHUTDOWN_GRACE, store.catalog.close()).await;
        served.map_err(|cause| Error::Listen { address, cause })
    }
}

fn listen(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // Connections inherit this, so those of nodes that vanish are closed in the end.
    socket.set_keepalive(true)?;
    socket.bind(address)?;
    let listener = socket.listen(1024)?;
    let address = listener.local_addr()?;
    Ok((listener, address))
}
