//! Shares the one stream of waits out to the continuous profile and to captures.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{EventLoop, nanos};
use crate::kernel::{Kernel, WaitSampling};
use crate::sampler::streams::Captures;
use crate::stack::{Record, Span, Waits};
use crate::sys::monotonic_nanos;
use crate::target::Targets;

/// How long a wait has to have lasted for its thread to be stuck: at most, and during a capture or
/// before a flush. The kernel takes the stack of any shorter one for much less.
const STUCK: Duration = Duration::from_secs(5);
const SOON_STUCK: Duration = Duration::from_millis(500);
/// The search comes this long before an interval's end, so that the new stacks are read in time.
pub(super) const SEARCH_LEAD: Duration = Duration::from_millis(300);

/// Where a wait goes.
struct WaitSinks<'a> {
    continuous: Option<&'a mut Waits>,
    captures: &'a mut Captures,
    targets: &'a Targets,
}

impl WaitSinks<'_> {
    fn add(&mut self, record: &Record, spans: &[Span]) {
        if let Some(waits) = &mut self.continuous {
            waits.add(record, spans.iter().cloned(), self.targets, true);
        }
        self.captures.add_wait(record, spans, self.targets);
    }
}

/// Tells the kernel whose waits are wanted. `continuous` is `None` unless they are always on, and the
/// scheduler is then hooked only while a capture needs that.
pub(super) fn retarget(continuous: Option<&Targets>, captures: &Captures, kernel: &mut Kernel) {
    let always = continuous.into_iter().flatten();
    let always = always.map(|(&id, it)| {
        (id, if it.excluded { WaitSampling::Excluded } else { WaitSampling::Continuous })
    });
    let mut wanted = BTreeMap::from_iter(always);
    for cgroup in captures.waiting_targets() {
        let entry = wanted.entry(cgroup).or_insert(WaitSampling::Captured);
        if *entry != WaitSampling::Excluded {
            *entry = WaitSampling::Captured;
        }
    }
    kernel.scheduler.iter_mut().for_each(|scheduler| scheduler.set_targets(&wanted));
    kernel.scheduler.take_if(|_| continuous.is_none() && wanted.is_empty());
}

impl EventLoop {
    pub(super) fn retarget_waits(&mut self) {
        let continuous = self.config.follows_waits.then_some(&self.targets);
        retarget(continuous, &self.captures, &mut self.kernel);
    }

    /// Takes a wait whose walk has ended.
    pub(super) fn take_wait(&mut self, record: Record) {
        let continuous = self.config.follows_waits.then_some(&mut self.waits);
        let mut sinks =
            WaitSinks { continuous, captures: &mut self.captures, targets: &self.targets };
        if !record.is_stuck() {
            let spans = Span::parts_of(&record.header.waited, record.header.time_nanos);
            sinks.add(&record, &Vec::from_iter(spans));
        } else if let Some((record, nanos)) =
            self.stuck.take(record, self.kernel.scheduler.as_mut())
        {
            sinks.add(record, &[Span::blocked(nanos)]);
        }
    }

    pub(super) fn take_lost_waits(&mut self) {
        for (cgroup, count) in self.kernel.scheduler.iter_mut().flat_map(|it| it.take_lost()) {
            self.captures.add_lost_waits(cgroup, count);
            if self.config.follows_waits {
                *self.waits.lost.entry(cgroup).or_default() += count;
            }
        }
    }

    /// When stuck threads are next to be searched for.
    pub(super) fn next_search_nanos(&self) -> u64 {
        let searched = self.stuck.searched_nanos;
        let for_interval = self.due_nanos.saturating_sub(nanos(SEARCH_LEAD));
        let for_interval =
            Some(for_interval).filter(|&it| self.config.follows_waits && searched < it);
        let for_capture = self.captures.next_search(searched).map(|(nanos, _)| nanos);
        for_interval.into_iter().chain(for_capture).min().unwrap_or(u64::MAX)
    }

    /// Searches for stuck threads, if that is due or `in_any_case`.
    pub(super) fn search(&mut self, in_any_case: bool) {
        if !in_any_case && monotonic_nanos() < self.next_search_nanos() {
            return;
        }
        let Some(scheduler) = &mut self.kernel.scheduler else { return };
        let is_last = self.captures.next_search(self.stuck.searched_nanos).is_some_and(|it| it.1);
        let ages = [
            if self.is_flushing { SOON_STUCK } else { STUCK.min(self.config.interval / 2) },
            if is_last { Duration::ZERO } else { SOON_STUCK },
        ];
        let continuous = self.config.follows_waits.then_some(&mut self.waits);
        let mut sinks =
            WaitSinks { continuous, captures: &mut self.captures, targets: &self.targets };
        let add = |record: &Record, nanos| sinks.add(record, &[Span::blocked(nanos)]);
        if let Err(error) = self.stuck.search(scheduler, ages, add) {
            tracing::warn!("{error}");
        }
    }
}
