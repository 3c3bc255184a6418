//! Which events count towards each kind of profile, and for how much.

use foldhash::{HashMap, HashSet};

use super::chunk::{Chunk, Event, Header};
use super::frames::{TraceInterner, class_name};
use super::labels::{Labeller, thread_of};
use super::{Result, rows_within};
use crate::reasons::JVM_TOO_DEEP;
use crate::sample_labels::OTHER;
use crate::time::timestamp;
use crate::{Block, Completeness, ProfileType, Sample, SampleLabels, Slice, StackId};

pub(super) const EXECUTION: &str = "jdk.ExecutionSample";
pub(super) const WALL_CLOCK: &str = "profiler.WallClockSample";
const ALLOCATION: &str = "jdk.ObjectAllocationSample";
const IN_NEW_TLAB: &str = "jdk.ObjectAllocationInNewTLAB";
const OUTSIDE_TLAB: &str = "jdk.ObjectAllocationOutsideTLAB";
const MONITOR: &str = "jdk.JavaMonitorEnter";
const PARK: &str = "jdk.ThreadPark";
const CPU_TIME: &str = "jdk.CPUTimeSample";
pub(super) const LIVE_OBJECT: &str = "profiler.LiveObject";
pub(super) const MALLOC: &str = "profiler.Malloc";
pub(super) const EVENTS: [&str; 10] = [
    CPU_TIME,
    LIVE_OBJECT,
    MALLOC,
    EXECUTION,
    WALL_CLOCK,
    ALLOCATION,
    IN_NEW_TLAB,
    OUTSIDE_TLAB,
    MONITOR,
    PARK,
];

/// A thread that parks on anything else waits for work or for a result, and not for a lock.
const LOCKS: [&str; 4] = [
    "java.util.concurrent.locks.ReentrantLock",
    "java.util.concurrent.locks.ReentrantReadWriteLock",
    "java.util.concurrent.locks.StampedLock",
    "java.util.concurrent.Semaphore",
];
/// The JDK weighs a thread's first allocation sample with all that it allocated before the
/// recording. It counts for no more than this.
const MAX_FIRST_WEIGHT: u64 = 1 << 20;
const MAX_SAMPLES: usize = 1 << 19;
/// Past this many, threads are no longer told apart, so that they do not put a file over the limit.
const MAX_SAMPLES_BY_THREAD: usize = MAX_SAMPLES / 4;

/// What to take from a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    /// The JDK's CPU-time samples state their own periods, and the slice then has none.
    Cpu {
        period_nanos: u64,
    },
    Wall {
        period_nanos: u64,
    },
    /// Each sample has the label `class`: what was allocated.
    Alloc,
    /// Each sample has the label `class`: what was waited for.
    Lock,
    /// The objects that were still on the heap at the end, each with the label `class`. A sample
    /// stands for the bytes between two samples, or for its own if they are more.
    Live {
        interval_bytes: u64,
    },
    /// The same objects, of a recording that was made to find them. Each is weighed by its chance of
    /// having been sampled.
    Leaks {
        interval_bytes: u64,
        /// Younger ones came after the last collection, and may be garbage.
        min_age_nanos: u64,
    },
    /// Native allocations, weighed as for `Live`.
    Malloc {
        interval_bytes: u64,
    },
}

