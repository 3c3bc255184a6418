//! Probes one process, in windows as long as its budget allows.
//!
//! The process earns credit with its CPU time, and probes spend it. While credit lasts, one window
//! goes on. Before it runs out, the probes on allocations go first, and those on frees stay for as
//! long again, so that what is short-lived is seen to end.
//!
//! ```text
//! allocations   ├──┤            ├──┤            ├──┤
//! frees         ├─────┤         ├─────┤         ├─────┤
//! ```

use std::os::fd::OwnedFd;
use std::thread;
use std::time::Duration;

use pilotlight_agent_ebpf::allocations::{Action, Probe};
use tokio_util::sync::CancellationToken;

use super::Error;
use super::ledger::{Ledger, Window};
use super::process::Process;
use crate::kernel::{Probes, process_cpu_nanos};
use crate::runtimes::Memory;
use crate::sys::monotonic_nanos;

/// A process that is nearly idle earns credit as if it used this much of a core.
const MIN_CORES: f64 = 0.05;
/// The part of the budget that is aimed at. The rest is for the time that probes take to go.
const AIM: f64 = 0.8;
/// It bounds how long a busy process is slowed at a time.
const MAX_CREDIT_NANOS: f64 = 100e6;
/// The credit at the start is that of an idle process after this time.
const ADVANCE_NANOS: f64 = 2e9;
/// The time between two windows grows by this, up to the most, unless the credit is full sooner. A
/// short capture still has a few, and a long one has windows that outlast a burst of work.
const GAP_STEP_NANOS: u64 = 1_500_000_000;
const MAX_GAP_NANOS: u64 = 4_500_000_000;
/// The time after a window in which its blocks are filled.
const SETTLING_NANOS: u64 = 100_000_000;
const MAX_GRACE_NANOS: u64 = 250_000_000;
const PROBED_POLL: Duration = Duration::from_millis(2);
const IDLE_POLL: Duration = Duration::from_millis(50);

pub(super) struct Watch<'a> {
    probes: &'a Probes,
    slot: u8,
    process: &'a Process,
    budget: f64,
    stop: &'a CancellationToken,
    seen: Watched,
    credit_nanos: f64,
    last: Reading,
    /// The process's anonymous memory when the watch began, and when that was last read.
    first_bytes: u64,
    measured_nanos: u64,
}

/// All that a watch has seen.
#[derive(Default)]
pub(super) struct Watched {
    pub(super) ledger: Ledger,
    pub(super) start_nanos: u64,
    pub(super) end_nanos: u64,
    /// Whether every allocation and every free was seen.
    pub(super) is_complete: bool,
    pub(super) growth_bytes: u64,
    pub(super) cost_nanos: u64,
    /// With the cost.
    pub(super) cpu_nanos: u64,
    pub(super) has_exited: bool,
}

#[derive(Clone, Copy)]
struct Reading {
    time_nanos: u64,
    cpu_nanos: u64,
    cost_nanos: u64,
}

impl<'a> Watch<'a> {
    pub(super) fn new(
        probes: &'a Probes,
        slot: u8,
        process: &'a Process,
        budget: f64,
        stop: &'a CancellationToken,
    ) -> Self {
        let (time_nanos, cpu_nanos) = (monotonic_nanos(), process_cpu_nanos(process.pid));
        Self {
            probes,
            slot,
            process,
            budget: AIM * budget,
            stop,
            seen: Watched { start_nanos: time_nanos, ..Watched::default() },
            credit_nanos: AIM * budget * MIN_CORES * ADVANCE_NANOS,
            last: Reading { time_nanos, cpu_nanos: cpu_nanos.unwrap_or(0), cost_nanos: 0 },
            first_bytes: process.anonymous_bytes().unwrap_or(0),
            measured_nanos: 0,
        }
    }

    pub(super) fn run(mut self) -> Result<Watched, Error> {
        while !self.is_over() {
            match self.window() {
                Err(_) if !self.process.is_running() => self.seen.has_exited = true,
                outcome => outcome?,
            }
            let closed = monotonic_nanos();
            let gap = MAX_GAP_NANOS.min(self.seen.ledger.windows.len() as u64 * GAP_STEP_NANOS);
            self.wait(IDLE_POLL, |it| it.last.time_nanos >= closed + SETTLING_NANOS);
            if !self.is_over() {
                self.seen.ledger.note_contents(&Memory::new(Some(&self.process.memory)));
            }
            self.wait(IDLE_POLL, |it| {
                let is_due = it.last.time_nanos >= closed + gap && it.credit_nanos > 0.0;
                (is_due || it.credit_nanos >= MAX_CREDIT_NANOS) && !it.seen.ledger.is_full()
            });
        }
        self.measure();
        self.seen.end_nanos = monotonic_nanos();
        self.seen.is_complete &= self.probes.counters(self.slot).lost == 0;
        Ok(self.seen)
    }

