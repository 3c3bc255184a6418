//! The agent that is always on: targets go to the sampler, and its blocks to the uplink.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::pin::pin;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use pilotlight_profile::Labels;
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::capture::{Captures, Encoded, Interval};
use crate::coverage::Coverage;
use crate::discovery::{self, Discovery};
use crate::health::Health;
use crate::memory::{MemoryTracker, Update};
use crate::metrics::Metrics;
use crate::recorder::FlightRecorder;
use crate::rules::{self, Rules, Watcher};
use crate::sampler::{self, Sampler};
use crate::scrape::{self, Fetcher, Scraper};
use crate::stack::{INTERVALS_PER_READING, Named};
use crate::status::StatusServer;
use crate::symbols::Debuginfod;
use crate::sys::privileges;
use crate::target::{CgroupId, Targets};
use crate::uplink::{self, Uplink};
use crate::usage::Cgroups;
use crate::{access, clock, state};

/// How long stacks may wait for their tables at shutdown. Kubernetes allows 30 s for all of it.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub struct Config {
    pub discovery: discovery::Config,
    pub uplink: uplink::Config,
    /// Samples a second on each CPU.
    pub frequency: u32,
    pub interval: Duration,
    /// Whether to profile resident memory and Go's heaps too.
    pub follows_memory: bool,
    /// And waits.
    pub follows_waits: bool,
    /// For the unwind tables in the kernel.
    pub table_budget_bytes: u64,
    /// For symbol tables, DWARF and cached names.
    pub symbol_budget_bytes: u64,
    /// As in `DEBUGINFOD_URLS`. Empty for none.
    pub debuginfod_urls: String,
    /// async-profiler's library or directory, for captures of JVMs.
    pub async_profiler: Option<PathBuf>,
    pub go: scrape::Config,
    /// A file of capture rules.
    pub rules: Option<PathBuf>,
    /// Where to serve `/metrics`, `/healthz` and `/readyz`.
    pub metrics_listen: Option<SocketAddr>,
    /// A file of tokens for the metrics that name targets.
    pub metrics_token_file: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Discovery(#[from] discovery::Error),
    #[error(transparent)]
    Sampler(#[from] crate::sys::Error),
    #[error(transparent)]
    Uplink(#[from] uplink::Error),
    #[error(transparent)]
    Rules(#[from] rules::Error),
    #[error("cannot listen on {address}: {cause} (pass another address as --metrics-listen)")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error("cannot use --metrics-token-file: {0}")]
    MetricsTokens(String),
}

/// An agent that is sampling.
#[expect(missing_debug_implementations, reason = "it holds only handles on threads and tasks")]
pub struct Agent {
    targets: watch::Receiver<Targets>,
    sampler: Sampler,
    memory: Option<MemoryTracker>,
    recorder: FlightRecorder,
    uplink: Uplink,
    captures: Captures,
    scraper: Scraper,
    /// The rules and the check of access, which end as the shutdown begins.
    watchers: JoinSet<()>,
    coverage: Coverage,
    labels: Labels,
    health: watch::Sender<Health>,
    metrics: Metrics,
}

impl Agent {
    /// Fails if this process may not sample, which is the first thing to tell someone who is not root.
    pub fn check_privileges() -> Result<(), Error> {
        Ok(privileges::require_essential()?)
    }

    /// Starts sampling. The metrics go into `shared`, unless the agent is to serve them itself.
    pub async fn start(mut config: Config, shared: &mut Registry) -> Result<Self, Error> {
        let server = match config.metrics_listen {
            Some(address) => Some(StatusServer::bind(address, config.metrics_token_file).await?),
            None => None,
        };
        let wanted = config.rules.as_deref().map(Rules::read).transpose()?.unwrap_or_default();
        Self::check_privileges()?;
        state::make_private(&config.uplink.state_dir);
        config.discovery.remembered_pods = Some(config.uplink.state_dir.join(state::PODS));
        let cgroups = Cgroups(config.discovery.cgroup_root.clone());
        let cache: PathBuf = config.uplink.state_dir.join(state::DEBUGINFOD);
        let labels = Labels::from([
            ("node".into(), config.uplink.node.clone()),
            ("source".into(), "ebpf".into()),
        ]);
        let mut served = Registry::default();
        let registry = if server.is_some() { &mut served } else { shared };
        let registry = registry.sub_registry_with_prefix("pilotlight_agent");
        let metrics = Metrics::register(registry);
        let mut metrics_by_target = Registry::with_prefix("pilotlight_agent");
        let coverage = Coverage::register(registry, &mut metrics_by_target);
        let Discovery { mut targets, listing, kills, runtime_connected } =
            discovery::start(config.discovery, registry).await?;
        let uplink = Uplink::start(config.uplink.clone(), registry)?;
        let sampling = sampler::Config {
            frequency: config.frequency,
            interval: config.interval,
            tree: None,
            follows_memory: config.follows_memory,
            follows_kills: true,
            follows_waits: config.follows_waits,
            cgroups: Some(cgroups.clone()),
            labels: labels.clone(),
            table_budget_bytes: config.table_budget_bytes,
            symbol_budget_bytes: Some(config.symbol_budget_bytes),
            drain_timeout: DRAIN_TIMEOUT,
            debuginfod: Debuginfod::new(&config.debuginfod_urls, cache),
        };
        let first = targets.borrow_and_update().clone();
        let count = first.values().filter(|target| !target.excluded).count();
        let sampler = Sampler::start(sampling, first, metrics.clone()).await?;
        tracing::info!("sampling at {} Hz; targets so far: {count}", config.frequency);
        let recorder =
            FlightRecorder::new(sampler.capacity.recorder_bytes(), sampler.follows_waits);
        let start = || MemoryTracker::start(cgroups.clone(), labels.clone(), INTERVALS_PER_READING);
        let memory = config.follows_memory.then(start).transpose()?;
        let go = Fetcher::start(config.go, config.uplink.node.clone(), listing.clone());
        let scraper = Scraper::start(go.clone(), registry);
        let mut watchers = JoinSet::new();
        let watcher = Watcher::new(&config.uplink, cgroups.clone(), recorder.clone(), registry);
        watchers.spawn(watcher.run(wanted, listing.clone()));
        let mut captures = Captures::start(
            &config.uplink,
            config.async_profiler,
            listing,
            (sampler.streams(), recorder.clone()),
            go,
            &uplink,
        );
        captures.follow_kills(kills, cgroups);
        let health = watch::Sender::new(Health::new(config.interval, runtime_connected));
        watchers.spawn(access::watch(targets.clone(), config.interval, health.clone()));
        if let Some(server) = server {
            server.serve(health.subscribe(), served, metrics_by_target);
        }
        Ok(Self {
            targets,
            sampler,
            memory,
            recorder,
            uplink,
            captures,
            scraper,
            watchers,
            coverage,
            labels,
            health,
            metrics,
        })
    }

    /// Runs until `shutdown`, and then spools and sends what it has sampled.
    pub async fn run(mut self, shutdown: CancellationToken) -> Result<(), Error> {
        self.report();
        let (mut stopping, mut stopped) = (false, false);
        let mut stop_captures = pin!(self.captures.stop());
        loop {
            tokio::select! {
                () = shutdown.cancelled(), if !stopping => {
                    stopping = true;
                    self.watchers.abort_all();
                    self.health.send_modify(|health| health.stopping = true);
                }
                () = &mut stop_captures, if stopping && !stopped => {
                    stopped = true;
                    self.sampler.stop();
                }
                Ok(()) = self.targets.changed(), if !stopping => {
                    self.sampler.set_targets(self.targets.borrow_and_update().clone());
                }
                Some(block) = self.scraper.next() => self.uplink.send(block).await,
                named = self.sampler.next() => match named {
                    Some(named) => self.send(named).await,
                    None => break,
                },
            }
        }
        tokio::join!(self.uplink.close(), self.captures.close());
        Ok(self.sampler.outcome().await?)
    }

    async fn send(&mut self, mut named: Named) {
        self.health.send_modify(|health| health.add(named.cpu_slices().map(|(_, slice)| slice)));
        self.metrics.last_interval_timestamp_seconds.set(Timestamp::now().as_second());
        self.coverage.add(&named);
        self.report();
        let (memory, end) =
            (named.memory.take(), named.block.slices.first().map(|slice| slice.end));
        if let Some(end) = end {
            self.metrics.naming_seconds.observe(clock::now().duration_since(end).as_secs_f64());
        }
        let moments = std::mem::take(&mut named.moments);
        let cpu = self.spool(named).await;
        self.recorder.add(&cpu.block, &cpu.cgroups, moments);
        let victims = memory.iter().flat_map(|memory| &memory.events.victims);
        let victims = victims.map(|victim| (CgroupId(victim.cgroup), victim.time_nanos)).collect();
        let Update { reading, kills } = match self.memory.as_mut().zip(memory) {
            Some((tracker, memory)) => tracker.add(memory).await,
            None => Update::default(),
        };
        let memory = match reading {
            Some(reading) => self.spool(reading).await,
            None => Encoded::default(),
        };
        self.captures.remember(Interval {
            end: end.unwrap_or_else(clock::now),
            cpu,
            memory,
            kills,
            victims,
        });
    }

    async fn spool(&mut self, Named { block, cgroups, .. }: Named) -> Encoded {
        if block.slices.is_empty() {
            return Encoded::default();
        }
        let began = Instant::now();
        let block = match block.encode() {
            Ok(block) => block,
            Err(error) => {
                self.metrics.blocks_refused.inc();
                tracing::warn!("an interval is dropped: {error} (shorten --interval)");
                return Encoded::default();
            }
        };
        self.uplink.send(block.clone()).await;
        self.metrics.spooling_seconds.observe(began.elapsed().as_secs_f64());
        Encoded { block, cgroups }
    }

    fn report(&self) {
        let sampled = self.coverage.report(&self.targets.borrow(), &self.labels);
        self.uplink.report(sampled.into_iter().chain(self.scraper.report()).collect());
    }
}
