//! The sampler's thread: it empties the kernel's buffers, and closes each interval.

mod intake;
mod intervals;
mod waits;

use std::collections::VecDeque;
use std::os::fd::AsFd as _;
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use pilotlight_agent_ebpf::maps::{CONTINUOUS, RECENT_TICKS};
use pilotlight_agent_ebpf::waits::WAITS;
use rustix::event::{PollFd, PollFlags, Timespec};

use self::intake::Timed;
use super::clock::Moment;
use super::late::LateSamples;
use super::streams::{Captures, Measured, Opening};
use super::stuck::StuckThreads;
use super::{Config, Naming};
use crate::binary::files::{Inspected, Inspectors};
use crate::go_heap::{GoHeaps, Reading};
use crate::kernel::{Cpus, Filter, Kernel, period_nanos};
use crate::labels::{LabelSources, Search};
use crate::metrics::Metrics;
use crate::runtimes::{Batch, Runtimes};
use crate::stack::{Capacity, Interval, MAX_WAIT, RawMemory, Record, Release, Tally, Waits};
use crate::sys::{Error, Inbox, Mailbox, monotonic_nanos};
use crate::target::Targets;
use crate::unwind::{Built, Processes, Tables};

/// A sleep bounds how long the kernel keeps a mapping that another has replaced.
const USUAL_SLEEP: Duration = Duration::from_millis(250);
/// A library that was loaded a moment ago is the likeliest to be replaced, so no sleep is longer than the
/// newest one's age, or than this.
const SHORTEST_SLEEP: Duration = Duration::from_millis(30);
/// With no capture and no file to close.
const QUIET_SLEEP: Duration = Duration::from_millis(600);
/// While the last names are read, after sampling has stopped.
const DRAINING_SLEEP: Duration = Duration::from_millis(25);
/// No flush makes an interval shorter than this.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);

/// What other threads post to the sampler's.
pub(super) enum Event {
    Targets(Targets),
    Inspected(Inspected),
    Built(Built),
    /// What was read of some processes that have a runtime.
    Read(Batch),
    /// What was found of some processes' tracers.
    Searched(Search),
    /// What was read of some Go processes' heaps.
    Heaps(Reading),
    Open(Opening),
    Close(u32, Option<Measured>),
    /// A thread that was found stuck, now with a copy of its stack.
    Stuck(Box<Record>),
    /// Ends the interval early.
    Flush,
    Stop,
}

pub(super) struct EventLoop {
    pub(super) config: Config,
    cpus: Cpus,
    kernel: Kernel,
    filter: Filter,
    targets: Targets,
    captures: Captures,
    processes: Processes,
    inbox: Inbox<Event>,
    /// Changes that came too late for the last pass to be sure of their order.
    timeline: Vec<(u64, Timed)>,
    epoch: u32,
    tally: Tally,
    /// The tally of the epoch that is being closed.
    closing: Option<Tally>,
    late: LateSamples,
    /// It stays empty unless memory is followed.
    memory: RawMemory,
    /// And this unless waits are.
    waits: Waits,
    stuck: StuckThreads,
    /// When the current interval began, and when it is to end.
    began: Moment,
    due_nanos: u64,
    is_flushing: bool,
    ticks_read_nanos: u64,
    /// An interval for which the namer had no room yet.
    held_back: Option<Interval>,
    /// The same for files that are to be closed. No file is in more than two of them.
    releases: VecDeque<Release>,
    reviewed_nanos: u64,
    /// When some stream's clocks are next restarted.
    next_shift_nanos: u64,
    namer: SyncSender<Naming>,
    metrics: Metrics,
}

