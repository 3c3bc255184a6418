//! The agent beside its peers: all of them on one load, at once, over one window.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum as _;
use pilotlight_rig::{Agent, Collector, Containerd, output_of};
use xshell::Shell;

use super::load::{self, Load, Native};
use super::meter::{BpfStats, Meter, watch, watch_for};
use super::peers::{Kind, Peer};
use super::report::{self, Measured, Row, Stacks};
use super::{applications, idle, large, slowdown};

/// The time that the agent gets to build its tables before the window opens.
const COLD_START: Duration = Duration::from_secs(20);

pub(super) fn run(sh: &Shell, binary: &Path, loads: &[Load], seconds: u64) -> Result<()> {
    report::print(&report::machine("99")?)?;
    let window = Duration::from_secs(seconds);
    for load in if loads.is_empty() { Load::value_variants() } else { loads } {
        eprintln!("xtask: starting the load `{}`", load.name());
        report::print(&match load.kind() {
            load::Kind::Native(load) => measure(sh, binary, load, window)?.markdown(),
            load::Kind::Application(load) => applications::measure(sh, binary, load, window)?,
            load::Kind::Idle => idle::measure(binary, window)?,
            load::Kind::Large => large::measure(sh, binary, window)?,
            load::Kind::Slowdown(work) => slowdown::measure(binary, work, window)?,
            load::Kind::Switches => super::switches::measure(binary, window)?,
            load::Kind::Leaks => super::leaks::measure(binary, window)?,
        })?;
    }
    Ok(())
}

/// Starts an agent with the product's own interval, and follows its memory meanwhile.
pub(super) fn start_agent(
    binary: &Path,
    meter: &mut Meter,
    node: &Containerd,
    collector: &Collector,
    flags: &[&str],
) -> Result<Agent> {
    // Its memory is charged to its cgroup, as a pod's is.
    const NO_LIMIT: u64 = 1 << 40;
    let command = meter.cgroup.command_with_memory(NO_LIMIT, binary)?;
    let (socket, url) = (node.socket(), collector.url());
    let flags = [&["--interval", "10s"], flags].concat();
    std::thread::scope(|scope| {
        let agent = scope.spawn(|| Agent::start_with(command, &socket, &url, &flags));
        watch(&mut [meter], |_| Ok(agent.is_finished()))?;
        agent.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Counts all that the collector holds.
pub(super) fn stacks(collector: &Collector) -> Result<Stacks> {
    let query = ["query", "cpu", "--from", "1d", "--format", "folded"];
    let folded = output_of(&mut collector.client(&query))?;
    Stacks::count(&folded).context("the agent sent no samples")
}

fn measure(sh: &Shell, binary: &Path, load: Native, window: Duration) -> Result<Measured> {
    let (node, collector) = (Containerd::start()?, Collector::start(binary)?);
    let containers = load.start(sh, &node)?;
    let profiled = node.containers_cgroup()?;
    let _stats = BpfStats::enable()?;

    let cold_start = COLD_START.min(window);
    eprintln!("xtask: starting the agent, and giving it {} s", cold_start.as_secs());
    let mut meter = Meter::new()?;
    let mut agent = start_agent(binary, &mut meter, &node, &collector, &[])?;
    watch_for(&mut [&mut meter], cold_start)?;
    let agent_start = meter.lap()?;

    eprintln!("xtask: starting the peers");
    let kinds = [Kind::Floor, Kind::Bcc, Kind::PerfFramePointers, Kind::PerfDwarf];
    let [floor, bcc, perf, dwarf] = kinds.map(|kind| Peer::start(kind, &profiled, &containers));
    let mut peers = [floor?, bcc?, perf?, dwarf?];

    eprintln!("xtask: measuring for {} s", window.as_secs());
    let mut meters: Vec<_> = peers.iter_mut().map(|peer| &mut peer.meter).collect();
    let starts = meters.iter_mut().map(|meter| meter.lap()).collect::<Result<Vec<_>>>()?;
    meter.lap()?;
    meters.push(&mut meter);
    let before = profiled.cpu_time()?;
    watch_for(&mut meters, window)?;
    let profiled_time = profiled.cpu_time()? - before;
    let cores = u32::try_from(std::thread::available_parallelism()?.get())?;
    if profiled_time < (window * cores).mul_f64(0.9) {
        eprintln!("xtask: the load got under 90% of the cores, so shares will read too high");
    }
    // Programs can be read only while they are loaded.
    meters.iter_mut().try_for_each(|meter| meter.footprint().map(drop))?;
    let agent_window = meter.lap()?;
    for container in &containers {
        let (id, output) = (container.id(), container.output()?);
        ensure!(!container.cgroup().is_empty()?, "the container {id} ended early: {output}");
    }

    // bcc names its frames on its way out, from processes that must still be there.
    profiled.freeze(true)?;
    peers.iter().try_for_each(Peer::interrupt)?;
    let mut meters = peers.each_mut().map(|peer| &mut peer.meter);
    watch(&mut meters, |meters| Ok(meters.iter().all(|m| m.cgroup.is_empty().unwrap_or(true))))?;
    let mut rows = Vec::new();
    for (peer, start) in peers.iter_mut().zip(starts) {
        peer.check_profile()?;
        rows.push(Row { start, window: peer.meter.lap()? });
    }
    let script = peers[3].perf_script()?;
    ensure!(agent.terminate()?.success(), "the agent failed: {}", agent.stderr());

    Ok(Measured {
        load,
        window,
        cold_start,
        profiled: profiled_time,
        agent: Row { start: agent_start, window: agent_window },
        floor: rows[0],
        bcc: rows[1],
        perf: rows[2],
        dwarf: rows[3],
        script,
        stacks: stacks(&collector)?,
    })
}
