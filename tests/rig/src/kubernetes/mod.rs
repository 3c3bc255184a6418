//! A real single-node Kubernetes of a test's own, which `tests/kubernetes/cluster.sh` runs.

mod tools;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

pub use self::tools::{KUBERNETES_VERSION, tools};
use crate::{Cgroup, Proxy, Tree, image, output_of};

/// The file in a cluster's directory that holds its cgroup's name.
const CGROUP_FILE: &str = "cgroup";

/// A cluster with its own network, files and cgroups, so that several can run at once. One from
/// [`Kubernetes::start`] is removed when dropped. If a test is failing, its pods and their logs are
/// printed first.
#[derive(Debug)]
pub struct Kubernetes {
    directory: PathBuf,
    cgroup: Cgroup,
    owner: Owner,
}

#[derive(Debug)]
enum Owner {
    ThisProcess {
        script: Child,
        _directory: TempDir,
    },
    /// The lock keeps a second test off the cluster.
    Another {
        _lock: File,
    },
}

impl Kubernetes {
    pub const NODE: &str = "node1";

    pub fn start() -> Result<Self> {
        let tools = tools()?;
        let cgroup = Cgroup::create()?;
        let directory = TempDir::with_prefix("pilotlight-cluster-")?;
        let log = directory.path().join("stderr");
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("kubernetes/cluster.sh");
        let mut script = Command::new(script);
        script.arg(directory.path()).arg(tools).arg(cgroup.name()).stderr(File::create(&log)?);
        // Out of the test's process group, it lives to clean up after a test that is killed.
        script.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut script = script.spawn()?;
        let ready = script.stdout.take().and_then(|out| BufReader::new(out).lines().next());

        let cluster = Self {
            directory: directory.path().to_owned(),
            cgroup,
            owner: Owner::ThisProcess { script, _directory: directory },
        };
        ensure!(ready.is_some(), "the cluster did not start: {}", fs::read_to_string(log)?);
        cluster.add_image("localhost/pause:1", &[], &["/bin/sleep", "2147483647"])?;
        fs::write(
            cluster.directory.join(CGROUP_FILE),
            cluster.cgroup.name().display().to_string(),
        )?;
        Ok(cluster)
    }

    /// The cluster that another process has started, by its [`directory`](Self::directory).
    pub fn attach(directory: PathBuf) -> Result<Self> {
        let path = directory.display().to_string();
        let absent = || format!("no cluster runs in {path} (start one with `cargo xtask cluster`)");
        let lock = File::open(directory.join(CGROUP_FILE)).with_context(absent)?;
        lock.try_lock().with_context(|| format!("another test is using the cluster in {path}"))?;
        let cgroup = Cgroup::existing(std::io::read_to_string(&lock)?.into());
        ensure!(cgroup.is_empty().is_ok_and(|is_empty| !is_empty), absent());
        Ok(Self { directory, cgroup, owner: Owner::Another { _lock: lock } })
    }

    /// Holds `node-exec`, which runs its arguments as [`command`](Self::command) does, and `logs`.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// The socket of the node's containerd, as seen from outside.
    pub fn runtime_socket(&self) -> PathBuf {
        self.directory.join("state/run/containerd/containerd.sock")
    }

    /// The process from which all of the cluster's daemons descend, if this one started it.
    pub fn pid(&self) -> Option<u32> {
        match &self.owner {
            Owner::ThisProcess { script, .. } => Some(script.id()),
            Owner::Another { .. } => None,
        }
    }

