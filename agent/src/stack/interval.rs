//! All that was sampled in one stretch of time, before and after it has names.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use pilotlight_profile::{Block, ContainerCounters, ProfileType, Slice};
use tokio::sync::oneshot;

use super::memory::{NamedMemory, RawMemory};
use super::tally::{Offsets, Tally};
use super::{Moments, Waits};
use crate::binary::files::{CodeFile, Due};
use crate::target::{CgroupId, Target};

/// What a profile is of: a part of its threads' time, or their memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Sampled {
    Cpu,
    /// Asleep, blocked or waiting for a CPU.
    OffCpu,
    /// Both.
    Wall,
    /// The blocks that they are given and keep. Its stream has no events of its own.
    Leaks,
}

impl Sampled {
    pub(crate) fn has_ticks(self) -> bool {
        matches!(self, Self::Cpu | Self::Wall)
    }

    pub(crate) fn has_waits(self) -> bool {
        matches!(self, Self::OffCpu | Self::Wall)
    }

    pub fn profile_type(self) -> ProfileType {
        ProfileType::named(self.into())
    }
}

/// An interval, or all of a capture, before it has names.
#[derive(Debug)]
pub(crate) struct Interval {
    pub(crate) sampled: Sampled,
    /// What one sample stands for. For leaks, it is in bytes.
    pub(crate) period_nanos: u64,
    /// Where a capture goes once it is named.
    pub(crate) reply: Option<oneshot::Sender<Named>>,
    pub(crate) start: Timestamp,
    pub(crate) end: Timestamp,
    /// That end by `CLOCK_MONOTONIC`.
    pub(crate) end_nanos: u64,
    pub(crate) tally: Tally,
    pub(crate) waits: Waits,
    pub(crate) usage: BTreeMap<CgroupId, Usage>,
    /// The files that its frames are in.
    pub(crate) files: Vec<Arc<CodeFile>>,
    /// Set for each interval in its turn, if memory is followed.
    pub(crate) memory: Option<RawMemory>,
}

impl Interval {
    pub(crate) fn tallies(&self) -> impl Iterator<Item = &Tally> {
        self.memory.iter().map(|memory| &memory.tally).chain([&self.tally, &self.waits.tally])
    }
}

/// Files that no process maps any more, with what has been sampled in them and has no name yet.
#[derive(Debug)]
pub(crate) struct Release {
    pub(crate) files: Vec<Due>,
    pub(crate) sampled: Vec<Offsets>,
}

/// What is known of a target in one interval, apart from its stacks.
#[derive(Debug)]
pub(crate) struct Usage {
    pub(crate) target: Arc<Target>,
    /// `None` if the cgroup is gone, or the target is not a cgroup.
    pub(crate) accounted_nanos: Option<u64>,
    pub(crate) ring_full: u64,
    pub(crate) counters: ContainerCounters,
}

/// An interval with names.
#[derive(Debug)]
pub(crate) struct Named {
    pub(crate) block: Block,
    /// The target of each of the block's slices.
    pub(crate) cgroups: Vec<CgroupId>,
    pub(crate) memory: Option<NamedMemory>,
    /// A capture has none.
    pub(crate) moments: Moments,
}

impl Named {
    /// Its slices of CPU time, each with its target.
    pub(crate) fn cpu_slices(&self) -> impl Iterator<Item = (CgroupId, &Slice)> + Clone {
        let slices = self.cgroups.iter().copied().zip(&self.block.slices);
        slices.filter(|(_, slice)| slice.series.profile_type.name == "cpu")
    }
}
