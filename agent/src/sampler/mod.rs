//! Samples the targets' stacks in the kernel, and hands over a block for each interval.

mod clock;
mod event_loop;
mod late;
mod stack_reader;
mod streams;
mod stuck;

use std::sync::mpsc;
use std::time::Duration;

use pilotlight_agent_ebpf::maps;
use pilotlight_profile::Labels;
use rustix::process::{Resource, Rlimit};
use tokio::sync::{mpsc as channel, oneshot};

use self::event_loop::{Event, EventLoop};
pub(crate) use self::streams::{Measured, Stream, Streams};
use crate::kernel::online_cpus;
use crate::metrics::Metrics;
use crate::stack::{Capacity, Interval, Named, Release};
use crate::symbols::{Debuginfod, Namer};
use crate::sys::{Error, Mailbox, keep_heap_small, spawn, trim_heap};
use crate::target::Targets;
use crate::usage::Cgroups;

/// How many jobs may wait for the namer. The current interval grows longer while they do.
const MAX_NAMER_JOBS: usize = 2;

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub(crate) frequency: u32,
    pub(crate) interval: Duration,
    /// Sampled as the target with cgroup ID 0, by any stream that has that target.
    pub(crate) tree: Option<ProcessTree>,
    /// Whether intervals also bring page faults and Go's heaps.
    pub(crate) follows_memory: bool,
    /// Whether they also bring the victims of OOM kills.
    pub(crate) follows_kills: bool,
    /// Whether they also bring waits. A capture can have those in any case.
    pub(crate) follows_waits: bool,
    /// Set if they also say how much each target was throttled.
    pub(crate) cgroups: Option<Cgroups>,
    /// Added to every series.
    pub(crate) labels: Labels,
    pub(crate) table_budget_bytes: u64,
    /// With none, frames get every detail that can be had, however long that takes and
    /// their files stay open.
    pub(crate) symbol_budget_bytes: Option<u64>,
    /// How long stacks may wait for their tables once sampling has stopped.
    pub(crate) drain_timeout: Duration,
    pub(crate) debuginfod: Option<Debuginfod>,
}

/// A process's descendants, present and future.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ProcessTree {
    pub(crate) root_pid: u32,
    pub(crate) with_root: bool,
}

impl Config {
    /// What the kernel is told of stream `id`.
    fn cookie(&self, id: u32) -> maps::Stream {
        let tree = self.tree.unwrap_or(ProcessTree { root_pid: 0, with_root: true });
        let (root_pid, skips_root) = (tree.root_pid, u8::from(!tree.with_root));
        maps::Stream { id: id as u16, trigger: maps::Trigger::TICK, skips_root, root_pid }
    }
}

/// What the namer is given. It keeps the order, so no file is closed under an earlier interval.
#[derive(Debug)]
enum Naming {
    Interval(Box<Interval>),
    Release(Release),
}

/// The handle on a running sampler. Dropping it stops the sampling.
pub(crate) struct Sampler {
    pub(crate) capacity: Capacity,
    /// False if that was not asked for, or the kernel has refused.
    pub(crate) follows_waits: bool,
    mailbox: Mailbox<Event>,
    named: channel::Receiver<Named>,
    outcome: oneshot::Receiver<Result<(), Error>>,
}

impl Sampler {
    /// Returns once `targets` are being sampled.
    pub(crate) async fn start(
        config: Config,
        targets: Targets,
        metrics: Metrics,
    ) -> Result<Self, Error> {
        keep_heap_small();
        // Every open file takes up to three descriptors.
        let files = rustix::process::getrlimit(Resource::Nofile);
        let _ = rustix::process::setrlimit(
            Resource::Nofile,
            Rlimit { current: files.maximum, ..files },
        );

        let capacity = Capacity::new(online_cpus()?.len(), config.frequency);
        let (to_namer, jobs) = mpsc::sync_channel::<Naming>(MAX_NAMER_JOBS);
        let (named_sender, named) = channel::channel(1);
        let (mailbox, inbox) = Mailbox::open()?;
        let (started_sender, started) = oneshot::channel();
        let (outcome_sender, outcome) = oneshot::channel();
        let (our_config, our_metrics, our_mailbox) =
            (config.clone(), metrics.clone(), mailbox.clone());
        spawn("sampler", move || {
            let events = EventLoop::new(
                our_config,
                capacity,
                targets,
                our_mailbox,
                inbox,
                to_namer,
                our_metrics,
            );
            let outcome = events.and_then(|events| {
                trim_heap();
                let _ = started_sender.send(events.config.follows_waits);
                events.run()
            });
            let _ = outcome_sender.send(outcome);
        })?;
        let mut sampler = Self { capacity, follows_waits: false, mailbox, named, outcome };
        match started.await {
            Ok(follows_waits) => sampler.follows_waits = follows_waits,
            Err(_) => return Err(sampler.outcome().await.err().unwrap_or(Error::Stopped)),
        }

        let mut namer =
            Namer::new(config.symbol_budget_bytes, config.debuginfod, config.labels, metrics)?;
        spawn("namer", move || {
            jobs.iter().all(|job| match job {
                Naming::Interval(interval) => match namer.name(*interval) {
                    // Whoever asked for a capture may have gone.
                    (named, Some(reply)) => reply.send(named).is_ok() || !named_sender.is_closed(),
                    (named, None) => named_sender.blocking_send(named).is_ok(),
                },
                Naming::Release(release) => {
                    namer.release(&release);
                    true
                }
            });
        })?;
        Ok(sampler)
    }

    pub(crate) fn set_targets(&self, targets: Targets) {
        self.mailbox.post(Event::Targets(targets));
    }

    pub(crate) fn streams(&self) -> Streams {
        Streams(self.mailbox.clone())
    }

    /// Ends the sampling. [`Self::next`] still gives what was sampled until now.
    pub(crate) fn stop(&self) {
        self.mailbox.post(Event::Stop);
    }

    /// The next interval, or `None` after the last. Then [`Self::outcome`] says why it was the last.
    pub(crate) async fn next(&mut self) -> Option<Named> {
        self.named.recv().await
    }

    pub(crate) async fn outcome(&mut self) -> Result<(), Error> {
        (&mut self.outcome).await.unwrap_or(Err(Error::Stopped))
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        self.stop();
    }
}
