//! What a profiler costs: everything in a cgroup of its own, and the eBPF objects held there.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::Result;
use pilotlight_rig::{Cgroup, wait_until};

const STATS_SWITCH: &str = "/proc/sys/kernel/bpf_stats_enabled";
const BPF_PROG_TYPE_PERF_EVENT: u64 = 7;
const RSS_PERIOD: Duration = Duration::from_millis(50);
const MAPS_PERIOD: Duration = Duration::from_millis(500);

/// Has the kernel time eBPF programs, until this is dropped or xtask is killed.
#[derive(Debug)]
pub(super) struct BpfStats(Child);

impl BpfStats {
    pub(super) fn enable() -> Result<Self> {
        let script = r#"was=$(cat "$0"); echo 1 >"$0"; read -r _; echo "$was" >"$0""#;
        let mut shell = Command::new("sh");
        shell.args(["-c", script, STATS_SWITCH]).stdin(Stdio::piped()).process_group(0);
        let stats = Self(shell.spawn()?);
        wait_until("eBPF statistics", || Ok(fs::read_to_string(STATS_SWITCH)?.trim() == "1"))?;
        Ok(stats)
    }
}

impl Drop for BpfStats {
    fn drop(&mut self) {
        // Waiting closes the shell's input first.
        _ = self.0.wait();
    }
}

/// What a group of processes holds at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Footprint {
    pub(super) anonymous_bytes: u64,
    pub(super) map_bytes: u64,
}

impl Footprint {
    pub(super) fn total(self) -> u64 {
        self.anonymous_bytes + self.map_bytes
    }

    pub(super) fn max(self, other: Self) -> Self {
        std::cmp::max_by_key(self, other, |footprint| footprint.total())
    }
}

/// The cost of one stretch of time.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cost {
    /// The CPU time of its processes, live or exited, in user and kernel mode.
    pub(super) process: Duration,
    /// The run time of all of its eBPF programs.
    pub(super) ebpf: Duration,
    /// The run time of those that run on a timer tick, and how often they ran.
    pub(super) sampling: Duration,
    pub(super) ticks: u64,
    pub(super) peak: Footprint,
    /// The cgroup's peak, if its memory is counted.
    pub(super) working_set_bytes: u64,
}

impl Cost {
    pub(super) fn cpu(&self) -> Duration {
        self.process + self.ebpf
    }

    /// NaN if no program has run on a tick.
    pub(super) fn micros_a_sample(&self) -> f64 {
        self.sampling.as_secs_f64() * 1e6 / self.ticks as f64
    }
}

/// The last reading of one eBPF program.
#[derive(Clone, Copy, Debug)]
struct Program {
    runs_on_ticks: bool,
    run_time: Duration,
    runs: u64,
}

/// A cgroup for one profiler to run in, and the running totals of what that has used.
#[derive(Debug)]
pub(super) struct Meter {
    pub(super) cgroup: Cgroup,
    /// By ID. A program that has been unloaded keeps its last reading.
    programs: BTreeMap<u64, Program>,
    now: Footprint,
    peak: Footprint,
    peak_working_set_bytes: u64,
    /// The running totals at the end of the last lap.
    before: Cost,
}

