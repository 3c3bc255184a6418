//! What waits have in the kernel: the hook on the scheduler, its maps, and the search for stuck threads.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::fs::File;
use std::io::{self, BufRead as _, BufReader, Read as _};
use std::ops::Range;
use std::os::fd::{AsFd as _, OwnedFd};
use std::time::Duration;

use aya::maps::{Array, HashMap, Map, MapData};
use pilotlight_agent_ebpf::budget::Budget;
use pilotlight_agent_ebpf::maps::{CountKey, Stream, TargetState};
use pilotlight_agent_ebpf::waits::{
    SAMPLES_A_SECOND_PER_CPU, SITES, Stuck, Thread, WAITS, WaitControl,
};

use super::filter::target_key;
use super::programs::TargetMap;
use super::retyped::{Retyped, SharedMaps};
use super::syscalls::{self, Plain, ProgramKind};
use crate::stack::Record;
use crate::sys::{Error, btf, monotonic_nanos};
use crate::target::CgroupId;

/// Each takes about 100 bytes of the kernel's.
const THREADS_PER_CPU: u32 = 2048;
const MIN_THREADS: u32 = 16_384;
const MAX_THREADS: u32 = 131_072;
/// The new ones that one search finds outside captures. The others keep their time for the next.
const MAX_NEWLY_STUCK: u64 = 512;
/// From Linux 6.16, it is passed by each thread that is given a CPU.
const SWITCH_TRACEPOINT: &CStr = c"sched_exit_tp";
/// The first function that a thread runs when it is given a CPU.
const SWITCH_FUNCTION: &str = "finish_task_switch";

/// Whether a target's waits are sampled, and under which budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WaitSampling {
    Excluded,
    Continuous,
    /// With the larger budget of a capture.
    Captured,
}

/// The hook on the scheduler and its maps, while waits are followed. Dropping it takes the hook away.
pub(crate) struct Scheduler {
    programs: Retyped,
    kind: ProgramKind,
    _links: [OwnedFd; 2],
    /// Their descriptors give their run times to whoever measures the agent.
    _hooks: [OwnedFd; 2],
    sleepers: OwnedFd,
    threads: HashMap<MapData, u64, Plain<Thread>>,
    control_map: Array<MapData, Plain<WaitControl>>,
    control: WaitControl,
    targets: TargetMap,
    /// Each with the waits that it had lost when that was last read.
    wanted: BTreeMap<CgroupId, (WaitSampling, u64)>,
}

impl Scheduler {
    /// `stream` is the cookie of the waits' stream.
    pub(super) fn follow(
        shared: &SharedMaps,
        targets: TargetMap,
        stream: Stream,
    ) -> Result<Self, Error> {
        let cpus = super::cpus::online()?.len() as u32;
        let threads = (cpus * THREADS_PER_CPU).clamp(MIN_THREADS, MAX_THREADS);
        let own = [("THREADS", threads), ("WAIT_SITES", SITES), ("WAIT_CONTROL", 1)];
        let programs = Retyped::new(shared, &own)?;
        let node_cost_nanos = 1_000_000_000 / (u64::from(cpus) * SAMPLES_A_SECOND_PER_CPU);
        let control = WaitControl { stream, node_cost_nanos, ..bytemuck::Zeroable::zeroed() };
        let mut control_map: Array<_, _> = programs.map("WAIT_CONTROL", Map::Array)?;
        control_map.set(0, Plain(control), 0).map_err(Error::load)?;

        let exited = programs.load("exited", ProgramKind::RawTracepoint)?;
        let exits = syscalls::link_tracepoint(&exited, c"sched_process_exit");
        let exits = exits.map_err(Error::system("follow the exits of threads"))?;
        let (for_tasks, has_tracepoint) =
            btf::function_and_tracepoint("bpf_iter_task", &SWITCH_TRACEPOINT.to_string_lossy())?;
        let kind = if has_tracepoint { ProgramKind::RawTracepoint } else { ProgramKind::Kprobe };
        let resumed = programs.load("resumed", kind)?;
        let switches = hook(&resumed, kind).map_err(Error::NoSchedulerHook)?;
        programs.load_native_stages("count", kind)?;
        let iterator = ProgramKind::Iterator(for_tasks);
        let sleepers = syscalls::link_iterator(&programs.load("sleepers", iterator)?);
        Ok(Self {
            kind,
            _links: [exits, switches],
            _hooks: [exited, resumed],
            sleepers: sleepers.map_err(Error::load)?,
            threads: programs.map("THREADS", Map::HashMap)?,
            control_map,
            control,
            targets,
            wanted: BTreeMap::new(),
            programs,
        })
    }

    pub(super) fn load_stage(&self, slot: u32, name: &str) -> Result<(), Error> {
        self.programs.load_stage(slot, name, self.kind)
    }

