//! Where runtimes are looked for, and which one answers there.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use strum::VariantArray as _;
use tokio::time::Instant;

use super::podman::{self, Podman};
use super::{CgroupTree, Runtime, Source};
use crate::discovery::{Config, Error};

/// The agent is ready while the first of these that it has found answers. So the stock containerd
/// follows the others of Kubernetes: it may be there only for Docker.
const USUAL_PLACES: [(&str, &[Runtime]); 9] = [
    ("run/k3s/containerd/containerd.sock", CONTAINERD),
    ("run/k3s/cri-dockerd/cri-dockerd.sock", &[Runtime::Cri]),
    ("run/k0s/containerd.sock", CONTAINERD),
    ("var/snap/microk8s/common/run/containerd.sock", CONTAINERD),
    ("run/crio/crio.sock", &[Runtime::Cri]),
    ("run/cri-dockerd.sock", &[Runtime::Cri]),
    ("run/containerd/containerd.sock", CONTAINERD),
    ("run/docker.sock", &[Runtime::Docker]),
    (podman::SOCKET, &[Runtime::Podman]),
];
const CONTAINERD: &[Runtime] = &[Runtime::Containerd, Runtime::Cri];
/// Longer than Docker takes to stop.
const DOCKER_SHUTDOWN: Duration = Duration::from_secs(60);

/// A socket at which a runtime may listen.
#[derive(Debug)]
pub(crate) struct Endpoint {
    socket: PathBuf,
    /// What to try it for, in order.
    runtimes: Vec<Runtime>,
    /// The node's `/`, if this is one of the usual places. Otherwise the user has named it.
    host_root: Option<PathBuf>,
    /// The user has asked for Podman, so it counts even before it has ever run.
    expects_podman: bool,
    /// The contents of `docker.pid` when Docker was last lost, and the time.
    lost_docker: Option<(String, Instant)>,
    docker_pid: String,
    tree: CgroupTree,
}

/// The sockets given or, with none, the usual ones.
pub(crate) fn endpoints(config: &Config, tree: &CgroupTree) -> Vec<Endpoint> {
    let endpoint = |socket: PathBuf, offered: &[Runtime], host_root: Option<&PathBuf>| {
        let mut runtimes = offered.to_vec();
        runtimes.retain(|runtime| config.runtimes.is_empty() || config.runtimes.contains(runtime));
        Endpoint {
            socket,
            runtimes,
            host_root: host_root.cloned(),
            expects_podman: config.runtimes.contains(&Runtime::Podman),
            lost_docker: None,
            docker_pid: String::new(),
            tree: tree.clone(),
        }
    };
    if !config.sockets.is_empty() {
        let given = |socket: &PathBuf| endpoint(without_scheme(socket), Runtime::VARIANTS, None);
        return config.sockets.iter().map(given).collect();
    }
    let root = &config.host_root;
    let usual = USUAL_PLACES.map(|(path, offered)| endpoint(root.join(path), offered, Some(root)));
    usual.into_iter().filter(|endpoint| !endpoint.runtimes.is_empty()).collect()
}

impl Endpoint {
    pub(crate) fn socket(&self) -> &Path {
        &self.socket
    }

    /// `None` if it is a usual place, and nothing runs there.
    pub(crate) async fn connect(&mut self) -> Result<Option<Source>, Error> {
        let Some(root) = self.host_root.clone() else { return self.greet().await.map(Some) };
        match self.runtimes.clone()[..] {
            [Runtime::Podman] => {
                let is_there = self.expects_podman || podman::has_run(&root);
                let podman = || Source::Podman(Podman::on_host(root, self.tree.clone()));
                Ok(is_there.then(podman))
            }
            [Runtime::Docker] if !self.docker_is_awake(&root) => Ok(None),
            _ => match self.greet().await {
                Err(Error::Socket { cause, .. }) if has_no_listener(&cause) => Ok(None),
                greeted => greeted.map(Some),
            },
        }
    }

    /// Takes note that the connection has ended.
    pub(crate) fn mark_lost(&mut self) {
        self.lost_docker = Some((self.docker_pid.clone(), Instant::now()));
    }

    async fn greet(&mut self) -> Result<Source, Error> {
        let mut causes = Vec::new();
        for &runtime in &self.runtimes {
            match Source::connect(runtime, &self.socket, &self.tree).await {
                Ok(source) => {
                    // From now on it is asked only as what it has been.
                    self.runtimes = vec![runtime];
                    return Ok(source);
                }
                Err(error @ Error::Answer { .. }) if self.runtimes.len() == 1 => return Err(error),
                Err(Error::Answer { cause, .. }) => causes.push(format!("as {runtime}, {cause}")),
                Err(error) => return Err(error),
            }
        }
        Err(Error::NotARuntime { path: self.socket.clone(), causes: causes.join("; ") })
    }

