//! The processes that have a runtime or a JIT, on the sampler's thread: what the kernel is told of
//! each, and which of its frames have been asked about.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use pilotlight_agent_ebpf::maps::{Mapping, ProcessKey, Thinning};
use pilotlight_agent_ebpf::record::{Header, Location, RawFrame};
use pilotlight_agent_ebpf::runtimes::Unwinder;
use pilotlight_agent_ebpf::unwind::End;

use super::worker::{Batch, FrameKey, Job, ProcessCache};
use super::{Binary, Refusal};
use crate::binary::files::{GRACE, OpenFiles};
use crate::kernel::{Plain, RuntimeMap};
use crate::metrics::Metrics;
use crate::stack::{Call, Capacity, Record, Slot, SlotWriter, Unnamed};
use crate::sys::{Mailbox, monotonic_nanos, start_workers};
use crate::target::CgroupId;

const MAX_PROCESSES: usize = 8192;
/// How many intervals a frame is kept unused, while less than half of the room for frames is taken.
const IDLE_INTERVALS: u8 = 12;
/// How often in an interval a frame is read again, while its names are provisional.
const MAX_REREADINGS: u8 = 3;
/// So many frames that wait for a worker show that the workers are not keeping up.
const BACKLOG: Range<u64> = 8192..32_768;
const SECOND_NANOS: u64 = 1_000_000_000;
/// A process is likely to exit while it is younger, and then its names can no longer be read.
const YOUNG: Duration = Duration::from_secs(3);
/// How often frames are read while there is such a process, or while they wait for a worker's return.
const HURRIED_PAUSE: Duration = Duration::from_millis(25);
const LEAST_USUAL_PAUSE: Duration = Duration::from_millis(250);
/// The frames that a process takes with it as it exits are new ones, from at most this part of its life.
const PAUSES_IN_A_LIFE: u32 = 40;

pub(crate) struct Runtimes {
    all: HashMap<ProcessKey, TrackedProcess>,
    /// Those that have something for a worker, now or later.
    waiting: HashSet<ProcessKey>,
    /// Since when each has had a batch out. It has one at a time, so one that stalls holds up no other.
    busy: HashMap<CgroupId, u64>,
    /// Until when it is worth looking out for a batch that others wait behind.
    held_up_until_nanos: u64,
    /// Started when they are first needed. Their queue has room for one batch of every cgroup.
    workers: Option<flume::Sender<Batch>>,
    map: RuntimeMap,
    slots: usize,
    known_bytes: usize,
    /// When the youngest process that has a runtime began.
    latest_start_nanos: u64,
    capacity: Capacity,
    mailbox: Mailbox<Batch>,
    metrics: Metrics,
}

#[derive(Default)]
struct TrackedProcess {
    cgroup: u64,
    thread: u32,
    binary: Option<(Arc<Binary>, Mapping)>,
    /// `None` until a worker has tried.
    attachment: Option<Result<(), Refusal>>,
    /// When a worker may next try to attach, and next look for a perf map.
    attach_nanos: u64,
    perf_map_nanos: u64,
    /// Since when its perf map has been open without it.
    orphaned_since: Option<Instant>,
    /// Empty while a worker has it.
    cache: ProcessCache,
    known_bytes: usize,
    slots: HashMap<FrameKey, KnownFrame>,
    unnamed: Vec<(FrameKey, SlotWriter)>,
    asleep: Vec<Record>,
    was_sampled: bool,
    has_ended: bool,
}

/// A frame that has been asked about.
struct KnownFrame {
    slot: Slot,
    /// The intervals that have ended since it was used.
    idle_intervals: u8,
    rereadings_left: u8,
}

impl TrackedProcess {
    fn wants_attaching(&self) -> bool {
        let is_open = matches!(self.attachment, None | Some(Err(Refusal::NotYet)));
        is_open && self.binary.is_some() && !self.has_ended
    }

    /// Why a frame that is the runtime's would have no name.
    fn lack(&self) -> Unnamed {
        match self.attachment {
            Some(Err(Refusal::Unsupported)) => Unnamed::UnsupportedRuntime,
            _ => Unnamed::UnreadableRuntime,
        }
    }
}

