//! Containers on a test's containerd.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::Result;

use crate::{Cgroup, Containerd, output_of, wait_until};

/// A container yet to be run. Its image holds busybox, its program and that program's libraries,
/// at the paths that they have on the host.
#[derive(Debug)]
#[must_use]
pub struct ContainerSpec<'a> {
    containerd: &'a Containerd,
    id: String,
    namespace: String,
    image: Option<String>,
    cgroup: Option<String>,
    files: Vec<PathBuf>,
    image_labels: BTreeMap<String, String>,
    flags: Vec<String>,
}

impl Containerd {
    /// Describes a container, to be run by [`ContainerSpec::run`].
    pub fn container(&self, id: &str) -> ContainerSpec<'_> {
        ContainerSpec {
            containerd: self,
            id: id.to_owned(),
            namespace: "default".to_owned(),
            image: None,
            cgroup: None,
            files: Vec::new(),
            image_labels: BTreeMap::new(),
            flags: Vec::new(),
        }
    }
}

impl<'a> ContainerSpec<'a> {
    /// The containerd namespace, in place of `default`.
    pub fn namespace(self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self }
    }

    /// The image's full name, in place of `localhost/PROGRAM:1`.
    pub fn image(self, name: &str) -> Self {
        Self { image: Some(name.to_owned()), ..self }
    }

    /// The cgroup's path below [`Containerd::containers_cgroup`], in place of `NAMESPACE/ID`.
    pub fn cgroup(self, path: &str) -> Self {
        Self { cgroup: Some(path.to_owned()), ..self }
    }

    pub fn label(self, name: &str, value: &str) -> Self {
        self.flag(format!("--label={name}={value}"))
    }

    /// A label of its image, as a Dockerfile's `LABEL` gives one.
    pub fn image_label(mut self, name: &str, value: &str) -> Self {
        self.image_labels.insert(name.to_owned(), value.to_owned());
        self
    }

    /// Labels it as the kubelet does a container of a pod.
    pub fn in_pod(self, namespace: &str, pod: &str, container: &str) -> Self {
        self.of_pod(namespace, pod, "container").label("io.kubernetes.container.name", container)
    }

    /// Labels it as a pod's sandbox, which is where the pod's own labels go.
    pub fn sandbox_of(self, namespace: &str, pod: &str) -> Self {
        self.of_pod(namespace, pod, "sandbox")
    }

    fn of_pod(self, namespace: &str, pod: &str, kind: &str) -> Self {
        self.namespace("k8s.io")
            .label("io.cri-containerd.kind", kind)
            .label("io.kubernetes.pod.namespace", namespace)
            .label("io.kubernetes.pod.name", pod)
            .label("io.kubernetes.pod.uid", &format!("uid-{namespace}-{pod}"))
    }

    /// Adds a file of the host, with its libraries, to the image.
    pub fn file(mut self, path: impl Into<PathBuf>) -> Self {
        self.files.push(path.into());
        self
    }

    /// Shows a directory of the host at the same path, read-only.
    pub fn mount(self, directory: &Path) -> Self {
        let path = directory.display();
        self.flag(format!("--mount=type=bind,src={path},dst={path},options=rbind:ro"))
    }

    /// Lets it run the host's programs: `/bin/true` brings the dynamic loader and libc into the
    /// image, and the host's `/usr` is mounted for all else.
    pub fn with_host_libraries(self) -> Self {
        self.file("/bin/true").mount(Path::new("/usr"))
    }

    /// Any other flag of `ctr run`.
    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.push(flag.into());
        self
    }

    /// Starts `program`, which is a path on the host or the bare name of a busybox applet.
    pub fn run(mut self, program: impl AsRef<Path>, arguments: &[&str]) -> Result<Container<'a>> {
        let program = program.as_ref();
        self.files.extend(program.is_absolute().then(|| program.to_owned()));
        let Self { containerd, id, namespace, .. } = self;
        let name = program.file_name().unwrap_or_default().display();
        let image = self.image.unwrap_or_else(|| format!("localhost/{name}:1"));
        containerd.import(&namespace, &image, &self.files, &self.image_labels)?;

        let path = self.cgroup.unwrap_or_else(|| format!("{namespace}/{id}"));
        let cgroup = containerd.containers_cgroup()?.below(&path);
        let log = containerd.directory().join(format!("{namespace}-{id}.log"));
        let mut ctr = containerd.ctr(&namespace);
        ctr.args(["run", "--detach"]).arg(format!("--log-uri=file://{}", log.display()));
        ctr.arg(format!("--cgroup=/{}", cgroup.name().display())).args(self.flags);
        output_of(ctr.args([&image, &id]).arg(program).args(arguments))?;
        Ok(Container { containerd, id, namespace, cgroup, log })
    }
}

/// A container that has been started. It runs until it exits, is removed or its node is dropped.
#[derive(Debug)]
pub struct Container<'a> {
    containerd: &'a Containerd,
    id: String,
    namespace: String,
    cgroup: Cgroup,
    log: PathBuf,
}

impl Container<'_> {
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Its cgroup, which stays after its processes exit and until it is removed.
    pub fn cgroup(&self) -> &Cgroup {
        &self.cgroup
    }

    /// The CPU time that its cgroup has accounted.
    pub fn cpu_time(&self) -> Result<Duration> {
        self.cgroup.cpu_time()
    }

    /// What it has printed.
    pub fn output(&self) -> Result<String> {
        Ok(fs::read_to_string(&self.log)?)
    }

    /// A command that runs a program of its image in it, as `kubectl exec` does.
    pub fn exec(&self, program: impl AsRef<OsStr>) -> Command {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let exec_id = format!("--exec-id=exec-{}", NEXT.fetch_add(1, Ordering::Relaxed));
        let mut ctr = self.containerd.ctr(&self.namespace);
        ctr.args(["tasks", "exec", &exec_id, &self.id]).arg(program);
        ctr
    }

    /// Waits for all of its processes to exit.
    pub fn wait(&self) -> Result<()> {
        wait_until(&format!("the container {} to exit", self.id), || self.cgroup.is_empty())
    }

    /// Kills it if it runs, and deletes it.
    pub fn remove(self) -> Result<()> {
        let ctr = || self.containerd.ctr(&self.namespace);
        output_of(ctr().args(["tasks", "delete", "--force", &self.id]))?;
        output_of(ctr().args(["containers", "delete", &self.id])).map(drop)
    }
}