/// A block of one slice without labels, from a file's finished chunks. `process` is a frame to put
/// at the root of every stack, and a label. Each sample has the label `thread`.
pub fn read(mut bytes: &[u8], measure: Measure, process: Option<&str>) -> Result<Block> {
    let mut sums = Sums {
        interner: TraceInterner::new(process),
        labeller: Labeller::new(process),
        ..Sums::default()
    };
    let (mut start, mut end) = (i64::MAX, i64::MIN);
    for header in Header::all(bytes)? {
        sums.add(&Chunk::parse(bytes)?, measure)?;
        start = start.min(header.start_nanos);
        end = end.max(header.start_nanos.saturating_add(header.duration_nanos.max(0)));
        bytes = &bytes[header.size..];
    }
    let (name, period) = match measure {
        Measure::Cpu { .. } if sums.has_cpu_time => ("cpu", 0),
        Measure::Cpu { period_nanos } => ("cpu", period_nanos),
        Measure::Wall { period_nanos } => ("wall", period_nanos),
        Measure::Alloc => ("alloc_space", 0),
        Measure::Lock => ("lock", 0),
        Measure::Live { .. } => ("inuse_space", 0),
        Measure::Leaks { .. } => ("leaks", 0),
        Measure::Malloc { .. } => ("malloc_space", 0),
    };
    let sample = |((stack, labels), (count, value))| Sample { stack, count, value, labels };
    let samples = sums.samples.into_iter().map(sample).collect();
    let slice = Slice {
        start: timestamp(start),
        end: timestamp(end),
        completeness: sums.completeness,
        ..Slice::timeless(ProfileType::named(name), period, samples)
    };
    Ok(Block { stacks: sums.interner.stacks, slices: vec![slice] })
}

/// The samples of the chunks that were read so far.
#[derive(Default)]
struct Sums {
    interner: TraceInterner,
    samples: HashMap<(StackId, SampleLabels), (u64, u128)>,
    labeller: Labeller,
    threads_that_allocated: HashSet<u64>,
    completeness: Completeness,
    has_cpu_time: bool,
}

/// What a chunk holds as a whole, which decides what its events mean.
#[derive(Clone, Copy)]
struct Dialect {
    /// async-profiler 3 and later give CPU samples no state, to tell them from wall-clock samples.
    cpu_state: &'static str,
    /// Whether the JDK sampled allocations. If so, its TLAB events would count them twice.
    weighs_allocations: bool,
    /// Whether the JDK sampled by CPU time. If so, its execution samples would count that twice.
    has_cpu_time: bool,
}

struct Weight {
    count: u64,
    value: u128,
    class: Option<String>,
}

pub(super) const THREAD_STATE: &str = "jdk.types.ThreadState";
const NO_STATE: &str = "STATE_DEFAULT";

impl Sums {
    fn add(&mut self, chunk: &Chunk<'_>, measure: Measure) -> Result<()> {
        self.interner.next_chunk();
        let mut states = chunk.constants_of(THREAD_STATE);
        let stateless =
            states.any(|state| chunk.text(state, &["name"]).is_ok_and(|name| name == NO_STATE));
        let has = |name| chunk.events().flatten().any(|event| chunk.name_of(event.class) == name);
        let dialect = Dialect {
            cpu_state: if stateless { NO_STATE } else { "STATE_RUNNABLE" },
            weighs_allocations: measure == Measure::Alloc && has(ALLOCATION),
            has_cpu_time: matches!(measure, Measure::Cpu { .. }) && has(CPU_TIME),
        };
        self.has_cpu_time |= dialect.has_cpu_time;
        // Recordings that were joined each end with a census of the heap, and the last one stands.
        if matches!(measure, Measure::Live { .. }) && has(LIVE_OBJECT) {
            self.samples.clear();
            self.completeness = Completeness::default();
        }
        for event in chunk.events() {
            let event = event?;
            let Some(weight) = self.weigh(chunk, measure, dialect, event)? else { continue };
            let trace = self.interner.trace(chunk, event.value())?;
            let thread = match self.samples.len() {
                ..MAX_SAMPLES_BY_THREAD => thread_of(chunk, event.value())?,
                _ => OTHER.to_owned(),
            };
            let labels = self.labeller.labels(weight.class.unwrap_or_default(), thread);
            let (count, value) = self.samples.entry((trace.stack, labels)).or_default();
            (*count, *value) = (*count + weight.count, value.saturating_add(weight.value));
            rows_within(self.samples.len(), MAX_SAMPLES, "distinct samples", 256)?;

            let Completeness { samples, frames, cut, .. } = &mut self.completeness;
            *samples += weight.count;
            *frames = frames.saturating_add(weight.count * trace.depth);
            if trace.truncated {
                *cut.entry(JVM_TOO_DEEP.name.into()).or_default() += weight.count;
            }
        }
        Ok(())
    }