impl Runtimes {
    pub(crate) fn new(
        map: RuntimeMap,
        mailbox: Mailbox<Batch>,
        capacity: Capacity,
        metrics: Metrics,
    ) -> Self {
        Self {
            all: HashMap::default(),
            waiting: HashSet::default(),
            busy: HashMap::default(),
            held_up_until_nanos: 0,
            workers: None,
            map,
            slots: 0,
            known_bytes: 0,
            latest_start_nanos: 0,
            capacity,
            mailbox,
            metrics,
        }
    }

    /// Whether some frame is yet to be read.
    pub(crate) fn is_waiting(&self) -> bool {
        !self.busy.is_empty()
    }

    /// What lets the workers catch up, and keeps the frames within their limit.
    pub(crate) fn thinning(&self) -> Thinning {
        let waiting = self.waiting.iter().filter_map(|key| self.all.get(key));
        let backlog: usize = waiting.map(|process| process.unnamed.len()).sum();
        let most = self.capacity.runtime_frames() as u64;
        Thinning::at(backlog as u64, BACKLOG)
            .max(Thinning::at(self.slots as u64, most - most / 4..most))
    }

    /// How long new frames may wait before they are read. Fewer, larger batches cost much less.
    pub(crate) fn longest_pause(&self) -> Duration {
        let now = monotonic_nanos();
        let least_age = Duration::from_nanos(now.saturating_sub(self.latest_start_nanos));
        if self.all.is_empty() {
            Duration::MAX
        } else if least_age < YOUNG || now < self.held_up_until_nanos {
            HURRIED_PAUSE
        } else {
            LEAST_USUAL_PAUSE.max(least_age / PAUSES_IN_A_LIFE)
        }
    }

    /// Notes that the process of a sample maps a runtime.
    pub(crate) fn notice(
        &mut self,
        sample: &Header,
        binary: &Arc<Binary>,
        mapping: Mapping,
        has_ended: bool,
    ) {
        let Some(process) = follow(&mut self.all, sample) else { return };
        if process.binary.as_ref().is_none_or(|(_, known)| known.file != mapping.file)
            || process.has_ended && !has_ended
        {
            process.binary = Some((Arc::clone(binary), mapping));
            process.thread = sample.thread;
            process.attachment = None;
            process.attach_nanos = 0;
            process.has_ended = has_ended;
            self.waiting.insert(sample.process);
            self.latest_start_nanos = self.latest_start_nanos.max(sample.process.start_nanos);
        }
    }

    /// Notes that a process has ended. It is kept until the next sweep, for the stacks on their
    /// way.
    pub(crate) fn end(&mut self, key: ProcessKey) {
        if let Some(process) = self.all.get_mut(&key) {
            process.has_ended = true;
            _ = self.map.remove(&Plain(key));
        }
    }

    /// Gives each frame that is a runtime's or a JIT's a slot for its name. The stack of a thread
    /// that was found stuck may be kept, to come back from [`Self::take`], or be left pending.
    pub(crate) fn resolve(&mut self, mut record: Record) -> Option<Record> {
        let key = record.header.process;
        if record.asleep.is_some() {
            let is_needed = |binary: &Binary| {
                record.end == End::Pending || binary.language().keeps_frames_apart()
            };
            let process = self.all.get_mut(&key);
            if let Some(process) = process.filter(|it| it.binary.iter().any(|it| is_needed(&it.0)))
            {
                process.asleep.push(record);
                self.waiting.insert(key);
                return None;
            }
            record.asleep = None;
        }
        if record.end == End::Pending
            || !self.all.contains_key(&key)
                && !record.frames.iter().any(|call| frame_key(call).is_some())
        {
            return Some(record);
        }
        let Some(process) = follow(&mut self.all, &record.header) else { return Some(record) };
        process.was_sampled = true;
        let lack = process.lack();
        if let Some((binary, mapping)) = &process.binary {
            binary.language().interleave(mapping.file, &mut record, lack);
            if binary.has_unwinder()
                && lack != Unnamed::UnsupportedRuntime
                && came_too_early(&record)
            {
                record.end = End::NotReady;
            }
        }
        let is_attached = process.binary.is_none() || process.attachment == Some(Ok(()));
        let may_have_map = process.perf_map_nanos <= monotonic_nanos();
        for call in &mut record.frames {
            let Some(frame_key) = frame_key(call) else { continue };
            let (lack, is_worth_asking) = match frame_key {
                FrameKey::Reference(_) => (lack, true),
                FrameKey::Address(_) => {
                    (if is_attached { Unnamed::Jit } else { lack }, may_have_map)
                }
            };
            let may_ask = is_worth_asking && self.slots < self.capacity.runtime_frames();
            let rereadings_left = match process.slots.get_mut(&frame_key) {
                Some(KnownFrame { slot, rereadings_left: left @ 1.., .. })
                    if may_ask && slot.is_provisional() =>
                {
                    *left - 1
                }
                Some(known) => {
                    known.idle_intervals = 0;
                    *call = Call::Late(known.slot.clone());
                    continue;
                }
                None if !may_ask => {
                    *call = Call::Opaque(RawFrame(0), lack);
                    continue;
                }
                None if matches!(frame_key, FrameKey::Reference(_)) => MAX_REREADINGS,
                None => 0,
            };
            let (slot, writer) = Slot::new(lack);
            *call = Call::Late(slot.clone());
            process
                .slots
                .insert(frame_key, KnownFrame { slot, idle_intervals: 0, rereadings_left });
            process.unnamed.push((frame_key, writer));
            self.slots += 1;
            self.waiting.insert(key);
        }
        Some(record)
    }

