//! The container runtimes that containers are found through.
//!
//! A [`Source`] is a connection to one. Each lists its containers in the same terms, and tells of
//! changes in its own way: containerd and Docker by their events, and the others by the `cgroup_tree`.

mod cgroup_tree;
mod containerd;
mod cri;
mod docker;
mod endpoint;
mod grpc;
mod podman;
mod record;

use std::path::Path;
use std::time::Duration;

use futures_util::stream::BoxStream;
use jiff::Timestamp;

pub(super) use self::cgroup_tree::CgroupTree;
use self::containerd::Containerd;
use self::cri::Cri;
use self::docker::Docker;
pub(super) use self::endpoint::{Endpoint, endpoints, remedy};
use self::podman::Podman;
pub(super) use self::record::{Containers, Record, Task};
use super::Error;

/// containerd asks every shim for its state when it lists tasks, which is slow on a busy node.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);

/// A way to ask for containers. Of those that one socket offers, the first is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
pub enum Runtime {
    #[strum(to_string = "containerd")]
    Containerd,
    /// Kubernetes' Container Runtime Interface.
    #[strum(to_string = "CRI")]
    Cri,
    Docker,
    Podman,
}

impl Runtime {
    /// Whether its events tell of OOM kills.
    pub(super) fn reports_kills(self) -> bool {
        matches!(self, Self::Containerd | Self::Docker)
    }
}

/// The kernel has killed a process of a container for want of memory.
#[derive(Debug)]
pub(crate) struct Kill {
    pub(crate) container_id: String,
    pub(crate) time: Timestamp,
}

#[derive(Debug)]
pub(super) enum Event {
    Started(Task, Box<Record>),
    Renamed(Task, Box<Record>),
    /// A container has come and gone before it could be looked up.
    Missed,
    /// With a `pid` of 0, it stands for any run of the container.
    Ended(Task),
    Killed(Kill),
    /// Containers may have come or gone, and only a listing tells which.
    Changed,
}

/// It ends, or gives an error, when the runtime has gone.
pub(super) type Events = BoxStream<'static, Result<Event, Error>>;

pub(super) enum Source {
    Containerd(Containerd),
    Cri(Cri),
    Docker(Docker),
    Podman(Podman),
}

impl Source {
    /// Asks whatever listens on `socket` whether it is a `runtime`.
    async fn connect(runtime: Runtime, socket: &Path, tree: &CgroupTree) -> Result<Self, Error> {
        Ok(match runtime {
            Runtime::Containerd => Self::Containerd(Containerd::connect(socket).await?),
            Runtime::Cri => Self::Cri(Cri::connect(socket, tree.clone()).await?),
            Runtime::Docker => Self::Docker(Docker::connect(socket).await?),
            Runtime::Podman => Self::Podman(Podman::connect(socket, tree.clone()).await?),
        })
    }

    pub(super) fn runtime(&self) -> Runtime {
        match self {
            Self::Containerd(_) => Runtime::Containerd,
            Self::Cri(_) => Runtime::Cri,
            Self::Docker(_) => Runtime::Docker,
            Self::Podman(_) => Runtime::Podman,
        }
    }

    /// What it is and where, for a person.
    pub(super) fn description(&self) -> String {
        let (name, socket) = match self {
            Self::Containerd(containerd) => ("containerd".into(), &containerd.socket),
            Self::Cri(cri) => (format!("{} through CRI", cri.name), &cri.socket),
            Self::Docker(docker) => ("Docker".into(), &docker.socket),
            Self::Podman(_) => return "Podman".into(),
        };
        format!("{name} at {}", socket.display())
    }

    /// The containers that run. Those among `known` are not looked up again.
    pub(super) async fn list(&self, known: &Containers) -> Result<Containers, Error> {
        match self {
            Self::Containerd(containerd) => containerd.list(known).await,
            Self::Cri(cri) => cri.list(known).await,
            Self::Docker(docker) => docker.list(known).await,
            Self::Podman(podman) => Ok(podman.list(known).await),
        }
    }

    pub(super) async fn subscribe(&self) -> Result<Events, Error> {
        match self {
            Self::Containerd(containerd) => Ok(containerd.subscribe()),
            Self::Cri(Cri { tree, .. }) | Self::Podman(Podman { tree, .. }) => Ok(tree.changes()),
            Self::Docker(docker) => docker.subscribe().await,
        }
    }
}
