//! The words of a capture from Go's `/debug/pprof` endpoints.

use std::time::Duration;

use strum::{Display, IntoStaticStr, VariantArray};

use crate::v1::Capture;

/// The engine of every such capture.
pub const ENGINE: &str = "pprof";

/// Whether the capture was fetched from Go's endpoints.
pub fn is_go(capture: &Capture) -> bool {
    capture.request.as_ref().is_some_and(|request| request.engine == ENGINE)
}

/// One of the profiles that a Go program serves.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "lowercase")]
pub enum GoEvent {
    Cpu,
    Heap,
    Mutex,
    Block,
    Goroutine,
}

impl GoEvent {
    pub const ALL: &[Self] = Self::VARIANTS;

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Reads a name in either letter case. The error lists the names that there are.
    pub fn named(name: &str) -> Result<Self, String> {
        named(name, "an event of Go")
    }

    /// The types of its profiles. The first is shown unless another is asked for.
    pub fn profile_types(self) -> &'static [&'static str] {
        match self {
            Self::Cpu => &["cpu"],
            Self::Heap => &["alloc_space", "alloc_objects", "inuse_space", "inuse_objects"],
            Self::Mutex => &["lock"],
            Self::Block => &["block"],
            Self::Goroutine => &["goroutines"],
        }
    }

    /// How long it takes, in a capture of `duration`: Go counts in whole seconds, and only for CPU.
    pub fn takes(self, duration: Duration) -> Duration {
        let seconds = duration.as_secs_f64().round().max(1.0) as u64;
        Duration::from_secs(if self == Self::Cpu { seconds } else { 0 })
    }

    /// What to tell someone who gets this profile with no samples in it.
    pub fn if_empty(self) -> Option<&'static str> {
        match self {
            Self::Mutex => Some(
                "the mutex profile is empty (a program switches it on with \
                 runtime.SetMutexProfileFraction)",
            ),
            Self::Block => Some(
                "the block profile is empty (a program switches it on with \
                 runtime.SetBlockProfileRate, and a component with --contention-profiling)",
            ),
            _ => None,
        }
    }

    /// The path and query that serve it.
    pub fn path(self, duration: Duration) -> String {
        match self {
            Self::Cpu => format!("/debug/pprof/profile?seconds={}", self.takes(duration).as_secs()),
            _ => format!("/debug/pprof/{self}"),
        }
    }
}

/// A program of Kubernetes' own.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "lowercase")]
pub enum Component {
    #[strum(serialize = "kube-apiserver")]
    ApiServer,
    #[strum(serialize = "kube-scheduler")]
    Scheduler,
    #[strum(serialize = "kube-controller-manager")]
    ControllerManager,
    Kubelet,
    Etcd,
}

impl Component {
    pub const ALL: &[Self] = Self::VARIANTS;

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Reads a name in either letter case. The error lists the names that there are.
    pub fn named(name: &str) -> Result<Self, String> {
        named(name, "a component")
    }

    pub fn usual_port(self) -> u16 {
        match self {
            Self::ApiServer => 6443,
            Self::Scheduler => 10259,
            Self::ControllerManager => 10257,
            Self::Kubelet => 10250,
            Self::Etcd => 2379,
        }
    }
}

fn named<T: Copy + VariantArray + Into<&'static str>>(name: &str, what: &str) -> Result<T, String> {
    let known: Vec<&str> = T::VARIANTS.iter().map(|&variant| variant.into()).collect();
    let found = known.iter().position(|known| known.eq_ignore_ascii_case(name.trim()));
    found.map(|index| T::VARIANTS[index]).ok_or_else(|| {
        let name: String = name.chars().take(64).collect();
        format!("{name:?} is not {what} (use {})", known.join(", "))
    })
}
