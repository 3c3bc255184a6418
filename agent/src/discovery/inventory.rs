//! The containers and host units known so far, and the targets that they make.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pilotlight_profile::origin::{REPOSITORY, REVISION};
use tokio::time::Instant;

use super::cgroup::{self, Hierarchy};
use super::go_builds;
use super::layout::{Layout, classify};
use super::metrics::Metrics;
use super::session::Update;
use super::sources::{Record, Task};
use super::subject::Subject;
use super::{Config, Listed, Listing, Pod, Pods, Runtime, host};
use crate::target::{CgroupId, Target, Targets};

#[derive(Debug)]
struct Container {
    /// The session that has listed it.
    session: usize,
    is_sandbox: bool,
    pod_uid: Option<String>,
    /// The latest that is known of its pod, which outlasts the pod's deletion from the API server.
    pod: Arc<Pod>,
    cgroup: Option<(CgroupId, PathBuf)>,
    /// `None` for a sandbox, and for a container with no cgroup.
    subject: Option<Subject>,
    /// Its pod's sandbox, if it runs inside that one's processes, as under gVisor and Kata.
    runs_in: Option<String>,
}

/// All that discovery knows of the node, from which it makes the targets and the listing.
#[derive(Debug)]
pub(super) struct Inventory {
    config: Config,
    hierarchy: Hierarchy,
    /// By task, so that a late event about a restarted container cannot touch its new run.
    containers: BTreeMap<Task, Container>,
    pods: Pods,
    /// Set until the API server has listed the pods, if it is to.
    pub(super) awaits_pods: bool,
    /// The runtime of each session that has listed its containers.
    runtimes: BTreeMap<usize, Runtime>,
    /// `None` unless the host is profiled.
    host: Option<Targets>,
    pub(super) metrics: Metrics,
}

impl Inventory {
    pub(super) fn new(config: Config, hierarchy: Hierarchy) -> Self {
        let (containers, pods, runtimes, metrics) = Default::default();
        let host = config.host.then(Targets::new);
        Self { config, hierarchy, containers, pods, awaits_pods: false, runtimes, host, metrics }
    }

    pub(super) fn targets(&self) -> Targets {
        let mut targets = self.host.clone().unwrap_or_default();
        let mut left_out = 0;
        for (task, container) in &self.containers {
            let Some((id, directory)) = &container.cgroup else { continue };
            let Some(Subject { target, .. }) = &container.subject else {
                let sandbox = host::excluded(directory.clone(), Some(task.container_id.clone()));
                targets.entry(*id).or_insert(sandbox);
                continue;
            };
            let target = match &container.runs_in {
                Some(sandbox_id) => Arc::new(whole_pod(target, sandbox_id)),
                None => Arc::clone(target),
            };
            left_out += i64::from(target.excluded);
            targets.insert(*id, target);
        }
        let subjects = self.containers.values().filter(|known| known.subject.is_some()).count();
        self.metrics.profiled_containers.set(subjects as i64 - left_out);
        self.metrics.left_out_containers.set(left_out);
        targets
    }

    pub(super) fn listing(&self) -> Listing {
        let listed = |container: &Container| {
            let Subject { target, exclusion, .. } = container.subject.as_ref()?;
            Some(Listed {
                cgroup: container.cgroup.as_ref()?.0,
                target: Arc::clone(target),
                pod: Arc::clone(&container.pod),
                exclusion: *exclusion,
                is_static: container.pod_uid.as_deref().is_some_and(is_static_uid),
                runtime_reports_kills: self.runtimes.get(&container.session)?.reports_kills(),
            })
        };
        self.containers.values().filter_map(listed).collect()
    }

