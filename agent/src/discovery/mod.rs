//! Finds what to profile: containerd's containers, with what the API server knows of their pods,
//! and on request the host's services.

mod api_pod;
mod api_server;
mod cgroup;
mod choice;
mod follow;
mod go_builds;
mod host;
mod inventory;
mod labels;
mod layout;
mod metrics;
mod origin;
mod pod;
mod remembered;
mod sources;
mod subject;
mod workload;

use std::io;
use std::path::PathBuf;

pub use pilotlight_profile::LabelSelector;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::sync::{mpsc, watch};

pub use self::api_server::Pods;
use self::api_server::watch_pods;
use self::cgroup::Hierarchy;
pub use self::cgroup::find_hierarchy;
pub use self::choice::Choice;
pub(crate) use self::choice::Exclusion;
pub use self::go_builds::go_revision;
use self::inventory::Inventory;
pub use self::pod::{Owner, Pod, Port};
use self::remembered::Remembered;
use self::sources::containerd::Containerd;
pub(crate) use self::sources::containerd::Kill;
use self::sources::socket;
pub use self::sources::socket::find_socket;
pub(crate) use self::subject::{Listed, Listing};
use crate::target::Targets;

const MAX_UNREAD_KILLS: usize = 64;

/// Where to look, and for what.
#[derive(Clone, Debug)]
pub struct Config {
    /// containerd's socket. With `None`, the usual places are tried.
    pub containerd_socket: Option<PathBuf>,
    /// Where the node's `/sys/fs/cgroup` is mounted.
    pub cgroup_root: PathBuf,
    /// Also profile what runs outside containers.
    pub host: bool,
    /// Profile the host, rather than fail, if no socket is given and none is found.
    pub host_without_containerd: bool,
    /// The node whose pods to watch. With `None`, the API server is not contacted.
    pub watch_pods_on: Option<String>,
    /// A file in which those pods are kept from one run to the next.
    pub remembered_pods: Option<PathBuf>,
    pub choice: Choice,
    /// Pod labels that series do not take: names, or the start of one and `*`.
    pub drop_pod_labels: Vec<String>,
    /// Ask Go programs for their revision. That runs this very executable as a
    /// [reader](crate::serve_reader), so it must be one that can serve as one.
    pub reads_go_builds: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            containerd_socket: None,
            cgroup_root: "/sys/fs/cgroup".into(),
            host: false,
            host_without_containerd: false,
            watch_pods_on: None,
            remembered_pods: None,
            reads_go_builds: false,
            choice: Choice::default(),
            drop_pod_labels: Vec::new(),
        }
    }
}

/// Why discovery cannot work. Each message holds its cause and its remedy.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "found no running containerd at {} (start it, or pass --containerd-socket)",
        socket::USUAL_PLACES.join(", ")
    )]
    NoSocket,
    #[error("cannot open {}: {cause} ({})", path.display(), socket::remedy(cause))]
    Socket { path: PathBuf, cause: io::Error },
    #[error(
        "{} does not answer as containerd does: {cause} (check that containerd is healthy, and \
         that --containerd-socket names its gRPC socket)",
        path.display()
    )]
    Containerd { path: PathBuf, cause: String },
    #[error(
        "the containerd at {} runs in another PID namespace, so its processes cannot be told \
         apart (run the agent on the same node; in a pod, set hostPID: true)",
        path.display()
    )]
    PidNamespace { path: PathBuf },
    #[error(
        "found no cgroup v2 hierarchy at {0} or {0}/unified (in a pod, mount the node's \
         /sys/fs/cgroup there; on a cgroup v1 node, boot with systemd.unified_cgroup_hierarchy=1)",
        root.display()
    )]
    NoHierarchy { root: PathBuf },
    #[error(
        "the agent's own cgroup is not below {} (mount the whole of the node's /sys/fs/cgroup)",
        mount.display()
    )]
    OutsideHierarchy { mount: PathBuf },
    #[error(
        "cannot watch pods without credentials for the API server: {0} (in a pod, mount the \
         service account's token; elsewhere, set KUBECONFIG; or leave out --watch-pods)"
    )]
    Credentials(String),
}

/// Discovery at work. It ends when `targets` is dropped.
#[derive(Debug)]
pub struct Discovery {
    pub targets: watch::Receiver<Targets>,
    /// The containers among them, for captures to choose from.
    pub(crate) listing: watch::Receiver<Listing>,
    pub(crate) kills: mpsc::Receiver<Kill>,
    /// `None` if there is no containerd to follow.
    pub(crate) containerd_connected: Option<Gauge>,
}

/// Lists the node's targets, then follows them in a spawned task.
///
/// A container is listed from when its task is created, which is before it runs, until its task is
/// deleted. The receiver has to keep a target's labels for the samples that it has yet to drain.
pub async fn start(config: Config, registry: &mut Registry) -> Result<Discovery, Error> {
    let (mut inventory, socket) = prepare(&config)?;
    let registry = registry.sub_registry_with_prefix("discovery");
    inventory.metrics = metrics::Metrics::register(registry);
    let mut pods = None;
    if let Some(node) = &config.watch_pods_on {
        let remembered = Remembered::load(config.remembered_pods.clone());
        let (watched, is_listed) = watch_pods(node, remembered, registry).await?;
        inventory.set_pods(watched.borrow().clone());
        inventory.doubts_unlisted_pods = !is_listed;
        pods = Some(watched);
    }
    let session = match socket {
        Some(socket) => Some(follow::Session::open(&socket, &mut inventory).await?),
        None => None,
    };
    // A pod that starts from now on has its present annotations in containerd.
    inventory.doubts_unlisted_pods = false;
    inventory.scan_host();
    let containerd_connected = session.is_some().then(|| inventory.metrics.connected.clone());
    let (sender, targets) = watch::channel(inventory.targets());
    let (lister, listing) = watch::channel(inventory.listing());
    let (killer, kills) = mpsc::channel(MAX_UNREAD_KILLS);
    tokio::spawn(follow::follow(session, inventory, pods, sender, lister, killer));
    Ok(Discovery { targets, listing, kills, containerd_connected })
}

/// Lists the node's targets once.
pub async fn snapshot(config: &Config) -> Result<Targets, Error> {
    let (mut inventory, socket) = prepare(config)?;
    if let Some(socket) = socket {
        inventory.sync(&Containerd::connect(&socket).await?).await?;
    }
    inventory.scan_host();
    Ok(inventory.targets())
}

fn prepare(config: &Config) -> Result<(Inventory, Option<PathBuf>), Error> {
    let socket = match find_socket(config.containerd_socket.as_deref()) {
        Err(Error::NoSocket) if config.host_without_containerd => {
            tracing::info!(
                "found no containerd, so profiling the host alone (to name containers, pass \
                 --containerd-socket)"
            );
            None
        }
        found => Some(found?),
    };
    let hierarchy = Hierarchy::open(&config.cgroup_root)?;
    let config = Config { host: config.host || socket.is_none(), ..config.clone() };
    Ok((Inventory::new(config, hierarchy), socket))
}
