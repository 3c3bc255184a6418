//! Makes the slices of an interval whose stacks have names, and counts how complete each is.

use std::collections::BTreeMap;

use foldhash::HashMap;
use pilotlight_agent_ebpf::unwind::End;
use pilotlight_agent_ebpf::waits::Waited;
use pilotlight_profile::reasons::{self, Reason};
use pilotlight_profile::waits::{ELSEWHERE, ITSELF, NEIGHBOUR, THROTTLED, WAIT, WAITS_IN, Wait};
use pilotlight_profile::{
    Block, Completeness, ContainerCounters, Labels, Sample, SampleLabels, Series, Slice,
    StackCopier, StackId, Stacks,
};

use super::label_limit::limit_labels;
use crate::stack::{Interval, Moments, Named, Sampled, Source, State, Usage};
use crate::target::CgroupId;
use crate::waits::Explainer;

/// In the order of [`Unnamed`](crate::stack::Unnamed).
pub(super) const UNNAMED: [&Reason; 6] = [
    &reasons::NO_SYMBOLS,
    &reasons::JIT_CODE,
    &reasons::UNREADABLE_FILE,
    &reasons::KERNEL_HIDDEN,
    &reasons::UNSUPPORTED_RUNTIME,
    &reasons::UNREADABLE_RUNTIME,
];
/// The name of a call is cut to this as a label.
const MAX_CALL_BYTES: usize = 128;

/// A node of the raw tree in the block, with the frames from the root down to it.
#[derive(Clone, Copy)]
pub(super) struct Placed {
    pub(super) stack: StackId,
    pub(super) frames: u16,
    pub(super) unnamed: [u16; UNNAMED.len()],
}

/// Which of a target's slices a sample is in. A capture has only the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Main,
    Waits,
    /// They are a series of their own, so that a query can leave them out by its index.
    Idle,
}

/// The samples of one slice, while they are being gathered.
#[derive(Default)]
struct Part {
    samples: Vec<Sample>,
    completeness: Completeness,
}

impl Part {
    fn add(&mut self, sample: Sample, leaf: &Placed, end: End) {
        let (completeness, count) = (&mut self.completeness, sample.count);
        completeness.samples += count;
        completeness.frames += count * u64::from(leaf.frames);
        if let Some(reason) = cut_reason(end) {
            add(&mut completeness.cut, reason, count);
        }
        for (reason, frames) in UNNAMED.into_iter().zip(leaf.unnamed) {
            add(&mut completeness.unnamed, reason, count * u64::from(frames));
        }
        self.samples.extend(Some(sample).filter(|sample| sample.value > 0));
    }
}

pub(super) struct Slices<'a> {
    interval: &'a Interval,
    stacks: Stacks,
    parts: BTreeMap<(CgroupId, Kind), Part>,
    moments: Moments,
}

impl<'a> Slices<'a> {
    /// `stacks` has those of the interval's tally.
    pub(super) fn new(interval: &'a Interval, stacks: Stacks) -> Self {
        let Interval { start, end, end_nanos, .. } = *interval;
        let moments = Moments { start, end, end_nanos, ..Moments::default() };
        Self { interval, stacks, parts: BTreeMap::new(), moments }
    }

