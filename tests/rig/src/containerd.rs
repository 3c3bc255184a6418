//! A real containerd of a test's own, which shares nothing with one that the machine may run.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use crate::process::signal;
use crate::tree::Tree;
use crate::{Cgroup, image, output_of, wait_until};

/// Holds the node's namespaces open. Shims write to `/run/containerd` whatever they are told, so
/// the node has its own `/run`. If the test dies, its end of the pipe closes and all is killed.
const NODE: &str = r#"mount -n --bind "$0/run" /run && echo ready && read -r _; echo 1 >"$1""#;

const CONFIG: &str = r#"version = 2
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
"#;

/// A node with a containerd on it. Dropping it ends its containers and removes its files.
#[derive(Debug)]
pub struct Containerd {
    node: Child,
    nested: bool,
    daemon: RefCell<Option<Child>>,
    /// The namespace, name and files of each image imported so far.
    images: RefCell<BTreeSet<(String, String, Vec<PathBuf>)>>,
    cgroup: Cgroup,
    directory: TempDir,
}

impl Containerd {
    pub fn start() -> Result<Self> {
        Self::start_node(false)
    }

    /// Starts a node that is itself a container, as kind's are, with a PID namespace of its own.
    /// The agent has to run on it, through [`command`](Self::command).
    pub fn start_nested() -> Result<Self> {
        Self::start_node(true)
    }

    fn start_node(nested: bool) -> Result<Self> {
        let directory = TempDir::with_prefix("pilotlight-node-")?;
        fs::create_dir(directory.path().join("run"))?;
        fs::write(directory.path().join("containerd.toml"), CONFIG)?;
        let cgroup = Cgroup::create()?;
        let mut node = cgroup.child("daemons")?.command("unshare");
        node.args(["--mount", "--propagation", "private"]);
        if nested {
            node.args(["--pid", "--fork", "--mount-proc"]);
        }
        node.args(["sh", "-c", NODE]).arg(directory.path());
        node.arg(cgroup.directory().join("cgroup.kill")).process_group(0);
        let mut node = node.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let greeting = node.stdout.take().and_then(|out| BufReader::new(out).lines().next());

        let (daemon, images) = Default::default();
        let containerd = Self { node, nested, daemon, images, cgroup, directory };
        ensure!(greeting.is_some(), "cannot make a mount namespace (run as root)");
        containerd.start_daemon()?;
        Ok(containerd)
    }

    /// The socket as seen from outside. On the node it is at the stock path too.
    pub fn socket(&self) -> PathBuf {
        self.directory().join("run/containerd/containerd.sock")
    }

    /// The variables with which an agent [on the node](Self::command) searches only the node's own
    /// sockets and cgroups.
    pub fn search_variables(&self) -> Result<[(&str, PathBuf); 2]> {
        let cgroups = self.cgroup.as_root(&self.directory().join("cgroup"))?;
        Ok([("PILOTLIGHT_HOST_ROOT", self.directory().into()), ("PILOTLIGHT_CGROUP_ROOT", cgroups)])
    }

    /// The cgroup above all of the containers, which holds neither containerd nor its shims.
    pub fn containers_cgroup(&self) -> Result<Cgroup> {
        self.cgroup.child("containers")
    }

    /// A command that runs on the node: in its namespaces, and ended with it.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.cgroup.below("daemons").command("nsenter");
        let namespaces = format!("/proc/{}/ns", self.node.id());
        command.arg(format!("--mount={namespaces}/mnt"));
        if self.nested {
            command.arg(format!("--pid={namespaces}/pid_for_children"));
        }
        command.arg(program);
        command
    }

    /// Kills the daemon. Its containers go on running.
    pub fn stop_daemon(&self) -> Result<()> {
        let mut daemon = self.daemon.take().context("containerd is not running")?;
        signal(&daemon, Signal::KILL)?;
        daemon.wait()?;
        Ok(())
    }

    pub fn start_daemon(&self) -> Result<()> {
        let log = self.directory().join("containerd.log");
        let output = File::options().create(true).append(true).open(&log)?;
        let mut command = self.command("containerd");
        command.arg("--config").arg(self.directory().join("containerd.toml"));
        command.arg("--root").arg(self.directory().join("root"));
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let mut slot = self.daemon.borrow_mut();
        let daemon = slot.insert(command.spawn()?);
        wait_until("containerd to start", || {
            ensure!(
                daemon.try_wait()?.is_none(),
                "containerd ended: {}",
                fs::read_to_string(&log)?
            );
            Ok(UnixStream::connect(self.socket()).is_ok())
        })?;
        output_of(self.ctr("default").arg("version")).map(drop)
    }

    /// `ctr`, aimed at one namespace of this containerd.
    pub fn ctr(&self, namespace: &str) -> Command {
        let mut command = self.command("ctr");
        command.arg("--address").arg(self.socket()).args(["--namespace", namespace]);
        command
    }

    pub(crate) fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Imports an image of busybox and `files`, unless the same one is there.
    pub(crate) fn import(
        &self,
        namespace: &str,
        name: &str,
        files: &[PathBuf],
        labels: &BTreeMap<String, String>,
    ) -> Result<()> {
        let key = (namespace.to_owned(), name.to_owned(), files.to_vec());
        if labels.is_empty() && self.images.borrow().contains(&key) {
            return Ok(());
        }
        let staging = TempDir::new_in(self.directory())?;
        let tree = Tree::create(staging.path().join("tree"))?;
        files.iter().try_for_each(|file| tree.add(file))?;
        let archive = staging.path().join("image.tar");
        image::write(
            name,
            tree.root(),
            json!({"Env": ["PATH=/usr/bin:/bin"], "Labels": labels}),
            &archive,
        )?;
        output_of(self.ctr(namespace).args(["images", "import"]).arg(archive))?;

        let mut images = self.images.borrow_mut();
        images.retain(|(other_namespace, other, _)| (other_namespace, other) != (&key.0, &key.1));
        images.extend(labels.is_empty().then_some(key));
        Ok(())
    }
}

impl Drop for Containerd {
    fn drop(&mut self) {
        // The node's mounts go with its last process, which leaves the directory free to delete.
        _ = self.cgroup.kill();
        _ = self.node.wait();
        _ = self.daemon.take().map(|mut daemon| daemon.wait());
    }
}
