//! The collector: stores stacks and answers queries.

mod access;
mod api;
mod captures;
mod costs;
mod ingest;
mod jobs;
mod kills;
mod listener;
mod memory;
mod metrics;
mod mutex;
mod page;
mod protocol;
mod query;
mod relay;
mod reload;
mod rights;
mod rollouts;
mod server;
mod source;
mod store;
mod symbols;
mod text;
mod tls;
mod watches;
mod webhook;
mod working_sets;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use futures_util::FutureExt;
use pilotlight_client::connection;
use pilotlight_profile::price::Prices;
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

pub use crate::access::{AccessError, OidcSettings, routes};
use crate::access::{Authority, Cluster, Gate, Hosts, Keys, LocalUsers, Oidc, Role};
use crate::api::http::probes::Registries;
use crate::api::services::{Gated, Services};
pub use crate::api::{capture_list, serve_mcp};
use crate::captures::Captures;
use crate::ingest::Ingest;
use crate::jobs::{Jobs, Stuck};
use crate::kills::Kills;
pub use crate::listener::ListenError;
use crate::listener::Listener;
use crate::metrics::Metrics;
pub use crate::page::REPORT_PAGE;
use crate::query::Querier;
pub use crate::relay::Relay;
use crate::rights::Caller;
use crate::rollouts::Rollouts;
use crate::source::Repositories;
pub use crate::source::{SourceHosts, SourceHostsError};
use crate::store::Store;
pub use crate::store::{
    Backends, Bounds, MaxSize, Orphans, StoreError, TierSize, Verification, delete_orphans, verify,
};
use crate::symbols::Symbols;
pub use crate::symbols::{NewReader, SymbolServers, SymbolServersError};
use crate::tls::Tls;
pub use crate::tls::{TlsError, TlsFiles};
pub use crate::watches::{WatchError, Watches};
pub use crate::webhook::{Webhook, WebhookError};

/// How long requests get to finish once the collector is told to stop.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);
/// Senders are waiting, and an agent gives up after a minute.
const COMMIT_STUCK: Stuck = Stuck::AfterWorking(Duration::from_secs(45));
/// Longer than any deadline, and than any one step of compaction.
const JOB_STUCK: Stuck = Stuck::AfterWaiting(Duration::from_secs(600));