    /// Hands the workers what is due.
    pub(crate) fn dispatch(&mut self) {
        if self.workers.is_none() && !self.waiting.is_empty() {
            let mailbox = self.mailbox.clone();
            let workers = start_workers("runtimes", move |mut batch: Batch| {
                batch.jobs.iter_mut().for_each(Job::run);
                match batch.jobs.iter().any(Job::is_urgent) {
                    true => mailbox.post(batch),
                    false => mailbox.post_quietly(batch),
                }
            });
            self.workers = workers.inspect_err(|error| tracing::warn!("{error}")).ok();
        }
        let Some(workers) = &self.workers else { return };
        let now = monotonic_nanos();
        let mut due = HashMap::<CgroupId, Vec<Job>>::default();
        self.held_up_until_nanos = 0;
        self.waiting.retain(|key| {
            let Some(process) = self.all.get_mut(key) else { return false };
            let attaches = process.wants_attaching() && process.attach_nanos <= now;
            if !attaches && process.unnamed.is_empty() && process.asleep.is_empty() {
                return process.wants_attaching();
            }
            let cgroup = CgroupId(process.cgroup);
            match self.busy.get(&cgroup) {
                Some(since) => {
                    self.held_up_until_nanos = self.held_up_until_nanos.max(since + SECOND_NANOS)
                }
                None => due.entry(cgroup).or_default().push(Job {
                    process: *key,
                    thread: process.thread,
                    cache: std::mem::take(&mut process.cache),
                    binary: process.binary.clone(),
                    attaches,
                    unnamed: std::mem::take(&mut process.unnamed),
                    asleep: std::mem::take(&mut process.asleep),
                    attachment: None,
                    new_settings: None,
                    images: Vec::new(),
                    lacks_perf_map: false,
                }),
            }
            true
        });
        for (cgroup, jobs) in due {
            self.busy.insert(cgroup, now);
            _ = workers.try_send(Batch { cgroup, jobs });
        }
    }

    /// Notes that a cgroup's batch has come back. Each of its jobs is then for [`Self::take`].
    pub(crate) fn end_batch(&mut self, cgroup: CgroupId) {
        self.busy.remove(&cgroup);
    }