impl EventLoop {
    pub(super) fn new(
        mut config: Config,
        capacity: Capacity,
        targets: Targets,
        mailbox: Mailbox<Event>,
        inbox: Inbox<Event>,
        namer: SyncSender<Naming>,
        metrics: Metrics,
    ) -> Result<Self, Error> {
        let period = period_nanos(config.frequency);
        let (mut kernel, inputs) = Kernel::load(nanos(config.interval) / period, capacity)?;
        if config.follows_memory
            && let Err(error) = kernel.follow_memory()
        {
            tracing::warn!("memory is profiled without its stacks: {error}");
        }
        if config.follows_kills
            && let Err(error) = kernel.follow_kills()
        {
            tracing::warn!("the victims of OOM kills are not known: {error}");
        }
        if config.follows_waits
            && let Err(error) = kernel.follow_waits(config.cookie(WAITS))
        {
            tracing::warn!("waits are not profiled: {error}");
            config.follows_waits = false;
        }
        let cgroups = config.cgroups.clone();
        let mut filter = Filter::new(CONTINUOUS, kernel.target_map()?, cgroups, metrics.clone());
        let captures = Captures::new(metrics.clone());
        let inspectors = Inspectors::start(mailbox.of_kind(Event::Inspected))?;
        let label_sources =
            LabelSources::new(inputs.label_sources, mailbox.of_kind(Event::Searched));
        let runtimes =
            Runtimes::new(inputs.runtimes, mailbox.of_kind(Event::Read), capacity, metrics.clone());
        let tables = Tables::start(
            inputs.tables,
            config.table_budget_bytes as usize,
            mailbox.of_kind(Event::Built),
            metrics.clone(),
        )?;
        filter.set(&targets);
        let mut cpus = Cpus::new(config.cookie(CONTINUOUS), period);
        cpus.follow_hotplug(&kernel)?;
        let processes = Processes::new(
            inputs.processes,
            tables,
            runtimes,
            (label_sources, GoHeaps::new(mailbox.of_kind(Event::Heaps))),
            inspectors,
            capacity,
            metrics.clone(),
        )?;
        let began = Moment::now();
        Ok(Self {
            due_nanos: began.nanos + nanos(config.interval),
            config,
            targets,
            cpus,
            kernel,
            filter,
            captures,
            processes,
            inbox,
            timeline: Vec::new(),
            epoch: 0,
            tally: Tally::default(),
            closing: None,
            late: LateSamples::default(),
            memory: RawMemory::default(),
            waits: Waits::default(),
            stuck: StuckThreads::new(mailbox.of_kind(Event::Stuck)),
            began,
            is_flushing: false,
            ticks_read_nanos: 0,
            held_back: None,
            releases: VecDeque::new(),
            reviewed_nanos: 0,
            next_shift_nanos: 0,
            namer,
            metrics,
        })
    }

    pub(super) fn run(mut self) -> Result<(), Error> {
        let length = nanos(self.config.interval);
        self.retarget_waits();
        // The first search begins to time the threads that are asleep already.
        self.search(true);
        while !self.pass(self.due_nanos)? {
            if let Some(interval) = self.held_back.take() {
                self.held_back = self.hand_over(interval)?;
            }
            self.hand_over_captures()?;
            self.release_files();
            let late = monotonic_nanos().checked_sub(self.due_nanos);
            self.is_flushing &= late.is_none();
            self.due_nanos += late.map_or(0, |late| (late / length + 1) * length);
            if (late.is_some() || self.tally.is_large()) && self.held_back.is_none() {
                let interval = self.close_interval()?;
                self.held_back = self.hand_over(interval)?;
                self.tidy()?;
            }
            self.thin()?;
        }
        self.finish()
    }

    /// Stops the ticks, gives the parked walks a while to end, and hands over what is left.
    fn finish(mut self) -> Result<(), Error> {
        self.cpus.stop_ticks();
        self.captures.close_all(&mut self.kernel);
        let stopped = Moment::now();
        let usage = self.filter.take_usage();
        self.processes.tables.wait_for_programs()?;
        let deadline = stopped.nanos + nanos(self.config.drain_timeout);
        self.pass(0)?;
        let is_waiting = |it: &Self| it.processes.is_waiting() || it.stuck.is_reading();
        while is_waiting(&self) && monotonic_nanos() < deadline {
            self.pass(deadline.min(monotonic_nanos() + nanos(DRAINING_SLEEP)))?;
        }
        self.advance(|_| true);
        self.take_lost_waits();
        self.captures.conclude(|_, _| true, &mut self.processes.tables);
        let mut last = self.close_interval()?;
        (last.end, last.usage) = (stopped.wall.max(last.start), usage);
        for interval in self.captures.concluded.drain(..).chain(self.held_back.take()).chain([last])
        {
            self.namer.send(Naming::Interval(interval.into())).map_err(|_| Error::Stopped)?;
        }
        // This keeps the files open until those are named.
        let rest = Release { files: self.processes.open_files.drain(), sampled: Vec::new() };
        self.namer.send(Naming::Release(rest)).map_err(|_| Error::Stopped)
    }

