//! Finds what to profile: the runtimes' containers, with what the API server knows of their pods,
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
mod session;
mod sources;
mod subject;
mod workload;

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use futures_util::future::join_all;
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
use self::session::{Outputs, Session, Update};
pub(crate) use self::sources::Kill;
pub use self::sources::Runtime;
use self::sources::{CgroupTree, Containers, Endpoint};
pub(crate) use self::subject::{Listed, Listing};
use crate::target::Targets;

const MAX_UNREAD_KILLS: usize = 64;
const MAX_UNREAD_UPDATES: usize = 16;

/// Where to look, and for what.
#[derive(Clone, Debug)]
pub struct Config {
    /// The runtimes' sockets. With none, the usual places are tried.
    pub sockets: Vec<PathBuf>,
    /// The runtimes to look for. Empty for all.
    pub runtimes: Vec<Runtime>,
    /// The node's `/`, below which the usual places are.
    pub host_root: PathBuf,
    /// Where the node's `/sys/fs/cgroup` is mounted.
    pub cgroup_root: PathBuf,
    /// Also profile what runs outside containers.
    pub host: bool,
    /// Make do with the host, rather than fail, if no socket is given and no runtime is found.
    pub host_without_runtime: bool,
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
            sockets: Vec::new(),
            runtimes: Vec::new(),
            host_root: "/".into(),
            cgroup_root: "/sys/fs/cgroup".into(),
            host: false,
            host_without_runtime: false,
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
        "found no container runtime at {places} (start one, or pass its socket with \
         --runtime-socket)"
    )]
    NoRuntime { places: String },
    #[error(
        "no runtime that was found lists the agent's own pod, so pods are not profiled (pass the \
         kubelet's socket with --runtime-socket; in the chart, set agent.runtimeSocket)"
    )]
    NoPods,
    #[error("cannot open {}: {cause} ({})", path.display(), sources::remedy(cause))]
    Socket { path: PathBuf, cause: io::Error },
    #[error(
        "{} does not answer as {runtime} does: {cause} (check that the runtime is healthy, and that \
         this is its socket)",
        path.display()
    )]
    Answer { runtime: Runtime, path: PathBuf, cause: String },
    #[error(
        "{} does not answer as a container runtime does: {causes} (check that the runtime is \
         healthy, and that this is its socket)",
        path.display()
    )]
    NotARuntime { path: PathBuf, causes: String },
    #[error(
        "the runtime at {} runs in another PID namespace, so its processes cannot be told \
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

impl Error {
    fn answer(runtime: Runtime, socket: &Path, cause: impl Display) -> Self {
        Self::Answer { runtime, path: socket.into(), cause: cause.to_string() }
    }

    fn no_runtime<'a>(tried: impl Iterator<Item = &'a Endpoint>) -> Self {
        let places = tried.map(|endpoint| endpoint.socket().display().to_string());
        Self::NoRuntime { places: Vec::from_iter(places).join(", ") }
    }
}

/// Discovery at work. It ends when `targets` is dropped.
#[derive(Debug)]
pub struct Discovery {
    pub targets: watch::Receiver<Targets>,
    /// The containers among them, for captures to choose from.
    pub(crate) listing: watch::Receiver<Listing>,
    pub(crate) kills: mpsc::Receiver<Kill>,
    /// 1 while the first runtime that was found answers. `None` if there was none.
    pub(crate) runtime_connected: Option<Gauge>,
}

/// Lists the node's targets, then follows them in spawned tasks.
///
/// containerd lists a container from just before it runs, and the others from just after. The receiver
/// has to keep a target's labels for the samples that it has yet to drain.
pub async fn start(config: Config, registry: &mut Registry) -> Result<Discovery, Error> {
    let (mut inventory, endpoints) = prepare(&config)?;
    let registry = registry.sub_registry_with_prefix("discovery");
    let metrics = metrics::Metrics::register(registry);
    inventory.metrics = metrics.clone();
    let mut pods = None;
    if let Some(node) = &config.watch_pods_on {
        let remembered = Remembered::load(config.remembered_pods.clone());
        let (watched, is_listed) = watch_pods(node, remembered, registry).await?;
        inventory.set_pods(watched.borrow().clone());
        inventory.awaits_pods = !is_listed;
        pods = Some(watched);
    }

    let numbered = endpoints.into_iter().enumerate();
    let mut sessions = Vec::from_iter(numbered.map(|(index, at)| Session::new(index, at)));
    let opened = join_all(sessions.iter_mut().map(Session::open)).await;
    let have_failed = Vec::from_iter(opened.iter().map(Result::is_err));
    let listings = usable(opened, &config)?;
    let runtime_connected = listings.first().map(|first| {
        metrics.connected.set(1);
        sessions[first.session].connected = metrics.connected.clone();
        metrics.connected.clone()
    });
    if listings.is_empty() {
        do_without_runtime(&config, sessions.iter().map(|it| &it.endpoint))?;
    }
    listings.into_iter().for_each(|update| inventory.sync(update));
    if inventory.misses_its_own_pod() {
        tracing::warn!("{}", Error::NoPods);
    }
    inventory.scan_host();

    let (sender, targets) = watch::channel(inventory.targets());
    let (lister, listing) = watch::channel(inventory.listing());
    let (killer, kills) = mpsc::channel(MAX_UNREAD_KILLS);
    let (updater, updates) = mpsc::channel(MAX_UNREAD_UPDATES);
    let outputs = Outputs { updates: updater, kills: killer, metrics };
    for (session, has_failed) in sessions.into_iter().zip(have_failed) {
        tokio::spawn(session.run(outputs.clone(), has_failed));
    }
    tokio::spawn(follow::follow(updates, inventory, pods, sender, lister));
    Ok(Discovery { targets, listing, kills, runtime_connected })
}

