//! The keys and values of the maps, and the constants that the agent sets when it loads the programs.

use bytemuck::{Pod, Zeroable};

use crate::budget::Budget;

/// How many of a process's mappings the kernel holds. The agent keeps those that samples hit.
pub const MAX_MAPPINGS: usize = 48;
/// The deepest cgroup, or ancestor process, that the filter looks for.
pub const MAX_FILTER_DEPTH: u32 = 32;
/// The stream that runs for as long as the agent does. Those of captures count up from it.
pub const CONTINUOUS: u32 = 0;
/// How many streams of captures may be open at once.
pub const MAX_STREAMS: u32 = 8;
/// The slot of the `unwind` program in `STAGES`.
pub const UNWIND_STAGE: u32 = 0;
/// The slot of the `count` program in `STAGES`.
pub const COUNT_STAGE: u32 = 1;
/// The slot of the `goroutine` program in `STAGES`. Those of the runtimes' programs follow.
pub const GOROUTINE_STAGE: u32 = 2;
/// `inum` of the first PID namespace, which is the same on every kernel.
pub const INITIAL_PID_NAMESPACE: u32 = 0xEFFF_FFFC;
/// `BPF_F_MMAPABLE | BPF_F_INNER_MAP`: the agent reads tables in place, and each has its own size.
pub const TABLE_FLAGS: u32 = 1 << 10 | 1 << 12;

/// Byte offsets of fields in the running kernel, from its BTF. rustc emits no CO-RE relocations.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct KernelLayout {
    pub task_cgroups: u32,
    pub task_comm: u32,
    pub task_flags: u32,
    pub task_group_leader: u32,
    pub task_mm: u32,
    pub task_on_cpu: u32,
    pub task_real_parent: u32,
    pub task_self_exec_id: u32,
    pub task_start_time: u32,
    pub task_thread_pid: u32,
    /// The register that points at thread-local storage.
    pub task_thread_pointer: u32,
    pub mm_start_code: u32,
    pub mm_start_stack: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub pid_namespace_inum: u32,
    pub css_set_cgroup: u32,
    pub cgroup_parent: u32,
    pub cgroup_node: u32,
    pub kernfs_node_id: u32,
    /// These are 0 in a kernel that has no such field. The last four are of a `task_group`.
    pub task_run_delay: u32,
    pub task_group: u32,
    pub group_parent: u32,
    pub group_periods: u32,
    pub group_throttled_periods: u32,
    pub group_throttled_nanos: u32,
}

/// A set of perf events and what they sample. It reaches the program as the events' cookie.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Stream {
    pub id: u16,
    pub trigger: Trigger,
    /// 1 to leave out the process `root_pid` itself.
    pub skips_root: u8,
    /// Sample this process and its descendants, as cgroup 0. If 0, sample the stream's cgroups.
    pub root_pid: u32,
}

/// The event at which a stack is taken.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, Pod, Zeroable)]
pub struct Trigger(pub u8);

impl Trigger {
    /// A clock found the thread running.
    pub const TICK: Self = Self(0);
    /// The thread is back on a CPU after a [wait](crate::waits).
    pub const WAIT: Self = Self(1);
    /// The thread has touched a [page that is followed](crate::pages).
    pub const FAULT: Self = Self(2);
    /// The thread has been given a [block of memory](crate::allocations).
    pub const ALLOCATION: Self = Self(3);
}

/// The value of `CONTROL`: what the agent changes while the programs run.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Control {
    /// The number of the current interval. Its lowest bit picks the count map, so that the agent
    /// drains one while the other fills.
    pub epoch: u32,
    /// How many unwind tables the agent has withdrawn. A CPU's rules from before are not used.
    pub withdrawn_tables: u32,
    /// By stream, the least that its ticks are thinned.
    pub thinning: [Thinning; (MAX_STREAMS as usize + 1).next_power_of_two()],
}

