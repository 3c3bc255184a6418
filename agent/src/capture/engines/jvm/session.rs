//! One recording from start to end. It blocks, and leaves its thread without rights.

use std::fs::File;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use pilotlight_profile::Block;
use pilotlight_profile::read::jfr::{self, JfrError, Measure};
use pilotlight_proto::capture::{Engine, Event};
use tokio_util::sync::CancellationToken;

use super::async_profiler::{self, AsyncProfiler};
use super::attach::Attached;
use super::flight_recorder::FlightRecorder;
use super::process::Jvm;
use super::scratch::{self, Tmp};
use super::{Error, MAX_RECORDING_BYTES, Missing, Request};
use crate::capture::engines::{Outcome, Partial, original};
use crate::clock;
use crate::sys::lock;
use crate::usage::{self, CpuMeter};

const TICK: Duration = Duration::from_millis(100);
/// How long a JVM that no longer answers may take to finish its file and exit.
const EXIT_TIME: Duration = Duration::from_secs(2);
/// A recording ends when it leaves less room than this.
pub(super) const MIN_ROOM_BYTES: u64 = 8 << 20;

/// Any program has a few new objects in use.
const MIN_LIVE_SAMPLES: u64 = 4;
/// async-profiler follows 1,024 objects.
const NEARLY_ALL_LIVE_SAMPLES: u64 = 900;

/// Held while a recording is decoded, which can take several times its size in memory.
static DECODING: Mutex<()> = Mutex::new(());

/// What an engine will give.
#[derive(Debug, Default)]
pub(super) struct Plan {
    pub(super) measures: Vec<(Event, Result<Measure, String>)>,
    pub(super) notes: Vec<String>,
}

impl Plan {
    pub(super) fn noting(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }
}

/// A recording that is running in a JVM.
pub(super) trait Recorder {
    fn engine(&self) -> Engine;

    /// The JFR files that it has begun so far.
    fn files(&mut self) -> &[File];

    fn stop(&mut self) -> Result<(), Error>;

    /// Whether to stop now, so that what is written at the stop still fits.
    fn is_full(&mut self) -> bool {
        let files = self.files();
        let sizes = files.iter().map(|file| file.metadata().map_or(0, |status| status.len()));
        sizes.fold(MIN_ROOM_BYTES, u64::saturating_add) > MAX_RECORDING_BYTES
            || files.last().is_some_and(|file| scratch::room_beside(file) < MIN_ROOM_BYTES)
    }
}

pub(super) type Started<'a> = (Box<dyn Recorder + 'a>, Plan);

fn start<'a>(
    attached: Attached<'a>,
    library: Result<Vec<u8>, Error>,
    request: &Request,
) -> Result<Started<'a>, Error> {
    if request.engine == Engine::Jfr {
        return FlightRecorder::start(attached, request);
    }
    let may_stand_in = request.engine == Engine::Auto && !ebpf_serves(request);
    let first = match library.and_then(|library| AsyncProfiler::start(attached, &library, request))
    {
        Err(first @ Error::AsyncProfiler(_)) if may_stand_in => first,
        other => return other,
    };
    match FlightRecorder::start(attached, request) {
        Ok((flight, plan)) => {
            Ok((flight, plan.noting(format!("Flight Recorder stood in, as {first}"))))
        }
        Err(second @ Error::FlightRecorder(_)) => {
            Err(Error::NeitherEngine(first.into(), second.into()))
        }
        other => other,
    }
}

