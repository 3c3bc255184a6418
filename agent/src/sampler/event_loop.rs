//! The sampler's thread: it empties the kernel's buffers, and closes each interval.

use std::collections::VecDeque;
use std::os::fd::AsFd as _;
use std::sync::mpsc::{SyncSender, TrySendError};
use std::time::Duration;

use pilotlight_agent_ebpf::maps::{CONTINUOUS, RECENT_TICKS, Trigger};
use pilotlight_agent_ebpf::record::Header;
use pilotlight_agent_ebpf::unwind::End;
use rustix::event::{PollFd, PollFlags, Timespec};

use super::clock::{Moment, interval_start};
use super::late::Late;
use super::streams::{Captures, Measured, Opening};
use super::{Config, Naming};
use crate::binary::files::{Inspected, Inspectors};
use crate::go_heap::{GoHeaps, Reading};
use crate::kernel::{Change, Cpus, Filter, Kernel, changes, online_cpus, period_nanos};
use crate::labels::{LabelSources, Search};
use crate::metrics::Metrics;
use crate::runtimes::{Batch, Runtimes};
use crate::stack::{
    Call, Capacity, Interval, MAX_WAIT, RawMemory, Record, Release, Sampled, Tally,
};
use crate::sys::{Error, Inbox, Mailbox, monotonic_nanos, trim_heap};
use crate::target::Targets;
use crate::unwind::{Built, Processes, Replaced, Tables};

/// A sleep bounds how long the kernel keeps a mapping that another has replaced.
const USUAL_SLEEP: Duration = Duration::from_millis(250);
/// With no capture and no file to close.
const QUIET_SLEEP: Duration = Duration::from_millis(600);
/// While the last names are read, after sampling has stopped.
const DRAINING_SLEEP: Duration = Duration::from_millis(25);
/// The least time between two looks at which files are still mapped.
const REVIEW_GAP: Duration = Duration::from_millis(200);
const INTERVALS_BETWEEN_TRIMS: u32 = 6;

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
    /// A thread that was found asleep, now with a copy of its stack.
    Sleeper(Box<Record>),
    Stop,
}

#[expect(clippy::large_enum_variant, reason = "a box would cost each copy one more allocation")]
enum Timed {
    Change(Change),
    Copy(Record),
}

