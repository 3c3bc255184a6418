//! The perf events on each online CPU: one that ticks, one for page faults, and one that reports
//! changes to processes.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};

use perf_event_open_sys::bindings::{self as perf, perf_event_attr};
use pilotlight_agent_ebpf::maps::{Stream, Trigger};

use super::phase::Phase;
use super::syscalls::{self, PerfBuffer};
use super::{Kernel, changes};
use crate::sys::{Error, monotonic_nanos};

/// Holds the changes of about 300 process starts. The agent is woken when it is a quarter full.
const CHANGE_BUFFER_BYTES: usize = 256 << 10;

pub(crate) fn online() -> Result<Vec<u32>, Error> {
    aya::util::online_cpus().map_err(|(_, error)| Error::system("list the online CPUs")(error))
}

/// The event that makes `stream` take a sample on `cpu`.
pub(crate) fn open_trigger(cpu: u32, stream: Stream, period_nanos: u64) -> io::Result<OwnedFd> {
    let mut attr = perf_event_attr::default();
    let (event, period) = match stream.trigger {
        // It comes once the page is there, and not again for a fault that was retried.
        Trigger::FAULT => (perf::PERF_COUNT_SW_PAGE_FAULTS_MIN, 1),
        // The software clock, because virtual machines often have no cycle counter.
        _ => (perf::PERF_COUNT_SW_CPU_CLOCK, period_nanos),
    };
    (attr.config, attr.sample_period) = (event.into(), period);
    attr.set_exclude_idle(1);
    syscalls::open_event(attr, cpu)
}

#[derive(Debug)]
pub(crate) struct Cpus {
    stream: Stream,
    phase: Phase,
    open: BTreeMap<u32, Cpu>,
}

#[derive(Debug)]
struct Cpu {
    /// The programs run for as long as these are open.
    links: Vec<OwnedFd>,
    clock: OwnedFd,
    changes: OwnedFd,
    buffer: PerfBuffer,
}

impl Cpus {
    pub(crate) fn new(stream: Stream, period_nanos: u64) -> Self {
        Self { stream, phase: Phase::new(period_nanos, monotonic_nanos()), open: BTreeMap::new() }
    }

    /// Restarts the clocks if that is due, and gives the time when it next is.
    pub(crate) fn shift_phase(&mut self, now_nanos: u64) -> u64 {
        self.phase.shift_if_due(now_nanos, self.open.values().map(|cpu| cpu.clock.as_fd()))
    }

    /// Opens events on the CPUs that have come online, and says whether there were any.
    pub(crate) fn follow_hotplug(&mut self, kernel: &Kernel) -> Result<bool, Error> {
        let online = online()?;
        // An event stays silent after its CPU has been offline, however briefly.
        self.open.retain(|number, cpu| online.contains(number) && cpu.is_ticking());
        let before = self.open.len();
        for cpu in online {
            if self.open.contains_key(&cpu) {
                continue;
            }
            match Cpu::open(cpu, kernel, self.stream, self.phase.clock_period_nanos) {
                Ok(events) => drop(self.open.insert(cpu, events)),
                // It has gone offline again.
                Err(Error::PerfEvent { cause, .. })
                    if cause.raw_os_error() == Some(libc::ENODEV) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(self.open.len() > before)
    }

    pub(crate) fn change_descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.open.values().map(|cpu| cpu.changes.as_fd())
    }

    /// Appends the waiting records of every CPU, for [`changes::parse`].
    pub(crate) fn drain_changes(&mut self, out: &mut Vec<u8>) {
        self.open.values_mut().for_each(|cpu| cpu.buffer.drain_into(out));
    }

    pub(crate) fn stop_ticks(&mut self) {
        self.open.values_mut().for_each(|cpu| cpu.links.clear());
    }
}

impl Cpu {
    fn open(cpu: u32, kernel: &Kernel, stream: Stream, period: u64) -> Result<Self, Error> {
        let failed = |cause| Error::perf_event(cpu, cause);
        let bytes = CHANGE_BUFFER_BYTES.max(rustix::param::page_size());
        let changes =
            syscalls::open_event(changes::attributes(bytes as u32 / 4), cpu).map_err(failed)?;
        let buffer =
            PerfBuffer::map(&changes, bytes).map_err(|cause| match cause.raw_os_error() {
                Some(libc::ENODEV) => failed(cause),
                _ => Error::perf_buffer(cause),
            })?;

        let clock = open_trigger(cpu, stream, period).map_err(failed)?;
        let ticks = syscalls::link(kernel.program.as_fd(), &clock, bytemuck::cast(stream));
        let mut links = vec![ticks.map_err(failed)?];
        if let Some(program) = &kernel.fault_program {
            let stream = Stream { trigger: Trigger::FAULT, ..stream };
            let faults = open_trigger(cpu, stream, period).map_err(failed)?;
            links.push(
                syscalls::link(program.as_fd(), &faults, bytemuck::cast(stream)).map_err(failed)?,
            );
        }
        Ok(Self { links, clock, changes, buffer })
    }

    fn is_ticking(&self) -> bool {
        let nanos = || {
            let mut bytes = [0; 8];
            rustix::io::read(&self.clock, &mut bytes).map(|_| bytes)
        };
        nanos() != nanos()
    }
}
