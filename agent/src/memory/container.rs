//! One container's memory: its processes' pages, scaled to what its cgroup is charged for.

use std::mem::{replace, take};
use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;
use pilotlight_agent_ebpf::maps::ProcessKey;
use pilotlight_agent_ebpf::pages::Victim;
use pilotlight_profile::table::IndexSet;
use pilotlight_profile::{
    Block, Completeness, ContainerCounters, Labels, ProfileType, Sample, SampleLabels, Series,
    Slice, StackCopier, StackId, Stacks,
};

use super::heaps::Heaps;
use super::kinds;
use super::pages::{Estimate, Origin, Pages};
use crate::stack::FaultStack;
use crate::target::{CgroupId, Target};
use crate::usage::{self, Cgroups, Memory};

const RESIDENT: &str = "resident";
/// Old pages are looked at again once so small a part of the anonymous memory may have been freed,
const FREED_PART: f64 = 0.02;
/// and otherwise in one reading of so many.
const READINGS_BETWEEN_CHECKS: u32 = 10;
/// A container is read out of turn once it has grown by its limit divided by this.
const GROWN_PARTS: u64 = 20;
const MAX_PROCESSES: usize = 16_384;

/// What is known of one container's memory, kept from one interval to the next.
#[derive(Debug)]
pub(super) struct Container {
    cgroup: CgroupId,
    pub(super) target: Arc<Target>,
    pub(super) heaps: Heaps,
    processes: HashMap<ProcessKey, Pages>,
    stacks: Stacks,
    origins: IndexSet<(StackId, SampleLabels)>,
    /// How many origins there were when the unused ones were last dropped.
    kept_origins: usize,
    /// The cgroup's figures at the last reading.
    memory: Option<Memory>,
    /// The anonymous bytes then, less those of the followed pages.
    unexplained_bytes: f64,
    /// The most of those that can be from before the agent. `None` until it is known.
    older_bytes: Option<u64>,
    readings: u32,
    /// How many of its cgroup's OOM kills have been dealt with.
    known_kills: u64,
    /// Those of them whose victims the next interval will name.
    awaited_kills: u64,
    has_gone: bool,
    /// Where its next slice begins.
    since: Timestamp,
}

/// What was in a container's memory when the kernel chose one of its processes to kill.
#[derive(Debug)]
pub(crate) struct BeforeKill {
    pub(crate) cgroup: CgroupId,
    /// By the monotonic clock.
    pub(crate) time_nanos: u64,
    pub(crate) resident: Block,
    /// The victim's last stack at a page fault.
    pub(crate) last_fault: Option<Block>,
}

impl Container {
    pub(super) fn new(
        cgroup: CgroupId,
        target: Arc<Target>,
        since: Timestamp,
        is_older: bool,
    ) -> Self {
        Self {
            cgroup,
            target,
            heaps: Heaps::default(),
            processes: HashMap::default(),
            stacks: Stacks::default(),
            origins: IndexSet::default(),
            kept_origins: 0,
            memory: None,
            unexplained_bytes: 0.0,
            older_bytes: (!is_older).then_some(0),
            readings: 0,
            known_kills: 0,
            awaited_kills: 0,
            has_gone: false,
            since,
        }
    }

    pub(super) fn is_new(&self) -> bool {
        self.readings == 0
    }

    /// Whether it has grown by a part of its limit since the last reading. What has no page faults,
    /// such as a tmpfs, is known at a kill only from such a reading.
    pub(super) fn has_grown(&self, cgroups: &Cgroups) -> bool {
        let Some(memory @ Memory { limit: Some(limit), .. }) = self.memory else { return false };
        let threshold = memory.working_set() + memory.reclaimable + limit / GROWN_PARTS;
        cgroups.charged_bytes(&self.target.directory).is_some_and(|bytes| bytes > threshold)
    }

    pub(super) fn touch(&mut self, process: ProcessKey, touched: HashMap<u64, u64>) {
        if self.processes.len() < MAX_PROCESSES || self.processes.contains_key(&process) {
            let pages = self.processes.entry(process).or_default();
            touched.into_iter().for_each(|(page, nanos)| pages.touch(page, nanos));
        }
    }

