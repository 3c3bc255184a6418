//! The collector: stores stacks and answers queries.

mod access;
mod captures;
mod grafana;
mod http;
pub mod import;
mod ingest;
mod insights;
mod listener;
mod metrics;
mod query;
mod relay;
mod reload;
pub mod report;
mod routes;
mod store;
mod tls;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use pilotlight_proto::client;
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

pub use crate::access::{AccessError, routes};
use crate::access::{Gate, Hosts, Keys, Role};
use crate::captures::Captures;
use crate::ingest::Ingest;
use crate::insights::{Gauges, Insights};
pub use crate::insights::{Webhook, WebhookError};
use crate::listener::{Listener, Peer};
use crate::metrics::Metrics;
use crate::query::Querier;
pub use crate::query::{AgentView, TargetView, TargetsView};
pub use crate::relay::Relay;
pub use crate::store::{Backends, StoreError, TierSize, Verification, verify};
use crate::store::{Retention, Store};
use crate::tls::Tls;
pub use crate::tls::{TlsError, TlsFiles};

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
    /// Holds a file of tokens for each role. Without it, nobody is asked for a token.
    pub token_dir: Option<PathBuf>,
    /// Whether it may listen beyond loopback with no tokens.
    pub insecure: bool,
    /// The names that HTTP requests may call it by, beside `localhost` and IP addresses.
    pub allowed_hosts: Vec<String>,
    pub tls: Option<TlsFiles>,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot listen on {address}: {cause} ({})", listen_remedy(cause))]
    Listen { address: SocketAddr, cause: io::Error },
    #[error(
        "anyone who can reach {0} could read and write profiles \
         (pass --token-dir, listen on 127.0.0.1, or pass --insecure)"
    )]
    Exposed(SocketAddr),
    #[error(transparent)]
    Access(#[from] AccessError),
    #[error(transparent)]
    Tls(#[from] TlsError),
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
    listener: Listener,
    gate: Gate,
    tls: Option<Tls>,
    store: Arc<Store>,
    retention: Retention,
    metrics: Metrics,
    registry: Registry,
    webhook: Option<Webhook>,
}

impl Collector {
    /// Takes the port and the data directory. From now on, connections wait to be served.
    pub async fn bind(config: Config) -> Result<Self, Error> {
        Self::bind_with(config, &Backends::default()).await
    }

    /// The same, with the objects or the catalog somewhere other than the data directory.
    pub async fn bind_with(config: Config, backends: &Backends) -> Result<Self, Error> {
        let on_loopback = config.listen.ip().to_canonical().is_loopback();
        if !on_loopback && config.token_dir.is_none() && !config.insecure {
            return Err(Error::Exposed(config.listen));
        }
        let mut registry = Registry::default();
        let metrics = Metrics::register(&mut registry);
        let tls = config.tls.map(|files| Tls::load(files, metrics.clone())).transpose()?;
        let keys = config.token_dir.map(|dir| Keys::load(dir, metrics.clone())).transpose()?;
        let listener = Listener::bind(config.listen, tls.clone(), metrics.clone())?;
        let store = Arc::new(Store::open(&config.data_dir, backends, metrics.clone()).await?);
        match (on_loopback, &keys, &tls) {
            (false, None, _) => tracing::warn!(
                "anyone who can reach {} can read and write profiles (pass --token-dir)",
                listener.address()
            ),
            (false, Some(_), None) => tracing::info!(
                "tokens and profiles cross the network unencrypted (--tls-cert encrypts them)"
            ),
            _ => {}
        }
        // A page that points its own name at this port is stopped by the certificate, if any.
        let hosts = match config.allowed_hosts {
            names if names.is_empty() && (!on_loopback || tls.is_some()) => Hosts::Any,
            names => Hosts::LocalAnd(names.into()),
        };
        let gate = Gate { keys, hosts, metrics: metrics.clone() };
        let retention = Retention::new(config.retention, config.max_bytes);
        Ok(Self { listener, gate, tls, store, retention, metrics, registry, webhook: None })
    }

    /// Keeps captures for this long, in place of [`Config::retention`].
    pub fn keep_captures_for(&mut self, age: Duration) {
        self.retention.capture_age = age;
    }

    /// Posts each rollout that is judged a regression.
    pub fn announce_to(&mut self, webhook: Webhook) {
        self.webhook = Some(webhook);
    }

    /// Where it listens, which tells the port if 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.listener.address()
    }

    /// `http` or `https`.
    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    /// The way in for an agent in the same process. It needs no network, token file or CA.
    pub fn for_own_agent(&self) -> client::Collector {
        let collector = self.listener.in_process();
        match &self.gate.keys {
            Some(keys) => collector.with_token(keys.mint(Role::Agent)),
            None => collector,
        }
    }

    /// What `/metrics` serves, for an agent in the same process to add to.
    pub fn registry_mut(&mut self) -> &mut Registry {
        &mut self.registry
    }

    /// Serves until `shutdown` is cancelled, then lets running requests finish.
    pub async fn serve(self, shutdown: CancellationToken) -> Result<(), Error> {
        let Self { listener, gate, tls, store, retention, metrics, mut registry, webhook } = self;
        let address = listener.address();
        let (queue, committer) = store::commit_queue(store.clone());
        let ingest = Ingest::new(store.clone(), queue, retention.age, metrics.clone(), &shutdown);
        let keys = gate.keys.clone();
        let querier = Querier::new(store.clone(), metrics.clone());
        let gauges = Gauges::register(&mut registry);
        let insights = Insights::new(store.clone(), querier.clone(), gauges, metrics.clone());
        let captures = Captures::new(store.clone(), querier.clone(), retention, metrics, &shutdown);
        let router =
            routes::all(ingest, querier, captures.clone(), insights.clone(), registry, gate);
        let server = axum::serve(listener, router.into_make_service_with_connect_info::<Peer>())
            .with_graceful_shutdown(shutdown.clone().cancelled_owned());
        let overdue = async {
            shutdown.cancelled().await;
            tokio::time::sleep(SHUTDOWN_GRACE).await;
        };
        // Whatever is cut short here was not acknowledged, and will be sent again.
        let served = tokio::select! {
            served = server.into_future() => served,
            () = committer => Ok(()),
            () = store.catalog.follow_agents() => Ok(()),
            () = captures.dispatch() => Ok(()),
            () = insights.follow(retention.age, webhook.as_ref()) => Ok(()),
            () = store.keep_within(retention) => Ok(()),
            () = store.keep_compacted() => Ok(()),
            () = store.take_out_garbage() => Ok(()),
            Some(()) = OptionFuture::from(keys.as_ref().map(Keys::follow)) => Ok(()),
            Some(()) = OptionFuture::from(tls.as_ref().map(Tls::follow)) => Ok(()),
            () = overdue => Ok(()),
        };
        _ = tokio::time::timeout(SHUTDOWN_GRACE, store.catalog.close()).await;
        served.map_err(|cause| Error::Listen { address, cause })
    }
}