impl Meter {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            cgroup: Cgroup::create()?,
            programs: BTreeMap::new(),
            now: Footprint::default(),
            peak: Footprint::default(),
            peak_working_set_bytes: 0,
            before: Cost::default(),
        })
    }

    /// The cost since the last call.
    pub(super) fn lap(&mut self) -> Result<Cost> {
        self.footprint()?;
        let samplers = || self.programs.values().filter(|program| program.runs_on_ticks);
        let total = Cost {
            process: self.cgroup.cpu_time()?,
            ebpf: self.programs.values().map(|program| program.run_time).sum(),
            sampling: samplers().map(|program| program.run_time).sum(),
            ticks: samplers().map(|program| program.runs).sum(),
            peak: std::mem::take(&mut self.peak),
            working_set_bytes: std::mem::take(&mut self.peak_working_set_bytes),
        };
        let before = std::mem::replace(&mut self.before, total);
        Ok(Cost {
            process: total.process - before.process,
            ebpf: total.ebpf - before.ebpf,
            sampling: total.sampling - before.sampling,
            ticks: total.ticks - before.ticks,
            ..total
        })
    }

    /// Whether one of its programs has run on a tick.
    pub(super) fn is_sampling(&self) -> bool {
        self.programs.values().any(|program| program.runs_on_ticks && program.runs > 0)
    }

    pub(super) fn footprint(&mut self) -> Result<Footprint> {
        self.read_descriptors()?;
        self.read_rss()?;
        Ok(self.now)
    }

    /// The entries of a directory under `/proc/PID`, for each of its processes.
    pub(super) fn proc_entries(&self, directory: &str) -> Result<Vec<fs::DirEntry>> {
        let listings = self.cgroup.pids()?.into_iter();
        let listings = listings.flat_map(|pid| fs::read_dir(format!("/proc/{pid}/{directory}")));
        Ok(listings.flatten().flatten().collect())
    }

    fn read_rss(&mut self) -> Result<()> {
        let status = |pid| fs::read_to_string(format!("/proc/{pid}/status")).ok();
        let each =
            self.cgroup.pids()?.into_iter().filter_map(|pid| field(&status(pid)?, "RssAnon"));
        self.now.anonymous_bytes = each.sum::<u64>() * 1024;
        let working_set_bytes = self.cgroup.working_set_bytes().unwrap_or(0);
        self.peak_working_set_bytes = self.peak_working_set_bytes.max(working_set_bytes);
        self.peak = self.now.max(self.peak);
        Ok(())
    }

    fn read_descriptors(&mut self) -> Result<()> {
        let mut maps = BTreeMap::new();
        for entry in self.proc_entries("fdinfo")? {
            let info = fs::read_to_string(entry.path()).unwrap_or_default();
            let field = |name| field(&info, name);
            if let (Some(id), Some(nanos)) = (field("prog_id"), field("run_time_ns")) {
                let program = Program {
                    runs_on_ticks: field("prog_type") == Some(BPF_PROG_TYPE_PERF_EVENT)
                        && self
                            .programs
                            .get(&id)
                            .map_or_else(|| !runs_at_faults(&info), |known| known.runs_on_ticks),
                    run_time: Duration::from_nanos(nanos),
                    runs: field("run_cnt").unwrap_or(0),
                };
                self.programs.insert(id, program);
            } else {
                maps.extend(field("map_id").zip(field("memlock")));
            }
        }
        self.now.map_bytes = maps.values().sum();
        Ok(())
    }
}

/// Follows the meters' memory until `done` says so.
pub(super) fn watch(
    meters: &mut [&mut Meter],
    mut done: impl FnMut(&[&mut Meter]) -> Result<bool>,
) -> Result<()> {
    let mut next_maps = Instant::now();
    while !done(meters)? {
        if Instant::now() >= next_maps {
            meters.iter_mut().try_for_each(|meter| meter.read_descriptors())?;
            next_maps = Instant::now() + MAPS_PERIOD;
        }
        meters.iter_mut().try_for_each(|meter| meter.read_rss())?;
        std::thread::sleep(RSS_PERIOD);
    }
    Ok(())
}

pub(super) fn watch_for(meters: &mut [&mut Meter], time: Duration) -> Result<()> {
    let end = Instant::now() + time;
    watch(meters, |_| Ok(Instant::now() >= end))
}

/// The number on the line `name: 123` of a file in `/proc`.
fn field(text: &str, name: &str) -> Option<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    value.split_whitespace().next()?.parse().ok()
}

/// Whether a program is the agent's for page faults, whose runs are not samples. `info` is its
/// descriptor's, and has only the tag that goes with its name among the kernel's symbols.
fn runs_at_faults(info: &str) -> bool {
    let tag = info.lines().find_map(|line| line.strip_prefix("prog_tag:")).unwrap_or_default();
    let symbol = format!("bpf_prog_{}_fault\t", tag.trim());
    fs::read_to_string("/proc/kallsyms").is_ok_and(|symbols| symbols.contains(&symbol))
}