/// How often the rate of sampling has been halved, because the agent cannot keep up.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, Hash, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
pub struct Thinning(u8);

impl Thinning {
    pub const NONE: Self = Self(0);
    const MAX_HALVINGS: u64 = 8;

    /// For a buffer of which `used` is taken. Each eighth of `zone` halves the rate once more, and so
    /// lasts twice as long as the one before.
    #[inline(always)]
    pub fn at(used: u64, zone: core::ops::Range<u64>) -> Self {
        let Some(within) = used.checked_sub(zone.start) else { return Self::NONE };
        let eighths = (Self::MAX_HALVINGS * within).checked_div(zone.end - zone.start).unwrap_or(0);
        Self((eighths + 1).min(Self::MAX_HALVINGS) as u8)
    }

    #[inline(always)]
    pub fn of_halvings(halvings: u32) -> Self {
        Self(halvings.min(Self::MAX_HALVINGS as u32) as u8)
    }

    #[inline(always)]
    pub fn halvings(self) -> u64 {
        self.0.into()
    }

    /// The ticks that one sample stands for.
    #[inline(always)]
    pub fn weight(self) -> u64 {
        1 << (self.0 % 16)
    }
}

/// The key of `TARGETS`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, Pod, Zeroable)]
pub struct TargetKey {
    pub stream: u64,
    pub cgroup: u64,
}

/// The value of `TARGETS`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct TargetState {
    /// If not 0, samples are dropped although an ancestor may be a target.
    pub excluded: u64,
    /// Samples lost to a full ring buffer since the target was added.
    pub ring_full: u64,
    /// Stacks that found the count map full. They are sent again each time, so none is lost.
    pub counts_full: u64,
    /// Waits that were not timed, for want of room for one more thread.
    pub waits_lost: u64,
    /// If not 0, a capture wants its waits, so they have a larger budget.
    pub is_captured: u64,
    pub wait_budget: Budget,
    /// The stacks lately taken at its page faults, the last of them in the interval `faults_epoch`.
    pub fault_stacks: u32,
    pub faults_epoch: u32,
}

/// The key of the count maps. The value is how often a tick saw the stack again.
///
/// The maps also note what the agent has been sent: a stack under [`Self::of_stack`], and a set of
/// labels under [`Self::of_labels`]. Those values stay 0.
#[repr(C)]
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, Pod, Zeroable)]
pub struct CountKey {
    pub target: TargetKey,
    /// Covers the process name, the frames and how the walk ended. Frames are offsets in files, so
    /// a thousand runs of one compiler share their stacks.
    pub hash: [u64; 2],
    /// The hash of the sample's [set of labels](crate::labels), which is never 0.
    pub labels: u64,
}

impl CountKey {
    /// What it shares with every sample of its stack.
    #[inline(always)]
    pub fn of_stack(self) -> Self {
        Self { labels: 0, ..self }
    }

    /// What it shares with every sample that has its labels.
    #[inline(always)]
    pub fn of_labels(self) -> Self {
        Self { hash: [self.labels; 2], ..self }
    }
}

/// One generation of a process, and the key of `PROCESSES`. PID reuse and exec both change it, so
/// mappings that are out of date are never found.
#[repr(C)]
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, Pod, Zeroable)]
pub struct ProcessKey {
    pub start_nanos: u64,
    pub exec_id: u32,
    /// In the agent's PID namespace; 0 if the process is outside it.
    pub pid: u32,
}

/// A distinct executable file, and the key of `TABLES`.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
pub struct FileId(pub u32);

impl FileId {
    /// Code that no file backs, such as a JIT's.
    pub const ANONYMOUS: Self = Self(0);
    /// The largest ID that fits in a frame.
    pub const MAX: Self = Self((1 << 28) - 1);
}

/// A range of code in a process.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub file_offset: u32,
    pub file: FileId,
}

