//! The agent at the rate of 100 busy cores, on the Java and the Node load together.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use pilotlight_rig::{Agent, Collector, Containerd};
use xshell::Shell;

use super::agent::start_agent;
use super::applications::{self, WARM_UP};
use super::load::Application;
use super::meter::{BpfStats, Cost, Meter, watch, watch_for};
use super::report::{self, Target, mib};

const SAMPLES_A_SECOND: f64 = 10_000.0;
/// The agent and its collector take some of the CPU time, in which no tick is a sample.
const SPARE_TICKS: f64 = 1.5;
const A_DAY: u64 = 86_400;
const SAMPLES: &str = "samples_total";

/// One agent's window.
struct Run {
    cost: Cost,
    seconds: f64,
    /// How much the counters of samples have grown, by their names and labels.
    counts: BTreeMap<String, f64>,
}

pub(super) fn measure(sh: &Shell, binary: &Path, window: Duration) -> Result<String> {
    let node = Containerd::start()?;
    let out = sh.create_temp_dir()?;
    let mut containers = Vec::new();
    for (id, application) in [("java", Application::Java), ("node", Application::Node)] {
        containers.push(applications::program(sh, application)?.start(
            &node,
            id,
            out.path(),
            A_DAY,
        )?);
    }
    let _stats = BpfStats::enable()?;
    let cores = std::thread::available_parallelism()?.get() as f64;
    let frequency = (SPARE_TICKS * SAMPLES_A_SECOND / cores).ceil().to_string();
    let usual = run(binary, &node, &[], window)?;
    let large = run(binary, &node, &["--benchmark-frequency", &frequency], window)?;
    for container in &containers {
        ensure!(!container.cgroup().is_empty()?, "the load ended early: {}", container.output()?);
    }

    let rate = large.counts[SAMPLES] / large.seconds;
    let faults = large.counts.iter().filter(|&(name, &count)| name != SAMPLES && count > 0.0);
    let listed = Vec::from_iter(faults.clone().map(|(name, count)| format!("`{name}` {count}")));
    let faulty: f64 = faults.map(|(_, count)| count).sum();
    let targets = [
        Target::new("10,000 samples a second, over the rate reached", 1.0, SAMPLES_A_SECOND / rate),
        Target::new("samples lost or cut, %", 0.1, 100.0 * faulty / large.counts[SAMPLES]),
        Target::new("working set, MiB", 256.0, mib(large.cost.working_set_bytes)),
        Target::new(
            "µs a sample, against that at 99 Hz",
            usual.micros_a_sample(),
            large.micros_a_sample(),
        ),
    ];
    Ok(format!(
        "### Large\n\nAt {frequency} Hz the agent took {rate:.0} samples a second for {:.0} s, with {:.0} millicores in \
         its processes and {:.0} in eBPF. Lost or cut: {}.\n\n{}",
        large.seconds,
        1e3 * large.cost.process.as_secs_f64() / large.seconds,
        1e3 * large.cost.ebpf.as_secs_f64() / large.seconds,
        if listed.is_empty() { "none".to_owned() } else { listed.join(", ") },
        report::verdicts(&targets),
    ))
}

impl Run {
    fn micros_a_sample(&self) -> f64 {
        1e6 * self.cost.cpu().as_secs_f64() / self.counts[SAMPLES]
    }
}

fn run(binary: &Path, node: &Containerd, flags: &[&str], window: Duration) -> Result<Run> {
    let collector = Collector::start(binary)?;
    let mut meter = Meter::new()?;
    let agent = start_agent(binary, &mut meter, node, &collector, flags)?;
    // The counters grow as each interval is named, so the window runs from one such time to another.
    let after = |meter: &mut Meter, time: Duration| {
        watch_for(&mut [&mut *meter], time)?;
        let before = counts(&agent)?;
        watch(&mut [&mut *meter], |_| Ok(counts(&agent)? != before))?;
        anyhow::Ok((std::time::Instant::now(), meter.lap()?, counts(&agent)?))
    };
    let (began, start, before) = after(&mut meter, WARM_UP / 2)?;
    let (ended, mut cost, mut counts) = after(&mut meter, window)?;
    cost.working_set_bytes = cost.working_set_bytes.max(start.working_set_bytes);
    counts.iter_mut().for_each(|(name, count)| *count -= before.get(name).unwrap_or(&0.0));
    Ok(Run { cost, seconds: (ended - began).as_secs_f64(), counts })
}

fn counts(agent: &Agent) -> Result<BTreeMap<String, f64>> {
    let count = |line: &str| {
        let (name, count) = line.strip_prefix("pilotlight_agent_")?.rsplit_once(' ')?;
        let is_wanted = [SAMPLES, "lost_samples_total", "cut_stacks_total"]
            .iter()
            .any(|it| name.starts_with(it));
        Some((name.to_owned(), count.parse().ok()?)).filter(|_| is_wanted)
    };
    Ok(agent.metrics()?.lines().filter_map(count).collect())
}
