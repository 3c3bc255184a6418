//! Takes in what the kernel and the workers have sent, and sees each stack to its tally.

use pilotlight_agent_ebpf::maps::{CONTINUOUS, Trigger};
use pilotlight_agent_ebpf::record::Header;
use pilotlight_agent_ebpf::unwind::End;

use super::EventLoop;
use crate::kernel::{Change, changes};
use crate::runtimes::Batch;
use crate::stack::Record;
use crate::sys::monotonic_nanos;
use crate::unwind::Replaced;

#[expect(clippy::large_enum_variant, reason = "a box would cost each copy one more allocation")]
pub(super) enum Timed {
    Change(Change),
    Copy(Record),
}

impl EventLoop {
    pub(super) fn take_read(&mut self, Batch { cgroup, jobs }: Batch) {
        self.processes.runtimes.end_batch(cgroup);
        for mut job in jobs {
            self.processes.add_images(job.process, std::mem::take(&mut job.images));
            let load = |unwinder| self.kernel.load_unwinder(unwinder);
            let stuck = self.processes.runtimes.take(job, load);
            stuck.into_iter().for_each(|record| self.take_stuck(record));
        }
    }

    /// Takes the stacks and the changes to processes, and plays them in the order of their times.
    pub(super) fn read_kernel(&mut self) {
        // Every CPU's changes up to this time are in its buffer before any buffer is read.
        let mut settled = monotonic_nanos();
        // An overloaded agent would never find the ring empty. This takes all that it holds now.
        let mut left_bytes = self.kernel.ring_bytes;
        let mut waits = Vec::new();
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
            } else if record.header.trigger == Trigger::WAIT {
                waits.push(record);
            } else if record.stream() == CONTINUOUS {
                self.metrics.new_stacks.inc_by(u64::from(record.header.omits_frames == 0));
                let closing = self.closing.as_mut().filter(|_| record.header.epoch != self.epoch);
                closing.unwrap_or(&mut self.tally).add_counted(&record);
            } else if let Some(tally) = self.captures.tally_of(record.stream()) {
                tally.add_counted(&record);
            }
        }
        waits.into_iter().for_each(|record| self.take_wait(record));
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

    pub(super) fn advance(&mut self, is_overdue: impl Fn(&Header) -> bool) {
        self.processes.advance(is_overdue, |cgroup| self.filter.directory(cgroup));
        let now = monotonic_nanos();
        for record in std::mem::take(&mut self.processes.finished) {
            let Some(record) = self.processes.runtimes.resolve(record) else { continue };
            match record.stream() {
                _ if record.end == End::Pending => self.processes.accept(record),
                _ if record.header.trigger == Trigger::WAIT => self.take_wait(record),
                _ if record.header.trigger == Trigger::FAULT => self.memory.add_stack(&record),
                CONTINUOUS => {
                    self.late.tally_for(&record, now).unwrap_or(&mut self.tally).add(&record)
                }
                _ => self.captures.add(&record),
            }
        }
        self.processes.runtimes.dispatch();
    }

    /// Gives the tallies the times and threads of their ticks.
    pub(super) fn read_ticks(&mut self) {
        self.ticks_read_nanos = monotonic_nanos();
        self.kernel.take_ticks(|tick| {
            let tally = if tick.epoch == self.epoch {
                Some(&mut self.tally)
            } else {
                self.closing.as_mut()
            };
            if let Some(tally) = tally.filter(|_| tick.key.target.stream == u64::from(CONTINUOUS)) {
                tally.logged.push(*tick);
            }
        });
    }

    /// Takes a stuck thread's record, which goes back and forth between the native walk and its runtime.
    pub(super) fn take_stuck(&mut self, record: Record) {
        match record.end {
            End::Pending => self.processes.accept(record),
            _ => self.processes.finished.push(record),
        }
    }
}
