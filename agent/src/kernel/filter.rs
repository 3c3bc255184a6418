//! Keeps the kernel's filter equal to the targets, and reads what each one used and lost.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use pilotlight_agent_ebpf::maps::{MAX_TARGETS, TargetKey, TargetState};

use super::programs::TargetMap;
use super::syscalls::Plain;
use crate::metrics::Metrics;
use crate::stack::{MAX_WAIT, Usage};
use crate::target::{CgroupId, Target, Targets};
use crate::usage::{Cgroups, CpuClock, ThrottlingMeter};

/// A target's labels are kept this long after it has gone, for samples that still wait for a table.
const LINGER: Duration = MAX_WAIT.saturating_mul(2);

#[derive(Debug)]
struct Watched {
    target: Arc<Target>,
    clock: Option<CpuClock>,
    used_nanos: Option<u64>,
    throttling: Option<ThrottlingMeter>,
    /// The kernel's counters, when they were last read.
    state: TargetState,
    unreported_ring_full: u64,
    gone_at: Option<Instant>,
}

/// One stream's entries in `TARGETS`. Dropping it removes them.
pub(crate) struct Filter {
    stream: u32,
    map: TargetMap,
    watched: BTreeMap<CgroupId, Watched>,
    /// Set if the targets' throttling is measured too.
    cgroups: Option<Cgroups>,
    taken_at: Instant,
    metrics: Metrics,
}

impl Filter {
    pub(crate) fn new(
        stream: u32,
        map: TargetMap,
        cgroups: Option<Cgroups>,
        metrics: Metrics,
    ) -> Self {
        Self { stream, map, watched: BTreeMap::new(), cgroups, taken_at: Instant::now(), metrics }
    }

    /// Makes the kernel's filter equal to `targets`, and says whether any target has gone.
    pub(crate) fn set(&mut self, targets: &Targets) -> bool {
        let mut has_lost_any = false;
        for (&cgroup, watched) in &mut self.watched {
            if watched.gone_at.is_none() && !targets.contains_key(&cgroup) {
                let key = target_key(self.stream, cgroup);
                watched.read_counters(&self.map, &key, &self.metrics);
                watched.gone_at = Some(Instant::now());
                watched.clock = None;
                has_lost_any = true;
                // It can only fail for a target that was never let in.
                let _ = self.map.remove(&key);
            }
        }
        for (&cgroup, target) in targets {
            let key = target_key(self.stream, cgroup);
            if let Some(watched) =
                self.watched.get_mut(&cgroup).filter(|watched| watched.gone_at.is_none())
            {
                if watched.target.excluded != target.excluded {
                    watched.read_counters(&self.map, &key, &self.metrics);
                    watched.state.excluded = target.excluded.into();
                    let _ = self.map.insert(key, Plain(watched.state), 0);
                }
                watched.target = Arc::clone(target);
                continue;
            }
            let state = TargetState { excluded: target.excluded.into(), ..TargetState::default() };
            if self.map.insert(key, Plain(state), 0).is_err() {
                if self.metrics.targets_refused.inc() == 0 {
                    tracing::warn!("some cgroups are not profiled: the limit is {MAX_TARGETS}");
                }
                continue;
            }
            let target = Arc::clone(target);
            let clock = CpuClock::open(&target.directory);
            let used_nanos = clock.as_ref().and_then(CpuClock::used_nanos);
            // One that had gone may have lost samples that are yet to be reported.
            let unreported_ring_full =
                self.watched.get(&cgroup).map_or(0, |gone| gone.unreported_ring_full);
            let meter = |cgroups| ThrottlingMeter::start(cgroups, &target.directory);
            let throttling = self.cgroups.as_ref().map(meter);
            let watched = Watched {
                target,
                clock,
                used_nanos,
                throttling,
                state,
                unreported_ring_full,
                gone_at: None,
            };
            self.watched.insert(cgroup, watched);
        }
        has_lost_any
    }

    pub(crate) fn directory(&self, cgroup: CgroupId) -> Option<&Path> {
        self.watched.get(&cgroup).map(|watched| watched.target.directory.as_path())
    }