#[derive(Debug)]
pub struct Config {
    pub listen: SocketAddr,
    pub data_dir: PathBuf,
    /// Where the objects and the catalog are, if not in `data_dir`.
    pub backends: Backends,
    pub bounds: Bounds,
    /// Holds a file of tokens for each role.
    pub token_dir: Option<PathBuf>,
    /// Whether the cluster's users get in, as its RBAC allows. With neither, nobody is asked who they are.
    pub kubernetes_auth: bool,
    /// How browsers log in as such users.
    pub oidc: Option<OidcSettings>,
    /// Whether it may listen beyond loopback though it asks nobody.
    pub insecure: bool,
    /// The names that HTTP requests may call it by, beside `localhost` and IP addresses.
    pub allowed_hosts: Vec<String>,
    pub tls: Option<TlsFiles>,
    /// Is told of each rollout that is judged a regression, and of each OOM kill.
    pub webhook: Option<Webhook>,
    pub source_hosts: SourceHosts,
    pub prices: Prices,
    /// Without it, debug files are refused, and name nothing.
    pub debug_file_reader: Option<NewReader>,
    /// Are asked for the debug files of unnamed frames.
    pub symbol_servers: Option<SymbolServers>,
    /// The selectors and functions whose cores `/metrics` gives.
    pub watches: Option<Watches>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error(
        "anyone who can reach {0} could read and write profiles \
         (pass --token-dir or --kubernetes-auth, listen on 127.0.0.1, or pass --insecure)"
    )]
    Exposed(SocketAddr),
    #[error(transparent)]
    Access(#[from] AccessError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// A collector that has its port and its store, and is ready to [`serve`](Self::serve).
#[derive(Debug)]
pub struct Collector {
    listener: Listener,
    gate: Gate,
    oidc: Option<Arc<Oidc>>,
    tls: Option<Tls>,
    store: Arc<Store>,
    symbols: Arc<Symbols>,
    metrics: Metrics,
    registry: Registry,
    webhook: Option<Webhook>,
    repositories: Repositories,
    prices: Prices,
    watches: Option<Watches>,
}

impl Collector {
    /// Takes the port and the data directory. From now on, connections wait to be served.
    pub async fn bind(config: Config) -> Result<Self, Error> {
        let on_loopback = config.listen.ip().to_canonical().is_loopback();
        let asks_who = config.token_dir.is_some() || config.kubernetes_auth;
        if !on_loopback && !asks_who && !config.insecure {
            return Err(Error::Exposed(config.listen));
        }
        let mut registry = Registry::default();
        let metrics = Metrics::register(&mut registry);
        let tls = config
            .tls
            .map(|files| Tls::load(files, config.kubernetes_auth, metrics.clone()))
            .transpose()?;
        let keys = config.token_dir.map(|dir| Keys::load(dir, metrics.clone())).transpose()?;
        let oidc = config.oidc.map(Oidc::new).transpose()?.map(Arc::new);
        let listener = Listener::bind(config.listen, tls.clone(), metrics.clone())?;
        let store =
            Arc::new(Store::open(&config.data_dir, &config.backends, metrics.clone()).await?);
        store.adopt_bounds(config.bounds).await?;
        match (on_loopback, asks_who, &tls) {
            (false, false, _) => tracing::warn!(
                "anyone who can reach {} can read and write profiles (pass --token-dir)",
                listener.address()
            ),
            (false, true, None) => tracing::info!(
                "tokens and profiles cross the network unencrypted (--tls-cert encrypts them)"
            ),
            _ => {}
        }
        // A page that points its own name at this port is stopped by the certificate, if any.
        let hosts = match config.allowed_hosts {
            names if names.is_empty() && (!on_loopback || tls.is_some()) => Hosts::Any,
            names => Hosts::LocalAnd(names.into()),
        };
        let cluster = match config.kubernetes_auth {
            true => Some(Arc::new(Cluster::new(store.clone()).await?)),
            false => None,
        };
        let authority = asks_who.then(|| Authority { keys: keys.unwrap_or_default(), cluster });
        let gate = Gate { authority, hosts, users: None, metrics: metrics.clone() };
        let repositories = Repositories::new(config.source_hosts);
        let symbols = Symbols::new(store.clone(), config.debug_file_reader, config.symbol_servers);
        Ok(Self {
            listener,
            gate,
            oidc,
            tls,
            store,
            symbols,
            metrics,
            registry,
            webhook: config.webhook,
            repositories,
            prices: config.prices,
            watches: config.watches,
        })
    }

    /// Refuses the connections of all but these users of this machine. It must listen on loopback.
    pub fn admit_only(&mut self, user_ids: &[u32]) {
        self.gate.users = Some(LocalUsers { user_ids: user_ids.into(), server: self.address() });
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
    pub fn for_own_agent(&self) -> connection::Collector {
        let collector = self.listener.in_process();
        match &self.gate.authority {
            Some(Authority { keys, .. }) => collector.with_token(keys.mint(Role::Agent)),
            None => collector,
        }
    }

    /// What `/metrics` serves, for an agent in the same process to add to.
    pub fn registry_mut(&mut self) -> &mut Registry {
        &mut self.registry
    }

    /// Serves until `shutdown` is cancelled, then lets running requests finish.
    pub async fn serve(self, shutdown: CancellationToken) -> Result<(), Error> {
        let Self {
            listener,
            gate,
            oidc,
            tls,
            store,
            symbols,
            metrics,
            mut registry,
            webhook,
            repositories,
            prices,
            watches,
        } = self;
        let (queue, committer) = store::commit_queue(store.clone());
        let ingest = Ingest::new(store.clone(), queue, metrics.clone(), &shutdown);
        let querier =
            Querier::new(store.clone(), symbols.clone(), metrics.clone(), Caller::unrestricted())
                .with_prices(prices);
        let findings = watches.as_ref().map(Watches::findings);
        let watching = watches.map(|watches| (watches, querier.clone(), metrics.clone()));
        let rollouts = Rollouts::new(
            store.clone(),
            querier.clone(),
            metrics.clone(),
            &mut registry,
            webhook.clone(),
        );
        let captures = Captures::new(store.clone(), querier.clone(), metrics.clone(), &shutdown);
        let kills = Kills::new(store.clone(), querier.clone(), captures.clone(), metrics);

        let mut jobs = Jobs::default();
        jobs.spawn("commit", COMMIT_STUCK, committer, |committer| committer.run().boxed());
        jobs.spawn("agents", JOB_STUCK, store.clone(), |store| {
            store.catalog.follow_agents().boxed()
        });
        jobs.spawn("captures", JOB_STUCK, captures.clone(), |captures| captures.dispatch().boxed());
        jobs.spawn("rounds", JOB_STUCK, captures.clone(), |captures| captures.repeat().boxed());
        jobs.spawn("rollouts", JOB_STUCK, rollouts.clone(), |rollouts| rollouts.follow().boxed());
        jobs.spawn("retention", JOB_STUCK, store.clone(), |store| {
            store.keep_within_bounds().boxed()
        });
        jobs.spawn("compaction", JOB_STUCK, store.clone(), |store| store.keep_compacted().boxed());
        jobs.spawn("garbage", JOB_STUCK, store.clone(), |store| store.take_out_garbage().boxed());
        jobs.spawn("symbols", JOB_STUCK, symbols.clone(), |symbols| symbols.keep_tidy().boxed());
        jobs.spawn("debuginfod", JOB_STUCK, symbols, |symbols| symbols.ask_servers().boxed());
        if let Some(webhook) = webhook {
            jobs.spawn("kills", JOB_STUCK, (kills.clone(), webhook), |(kills, webhook)| {
                kills.announce(webhook).boxed()
            });
        }
        if let Some(watching) = watching {
            jobs.spawn("watches", JOB_STUCK, watching, |(watches, querier, metrics)| {
                watches.follow(querier, metrics).boxed()
            });
        }
        if let Some(Authority { keys, .. }) = gate.authority.clone() {
            jobs.spawn("tokens", JOB_STUCK, keys, |keys| keys.follow().boxed());
        }
        if let Some(tls) = tls {
            jobs.spawn("certificate", JOB_STUCK, tls, |tls| tls.follow().boxed());
        }

        let services =
            Gated::new(Services { querier, captures: captures.clone(), rollouts, kills });
        let registries =
            Registries { for_all: Arc::new(registry), watches: findings, services, gate };
        let router = api::routes::all(ingest, captures, registries, oidc);
        let router = router.layer(Extension(jobs.watch())).layer(Extension(repositories));
        let overdue = async {
            shutdown.cancelled().await;
            tokio::time::sleep(SHUTDOWN_GRACE).await;
        };
        // Whatever is cut short here was not acknowledged, and will be sent again.
        tokio::select! {
            () = server::serve(listener, router, server::DEADLINES, &shutdown) => {}
            () = overdue => {}
        }
        let closing = async {
            jobs.stop().await;
            store.catalog.close().await;
        };
        _ = tokio::time::timeout(SHUTDOWN_GRACE, closing).await;
        Ok(())
    }
}
