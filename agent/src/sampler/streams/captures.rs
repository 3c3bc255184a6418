//! The streams that are open, on the sampler's thread: from a request to an interval for the namer.

use std::collections::BTreeMap;
use std::sync::Arc;

use pilotlight_agent_ebpf::maps::{FileId, MAX_STREAMS, Thinning};
use pilotlight_agent_ebpf::waits::WAITS;
use tokio::sync::oneshot;

use super::{Measured, Opening};
use crate::binary::files::CodeFile;
use crate::kernel::{AttachedStream, Filter, Kernel, period_nanos};
use crate::metrics::Metrics;
use crate::sampler::Config;
use crate::sampler::clock::{Moment, interval_start};
use crate::stack::{Interval, Named, Record, Sampled, Span, Tally, Usage, Waits};
use crate::sys::Error;
use crate::target::{CgroupId, Targets};
use crate::unwind::Tables;

/// How often a capture of waits looks for stuck threads. It needs their files before they exit.
const SEARCH_GAP_NANOS: u64 = 1_000_000_000;

pub(crate) struct Captures {
    /// Those that wait for the namer.
    pub(crate) concluded: Vec<Interval>,
    all: BTreeMap<u32, Capture>,
    metrics: Metrics,
}

struct Capture {
    sampled: Sampled,
    frequency: u32,
    targets: Targets,
    began: Moment,
    sampling: Option<(AttachedStream, Filter)>,
    closed: Option<Closed>,
    tally: Tally,
    waits: Waits,
    files: BTreeMap<FileId, Arc<CodeFile>>,
    reply: oneshot::Sender<Named>,
}

struct Closed {
    at: Moment,
    usage: BTreeMap<CgroupId, Usage>,
    measured: Measured,
}

impl Captures {
    pub(crate) fn new(metrics: Metrics) -> Self {
        Self { concluded: Vec::new(), all: BTreeMap::new(), metrics }
    }

    /// `prepare` is called once the stream is open or has failed to open, before anyone is told so.
    pub(crate) fn open(
        &mut self,
        opening: Opening,
        config: &Config,
        kernel: &mut Kernel,
        prepare: impl FnOnce(&Self, &mut Kernel),
    ) {
        let Opening { what, frequency, targets, opened, reply } = opening;
        self.forget_abandoned(kernel);
        let Some(id) = (1..=MAX_STREAMS).find(|id| !self.all.contains_key(id)) else {
            return drop(opened.send(Err(Error::TooManyStreams)));
        };
        let open = || {
            if what.has_waits() {
                kernel.follow_waits(config.cookie(WAITS))?;
            }
            let attached =
                kernel.attach(config.cookie(id), what.has_ticks(), period_nanos(frequency))?;
            let began = Moment::now();
            // This starts the sampling on every CPU at once.
            let mut filter = Filter::new(id, kernel.target_map()?, None, self.metrics.clone());
            filter.set(&targets);
            let capture = Capture {
                sampled: what,
                frequency,
                targets,
                began,
                sampling: Some((attached, filter)),
                closed: None,
                tally: Tally::default(),
                waits: Waits::default(),
                files: BTreeMap::new(),
                reply,
            };
            self.all.insert(id, capture);
            Ok((id, Arc::clone(&kernel.maps)))
        };
        let outcome = open().inspect_err(|_| kernel.release(id));
        // One that failed to open may have started the scheduler's hook.
        prepare(self, kernel);
        let _ = opened.send(outcome);
    }

    pub(crate) fn close(&mut self, id: u32, measured: Option<Measured>, kernel: &mut Kernel) {
        let Some(capture) = self.all.get_mut(&id) else { return };
        let Some((attached, mut filter)) = capture.sampling.take() else { return };
        let (at, usage) = (Moment::now(), filter.take_usage());
        drop(filter);
        let counts = kernel.detach(attached);
        let counted = Measured { amounts: counts, per_sample: period_nanos(capture.frequency) };
        capture.closed = Some(Closed { at, usage, measured: measured.unwrap_or(counted) });
    }

    /// Restarts the clocks of each stream for which that is due, and gives when the next one is.
    pub(crate) fn shift_phases(&mut self, now_nanos: u64) -> u64 {
        let sampling = self.all.values_mut().filter_map(|capture| capture.sampling.as_mut());
        sampling.map(|(attached, _)| attached.shift_phase(now_nanos)).min().unwrap_or(u64::MAX)
    }

    pub(crate) fn close_all(&mut self, kernel: &mut Kernel) {
        (1..=MAX_STREAMS).for_each(|id| self.close(id, None, kernel));
    }

    /// Drops the captures whose result nobody waits for, and says whether there were any.
    pub(crate) fn forget_abandoned(&mut self, kernel: &mut Kernel) -> bool {
        let abandoned = self.all.extract_if(.., |_, capture| capture.reply.is_closed());
        abandoned.map(|(id, _)| kernel.release(id)).count() > 0
    }

    /// The streams that have been closed, each with the time.
    pub(crate) fn closed(&self) -> BTreeMap<u32, u64> {
        self.all
            .iter()
            .filter_map(|(&id, capture)| Some((id, capture.closed.as_ref()?.at.nanos)))
            .collect()
    }

