//! What a capture's stream has in the kernel: its clocks and its counts.

use std::os::fd::{AsFd, OwnedFd};

use pilotlight_agent_ebpf::maps::{CountKey, MAX_COUNTS, Stream};

use super::phase::Phase;
use super::programs::CountMap;
use super::{Kernel, cpus, syscalls};
use crate::sys::{Error, monotonic_nanos};

/// The perf events and the count map of one capture's stream.
pub(crate) struct AttachedStream {
    id: u32,
    /// Each link keeps its event open.
    links: Vec<OwnedFd>,
    /// The events that tick, if it samples CPU time.
    clocks: Vec<OwnedFd>,
    phase: Phase,
    counts: CountMap,
}

impl Kernel {
    /// Gives `stream` its counts and, if it `has_ticks`, its clocks. After an error, the caller still
    /// has to [`Self::release`].
    pub(crate) fn attach(
        &mut self,
        stream: Stream,
        has_ticks: bool,
        period_nanos: u64,
    ) -> Result<AttachedStream, Error> {
        let failed = Error::system("make a capture's maps");
        let (id, online) = (u32::from(stream.id), cpus::online()?);
        // A stack has an entry that says it was sent, and another for each set of labels.
        let room = (online.len() as u64 * 16_384).clamp(65_536, MAX_COUNTS) as u32;
        let counts = CountMap::create(room, 0).map_err(&failed)?;
        self.stream_counts.insert(id, &counts, 0).map_err(&failed)?;
        let phase = Phase::new(period_nanos, monotonic_nanos());
        let mut attached =
            AttachedStream { id, links: Vec::new(), clocks: Vec::new(), phase, counts };
        for cpu in online.into_iter().filter(|_| has_ticks) {
            let failed = |cause| Error::PerfEvent { cpu, cause };
            let period = attached.phase.clock_period_nanos;
            let clock = cpus::open_trigger(cpu, stream, period).map_err(failed)?;
            let link = syscalls::link(self.program.as_fd(), &clock, bytemuck::cast(stream));
            attached.links.push(link.map_err(failed)?);
            attached.clocks.push(clock);
        }
        Ok(attached)
    }

    /// Takes a stream's counts from the programs, and returns once none is still using them.
    pub(crate) fn release(&mut self, id: u32) {
        // A map that is not there was never added.
        let _ = self.stream_counts.remove(&id);
    }

    /// Ends a stream, and returns what was counted.
    pub(crate) fn detach(&mut self, attached: AttachedStream) -> Vec<(CountKey, u64)> {
        // The map goes first: that takes effect on every CPU at once.
        self.release(attached.id);
        drop(attached.links);
        syscalls::drain(&attached.counts)
            .inspect_err(|error| tracing::warn!("cannot read a capture's counts: {error}"))
            .unwrap_or_default()
    }
}

impl AttachedStream {
    /// Restarts the clocks if that is due, and gives the time when it next is.
    pub(crate) fn shift_phase(&mut self, now_nanos: u64) -> u64 {
        self.phase.shift_if_due(now_nanos, self.clocks.iter().map(AsFd::as_fd))
    }
}
