//! Turns an interval of raw stacks into a block, and counts how complete each target's part is.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use pilotlight_agent_ebpf::maps::FileId;
use pilotlight_agent_ebpf::record::{Location, RawFrame};
use pilotlight_agent_ebpf::unwind::End;
use pilotlight_profile::reasons::{self, Reason};
use pilotlight_profile::{
    Block, Completeness, ContainerCounters, Frame, FrameId, FrameKind, Labels, Sample, Series,
    Slice, StackId, Stacks,
};
use tokio::sync::oneshot;

use super::Debuginfod;
use super::cache::Cache;
use super::kernel::KernelSymbols;
use super::label_limit::limit_labels;
use crate::binary::files::CodeFile;
use crate::binary::reader::Reader;
use crate::metrics::Metrics;
use crate::stack::{
    Interval, Named, NamedMemory, RawMemory, Release, Sampled, Step, Tally, Unnamed, task_name,
};
use crate::sys::Error;
use crate::target::CgroupId;

/// In the order of [`Unnamed`].
const UNNAMED: [&Reason; 6] = [
    &reasons::NO_SYMBOLS,
    &reasons::JIT_CODE,
    &reasons::UNREADABLE_FILE,
    &reasons::KERNEL_HIDDEN,
    &reasons::UNSUPPORTED_RUNTIME,
    &reasons::UNREADABLE_RUNTIME,
];
/// How long an interval waits for the names that are still being read from processes.
const RUNTIME_NAMES_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Namer {
    cache: Cache,
    kernel: KernelSymbols,
    labels: Labels,
    /// Whether it serves `record`, and not an agent that is always on.
    is_recording: bool,
    metrics: Metrics,
}

/// A node of the raw tree in the block, with the frames from the root down to it.
#[derive(Clone, Copy)]
struct Placed {
    stack: StackId,
    frames: u16,
    unnamed: [u16; UNNAMED.len()],
}

impl Namer {
    /// `labels` are added to every series. With no `budget` in bytes, frames get every detail.
    pub(crate) fn new(
        budget: Option<u64>,
        debuginfod: Option<Debuginfod>,
        labels: Labels,
        metrics: Metrics,
    ) -> Result<Self, Error> {
        // The budget is kept between intervals. This limit stops one file from running away.
        let limit = budget.map(|bytes| bytes.saturating_mul(2).saturating_add(64 << 20));
        let reader = Reader::new(limit, metrics.clone());
        let downloader = debuginfod.map(Debuginfod::start).transpose()?;
        let cache = Cache::new(reader, downloader, budget);
        Ok(Self {
            cache,
            kernel: KernelSymbols::default(),
            labels,
            is_recording: budget.is_none(),
            metrics,
        })
    }