    /// systemd starts Docker for whoever connects to its socket. So that an agent never undoes
    /// `systemctl stop docker`, it connects only to a daemon that runs and is not stopping.
    fn docker_is_awake(&mut self, root: &Path) -> bool {
        let Ok(pid) = fs::read_to_string(root.join("run/docker.pid")) else {
            // The snap keeps that file elsewhere, and systemd does not listen for it.
            return root.join("run/snap.docker").exists();
        };
        let is_stopping = (self.lost_docker.as_ref())
            .is_some_and(|(lost, time)| *lost == pid && time.elapsed() < DOCKER_SHUTDOWN);
        self.docker_pid = pid;
        !is_stopping
    }
}

/// The kubelet, crictl and Docker spell a socket as a URL.
fn without_scheme(socket: &Path) -> PathBuf {
    socket.strip_prefix("unix:").map_or(socket.into(), |rest| Path::new("/").join(rest))
}

fn has_no_listener(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused)
}

/// Checks that something listens on `socket`, and that the PIDs which it reports are the agent's.
pub(super) async fn check_listener(socket: &Path) -> Result<(), Error> {
    let path = socket.to_owned();
    let peer = tokio::net::UnixStream::connect(socket).await.and_then(|s| s.peer_cred());
    match peer {
        Ok(peer) if peer.pid().is_some_and(shares_pid_namespace) => Ok(()),
        Ok(_) => Err(Error::PidNamespace { path }),
        Err(cause) => Err(Error::Socket { path, cause }),
    }
}

/// The kernel gives 0 for a peer that the agent cannot see, and lists more PIDs for one in a deeper
/// namespace.
fn shares_pid_namespace(pid: i32) -> bool {
    let depth = |pid| Some(procfs::process::Process::new(pid).ok()?.status().ok()?.nspid?.len());
    let own = depth(rustix::process::getpid().as_raw_pid());
    pid != 0 && depth(pid).zip(own).is_none_or(|(theirs, own)| theirs == own)
}

pub(crate) fn remedy(cause: &io::Error) -> &'static str {
    match cause.kind() {
        ErrorKind::PermissionDenied => "run as root, or pass --runtime-socket",
        _ => "start the container runtime, or pass its socket with --runtime-socket",
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use super::*;

    fn on_node(root: &Path, runtimes: &[Runtime]) -> Vec<Endpoint> {
        let config =
            Config { host_root: root.into(), runtimes: runtimes.into(), ..Config::default() };
        endpoints(&config, &CgroupTree::new(root.into(), root.into()))
    }

    /// A socket file left by an uninstalled distribution is no runtime, and no error.
    #[tokio::test]
    async fn missing_and_stale_sockets_are_passed_over() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("run/crio")).unwrap();
        drop(UnixListener::bind(root.path().join("run/crio/crio.sock")).unwrap());
        for mut endpoint in on_node(root.path(), &[]) {
            assert!(matches!(endpoint.connect().await, Ok(None)), "{endpoint:?}");
        }
    }

    /// Nothing connects to Docker's socket while its daemon is stopped, or is stopping.
    #[tokio::test]
    async fn stopped_docker_is_not_started() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("run")).unwrap();
        let systemd = UnixListener::bind(root.path().join("run/docker.sock")).unwrap();
        systemd.set_nonblocking(true).unwrap();
        let mut docker = on_node(root.path(), &[Runtime::Docker]).remove(0);
        assert!(matches!(docker.connect().await, Ok(None)));

        fs::write(root.path().join("run/docker.pid"), "7").unwrap();
        assert!(docker.docker_is_awake(root.path()));
        docker.mark_lost();
        assert!(matches!(docker.connect().await, Ok(None)));
        assert_eq!(systemd.accept().unwrap_err().kind(), ErrorKind::WouldBlock);

        fs::write(root.path().join("run/docker.pid"), "8").unwrap();
        assert!(docker.docker_is_awake(root.path()));
    }

    /// The kubelet's `unix://` spelling names the same socket as the path.
    #[test]
    fn socket_may_be_a_url() {
        for spelling in ["unix:///run/crio/crio.sock", "/run/crio/crio.sock"] {
            assert_eq!(without_scheme(spelling.as_ref()), Path::new("/run/crio/crio.sock"));
        }
    }
}
