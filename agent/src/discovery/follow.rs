//! Keeps the inventory up to date with the runtimes, the API server and the host.

use std::future::pending;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use super::go_builds::GoBuilds;
use super::inventory::Inventory;
use super::session::Update;
use super::{Listing, Pods};
use crate::target::Targets;

const HOST_SCAN: Duration = Duration::from_secs(10);

/// Publishes each change until nobody listens.
pub(super) async fn follow(
    mut updates: mpsc::Receiver<Update>,
    mut inventory: Inventory,
    mut pods: Option<watch::Receiver<Pods>>,
    sender: watch::Sender<Targets>,
    lister: watch::Sender<Listing>,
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
            Some(update) = updates.recv() => {
                // A container's workload is fixed when it is added, so its owner has to be in first.
                for pods in pods.iter_mut().filter(|pods| pods.has_changed().unwrap_or(false)) {
                    inventory.set_pods(pods.borrow_and_update().clone());
                }
                inventory.sync(update);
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
