//! The streams that are open, on the sampler's thread: from a request to an interval for the namer.

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use pilotlight_agent_ebpf::maps::{FileId, MAX_STREAMS, Thinning};
use tokio::sync::oneshot;

use super::sleepers::StackReader;
use super::{Measured, Opening};
use crate::binary::files::CodeFile;
use crate::kernel::{Attached, Filter, Hooks, period_nanos};
use crate::metrics::Metrics;
use crate::sampler::Config;
use crate::sampler::clock::{Moment, interval_start};
use crate::stack::{Interval, Named, Record, Sampled, Tally, Usage};
use crate::sys::{Error, Mailbox};
use crate::target::{CgroupId, Targets};
use crate::unwind::Tables;

pub(crate) struct Captures {
    /// Those that wait for the namer.
    pub(crate) concluded: Vec<Interval>,
    all: BTreeMap<u32, Capture>,
    pub(crate) hooks: Hooks,
    stack_reader: Option<StackReader>,
    mailbox: Mailbox<Box<Record>>,
    metrics: Metrics,
}

struct Capture {
    sampled: Sampled,
    frequency: u32,
    began: Moment,
    sampling: Option<(Attached, Filter)>,
    closed: Option<Closed>,
    tally: Tally,
    files: BTreeMap<FileId, Arc<CodeFile>>,
    reply: oneshot::Sender<Named>,
}

struct Closed {
    at: Moment,
    usage: BTreeMap<CgroupId, Usage>,
    measured: Measured,
}

impl Captures {
    pub(crate) fn new(hooks: Hooks, mailbox: Mailbox<Box<Record>>, metrics: Metrics) -> Self {
        Self {
            concluded: Vec::new(),
            all: BTreeMap::new(),
            hooks,
            stack_reader: None,
            mailbox,
            metrics,
        }
    }

    pub(crate) fn open(&mut self, opening: Opening, config: &Config, sample: BorrowedFd<'_>) {
        let Opening { what, frequency, targets, opened, reply } = opening;
        self.forget_abandoned();
        let Some(id) = (1..=MAX_STREAMS).find(|id| !self.all.contains_key(id)) else {
            return drop(opened.send(Err(Error::TooManyStreams)));
        };
        let attached = self.hooks.attach(sample, config.cookie(id), what, period_nanos(frequency));
        let began = Moment::now();
        let outcome = attached.and_then(|attached| {
            let sampling = Some((attached, self.begin(id, what, &targets, config)?));
            let capture = Capture {
                sampled: what,
                frequency,
                began,
                sampling,
                closed: None,
                tally: Tally::default(),
                files: BTreeMap::new(),
                reply,
            };
            self.all.insert(id, capture);
            Ok((id, Arc::clone(&self.hooks.maps)))
        });
        let _ = opened.send(outcome.inspect_err(|_| self.hooks.release(id)));
    }

    /// Lets the targets through the filter, which starts the sampling on every CPU at once.
    fn begin(
        &mut self,
        id: u32,
        what: Sampled,
        targets: &Targets,
        config: &Config,
    ) -> Result<Filter, Error> {
        let mut filter = Filter::new(id, self.hooks.target_map()?, self.metrics.clone());
        filter.set(targets);
        if what.has_waits() {
            let started = || StackReader::start(self.mailbox.clone());
            let reader = self.stack_reader.take().map_or_else(started, Ok)?;
            self.stack_reader.insert(reader).read(self.hooks.find_sleepers(config.cookie(id))?);
        }
        Ok(filter)
    }

    pub(crate) fn close(&mut self, id: u32, measured: Option<Measured>) {
        let Some(capture) = self.all.get_mut(&id) else { return };
        let Some((attached, mut filter)) = capture.sampling.take() else { return };
        let (at, usage) = (Moment::now(), filter.take_usage());
        drop(filter);
        let counts = self.hooks.detach(attached, at.nanos);
        let counted = Measured { amounts: counts, per_sample: period_nanos(capture.frequency) };
        capture.closed = Some(Closed { at, usage, measured: measured.unwrap_or(counted) });
    }

    /// Restarts the clocks of each stream for which that is due, and gives when the next one is.
    pub(crate) fn shift_phases(&mut self, now_nanos: u64) -> u64 {
        let sampling = self.all.values_mut().filter_map(|capture| capture.sampling.as_mut());
        sampling.map(|(attached, _)| attached.shift_phase(now_nanos)).min().unwrap_or(u64::MAX)
    }

    pub(crate) fn close_all(&mut self) {
        (1..=MAX_STREAMS).for_each(|id| self.close(id, None));
    }

    pub(crate) fn forget_abandoned(&mut self) {
        for (id, _) in self.all.extract_if(.., |_, capture| capture.reply.is_closed()) {
            self.hooks.release(id);
        }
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

    /// Whether a thread that was found asleep has not run since.
    pub(crate) fn still_sleeps(&self, record: &Record) -> bool {
        let sampling = self.all.get(&record.stream()).and_then(|capture| capture.sampling.as_ref());
        sampling.is_some_and(|(attached, _)| attached.still_sleeps(&record.header.key))
    }

    /// The samples of every capture that the namer does not have yet.
    pub(crate) fn tallies(&self) -> impl Iterator<Item = &Tally> {
        let concluded = self.concluded.iter().map(|interval| &interval.tally);
        self.all.values().map(|capture| &capture.tally).chain(concluded)
    }

    /// Remembers the files that the captures' frames are in, which are named only at the end.
    pub(crate) fn keep_files(&mut self, tables: &mut Tables) {
        self.all.values_mut().for_each(|capture| capture.keep_files(tables));
    }

    /// Moves the closed streams that have no walk left to `concluded`.
    pub(crate) fn conclude(&mut self, is_walked: impl Fn(u32) -> bool, tables: &mut Tables) {
        for (_, mut capture) in
            self.all.extract_if(.., |&id, capture| capture.closed.is_some() && is_walked(id))
        {
            capture.keep_files(tables);
            let Capture { sampled, began, closed, mut tally, files, reply, .. } = capture;
            let Some(Closed { at, usage, measured }) = closed else { continue };
            tally.close(measured.amounts);
            self.concluded.push(Interval {
                sampled,
                period_nanos: measured.per_sample.max(1),
                reply: Some(reply),
                start: interval_start(began, at),
                end: at.wall,
                tally,
                usage,
                files: files.into_values().collect(),
                memory: None,
            });
        }
    }
}

impl Capture {
    fn keep_files(&mut self, tables: &mut Tables) {
        let used = tables.lend_files(&self.tally).into_iter();
        self.files.extend(used.map(|file| (file.id, file)));
    }
}