    /// Takes the API server's word on the pods that it lists.
    pub(super) fn set_pods(&mut self, pods: Pods) {
        for container in self.containers.values_mut() {
            let listed = container.pod_uid.as_ref().and_then(|uid| pods.get(uid)).cloned();
            // The API server has nothing to add about a pod that it does not have.
            let settled = || Arc::new(Pod { is_unconfirmed: false, ..Pod::clone(&container.pod) });
            let pod = listed.or_else(|| container.pod.is_unconfirmed.then(settled));
            if let Some(pod) = pod.filter(|pod| *pod != container.pod) {
                container.subject.iter_mut().for_each(|subject| subject.update(&pod, &self.config));
                container.pod = pod;
            }
        }
        self.pods = pods;
        self.awaits_pods = false;
    }

    /// When the next container's program is to be asked what it was built from.
    pub(super) fn next_look(&self) -> Option<Instant> {
        let due = self.containers.values().filter_map(|known| known.subject.as_ref()?.schedule.due);
        due.min().filter(|_| self.config.reads_go_builds)
    }

    /// The profiled containers for which that time has come, each with its cgroup's directory.
    pub(super) fn take_due_looks(&mut self) -> Vec<(Task, PathBuf)> {
        let now = Instant::now();
        let due = self.containers.iter_mut().filter_map(|(task, container)| {
            let Subject { schedule, target, .. } = container.subject.as_mut()?;
            let is_due = schedule.take(now) && !target.excluded && container.runs_in.is_none();
            is_due.then(|| (task.clone(), target.directory.clone()))
        });
        due.collect()
    }

    pub(super) fn set_go_build(&mut self, (task, build): go_builds::Answer) {
        if let Some(Container { subject: Some(subject), pod, .. }) = self.containers.get_mut(&task)
        {
            subject.origin.go_build = build;
            subject.update(pod, &self.config);
        }
    }

    pub(super) fn has_host(&self) -> bool {
        self.host.is_some()
    }

    pub(super) fn scan_host(&mut self) {
        if let Some(host) = &mut self.host {
            let known = self.containers.values().filter_map(|container| container.cgroup.as_ref());
            let known: BTreeSet<_> = known.map(|(id, _)| *id).collect();
            *host = host::scan(&self.hierarchy.mount, |id| known.contains(&id));
        }
    }

    /// Whether the agent runs in a pod, and yet no runtime has listed one. Then that of the pods is missing.
    pub(super) fn misses_its_own_pod(&self) -> bool {
        self.config.host_root != Path::new("/")
            && self.hierarchy.own().to_string_lossy().contains("kubepods")
            && self.containers.values().all(|container| container.pod_uid.is_none())
    }

    /// Brings a runtime's containers in line with its listing. Those already known keep their labels.
    pub(super) fn sync(&mut self, Update { session, runtime, containers }: Update) {
        // A pod that starts after the first listing has its present annotations in the runtime.
        let is_first = self.runtimes.insert(session, runtime).is_none();
        let has_docker = self.runtimes.values().any(|&runtime| runtime == Runtime::Docker);
        let is_wanted = |task: &Task| !(has_docker && task.is_dockers());
        self.containers.retain(|task, known| {
            is_wanted(task) && (known.session != session || containers.contains_key(task))
        });
        let is_new = |task: &Task| is_wanted(task) && !self.containers.contains_key(task);
        let mut new = Vec::from_iter(containers.into_iter().filter(|(task, _)| is_new(task)));
        new.sort_by_key(|(_, record)| !record.is_sandbox);
        for (task, record) in new {
            self.insert(session, task, &record, is_first && self.awaits_pods);
        }
    }

