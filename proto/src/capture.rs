//! The words that a capture's messages hold as text.

use std::fmt;

use crate::v1::Fault;
use crate::v1::capture_target::State;

/// The highest sampling rate, in samples a second on each CPU.
pub const MAX_FREQUENCY: u32 = 999;
/// As a request's namespace, it stands for all of them.
pub const ALL_NAMESPACES: &str = "*";

/// What a capture records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    Cpu,
    OffCpu,
    Wall,
    Alloc,
    Lock,
    Itimer,
}

impl Event {
    pub const ALL: [Self; 6] =
        [Self::Cpu, Self::OffCpu, Self::Wall, Self::Alloc, Self::Lock, Self::Itimer];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::OffCpu => "offcpu",
            Self::Wall => "wall",
            Self::Alloc => "alloc",
            Self::Lock => "lock",
            Self::Itimer => "itimer",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|event| event.name() == name)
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

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// What records it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Auto,
    Ebpf,
    AsyncProfiler,
    Jfr,
}

impl Engine {
    pub const ALL: [Self; 4] = [Self::Auto, Self::Ebpf, Self::AsyncProfiler, Self::Jfr];

    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Ebpf => "ebpf",
            Self::AsyncProfiler => "async-profiler",
            Self::Jfr => "jfr",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|engine| engine.name() == name)
    }
}

/// Why a target is partial or failed. `docs/api.md` explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
        match self {
            Self::OptedOut => "opted_out",
            Self::LeftOut => "left_out",
            Self::NodeBusy => "node_busy",
            Self::ContainerGone => "container_gone",
            Self::Cancelled => "cancelled",
            Self::Late => "late",
            Self::CutShort => "cut_short",
            Self::EngineFailed => "engine_failed",
            Self::TooLarge => "too_large",
            Self::AgentStopped => "agent_stopped",
            Self::Deadline => "deadline",
        }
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

/// The `requested_by` of a capture that holds the last profiles before an OOM kill.
pub const OOM_KILL: &str = "oom-kill";

/// A capture's ID: Unix milliseconds, then 20 of the random bits.
pub fn id(unix_millis: i64, random: u32) -> i64 {
    unix_millis << 20 | i64::from(random >> 12)
}
