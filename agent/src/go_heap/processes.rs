//! The Go processes that have been sampled, on the sampler's thread. Workers read their heaps, as a
//! process can stall that.

use std::fs::File;

use foldhash::{HashMap, HashSet};
use pilotlight_agent_ebpf::maps::{Mapping, ProcessKey};
use pilotlight_agent_ebpf::record::{Header, RawFrame};
use pilotlight_profile::reasons::{UNREADABLE_HEAP, UNSUPPORTED_HEAP};

use super::{HeapProfiler, buckets};
use crate::runtimes::Memory;
use crate::stack::{GoHeap, INTERVALS_PER_READING};
use crate::sys::{Mailbox, start_workers};
use crate::target::CgroupId;

const MAX_PROCESSES: usize = 4096;

pub(crate) struct GoHeaps {
    all: HashMap<ProcessKey, GoProcess>,
    /// A cgroup has one job at a time, so one that stalls holds up no other.
    busy: HashSet<CgroupId>,
    /// Started when they are first needed.
    workers: Option<flume::Sender<(CgroupId, Vec<GoProcess>)>>,
    mailbox: Mailbox<Reading>,
}

#[derive(Clone, Copy)]
struct GoProcess {
    key: ProcessKey,
    cgroup: CgroupId,
    name: [u8; 16],
    profiler: HeapProfiler,
    code: Mapping,
    has_been_read: bool,
}

/// A worker's answer for one cgroup.
pub(crate) struct Reading {
    cgroup: CgroupId,
    heaps: Vec<GoHeap<Vec<RawFrame>>>,
}

impl GoHeaps {
    pub(crate) fn new(mailbox: Mailbox<Reading>) -> Self {
        Self { all: HashMap::default(), busy: HashSet::default(), workers: None, mailbox }
    }

    /// Notes the running process of a sample, whose program has this profiler and this code.
    pub(crate) fn notice(&mut self, sample: &Header, profiler: HeapProfiler, code: Mapping) {
        let (key, cgroup, name) = (sample.process, CgroupId(sample.key.target.cgroup), sample.name);
        if self.all.len() < MAX_PROCESSES {
            let new = GoProcess { key, cgroup, name, profiler, code, has_been_read: false };
            self.all.entry(key).or_insert(new);
        }
    }

    pub(crate) fn end(&mut self, key: ProcessKey) {
        self.all.remove(&key);
    }

    /// Has the heaps read that are due at the start of an interval: all of them if it ends in a
    /// reading of memory, and otherwise the new ones.
    pub(crate) fn dispatch(&mut self, epoch: u32) {
        let mut due = HashMap::<CgroupId, Vec<GoProcess>>::default();
        for process in self.all.values_mut().filter(|it| !self.busy.contains(&it.cgroup)) {
            if epoch.is_multiple_of(INTERVALS_PER_READING) || !process.has_been_read {
                process.has_been_read = true;
                due.entry(process.cgroup).or_default().push(*process);
            }
        }
        for (cgroup, processes) in due {
            if self.workers().is_some_and(|queue| queue.try_send((cgroup, processes)).is_ok()) {
                self.busy.insert(cgroup);
            }
        }
    }

    /// Gives the heaps of the processes that still run. What was read of any other may be torn.
    pub(crate) fn take(&mut self, reading: Reading) -> impl Iterator<Item = GoHeap<Vec<RawFrame>>> {
        self.busy.remove(&reading.cgroup);
        reading.heaps.into_iter().filter(|heap| self.all.contains_key(&heap.process))
    }

    fn workers(&mut self) -> Option<&flume::Sender<(CgroupId, Vec<GoProcess>)>> {
        if self.workers.is_none() {
            let mailbox = self.mailbox.clone();
            let workers = start_workers("go-heaps", move |(cgroup, all): (_, Vec<GoProcess>)| {
                mailbox.post_quietly(Reading {
                    cgroup,
                    heaps: all.iter().map(GoProcess::read).collect(),
                });
            });
            self.workers = workers.inspect_err(|error| tracing::warn!("{error}")).ok();
        }
        self.workers.as_ref()
    }
}

impl GoProcess {
    fn read(&self) -> GoHeap<Vec<RawFrame>> {
        let Self { key, cgroup, name, profiler, code, .. } = *self;
        let outcome = profiler.variables.ok_or(&UNSUPPORTED_HEAP).and_then(|variables| {
            let file =
                File::open(format!("/proc/{}/mem", key.pid)).map_err(|_| &UNREADABLE_HEAP)?;
            buckets::read(variables, &code, &Memory::new(Some(&file)))
        });
        GoHeap { cgroup, process: key, name, outcome }
    }
}