impl Mapping {
    #[inline(always)]
    pub fn contains(&self, address: u64) -> bool {
        self.start <= address && address < self.end
    }

    /// Where `address` is in the file.
    #[inline(always)]
    pub fn offset_of(&self, address: u64) -> u32 {
        (address.wrapping_sub(self.start) as u32).wrapping_add(self.file_offset)
    }
}

/// The value of `PROCESSES`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Mappings {
    /// Until then (`CLOCK_MONOTONIC`), an address in none of the mappings cuts the stack. The agent
    /// sets it when copies of this process's stack keep leading nowhere.
    pub no_copies_until_nanos: u64,
    /// The first empty one ends the list.
    pub list: [Mapping; MAX_MAPPINGS],
}

impl Mappings {
    /// Which of them holds `address`. A branch costs an older verifier some hundred instructions in
    /// each frame of a stage, so eight mappings are compared with none.
    #[inline(always)]
    pub fn index_of(&self, address: u64) -> Option<usize> {
        for (first, group) in (0..).step_by(8).zip(self.list.as_chunks::<8>().0) {
            let mut outside = 0;
            for mapping in group.iter().rev() {
                let (above, below) = (
                    address.wrapping_sub(mapping.start),
                    mapping.end.wrapping_sub(1).wrapping_sub(address),
                );
                outside = outside << 1 | (above | below) >> 63;
            }
            // At most one bit is set, and each mask gives a binary digit of its place.
            if let inside @ 1.. = outside ^ 0xff {
                let digit = |mask: u64| ((inside & mask) + 0xff) >> 8;
                return Some(first + (digit(0xaa) | digit(0xcc) << 1 | digit(0xf0) << 2) as usize);
            }
        }
        None
    }
}

/// How many ticks a CPU remembers, of all streams together. The agent sleeps for fewer.
pub const RECENT_TICKS: usize = 512;

/// The value of `TICKS`, for one CPU. The flight recorder has its times from here. And the agent learns
/// late that a mapping has been replaced, and finds here which samples were taken meanwhile.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct RecentTicks {
    /// How many ticks this CPU has logged in all. The next takes the place of the oldest.
    pub count: u64,
    pub ticks: [Tick; RECENT_TICKS],
}

/// One sample that the kernel has counted.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Tick {
    pub key: CountKey,
    /// As in its [`Header`](crate::record::Header).
    pub ids: u64,
    /// `CLOCK_MONOTONIC`.
    pub time_nanos: u64,
    pub pid: u32,
    pub epoch: u32,
    pub thread: u32,
    /// The low bits of its cgroup's `nr_periods` and `nr_throttled`.
    pub periods: u16,
    pub throttled_periods: u16,
}

/// The most cgroups that can be profiled or excluded.
pub const MAX_TARGETS: u32 = 4096;
/// Past this many distinct stacks in an interval, a stack is sent each time that it is seen.
pub const MAX_COUNTS: u64 = 1 << 17;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rate_is_halved_in_each_eighth_of_the_zone() {
        let weights =
            [0, 99, 100, 109, 110, 179, 500].map(|used| Thinning::at(used, 100..180).weight());
        assert_eq!(weights, [1, 1, 2, 2, 4, 256, 256]);
    }

    /// Each place in the list is found from its first byte to its last, and an unused one never is.
    #[test]
    fn mapping_is_found_at_any_place() {
        let mut mappings = Mappings::zeroed();
        for index in 0..MAX_MAPPINGS {
            let start = 0x2000 * (index as u64 + 1);
            assert_eq!([0, start, 1 << 63, u64::MAX].map(|at| mappings.index_of(at)), [None; 4]);
            mappings.list[index] = Mapping { start, end: start + 0x1000, ..Mapping::zeroed() };
            let found =
                [start - 1, start, start + 0xfff, start + 0x1000].map(|at| mappings.index_of(at));
            assert_eq!(found, [None, Some(index), Some(index), None]);
        }
    }
}