    /// Takes a job back, and returns the stacks that it held. `load` makes an unwinder ready.
    pub(crate) fn take(
        &mut self,
        mut job: Job,
        load: impl FnOnce(Unwinder) -> bool,
    ) -> Vec<Record> {
        let Some(process) = self.all.get_mut(&job.process) else { return job.asleep };
        // What was missing is looked for less often as the process gets older.
        let now = monotonic_nanos();
        let again = now + (now.saturating_sub(job.process.start_nanos) / 4).min(10 * SECOND_NANOS);
        if let Some(attachment) = job.attachment.filter(|_| !process.has_ended) {
            process.attach_nanos = again;
            process.attachment = Some(attachment.and_then(|(unwinder, settings)| {
                load(unwinder).then_some(()).ok_or(Refusal::Unsupported)?;
                self.map.insert(Plain(job.process), Plain(settings), 0).map_err(|_| Refusal::NotYet)
            }));
        }
        if let Some(settings) = job.new_settings
            && process.attachment == Some(Ok(()))
            && !process.has_ended
        {
            _ = self.map.insert(Plain(job.process), Plain(settings), 0);
        }
        self.known_bytes -= process.known_bytes;
        let is_over = self.known_bytes + job.cache.bytes() > self.capacity.function_bytes();
        if is_over {
            job.cache.shrink();
        }
        if is_over || job.lacks_perf_map {
            process.perf_map_nanos = again;
        }
        process.known_bytes = job.cache.bytes();
        process.cache = job.cache;
        self.known_bytes += process.known_bytes;
        job.asleep
    }

    /// Closes the perf maps of processes that have gone, once their last stacks have had time to come.
    pub(crate) fn close_perf_maps(
        &mut self,
        is_running: impl Fn(ProcessKey) -> bool,
        files: &OpenFiles,
    ) {
        for (&key, process) in
            self.all.iter_mut().filter(|(_, process)| process.cache.perf_map.is_some())
        {
            if is_running(key) {
                process.orphaned_since = None;
                continue;
            }
            let orphaned_for = process.orphaned_since.get_or_insert_with(Instant::now).elapsed();
            let grace = if process.unnamed.is_empty() { GRACE } else { 2 * GRACE };
            if orphaned_for >= grace {
                files.discard(process.cache.perf_map.take());
            }
        }
    }

    /// Ends an interval. A perf map may since have given an address to other code, and what could
    /// not be read gets another try.
    pub(crate) fn sweep(&mut self) {
        let most_idle =
            if self.slots < self.capacity.runtime_frames() / 2 { IDLE_INTERVALS } else { 1 };
        self.all.retain(|_, process| {
            process.slots.retain(|frame_key, known| {
                known.idle_intervals += 1;
                known.idle_intervals <= most_idle
                    && matches!(frame_key, FrameKey::Reference(_))
                    && !known.slot.is_provisional()
            });
            process.slots.shrink_to(2 * process.slots.len());
            let is_alive =
                !process.has_ended && (process.binary.is_some() || process.known_bytes > 0);
            let is_running = std::mem::take(&mut process.was_sampled) && !process.has_ended;
            is_running || is_alive || !process.asleep.is_empty()
        });
        self.slots = self.all.values().map(|process| process.slots.len()).sum();
        self.known_bytes = self.all.values().map(|process| process.known_bytes).sum();
        let attached = self.all.values().filter(|process| process.attachment == Some(Ok(())));
        self.metrics.runtimes.set(attached.count() as i64);
        self.metrics.runtime_name_bytes.set(self.known_bytes as i64);
    }
}

fn follow<'a>(
    all: &'a mut HashMap<ProcessKey, TrackedProcess>,
    sample: &Header,
) -> Option<&'a mut TrackedProcess> {
    if all.len() >= MAX_PROCESSES {
        return all.get_mut(&sample.process);
    }
    Some(all.entry(sample.process).or_insert_with(|| TrackedProcess {
        cgroup: sample.key.target.cgroup,
        thread: sample.process.pid,
        ..TrackedProcess::default()
    }))
}

/// Whether a stack is cut in generated code that no runtime's unwinder was there to walk.
fn came_too_early(record: &Record) -> bool {
    matches!(record.end, End::NoRule | End::BadStack | End::UnknownCode)
        && matches!(record.frames.last().and_then(frame_key), Some(FrameKey::Address(_)))
        && !record.frames.iter().any(|call| matches!(call, Call::Reference(_)))
}

fn frame_key(call: &Call) -> Option<FrameKey> {
    match call {
        Call::Reference(reference) => Some(FrameKey::Reference(*reference)),
        Call::Native(frame) => match frame.location() {
            Location::Anonymous { address } => Some(FrameKey::Address(address)),
            Location::File { .. } | Location::Kernel { .. } => None,
        },
        Call::IfNamed(_) | Call::Opaque(..) | Call::Late(_) => None,
    }
}