pub(super) fn run(
    cgroup: &Path,
    library: Option<&Path>,
    request: &Request,
    announce: impl FnOnce(Missing),
    stop: &CancellationToken,
) -> Result<Outcome, Error> {
    let jvm = Jvm::find(cgroup)?;
    let ready = jvm.readiness();
    let library = match async_profiler::read_library(library) {
        // The JVM is then left alone.
        Err(error) if ebpf_serves(request) => return Err(error),
        library => library,
    };
    jvm.become_its_user()?;
    let tmp = Tmp::open(&jvm)?;
    let attached = Attached::new(&jvm, &tmp, ready)?;
    let (mut recorder, mut plan) = start(attached, library, request)?;
    if jvm.others > 0 {
        let (all, pid) = (jvm.others + 1, jvm.inner_pid);
        plan = plan.noting(format!(
            "of the container's {all} JVMs, this is the one that has used the most CPU, PID {pid}"
        ));
    }
    let engine = recorder.engine();
    let missing =
        plan.measures.iter().filter_map(|(event, measure)| Some((*event, measure.clone().err()?)));
    announce(missing.collect());

    let since = clock::now();
    let meter = CpuMeter::start(cgroup);
    let mut partial = wait(&jvm, &mut *recorder, request.duration, stop);
    let (used, stopping) = (meter.used(), Instant::now());
    if partial != Some(Partial::JvmGone) && recorder.stop().is_err() {
        let deadline = Instant::now() + EXIT_TIME;
        while jvm.is_alive() && Instant::now() < deadline {
            std::thread::sleep(TICK);
        }
        partial = Some(if jvm.is_alive() { Partial::Unfinished } else { Partial::JvmGone });
    }

    // The recorder has the garbage collected as it stops.
    for (_, measure) in &mut plan.measures {
        if let Ok(Measure::Leaks { min_age_nanos, .. }) = measure {
            *min_age_nanos = stopping.elapsed().as_nanos() as u64;
        }
    }
    let until = clock::now();
    let mut files = Vec::new();
    let mut left = MAX_RECORDING_BYTES;
    for file in recorder.files() {
        let bytes = scratch::contents(file, left).map_err(Error::io("read the JVM's recording"))?;
        left -= bytes.len() as u64;
        files.push(bytes);
    }
    if left == 0 {
        partial = Some(Partial::TooLarge);
    }
    // The container may have ended, and nothing of ours may keep its mounts while this waits.
    drop(recorder);
    drop(tmp);
    let name = jvm.name.clone();
    drop(jvm);
    let _one_at_a_time = lock(&DECODING);
    let recording = match join(files) {
        Err(JfrError::Unfinished) if partial == Some(Partial::JvmGone) => return Err(Error::Gone),
        other => other?,
    };
    let mut read = |measure| {
        let read = jfr::read(&recording, measure, Some(&name));
        let mut block = read.map_err(|error| error.to_string())?;
        if matches!(measure, Measure::Leaks { .. }) {
            check_leaks(&mut block, partial, &mut plan.notes)?;
        }
        clock::adopt(&mut block, since, until);
        used.into_iter().for_each(|used| usage::account(&mut block, used));
        Ok(block)
    };
    let profiles = plan
        .measures
        .into_iter()
        .map(|(event, measure)| (event, engine, measure.and_then(&mut read)));
    let profiles = profiles.collect();
    let originals = vec![original("jfr", recording.into())];
    Ok(Outcome { profiles, notes: plan.notes, originals, partial })
}

/// Drops live objects that are too few to mean anything, and says if there was no room for more.
fn check_leaks(
    block: &mut Block,
    partial: Option<Partial>,
    notes: &mut Vec<String>,
) -> Result<(), String> {
    if matches!(partial, Some(Partial::JvmGone | Partial::Unfinished)) {
        return Err("the JVM did not get to list its live objects".into());
    }
    for slice in &mut block.slices {
        match slice.completeness.samples {
            ..MIN_LIVE_SAMPLES => {
                (slice.samples, slice.completeness) = Default::default();
                notes.push(
                    "nothing was found that was allocated meanwhile and is still held".into(),
                );
            }
            NEARLY_ALL_LIVE_SAMPLES.. => {
                notes.push(
                    "async-profiler had no room for more objects, so sizes are too low".into(),
                );
            }
            _ => {}
        }
    }
    Ok(())
}

/// Whether eBPF can record all that is asked for, if async-profiler cannot.
fn ebpf_serves(request: &Request) -> bool {
    request.engine == Engine::Auto && !request.events.iter().any(|event| event.needs_jvm())
}

/// Waits for the end, and says why if it came early.
fn wait(
    jvm: &Jvm,
    recorder: &mut dyn Recorder,
    duration: Duration,
    stop: &CancellationToken,
) -> Option<Partial> {
    let end = Instant::now() + duration;
    loop {
        std::thread::sleep(TICK.min(end.saturating_duration_since(Instant::now())));
        if !jvm.is_alive() {
            return Some(Partial::JvmGone);
        } else if Instant::now() >= end {
            return None;
        } else if stop.is_cancelled() {
            return Some(Partial::Stopped);
        } else if recorder.is_full() {
            return Some(Partial::TooLarge);
        }
    }
}

/// The finished chunks of all the files.
fn join(files: Vec<Vec<u8>>) -> Result<Vec<u8>, JfrError> {
    let mut joined = Vec::new();
    for file in files {
        match jfr::samples_only(file) {
            Err(JfrError::Unfinished) => {}
            chunks => joined.extend(chunks?),
        }
    }
    if joined.is_empty() { Err(JfrError::Unfinished) } else { Ok(joined) }
}
