//! The containers and host units known so far, and the targets that they make.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::cgroup::{self, Hierarchy};
use super::containerd::{Containerd, Task};
use super::labels::{Record, series_labels};
use super::layout::{Layout, classify};
use super::{Error, host};
use crate::target::{CgroupId, Target, Targets};

#[derive(Debug, Default)]
pub(super) struct Metrics {
    pub(super) connected: Gauge,
    pub(super) reconnects: Counter,
    unknown_layout: Counter,
    shared_cgroup: Counter,
    missed: Counter,
}

impl Metrics {
    pub(super) fn register(&self, registry: &mut Registry) {
        let connected = self.connected.clone();
        registry.register("connected", "1 while containerd's events are followed", connected);
        for (name, help, counter) in [
            ("reconnects", "Times that containerd was found again", &self.reconnects),
            ("unknown_layout", "Containers in a cgroup not named after them", &self.unknown_layout),
            ("shared_cgroup", "Containers left out for having no own cgroup", &self.shared_cgroup),
            ("missed", "Containers gone before their cgroup was found", &self.missed),
        ] {
            registry.register(name, help, counter.clone());
        }
    }
}

#[derive(Debug)]
struct Container {
    /// Kept for a pod's sandbox, whose labels the pod's containers take.
    sandbox: Option<Record>,
    target: Option<(CgroupId, Arc<Target>)>,
}

#[derive(Debug)]
pub(super) struct Inventory {
    hierarchy: Hierarchy,
    /// By task, so that a late event about a restarted container cannot touch its new run.
    containers: BTreeMap<Task, Container>,
    /// `None` unless the host is profiled.
    host: Option<Targets>,
    pub(super) metrics: Metrics,
}

impl Inventory {
    pub(super) fn new(hierarchy: Hierarchy, host: bool) -> Self {
        let (containers, metrics) = Default::default();
        Self { hierarchy, containers, host: host.then(Targets::new), metrics }
    }

    pub(super) fn targets(&self) -> Targets {
        let mut targets = self.host.clone().unwrap_or_default();
        targets.extend(self.containers.values().filter_map(|container| container.target.clone()));
        targets
    }

    pub(super) fn has_host(&self) -> bool {
        self.host.is_some()
    }

    pub(super) fn scan_host(&mut self) {
        if let Some(host) = &mut self.host {
            let known = self.containers.values().filter_map(|container| container.target.as_ref());
            let known: BTreeSet<_> = known.map(|(id, _)| *id).collect();
            *host = host::scan(&self.hierarchy.mount, |id| known.contains(&id));
        }
    }

    /// Brings the containers in line with a full listing. Those already known keep their labels.
    pub(super) async fn sync(&mut self, containerd: &Containerd) -> Result<(), Error> {
        let tasks: BTreeSet<_> = containerd.tasks().await?.into_iter().collect();
        // A listing also leaves out a task whose shim is slow to answer, so ask the kernel too.
        self.containers.retain(|task, container| {
            let alive = |(id, target): &(CgroupId, Arc<Target>)| {
                cgroup::id_of(&target.directory) == Some(*id) && cgroup::path_of(task.pid).is_some()
            };
            tasks.contains(task) || container.target.as_ref().is_some_and(alive)
        });
        let mut new = Vec::new();
        for task in tasks.into_iter().filter(|task| !self.containers.contains_key(task)) {
            new.extend(containerd.record(&task).await?.map(|record| (task, record)));
        }
        new.sort_by_key(|(_, record)| !record.is_sandbox());
        for (task, record) in new {
            self.insert(task, record);
        }
        Ok(())
    }

    pub(super) async fn add(&mut self, containerd: &Containerd, task: Task) -> Result<(), Error> {
        if !self.containers.contains_key(&task) {
            match containerd.record(&task).await? {
                Some(record) => self.insert(task, record),
                None => _ = self.metrics.missed.inc(),
            }
        }
        Ok(())
    }

    pub(super) fn remove(&mut self, task: &Task) {
        self.containers.remove(task);
    }

    fn insert(&mut self, task: Task, record: Record) {
        let container_id = Some(task.container_id.clone());
        let container = if record.is_sandbox() {
            let cgroup = self.has_host().then(|| self.locate(&task)).flatten();
            let target =
                cgroup.map(|(id, directory)| (id, host::excluded(directory, container_id)));
            Container { sandbox: Some(record), target }
        } else {
            let labels = series_labels(&record, self.sandbox_of(&record));
            let target = self.locate(&task).map(|(id, directory)| {
                (id, Arc::new(Target { directory, labels, container_id, excluded: false }))
            });
            Container { sandbox: None, target }
        };
        // A scan may have taken the container's systemd scope for a unit of the host.
        if let (Some(host), Some((id, _))) = (&mut self.host, &container.target) {
            host.remove(id);
        }
        self.containers.insert(task, container);
    }

    fn sandbox_of(&self, container: &Record) -> Option<&Record> {
        let uid = container.pod_uid()?;
        let mut sandboxes = self.containers.values().filter_map(|other| other.sandbox.as_ref());
        sandboxes.find(|sandbox| sandbox.pod_uid() == Some(uid))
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

fn parent_of(pid: u32) -> Option<u32> {
    let process = procfs::process::Process::new(pid.try_into().ok()?).ok()?;
    process.stat().ok()?.ppid.try_into().ok()
}
