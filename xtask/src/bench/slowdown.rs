//! How much longer fixed work takes on every core with the agent running, and nothing else.

use std::path::Path;

use anyhow::Result;
use pilotlight_rig::workloads::compile_c;
use pilotlight_rig::{Collector, Container, Containerd, output_of};

use super::agent::start_agent;
use super::meter::Meter;

/// About two seconds of work.
const ROUNDS: &str = "12000";

pub(super) fn measure(binary: &Path, seconds: u64) -> Result<String> {
    let pairs = (seconds / 15).clamp(2, 20);
    eprintln!("xtask: timing fixed work with and without the agent, {pairs} times each");
    let program = compile_c("fixed", "fixed.c", &["-O2", "-fomit-frame-pointer"])?;
    let (node, collector) = (Containerd::start()?, Collector::start(binary)?);
    let container = node.container("fixed").file(&program).run("sleep", &["86400"])?;

    let without = || time(&container, &program, ROUNDS);
    let with = || {
        let mut meter = Meter::new()?;
        let _agent = start_agent(binary, &mut meter, &node, &collector)?;
        // A first run has the agent build its tables.
        time(&container, &program, "3000")?;
        time(&container, &program, ROUNDS)
    };
    // The order swaps, so that a machine that drifts favours neither.
    let pair = |n| {
        let ratio = if n % 2 == 0 { with()? / without()? } else { (without()? / with()?).recip() };
        Ok(100.0 * (ratio - 1.0))
    };
    let percents = (0..pairs).map(pair).collect::<Result<Vec<f64>>>()?;

    let n = pairs as f64;
    let mean = percents.iter().sum::<f64>() / n;
    let variance = percents.iter().map(|p| (p - mean).powi(2)).sum::<f64>() / (n - 1.0);
    Ok(format!(
        "### slowdown\n\nFixed work on every core took {mean:+.2}% longer with the agent: the mean \
         of {pairs} pairs of runs, with a standard error of {:.2} points and a range of {:+.2}% to \
         {:+.2}%.",
        (variance / n).sqrt(),
        percents.iter().copied().fold(f64::INFINITY, f64::min),
        percents.iter().copied().fold(f64::NEG_INFINITY, f64::max),
    ))
}

/// The mean of the seconds that one copy on each core takes.
fn time(container: &Container<'_>, program: &Path, rounds: &str) -> Result<f64> {
    let cores = std::thread::available_parallelism()?.get();
    let script = format!(r#"for core in $(seq {cores}); do "$0" {rounds} & done; wait"#);
    let printed = output_of(container.exec("sh").args(["-c", &script]).arg(program))?;
    let times = printed.lines().map(str::parse).collect::<Result<Vec<f64>, _>>()?;
    anyhow::ensure!(times.len() == cores, "the fixed work printed {printed:?}");
    Ok(times.iter().sum::<f64>() / cores as f64)
}
