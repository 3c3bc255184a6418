//! Fetches profiles from Go's `/debug/pprof`, for captures and all the time.
//!
//! An `endpoint` is a pod's declared port, or a component that `processes` has found. `request`
//! connects and settles who is shown credentials. `continuous`
//! scrapes the components, and the pods whose `annotations` ask for it, each `program` in a task.

mod annotations;
mod continuous;
mod endpoint;
mod processes;
mod program;
mod request;
mod tls;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use pilotlight_client::go::{Failure, parse};
use pilotlight_profile::Block;
use pilotlight_proto::go::{Component, GoEvent};
use tokio::sync::{Semaphore, watch};

pub(crate) use self::continuous::Scraper;
pub(crate) use self::endpoint::Endpoint;
use self::processes::Instance;
use crate::discovery::Listing;

const SEARCH_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Config {
    /// The components to look for, and the port of each.
    pub components: BTreeMap<Component, u16>,
    /// Holds the `token` that components are shown, and the cluster's `ca.crt`.
    pub service_account: PathBuf,
    /// etcd's client certificate and its key. Without them etcd is asked without TLS.
    pub etcd_identity: Option<(PathBuf, PathBuf)>,
    /// The API server's Service.
    pub api_service: Option<SocketAddr>,
    pub scrape_pods: bool,
    pub scrape_components: bool,
    pub interval: Duration,
}

/// The node's endpoints, and the means to fetch from them.
#[derive(Debug)]
pub(crate) struct Fetcher {
    config: Config,
    node: String,
    listing: watch::Receiver<Listing>,
    pub(crate) instances: watch::Receiver<Vec<Instance>>,
    /// One profile is parsed at a time, which bounds the memory that this takes.
    parsing: Semaphore,
}

impl Fetcher {
    /// Follows the components in a spawned task, until it is dropped.
    pub(crate) fn start(
        config: Config,
        node: String,
        listing: watch::Receiver<Listing>,
    ) -> Arc<Self> {
        let wanted = config.components.clone();
        let (found, instances) = watch::channel(processes::find(&wanted));
        tokio::spawn(async move {
            while !wanted.is_empty() && !found.is_closed() {
                tokio::time::sleep(SEARCH_INTERVAL).await;
                let wanted = wanted.clone();
                let Ok(now) = tokio::task::spawn_blocking(move || processes::find(&wanted)).await
                else {
                    continue;
                };
                found.send_if_modified(|known| std::mem::replace(known, now) != *known);
            }
        });
        Arc::new(Self { config, node, listing, instances, parsing: Semaphore::new(1) })
    }

    /// Parses off the runtime's thread, where `then` also runs.
    pub(crate) async fn parse<T: Send + 'static>(
        &self,
        event: GoEvent,
        bytes: Bytes,
        then: impl FnOnce(Block) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let _turn = self.parsing.acquire().await;
        let parsed = tokio::task::spawn_blocking(move || then(parse(event, &bytes)?)).await;
        parsed.map_err(Failure::unreadable)?
    }
}