    /// Whether no process is left in a target.
    pub(crate) fn has_ended(&self, cgroup: CgroupId) -> bool {
        self.watched.get(&cgroup).is_none_or(|watched| !watched.target.is_populated())
    }

    /// Each target's usage since the last call.
    pub(crate) fn take_usage(&mut self) -> BTreeMap<CgroupId, Usage> {
        self.watched.retain(|_, watched| watched.gone_at.is_none_or(|at| at.elapsed() < LINGER));
        let length = std::mem::replace(&mut self.taken_at, Instant::now()).elapsed();
        let mut usage = BTreeMap::new();
        for (&cgroup, watched) in &mut self.watched {
            let before = watched.used_nanos.take();
            if watched.gone_at.is_none() {
                watched.read_counters(&self.map, &target_key(self.stream, cgroup), &self.metrics);
                watched.used_nanos = watched.clock.as_ref().and_then(CpuClock::used_nanos);
            }
            let accounted_nanos = before.zip(watched.used_nanos).map(|(a, b)| b.saturating_sub(a));
            let ring_full = std::mem::take(&mut watched.unreported_ring_full);
            let target = Arc::clone(&watched.target);
            let has_run = accounted_nanos.is_some_and(|nanos| nanos > 0);
            let meter = watched.throttling.as_mut().filter(|_| has_run);
            let counters = meter.map(|meter| meter.take(length)).unwrap_or_default();
            usage.insert(cgroup, Usage { target, accounted_nanos, ring_full, counters });
        }
        subtract_nested(&mut usage);
        usage
    }
}

impl Drop for Filter {
    fn drop(&mut self) {
        self.set(&Targets::new());
    }
}

impl Watched {
    fn read_counters(&mut self, map: &TargetMap, key: &Plain<TargetKey>, metrics: &Metrics) {
        if let Ok(Plain(state)) = map.get(key, 0) {
            self.unreported_ring_full += state.ring_full.saturating_sub(self.state.ring_full);
            metrics.counts_full.inc_by(state.counts_full.saturating_sub(self.state.counts_full));
            self.state = state;
        }
    }
}

pub(super) fn target_key(stream: u32, cgroup: CgroupId) -> Plain<TargetKey> {
    Plain(TargetKey { stream: stream.into(), cgroup: cgroup.0 })
}

/// Takes each target's time out of the nearest target above it, as the kernel does with samples.
fn subtract_nested(usage: &mut BTreeMap<CgroupId, Usage>) {
    let by_directory: foldhash::HashMap<&Path, CgroupId> =
        usage.iter().map(|(&cgroup, usage)| (usage.target.directory.as_path(), cgroup)).collect();
    let nested: Vec<(CgroupId, u64)> = usage
        .values()
        .filter_map(|inner| {
            let mut above = inner.target.directory.ancestors().skip(1);
            Some((*above.find_map(|path| by_directory.get(path))?, inner.accounted_nanos?))
        })
        .collect();
    for (outer, nanos) in nested {
        if let Some(total) = usage.get_mut(&outer).and_then(|usage| usage.accounted_nanos.as_mut())
        {
            *total = total.saturating_sub(nanos);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A host's time is what is left after its pods', and a container's is taken out only once.
    #[test]
    fn nested_time_counts_in_the_deepest_target() {
        let usage = |directory: &str, nanos| {
            let (directory, labels) = (directory.into(), BTreeMap::new());
            let target =
                Arc::new(Target { directory, labels, container_id: None, excluded: false });
            Usage { target, accounted_nanos: Some(nanos), ring_full: 0, counters: BTreeMap::new() }
        };
        let mut all = BTreeMap::from([
            (CgroupId(1), usage("/cg", 100)),
            (CgroupId(2), usage("/cg/kubepods", 70)),
            (CgroupId(3), usage("/cg/kubepods/pod/web", 60)),
        ]);
        subtract_nested(&mut all);
        let left: Vec<_> = all.values().map(|usage| usage.accounted_nanos.unwrap()).collect();
        assert_eq!(left, [30, 10, 60]);
    }
}
