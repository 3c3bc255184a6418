//! A real Docker or Podman on a test's node, which shares nothing with one that the machine may run.

use std::cell::RefCell;
use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use serde_json::json;

use crate::debian::Archive;
use crate::process::signal;
use crate::tree::Tree;
use crate::{Containerd, cache, image, output_of, wait_until};

/// Hides what both would otherwise change on the machine. `$0` is the node's directory.
const PRIVATE_FILES: &str = r#"mkdir -p /etc/docker /var/lib/containers "$0/containers"
    mount -n -t tmpfs none /etc/docker
    mount -n -t tmpfs none /dev/shm
    mount -n --bind "$0/containers" /var/lib/containers
    echo 1000000 >"$0/maxkeys"
    mount -n --bind "$0/maxkeys" /proc/sys/kernel/keys/root_maxkeys"#;
const DOCKERD: &str = "--containerd=/run/containerd/containerd.sock --storage-driver=vfs \
    --exec-opt=native.cgroupdriver=cgroupfs --bridge=none --iptables=false --ip-forward=false \
    --ip-masq=false --userland-proxy=false --live-restore";
const PODMAN: &str = "--storage-driver=vfs --cgroup-manager=cgroupfs --runtime=runc \
    --events-backend=file";
/// Raising a limit takes `CAP_SYS_RESOURCE`.
const RUN: &str = "run --detach --network=none --ulimit=nofile=1024:1024 --ulimit=nproc=4096:4096";

/// Docker or Podman. Its containers and its daemon end with its node.
#[derive(Debug)]
pub struct Engine<'a> {
    node: &'a Containerd,
    /// Where Docker's programs are. `None` for Podman.
    docker: Option<PathBuf>,
    daemon: RefCell<Option<Child>>,
}

impl<'a> Engine<'a> {
    /// Starts Docker on the node's containerd, as a distribution sets it up.
    pub fn docker(node: &'a Containerd) -> Result<Self> {
        let docker = Self::on(node, Some(unpacked_docker()?))?;
        docker.start_daemon()?;
        Ok(docker)
    }

    /// Podman, with its API service off.
    pub fn podman(node: &'a Containerd) -> Result<Self> {
        Self::on(node, None)
    }

    fn on(node: &'a Containerd, docker: Option<PathBuf>) -> Result<Self> {
        output_of(node.command("sh").args(["-ec", PRIVATE_FILES]).arg(node.directory()))?;
        Ok(Self { node, docker, daemon: RefCell::default() })
    }

    /// The API's socket, as seen from outside the node.
    pub fn socket(&self) -> PathBuf {
        let path = if self.docker.is_some() { "run/docker.sock" } else { "run/podman/podman.sock" };
        self.node.directory().join(path)
    }

    /// Starts `dockerd`, or Podman's API service.
    pub fn start_daemon(&self) -> Result<()> {
        let directory = self.node.directory();
        let mut command;
        if self.docker.is_some() {
            command = self.program("dockerd");
            command.args(DOCKERD.split_whitespace());
            command.arg("--data-root").arg(directory.join("docker"));
        } else {
            fs::create_dir_all(directory.join("run/podman"))?;
            command = self.client();
            command.args(["system", "service", "--time=0", "unix:///run/podman/podman.sock"]);
        }
        let log = directory.join("engine.log");
        let output = File::options().create(true).append(true).open(&log)?;
        command.stdout(output.try_clone()?).stderr(output);
        let mut slot = self.daemon.borrow_mut();
        let daemon = slot.insert(command.spawn()?);
        wait_until("the engine's daemon to start", || {
            ensure!(daemon.try_wait()?.is_none(), "it ended: {}", fs::read_to_string(&log)?);
            Ok(UnixStream::connect(self.socket()).is_ok())
        })?;
        self.call(&["version"]).map(drop)
    }

    /// Ends the daemon. Its containers go on running.
    pub fn stop_daemon(&self) -> Result<()> {
        let mut daemon = self.daemon.take().context("the engine's daemon is not running")?;
        signal(&daemon, Signal::TERM)?;
        Ok(daemon.wait().map(drop)?)
    }

    /// Loads an image of busybox and `programs`, at the paths that they have on the host.
    pub fn add_image(&self, name: &str, programs: &[&Path], labels: &[(&str, &str)]) -> Result<()> {
        let staging = tempfile::tempdir_in(self.node.directory())?;
        let tree = Tree::create(staging.path().join("tree"))?;
        programs.iter().try_for_each(|program| tree.add(program))?;
        let labels = std::collections::BTreeMap::from_iter(labels.iter().copied());
        let archive = staging.path().join("image.tar");
        image::write(name, tree.root(), json!({"Env": ["PATH=/bin"], "Labels": labels}), &archive)?;
        output_of(self.client().args(["load", "--input"]).arg(archive)).map(drop)
    }

    /// Starts a container with these arguments of `run`, and gives its ID.
    pub fn run(&self, arguments: &[&str]) -> Result<String> {
        let parent = self.node.containers_cgroup()?;
        let mut run = self.client();
        run.args(RUN.split(' ')).arg(format!("--cgroup-parent=/{}", parent.name().display()));
        Ok(output_of(run.args(arguments))?.trim().to_owned())
    }

    /// What `docker` or `podman` prints for these arguments.
    pub fn call(&self, arguments: &[&str]) -> Result<String> {
        Ok(output_of(self.client().args(arguments))?.trim().to_owned())
    }

    fn client(&self) -> Command {
        let mut command = self.program(if self.docker.is_some() { "docker" } else { "podman" });
        match self.docker {
            Some(_) => command.arg("--host=unix:///run/docker.sock"),
            None => command.args(PODMAN.split_whitespace()),
        };
        command
    }

    /// It runs on the node, with no network and none of the user's settings.
    fn program(&self, name: &str) -> Command {
        let mut command = self.node.command("unshare");
        let own = self.docker.iter().map(|root| format!("{0}/sbin:{0}/bin:", root.display()));
        let path = String::from_iter(own) + "/usr/sbin:/usr/bin:/sbin:/bin";
        command.env_clear().env("PATH", path).env("HOME", self.node.directory());
        command.args(["--net", name]).stdin(Stdio::null());
        command
    }
}

/// The `usr` of the distribution's Docker. Installed, it would displace the machine's own.
fn unpacked_docker() -> Result<PathBuf> {
    let directory = cache::entry("docker", "docker.io", |directory| {
        Archive::OWN.unpack("docker.io", directory, &["./usr/*bin/*"])?;
        if !directory.join("usr/bin/docker").exists() {
            Archive::OWN.unpack("docker-cli", directory, &["./usr/bin/*"])?;
        }
        Ok(())
    })?;
    Ok(directory.join("usr"))
}