pub(super) struct EventLoop {
    config: Config,
    cpus: Cpus,
    kernel: Kernel,
    filter: Filter,
    captures: Captures,
    processes: Processes,
    inbox: Inbox<Event>,
    /// Changes that came too late for the last pass to be sure of their order.
    timeline: Vec<(u64, Timed)>,
    epoch: u32,
    tally: Tally,
    /// The tally of the epoch that is being closed.
    closing: Option<Tally>,
    late: Late,
    /// It stays empty unless memory is followed.
    memory: RawMemory,
    /// When the current interval began.
    began: Moment,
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
        config: Config,
        targets: &Targets,
        mailbox: Mailbox<Event>,
        inbox: Inbox<Event>,
        namer: SyncSender<Naming>,
        metrics: Metrics,
    ) -> Result<Self, Error> {
        let period = period_nanos(config.frequency);
        let capacity = Capacity::new(online_cpus()?.len(), config.frequency);
        let (mut kernel, mut inputs) = Kernel::load(nanos(config.interval) / period, capacity)?;
        if config.follows_memory
            && let Err(error) = kernel.follow_memory(&mut inputs.hooks.programs)
        {
            tracing::warn!("memory is profiled without its stacks or its victims: {error}");
        }
        let mut filter = Filter::new(CONTINUOUS, inputs.hooks.target_map()?, metrics.clone());
        let captures =
            Captures::new(inputs.hooks, mailbox.of_kind(Event::Sleeper), metrics.clone());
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
        filter.set(targets);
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
        Ok(Self {
            config,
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
            late: Late::default(),
            memory: RawMemory::default(),
            began: Moment::now(),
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
        let mut due = self.began.nanos + length;
        while !self.pass(due)? {
            if let Some(interval) = self.held_back.take() {
                self.held_back = self.hand_over(interval)?;
            }
            self.hand_over_captures()?;
            self.release_files();
            let late = monotonic_nanos().checked_sub(due);
            due += late.map_or(0, |late| (late / length + 1) * length);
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
        self.captures.close_all();
        let stopped = Moment::now();
        let usage = self.filter.take_usage();
        self.processes.tables.wait_for_programs()?;
        let deadline = stopped.nanos + nanos(self.config.drain_timeout);
        self.pass(0)?;
        while self.processes.is_waiting() && monotonic_nanos() < deadline {
            self.pass(deadline.min(monotonic_nanos() + nanos(DRAINING_SLEEP)))?;
        }
        self.advance(|_| true);
        self.captures.conclude(|_| true, &mut self.processes.tables);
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
        let wake = due.min(self.next_shift_nanos);
        let left = Duration::from_nanos(wake.saturating_sub(monotonic_nanos()));
        // A sleep may be half as long again, if that spares a second one.
        self.sleep(if left <= longest + longest / 2 { left } else { longest })?;
        // At once, so that a restart's time is the random one, and not the end of some work.
        let now = monotonic_nanos();
        self.next_shift_nanos = self.cpus.shift_phase(now).min(self.captures.shift_phases(now));
        // An answer is taken after the changes from before it, which may have outdated it.
        let events = self.inbox.take();
        self.read_kernel();
        let mut stop = false;
        for event in events {
            match event {
                Event::Targets(targets) => {
                    // The files of a container that has gone must not be held for any process.
                    if self.filter.set(&targets) {
                        self.processes.check_all(now);
                    }
                }
                Event::Inspected(answer) => self.processes.take_inspection(answer),
                Event::Built(built) => self.processes.tables.take(built),
                Event::Read(batch) => self.take_read(batch),
                Event::Searched(search) => self.processes.label_sources.take(search),
                Event::Heaps(reading) => {
                    self.processes.go_heaps.take(reading).for_each(|it| self.memory.add_heap(it));
                }
                Event::Open(opening) => {
                    self.captures.open(opening, &self.config, self.kernel.program.as_fd());
                    self.next_shift_nanos = 0;
                }
                Event::Close(stream, measured) => self.captures.close(stream, measured),
                Event::Sleeper(record) => self.take_sleeper(*record),
                Event::Stop => stop = true,
            }
        }
        let deadline = monotonic_nanos().saturating_sub(nanos(MAX_WAIT));
        self.advance(|header| header.time_nanos < deadline);
        let load = |stage| self.kernel.load_label_stage(&mut self.captures.hooks.programs, stage);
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
        self.kernel.steer(|control| control.thinning = thinning)
    }

    fn longest_sleep(&self) -> Duration {
        let Processes { runtimes, open_files, .. } = &self.processes;
        let is_quiet = !open_files.is_closing() && self.captures.tallies().next().is_none();
        let wanted = runtimes.longest_pause().min(if is_quiet { QUIET_SLEEP } else { USUAL_SLEEP });
        wanted.min(sleep_within_tick_log(self.config.frequency + self.captures.frequency()))
    }

    fn take_sleeper(&mut self, mut record: Record) {
        if record.end == End::Pending {
            if self.captures.still_sleeps(&record) {
                return self.processes.accept(record);
            }
            // The thread may have run before its stack was read, so the stack is cut.
            (record.end, record.thread_pointer) = (End::NotReady, None);
        }
        self.captures.add(&record);
    }

    fn take_read(&mut self, Batch { cgroup, jobs }: Batch) {
        self.processes.runtimes.end_batch(cgroup);
        for mut job in jobs {
            self.processes.add_images(job.process, std::mem::take(&mut job.images));
            let load =
                |unwinder| self.kernel.load_unwinder(&mut self.captures.hooks.programs, unwinder);
            for mut sleeper in self.processes.runtimes.take(job, load) {
                if !self.captures.still_sleeps(&sleeper) {
                    sleeper.frames.retain(|call| !matches!(call, Call::Reference(_)));
                }
                self.processes.finished.push(sleeper);
            }
        }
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

    /// Takes the stacks and the changes to processes, and plays them in the order of their times.
    fn read_kernel(&mut self) {
        // Every CPU's changes up to this time are in its buffer before any buffer is read.
        let mut settled = monotonic_nanos();
        // An overloaded agent would never find the ring empty. This takes all that it holds now.
        let mut left_bytes = self.kernel.ring_bytes;
        while left_bytes > 0
            && let Some(bytes) = self.kernel.records.next()
        {
            left_bytes = left_bytes.saturating_sub(bytes.len());
            if self.memory.add_short(&bytes) {
                continue;
            }
            let Some(mut record) = Record::parse(&bytes) else { continue };
            if !record.labels.words.is_empty() {
                record.labels.attribute_names =
                    self.processes.label_sources.attribute_names(&record.header.process);
            }
            if record.end == End::Pending {
                self.metrics.stack_copies.inc();
                settled = settled.max(record.header.time_nanos);
                self.timeline.push((record.header.time_nanos, Timed::Copy(record)));
                continue;
            }
            let Some(record) = self.processes.runtimes.resolve(record) else { continue };
            if record.header.trigger == Trigger::FAULT {
                self.memory.add_stack(&record);
            } else if record.stream() == CONTINUOUS {
                self.metrics.new_stacks.inc_by(u64::from(record.header.omits_frames == 0));
                let closing = self.closing.as_mut().filter(|_| record.header.epoch != self.epoch);
                closing.unwrap_or(&mut self.tally).add_counted(&record);
            } else if let Some(tally) = self.captures.tally_of(record.stream()) {
                tally.add_counted(&record);
            }
        }
        let mut bytes = Vec::new();
        self.cpus.drain_changes(&mut bytes);
        self.timeline
            .extend(changes::parse(&bytes).map(|(time, change)| (time, Timed::Change(change))));
        self.timeline.sort_by_key(|&(time, _)| time);
        let count = self.timeline.partition_point(|&(time, _)| time <= settled);
        for (time, item) in self.timeline.drain(..count) {
            match item {
                Timed::Change(change) => {
                    if let Change::Exit { pid } | Change::Exec { pid } = change {
                        self.memory.add_end(pid, time);
                    }
                    self.processes.apply(change, time);
                }
                Timed::Copy(record) => self.processes.accept(record),
            }
        }
        self.doubt_replaced();
        if let Some(log) = &mut self.kernel.log {
            log.flush();
        }
    }

    /// Marks the samples that the kernel walked with a mapping that had been replaced.
    fn doubt_replaced(&mut self) {
        let replaced = std::mem::take(&mut self.processes.replaced);
        if replaced.is_empty() {
            return;
        }
        for tick in self.kernel.recent_ticks() {
            let tally = match tick.key.target.stream as u32 {
                CONTINUOUS if tick.epoch == self.epoch => Some(&mut self.tally),
                CONTINUOUS => self.closing.as_mut(),
                stream => self.captures.tally_of(stream),
            };
            let is_before =
                |old: &&Replaced| old.pid == tick.pid && old.since_nanos <= tick.time_nanos;
            let files = Vec::from_iter(replaced.iter().filter(is_before).map(|old| old.file));
            if let Some(tally) = tally.filter(|_| !files.is_empty()) {
                tally.doubt(&tick, files);
            }
        }
    }

    fn advance(&mut self, is_overdue: impl Fn(&Header) -> bool) {
        self.processes.advance(is_overdue, |cgroup| self.filter.directory(cgroup));
        let Processes { finished, runtimes, .. } = &mut self.processes;
        for record in finished.drain(..).filter_map(|record| runtimes.resolve(record)) {
            match record.stream() {
                _ if record.header.trigger == Trigger::FAULT => self.memory.add_stack(&record),
                CONTINUOUS => self.late.tally_for(&record).unwrap_or(&mut self.tally).add(&record),
                _ => self.captures.add(&record),
            }
        }
        runtimes.dispatch();
    }

    /// Gives the namer each capture that is closed, once its walks have ended or had their time.
    fn hand_over_captures(&mut self) -> Result<(), Error> {
        self.captures.forget_abandoned();
        let closed = self.captures.closed();
        if !closed.is_empty() {
            self.read_kernel();
            let deadline = monotonic_nanos().saturating_sub(nanos(self.config.drain_timeout));
            let closed_at = |header: &Header| closed.get(&(header.key.target.stream as u32));
            self.advance(|header| closed_at(header).is_some_and(|&time| time < deadline));
            let parked = self.processes.parked_streams();
            self.captures.conclude(|stream| !parked.contains(&stream), &mut self.processes.tables);
        }
        while let Some(interval) = self.captures.concluded.pop() {
            if let Some(refused) = self.hand_over(interval)? {
                self.captures.concluded.push(refused);
                break;
            }
        }
        Ok(())
    }

    /// Switches the kernel to the other count map, and drains this one once nothing can add to it.
    fn close_interval(&mut self) -> Result<Interval, Error> {
        let closed = self.epoch;
        self.epoch = closed.wrapping_add(1);
        self.kernel.steer(|control| {
            control.epoch = self.epoch;
            control.withdrawn_tables = self.processes.tables.withdrawn();
        })?;
        let now = Moment::now();
        let began = std::mem::replace(&mut self.began, now);
        let usage = self.filter.take_usage();

        let next = self.tally.successor();
        self.closing = Some(std::mem::replace(&mut self.tally, next));
        self.processes.tables.wait_for_programs()?;
        self.read_kernel();
        let mut tally = self.closing.take().unwrap_or_default();
        tally.close(self.kernel.drain_counts(closed)?);
        self.advance(|_| false);

        let tables = &mut self.processes.tables;
        self.captures.keep_files(tables);
        let memory = Some(std::mem::take(&mut self.memory)).filter(|_| self.config.follows_memory);
        let mut files = tables.lend_files(&tally);
        files.extend(memory.iter().flat_map(|memory| tables.lend_files(&memory.tally)));
        let interval = Interval {
            sampled: Sampled::Cpu,
            period_nanos: period_nanos(self.config.frequency),
            reply: None,
            start: interval_start(began, now),
            end: now.wall,
            files,
            memory,
            tally,
            usage,
        };
        // These wait for the namer as a capture does.
        self.captures.concluded.extend(self.late.take(&interval, tables));
        self.late.follow(closed, &interval, now.nanos);
        Ok(interval)
    }

    /// Gives the namer an interval, or returns it if the namer has no room.
    fn hand_over(&self, interval: Interval) -> Result<Option<Interval>, Error> {
        match self.namer.try_send(Naming::Interval(interval.into())) {
            Ok(()) => Ok(None),
            Err(TrySendError::Full(Naming::Interval(interval))) => Ok(Some(*interval)),
            Err(_) => Err(Error::Stopped),
        }
    }

    /// Has the files that nothing maps any more named and closed, ahead of the interval's end.
    fn release_files(&mut self) {
        let now = monotonic_nanos();
        if now - self.reviewed_nanos >= nanos(REVIEW_GAP) {
            self.reviewed_nanos = now;
            let files = self.processes.review_files(now);
            if !files.is_empty() {
                let ids = files.iter().map(|due| due.file.code.id).collect();
                let held_back = self.held_back.iter().flat_map(Interval::tallies);
                let tallies = held_back
                    .chain([&self.tally, &self.memory.tally])
                    .chain(self.late.tallies())
                    .chain(self.captures.tallies());
                let sampled = tallies.map(|tally| tally.offsets_in(&ids)).collect();
                self.releases.push_back(Release { files, sampled });
            }
            if self.config.symbol_budget_bytes.is_some() {
                self.processes.close_overdue(|cgroup| self.filter.has_ended(cgroup));
            }
        }
        while let Some(release) = self.releases.pop_front() {
            let sent = self.namer.try_send(Naming::Release(release));
            if let Err(TrySendError::Full(Naming::Release(release))) = sent {
                return self.releases.push_front(release);
            }
        }
    }

    fn tidy(&mut self) -> Result<(), Error> {
        let now = monotonic_nanos();
        if self.cpus.follow_hotplug(&self.kernel)? {
            // What ran on a CPU before its events were opened went unreported.
            self.processes.apply(Change::Lost, now);
        }
        self.processes.sweep(now);
        if self.config.follows_memory {
            self.processes.go_heaps.dispatch(self.epoch);
        }
        // Each interval needs about as much again, and pages that are given back have to be faulted in.
        if self.epoch % INTERVALS_BETWEEN_TRIMS == 1 {
            trim_heap();
        }
        Ok(())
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
