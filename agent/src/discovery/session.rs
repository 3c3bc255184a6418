//! Follows one runtime, through its restarts, in a task of its own. So one that hangs holds up no other.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt as _;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::metrics::Metrics;
use super::sources::{Containers, Endpoint, Event, Events, Kill, Source};
use super::{Error, Runtime};

/// How often a runtime is looked for: one that has been lost, and one that has never been there.
const RECONNECT: Duration = Duration::from_millis(500);
const SEARCH: Duration = Duration::from_secs(5);
/// A shim gives up on an event that it cannot deliver, so a listing now and then mends the gaps.
const RELIST: Duration = Duration::from_secs(300);
/// A container's cgroup is made before its runtime lists it. So the pause between listings starts
/// at the first of these after each change, and doubles up to the second.
const PAUSES_AFTER_A_CHANGE: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(10)];

/// All the containers of one runtime, now.
#[derive(Debug)]
pub(super) struct Update {
    /// Tells the sessions apart.
    pub(super) session: usize,
    pub(super) runtime: Runtime,
    pub(super) containers: Containers,
}

/// Where sessions send what they learn.
#[derive(Clone)]
pub(super) struct Outputs {
    pub(super) updates: mpsc::Sender<Update>,
    pub(super) kills: mpsc::Sender<Kill>,
    pub(super) metrics: Metrics,
}

pub(super) struct Session {
    index: usize,
    pub(super) endpoint: Endpoint,
    /// `None` while the runtime is away.
    link: Option<(Source, Events)>,
    containers: Containers,
    /// 1 while there is a link.
    pub(super) connected: Gauge,
}

impl Session {
    pub(super) fn new(index: usize, endpoint: Endpoint) -> Self {
        let (containers, connected) = Default::default();
        Self { index, endpoint, link: None, containers, connected }
    }

    /// Subscribes and then lists, so that no container falls between the two. `None` if nothing
    /// runs at a usual place.
    pub(super) async fn open(&mut self) -> Result<Option<Update>, Error> {
        let Some(source) = self.endpoint.connect().await? else { return Ok(None) };
        let events = source.subscribe().await?;
        self.containers = source.list(&self.containers).await?;
        tracing::info!("following {}", source.description());
        let update = self.update(source.runtime());
        self.link = Some((source, events));
        Ok(Some(update))
    }

    /// Runs until nobody takes its updates. `has_warned` is whether a failure has been logged.
    pub(super) async fn run(mut self, outputs: Outputs, mut has_warned: bool) {
        let mut was_lost = false;
        let work = async {
            loop {
                if let Some((source, events)) = self.link.take() {
                    self.connected.set(1);
                    let cause = self.follow(&source, events, &outputs).await;
                    self.connected.set(0);
                    self.endpoint.mark_lost();
                    tracing::warn!(
                        cause = cause.map(|error| error.to_string()),
                        "lost {}: known containers are still profiled, and new ones will be when \
                         it is back",
                        source.description()
                    );
                    (was_lost, has_warned) = (true, true);
                }
                sleep(if was_lost { RECONNECT } else { SEARCH }).await;
                match self.open().await {
                    Ok(Some(update)) => {
                        outputs.metrics.reconnects.inc_by(was_lost.into());
                        _ = outputs.updates.send(update).await;
                    }
                    Ok(None) => {}
                    Err(error) if has_warned => tracing::debug!(%error, "a runtime is still away"),
                    Err(error) => {
                        tracing::warn!("{error}");
                        has_warned = true;
                    }
                }
            }
        };
        tokio::select! {
            () = outputs.updates.closed() => {}
            _ = work => {}
        }
    }

    /// Returns when the runtime has gone, with the error if there was one.
    async fn follow(
        &mut self,
        source: &Source,
        mut events: Events,
        outputs: &Outputs,
    ) -> Option<Error> {
        let [shortest, longest] = match source.runtime() {
            Runtime::Containerd | Runtime::Docker => [RELIST; 2],
            Runtime::Cri | Runtime::Podman => PAUSES_AFTER_A_CHANGE,
        };
        let mut pause = shortest;
        let mut next_listing = Instant::now() + pause;
        loop {
            tokio::select! {
                event = events.next() => match event? {
                    Ok(Event::Started(task, record)) => {
                        self.containers.entry(task).or_insert_with(|| Arc::new(*record));
                    }
                    Ok(Event::Renamed(task, record)) => {
                        // A container that is known keeps its labels, so this one goes and comes back.
                        self.containers.remove(&task);
                        _ = outputs.updates.send(self.update(source.runtime())).await;
                        self.containers.insert(task, Arc::new(*record));
                    }
                    Ok(Event::Ended(ended)) => self.containers.retain(|task, _| {
                        let is_any_run = ended.pid == 0 && task.container_id == ended.container_id;
                        *task != ended && !is_any_run
                    }),
                    Ok(Event::Missed) => _ = outputs.metrics.missed.inc(),
                    Ok(Event::Killed(kill)) => _ = outputs.kills.try_send(kill),
                    Ok(Event::Changed) => {
                        pause = shortest;
                        next_listing = next_listing.min(Instant::now() + pause);
                        continue;
                    }
                    Err(error) => return Some(error),
                },
                () = sleep_until(next_listing) => {
                    self.containers = match source.list(&self.containers).await {
                        Ok(containers) => containers,
                        Err(error) => return Some(error),
                    };
                    pause = longest.min(2 * pause);
                    next_listing = Instant::now() + pause;
                }
            }
            _ = outputs.updates.send(self.update(source.runtime())).await;
        }
    }

    fn update(&self, runtime: Runtime) -> Update {
        Update { session: self.index, runtime, containers: self.containers.clone() }
    }
}
