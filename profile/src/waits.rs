//! Why a thread is off its CPU, and the labels and counters that tell of it.

use strum::{Display, EnumString, IntoStaticStr};

use crate::Block;

/// The type of a profile of waits.
pub const OFFCPU: &str = "offcpu";
/// The label that holds a [`Wait`]. In what is always on, idle waits are a series of their own with
/// this label, and any other wait has it on its sample.
pub const WAIT: &str = "wait";
/// The call in which a function waited, such as `pthread_mutex_lock`. Its frames are folded.
pub const WAITS_IN: &str = "waits_in";
/// Who had the CPU during a [`Wait::Runqueue`]: `NAMESPACE/POD`, a container outside Kubernetes,
/// [`ITSELF`] or [`ELSEWHERE`]. A wait without it was for a CPU that nothing held for long.
pub const NEIGHBOUR: &str = "neighbour";
/// Another thread of the same container.
pub const ITSELF: &str = "[itself]";
/// The kernel, or anything else that is not profiled.
pub const ELSEWHERE: &str = "[not profiled]";
/// Stands for a neighbour in a namespace that the reader may not see.
pub const HIDDEN: &str = "[outside your namespaces]";
/// It is `true` on a `cpu` sample from a period in which its container ran out of quota.
pub const THROTTLED: &str = "throttled";

/// The class of a wait.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, PartialOrd, Ord)]
// As a word in labels.
#[derive(Display, EnumString, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Wait {
    /// Ready to run, but its cgroup had used up its quota.
    Throttled,
    /// Ready to run, but others had the CPUs.
    Runqueue,
    Lock,
    Network,
    Disk,
    Sleep,
    /// Waiting for work.
    Idle,
    Other,
}

impl Wait {
    pub const ALL: [Self; 8] = [
        Self::Throttled,
        Self::Runqueue,
        Self::Lock,
        Self::Network,
        Self::Disk,
        Self::Sleep,
        Self::Idle,
        Self::Other,
    ];

    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn named(name: &str) -> Option<Self> {
        name.parse().ok()
    }
}

/// Takes the idle waits out of a block's `offcpu` slices, and gives their time in nanoseconds.
pub fn leave_out_idle(block: &mut Block) -> u128 {
    let mut idle_nanos = 0u128;
    for slice in block.slices.iter_mut().filter(|it| it.series.profile_type.name == OFFCPU) {
        let idle = slice.samples.extract_if(.., |it| it.labels.get(WAIT) == Wait::Idle.name());
        idle_nanos = idle.fold(idle_nanos, |sum, sample| sum.saturating_add(sample.value));
    }
    idle_nanos
}

/// The names of the [`ContainerCounters`](crate::ContainerCounters) on a `cpu` slice. A container
/// with no CPU limit has none but the pressure, and a kernel without PSI gives no pressure.
pub mod counters {
    /// The limit in cores, times [`LIMITED_NANOS`].
    pub const QUOTA_NANOS: &str = "cpu_quota_nanos";
    /// The length of the interval.
    pub const LIMITED_NANOS: &str = "cpu_limited_nanos";
    /// The scheduler's periods in which it ran, times their length.
    pub const PERIOD_NANOS: &str = "cpu_period_nanos";
    /// The same for the periods in which it was held back.
    pub const THROTTLED_PERIOD_NANOS: &str = "cpu_throttled_period_nanos";
    /// How long it was held back, summed over the CPUs on which it had work.
    pub const THROTTLED_NANOS: &str = "cpu_throttled_nanos";
    /// How long at least one of its threads was ready and not running, of [`PRESSURE_SPAN_NANOS`].
    pub const PRESSURE_NANOS: &str = "cpu_pressure_nanos";
    pub const PRESSURE_SPAN_NANOS: &str = "cpu_pressure_span_nanos";
}