/// Lists the node's targets once.
pub async fn snapshot(config: &Config) -> Result<Targets, Error> {
    let (mut inventory, mut endpoints) = prepare(config)?;
    let listed = list_once(&mut endpoints).await.into_iter();
    let listings = usable(listed.map(|found| Ok(found?.map(|(_, update)| update))), config)?;
    if listings.is_empty() {
        do_without_runtime(config, endpoints.iter())?;
    }
    listings.into_iter().for_each(|update| inventory.sync(update));
    inventory.scan_host();
    Ok(inventory.targets())
}

/// The node's targets, and for each runtime either a description or what is wrong with it.
pub(crate) async fn survey(config: &Config) -> (Targets, Vec<Result<String, Error>>) {
    let (mut inventory, mut endpoints) = match prepare(config) {
        Ok(prepared) => prepared,
        Err(error) => return (Targets::new(), vec![Err(error)]),
    };
    let found = list_once(&mut endpoints).await;
    let has_docker = found.iter().flatten().flatten().any(|it| it.1.runtime == Runtime::Docker);
    let found = found.into_iter().filter_map(Result::transpose);
    let mut describe = |(description, update): (String, Update)| {
        let own = update.containers.iter().filter(|(task, _)| !(has_docker && task.is_dockers()));
        let count = own.filter(|(_, record)| !record.is_sandbox).count();
        inventory.sync(update);
        format!("{description}; containers running: {count}")
    };
    let mut runtimes = Vec::from_iter(found.map(|found| found.map(&mut describe)));
    if runtimes.is_empty() {
        runtimes.push(Err(Error::no_runtime(endpoints.iter())));
    } else if runtimes.iter().any(Result::is_ok) && inventory.misses_its_own_pod() {
        runtimes.push(Err(Error::NoPods));
    }
    (inventory.targets(), runtimes)
}

fn prepare(config: &Config) -> Result<(Inventory, Vec<Endpoint>), Error> {
    let hierarchy = Hierarchy::open(&config.cgroup_root)?;
    let tree = CgroupTree::new(hierarchy.mount.clone(), hierarchy.own());
    Ok((Inventory::new(config.clone(), hierarchy), sources::endpoints(config, &tree)))
}

/// The description and the containers of the runtime at each endpoint, if one is there.
async fn list_once(endpoints: &mut [Endpoint]) -> Vec<Result<Option<(String, Update)>, Error>> {
    let list = async |(session, endpoint): (usize, &mut Endpoint)| {
        let Some(source) = endpoint.connect().await? else { return Ok(None) };
        let containers = source.list(&Containers::new()).await?;
        Ok(Some((source.description(), Update { session, runtime: source.runtime(), containers })))
    };
    join_all(endpoints.iter_mut().enumerate().map(list)).await
}

/// The listings of the runtimes that answer. One that does not is an error if the user has named it,
/// or if there is no other.
fn usable(
    outcomes: impl IntoIterator<Item = Result<Option<Update>, Error>>,
    config: &Config,
) -> Result<Vec<Update>, Error> {
    let (mut listings, mut errors) = (Vec::new(), Vec::new());
    for outcome in outcomes {
        match outcome {
            Ok(listing) => listings.extend(listing),
            Err(error) => errors.push(error),
        }
    }
    if !errors.is_empty() && (listings.is_empty() || !config.sockets.is_empty()) {
        return Err(errors.remove(0));
    }
    errors.iter().for_each(|error| tracing::warn!("{error}"));
    Ok(listings)
}

fn do_without_runtime<'a>(
    config: &Config,
    tried: impl Iterator<Item = &'a Endpoint>,
) -> Result<(), Error> {
    if !config.host_without_runtime {
        return Err(Error::no_runtime(tried));
    }
    tracing::info!(
        "found no container runtime, so profiling the host alone until one starts (if one runs \
         elsewhere, pass --runtime-socket)"
    );
    Ok(())
}