    /// Adds its ticks or its allocations. `placed` is by the number of a raw stack.
    pub(super) fn add_ticks(&mut self, placed: &[Placed]) {
        let Interval { tally, period_nanos: period, .. } = self.interval;
        let mut throttled = HashMap::<u32, u64>::default();
        let mut sources = HashMap::default();
        self.moments.all.reserve_exact(tally.ticks.len() + self.interval.waits.spans.len());
        for tick in &tally.ticks {
            let Some((&(seen, labels), _)) = tally.stacks.get_index(tick.row as usize) else {
                continue;
            };
            let cgroup = CgroupId(seen.target.cgroup);
            let source = *sources.entry((cgroup, labels)).or_insert_with(|| {
                self.moments.source(Source {
                    cgroup,
                    labels: tally.labels.get(labels).clone(),
                    wait: None,
                })
            });
            let nanos = tick.time_nanos.saturating_sub(*period)..tick.time_nanos;
            let (stack, weight) =
                (placed[seen.stack.0 as usize].stack, seen.thinning.weight() as f32);
            self.moments.add((source, stack), tick.thread, nanos, weight);
            if tick.is_throttled {
                *throttled.entry(tick.row).or_default() += 1;
            }
        }
        let mut marked = HashMap::default();
        for (row, (&(seen, id), &amount)) in (0..).zip(&tally.stacks).filter(|row| *row.1.1 > 0) {
            let part = self.parts.entry((CgroupId(seen.target.cgroup), Kind::Main)).or_default();
            let (leaf, labels) = (&placed[seen.stack.0 as usize], tally.labels.get(id));
            let sample = |count: u64, value: u64, labels: &SampleLabels| Sample {
                labels: labels.clone(),
                ..Sample::new(leaf.stack, count, value.into())
            };
            if seen.is_measured {
                part.add(sample(amount.div_ceil(*period), amount, labels), leaf, seen.end);
                continue;
            }
            let nanos = period * seen.thinning.weight();
            add(
                &mut part.completeness.lost,
                &reasons::THINNED,
                amount * (seen.thinning.weight() - 1),
            );
            part.completeness.sampled_nanos += amount * nanos;
            let spent = throttled.get(&row).map_or(0, |&count| count.min(amount));
            part.add(sample(amount - spent, (amount - spent) * nanos, labels), leaf, seen.end);
            if spent > 0 {
                let labels = marked.entry(id).or_insert_with(|| with(labels, THROTTLED, "true"));
                part.add(sample(spent, spent * nanos, labels), leaf, seen.end);
            }
        }
    }

    /// Adds its waits, whose stacks are `placed` in `stacks`. Only the frames that stay are copied.
    pub(super) fn add_waits(&mut self, placed: &[Placed], stacks: &Stacks) {
        let Interval { waits, sampled, period_nanos, reply, .. } = self.interval;
        let (explainer, mut copier) = (Explainer::new(stacks), StackCopier::new(stacks));
        let mut explanations = HashMap::default();
        let mut rows = Vec::with_capacity(waits.rows.len());
        for (key, &(count, nanos)) in &waits.rows {
            let (cgroup, leaf) =
                (CgroupId(key.seen.target.cgroup), &placed[key.seen.stack.0 as usize]);
            let explained =
                *explanations.entry(leaf.stack).or_insert_with(|| explainer.explain(leaf.stack));
            let call = explained.call.map_or("", |call| stacks.get(call).function);
            let call = &call[..call.floor_char_boundary(MAX_CALL_BYTES)];
            let (wait, detail) = match key.state {
                State::Blocked => (explained.class, (WAITS_IN, call.into())),
                State::Throttled => (Wait::Throttled, (WAITS_IN, String::new())),
                State::Runqueue(holder) => {
                    (Wait::Runqueue, (NEIGHBOUR, self.neighbour(cgroup, holder)))
                }
            };
            // Only its frames tell a wait from running in `wall`.
            let keeps_calls = *sampled == Sampled::Wall;
            let stack = if keeps_calls { explained.unscheduled } else { explained.caller };
            let stack = copier.copy(stack, &mut self.stacks);
            let own = with(waits.tally.labels.get(key.labels), detail.0, &detail.1);
            let labels = with(&own, WAIT, wait.name());
            rows.push((Source { cgroup, labels: labels.clone(), wait: Some(wait) }, stack));
            // In a capture a wait counts as the ticks that would have fallen in it, so shares go by time.
            let (kind, count, labels) = match wait {
                _ if reply.is_some() => (Kind::Main, nanos.div_ceil(*period_nanos), labels),
                Wait::Idle => (Kind::Idle, count, with(&own, WAIT, "")),
                _ => (Kind::Waits, count, labels),
            };
            let sample = Sample { stack, count, value: nanos.into(), labels };
            self.parts.entry((cgroup, kind)).or_default().add(sample, leaf, key.seen.end);
        }
        if !waits.spans.is_empty() {
            let rows = rows.into_iter().map(|(source, stack)| (self.moments.source(source), stack));
            let rows = Vec::from_iter(rows);
            for (span, row, thread) in &waits.spans {
                self.moments.add(
                    rows[*row as usize],
                    *thread,
                    span.nanos.clone(),
                    span.weight as f32,
                );
            }
        }
        for (&cgroup, &count) in &waits.lost {
            let kind = if reply.is_some() { Kind::Main } else { Kind::Waits };
            let part = self.parts.entry((cgroup, kind)).or_default();
            add(&mut part.completeness.lost, &reasons::TOO_MANY_STACKS, count);
        }
    }

