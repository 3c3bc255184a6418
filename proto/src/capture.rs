//! The words that a capture's messages hold as text.

use strum::{Display, EnumString, IntoStaticStr};

use crate::v1::capture_target::State;
use crate::v1::{Capture, Fault};

/// The highest sampling rate, in samples a second on each CPU.
pub const MAX_FREQUENCY: u32 = 999;
/// The share of a process's CPU time that a capture of leaks may cost it, unless another is asked for.
pub const DEFAULT_BUDGET_PERCENT: u32 = 10;
pub const MAX_BUDGET_PERCENT: u32 = 100;
/// As a request's namespace, it stands for all of them.
pub const ALL_NAMESPACES: &str = "*";

/// What a capture records.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumString, IntoStaticStr,
)]
#[strum(serialize_all = "lowercase")]
pub enum Event {
    Cpu,
    OffCpu,
    Wall,
    Alloc,
    Lock,
    Itimer,
    Leaks,
}

impl Event {
    pub const ALL: [Self; 7] =
        [Self::Cpu, Self::OffCpu, Self::Wall, Self::Leaks, Self::Alloc, Self::Lock, Self::Itimer];

    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn named(name: &str) -> Option<Self> {
        name.parse().ok()
    }

    /// The name of the type of its profiles.
    pub fn profile_type(self) -> &'static str {
        match self {
            Self::Itimer => "cpu",
            Self::Alloc => "alloc_space",
            _ => self.name(),
        }
    }

    pub fn needs_jvm(self) -> bool {
        matches!(self, Self::Alloc | Self::Lock | Self::Itimer)
    }
}

/// The profiler that takes a capture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Engine {
    Auto,
    Ebpf,
    AsyncProfiler,
    Jfr,
}

impl Engine {
    pub const ALL: [Self; 4] = [Self::Auto, Self::Ebpf, Self::AsyncProfiler, Self::Jfr];

    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn named(name: &str) -> Option<Self> {
        name.parse().ok()
    }
}

/// Why a target is partial or failed. `docs/api.md` explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    OptedOut,
    LeftOut,
    NodeBusy,
    ContainerGone,
    Cancelled,
    Late,
    CutShort,
    EngineFailed,
    TooLarge,
    AgentStopped,
    Deadline,
}

impl Cause {
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn fault(self, message: impl Into<String>) -> Fault {
        Fault { cause: self.name().into(), message: message.into() }
    }
}

impl State {
    /// Whether it is done, partial or failed.
    pub fn is_settled(self) -> bool {
        self >= Self::Done
    }
}

impl Capture {
    /// Whether its profiles come from the flight recorder, so that nothing is sampled for it.
    pub fn is_of_the_past(&self) -> bool {
        self.last_nanos > 0 && self.request.as_ref().is_some_and(|asked| asked.duration.is_empty())
    }

    /// The target whose timeline goes with a report of one target, or of all: the only one that has any.
    pub fn sole_timeline(&self, target: Option<u32>) -> Option<u32> {
        let timed = self.targets.iter().filter(|it| it.timeline_nanos > 0).map(|it| it.index);
        let mut timed = timed.filter(|&index| target.is_none_or(|wanted| wanted == index));
        timed.next().filter(|_| timed.next().is_none())
    }

    /// How long its agents sample for it.
    pub fn sampling_nanos(&self) -> u64 {
        if self.is_of_the_past() { 0 } else { self.duration_nanos }
    }
}

/// The `requested_by` of a capture that holds the last profiles before an OOM kill.
pub const OOM_KILL: &str = "oom-kill";

/// The event of an OOM kill that holds the victim's last sampled stack, as a `resident` profile.
pub const LAST_FAULT: &str = "last_fault";

/// A capture's ID: Unix milliseconds, then 20 of the random bits.
pub fn id(unix_millis: i64, random: u32) -> i64 {
    unix_millis << 20 | i64::from(random >> 12)
}
