//! Finds what to profile: containerd's containers and, on request, the host's services.

mod cgroup;
mod containerd;
mod follow;
mod host;
mod inventory;
mod labels;
mod layout;
mod socket;
mod workload;

use std::io;
use std::path::PathBuf;

use prometheus_client::registry::Registry;
use tokio::sync::watch;

use self::cgroup::Hierarchy;
pub use self::cgroup::find_hierarchy;
use self::containerd::Containerd;
use self::inventory::Inventory;
pub use self::socket::find_socket;
use crate::target::Targets;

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
}

impl Default for Config {
    fn default() -> Self {
        Self {
            containerd_socket: None,
            cgroup_root: "/sys/fs/cgroup".into(),
            host: false,
            host_without_containerd: false,
        }
    }
}

/// Why discovery cannot work. Each message holds its cause and its remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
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
}

/// Lists the node's targets, then follows them in a spawned task until the receiver is dropped.
///
/// A container is listed from when its task is created, which is before it runs, until its task is
/// deleted. The receiver has to keep a target's labels for the samples that it has yet to drain.
pub async fn start(
    config: Config,
    registry: &mut Registry,
) -> Result<watch::Receiver<Targets>, Error> {
    let (mut inventory, socket) = prepare(&config)?;
    inventory.metrics.register(registry.sub_registry_with_prefix("discovery"));
    let session = match socket {
        Some(socket) => Some(follow::Session::open(&socket, &mut inventory).await?),
        None => None,
    };
    inventory.scan_host();
    let (sender, receiver) = watch::channel(inventory.targets());
    tokio::spawn(follow::follow(session, inventory, sender));
    Ok(receiver)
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
    Ok((Inventory::new(hierarchy, config.host || socket.is_none()), socket))
}
