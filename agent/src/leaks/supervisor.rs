//! A capture's own thread: it gives each process a watch, as processes come and go.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use pilotlight_agent_ebpf::allocations::{MAX_PROBED, V8_SLOT};
use pilotlight_agent_ebpf::maps::TargetKey;
use pilotlight_agent_ebpf::runtimes::Unwinder;
use tokio_util::sync::CancellationToken;

use super::process::{Files, Process, members};
use super::report::{Finding, Findings};
use super::watch::Watch;
use super::{Error, inspector};
use crate::binary::allocator::Runtime;
use crate::kernel::{Probes, SharedMaps};
use crate::sampler::ProcessTree;
use crate::sys;

const SCAN_GAP: Duration = Duration::from_millis(100);
/// A process that has just started may not have loaded its libraries.
const MAX_LOOKS: u32 = 5;
/// A process that ends holds nothing, unless the capture ends with it, within this time.
const LAST_MOMENTS: Duration = Duration::from_secs(2);

pub(super) struct Job {
    pub(super) maps: Arc<SharedMaps>,
    pub(super) target: TargetKey,
    pub(super) directory: PathBuf,
    pub(super) tree: Option<ProcessTree>,
    /// A share of each process's CPU time.
    pub(super) budget: f64,
    pub(super) stop: CancellationToken,
}

type Running<'scope> = (u32, ScopedJoinHandle<'scope, Result<Finding, Error>>);

struct Supervisor<'scope, 'env> {
    job: &'env Job,
    probes: &'env Probes,
    scope: &'scope Scope<'scope, 'env>,
    files: Files,
    /// By slot.
    running: BTreeMap<u8, Running<'scope>>,
    /// How often each process that is not watched has been looked at.
    looks: BTreeMap<u32, u32>,
    ended: Vec<(Instant, Finding)>,
    /// Those that were left out for want of a slot, at the last look.
    skipped: usize,
    has_inspected: bool,
    /// What to say if there is no finding.
    error: Error,
}

impl Job {
    /// Calls `begun` once the processes that there are now have their watches.
    pub(super) fn run(&self, begun: impl FnOnce()) -> Result<Findings, Error> {
        if kernel_version() < [6, 6, 0] {
            return Err(Error::OldKernel(kernel_release()));
        }
        let probes = &Probes::load(&self.maps)?;
        thread::scope(|scope| {
            let mut supervisor = Supervisor {
                job: self,
                probes,
                scope,
                files: Files::new(),
                running: BTreeMap::new(),
                looks: BTreeMap::new(),
                ended: Vec::new(),
                skipped: 0,
                has_inspected: false,
                error: Error::NoProcess,
            };
            supervisor.scan(0);
            // A tree may be yet to start its programs.
            let may_come = self.tree.is_some_and(|tree| !tree.with_root);
            if !supervisor.running.is_empty() || may_come {
                begun();
                while !self.stop.is_cancelled() {
                    thread::sleep(SCAN_GAP);
                    supervisor.scan(1);
                }
            }
            supervisor.finish()
        })
    }
}

impl Supervisor<'_, '_> {
    /// Starts a watch for each process that has been there for `min_looks` looks. Most are gone by then.
    fn scan(&mut self, min_looks: u32) {
        self.collect(|running| running.1.is_finished());
        if self.job.stop.is_cancelled() {
            return;
        }
        let mut pids = members(self.job.tree, &self.job.directory);
        pids.retain(|&pid| self.running.values().all(|running| running.0 != pid));
        let before = std::mem::take(&mut self.looks);
        self.skipped = 0;
        for pid in pids {
            let looks = before.get(&pid).copied().unwrap_or(0);
            let Some(slot) = (0..MAX_PROBED).find(|slot| !self.running.contains_key(slot)) else {
                self.skipped += 1;
                continue;
            };
            self.looks.insert(pid, looks + 1);
            if (min_looks..MAX_LOOKS).contains(&looks)
                && let Some(process) = Process::open(pid, &mut self.files)
                && let Err(error) = self.watch(slot, process)
            {
                self.error = error;
            }
        }
    }