    /// Returns the interval with names and, if it is a capture, where it goes.
    pub(crate) fn name(
        &mut self,
        mut interval: Interval,
    ) -> (Named, Option<oneshot::Sender<Named>>) {
        interval.tallies().for_each(|tally| self.learn(tally, &interval.files));
        let memory = interval.memory.take().map(|memory| self.name_memory(memory, &interval));
        let mut stacks = Stacks::default();
        let is_capture = interval.reply.is_some() || self.is_recording;
        let placed = self.place(&interval.tally, is_capture, &mut stacks);
        let mut parts: BTreeMap<CgroupId, (Vec<Sample>, Completeness)> = BTreeMap::new();
        let period = interval.period_nanos;
        for (&(seen, labels), &amount) in
            interval.tally.stacks.iter().filter(|(_, amount)| **amount > 0)
        {
            let (samples, completeness) = parts.entry(CgroupId(seen.target.cgroup)).or_default();
            // A wait counts as the ticks that would have fallen in it, so shares go by time.
            let (count, nanos) = if seen.is_measured {
                (amount.div_ceil(period), amount)
            } else {
                add(
                    &mut completeness.lost,
                    &reasons::THINNED,
                    amount * (seen.thinning.weight() - 1),
                );
                (amount, amount * period * seen.thinning.weight())
            };
            let leaf = placed[seen.stack.0 as usize];
            let labels = interval.tally.labels.get(labels).clone();
            samples.push(Sample { stack: leaf.stack, count, value: nanos.into(), labels });
            completeness.sampled_nanos += if seen.is_measured { 0 } else { nanos };
            completeness.samples += count;
            completeness.frames += count * u64::from(leaf.frames);
            if let Some(reason) = cut_reason(seen.end) {
                add(&mut completeness.cut, reason, count);
            }
            for (reason, frames) in UNNAMED.into_iter().zip(leaf.unnamed) {
                add(&mut completeness.unnamed, reason, count * u64::from(frames));
            }
        }

        let block = Block { stacks, slices: Vec::new() };
        let mut named = Named { block, cgroups: Vec::new(), memory };
        for (cgroup, usage) in interval.usage {
            let (mut samples, mut completeness) = parts.remove(&cgroup).unwrap_or_default();
            limit_labels(&mut samples);
            add(&mut completeness.lost, &reasons::RING_FULL, usage.ring_full);
            add(&mut completeness.lost, &reasons::TOO_MANY_STACKS, usage.waits_lost);
            if interval.sampled.has_ticks() {
                let taken_nanos = completeness.sampled_nanos + usage.ring_full * period;
                completeness.accounted_nanos = usage.accounted_nanos.unwrap_or(taken_nanos);
            }
            let is_empty = completeness == Completeness::default();
            if usage.target.excluded || (is_empty && interval.reply.is_none()) {
                continue;
            }
            let labels =
                usage.target.labels.clone().into_iter().chain(self.labels.clone()).collect();
            let series = Series { profile_type: interval.sampled.profile_type(), labels };
            let (start, end) = (interval.start, interval.end);
            let period = if interval.sampled == Sampled::Cpu { period } else { 0 };
            named.block.slices.push(Slice {
                series,
                start,
                end,
                period,
                completeness,
                counters: ContainerCounters::new(),
                samples,
            });
            named.cgroups.push(cgroup);
        }
        drop((interval.files, interval.tally));
        self.metrics.name_bytes.set(self.cache.evict() as i64);
        (named, interval.reply)
    }

    /// Looks up what has been sampled so far in some files, and closes those that are done with.
    pub(crate) fn release(&mut self, release: &Release) {
        for (tally, offsets) in &release.sampled {
            for code in release.files.iter().map(|due| &due.file.code) {
                if let Some(offsets) = offsets.get(&code.id) {
                    self.cache.learn(code, offsets);
                    self.cache.keep(code.id, tally);
                }
            }
        }
        for due in release.files.iter().filter(|due| due.is_last) {
            self.cache.close(&due.file);
        }
    }

    fn name_memory(&self, memory: RawMemory, interval: &Interval) -> NamedMemory {
        let (mut stacks, mut events) = (Stacks::default(), memory.events);
        let placed = self.place(&memory.tally, self.is_recording, &mut stacks);
        events.stacks_mut().for_each(|stack| *stack = placed[stack.0 as usize].stack);
        let targets = interval.usage.iter().map(|(&cgroup, usage)| (cgroup, usage.target.clone()));
        let (start, end) = (interval.start, interval.end);
        NamedMemory { stacks, events, start, end, targets: targets.collect() }
    }