    /// Makes the kernel's filter equal to these.
    pub(crate) fn set_targets(&mut self, targets: &BTreeMap<CgroupId, WaitSampling>) {
        for (cgroup, _) in self.wanted.extract_if(.., |cgroup, _| !targets.contains_key(cgroup)) {
            _ = self.targets.remove(&target_key(WAITS, cgroup));
        }
        for (&cgroup, &wanted) in targets {
            if self.wanted.get(&cgroup).is_some_and(|known| known.0 == wanted) {
                continue;
            }
            let state = TargetState {
                excluded: (wanted == WaitSampling::Excluded).into(),
                is_captured: (wanted == WaitSampling::Captured).into(),
                wait_budget: Budget::default(),
                ..self
                    .targets
                    .get(&target_key(WAITS, cgroup), 0)
                    .map(|Plain(state)| state)
                    .unwrap_or_default()
            };
            // The filter of ticks has warned if the map is full.
            if self.targets.insert(target_key(WAITS, cgroup), Plain(state), 0).is_ok() {
                self.wanted.entry(cgroup).or_insert((wanted, 0)).0 = wanted;
            }
        }
    }

    /// The waits that each target has lost since the last call, if it has lost any.
    pub(crate) fn take_lost(&mut self) -> Vec<(CgroupId, u64)> {
        let newly_lost = |(&cgroup, (_, known)): (&CgroupId, &mut (WaitSampling, u64))| {
            let Plain(state) = self.targets.get(&target_key(WAITS, cgroup), 0).ok()?;
            let lost = state.ring_full + state.waits_lost;
            let before = std::mem::replace(known, lost);
            (lost > before).then(|| (cgroup, lost - before))
        };
        self.wanted.iter_mut().filter_map(newly_lost).collect()
    }

    /// Takes the time of the threads that are stuck. One that has just been found comes with a record
    /// that lacks its stack. `ages` are the least waits in general, and during a capture.
    pub(crate) fn find_stuck(
        &mut self,
        ages: [Duration; 2],
    ) -> Result<Vec<(Stuck, Option<Record>)>, Error> {
        const ACTION: &str = "list the threads that are stuck";
        let stuck_nanos = ages.map(|age| age.as_nanos() as u64);
        let control = WaitControl { stuck_nanos, stuck_left: MAX_NEWLY_STUCK, ..self.control };
        self.control_map.set(0, Plain(control), 0).map_err(Error::system(ACTION))?;
        let mut bytes = Vec::new();
        let read = syscalls::iterate(&self.sleepers).and_then(|mut it| it.read_to_end(&mut bytes));
        read.map_err(Error::system(ACTION))?;
        let mut rest = &bytes[..];
        let next = || {
            let stuck: Stuck = bytemuck::pod_read_unaligned(rest.split_off(..size_of::<Stuck>())?);
            let is_new = stuck.found_nanos == stuck.until_nanos;
            Some((stuck, if is_new { Some(Record::take_first(&mut rest)?) } else { None }))
        };
        Ok(std::iter::from_fn(next).collect())
    }

    /// Says that the stack of the thread that was found under `key` is known, and takes its time so
    /// far. `None` if it has run since.
    pub(crate) fn claim(&mut self, key: &CountKey) -> Option<Range<u64>> {
        const IF_THERE: u64 = 2;
        let [task, found_nanos] = key.hash;
        let Plain(thread) = self.threads.get(&task, 0).ok()?;
        (thread.found_nanos == found_nanos && thread.since_nanos != 0).then_some(())?;
        let claimed = Thread { since_nanos: monotonic_nanos(), is_known: 1, ..thread };
        self.threads.insert(task, Plain(claimed), IF_THERE).ok()?;
        Some(thread.since_nanos..claimed.since_nanos)
    }
}

/// Makes `program` run in each thread that is given a CPU.
fn hook(program: &OwnedFd, kind: ProgramKind) -> io::Result<OwnedFd> {
    match kind {
        ProgramKind::Kprobe => {
            syscalls::link(program.as_fd(), &syscalls::open_kprobe(&switch_symbol()?)?, 0)
        }
        _ => syscalls::link_tracepoint(program, SWITCH_TRACEPOINT),
    }
}

/// GCC adds a suffix such as `.isra.0` to the name.
fn switch_symbol() -> io::Result<String> {
    for line in BufReader::new(File::open("/proc/kallsyms")?).lines() {
        let line = line?;
        let symbol = line.split(' ').nth(2).unwrap_or_default();
        if symbol.split('.').next() == Some(SWITCH_FUNCTION) && !symbol.contains(".cold") {
            return Ok(symbol.into());
        }
    }
    Err(io::Error::other(format!("the kernel has no {SWITCH_FUNCTION}")))
}