    fn weigh(
        &mut self,
        chunk: &Chunk<'_>,
        measure: Measure,
        dialect: Dialect,
        event: Event,
    ) -> Result<Option<Weight>> {
        if event.is_structure() {
            return Ok(None);
        }
        let fields = event.value();
        let number = |name| chunk.number(fields, &[name]);
        let state = || chunk.text(fields, &["state", "name"]);
        let ticks = |count: u64, period: u64| {
            Some(Weight { count, value: u128::from(count) * u128::from(period), class: None })
        };
        let of_class = |field, value| {
            let class = class_name(&chunk.text(fields, &[field, "name", "string"])?);
            Ok(Weight { count: 1, value, class: Some(class) })
        };
        let bytes = |bytes: u64| of_class("objectClass", positive(bytes).into()).map(Some);
        let nanos = |name| -> Result<u128> {
            let ticks = u128::from(positive(number(name)?));
            Ok(ticks * 1_000_000_000 / u128::from(chunk.header.ticks_per_second.max(1)))
        };
        let wait = |field| -> Result<Weight> { of_class(field, nanos("duration")?) };
        let one = |value| Some(Weight { count: 1, value, class: None });
        Ok(match (measure, chunk.name_of(event.class)) {
            (Measure::Cpu { .. }, CPU_TIME) => one(nanos("samplingPeriod")?),
            (Measure::Cpu { .. }, _) if dialect.has_cpu_time => None,
            (Measure::Cpu { period_nanos }, EXECUTION) if state()? == dialect.cpu_state => {
                ticks(1, period_nanos)
            }
            (Measure::Wall { period_nanos }, EXECUTION) if state()? != NO_STATE => {
                ticks(1, period_nanos)
            }
            (Measure::Wall { period_nanos }, WALL_CLOCK) => {
                ticks(number("samples")?.min(u32::MAX.into()), period_nanos)
            }
            (Measure::Alloc, ALLOCATION) => {
                let thread = chunk.number(fields, &["eventThread", "javaThreadId"])?;
                let first = self.threads_that_allocated.len() < MAX_SAMPLES
                    && self.threads_that_allocated.insert(thread);
                bytes(number("weight")?.min(if first { MAX_FIRST_WEIGHT } else { u64::MAX }))?
            }
            (Measure::Alloc, _) if dialect.weighs_allocations => None,
            (Measure::Alloc, IN_NEW_TLAB) => bytes(number("tlabSize")?)?,
            (Measure::Alloc, OUTSIDE_TLAB) => bytes(number("allocationSize")?)?,
            (Measure::Live { interval_bytes }, LIVE_OBJECT) => {
                bytes(number("allocationSize")?.max(interval_bytes))?
            }
            (Measure::Leaks { min_age_nanos, .. }, LIVE_OBJECT)
                if nanos("startTime")? < nanos("allocationTime")? + u128::from(min_age_nanos) =>
            {
                None
            }
            (Measure::Leaks { interval_bytes, .. }, LIVE_OBJECT) => {
                let size = positive(number("allocationSize")?).max(1) as f64;
                bytes((size / -(-size / interval_bytes as f64).exp_m1()) as u64)?
            }
            (Measure::Malloc { interval_bytes }, MALLOC) => {
                one(positive(number("size")?).max(interval_bytes).into())
            }
            (Measure::Lock, MONITOR) => Some(wait("monitorClass")?),
            (Measure::Lock, PARK) => Some(wait("parkedClass")?).filter(|weight| {
                weight.class.iter().any(|class| LOCKS.iter().any(|lock| class.starts_with(lock)))
            }),
            _ => None,
        })
    }
}

/// 0 for a negative number: Java's are signed.
fn positive(number: u64) -> u64 {
    number.cast_signed().max(0).cast_unsigned()
}