    /// The most ticks that all captures together take in a second, on one CPU.
    pub(crate) fn frequency(&self) -> u32 {
        self.all.values().map(|capture| capture.frequency).sum()
    }

    /// What keeps a stream's tally within its limit.
    pub(crate) fn thinning(&self, stream: u32) -> Thinning {
        self.all.get(&stream).map_or(Thinning::NONE, |capture| capture.tally.thinning())
    }

    pub(crate) fn tally_of(&mut self, stream: u32) -> Option<&mut Tally> {
        self.all.get_mut(&stream).map(|capture| &mut capture.tally)
    }

    /// Adds a stack that the agent finished, unless it is of an earlier stream with the same ID.
    pub(crate) fn add(&mut self, record: &Record) {
        let capture = self.all.get_mut(&record.stream());
        if let Some(capture) = capture.filter(|open| open.began.nanos <= record.header.time_nanos) {
            capture.tally.add(record);
        }
    }

    /// Adds a wait to the captures of its target, as far as it lies in their time.
    pub(crate) fn add_wait(&mut self, record: &Record, spans: &[Span], holders: &Targets) {
        for capture in self.with_waits_of(CgroupId(record.header.key.target.cgroup)) {
            let end = capture.closed.as_ref().map_or(u64::MAX, |closed| closed.at.nanos);
            let spans = spans.iter().filter_map(|span| span.within(capture.began.nanos..end));
            capture.waits.add(record, spans, holders, false);
        }
    }

    pub(crate) fn add_lost_waits(&mut self, cgroup: CgroupId, count: u64) {
        self.with_waits_of(cgroup)
            .for_each(|it| *it.waits.lost.entry(cgroup).or_default() += count);
    }

    fn with_waits_of(&mut self, cgroup: CgroupId) -> impl Iterator<Item = &mut Capture> {
        let has_them =
            move |it: &&mut Capture| it.sampled.has_waits() && it.targets.contains_key(&cgroup);
        self.all.values_mut().filter(has_them)
    }

    /// The targets whose waits are being captured.
    pub(crate) fn waiting_targets(&self) -> impl Iterator<Item = CgroupId> {
        let with_waits = self.all.values().filter(|capture| capture.sampled.has_waits());
        with_waits.flat_map(|capture| capture.targets.keys().copied())
    }

    /// When stuck threads are next to be searched for, given the last search, and whether that is for
    /// a capture's end. That one has to find every thread that is waiting.
    pub(crate) fn next_search(&self, searched_nanos: u64) -> Option<(u64, bool)> {
        let next = |capture: &Capture| match &capture.closed {
            Some(Closed { at, .. }) => (searched_nanos < at.nanos).then_some((0, true)),
            None if searched_nanos < capture.began.nanos => Some((capture.began.nanos, false)),
            None => Some((searched_nanos + SEARCH_GAP_NANOS, false)),
        };
        self.all.values().filter(|capture| capture.sampled.has_waits()).filter_map(next).min()
    }

    /// The samples of every capture that the namer does not have yet.
    pub(crate) fn tallies(&self) -> impl Iterator<Item = &Tally> {
        let concluded = self.concluded.iter().flat_map(Interval::tallies);
        self.all.values().flat_map(|it| [&it.tally, &it.waits.tally]).chain(concluded)
    }

    /// Remembers the files that the captures' frames are in, which are named only at the end.
    pub(crate) fn keep_files(&mut self, tables: &mut Tables) {
        self.all.values_mut().for_each(|capture| capture.keep_files(tables));
    }

    /// Moves the closed streams that `are_walked` to `concluded`, and says whether there were any.
    /// That is asked with a stream's ID, or with that of the waits, and the time of its end.
    pub(crate) fn conclude(
        &mut self,
        are_walked: impl Fn(u32, u64) -> bool,
        tables: &mut Tables,
    ) -> bool {
        let is_over = |&id: &u32, capture: &mut Capture| {
            let mut streams = capture.sampled.has_waits().then_some(WAITS).into_iter().chain([id]);
            capture.closed.as_ref().is_some_and(|it| streams.all(|id| are_walked(id, it.at.nanos)))
        };
        let before = self.concluded.len();
        for (_, mut capture) in self.all.extract_if(.., is_over) {
            capture.keep_files(tables);
            let Capture { sampled, began, closed, mut tally, waits, files, reply, .. } = capture;
            let Some(Closed { at, usage, measured }) = closed else { continue };
            tally.close(measured.amounts);
            self.concluded.push(Interval {
                sampled,
                period_nanos: measured.per_sample.max(1),
                reply: Some(reply),
                start: interval_start(began, at),
                end: at.wall,
                end_nanos: at.nanos,
                tally,
                waits,
                usage,
                files: files.into_values().collect(),
                memory: None,
            });
        }
        self.concluded.len() > before
    }
}

impl Capture {
    fn keep_files(&mut self, tables: &mut Tables) {
        let used =
            [&self.tally, &self.waits.tally].into_iter().flat_map(|it| tables.lend_files(it));
        self.files.extend(used.map(|file| (file.id, file)));
    }
}
