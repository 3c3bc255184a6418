//! Gives names to an interval's raw stacks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use pilotlight_agent_ebpf::maps::FileId;
use pilotlight_agent_ebpf::record::{Location, RawFrame};
use pilotlight_profile::{Frame, FrameId, FrameKind, Labels, StackId, Stacks, TRUNCATED, UNKNOWN};
use tokio::sync::oneshot;

use super::Debuginfod;
use super::cache::Cache;
use super::kernel::KernelSymbols;
use super::slices::{Placed, Slices, UNNAMED};
use crate::binary::files::CodeFile;
use crate::binary::reader::Reader;
use crate::metrics::Metrics;
use crate::stack::{
    Interval, Named, NamedMemory, RawMemory, Release, Step, Tally, Unnamed, task_name,
};
use crate::sys::Error;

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
        let is_capture = interval.reply.is_some() || self.is_recording;
        let mut stacks = Stacks::default();
        let placed = self.place(&interval.tally, is_capture, &mut stacks);
        let mut slices = Slices::new(&interval, stacks);
        slices.add_ticks(&placed);
        let mut of_waits = Stacks::default();
        let placed = self.place(&interval.waits.tally, is_capture, &mut of_waits);
        slices.add_waits(&placed, &of_waits);
        let named = Named { memory, ..slices.finish(&self.labels) };
        drop((interval.files, interval.tally, interval.waits));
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
            Step::Cut => emit(&plain(TRUNCATED, "", FrameKind::Unknown)),
            Step::Process(name) => emit(&Frame::process(&task_name(&name))),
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
                Ok(frames) => {
                    let unknown = frames.inspect(&mut emit).filter(|it| it.function == UNKNOWN);
                    return (unknown.count() > 0).then_some(Unnamed::UnreadableRuntime);
                }
                Err(reason) => {
                    emit(&plain(UNKNOWN, "", FrameKind::Unknown));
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
                None => (UNKNOWN, "", FrameKind::Native, Some(Unnamed::UnreadableFile)),
            },
            Location::Anonymous { .. } => (UNKNOWN, "", FrameKind::Unknown, Some(Unnamed::Jit)),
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
