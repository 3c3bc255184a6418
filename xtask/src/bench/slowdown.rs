//! How much less work every core does with the agent running.
//!
//! A shared machine's speed drifts by more than the agent costs. So the agent is paused and resumed
//! several times a second, and each stretch with it is compared with its neighbour without it.

use std::fs;
use std::os::fd::{AsRawFd as _, OwnedFd};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use perf_event_open_sys::ioctls;
use pilotlight_rig::workloads::compile_c;
use pilotlight_rig::{Cgroup, Collector, Containerd};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::agent::start_agent;
use super::meter::Meter;
use super::progress::{STRETCH, new_counter, rate};

/// For the agent to build its tables.
const WARM_UP: Duration = Duration::from_secs(3);

/// What every core does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Work {
    Sorting,
    PageFaults,
}

pub(super) fn measure(binary: &Path, work: Work, window: Duration) -> Result<String> {
    let pairs = (window.div_duration_f64(2 * STRETCH)) as usize;
    eprintln!("xtask: counting work with and without the agent, {pairs} times each");
    let (title, definition) = match work {
        Work::Sorting => ("slowdown", "-DSORTS"),
        Work::PageFaults => ("faults", "-DFAULTS"),
    };
    let program =
        compile_c("progress", "progress.c", &["-O2", "-fomit-frame-pointer", definition])?;
    let node = Containerd::start()?;
    let collector = Collector::start(binary)?;
    // In memory, so that no page of it is written back meanwhile.
    let directory = tempfile::tempdir_in("/dev/shm")?;
    let mut counters = Vec::new();
    for core in 0..std::thread::available_parallelism()?.get() {
        let name = core.to_string();
        let mount = new_counter(directory.path(), &name)?;
        counters.push(directory.path().join(name));
        let spec = node.container(&format!("c{core}")).flag(mount);
        spec.run(&program, &[&format!("/out/{core}")])?;
    }
    let mut meter = Meter::new()?;
    let agent = start_agent(binary, &mut meter, &node, &collector, &[])?;
    std::thread::sleep(WARM_UP);

    let switch = Switch::off(agent.pid(), &meter.cgroup)?;
    let without = || rate(&counters, || Ok(()), || Ok(()));
    let with = || {
        switch.set_clocks(true)?;
        let rate = rate(&counters, || switch.cgroup.freeze(false), || switch.cgroup.freeze(true));
        switch.set_clocks(false)?;
        rate
    };
    // The order swaps, so that a machine that drifts favours neither.
    let pair = |n: usize| {
        let ratio =
            if n.is_multiple_of(2) { without()? / with()? } else { (with()? / without()?).recip() };
        Ok(100.0 * ratio.ln())
    };
    let before = switch.cgroup.cpu_time()?;
    let percents = (0..pairs).map(pair).collect::<Result<Vec<f64>>>()?;
    let used = switch.cgroup.cpu_time()? - before;
    switch.cgroup.freeze(false)?;
    let available = STRETCH * (pairs * counters.len()) as u32;
    let samples = agent.metric("pilotlight_agent_samples_total")?;

    let n = pairs as f64;
    let mean = percents.iter().sum::<f64>() / n;
    let variance = percents.iter().map(|p| (p - mean).powi(2)).sum::<f64>() / (n - 1.0);
    Ok(format!(
        "### {title}\n\nWork on every core took {mean:+.2}% longer with the agent, with a standard error of \
         {:.2} points. That is the mean of {pairs} pairs of {} ms. The agent's processes took {:.2}% of the \
         CPU time, pausing and resuming included, and it had sent {samples} samples by the end.",
        (variance / n).sqrt(),
        STRETCH.as_millis(),
        100.0 * used.div_duration_f64(available),
    ))
}

/// Pauses an agent's processes and its perf events.
struct Switch<'a> {
    cgroup: &'a Cgroup,
    events: Vec<OwnedFd>,
}

impl<'a> Switch<'a> {
    fn off(pid: u32, cgroup: &'a Cgroup) -> Result<Self> {
        let process = Pid::from_raw(pid.cast_signed()).context("the agent has no ID")?;
        let process = pidfd_open(process, PidfdFlags::empty())?;
        let mut events = Vec::new();
        for entry in fs::read_dir(format!("/proc/{pid}/fd"))?.flatten() {
            if fs::read_link(entry.path())
                .is_ok_and(|file| file == Path::new("anon_inode:[perf_event]"))
            {
                let number = entry.file_name().to_string_lossy().parse()?;
                events.push(pidfd_getfd(&process, number, PidfdGetfdFlags::empty())?);
            }
        }
        ensure!(!events.is_empty(), "the agent has no perf events");
        cgroup.freeze(true)?;
        let switch = Self { cgroup, events };
        switch.set_clocks(false)?;
        Ok(switch)
    }

    #[expect(unsafe_code, reason = "rustix does not wrap perf's requests")]
    fn set_clocks(&self, is_on: bool) -> Result<()> {
        let request = if is_on { ioctls::ENABLE } else { ioctls::DISABLE };
        for event in &self.events {
            // SAFETY: the descriptor is a perf event's, and the request takes no pointers.
            let outcome = unsafe { request(event.as_raw_fd(), 0) };
            ensure!(
                outcome == 0,
                "cannot switch a perf event: {}",
                std::io::Error::last_os_error()
            );
        }
        Ok(())
    }
}