    fn window(&mut self) -> Result<(), Error> {
        let is_free =
            |action| matches!(action, Action::FREE | Action::FREE_CHUNK | Action::GIVE_TO_POOL);
        let is_call = |action| !is_free(action) && action != Action::TAKE_FROM_POOL;
        let before = self.last;
        let frees = self.attach(is_free, false)?;
        let returns = self.attach(is_call, true)?;
        let mut allocations = self.attach(|action| !is_free(action), false)?;
        allocations.extend(returns);
        self.account();
        let (start_nanos, first_cost) = (self.last.time_nanos, self.seen.cost_nanos);
        self.seen.ledger.open_window(before.time_nanos, start_nanos);

        // Frees are one hit in three, and their probes stay as long again.
        let mut highest = self.credit_nanos;
        self.wait(PROBED_POLL, |it| {
            highest = highest.max(it.credit_nanos);
            let ledger = &it.seen.ledger;
            it.credit_nanos <= highest / 3.0 || ledger.is_full() || ledger.stackless_nanos.is_some()
        });
        let (allocations_end_nanos, cost_nanos) =
            (self.last.time_nanos, self.seen.cost_nanos - first_cost);
        self.seen.ledger.balance.close();
        self.seen.is_complete = self.is_over() && self.seen.ledger.windows.is_empty();
        // Each link takes a while to close, which must not keep the others' probes in place.
        thread::scope(|scope| {
            let close = |links: Vec<OwnedFd>| {
                // A link whose thread cannot start is closed here.
                links
                    .into_iter()
                    .for_each(|link| _ = thread::Builder::new().spawn_scoped(scope, || drop(link)));
            };
            close(allocations);
            let due =
                allocations_end_nanos + (allocations_end_nanos - start_nanos).min(MAX_GRACE_NANOS);
            self.wait(PROBED_POLL, |it| it.last.time_nanos >= due || it.credit_nanos <= 0.0);
            let frees_end_nanos = monotonic_nanos();
            close(frees);
            self.seen.ledger.windows.push(Window {
                start_nanos,
                allocations_end_nanos,
                frees_end_nanos,
                cost_nanos,
            });
        });
        self.account();
        Ok(())
    }

    /// Attaches the probes that have some actions, with a link for each file.
    fn attach(&self, has: impl Fn(Action) -> bool, at_return: bool) -> Result<Vec<OwnedFd>, Error> {
        let window = self.seen.ledger.windows.len() as u32;
        let mut links = Vec::new();
        for (file, sites) in &self.process.allocators {
            let chosen = sites.iter().filter(|site| has(Action(site.action))).map(|site| {
                let action = if at_return { Action::RETURN } else { Action(site.action) };
                (site.offset, Probe { slot: self.slot, action, operands: site.operands, window })
            });
            let chosen = Vec::from_iter(chosen);
            if !chosen.is_empty() {
                let link = self.probes.attach(self.process.pid, file, &chosen, at_return);
                links.push(link.map_err(Error::Attach)?);
            }
        }
        Ok(links)
    }

    /// Keeps the accounts until `is_done`, or the watch is over.
    fn wait(&mut self, poll: Duration, mut is_done: impl FnMut(&Self) -> bool) {
        while !is_done(self) && !self.is_over() {
            thread::sleep(poll);
            self.account();
        }
    }

    fn is_over(&self) -> bool {
        self.seen.has_exited || self.stop.is_cancelled()
    }

    /// Takes in what the process has done, earned and cost since the last call.
    fn account(&mut self) {
        self.probes.take_events(self.slot).iter().for_each(|event| self.seen.ledger.add(event));
        let now = Reading {
            time_nanos: monotonic_nanos(),
            cpu_nanos: process_cpu_nanos(self.process.pid).unwrap_or(0).max(self.last.cpu_nanos),
            cost_nanos: self.probes.counters(self.slot).cost_nanos,
        };
        let last = std::mem::replace(&mut self.last, now);
        self.seen.cpu_nanos += now.cpu_nanos - last.cpu_nanos;
        let cost = now.cost_nanos.saturating_sub(last.cost_nanos);
        self.seen.cost_nanos += cost;
        let own = (now.cpu_nanos - last.cpu_nanos).saturating_sub(cost) as f64;
        let earned = self.budget * own.max(MIN_CORES * (now.time_nanos - last.time_nanos) as f64);
        self.credit_nanos = (self.credit_nanos + earned - cost as f64).min(MAX_CREDIT_NANOS);
        if now.time_nanos >= self.measured_nanos + IDLE_POLL.as_nanos() as u64 {
            self.measure();
        }
    }

    fn measure(&mut self) {
        self.measured_nanos = self.last.time_nanos;
        match self.process.anonymous_bytes().filter(|_| self.process.is_running()) {
            Some(bytes) => self.seen.growth_bytes = bytes.saturating_sub(self.first_bytes),
            None => self.seen.has_exited = true,
        }
    }
}
