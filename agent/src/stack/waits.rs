//! The waits of one interval or capture, before they have names.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use pilotlight_agent_ebpf::waits::Waited;

use super::tally::{MAX_ROWS, Seen};
use super::{LabelsId, Record, Tally};
use crate::target::{CgroupId, Target, Targets};

/// A part of a wait that is shorter than this, and than a 32nd of it, joins the longest part.
const SLIGHT_NANOS: u64 = 200_000;

/// runc waits in a container's cgroup to be told to start it. That is no wait of the program's.
const RUNTIME_INIT: &[u8] = b"runc:[";

/// What the scheduler says of a part of a wait. Only a stack says why a thread was blocked.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub(crate) enum State {
    Blocked,
    Throttled,
    /// With who held the CPU, as in [`Waited::holder`].
    Runqueue(u64),
}

/// A time in one state, by `CLOCK_MONOTONIC`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Span {
    pub(crate) state: State,
    pub(crate) nanos: Range<u64>,
    /// How many such spans it stands for.
    pub(crate) weight: f64,
}

impl Span {
    pub(crate) fn blocked(nanos: Range<u64>) -> Self {
        Self { state: State::Blocked, nanos, weight: 1.0 }
    }

    /// The parts of a wait that ended at `end_nanos`, in order.
    pub(crate) fn parts_of(waited: &Waited, end_nanos: u64) -> impl Iterator<Item = Self> + use<> {
        let Waited { length_nanos: length, throttled_nanos, runqueue_nanos, .. } = *waited;
        let blocked = length.saturating_sub(throttled_nanos + runqueue_nanos);
        let mut parts = [
            (State::Blocked, blocked),
            (State::Throttled, throttled_nanos),
            (State::Runqueue(waited.holder), runqueue_nanos),
        ];
        let slight = parts.iter_mut().filter(|part| part.1 < SLIGHT_NANOS.min(length / 32));
        let slight: u64 = slight.map(|part| std::mem::take(&mut part.1)).sum();
        parts.iter_mut().max_by_key(|part| part.1).into_iter().for_each(|part| part.1 += slight);
        let weight = waited.value_nanos as f64 / length.max(1) as f64;
        let mut start = end_nanos.saturating_sub(length);
        parts.into_iter().filter(|part| part.1 > 0).map(move |(state, nanos)| {
            start += nanos;
            Self { state, nanos: start - nanos..start, weight }
        })
    }

    /// As much of it as lies in `nanos`.
    pub(crate) fn within(&self, nanos: Range<u64>) -> Option<Self> {
        let nanos = self.nanos.start.max(nanos.start)..self.nanos.end.min(nanos.end);
        (!nanos.is_empty()).then_some(Self { nanos, ..*self })
    }

    pub(crate) fn value_nanos(&self) -> u64 {
        (self.nanos.end.saturating_sub(self.nanos.start) as f64 * self.weight) as u64
    }
}

#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub(crate) struct WaitKey {
    pub(crate) seen: Seen,
    pub(crate) labels: LabelsId,
    pub(crate) state: State,
}

#[derive(Debug, Default)]
pub(crate) struct Waits {
    /// It has their stacks and labels, and no counts.
    pub(crate) tally: Tally,
    /// The spans that were sampled, and the nanoseconds that they stand for.
    pub(crate) rows: IndexMap<WaitKey, (u64, u64), RandomState>,
    /// For the flight recorder: each span, with its row and its thread. A capture has none.
    pub(crate) spans: Vec<(Span, u32, u32)>,
    /// The targets that held a CPU while a thread waited for it.
    pub(crate) holders: BTreeMap<CgroupId, Arc<Target>>,
    /// By target, the waits that there was no room for.
    pub(crate) lost: BTreeMap<CgroupId, u64>,
}

impl Waits {
    /// Adds the spans of one wait. `targets` has those that may have held the CPU.
    pub(crate) fn add(
        &mut self,
        record: &Record,
        spans: impl IntoIterator<Item = Span>,
        targets: &Targets,
        keeps_spans: bool,
    ) {
        if record.header.name.starts_with(RUNTIME_INIT) {
            return;
        }
        let mut placed = None;
        for span in spans {
            let (seen, labels) = *placed.get_or_insert_with(|| {
                self.tally.labels.learn(record);
                let labels = self.tally.labels.find(&record.header.key, record.header.ids);
                (self.tally.intern_stack(&record.header, &record.frames, record.end), labels)
            });
            if let State::Runqueue(holder) = span.state
                && let Some((&cgroup, target)) = targets.get_key_value(&CgroupId(holder))
            {
                self.holders.entry(cgroup).or_insert_with(|| Arc::clone(target));
            }
            let key = WaitKey { seen, labels, state: span.state };
            let has_room = self.rows.len() < MAX_ROWS || self.rows.contains_key(&key);
            let row = self.rows.entry(if has_room {
                key
            } else {
                WaitKey { labels: LabelsId::OTHER, ..key }
            });
            let index = row.index() as u32;
            let (count, nanos) = row.or_default();
            (*count, *nanos) = (*count + 1, *nanos + span.value_nanos());
            if keeps_spans {
                self.spans.push((span, index, record.header.thread));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A wait's parts meet and keep its weight, and the moment that it takes to wake is no part.
    #[test]
    fn wait_is_split_by_state() {
        let parts = |throttled_nanos, runqueue_nanos| {
            let (length_nanos, value_nanos) = (10_000_000, 40_000_000);
            let waited =
                Waited { length_nanos, value_nanos, throttled_nanos, runqueue_nanos, holder: 7 };
            let parts = Span::parts_of(&waited, 11_000_000);
            Vec::from_iter(parts.map(|span| (span.state, span.nanos.start, span.value_nanos())))
        };
        assert_eq!(parts(0, 50_000), [(State::Blocked, 1_000_000, 40_000_000)]);
        let all = [
            (State::Blocked, 1_000_000, 20_000_000),
            (State::Throttled, 6_000_000, 16_000_000),
            (State::Runqueue(7), 10_000_000, 4_000_000),
        ];
        assert_eq!(parts(4_000_000, 1_000_000), all);
    }
}
