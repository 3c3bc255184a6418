//! Two builds of the agent on one load, at once, so that a change in cost is a ratio from one run.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use pilotlight_rig::{Collector, Containerd};
use xshell::Shell;

use super::agent::start_agent;
use super::applications::{self, WARM_UP};
use super::load::{Kind, Load};
use super::meter::{BpfStats, Cost, Meter, watch_for};
use super::peers::{self, Peer};
use super::report::{self, mib};

const HEADER: &str = "Each cell gives the other build, and then this one.\n\n\
    | load | share of the CPU profiled, % | ratio | processes, ms | eBPF, µs a sample | bcc's | working set, MiB |\n\
    |---|--:|--:|--:|--:|--:|--:|";
/// An application runs this much longer than it is measured, as the agents take time to start.
const SPARE_TIME: Duration = Duration::from_secs(30);

/// `binaries` are the other build and this one.
pub(super) fn run(sh: &Shell, binaries: [&Path; 2], loads: &[Load], seconds: u64) -> Result<()> {
    report::print(&report::machine("99")?)?;
    report::print(HEADER)?;
    let busy = [
        Load::Steady,
        Load::Server,
        Load::Containers,
        Load::Builds,
        Load::Python,
        Load::Java,
        Load::Node,
        Load::Php,
        Load::Ruby,
        Load::Dotnet,
    ];
    for load in if loads.is_empty() { &busy } else { loads } {
        report::print(&measure(sh, binaries, *load, Duration::from_secs(seconds))?)?;
    }
    Ok(())
}

/// One row of the table.
fn measure(sh: &Shell, binaries: [&Path; 2], load: Load, window: Duration) -> Result<String> {
    let node = Containerd::start()?;
    let out = sh.create_temp_dir()?;
    let containers = match load.kind() {
        Kind::Native(load) => load.start(sh, &node)?,
        Kind::Application(application) => {
            let program = applications::program(sh, application)?;
            let seconds = (WARM_UP + window + SPARE_TIME).as_secs();
            let start = |id| program.start(&node, id, out.path(), seconds);
            vec![start("first")?, start("second")?]
        }
        Kind::Idle | Kind::Large | Kind::Slowdown(_) | Kind::Leaks | Kind::Switches => {
            bail!("`{}` measures one build (leave out --against)", load.name())
        }
    };
    let _stats = BpfStats::enable()?;
    let mut meters = [Meter::new()?, Meter::new()?];
    let mut running = Vec::new();
    for (binary, meter) in binaries.into_iter().zip(&mut meters) {
        let collector = Collector::start(binary)?;
        running.push((start_agent(binary, meter, &node, &collector, &[])?, collector));
    }
    let cgroup = node.containers_cgroup()?;
    let began = Instant::now();
    let mut bcc = Peer::start(peers::Kind::Bcc, &cgroup, &containers)?;
    watch_for(&mut meters.each_mut(), WARM_UP.saturating_sub(began.elapsed()))?;

    bcc.meter.lap()?;
    meters.iter_mut().try_for_each(|meter| meter.lap().map(drop))?;
    let before = cgroup.cpu_time()?;
    watch_for(&mut meters.each_mut(), window)?;
    let profiled = cgroup.cpu_time()? - before;
    let costs = [meters[0].lap()?, meters[1].lap()?];
    for container in &containers {
        ensure!(!container.cgroup().is_empty()?, "the load ended early: {}", container.output()?);
    }

    let cell = |decimals: usize, figure: &dyn Fn(Cost) -> f64| {
        costs.map(|cost| format!("{:.decimals$}", figure(cost))).join(", ")
    };
    Ok(format!(
        "| `{}` | {} | {:.2} | {} | {} | {:.1} | {} |",
        load.name(),
        cell(3, &|cost| 100.0 * cost.cpu().div_duration_f64(profiled)),
        costs[1].cpu().div_duration_f64(costs[0].cpu()),
        cell(0, &|cost| cost.process.as_secs_f64() * 1e3),
        cell(1, &|cost| cost.micros_a_sample()),
        bcc.meter.lap()?.micros_a_sample(),
        cell(1, &|cost| mib(cost.working_set_bytes)),
    ))
}