    /// A command on the node, with an administrator's kubeconfig and no other environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(self.directory().join("node-exec"));
        command.arg(program);
        command
    }

    /// A port on this machine's loopback that leads to an address in the cluster.
    pub fn forward(&self, address: SocketAddr) -> Result<Proxy> {
        let pid = fs::read_to_string(self.directory.join("state/node.pid"))?;
        let network = File::open(format!("/proc/{}/ns/net", pid.trim()))?;
        Ok(Proxy::start_into(Some(network), address)?)
    }

    pub fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        output_of(self.command("kubectl").args(arguments))
    }

    /// What `kubectl get` prints as JSON.
    pub fn get(&self, arguments: &[&str]) -> Result<Value> {
        Ok(serde_json::from_str(&self.kubectl(&[&["get", "-o", "json"], arguments].concat())?)?)
    }

    /// Applies YAML or JSON.
    pub fn apply(&self, manifest: &str) -> Result<()> {
        let file = NamedTempFile::new_in(self.directory())?;
        fs::write(&file, manifest)?;
        output_of(self.command("kubectl").args(["apply", "-f"]).arg(file.path())).map(drop)
    }

    /// Copies a program to the `PATH` of [`command`](Self::command), where kubectl finds plugins.
    pub fn add_program(&self, program: &Path) -> Result<()> {
        let bin = self.directory().join("bin");
        fs::create_dir_all(&bin)?;
        fs::copy(program, bin.join(program.file_name().context("the program has no name")?))?;
        Ok(())
    }

    /// Gives the node an image of busybox and `files`, at the paths that they have on the host.
    pub fn add_image(&self, name: &str, files: &[PathBuf], entrypoint: &[&str]) -> Result<()> {
        let staging = TempDir::new_in(self.directory())?;
        self.add_tree(name, &Tree::create(staging.path().join("tree"))?, files, entrypoint)
    }

    /// The same with no busybox, and so with no shell and no tar.
    pub fn add_bare_image(&self, name: &str, files: &[PathBuf]) -> Result<()> {
        let staging = TempDir::new_in(self.directory())?;
        self.add_tree(name, &Tree::bare(staging.path().join("tree")), files, &[])
    }

    fn add_tree(
        &self,
        name: &str,
        tree: &Tree,
        files: &[PathBuf],
        entrypoint: &[&str],
    ) -> Result<()> {
        files.iter().try_for_each(|file| tree.add(file))?;
        let archive = tree.root().with_file_name("image.tar");
        let settings = json!({"Entrypoint": entrypoint, "Env": ["PATH=/usr/bin:/bin"]});
        image::write(name, tree.root(), settings, &archive)?;
        self.import(&archive)
    }

    /// Gives the node the image in an archive.
    pub fn import(&self, archive: &Path) -> Result<()> {
        let mut import = self.command("ctr");
        output_of(import.args(["--namespace", "k8s.io", "images", "import"]).arg(archive)).map(drop)
    }

    /// Removes a directory of the node's own, such as `var/lib/kubelet`, if it is there.
    pub fn remove_from_node(&self, path: &str) -> Result<()> {
        ensure!(Path::new(path).is_relative(), "{path} would be the machine's directory");
        let path = self.directory.join("state").join(path);
        if path.exists() {
            fs::remove_dir_all(&path)
                .with_context(|| format!("cannot remove {}", path.display()))?;
        }
        Ok(())
    }

    /// Makes an empty volume for one claim with no storage class, as the cluster has no provisioner.
    /// It replaces the last one, which no claim may hold.
    pub fn renew_volume(&self) -> Result<()> {
        let name = "only";
        let path = "/var/lib/volumes/only";
        self.kubectl(&["delete", "pv", name, "--ignore-not-found", "--timeout=120s"])?;
        self.remove_from_node(path.trim_start_matches('/'))?;
        output_of(self.command("mkdir").args(["-p", path]))?;
        let here = json!({"key": "kubernetes.io/hostname", "operator": "Exists"});
        let volume = json!({
            "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name},
            "spec": {
                "capacity": {"storage": "100Gi"},
                "accessModes": ["ReadWriteOnce"],
                "local": {"path": path},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
            },
        });
        self.apply(&volume.to_string())
    }

    /// Makes the API server stop answering, or go on.
    pub fn freeze_api_server(&self, frozen: bool) -> Result<()> {
        self.cgroup.below("daemons/kube-apiserver").freeze(frozen)
    }
}

impl Drop for Kubernetes {
    fn drop(&mut self) {
        if std::thread::panicking() {
            _ = self.freeze_api_server(false);
            let report = "kubectl get pods -A --request-timeout 10s; \
                kubectl events -A --types Warning --request-timeout 10s | tail -n 20; \
                tail -n 20 /var/log/pods/*/*/*";
            _ = self.command("sh").args(["-c", report]).status();
        }
        if let Owner::ThisProcess { script, .. } = &mut self.owner {
            // Waiting closes the script's standard input, which is its cue.
            _ = script.wait();
        }
    }
}
