//! Keeps the inventory up to date, through containerd's restarts.

use std::future::pending;
use std::path::Path;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use super::go_builds::GoBuilds;
use super::inventory::Inventory;
use super::sources::containerd::{Containerd, Event, Kill};
use super::{Error, Listing, Pods};
use crate::target::Targets;

const HOST_SCAN: Duration = Duration::from_secs(10);
const RECONNECT: Duration = Duration::from_millis(500);
/// A shim gives up on an event that it cannot deliver, so a listing now and then mends the gaps.
const RELIST: Duration = Duration::from_secs(300);

/// The link to containerd.
pub(super) struct Session {
    containerd: Containerd,
    /// `None` while containerd is away.
    events: Option<BoxStream<'static, Result<Event, tonic::Status>>>,
    next_listing: Instant,
}

enum Wake {
    Event(Event),
    Lost,
    Listing,
}

impl Session {
    /// Subscribes and then lists, so that no container falls between the two.
    pub(super) async fn open(socket: &Path, inventory: &mut Inventory) -> Result<Self, Error> {
        let containerd = Containerd::connect(socket).await?;
        let events = Some(containerd.subscribe());
        inventory.sync(&containerd).await?;
        inventory.metrics.connected.set(1);
        Ok(Self { containerd, events, next_listing: Instant::now() + RELIST })
    }

    /// Waits for something to do. Nothing is lost if this is cancelled.
    async fn wait(&mut self) -> Wake {
        tokio::select! {
            event = when_some(self.events.as_mut().map(StreamExt::next)) => match event {
                Some(Ok(event)) => Wake::Event(event),
                Some(Err(_)) | None => Wake::Lost,
            },
            () = sleep_until(self.next_listing) => Wake::Listing,
        }
    }

    async fn handle(&mut self, wake: Wake, inventory: &mut Inventory, kills: &mpsc::Sender<Kill>) {
        let connected = match wake {
            Wake::Event(Event::Created(task)) => {
                inventory.add(&self.containerd, task).await.is_ok()
            }
            Wake::Event(Event::Deleted(task)) => {
                inventory.remove(&task);
                true
            }
            Wake::Event(Event::Killed(kill)) => {
                _ = kills.try_send(kill);
                true
            }
            Wake::Lost => false,
            Wake::Listing if self.events.is_some() => {
                self.next_listing = Instant::now() + RELIST;
                inventory.sync(&self.containerd).await.is_ok()
            }
            Wake::Listing => self.reconnect(inventory).await,
        };
        if !connected {
            if self.events.take().is_some() {
                tracing::warn!(
                    socket = %self.containerd.socket.display(),
                    "lost containerd: known containers are still profiled, and new ones will be \
                     when it is back"
                );
            }
            inventory.metrics.connected.set(0);
            self.next_listing = Instant::now() + RECONNECT;
        }
    }

    async fn reconnect(&mut self, inventory: &mut Inventory) -> bool {
        match Self::open(&self.containerd.socket, inventory).await {
            Ok(session) => {
                *self = session;
                inventory.metrics.reconnects.inc();
                tracing::info!("containerd is back");
                true
            }
            Err(error) => {
                tracing::debug!(%error, "containerd is still away");
                false
            }
        }
    }
}

/// Publishes each change until nobody listens.
pub(super) async fn follow(
    mut session: Option<Session>,
    mut inventory: Inventory,
    mut pods: Option<watch::Receiver<Pods>>,
    sender: watch::Sender<Targets>,
    lister: watch::Sender<Listing>,
    kills: mpsc::Sender<Kill>,
) {
    let mut next_scan = Instant::now() + HOST_SCAN;
    let mut go_builds = GoBuilds::new();
    loop {
        tokio::select! {
            () = sender.closed() => return,
            () = when_some(inventory.next_look().map(sleep_until)) => {
                go_builds.ask(inventory.take_due_looks());
            }
            Some(answer) = go_builds.answers.recv() => inventory.set_go_build(answer),
            () = sleep_until(next_scan), if inventory.has_host() => {
                inventory.scan_host();
                next_scan = Instant::now() + HOST_SCAN;
            }
            Ok(()) = when_some(pods.as_mut().map(watch::Receiver::changed)) => {
                pods.iter().for_each(|pods| inventory.set_pods(pods.borrow().clone()));
            }
            wake = when_some(session.as_mut().map(Session::wait)) => {
                // A container's workload is fixed when it is added, so its owner has to be in first.
                for pods in pods.iter_mut().filter(|pods| pods.has_changed().unwrap_or(false)) {
                    inventory.set_pods(pods.borrow_and_update().clone());
                }
                if let Some(session) = &mut session {
                    session.handle(wake, &mut inventory, &kills).await;
                }
            }
        }
        let targets = inventory.targets();
        if *sender.borrow() != targets {
            sender.send_replace(targets);
        }
        let listing = inventory.listing();
        if *lister.borrow() != listing {
            lister.send_replace(listing);
        }
    }
}

async fn when_some<F: Future>(future: Option<F>) -> F::Output {
    match future {
        Some(future) => future.await,
        None => pending().await,
    }
}
