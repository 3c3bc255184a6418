//! What waits cost a program that does nothing but switch: always on, and during a capture.
//!
//! The scheduler's hook cannot be paused, so each round starts and ends an agent of its own.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, ensure};
use pilotlight_rig::workloads::compile_c;
use pilotlight_rig::{Collector, Containerd, output_of, wait_until};

use super::agent::start_agent;
use super::meter::Meter;
use super::progress::{new_counter, rate};

/// About what one round takes.
const ROUND: Duration = Duration::from_secs(10);
const STRETCHES: usize = 5;
/// For the agent to build its tables, and for its budget to settle.
const WARM_UP: Duration = Duration::from_secs(2);

pub(super) fn measure(binary: &Path, window: Duration) -> Result<String> {
    let rounds = (window.div_duration_f64(ROUND) as usize).max(3);
    let program = compile_c("progress", "progress.c", &["-O2", "-DSWITCHES"])?;
    let (node, directory) = (Containerd::start()?, tempfile::tempdir_in("/dev/shm")?);
    let counter = [directory.path().join("switches")];
    let mount = new_counter(directory.path(), "switches")?;
    let spec = node.container("switches").in_pod("bench", "switches", "main").flag(mount);
    spec.run(&program, &["/out/switches"])?;
    let nanos_a_switch = || {
        let rates = (0..STRETCHES).map(|_| rate(&counter, || Ok(()), || Ok(())));
        anyhow::Ok(1e9 / median(rates.collect::<Result<_>>()?))
    };

    let mut all = Vec::new();
    for _ in 0..rounds {
        let (collector, mut meter) = (Collector::start(binary)?, Meter::new()?);
        let before = nanos_a_switch()?;
        let mut agent = start_agent(binary, &mut meter, &node, &collector, &[])?;
        std::thread::sleep(WARM_UP);
        let always_on = nanos_a_switch()?;
        let flags =
            ["capture", "--pod=switches", "--event=offcpu", "--duration=4s", "--format=folded"];
        let mut capture = collector.client(&flags);
        let mut capture = capture
            .current_dir(directory.path())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let is_listed =
            || Ok(output_of(&mut collector.client(&["capture", "list"]))?.contains("running"));
        wait_until("the capture to begin", is_listed)?;
        std::thread::sleep(WARM_UP / 2);
        let captured = nanos_a_switch()?;
        ensure!(capture.wait()?.success(), "the capture failed");
        ensure!(agent.terminate()?.success(), "the agent failed: {}", agent.stderr());
        let without = f64::midpoint(before, nanos_a_switch()?);
        all.push([without, always_on - without, captured - without]);
    }
    let [without, always_on, captured] =
        [0, 1, 2].map(|at| median(all.iter().map(|it| it[at]).collect()));
    Ok(format!(
        "### switches\n\nA switch between two processes on one core took {without:.0} ns with no agent. The \
         agent added {always_on:.0} ns, and {captured:.0} ns or {:.0}% during an off-CPU capture. Each is the \
         median of {rounds} rounds.",
        100.0 * captured / without,
    ))
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