    pub(super) fn add_stack(&mut self, stack: &FaultStack, copier: &mut StackCopier<'_>) {
        let Some(pages) = self.processes.get_mut(&stack.process) else { return };
        pages.add_stack(stack.fault, stack.thinning, || {
            let origin =
                (copier.copy(stack.stack, &mut self.stacks), kinds::anonymous(&stack.labels));
            self.origins.insert_full(origin).0 as Origin
        });
    }

    pub(super) fn forget_pages(&mut self) {
        self.processes.clear();
        self.memory = None;
    }

    /// Drops the processes that have ended. `ends` are PIDs with times, in order. If one of the
    /// `victims` was here, gives the state just before it was killed.
    pub(super) fn end_processes(
        &mut self,
        ends: &[(u32, u64)],
        victims: &[Victim],
        now: Timestamp,
    ) -> Option<BeforeKill> {
        // A PID may have had other processes and programs before.
        let end_after = |pid: u32, nanos: u64| {
            let next = ends.get(ends.partition_point(|&end| end < (pid, nanos)));
            next.filter(|end| end.0 == pid).map(|end| end.1)
        };
        let lives_at = |process: &ProcessKey, pages: &Pages, nanos: u64| {
            end_after(process.pid, pages.last_touch_nanos).is_none_or(|end| end >= nanos)
        };
        let is_here = |victim: &&Victim| {
            let is_its = |(key, pages): (&ProcessKey, &Pages)| {
                u64::from(key.pid) == victim.pid
                    && key.start_nanos <= victim.time_nanos
                    && lives_at(key, pages, victim.time_nanos)
            };
            victim.cgroup == self.cgroup.0 || self.processes.iter().any(is_its)
        };
        let victims = Vec::from_iter(victims.iter().filter(is_here));
        // A reading that was undone for a kill has counted it already.
        self.known_kills += (victims.len() as u64).saturating_sub(take(&mut self.awaited_kills));
        let kill = victims.first().map(|victim| {
            self.processes.retain(|key, pages| lives_at(key, pages, victim.time_nanos));
            self.before_kill(victim.pid as u32, victim.time_nanos, now)
        });
        self.processes.retain(|key, pages| lives_at(key, pages, u64::MAX));
        let last_touch = |key: &ProcessKey| self.processes.get(key).map(|it| it.last_touch_nanos);
        self.heaps
            .retain(|key| end_after(key.pid, last_touch(key).unwrap_or(key.start_nanos)).is_none());
        kill
    }

    /// The victim's pages can no longer be checked, so all that it has touched since the last
    /// reading counts, as far as the limit has room for it.
    fn before_kill(&mut self, victim_pid: u32, nanos: u64, now: Timestamp) -> BeforeKill {
        let mut memory = self.memory.unwrap_or_default();
        let later = self.processes.extract_if(|key, _| key.start_nanos > nanos);
        let later = Vec::from_iter(later);
        memory.anonymous = (self.followed_bytes() + self.unexplained_bytes.max(0.0)) as u64;
        if let Some(limit) = memory.limit {
            let mut room = limit.saturating_sub(memory.shared + memory.sockets + memory.kernel);
            // The kernel takes the page cache back before it kills.
            for bytes in [&mut memory.anonymous, &mut memory.cache, &mut memory.reclaimable] {
                *bytes = room.min(*bytes);
                room -= *bytes;
            }
        }
        let mut resident = Block::default();
        let (samples, completeness) = self.resident(&memory, &mut resident.stacks);
        self.processes.extend(later);
        let mut slice = slice(RESIDENT, Labels::new(), [now; 2], samples, completeness);
        slice.counters.insert("victim_pid".into(), victim_pid.into());
        slice.counters.extend(memory.limit.map(|limit| ("memory_limit_bytes".into(), limit)));
        resident.slices.push(slice);
        let last = self
            .processes
            .iter()
            .filter(|(key, _)| key.pid == victim_pid && key.start_nanos <= nanos);
        let last = last.filter_map(|(_, pages)| pages.last_stack).max();
        let last_fault = last.map(|(_, origin)| {
            let mut block = Block::default();
            let estimate = Estimate::from([(origin, (1, rustix::param::page_size() as f64))]);
            let samples = self.samples(&estimate, 1.0, &mut block.stacks);
            block.slices.push(self::slice(
                RESIDENT,
                Labels::new(),
                [now; 2],
                samples,
                Completeness::default(),
            ));
            block
        });
        BeforeKill { cgroup: self.cgroup, time_nanos: nanos, resident, last_fault }
    }

