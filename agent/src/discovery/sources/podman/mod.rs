//! Podman's containers. It has no daemon, so they are found by their cgroups, and named by the
//! `conmon` that watches each and by Podman's `storage`. Only Compose's names need its API service.

mod conmon;
mod storage;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt as _, stream};
use tokio::sync::Semaphore;

use self::conmon::Conmon;
use super::cgroup_tree::ContainerCgroup;
use super::docker::Docker;
use super::{CgroupTree, Containers, Record, Runtime, Task};
use crate::discovery::Error;
use crate::target::processes_in;

/// Where root's API service listens, if it is on.
pub(super) const SOCKET: &str = "run/podman/podman.sock";
/// Any user can run containers, and can stall the files and the service that describe them.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_LOOKUPS: usize = 16;
const MAX_CONTAINERS: usize = 1024;
/// Of a container's processes, only so many are asked for their parent.
const MAX_PROCESSES: usize = 256;

pub(crate) struct Podman {
    pub(super) tree: CgroupTree,
    service: Service,
    /// The threads that may read storage. One that is stalled keeps its permit.
    readers: Arc<Semaphore>,
}

/// Where to ask for a container's labels.
enum Service {
    /// The usual socket of its user, below the node's `/`.
    Usual(PathBuf),
    Given(Docker),
}

/// Whether any user has run Podman since the node started.
pub(super) fn has_run(host_root: &Path) -> bool {
    let users = fs::read_dir(host_root.join("run/user")).into_iter().flatten().flatten();
    let mut runtime_directories = users.map(|user| user.path()).chain([host_root.join("run")]);
    runtime_directories.any(|directory| directory.join("libpod").exists())
}

impl Podman {
    pub(super) fn on_host(host_root: PathBuf, tree: CgroupTree) -> Self {
        Self::new(Service::Usual(host_root), tree)
    }

    pub(super) async fn connect(socket: &Path, tree: CgroupTree) -> Result<Self, Error> {
        let api = Docker::at(Runtime::Podman, socket.into()).greet().await?;
        Ok(Self::new(Service::Given(api), tree))
    }

    fn new(service: Service, tree: CgroupTree) -> Self {
        Self { tree, service, readers: Arc::new(Semaphore::new(MAX_LOOKUPS)) }
    }

    pub(super) async fn list(&self, known: &Containers) -> Containers {
        let cgroups = self.tree.containers().into_iter().filter(|named| named.is_podmans);
        let lookups = Vec::from_iter(cgroups.take(MAX_CONTAINERS).map(|it| self.find(it, known)));
        let found = stream::iter(lookups).buffer_unordered(MAX_LOOKUPS);
        found.filter_map(std::future::ready).collect().await
    }

    /// `None` unless a container runs in the cgroup.
    async fn find(
        &self,
        cgroup: ContainerCgroup,
        known: &Containers,
    ) -> Option<(Task, Arc<Record>)> {
        let ContainerCgroup { container_id: id, directory, .. } = cgroup;
        let pids = Vec::from_iter(processes_in(&directory).ok()?.take(MAX_PROCESSES));
        let as_known = |&pid: &u32| known.get_key_value(&Task::new(id.clone(), pid));
        if let Some((task, record)) = pids.iter().find_map(as_known) {
            return Some((task.clone(), Arc::clone(record)));
        }
        let permit = Arc::clone(&self.readers).try_acquire_owned().ok()?;
        let container_id = id.clone();
        let reading = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            let with_conmon = |pid| Some((pid, Conmon::of(pid, &container_id)?));
            let (pid, conmon) = pids.into_iter().find_map(with_conmon)?;
            Some((pid, conmon.uid, storage::describe(container_id, conmon)))
        });
        let (pid, uid, mut record) =
            tokio::time::timeout(LOOKUP_TIMEOUT, reading).await.ok()?.ok()??;
        record.namespace = "podman".into();
        if let Err(error) = self.api_of(uid).add_compose_names(&mut record, LOOKUP_TIMEOUT).await {
            tracing::debug!(%error, "Podman's service does not tell a container's labels");
        }
        // A user's choice of a project's name must not put profiles into another's namespace.
        if uid != 0 {
            record.namespace = format!("podman-{uid}");
        }
        Some((Task::new(id, pid), record.into()))
    }

    fn api_of(&self, uid: u32) -> Docker {
        let at = |socket| Docker::at(Runtime::Podman, socket);
        match &self.service {
            Service::Given(api) => api.clone(),
            Service::Usual(root) if uid == 0 => at(root.join(SOCKET)),
            Service::Usual(root) => at(root.join(format!("run/user/{uid}/podman/podman.sock"))),
        }
    }
}
