//! Loads async-profiler into a JVM, and has it write every event into one JFR file.

use std::fs::File;
use std::path::Path;

use pilotlight_profile::read::jfr::Measure;
use pilotlight_proto::capture::{Engine, Event};

use super::attach::Attached;
use super::error::quoted;
use super::scratch::{self, LIBRARY, LOG, OUTPUT, Scratch};
use super::session::{Plan, Recorder, Started};
use super::{Error, Request};

const MAX_LIBRARY_BYTES: u64 = 64 << 20;
const CPU_FREQUENCY: u32 = 99;
/// Every thread is sampled, asleep or not.
const WALL_FREQUENCY: u32 = 19;

type Version = (u32, u32);

const OLDEST: Version = (2, 9);
/// The first JDK that tells an agent which objects it has sampled.
const SAMPLES_OBJECTS: u32 = 11;
const ALLOC_INTERVAL_BYTES: u64 = 512 << 10;
/// It follows 1,024 objects at a time, garbage included. With a sample in every 300th of what the
/// JVM has now, the heap can grow to three times that.
const LIVE_SAMPLES_AT_START: u64 = 300;
const MIN_LIVE_INTERVAL_BYTES: u64 = 256 << 10;

/// The first release with `wall` beside another timer.
const TWO_TIMERS: Version = (3, 0);

/// The newest JDK that a release knows. It reads the JVM's private structures, and can crash a
/// newer.
fn newest_jdk(version: Version) -> u32 {
    let known =
        [((3, 0), 21), ((4, 0), 22), ((4, 1), 24), ((4, 4), 25), ((4, 5), 26), ((4, 6), 27)];
    known.into_iter().find(|&(before, _)| version < before).map_or(u32::MAX, |(_, jdk)| jdk)
}

fn unusable(why: impl Into<String>) -> Error {
    Error::AsyncProfiler(why.into())
}

/// Reads the agent's copy, which has to be done before the thread gives up its rights.
pub(super) fn read_library(path: Option<&Path>) -> Result<Vec<u8>, Error> {
    let path =
        path.ok_or_else(|| unusable("the agent has none (start it with --async-profiler)"))?;
    // A release has it in `lib`, or before 3.0 in `build`.
    let mut in_release = ["lib", "build", ""].into_iter().map(|dir| path.join(dir).join(LIBRARY));
    let path = in_release.find(|file| file.is_file()).unwrap_or_else(|| path.into());
    let read = File::open(&path).and_then(|file| scratch::contents(&file, MAX_LIBRARY_BYTES));
    read.map_err(|error| unusable(format!("the agent cannot read {}: {error}", path.display())))
}

/// A recording that is running.
#[derive(Debug)]
pub(super) struct AsyncProfiler<'a> {
    attached: Attached<'a>,
    library: String,
    output: File,
    follows_objects: bool,
}

