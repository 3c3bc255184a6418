//! What one interval has brought of memory: page faults, the ends of processes, and Go's heaps.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;
use pilotlight_agent_ebpf::maps::{ProcessKey, Thinning};
use pilotlight_agent_ebpf::pages::{Fault, Touch, Victim};
use pilotlight_agent_ebpf::record::RawFrame;
use pilotlight_profile::reasons::Reason;
use pilotlight_profile::sample_labels::PROCESS;
use pilotlight_profile::{SampleLabels, StackId, Stacks};

use super::{Record, Step, Tally, task_name};
use crate::target::{CgroupId, Target};

/// Memory changes slowly, so it is read once in so many intervals.
pub(crate) const INTERVALS_PER_READING: u32 = 3;
/// The distinct pages that one interval reports. They stand for 100 GiB.
const MAX_TOUCHES: usize = 1 << 18;
const MAX_ENDS: usize = 1 << 16;

#[derive(Debug, Default)]
pub(crate) struct MemoryEvents {
    /// For each process, the time of the last fault on each of its pages.
    pub(crate) touches: HashMap<(CgroupId, ProcessKey), HashMap<u64, u64>>,
    pub(crate) fault_stacks: Vec<FaultStack>,
    /// Each PID whose process has exited or replaced its program, with the time.
    pub(crate) ends: Vec<(u32, u64)>,
    pub(crate) victims: Vec<Victim>,
    pub(crate) heaps: Vec<GoHeap<StackId>>,
}

#[derive(Debug)]
pub(crate) struct FaultStack {
    pub(crate) cgroup: CgroupId,
    pub(crate) process: ProcessKey,
    pub(crate) fault: Fault,
    pub(crate) stack: StackId,
    pub(crate) labels: SampleLabels,
    pub(crate) thinning: Thinning,
}

/// One reading of a Go process's heap profile.
#[derive(Debug)]
pub(crate) struct GoHeap<Stack> {
    pub(crate) cgroup: CgroupId,
    pub(crate) process: ProcessKey,
    pub(crate) name: [u8; 16],
    pub(crate) outcome: HeapOutcome<Stack>,
}

/// Each stack that holds memory, with its objects and their bytes.
pub(crate) type HeapOutcome<Stack> = Result<Vec<(Stack, u64, u64)>, &'static Reason>;

/// An interval's events, whose stacks are those of a tally.
#[derive(Debug, Default)]
pub(crate) struct RawMemory {
    pub(crate) tally: Tally,
    pub(crate) events: MemoryEvents,
    touches: usize,
}

/// The same once they have names.
#[derive(Debug)]
pub(crate) struct NamedMemory {
    pub(crate) stacks: Stacks,
    pub(crate) events: MemoryEvents,
    pub(crate) start: Timestamp,
    pub(crate) end: Timestamp,
    pub(crate) targets: BTreeMap<CgroupId, Arc<Target>>,
}

impl RawMemory {
    /// Takes a record of the kernel's that has no stack. False for any other.
    pub(crate) fn add_short(&mut self, bytes: &[u8]) -> bool {
        if let Ok(Touch { cgroup, process, fault }) = bytemuck::try_pod_read_unaligned(bytes) {
            if self.touches < MAX_TOUCHES {
                let pages = self.events.touches.entry((CgroupId(cgroup), process)).or_default();
                self.touches += usize::from(pages.insert(fault.page, fault.time_nanos).is_none());
            }
            return true;
        }
        bytemuck::try_pod_read_unaligned(bytes).map(|it| self.events.victims.push(it)).is_ok()
    }

    pub(crate) fn add_stack(&mut self, record: &Record) {
        let header = &record.header;
        self.events.fault_stacks.push(FaultStack {
            cgroup: CgroupId(header.key.target.cgroup),
            process: header.process,
            fault: header.fault,
            stack: self.tally.intern_stack(header, &record.frames, record.end).stack,
            labels: record.labels.set(header),
            thinning: header.thinning,
        });
    }

    pub(crate) fn add_end(&mut self, pid: u32, nanos: u64) {
        if self.events.ends.len() < MAX_ENDS {
            self.events.ends.push((pid, nanos));
        }
    }

    /// Its stacks go from the leaf up.
    pub(crate) fn add_heap(&mut self, heap: GoHeap<Vec<RawFrame>>) {
        let GoHeap { cgroup, process, name, outcome } = heap;
        let root = self.tally.push(StackId::ROOT, Step::Process(name));
        let mut place = |(frames, objects, bytes): (Vec<RawFrame>, u64, u64)| {
            let push = |callers, frame| self.tally.push(callers, Step::Innermost(frame));
            (frames.into_iter().rfold(root, push), objects, bytes)
        };
        let outcome = outcome.map(|rows| rows.into_iter().map(&mut place).collect());
        self.events.heaps.push(GoHeap { cgroup, process, name, outcome });
    }
}

impl MemoryEvents {
    /// The numbers of all its stacks, which change as they are named.
    pub(crate) fn stacks_mut(&mut self) -> impl Iterator<Item = &mut StackId> {
        let of_heaps = self.heaps.iter_mut().flat_map(|heap| heap.outcome.iter_mut().flatten());
        self.fault_stacks.iter_mut().map(|it| &mut it.stack).chain(of_heaps.map(|row| &mut row.0))
    }
}

impl<Stack> GoHeap<Stack> {
    pub(crate) fn labels(&self) -> SampleLabels {
        SampleLabels::of_pairs(vec![(PROCESS, &task_name(&self.name))])
    }
}
