//! Closes intervals and captures, and hands them to the namer.

use std::sync::mpsc::TrySendError;
use std::time::Duration;

use pilotlight_agent_ebpf::record::Header;
use pilotlight_agent_ebpf::waits::WAITS;

use super::{EventLoop, nanos};
use crate::kernel::{Change, period_nanos};
use crate::sampler::Naming;
use crate::sampler::clock::{Moment, interval_start};
use crate::stack::{Interval, Release, Sampled};
use crate::sys::{Error, monotonic_nanos, trim_heap};

/// The least time between two looks at which files are still mapped.
const REVIEW_GAP: Duration = Duration::from_millis(200);
const INTERVALS_BETWEEN_TRIMS: u32 = 6;

impl EventLoop {
    /// Gives the namer each capture that is closed, once its walks have ended or had their time.
    pub(super) fn hand_over_captures(&mut self) -> Result<(), Error> {
        let mut has_changed = self.captures.forget_abandoned(&mut self.kernel);
        let closed = self.captures.closed();
        if !closed.is_empty() {
            self.read_kernel();
            let deadline = monotonic_nanos().saturating_sub(nanos(self.config.drain_timeout));
            let closed_at = |header: &Header| closed.get(&(header.key.target.stream as u32));
            self.advance(|header| closed_at(header).is_some_and(|&time| time < deadline));
            self.take_lost_waits();
            let parked = self.processes.parked_streams();
            let is_reading = self.stuck.is_reading();
            let are_walked = |stream: u32, end: u64| match stream {
                // Other targets' waits keep coming, so this does not wait for them for long.
                WAITS => {
                    let is_busy = is_reading || parked.contains(&WAITS);
                    self.stuck.searched_nanos >= end && (!is_busy || end < deadline)
                }
                _ => !parked.contains(&stream),
            };
            has_changed |= self.captures.conclude(are_walked, &mut self.processes.tables);
        }
        if has_changed {
            self.retarget_waits();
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
    pub(super) fn close_interval(&mut self) -> Result<Interval, Error> {
        let closed = self.epoch;
        self.epoch = closed.wrapping_add(1);
        self.kernel.update_control(|control| {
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
        self.read_ticks();
        let mut tally = self.closing.take().unwrap_or_default();
        tally.close(self.kernel.drain_counts(closed)?);
        self.advance(|_| false);
        self.take_lost_waits();

        let tables = &mut self.processes.tables;
        self.captures.keep_files(tables);
        let memory = Some(std::mem::take(&mut self.memory))
            .filter(|memory| self.config.follows_memory || !memory.events.victims.is_empty());
        let waits = std::mem::take(&mut self.waits);
        let mut files = tables.lend_files(&tally);
        files.extend(tables.lend_files(&waits.tally));
        files.extend(memory.iter().flat_map(|memory| tables.lend_files(&memory.tally)));
        let interval = Interval {
            sampled: Sampled::Cpu,
            period_nanos: period_nanos(self.config.frequency),
            reply: None,
            start: interval_start(began, now),
            end: now.wall,
            end_nanos: now.nanos,
            files,
            memory,
            tally,
            waits,
            usage,
        };
        // These wait for the namer as a capture does.
        self.captures.concluded.extend(self.late.take(&interval, tables));
        self.late.follow(closed, &interval, now.nanos);
        Ok(interval)
    }

    /// Gives the namer an interval, or returns it if the namer has no room.
    pub(super) fn hand_over(&self, interval: Interval) -> Result<Option<Interval>, Error> {
        match self.namer.try_send(Naming::Interval(interval.into())) {
            Ok(()) => Ok(None),
            Err(TrySendError::Full(Naming::Interval(interval))) => Ok(Some(*interval)),
            Err(_) => Err(Error::Stopped),
        }
    }

    /// Has the files that nothing maps any more named and closed, ahead of the interval's end.
    pub(super) fn release_files(&mut self) {
        let now = monotonic_nanos();
        if now - self.reviewed_nanos >= nanos(REVIEW_GAP) {
            self.reviewed_nanos = now;
            let files = self.processes.review_files(now);
            if !files.is_empty() {
                let ids = files.iter().map(|due| due.file.code.id).collect();
                let held_back = self.held_back.iter().flat_map(Interval::tallies);
                let tallies = held_back
                    .chain([&self.tally, &self.memory.tally, &self.waits.tally])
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

    pub(super) fn tidy(&mut self) -> Result<(), Error> {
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