    /// Reads its cgroup's figures, and checks its pages. A process can stall this.
    ///
    /// A reading comes a moment after its interval. If a kill has fallen in that moment, the reading
    /// is undone, as the kill's account needs the pages from before it.
    pub(super) fn read(&mut self, cgroups: &Cgroups) {
        let pages = self.processes.clone();
        let figures = (self.memory, self.unexplained_bytes, self.older_bytes, self.readings);
        self.take_reading(cgroups);
        let kills = cgroups.oom_kills(&self.target.directory).unwrap_or(0);
        self.awaited_kills = kills.saturating_sub(replace(&mut self.known_kills, kills));
        let was_read = self.memory.is_some() && self.target.directory.is_absolute();
        self.has_gone = self.memory.is_none() || (was_read && !self.target.directory.is_dir());
        if self.has_gone || self.awaited_kills > 0 {
            let limit = self.memory.map(|now| Memory { limit: now.limit, ..Memory::default() });
            self.processes = pages;
            (self.memory, self.unexplained_bytes, self.older_bytes, self.readings) = figures;
            self.memory = self.memory.or(limit);
        }
        self.drop_unused_origins();
    }

    fn take_reading(&mut self, cgroups: &Cgroups) {
        self.readings += 1;
        self.check(false);
        self.memory = match self.target.directory.is_absolute() {
            true => cgroups.memory(&self.target.directory),
            false => Some(usage::memory_of_processes(self.processes.keys().map(|key| key.pid))),
        };
        let Some(Memory { anonymous, .. }) = self.memory else { return };
        let mut unexplained = anonymous as f64 - self.followed_bytes();
        let may_have_freed = unexplained < self.unexplained_bytes - FREED_PART * anonymous as f64;
        if may_have_freed || self.readings.is_multiple_of(READINGS_BETWEEN_CHECKS) {
            self.check(true);
            unexplained = anonymous as f64 - self.followed_bytes();
            self.unexplained_bytes = unexplained;
        }
        // Only a check lowers it, so that many small frees add up to one.
        self.unexplained_bytes = self.unexplained_bytes.max(unexplained);
        self.older_bytes = self.older_bytes.or((anonymous > 0).then_some(unexplained as u64));
    }

    fn check(&mut self, all: bool) {
        self.processes.retain(|key, pages| pages.check(key.pid, all).is_ok());
    }

    fn followed_bytes(&self) -> f64 {
        self.processes.values().map(|pages| pages.add_to(&mut Estimate::new(), false)).sum()
    }

    fn drop_unused_origins(&mut self) {
        if self.origins.len() <= 2 * self.kept_origins + 64 {
            return;
        }
        let (stacks, origins) = (take(&mut self.stacks), take(&mut self.origins));
        let mut copier = StackCopier::new(&stacks);
        for origin in self.processes.values_mut().flat_map(Pages::origins_mut) {
            let (stack, labels) = &origins[*origin as usize];
            let copy = (copier.copy(*stack, &mut self.stacks), labels.clone());
            *origin = self.origins.insert_full(copy).0 as Origin;
        }
        self.kept_origins = self.origins.len();
    }

