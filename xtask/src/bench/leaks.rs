//! What a capture of leaks costs a program that does little but allocate.
//!
//! Its twin runs on another core and is never probed, so that the machine's drift cancels out.

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use pilotlight_rig::workloads::compile_c;
use pilotlight_rig::{Collector, Containerd, wait_until};

use super::agent::start_agent;
use super::meter::Meter;
use super::progress;

const NAMES: [&str; 2] = ["probed", "twin"];

pub(super) fn measure(binary: &Path, window: Duration) -> Result<String> {
    let program = compile_c("progress", "progress.c", &["-O2", "-DALLOCATES"])?;
    let (node, collector) = (Containerd::start()?, Collector::start(binary)?);
    let directory = tempfile::tempdir_in("/dev/shm")?;
    for name in NAMES {
        let mount = progress::new_counter(directory.path(), name)?;
        let spec = node.container(name).in_pod("bench", name, "main").flag(mount);
        spec.run(&program, &[&format!("/out/{name}")])?;
    }
    let mut meter = Meter::new()?;
    let mut agent = start_agent(binary, &mut meter, &node, &collector, &[])?;
    wait_until("the targets", || {
        Ok(collector.client(&["targets"]).output()?.stdout.windows(4).any(|it| it == b"twin"))
    })?;

    let rounds = |name: &str| progress::rounds(&directory.path().join(name));
    // The rounds a second of the two, while `during` runs.
    let rates = |during: &mut dyn FnMut() -> Result<()>| {
        let (before, began) = ([rounds(NAMES[0])?, rounds(NAMES[1])?], Instant::now());
        during()?;
        let rate = |index: usize| {
            anyhow::Ok(
                (rounds(NAMES[index])? - before[index]) as f64 / began.elapsed().as_secs_f64(),
            )
        };
        anyhow::Ok([rate(0)?, rate(1)?])
    };
    let rest = || {
        rates(&mut || {
            std::thread::sleep(window);
            Ok(())
        })
    };
    let duration = format!("{}s", window.as_secs());
    let mut capture =
        collector.client(&["capture", "--pod", NAMES[0], "-e", "leaks", "-d", &duration]);
    capture.args(["--format=folded", "--out-dir"]).arg(directory.path()).stdout(Stdio::null());

    let before = rest()?;
    let during = rates(&mut || {
        ensure!(capture.status()?.success(), "the capture failed");
        Ok(())
    })?;
    let mut client = capture.stderr(Stdio::null()).spawn()?;
    std::thread::sleep(window / 2);
    agent.kill()?;
    client.kill().and_then(|()| client.wait())?;
    let after = rest()?;

    let mut table = String::from(
        "### leaks\n\n| | millions of allocations a second | its twin's | work lost, against the twin |\n|---|--:|--:|--:|",
    );
    for (name, [own, twin]) in [
        ("before", before),
        ("in a capture", during),
        ("once the agent is killed in another", after),
    ] {
        let lost = 100.0 * (1.0 - own / twin * before[1] / before[0]);
        table += &format!("\n| {name} | {:.2} | {:.2} | {lost:.1}% |", own / 1e6, twin / 1e6);
    }
    Ok(table)
}
