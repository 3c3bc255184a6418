//! Drives the JDK's own Flight Recorder.
//!
//! The recording is read from the JVM's repository of chunks, and its dump goes to `/dev/null`. So
//! a JVM that is killed still gives what it had flushed, and an agent that is killed leaves no file.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fmt::Write as _;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};

use pilotlight_profile::read::jfr::Measure;
use pilotlight_proto::capture::{Engine, Event};
use rustix::fs::{Dir, Mode, OFlags};

use super::attach::Attached;
use super::error::quoted;
use super::scratch::{self, SETTINGS, Scratch};
use super::session::{MIN_ROOM_BYTES, Plan, Recorder, Started};
use super::{Error, Request};
use crate::sys::{locate_in, open_in};

const NAME: &str = "name=pilotlight";
const FREQUENCY: u32 = 99;
const MAX_ENTRIES: usize = 4096;
const MAX_CHUNKS: usize = 32;
/// The first JDK that samples allocations at a set rate.
const THROTTLED_ALLOCATIONS: u32 = 16;

fn unusable(why: impl Into<String>) -> Error {
    Error::FlightRecorder(why.into())
}

/// A recording that is running.
#[derive(Debug)]
pub(super) struct FlightRecorder<'a> {
    attached: Attached<'a>,
    repository: Option<OwnedFd>,
    /// The chunks that are open, or are older than the recording. Up to JDK 13, a chunk's extension
    /// changes when it is finished, so these have none.
    seen: BTreeSet<PathBuf>,
    chunks: Vec<File>,
}

impl<'a> FlightRecorder<'a> {
    pub(super) fn start(attached: Attached<'a>, request: &Request) -> Result<Started<'a>, Error> {
        let (settings, plan) = plan(request, attached.jdk);
        if plan.measures.iter().all(|(_, measure)| measure.is_err()) {
            let events: Vec<_> = request.events.iter().map(|event| event.name()).collect();
            return Err(unusable(format!("it has no {} event", events.join(" or "))));
        }
        let mut recorder =
            Self { attached, repository: None, seen: BTreeSet::new(), chunks: Vec::new() };
        let before = recorder.find_repository()?;
        // The JVM ends itself if it cannot write a chunk.
        let place = recorder.repository.as_ref().unwrap_or(&attached.tmp.directory);
        if scratch::room_beside(place) < 2 * MIN_ROOM_BYTES {
            return Err(unusable("the container's /tmp is nearly full"));
        }
        // The default loses the root of most stacks, and can be changed only before the first use.
        if recorder.repository.is_none() && before.lines().any(|line| line == "Stack depth: 64") {
            attached.jcmd("JFR.configure stackdepth=512")?;
        }
        if attached.jcmd(&format!("JFR.check {NAME}"))?.contains("(running)") {
            return Err(Error::Busy);
        }
        recorder.seen = recorder.entries().iter().map(|name| name.with_extension("")).collect();

        let cannot_write =
            |error| unusable(format!("cannot write to the container's /tmp: {error}"));
        let scratch = Scratch::create(attached.tmp, attached.jvm).map_err(cannot_write)?;
        scratch.write(SETTINGS, settings.as_bytes()).map_err(cannot_write)?;
        let settings = scratch.path(SETTINGS);
        let seconds = request.timeout_seconds();
        let reply = attached.jcmd(&format!(
            "JFR.start {NAME} settings={settings} duration={seconds}s disk=true filename=/dev/null"
        ))?;
        if !reply.contains("Started recording") {
            return Err(unusable(format!("the JVM says {}", quoted(&reply))));
        }
        let found = recorder.find_repository();
        if recorder.files().is_empty() {
            _ = recorder.stop();
            found?;
            return Err(unusable("its repository cannot be read"));
        }
        Ok((Box::new(recorder), plan))
    }

    /// Opens the repository, which the first recording makes. Returns the recorder's configuration.
    fn find_repository(&mut self) -> Result<String, Error> {
        let reply = self.attached.jcmd("JFR.configure")?;
        let path = reply.lines().find_map(|line| line.strip_prefix("Repository path: "));
        let path = path.ok_or_else(|| unusable(format!("the JVM says {}", quoted(&reply))))?;
        self.repository = locate_in(&self.attached.jvm.root, Path::new(path)).ok();
        Ok(reply)
    }

    /// The names of the repository's chunks.
    fn entries(&self) -> BTreeSet<PathBuf> {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let open = |dir| rustix::fs::openat(dir, ".", flags, Mode::empty()).and_then(Dir::new).ok();
        let entries = self.repository.as_ref().and_then(open).into_iter().flatten();
        let entries = entries.map_while(Result::ok).take(MAX_ENTRIES);
        let names =
            entries.map(|entry| PathBuf::from(OsStr::from_bytes(entry.file_name().to_bytes())));
        let is_chunk = |extension: &OsStr| extension == "jfr" || extension == "part";
        names.filter(|name| name.extension().is_some_and(is_chunk)).collect()
    }
}

impl Recorder for FlightRecorder<'_> {
    fn engine(&self) -> Engine {
        Engine::Jfr
    }