    /// Adds its profiles as of the last reading, for the time since the last call.
    pub(super) fn add_slices(&mut self, block: &mut Block, common: &Labels, end: Timestamp) {
        let times = [replace(&mut self.since, end), end];
        let labels: Labels = self.target.labels.clone().into_iter().chain(common.clone()).collect();
        if let Some(memory) = self.memory.filter(|memory| memory.anonymous > 0 && !self.has_gone) {
            let (samples, completeness) = self.resident(&memory, &mut block.stacks);
            let mut labels = labels.clone();
            labels.extend(memory.limit.map(|limit| ("memory_limit".into(), limit.to_string())));
            block.slices.push(slice(RESIDENT, labels, times, samples, completeness));
        }
        for (name, samples, completeness) in self.heaps.profiles(&mut block.stacks) {
            block.slices.push(slice(name, labels.clone(), times, samples, completeness));
        }
    }

    /// Samples that add up to `memory`.
    fn resident(&self, memory: &Memory, into: &mut Stacks) -> (Vec<Sample>, Completeness) {
        let (mut samples, mut rest, mut older) = (Vec::new(), memory.anonymous, 0);
        // Doubtful pages get what room is left by the others, and by those from before the agent.
        for doubtful in [false, true] {
            if doubtful {
                older = rest.min(self.older_bytes.unwrap_or(0));
                rest -= older;
            }
            let mut estimate = Estimate::new();
            let bytes: f64 =
                self.processes.values().map(|it| it.add_to(&mut estimate, doubtful)).sum();
            let fitting = self.samples(&estimate, (rest as f64 / bytes).min(1.0), into);
            rest = rest.saturating_sub(fitting.iter().map(|sample| sample.value as u64).sum());
            samples.extend(fitting);
        }
        let completeness = Completeness {
            samples: samples.iter().map(|it| it.count).sum(),
            ..Completeness::default()
        };
        samples.extend(kinds::without_stacks(memory, [older, rest], into));
        (samples, completeness)
    }

    fn samples(&self, estimate: &Estimate, scale: f64, into: &mut Stacks) -> Vec<Sample> {
        let mut copier = StackCopier::new(&self.stacks);
        let sample = |(&origin, &(count, bytes)): (&Origin, &(u64, f64))| {
            let (stack, labels) = self.origins[origin as usize].clone();
            let value = (bytes * scale) as u128;
            (value > 0).then(|| Sample { stack: copier.copy(stack, into), count, value, labels })
        };
        estimate.iter().filter_map(sample).collect()
    }
}

fn slice(
    type_name: &str,
    labels: Labels,
    [start, end]: [Timestamp; 2],
    samples: Vec<Sample>,
    completeness: Completeness,
) -> Slice {
    let series = Series { profile_type: ProfileType::named(type_name), labels };
    Slice {
        series,
        start,
        end,
        period: 0,
        completeness,
        counters: ContainerCounters::new(),
        samples,
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable as _;
    use pilotlight_agent_ebpf::pages::{RUN_PAGES, stands_for_run};

    use super::*;

    /// A kill between an interval's end and its reading keeps the victim's pages, whether or not
    /// the cgroup is still there.
    #[test]
    fn reading_just_after_a_kill_is_undone() {
        const NO_PROCESS: u32 = u32::MAX;
        let files = [
            ("memory.max", "1000000000"),
            ("memory.current", "4096"),
            ("memory.stat", "anon 0"),
            ("memory.events", "oom 1\noom_kill 1"),
        ];
        for files in [&files[..], &[]] {
            let root = tempfile::tempdir().unwrap();
            for (name, text) in files {
                std::fs::write(root.path().join(name), text).unwrap();
            }
            let target = Arc::new(Target { directory: root.path().into(), ..Target::default() });
            let mut container = Container::new(CgroupId(1), target, Timestamp::MIN, false);
            let pages = (0..).filter(|&page| stands_for_run(page)).take(100);
            let process = ProcessKey { pid: NO_PROCESS, ..ProcessKey::zeroed() };
            container.touch(process, pages.map(|page| (page, 1)).collect());
            container.read(&Cgroups(root.path().into()));
            let victim = Victim { pid: NO_PROCESS.into(), cgroup: 1, time_nanos: 2 };
            let kill = container.end_processes(&[(NO_PROCESS, 3)], &[victim], Timestamp::MIN);
            let bytes = 100 * RUN_PAGES * rustix::param::page_size() as u64;
            assert_eq!(kill.unwrap().resident.slices[0].total(), bytes.into());
        }
    }
}