    /// The label of whoever held the CPU that `cgroup` waited for. It is empty for nobody.
    fn neighbour(&self, cgroup: CgroupId, holder: u64) -> String {
        let Some(target) =
            self.interval.waits.holders.get(&CgroupId(holder)).filter(|_| holder != cgroup.0)
        else {
            return match holder {
                Waited::NOBODY => "",
                _ if holder == cgroup.0 => ITSELF,
                _ => ELSEWHERE,
            }
            .into();
        };
        let label = |name: &str| target.labels.get(name).map(String::as_str);
        let name = label("pod").or(label("container")).or(label("unit"));
        let parts =
            label("pod").and(label("namespace")).into_iter().chain([name.unwrap_or(ELSEWHERE)]);
        Vec::from_iter(parts).join("/")
    }

    /// `common` labels are added to every series.
    pub(super) fn finish(mut self, common: &Labels) -> Named {
        let Interval { sampled, start, end, period_nanos, .. } = *self.interval;
        let (mut slices, mut cgroups) = (Vec::new(), Vec::new());
        for (&cgroup, usage) in self.interval.usage.iter().filter(|(_, it)| !it.target.excluded) {
            let main = self.parts.entry((cgroup, Kind::Main)).or_default();
            account(&mut main.completeness, usage, self.interval);
            for kind in [Kind::Main, Kind::Waits, Kind::Idle] {
                let Some(Part { mut samples, completeness }) = self.parts.remove(&(cgroup, kind))
                else {
                    continue;
                };
                if completeness == Completeness::default() && self.interval.reply.is_none() {
                    continue;
                }
                limit_labels(&mut samples);
                let mut labels: Labels =
                    usage.target.labels.clone().into_iter().chain(common.clone()).collect();
                labels
                    .extend((kind == Kind::Idle).then(|| (WAIT.into(), Wait::Idle.name().into())));
                let (sampled, counters) = match kind {
                    Kind::Main => (sampled, usage.counters.clone()),
                    Kind::Waits | Kind::Idle => (Sampled::OffCpu, ContainerCounters::new()),
                };
                let series = Series { profile_type: sampled.profile_type(), labels };
                let period = if sampled == Sampled::Cpu { period_nanos } else { 0 };
                slices.push(Slice { series, start, end, period, completeness, counters, samples });
                cgroups.push(cgroup);
            }
        }
        let block = Block { stacks: self.stacks, slices };
        Named { block, cgroups, memory: None, moments: self.moments }
    }
}

/// Adds what a target lost of its ticks, and what its cgroup says that it used.
fn account(completeness: &mut Completeness, usage: &Usage, interval: &Interval) {
    add(&mut completeness.lost, &reasons::RING_FULL, usage.ring_full);
    if interval.sampled.has_ticks() {
        let taken_nanos = completeness.sampled_nanos + usage.ring_full * interval.period_nanos;
        completeness.accounted_nanos = usage.accounted_nanos.unwrap_or(taken_nanos);
    }
}

/// Some labels with one more, unless that is empty. It takes the place of a program's own.
fn with(labels: &SampleLabels, name: &str, value: &str) -> SampleLabels {
    let others = labels.iter().filter(|pair| pair.0 != name);
    SampleLabels::of_pairs(others.chain((!value.is_empty()).then_some((name, value))).collect())
}

fn cut_reason(end: End) -> Option<&'static Reason> {
    Some(match end {
        End::Whole => return None,
        End::Pending | End::NotReady => &reasons::NOT_READY,
        End::TooDeep => &reasons::TOO_DEEP,
        End::NoRule => &reasons::NO_UNWIND_INFO,
        End::BadStack => &reasons::UNREADABLE_STACK,
        End::UnknownCode => &reasons::UNKNOWN_CODE,
        End::UnreadableFile => &reasons::UNREADABLE_FILE,
        End::ForeignCode => &reasons::FOREIGN_CODE,
        End::HiddenProcess => &reasons::HIDDEN_PROCESS,
        End::NoRoom => &reasons::TOO_MANY_STACKS,
        End::Goroutine | End::VirtualThread => &reasons::SWITCHED_STACK,
    })
}

fn add(counts: &mut BTreeMap<String, u64>, reason: &Reason, count: u64) {
    match counts.get_mut(reason.name) {
        Some(sum) => *sum += count,
        None if count > 0 => drop(counts.insert(reason.name.to_owned(), count)),
        None => {}
    }
}
