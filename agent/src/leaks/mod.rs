//! Finds what some processes allocate during a capture and still hold at its end.
//!
//! Each `process` gets a `watch`, which probes its allocator for as much of the time as the budget
//! allows, and keeps a `ledger` of its blocks and the `balance` of each size. From those comes an
//! `estimate` for the whole time. `python` knows the objects whose stacks mislead, and `inspector`
//! asks Node for its own heap. `docs/memory.md` has the method.

mod balance;
mod estimate;
mod inspector;
mod ledger;
mod process;
mod python;
mod report;
mod supervisor;
mod watch;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use pilotlight_agent_ebpf::maps::TargetKey;
use pilotlight_profile::Block;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use self::supervisor::Job;
use crate::sampler::{ProcessTree, Streams};
use crate::stack::Sampled;
use crate::sys::{self, spawn};
use crate::target::{CgroupId, Target};

/// A process can hold up a look at its memory.
const FINISH_TIME: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Sampler(#[from] sys::Error),
    #[error(
        "probes on an allocator need Linux 6.6 or later, and this is {0} (`resident` shows large \
         blocks on any kernel)"
    )]
    OldKernel(String),
    #[error(
        "on Linux {0}, a probe on a return can kill a process that runs under seccomp (use 6.12.14 \
         or later, or 6.13.3 or later)"
    )]
    Seccomp(String),
    #[error("cannot probe the allocator: {0} (the kernel needs CONFIG_UPROBES)")]
    Attach(io::Error),
    #[error("a Go program needs no capture: its heap is always profiled (query inuse_space)")]
    Go,
    #[error(
        "no process has an allocator that can be found (a static program needs its symbols; \
         `resident` shows large blocks in any program)"
    )]
    NoAllocator,
    #[error("no process lived for long enough to be probed")]
    NoProcess,
    #[error("a process did not let its memory be read within {FINISH_TIME:?}")]
    Stuck,
}

/// Whose memory to follow.
pub(crate) struct Subject {
    pub(crate) cgroup: CgroupId,
    pub(crate) target: Arc<Target>,
    /// If it is set, the target is no cgroup.
    pub(crate) tree: Option<ProcessTree>,
}

pub(crate) struct Leaks {
    /// It has one slice.
    pub(crate) block: Block,
    /// What was found and what was missed, in words.
    pub(crate) notes: Vec<String>,
}

/// A capture that has begun. Dropping it takes the probes away.
pub(crate) struct Capture {
    stream: crate::sampler::Stream,
    cgroup: CgroupId,
    stop: tokio_util::sync::DropGuard,
    findings: oneshot::Receiver<Result<report::Findings, Error>>,
}

impl Capture {
    /// The probes may cost each process `budget_percent` of its own CPU time.
    pub(crate) async fn start(
        streams: &Streams,
        subject: Subject,
        budget_percent: u32,
    ) -> Result<Self, Error> {
        let Subject { cgroup, target, tree } = subject;
        let directory = target.directory.clone();
        let stream = streams.open(Sampled::Leaks, 1, [(cgroup, target)].into()).await?;
        let stop = CancellationToken::new();
        let job = Job {
            maps: Arc::clone(&stream.maps),
            target: TargetKey { stream: stream.id.into(), cgroup: cgroup.0 },
            directory,
            tree,
            budget: f64::from(budget_percent) / 100.0,
            stop: stop.clone(),
        };
        let stop = stop.drop_guard();
        let ((begun, has_begun), (found, findings)) = (oneshot::channel(), oneshot::channel());
        spawn("leaks", move || _ = found.send(job.run(|| _ = begun.send(()))))?;
        let capture = Self { stream, cgroup, stop, findings };
        match timeout(FINISH_TIME, has_begun).await.map_err(|_| Error::Stuck)? {
            Ok(()) => Ok(capture),
            Err(_) => Err(capture.finish().await.err().unwrap_or(Error::NoProcess)),
        }
    }

    pub(crate) async fn finish(self) -> Result<Leaks, Error> {
        drop(self.stop);
        let findings = timeout(FINISH_TIME, self.findings).await.map_err(|_| Error::Stuck)?;
        let mut findings = findings.map_err(|_| sys::Error::Stopped)??;
        let mut blocks = self.stream.finish(Some(findings.take_measured())).await?;
        Ok(findings.complete(blocks.remove(&self.cgroup).ok_or(sys::Error::Stopped)?))
    }
}
