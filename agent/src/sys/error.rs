//! Why sampling cannot start or go on, and what to do about it.

use std::io;

use pilotlight_agent_ebpf::maps::MAX_STREAMS;
use rustix::process::Resource;
use rustix::thread::CapabilitySet;

use super::{btf, privileges};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot sample without {0} (run as root, for example with sudo; `pilotlight doctor` lists \
         what is needed)"
    )]
    Capabilities(String),
    #[error(
        "cannot read {path}: {0} (use Linux 5.15 or later, built with CONFIG_DEBUG_INFO_BTF; in a \
         container, mount /sys)",
        path = btf::PATH
    )]
    NoBtf(io::Error),
    #[error(
        "{path} does not describe {0} (this kernel is not supported; please report its version)",
        path = btf::PATH
    )]
    Layout(String),
    #[error(
        "the kernel refused the eBPF programs: {0} (they need Linux 5.15 or later, and a seccomp \
         profile that allows bpf; run `pilotlight doctor`)"
    )]
    Load(String),
    #[error(
        "the kernel is locked down for confidentiality, so eBPF may not read its memory (boot the \
         node with lockdown=integrity; no capability or chart value helps)"
    )]
    Lockdown,
    #[error(
        "cannot open a perf event on CPU {cpu}: {cause} (the seccomp profile and any SELinux policy \
         must allow perf_event_open)"
    )]
    PerfEvent { cpu: u32, cause: io::Error },
    #[error(
        "cannot open a perf event: this node has kernel.perf_event_paranoid={0}, at which its kernel \
         asks for CAP_SYS_ADMIN (set agent.sysAdmin=true in the chart, or lower the node's setting to 2)"
    )]
    Paranoid(i32),
    #[error(
        "cannot lock memory for perf buffers: this user's allowance (kernel.perf_event_mlock_kb), \
         which other eBPF agents share, is used up, and RLIMIT_MEMLOCK is only {limit_kib} KiB (add \
         CAP_IPC_LOCK, or raise either limit)"
    )]
    LockedMemory { limit_kib: u64 },
    #[error(
        "the node is at its limit of {MAX_STREAMS} eBPF events captured at once (try again when a \
         capture is over)"
    )]
    TooManyStreams,
    #[error(
        "cannot follow the scheduler: {0} (waits need Linux 6.16 or later, or a kernel that is \
         built with CONFIG_KPROBES)"
    )]
    NoSchedulerHook(io::Error),
    #[error("cannot {action}: {cause}")]
    System { action: &'static str, cause: String },
    #[error("sampling stopped unexpectedly (please report this, with the log above)")]
    Stopped,
}

impl Error {
    pub(crate) fn system<E: std::error::Error>(action: &'static str) -> impl Fn(E) -> Self {
        move |error| Self::System { action, cause: with_causes(&error) }
    }

    /// Why `perf_event_open` failed. Only Debian's and Ubuntu's kernels have levels above 2.
    pub(crate) fn perf_event(cpu: u32, cause: io::Error) -> Self {
        let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid");
        let is_denied = cause.raw_os_error() == Some(libc::EACCES);
        match level.unwrap_or_default().trim().parse() {
            Ok(level @ 3..)
                if is_denied && !privileges::held().contains(CapabilitySet::SYS_ADMIN) =>
            {
                Self::Paranoid(level)
            }
            _ => Self::PerfEvent { cpu, cause },
        }
    }

    /// Why a perf event's buffer could not be mapped.
    pub(crate) fn perf_buffer(cause: io::Error) -> Self {
        match rustix::process::getrlimit(Resource::Memlock).current {
            Some(bytes) if cause.raw_os_error() == Some(libc::EPERM) => {
                Self::LockedMemory { limit_kib: bytes >> 10 }
            }
            _ => Self::system("map a perf buffer")(cause),
        }
    }

    pub(crate) fn load<E: std::error::Error>(error: E) -> Self {
        // A verifier log runs to megabytes, and its last lines hold the reason and some statistics.
        let text = with_causes(&error);
        tracing::debug!("{text}");
        // Lockdown withdraws the helpers that read kernel memory, which every supported kernel has.
        let is_refusal =
            |line: &str| line.contains("unknown func") || line.contains("cannot use helper");
        if text.lines().any(|line| is_refusal(line) && line.contains("bpf_probe_read")) {
            return Self::Lockdown;
        }
        let lines: Vec<&str> = text.lines().collect();
        Self::Load(lines[lines.len().saturating_sub(6)..].join("; "))
    }
}

fn with_causes(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(error.source(), |cause| cause.source());
    causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}"))
}
