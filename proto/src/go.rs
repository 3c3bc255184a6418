//! The words of a capture from Go's `/debug/pprof` endpoints.

use std::fmt;
use std::time::Duration;

use crate::v1::Capture;

/// The engine of every such capture.
pub const ENGINE: &str = "pprof";

/// Whether the capture is one of these.
pub fn is_go(capture: &Capture) -> bool {
    capture.request.as_ref().is_some_and(|request| request.engine == ENGINE)
}

/// One of the profiles that a Go program serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GoEvent {
    Cpu,
    Heap,
    Mutex,
    Block,
    Goroutine,
}

impl GoEvent {
    pub const ALL: &[Self] = &[Self::Cpu, Self::Heap, Self::Mutex, Self::Block, Self::Goroutine];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Heap => "heap",
            Self::Mutex => "mutex",
            Self::Block => "block",
            Self::Goroutine => "goroutine",
        }
    }

    /// The error lists the names that there are.
    pub fn named(name: &str) -> Result<Self, String> {
        named(Self::ALL, Self::name, name, "an event of Go")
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Component {
    ApiServer,
    Scheduler,
    ControllerManager,
    Kubelet,
    Etcd,
}

impl Component {
    pub const ALL: &[Self] =
        &[Self::ApiServer, Self::Scheduler, Self::ControllerManager, Self::Kubelet, Self::Etcd];

    pub fn name(self) -> &'static str {
        match self {
            Self::ApiServer => "kube-apiserver",
            Self::Scheduler => "kube-scheduler",
            Self::ControllerManager => "kube-controller-manager",
            Self::Kubelet => "kubelet",
            Self::Etcd => "etcd",
        }
    }

    /// The error lists the names that there are.
    pub fn named(name: &str) -> Result<Self, String> {
        named(Self::ALL, Self::name, name, "a component")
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

fn named<T: Copy>(
    all: &[T],
    name_of: fn(T) -> &'static str,
    name: &str,
    what: &str,
) -> Result<T, String> {
    let found = all.iter().find(|&&it| name_of(it).eq_ignore_ascii_case(name.trim()));
    found.copied().ok_or_else(|| {
        let known: Vec<_> = all.iter().copied().map(name_of).collect();
        let name: String = name.chars().take(64).collect();
        format!("{name:?} is not {what} (use {})", known.join(", "))
    })
}

impl fmt::Display for GoEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
