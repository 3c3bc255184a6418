//! Which events count towards each kind of profile, and for how much.

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use super::chunk::{Chunk, Event, Header};
use super::frames::{Tracer, class_name};
use super::{Result, within};
use crate::limits::MAX_LABEL_BYTES;
use crate::reasons::JVM_TOO_DEEP;
use crate::{
    Block, Completeness, Labels, ProfileType, Sample, SampleLabels, Series, Slice, StackId,
};

pub(super) const EXECUTION: &str = "jdk.ExecutionSample";
pub(super) const WALL_CLOCK: &str = "profiler.WallClockSample";
const ALLOCATION: &str = "jdk.ObjectAllocationSample";
const IN_NEW_TLAB: &str = "jdk.ObjectAllocationInNewTLAB";
const OUTSIDE_TLAB: &str = "jdk.ObjectAllocationOutsideTLAB";
const MONITOR: &str = "jdk.JavaMonitorEnter";
const PARK: &str = "jdk.ThreadPark";
pub(super) const EVENTS: [&str; 7] =
    [EXECUTION, WALL_CLOCK, ALLOCATION, IN_NEW_TLAB, OUTSIDE_TLAB, MONITOR, PARK];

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
const MAX_CLASSES: usize = 1 << 14;
const MAX_CLASS_BYTES: usize = MAX_LABEL_BYTES / 8;

/// What to take from a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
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
}

/// A block of one slice without labels, from a file's finished chunks. `process` is a frame to put
/// at the root of every stack.
pub fn read(mut bytes: &[u8], measure: Measure, process: Option<&str>) -> Result<Block> {
    let mut sums = Sums::new(measure, process);
    let (mut start, mut end) = (i64::MAX, i64::MIN);
    for header in Header::all(bytes)? {
        sums.add(&Chunk::parse(bytes)?)?;
        start = start.min(header.start_nanos);
        end = end.max(header.start_nanos.saturating_add(header.duration_nanos.max(0)));
        bytes = &bytes[header.size..];
    }
    let (name, period) = match measure {
        Measure::Cpu { period_nanos } => ("cpu", period_nanos),
        Measure::Wall { period_nanos } => ("wall", period_nanos),
        Measure::Alloc => ("alloc_space", 0),
        Measure::Lock => ("lock", 0),
    };
    let [start, end] =
        [start, end].map(|nanos| Timestamp::from_nanosecond(nanos.into()).unwrap_or_default());
    let samples = sums.samples.into_iter();
    let samples =
        samples.map(|((stack, labels), (count, value))| Sample { stack, count, value, labels });
    let slice = Slice {
        series: Series { profile_type: ProfileType::named(name), labels: Labels::new() },
        start,
        end,
        period,
        completeness: sums.completeness,
        samples: samples.collect(),
    };
    Ok(Block { stacks: sums.tracer.stacks, slices: vec![slice] })
}

struct Sums {
    measure: Measure,
    tracer: Tracer,
    samples: HashMap<(StackId, SampleLabels), (u64, u128)>,
    classes: HashMap<String, SampleLabels>,
    threads_that_allocated: HashSet<u64>,
    completeness: Completeness,
}

/// What a chunk holds as a whole, which decides what its events mean.
#[derive(Clone, Copy)]
struct Dialect {
    /// async-profiler 3 and later give CPU samples no state, to tell them from wall-clock samples.
    cpu_state: &'static str,
    /// Whether the JDK sampled allocations. If so, its TLAB events would count them twice.
    weighs_allocations: bool,
}

struct Weight {
    count: u64,
    value: u128,
    class: Option<String>,
}

const NO_STATE: &str = "STATE_DEFAULT";

impl Sums {
    fn new(measure: Measure, process: Option<&str>) -> Self {
        let (samples, classes, threads_that_allocated, completeness) = Default::default();
        let tracer = Tracer::new(process);
        Self { measure, tracer, samples, classes, threads_that_allocated, completeness }
    }

    fn add(&mut self, chunk: &Chunk<'_>) -> Result<()> {
        self.tracer.next_chunk();
        let mut states = chunk.constants_of("jdk.types.ThreadState");
        let stateless =
            states.any(|state| chunk.text(state, &["name"]).is_ok_and(|it| it == NO_STATE));
        let mut events = chunk.events().flatten();
        let dialect = Dialect {
            cpu_state: if stateless { NO_STATE } else { "STATE_RUNNABLE" },
            weighs_allocations: events.any(|event| chunk.name_of(event.class) == ALLOCATION),
        };
        for event in chunk.events() {
            let event = event?;
            let Some(weight) = self.weigh(chunk, dialect, event)? else { continue };
            let trace = self.tracer.trace(chunk, event.value())?;
            let labels = weight.class.map(|class| self.label(class)).unwrap_or_default();
            let (count, value) = self.samples.entry((trace.stack, labels)).or_default();
            (*count, *value) = (*count + weight.count, value.saturating_add(weight.value));
            within(self.samples.len(), MAX_SAMPLES, "distinct samples")?;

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
        let wait = |field| -> Result<Weight> {
            let ticks = u128::from(positive(number("duration")?));
            of_class(
                field,
                ticks * 1_000_000_000 / u128::from(chunk.header.ticks_per_second.max(1)),
            )
        };
        Ok(match (self.measure, chunk.name_of(event.class)) {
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
            (Measure::Lock, MONITOR) => Some(wait("monitorClass")?),
            (Measure::Lock, PARK) => Some(wait("parkedClass")?).filter(|weight| {
                weight.class.iter().any(|class| LOCKS.iter().any(|lock| class.starts_with(lock)))
            }),
            _ => None,
        })
    }

    /// Past the limit, new classes go without the label.
    fn label(&mut self, mut class: String) -> SampleLabels {
        class.truncate(class.floor_char_boundary(MAX_CLASS_BYTES));
        if let Some(known) = self.classes.get(&class) {
            return known.clone();
        }
        if class.is_empty() || self.classes.len() == MAX_CLASSES {
            return SampleLabels::default();
        }
        let labels = SampleLabels::from(Labels::from([("class".into(), class.clone())]));
        self.classes.insert(class.as_str().into(), labels.clone());
        labels
    }
}

/// Java's numbers are signed.
fn positive(number: u64) -> u64 {
    number.cast_signed().max(0).cast_unsigned()
}