    /// With `is_doubted`, a pod that is not among `pods` may have changed since it started.
    fn insert(&mut self, session: usize, task: Task, record: &Record, is_doubted: bool) {
        let pod_uid = record.pod_uid().map(str::to_owned);
        let listed = pod_uid.as_ref().and_then(|uid| self.pods.get(uid)).cloned();
        // A static pod cannot be annotated once it runs.
        let is_unconfirmed =
            is_doubted && pod_uid.as_deref().is_some_and(|uid| !is_static_uid(uid));
        let container = if record.is_sandbox {
            let pod = listed.unwrap_or_else(|| Arc::new(Pod { is_unconfirmed, ..record.to_pod() }));
            let cgroup = (self.has_host() && task.pid != 0).then(|| self.locate(&task)).flatten();
            Container {
                session,
                is_sandbox: true,
                pod_uid,
                pod,
                cgroup,
                subject: None,
                runs_in: None,
            }
        } else {
            let sandbox = pod_uid.as_deref().and_then(|uid| self.sandbox_of(uid));
            let pod = listed.or_else(|| Some(Arc::clone(&sandbox?.1.pod)));
            let pod = pod.unwrap_or_else(|| Arc::new(Pod { is_unconfirmed, ..Pod::default() }));
            let runs_in = sandbox.filter(|(sandbox, _)| share_a_cgroup(sandbox, &task));
            let runs_in = runs_in.map(|(sandbox, _)| sandbox.container_id.clone());
            let cgroup = self.locate(&task);
            let subject = (cgroup.as_ref())
                .map(|(_, directory)| Subject::new(directory.clone(), record, &pod, &self.config));
            Container { session, is_sandbox: false, pod_uid, pod, cgroup, subject, runs_in }
        };
        // A scan may have taken the container's systemd scope for a unit of the host.
        if let (Some(host), Some((id, _))) = (&mut self.host, &container.cgroup) {
            host.remove(id);
        }
        self.containers.insert(task, container);
    }

    fn sandbox_of(&self, uid: &str) -> Option<(&Task, &Container)> {
        let mut sandboxes = self.containers.iter().filter(|(_, container)| container.is_sandbox);
        sandboxes.find(|(_, sandbox)| sandbox.pod_uid.as_deref() == Some(uid))
    }

    /// The cgroup that holds all of a container and nothing else.
    fn locate(&self, task: &Task) -> Option<(CgroupId, PathBuf)> {
        let directory_of = |pid: u32| self.hierarchy.resolve(&cgroup::path_of(pid)?);
        let Some(process) = directory_of(task.pid) else {
            self.metrics.missed.inc();
            return None;
        };
        let shim = parent_of(task.pid).and_then(directory_of);
        let directory = match classify(&process, &task.container_id, shim.as_deref()) {
            Layout::Known(directory) => directory,
            Layout::Unknown(directory) => {
                self.metrics.unknown_layout.inc();
                directory
            }
            Layout::Shared => {
                if self.metrics.shared_cgroup.inc() == 0 {
                    tracing::warn!(
                        container = task.container_id,
                        "a container has no cgroup v2 of its own, so it and others like it are \
                         not profiled (give it a cgroup path; on a hybrid host, use runc 1.1 or \
                         later, or boot with systemd.unified_cgroup_hierarchy=1)"
                    );
                }
                return None;
            }
        };
        let directory = self.hierarchy.mount.join(directory);
        let id = cgroup::id_of(&directory);
        if id.is_none() {
            self.metrics.missed.inc();
        }
        Some((id?, directory))
    }
}

fn share_a_cgroup(first: &Task, second: &Task) -> bool {
    cgroup::path_of(first.pid).is_some_and(|path| Some(path) == cgroup::path_of(second.pid))
}

/// The target of a pod whose containers the kernel cannot tell apart, from that of any of them.
fn whole_pod(container: &Target, sandbox_id: &str) -> Target {
    let mut target = Target { container_id: Some(sandbox_id.into()), ..container.clone() };
    for name in ["container", "image", "image_digest", REPOSITORY, REVISION] {
        target.labels.remove(name);
    }
    target
}

/// The kubelet hashes a static pod's manifest for its UID, and the API server gives every other
/// pod one with dashes. Unlike a label or an annotation, neither is the choice of the pod's author.
fn is_static_uid(uid: &str) -> bool {
    uid.len() == 32 && uid.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn parent_of(pid: u32) -> Option<u32> {
    let process = procfs::process::Process::new(pid.try_into().ok()?).ok()?;
    process.stat().ok()?.ppid.try_into().ok()
}
