//! Keeps what is in each container's memory, by the stack that first touched it.
//!
//! The kernel reports every fault on one page in 128. `pages` holds those of one process, and asks
//! which are still there. A `container` scales them to its cgroup's own figures, whose other `kinds`
//! get frames of their own, and holds its Go `heaps`. `docs/memory.md` has the method.

mod container;
mod heaps;
mod kinds;
mod pages;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use pilotlight_profile::{Block, Labels, StackCopier};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

pub(crate) use self::container::BeforeKill;
use self::container::Container;
use crate::stack::{MemoryEvents, Moments, Named, NamedMemory};
use crate::sys::{Error, start_workers};
use crate::target::{CgroupId, Target};
use crate::usage::Cgroups;

/// A process can hold up a look at its pages. Its container then has no part in that reading.
const READING_TIMEOUT: Duration = Duration::from_secs(2);

/// A container, which is away while a worker reads it.
type Lent = (CgroupId, Box<Container>);

pub(crate) struct MemoryTracker {
    containers: BTreeMap<CgroupId, Box<Container>>,
    away: BTreeSet<CgroupId>,
    workers: flume::Sender<Lent>,
    returns: mpsc::UnboundedReceiver<Lent>,
    cgroups: Cgroups,
    /// Added to every series.
    labels: Labels,
    intervals: u32,
    intervals_per_reading: u32,
}

/// What came of one interval.
#[derive(Debug, Default)]
pub(crate) struct Update {
    /// The profiles of all containers, if a reading was due.
    pub(crate) reading: Option<Named>,
    pub(crate) kills: Vec<BeforeKill>,
}

impl MemoryTracker {
    pub(crate) fn start(
        cgroups: Cgroups,
        labels: Labels,
        intervals_per_reading: u32,
    ) -> Result<Self, Error> {
        // It holds at most one of each container.
        let (back, returns) = mpsc::unbounded_channel();
        let for_workers = cgroups.clone();
        let workers = start_workers("memory", move |(cgroup, mut container): Lent| {
            container.read(&for_workers);
            _ = back.send((cgroup, container));
        })?;
        let (containers, away) = Default::default();
        Ok(Self {
            containers,
            away,
            workers,
            returns,
            cgroups,
            labels,
            intervals: 0,
            intervals_per_reading,
        })
    }

    pub(crate) async fn add(&mut self, mut memory: NamedMemory) -> Update {
        self.take_back_late();
        self.follow_targets(&memory);
        let kills = self.distribute(&mut memory);
        let is_due = self.intervals.is_multiple_of(self.intervals_per_reading);
        self.intervals = self.intervals.wrapping_add(1);
        // A new one is read at once, so that its limit is known if it is soon killed.
        let cgroups = self.cgroups.clone();
        self.read(|it| is_due || it.is_new() || it.has_grown(&cgroups)).await;
        Update { reading: is_due.then(|| self.profiles(&memory)), kills }
    }

    /// One that was away has missed faults, so what it knew of its pages may be false.
    fn take_back_late(&mut self) {
        while let Ok((cgroup, mut container)) = self.returns.try_recv() {
            container.forget_pages();
            self.away.remove(&cgroup);
            self.containers.insert(cgroup, container);
        }
    }

    fn follow_targets(&mut self, memory: &NamedMemory) {
        // A cgroup's figures include those of all below it.
        let holds_another = |outer: &Target| {
            let mut directories = memory.targets.values().map(|inner| &inner.directory);
            directories
                .any(|inner| *inner != outer.directory && inner.starts_with(&outer.directory))
        };
        let is_followed = |target: &Target| {
            !target.excluded && (target.container_id.is_some() || !holds_another(target))
        };
        self.containers
            .retain(|cgroup, _| memory.targets.get(cgroup).is_some_and(|it| is_followed(it)));
        for (&cgroup, target) in &memory.targets {
            if let Some(known) = self.containers.get_mut(&cgroup) {
                known.target = target.clone();
            } else if !self.away.contains(&cgroup) && is_followed(target) {
                let new = Container::new(cgroup, target.clone(), memory.start, self.intervals == 0);
                self.containers.insert(cgroup, new.into());
            }
        }
    }

    /// Gives each container its own events.
    fn distribute(&mut self, memory: &mut NamedMemory) -> Vec<BeforeKill> {
        let MemoryEvents { touches, mut fault_stacks, mut ends, victims, heaps } =
            std::mem::take(&mut memory.events);
        for ((cgroup, process), pages) in touches {
            if let Some(container) = self.containers.get_mut(&cgroup) {
                container.touch(process, pages);
            }
        }
        let mut copier = StackCopier::new(&memory.stacks);
        fault_stacks.sort_by_key(|stack| stack.cgroup);
        for stacks in fault_stacks.chunk_by(|a, b| a.cgroup == b.cgroup) {
            if let Some(container) = self.containers.get_mut(&stacks[0].cgroup) {
                stacks.iter().for_each(|stack| container.add_stack(stack, &mut copier));
                copier.reset();
            }
        }
        for heap in heaps {
            if let Some(container) = self.containers.get_mut(&heap.cgroup) {
                container.heaps.add(heap, &mut copier);
                copier.reset();
            }
        }
        ends.sort_unstable();
        let end =
            |container: &mut Box<Container>| container.end_processes(&ends, &victims, memory.end);
        self.containers.values_mut().filter_map(end).collect()
    }

    async fn read(&mut self, is_due: impl Fn(&Container) -> bool) {
        let mut waiting = BTreeSet::new();
        for (cgroup, container) in self.containers.extract_if(.., |_, container| is_due(container))
        {
            if self.workers.try_send((cgroup, container)).is_ok() {
                waiting.insert(cgroup);
            }
        }
        let deadline = Instant::now() + READING_TIMEOUT;
        while !waiting.is_empty()
            && let Ok(Some((cgroup, mut container))) =
                timeout_at(deadline, self.returns.recv()).await
        {
            if !waiting.remove(&cgroup) {
                container.forget_pages();
                self.away.remove(&cgroup);
            }
            self.containers.insert(cgroup, container);
        }
        self.away.append(&mut waiting);
    }

    fn profiles(&mut self, memory: &NamedMemory) -> Named {
        let (mut block, mut cgroups) = (Block::default(), Vec::new());
        for (&cgroup, container) in &mut self.containers {
            container.add_slices(&mut block, &self.labels, memory.end);
            cgroups.resize(block.slices.len(), cgroup);
        }
        Named { block, cgroups, memory: None, moments: Moments::default() }
    }
}