    /// Sleeps until there is work or it is `due`, then does the work. True if told to stop.
    fn pass(&mut self, due: u64) -> Result<bool, Error> {
        let longest = self.longest_sleep();
        let wake = due.min(self.next_shift_nanos).min(self.next_search_nanos());
        let left = Duration::from_nanos(wake.saturating_sub(monotonic_nanos()));
        // A sleep may be half as long again, if that spares a second one.
        self.sleep(if left <= longest + longest / 2 { left } else { longest })?;
        // At once, so that a restart's time is the random one, and not the end of some work.
        let now = monotonic_nanos();
        self.next_shift_nanos = self.cpus.shift_phase(now).min(self.captures.shift_phases(now));
        // An answer is taken after the changes from before it, which may have outdated it.
        let events = self.inbox.take();
        self.search(false);
        self.read_kernel();
        if now >= self.ticks_read_nanos + nanos(self.sleep_within_tick_log()) {
            self.read_ticks();
        }
        let mut stop = false;
        for event in events {
            match event {
                Event::Targets(targets) => {
                    // The files of a container that has gone must not be held for any process.
                    if self.filter.set(&targets) {
                        self.processes.check_all(now);
                    }
                    self.targets = targets;
                    self.retarget_waits();
                }
                Event::Inspected(answer) => self.processes.take_inspection(answer),
                Event::Built(built) => self.processes.tables.take(built),
                Event::Read(batch) => self.take_read(batch),
                Event::Searched(search) => self.processes.label_sources.take(search),
                Event::Heaps(reading) => {
                    self.processes.go_heaps.take(reading).for_each(|it| self.memory.add_heap(it));
                }
                Event::Open(opening) => {
                    let continuous = self.config.follows_waits.then_some(&self.targets);
                    let prepare =
                        |all: &_, kernel: &mut _| waits::retarget(continuous, all, kernel);
                    self.captures.open(opening, &self.config, &mut self.kernel, prepare);
                    self.next_shift_nanos = 0;
                }
                Event::Close(stream, measured) => {
                    self.captures.close(stream, measured, &mut self.kernel)
                }
                Event::Stuck(record) => self.take_stuck(*record),
                Event::Flush => self.flush(),
                Event::Stop => stop = true,
            }
        }
        let deadline = monotonic_nanos().saturating_sub(nanos(MAX_WAIT));
        self.advance(|header| header.time_nanos < deadline);
        let load = |stage| self.kernel.load_label_stage(stage);
        self.processes.label_sources.publish(load);
        self.processes.label_sources.dispatch();
        Ok(stop)
    }

    /// Has each stream sampled less often for as long as something that it fills is near its limit.
    fn thin(&mut self) -> Result<(), Error> {
        let shared = self.processes.thinning();
        let own = |stream: u32| match stream {
            CONTINUOUS => self.tally.thinning(),
            _ => self.captures.thinning(stream),
        };
        let thinning = std::array::from_fn(|stream| own(stream as u32).max(shared));
        self.kernel.update_control(|control| control.thinning = thinning)
    }

    fn longest_sleep(&self) -> Duration {
        let Processes { runtimes, open_files, newest_file_nanos, .. } = &self.processes;
        let is_quiet = !open_files.is_closing() && self.captures.tallies().next().is_none();
        let wanted = runtimes.longest_pause().min(if is_quiet { QUIET_SLEEP } else { USUAL_SLEEP });
        let age = Duration::from_nanos(monotonic_nanos().saturating_sub(*newest_file_nanos));
        wanted.min(age.max(SHORTEST_SLEEP)).min(self.sleep_within_tick_log())
    }

    fn sleep_within_tick_log(&self) -> Duration {
        sleep_within_tick_log(self.config.frequency + self.captures.frequency())
    }

    fn flush(&mut self) {
        let soon = monotonic_nanos() + nanos(waits::SEARCH_LEAD);
        self.due_nanos = self.due_nanos.min(soon.max(self.began.nanos + nanos(SHORTEST_INTERVAL)));
        self.is_flushing = true;
    }

    fn sleep(&self, time: Duration) -> Result<(), Error> {
        let fds = [self.inbox.as_fd(), self.kernel.records.as_fd()].into_iter();
        let fds = fds.chain(self.cpus.change_descriptors());
        let mut fds: Vec<_> = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let timeout = Timespec { tv_sec: 0, tv_nsec: time.subsec_nanos().into() };
        match rustix::event::poll(&mut fds, Some(&timeout)) {
            Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
            Err(error) => Err(Error::system("wait for samples")(error)),
        }
    }
}

/// All streams share a CPU's log of ticks, which must not wrap between two passes. A sleep fills a
/// third of it, which leaves room for a longer one and for the pass's own work.
fn sleep_within_tick_log(ticks_per_second: u32) -> Duration {
    Duration::from_secs(RECENT_TICKS as u64) / (3 * ticks_per_second.max(1))
}

fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The log holds the ticks of the longest sleep, with any number of captures at the top frequency.
    #[test]
    fn tick_log_outlasts_a_sleep() {
        for rate in [1, 99, 999, 99 + 2 * 999, 9 * 999] {
            let longest = sleep_within_tick_log(rate).mul_f64(1.5);
            assert!(longest.as_secs_f64() * f64::from(rate) <= RECENT_TICKS as f64 / 2.0 + 1.0);
        }
        assert!(sleep_within_tick_log(99) > QUIET_SLEEP);
    }
}
