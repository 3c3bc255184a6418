//! Watches this node's pods. Profiling never waits on it, except briefly at the start.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use kube::api::{Api, ApiResource};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::sync::watch;

use super::api_pod::ApiPod;
use super::remembered::Remembered;
use super::{Error, Pod};

/// How long the start waits for the first list, so that a pod that has opted out is never sampled.
const FIRST_LIST: Duration = Duration::from_secs(5);
/// The server ends each watch after this long. It bounds how long a dead connection goes unnoticed.
const WATCH_SECONDS: u32 = 120;

/// The node's pods by UID. While the API server is away they stay as they were last seen.
pub type Pods = BTreeMap<String, Arc<Pod>>;

crate::metrics::metrics! {
    watched_pods: Gauge = "Pods known from the API server",
    watch_errors: Counter = "Failed calls to the API server",
}

/// Follows the pods of `node` in a spawned task, until the receiver is dropped. The credentials are
/// the kubeconfig's or, in a pod, the service account's.
///
/// Also says whether the API server has listed them. Until it does, they are the remembered ones.
pub(super) async fn watch_pods(
    node: &str,
    remembered: Remembered,
    registry: &mut Registry,
) -> Result<(watch::Receiver<Pods>, bool), Error> {
    let config = kube::Config::infer().await.map_err(|e| Error::Credentials(e.to_string()))?;
    let client = kube::Client::try_from(config).map_err(|e| Error::Credentials(e.to_string()))?;
    let metrics = Metrics::register(registry);
    let (sender, mut receiver) = watch::channel(remembered.pods());
    let api = Api::all_with(client, &ApiResource::erase::<k8s_openapi::api::core::v1::Pod>(&()));
    tokio::spawn(follow(api, node.to_owned(), sender, remembered, metrics));
    let is_listed = tokio::time::timeout(FIRST_LIST, receiver.changed()).await.is_ok();
    if !is_listed {
        tracing::warn!(
            "the API server has not listed this node's pods: until it does, each is as the \
             agent last saw it, and a running pod that it never saw is left out, as it may have \
             opted out"
        );
    }
    Ok((receiver, is_listed))
}

async fn follow(
    api: Api<ApiPod>,
    node: String,
    pods: watch::Sender<Pods>,
    mut remembered: Remembered,
    metrics: Metrics,
) {
    let escaped = node.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
    // Any version will do for the list: the server's cache then answers it, and not etcd.
    let config = watcher::Config::default().any_semantic().timeout(WATCH_SECONDS);
    let config = config.fields(&format!("spec.nodeName={escaped}"));
    let events = watcher::watcher(api, config).default_backoff();
    let mut events = std::pin::pin!(events.take_until(pods.closed()));
    let mut listed = Pods::new();
    let mut is_listed = false;
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(pod)) => {
                let (uid, pod) = Pod::from_api(pod);
                listed.insert(uid, Arc::new(pod));
            }
            Ok(Event::InitDone) => {
                if listed.is_empty() {
                    tracing::warn!("the API server has no pod on node {node:?} (check --node)");
                }
                is_listed = true;
                pods.send_replace(std::mem::take(&mut listed));
            }
            Ok(Event::Apply(pod)) => {
                let (uid, pod) = Pod::from_api(pod);
                let pod = Arc::new(pod);
                pods.send_if_modified(|pods| pods.insert(uid, Arc::clone(&pod)) != Some(pod));
            }
            Ok(Event::Delete(pod)) => {
                pods.send_if_modified(|pods| pods.remove(&Pod::from_api(pod).0).is_some());
            }
            // The version to resume from has aged out, and a new list follows.
            Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
            Err(error) => {
                metrics.watch_errors.inc();
                let error = reason(error);
                tracing::warn!(
                    "cannot watch pods, so changes to their labels and annotations wait: {error} \
                     (the agent needs to reach the API server, and to list and watch pods)"
                );
            }
        }
        if is_listed {
            let current = pods.borrow().clone();
            metrics.watched_pods.set(current.len() as i64);
            remembered.save(current).await;
        }
    }
}

/// A short text for an error. kube's own for a refusal has the whole reply in it.
fn reason(error: watcher::Error) -> String {
    match error {
        watcher::Error::InitialListFailed(kube::Error::Api(status))
        | watcher::Error::WatchStartFailed(kube::Error::Api(status))
        | watcher::Error::WatchError(status) => status.message,
        other => other.to_string(),
    }
}