    fn learn(&mut self, tally: &Tally, files: &[Arc<CodeFile>]) {
        let mut offsets = HashMap::<FileId, HashSet<u32>>::default();
        let mut kernel = Vec::new();
        for location in tally.locations() {
            match location {
                Location::File { file, offset } => {
                    _ = offsets.entry(file).or_default().insert(offset)
                }
                Location::Kernel { address } => kernel.push(address),
                Location::Anonymous { .. } => {}
            }
        }
        self.kernel.prepare(&kernel);
        for file in files {
            if let Some(offsets) = offsets.get(&file.id) {
                self.cache.learn(file, offsets);
            }
        }
        let deadline = Instant::now() + RUNTIME_NAMES_TIMEOUT;
        for step in &tally.steps {
            let Step::Late(slot) = step else { continue };
            while !slot.is_filled() && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(20));
            }
        }
    }

    /// Puts each stack of the raw tree in `stacks`, the empty one first.
    ///
    /// Only in a capture does a named frame have its build ID. Without it, what a rollout leaves
    /// unchanged is the same stack, which is not sent or stored again.
    fn place(&self, tally: &Tally, is_capture: bool, stacks: &mut Stacks) -> Vec<Placed> {
        let mut frames: Vec<FrameId> = Vec::with_capacity(tally.steps.len());
        stacks.frames.reserve(tally.steps.len());
        let name = |step: &Step| {
            let start = frames.len() as u32;
            let unnamed = self.frames_of(step, |&frame| {
                let has_build = is_capture || frame.address != 0;
                let build_id = if has_build { frame.build_id } else { "" };
                frames.push(stacks.frame(&Frame { build_id, ..frame }));
            });
            let own = start..frames.len() as u32;
            let is_frame = !own.is_empty() && !matches!(step, Step::Process(_) | Step::Cut);
            (own, is_frame, unnamed)
        };
        let steps = Vec::from_iter(tally.steps.iter().map(name));

        let mut placed = Vec::with_capacity(tally.nodes.len() + 1);
        placed.push(Placed { stack: StackId::ROOT, frames: 0, unnamed: [0; UNNAMED.len()] });
        stacks.nodes.reserve(tally.nodes.len());
        for &(parent, step) in &tally.nodes {
            let (own, is_frame, unnamed) = &steps[step as usize];
            let own = &frames[own.start as usize..own.end as usize];
            let mut place = placed[parent.0 as usize];
            place.stack = own.iter().fold(place.stack, |parent, &frame| stacks.push(parent, frame));
            place.frames += u16::from(*is_frame);
            if let Some(reason) = *unnamed {
                place.unnamed[reason as usize] += 1;
            }
            placed.push(place);
        }
        placed
    }

    /// Calls `emit` with the frames that `step` stands for, outermost first.
    fn frames_of(&self, step: &Step, mut emit: impl FnMut(&Frame<'_>)) -> Option<Unnamed> {
        match *step {
            Step::Cut => emit(&plain("[truncated]", "", FrameKind::Unknown)),
            Step::Process(name) => emit(&plain(&task_name(&name), "", FrameKind::Process)),
            Step::Frame(frame) => return self.native_frames(frame, emit),
            Step::Innermost(frame) => {
                let (mut count, mut number) = (0, 0);
                self.native_frames(frame, |_| count += 1);
                return self.native_frames(frame, |frame| {
                    number += 1;
                    (number == count).then(|| emit(frame));
                });
            }
            Step::IfNamed(frame) => {
                if self.native_frames(frame, |_| {}).is_none() {
                    self.native_frames(frame, emit);
                }
            }
            Step::Opaque(frame, reason) => {
                self.native_frames(frame, emit);
                return Some(reason);
            }
            Step::Late(ref slot) => match slot.frames() {
                Ok(frames) => frames.for_each(|frame| emit(&frame)),
                Err(reason) => {
                    emit(&plain("[unknown]", "", FrameKind::Unknown));
                    return Some(reason);
                }
            },
        }
        None
    }

    fn native_frames(&self, frame: RawFrame, mut emit: impl FnMut(&Frame<'_>)) -> Option<Unnamed> {
        let (function, module, kind, unnamed) = match frame.location() {
            Location::File { file, offset } => match self.cache.get(file) {
                Some(names) => return names.frames(offset, emit),
                None => ("[unknown]", "", FrameKind::Native, Some(Unnamed::UnreadableFile)),
            },
            Location::Anonymous { .. } => ("[unknown]", "", FrameKind::Unknown, Some(Unnamed::Jit)),
            Location::Kernel { address } => match self.kernel.name(address) {
                Some((function, module)) => (function, module, FrameKind::Kernel, None),
                None => ("[kernel]", "kernel", FrameKind::Kernel, Some(Unnamed::KernelHidden)),
            },
        };
        emit(&plain(function, module, kind));
        unnamed
    }
}

fn plain<'a>(function: &'a str, module: &'a str, kind: FrameKind) -> Frame<'a> {
    Frame { function, module, kind, ..Frame::default() }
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