    /// Opens the chunks that are new, as the JVM deletes them when the recording ends.
    fn files(&mut self) -> &[File] {
        for name in self.entries() {
            let stem = name.with_extension("");
            if let Some(repository) = &self.repository
                && self.chunks.len() < MAX_CHUNKS
                && !self.seen.contains(&stem)
                && let Ok(chunk) = open_in(repository, &name)
            {
                self.seen.insert(stem);
                self.chunks.push(chunk);
            }
        }
        &self.chunks
    }

    fn stop(&mut self) -> Result<(), Error> {
        self.files();
        // A chunk that begins at the stop belongs to other recordings.
        self.repository = None;
        self.attached.finishing().jcmd(&format!("JFR.stop {NAME}")).map(drop)
    }
}

/// A settings file that turns on no more than was asked for, and how to read the result.
fn plan(request: &Request, jdk: u32) -> (String, Plan) {
    let frequency = request.frequency.unwrap_or(FREQUENCY).max(1);
    let millis = u64::from((1000 + frequency / 2) / frequency).max(1);
    let mut xml =
        String::from(r#"<?xml version="1.0" encoding="UTF-8"?><configuration version="2.0">"#);
    let mut enable = |event: &str, settings: &[(&str, &str)]| {
        _ = write!(xml, r#"<event name="jdk.{event}">"#);
        for (name, value) in [("enabled", "true"), ("stackTrace", "true")].iter().chain(settings) {
            _ = write!(xml, r#"<setting name="{name}">{value}</setting>"#);
        }
        xml += "</event>";
    };
    let measure = |&event: &Event| {
        let measure = match event {
            // It samples only threads that are in Java code, and none while the JVM is throttled.
            Event::Cpu if request.engine == Engine::Auto => {
                Err("Flight Recorder misses much of a JVM's CPU time".into())
            }
            Event::Cpu => {
                enable("ExecutionSample", &[("period", &format!("{millis} ms"))]);
                Ok(Measure::Cpu { period_nanos: millis * 1_000_000 })
            }
            Event::Alloc if jdk >= THROTTLED_ALLOCATIONS => {
                enable("ObjectAllocationSample", &[("throttle", "300/s")]);
                Ok(Measure::Alloc)
            }
            Event::Alloc => {
                enable("ObjectAllocationInNewTLAB", &[]);
                enable("ObjectAllocationOutsideTLAB", &[]);
                Ok(Measure::Alloc)
            }
            Event::Lock => {
                enable("JavaMonitorEnter", &[("threshold", "100 us")]);
                // Idle pools park all the time.
                enable("ThreadPark", &[("threshold", "1 ms")]);
                Ok(Measure::Lock)
            }
            Event::Wall | Event::Itimer | Event::OffCpu | Event::Leaks => {
                Err(format!("Flight Recorder has no {event} event"))
            }
        };
        (event, measure)
    };
    let measures = request.events.iter().map(measure).collect();
    (xml + "</configuration>", Plan { measures, notes: Vec::new() })
}
