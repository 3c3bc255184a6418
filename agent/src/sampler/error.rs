//! Why sampling cannot start or go on, and what to do about it.

use std::io;

use super::{MAX_STREAMS, btf};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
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
        "cannot open a perf event on CPU {cpu}: {cause} (where kernel.perf_event_paranoid is above \
         2, this takes CAP_SYS_ADMIN; a seccomp profile must allow perf_event_open)"
    )]
    PerfEvent { cpu: u32, cause: io::Error },
    #[error(
        "the node is at its limit of {MAX_STREAMS} eBPF events captured at once (try again when a \
         capture is over)"
    )]
    TooManyStreams,
    #[error("cannot {action}: {cause}")]
    System { action: &'static str, cause: String },
    #[error("sampling stopped unexpectedly (please report this, with the log above)")]
    Stopped,
}

impl Error {
    pub(crate) fn system<E: std::error::Error>(action: &'static str) -> impl Fn(E) -> Self {
        move |error| Self::System { action, cause: with_causes(&error) }
    }

    pub(super) fn load<E: std::error::Error>(error: E) -> Self {
        // A verifier log runs to megabytes, and its last lines hold the reason and some statistics.
        let text = with_causes(&error);
        tracing::debug!("{text}");
        let lines: Vec<&str> = text.lines().collect();
        Self::Load(lines[lines.len().saturating_sub(6)..].join("; "))
    }
}

fn with_causes(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(error.source(), |cause| cause.source());
    causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}"))
}