impl<'a> AsyncProfiler<'a> {
    pub(super) fn start(
        attached: Attached<'a>,
        library: &[u8],
        request: &Request,
    ) -> Result<Started<'a>, Error> {
        let (scratch, version) = load(attached, library)?;
        let (major, minor) = version;
        if version < OLDEST || attached.jdk > newest_jdk(version) {
            return Err(unusable(format!(
                "release {major}.{minor} is too old for JDK {} (give the agent a newer one, and \
                 restart the JVM)",
                attached.jdk
            )));
        }
        let output = scratch.write(OUTPUT, &[]).map_err(cannot_write)?;
        let library = scratch.path(LIBRARY);
        let follows_objects = request.events.contains(&Event::Leaks);
        if follows_objects && attached.jdk < SAMPLES_OBJECTS {
            return Err(unusable(format!("leaks need JDK {SAMPLES_OBJECTS} or later")));
        }
        let interval_bytes = match follows_objects {
            true => {
                (attached.jvm.anonymous_bytes / LIVE_SAMPLES_AT_START).max(MIN_LIVE_INTERVAL_BYTES)
            }
            false => ALLOC_INTERVAL_BYTES,
        };
        let start = |cpu_timer| {
            let (events, plan) = plan(request, version, cpu_timer, interval_bytes);
            let seconds = request.timeout_seconds();
            // A JVM that is killed loses only its last chunk. Each chunk repeats the names.
            let chunk_seconds = (seconds / 10).max(5);
            let options = format!("start,{events},jfr,timeout={seconds},chunktime={chunk_seconds}");
            call(attached, &scratch, &options).map(|()| plan)
        };
        let plan = match start("cpu") {
            // Later releases take a timer by themselves where seccomp refuses perf events.
            Err(Error::AsyncProfiler(_)) if request.events.contains(&Event::Cpu) => {
                let note = "the container allows no perf events, so cpu was sampled with itimer, \
                            which sees no kernel frames";
                start("itimer").map(|plan| plan.noting(note))
            }
            other => other,
        }?;
        Ok((Box::new(Self { attached, library, output, follows_objects }), plan))
    }
}

impl Recorder for AsyncProfiler<'_> {
    fn engine(&self) -> Engine {
        Engine::AsyncProfiler
    }

    fn files(&mut self) -> &[File] {
        std::slice::from_ref(&self.output)
    }

    fn stop(&mut self) -> Result<(), Error> {
        // An object counts as live until it has been collected.
        if self.follows_objects {
            self.attached.finishing().jcmd("GC.run")?;
        }
        // With a file named, it prints nothing in the application's log. It fails only if it has
        // stopped by itself, which leaves a whole file too.
        let options = "stop,jfr,file=/dev/null,loglevel=none";
        self.attached.finishing().load(&self.library, options).map(drop)
    }
}

fn cannot_write(error: std::io::Error) -> Error {
    unusable(format!("cannot write to the container's /tmp: {error}"))
}

/// Loads our copy unless the JVM has it, and gives the release that the JVM now has.
fn load<'a>(attached: Attached<'a>, library: &[u8]) -> Result<(Scratch<'a>, Version), Error> {
    let Attached { jvm, tmp, .. } = attached;
    let libraries = &jvm.libraries;
    let renamed = libraries.ours.is_none() && jvm.has_thread("Async-profiler Timer");
    if libraries.foreign.is_some() || renamed {
        let path = libraries.foreign.as_deref().map_or_else(|| "under another name".into(), quoted);
        return Err(unusable(format!("the JVM has another copy, {path}, and two can crash it")));
    }
    if libraries.musl && libraries.ours == Some(false) {
        return Err(unusable("its file was deleted, and musl would load a second copy"));
    }
    if tmp.noexec && libraries.ours.is_none() {
        return Err(unusable("the container's /tmp is mounted noexec"));
    }
    let mut scratch = Scratch::create(tmp, jvm).map_err(cannot_write)?;
    // glibc knows a loaded library by its path, and does not look for the file.
    if libraries.ours.is_none() {
        scratch.write(LIBRARY, library).map_err(cannot_write)?;
        scratch.keep_library = libraries.musl;
    }
    let output = scratch.write(OUTPUT, &[]).map_err(cannot_write)?;
    // The first call has to be one that succeeds: after a failure, the JVM unloads the library.
    call(attached, &scratch, "version")?;
    let printed = text_in(&output);
    let mut numbers = printed.split(|c: char| !c.is_ascii_digit()).map(str::parse);
    match (numbers.next(), numbers.next()) {
        (Some(Ok(major)), Some(Ok(minor))) => Ok((scratch, (major, minor))),
        _ => Err(unusable(format!("the library gives its version as {}", quoted(&printed)))),
    }
}

