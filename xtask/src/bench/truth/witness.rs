//! The other profilers: how each is run, and how its names and the agent's are spelt alike.

use std::collections::HashMap;
use std::fs;
use std::ops::Range;
use std::path::Path;
use std::process::Command;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use pilotlight_rig::{Container, output_of};
use serde_json::Value;

use super::{FILLER, PROGRAM_CPU, perf_map};
use crate::bench::stacks::{Frame, Stack, V8_COLLECTION, items, java_method, of_folded};

/// The profiler whose stacks the agent's are compared with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Witness {
    Perf,
    /// Go's own, which the program serves on this port.
    Go {
        port: u16,
    },
    PySpy,
    AsyncProfiler,
    /// Node's own, which the program is started with.
    CpuProf,
    /// An extension of PHP, which `wiki.php` starts.
    Excimer,
    RbSpy,
    /// perf, with the names that .NET writes for it.
    PerfMap,
}

impl Witness {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Perf => "perf",
            Self::Go { .. } => "Go's",
            Self::PySpy => "py-spy",
            Self::AsyncProfiler => "async-profiler",
            Self::CpuProf => "`--cpu-prof`",
            Self::Excimer => "Excimer",
            Self::RbSpy => "rbspy",
            Self::PerfMap => "perf map",
        }
    }

    /// How many times the usual window it gets. Go's takes only 100 samples a second, and a run of
    /// TypeScript's checker goes through its phases in some seconds.
    pub(super) fn window_factor(self) -> u64 {
        if matches!(self, Self::Go { .. } | Self::CpuProf) { 3 } else { 1 }
    }

    /// Profiles a container for some seconds. Gives the time of that, and stacks whose weights are
    /// counts. `shell` makes a command of a script, which has the container's first process in `$PID`.
    pub(super) fn watch(
        self,
        container: &Container<'_>,
        seconds: u64,
        out: &Path,
        shell: impl Fn(&str) -> Result<Command>,
    ) -> Result<(Range<SystemTime>, Vec<Stack<String>>)> {
        let run = |script: &str| output_of(&mut shell(script)?);
        let profile =
            || fs::read_to_string(out.join("profile")).context("the witness wrote no profile");
        let jcmd = |words: &str| {
            run(&format!(r#"$JDK/bin/jcmd $PID JVMTI.agent_load $PROFILER '"{words}"'"#))
        };
        let length = Duration::from_secs(seconds);
        if self == Self::AsyncProfiler {
            jcmd("start,event=cpu,interval=1ms")?;
        }
        // The agent's profile is asked for by whole seconds.
        let past = SystemTime::UNIX_EPOCH.elapsed()?.subsec_nanos();
        std::thread::sleep(Duration::from_secs(1) - Duration::from_nanos(past.into()));
        let start = SystemTime::now();
        let stacks = match self {
            Self::Perf => {
                let pids =
                    Vec::from_iter(container.cgroup().pids()?.iter().map(u32::to_string)).join(",");
                // perf stops its timer while none of the cgroup runs, and a tick that was due then
                // falls just after the next wake-up. So something in the cgroup always runs.
                let mut filler = container.cgroup().command("taskset");
                filler.args(["-c", PROGRAM_CPU, "chrt", "-i", "0"]);
                let mut filler = filler.args([FILLER, "-c", "while :; do :; done"]).spawn()?;
                let cgroup = container.cgroup().name().display().to_string();
                let recorded = run(&format!(
                    "perf record -qN -e cpu-clock -F 1009 --call-graph dwarf,32768 -m 4096 -a -G {cgroup} -o data sleep {seconds}"
                ));
                filler.kill()?;
                filler.wait()?;
                recorded?;
                of_perf(&run(&format!(
                    "perf script -i data -F ip,sym --no-inline --max-stack 512 --pid {pids}"
                ))?)
            }
            Self::Go { port } => {
                run(&format!(
                    "curl -sSf -o data 'http://127.0.0.1:{port}/debug/pprof/profile?seconds={seconds}'"
                ))?;
                of_go(&run("go tool pprof -symbolize=none -sample_index=samples -traces data")?)
            }
            Self::PySpy => {
                // It takes a thread that it has stopped for an idle one, and these workers are never idle.
                let worker =
                    container.cgroup().pids()?.into_iter().max().context("the program ended")?;
                run(&format!(
                    "$BUILT/python/bin/py-spy record --idle --rate 499 --format raw --duration {seconds} --pid {worker} --output profile"
                ))?;
                of_folded(&profile()?, |frame| {
                    let (name, place) = frame.split_once(" (")?;
                    Some(scripted(name, place.trim_end_matches(')').split(':').next()?))
                })
            }
            Self::AsyncProfiler => {
                std::thread::sleep(length);
                jcmd(&format!("stop,collapsed,file={}/profile", out.display()))?;
                of_folded(&profile()?, java_method)
            }
            Self::CpuProf => {
                let from = monotonic();
                std::thread::sleep(length);
                run("kill $PID")?;
                container.wait()?;
                of_cpu_profile(&profile()?, from..from + length)?
            }
            Self::Excimer => {
                run(&format!("touch watch; sleep {seconds}; rm watch; sleep 1"))?;
                of_folded(&profile()?, |frame| Some(frame.to_owned()))
            }
            Self::RbSpy => {
                run(&format!(
                    "$RBSPY record --silent --on-cpu --rate 499 --format collapsed --duration {seconds} --pid $PID --raw-file data --file profile"
                ))?;
                of_folded(&profile()?, |frame| {
                    let (name, place) = frame.split_once(" - ")?;
                    ruby(name, place.split(':').next()?)
                })
            }
            Self::PerfMap => {
                run(&format!(
                    "perf record -qN -e cpu-clock -F 1009 -g -p $PID -o data sleep {seconds}"
                ))?;
                perf_map::stacks(
                    &run("perf script -i data --dump-raw-trace -F ip | grep -E 'SAMPLE|^[.]{5} '")?,
                    &run("cat perf-*.map")?,
                )
            }
        };
        Ok((start..start + length, stacks))
    }

    /// A stack of the agent's as this witness would have it, or `None` if it gives that time to no stack.
    pub(super) fn spell(self, frames: &[Rc<Frame>]) -> Option<Vec<String>> {
        if self == Self::CpuProf && frames.iter().any(|frame| frame.name.contains(V8_COLLECTION)) {
            return None;
        }
        let spell = |frame: &Rc<Frame>| match (self, &*frame.kind) {
            (Self::Perf, "native") => Some(native(&frame.name)),
            (Self::Go { .. }, "go") | (Self::AsyncProfiler, "jvm") | (Self::Excimer, "php") => {
                Some(frame.name.clone())
            }
            (Self::PySpy, "python") => Some(scripted(frame.name.rsplit('.').next()?, &frame.file)),
            (Self::CpuProf, "js") if !frame.file.is_empty() => {
                Some(scripted(&frame.name, &frame.file))
            }
            (Self::RbSpy, "ruby") => ruby(&frame.name, &frame.file),
            (Self::PerfMap, "dotnet") => perf_map::agents_method(&frame.name),
            _ => None,
        };
        Some(frames.iter().filter_map(spell).collect())
    }
}

fn monotonic() -> Duration {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    Duration::new(now.tv_sec.cast_unsigned(), now.tv_nsec as u32)
}

/// A native function's name, without its parameters or its symbol's version.
fn native(name: &str) -> String {
    name.split(['(', '@']).next().unwrap_or(name).to_owned()
}

fn scripted(name: &str, file: &str) -> String {
    format!("{name} in {}", file.rsplit('/').next().unwrap_or(file))
}

/// A method or block that is written in Ruby, without its class.
fn ruby(name: &str, file: &str) -> Option<String> {
    let (block, method) = name.rsplit_once(" in ").map_or(("", name), |(_, it)| ("block in ", it));
    let method = method.rsplit(['#', '.']).next()?;
    file.contains('/').then(|| scripted(&format!("{block}{method}"), file))
}

/// A sample is a paragraph, with a line for each frame from the leaf up: an address, and a name.
fn of_perf(text: &str) -> Vec<Stack<String>> {
    let frame = |line: &str| {
        let (address, name) = line.trim().split_once(' ')?;
        (address.len() < 16 && !name.starts_with('[')).then(|| native(name))
    };
    let samples = text.split("\n\n").filter(|sample| !sample.trim().is_empty());
    samples.map(|sample| (sample.lines().rev().filter_map(frame).collect(), 1.0)).collect()
}

/// Each stack follows a rule, from the leaf up, and has its count before its first frame.
fn of_go(text: &str) -> Vec<Stack<String>> {
    let stack = |part: &str| {
        let (count, frames) = part.split_once('\n')?.1.trim_start().split_once(' ')?;
        let frames =
            frames.lines().rev().map(|line| line.trim().trim_end_matches(" (inline)").to_owned());
        Some((frames.collect(), count.parse().ok()?))
    };
    text.split("-----------+").skip(1).filter_map(stack).collect()
}

/// The samples whose times on the monotonic clock are in `window`.
fn of_cpu_profile(text: &str, window: Range<Duration>) -> Result<Vec<Stack<String>>> {
    let profile: Value = serde_json::from_str(text)?;
    let list = |name: &str| items(&profile[name]);
    let mut paths = HashMap::<u64, Vec<String>>::new();
    // A node comes after its caller, which has left its own path for it.
    for node in list("nodes") {
        let frame = &node["callFrame"];
        let text = |field: &str| frame[field].as_str().unwrap_or_default();
        let from_one = |field: &str| frame[field].as_i64().unwrap_or_default() + 1;
        let script = text("url").rsplit('/').next().unwrap_or_default();
        let [line, column] = ["lineNumber", "columnNumber"].map(from_one);
        let name = match text("functionName") {
            "" => format!("(anonymous in {script}:{line}:{column})"),
            name => name.to_owned(),
        };
        let path = paths.entry(node["id"].as_u64().context("a node has no ID")?).or_default();
        path.extend((!script.is_empty()).then(|| scripted(&name, script)));
        let path = path.clone();
        let children = items(&node["children"]).filter_map(Value::as_u64);
        paths.extend(children.map(|child| (child, path.clone())));
    }
    let mut micros = profile["startTime"].as_i64().context("the profile has no start")?;
    let samples = list("samples").zip(list("timeDeltas")).filter_map(|(node, delta)| {
        micros += delta.as_i64()?;
        let is_inside = window.contains(&Duration::from_micros(micros.cast_unsigned()));
        paths.get(&node.as_u64()?).filter(|_| is_inside).map(|path| (path.clone(), 1.0))
    });
    Ok(samples.collect())
}