    fn watch(&mut self, slot: u8, process: Process) -> Result<(), Error> {
        match process.runtime {
            Some(Runtime::Go) if process.allocators.is_empty() => return Err(Error::Go),
            _ if process.allocators.is_empty() => return Err(Error::NoAllocator),
            Some(Runtime::Python { .. }) => self.probes.load_unwinder(Unwinder::Python)?,
            Some(Runtime::Node { .. }) => self.probes.load_unwinder(Unwinder::V8)?,
            Some(Runtime::HotSpot) => self.probes.load_unwinder(Unwinder::HotSpot)?,
            Some(Runtime::Go) | None => {}
        }
        let is_filtered = process.proc.status().is_ok_and(|status| status.seccomp != Some(0));
        if is_filtered && return_probes_trip_seccomp(kernel_version()) {
            return Err(Error::Seccomp(kernel_release()));
        }
        let Self { job, probes, .. } = *self;
        // All of a pod's would want the same port.
        let inspects = process.is_node() && !std::mem::replace(&mut self.has_inspected, true);
        // V8's sampling takes the other half.
        let budget = if inspects { job.budget / 2.0 } else { job.budget };
        probes.reset(slot, job.target);
        if inspects {
            probes.reset(V8_SLOT, job.target);
        }
        let pid = process.pid;
        let work = move || {
            let probe = || Watch::new(probes, slot, &process, budget, &job.stop).run();
            let inspect =
                || inspector::sample(probes, &process, job.tree.is_none(), budget, &job.stop);
            thread::scope(|scope| {
                let heap = inspects.then(|| scope.spawn(inspect));
                let watched = probe()?;
                let heap = heap.and_then(|heap| heap.join().ok());
                Ok(Finding::new(&process, watched, heap))
            })
        };
        let thread = thread::Builder::new().name("leaks".into()).spawn_scoped(self.scope, work);
        self.running.insert(slot, (pid, thread.map_err(sys::Error::system("start a thread"))?));
        self.looks.remove(&pid);
        Ok(())
    }

    /// Takes the findings of some watches, and waits for those that have not ended.
    fn collect(&mut self, is_due: impl Fn(&Running<'_>) -> bool) {
        for (_, (pid, thread)) in self.running.extract_if(.., |_, running| is_due(running)) {
            match thread.join().unwrap_or_else(|_| Err(sys::Error::Stopped.into())) {
                Ok(finding) => self.ended.push((Instant::now(), finding)),
                Err(error) => {
                    self.error = error;
                    self.looks.insert(pid, MAX_LOOKS);
                }
            }
        }
        let last = self.ended.last().map(|ended| ended.0);
        self.ended.retain(|(at, finding)| !finding.has_exited || last < Some(*at + LAST_MOMENTS));
    }

    fn finish(mut self) -> Result<Findings, Error> {
        self.collect(|_| true);
        let mut all = Vec::from_iter(self.ended.into_iter().map(|ended| ended.1));
        if all.iter().any(|finding| !finding.has_exited) {
            all.retain(|finding| !finding.has_exited);
        }
        if all.is_empty() {
            Err(self.error)
        } else {
            Ok(Findings::new(self.job.target, all, self.skipped))
        }
    }
}

fn kernel_release() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

fn kernel_version() -> [u16; 3] {
    let version = procfs::KernelVersion::current();
    version.map_or([0; 3], |it| [it.major.into(), it.minor.into(), it.patch])
}

/// From 6.11, x86-64 returns from a probe by a system call, which filters refused until it was exempt.
fn return_probes_trip_seccomp(version: [u16; 3]) -> bool {
    let faulty = [[6, 11, 0]..[6, 12, 14], [6, 13, 0]..[6, 13, 3]];
    cfg!(target_arch = "x86_64") && faulty.iter().any(|range| range.contains(&version))
}