fn call(attached: Attached<'_>, scratch: &Scratch<'_>, options: &str) -> Result<(), Error> {
    let log = scratch.write(LOG, &[]).map_err(cannot_write)?;
    let [library, output, log_path] = [LIBRARY, OUTPUT, LOG].map(|file| scratch.path(file));
    let options = format!("{options},file={output},log={log_path},loglevel=error");
    attached.load(&library, &options)?.map_err(|reply| match text_in(&log) {
        logged if logged.contains("already started") => Error::Busy,
        logged if logged.is_empty() => unusable(format!("the JVM says {}", quoted(&reply))),
        logged => unusable(format!("it says {}", quoted(&logged))),
    })
}

fn text_in(file: &File) -> String {
    let bytes = scratch::contents(file, 4096).unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The options that choose the events, and how to read each from the result.
fn plan(
    request: &Request,
    version: Version,
    cpu_timer: &str,
    interval_bytes: u64,
) -> (String, Plan) {
    let wants = |event| request.events.contains(&event);
    let timer = wants(Event::Cpu).then_some(cpu_timer).or(wants(Event::Itimer).then_some("itimer"));
    let period = |default| 1_000_000_000 / u64::from(request.frequency.unwrap_or(default).max(1));
    let (cpu, wall) = (period(CPU_FREQUENCY), period(WALL_FREQUENCY));
    let mut options = Vec::new();
    let mut plan = Plan::default();
    let has_wall = timer.is_none() || version >= TWO_TIMERS;
    match (timer, wants(Event::Wall) && has_wall) {
        (Some(timer), both) => {
            options.push(format!("event={timer},interval={cpu}"));
            options.extend(both.then(|| format!("wall={wall}")));
        }
        (None, true) => options.push(format!("event=wall,interval={wall}")),
        (None, false) => {}
    }
    if wants(Event::Cpu) && wants(Event::Itimer) {
        plan = plan.noting("a JVM has one CPU timer, so cpu and itimer show the same samples");
    }
    options.extend(
        (wants(Event::Alloc) || wants(Event::Leaks)).then(|| format!("alloc={interval_bytes}")),
    );
    if wants(Event::Leaks) {
        options.push("live".into());
        plan = plan.noting(format!(
            "leaks are the Java objects that outlived a full collection at the end, from a sample in \
             every {} (--engine ebpf shows the JVM's native memory)",
            bytesize::ByteSize(interval_bytes)
        ));
    }
    options.extend(wants(Event::Lock).then(|| "lock=100us".into()));
    let measure = |event| match event {
        Event::Cpu | Event::Itimer => Ok(Measure::Cpu { period_nanos: cpu }),
        Event::Wall if has_wall => Ok(Measure::Wall { period_nanos: wall }),
        Event::Wall => {
            Err("async-profiler 2 has one timer (ask for wall without cpu or itimer)".into())
        }
        Event::Alloc => Ok(Measure::Alloc),
        Event::Leaks => Ok(Measure::Leaks { interval_bytes, min_age_nanos: 0 }),
        Event::Lock => Ok(Measure::Lock),
        Event::OffCpu => Err(format!("async-profiler has no {event} event")),
    };
    plan.measures = request.events.iter().map(|&event| (event, measure(event))).collect();
    (options.join(","), plan)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Where a release has one timer, `cpu` gets it, and `wall` is left to another engine.
    #[test]
    fn timers_depend_on_the_release() {
        let events = vec![Event::Cpu, Event::Wall, Event::Lock];
        let request = Request {
            events,
            engine: Engine::Auto,
            frequency: Some(100),
            duration: Duration::ZERO,
        };
        let (new, plan_of_new) = plan(&request, (4, 5), "cpu", 1);
        assert_eq!(new, "event=cpu,interval=10000000,wall=10000000,lock=100us");
        let (old, plan_of_old) = plan(&request, (2, 9), "cpu", 1);
        assert_eq!(old, "event=cpu,interval=10000000,lock=100us");
        assert!(plan_of_new.measures[1].1.is_ok() && plan_of_old.measures[1].1.is_err());
    }
}
