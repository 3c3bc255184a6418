//! The agent on a node whose containers all sleep.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use pilotlight_rig::{Collector, Containerd};

use super::agent::start_agent;
use super::applications::WARM_UP;
use super::meter::{BpfStats, Cost, Meter, watch_for};
use super::peers::{Kind, Peer};
use super::report::{self, Target, mib};

pub(super) fn measure(binary: &Path, window: Duration) -> Result<String> {
    let node = Containerd::start()?;
    let collector = Collector::start(binary)?;
    let start = |n| {
        let spec = node.container(&format!("c{n}")).in_pod("bench", &format!("pod-{n}"), "sleep");
        spec.run("sleep", &["86400"])
    };
    let containers = (0..100).map(start).collect::<Result<Vec<_>>>()?;
    let _stats = BpfStats::enable()?;
    let mut meter = Meter::new()?;
    let _agent = start_agent(binary, &mut meter, &node, &collector, &[])?;
    let mut bcc = Peer::start(Kind::Bcc, &node.containers_cgroup()?, &containers)?;
    let mut meters = [&mut meter, &mut bcc.meter];
    watch_for(&mut meters, WARM_UP / 2)?;
    meters.iter_mut().try_for_each(|meter| meter.lap().map(drop))?;
    watch_for(&mut meters, window)?;
    let [ours, theirs] = [meter.lap()?, bcc.meter.lap()?];

    let millicores = |cost: Cost| 1e3 * cost.cpu().div_duration_f64(window);
    let targets = [
        Target::new("CPU, millicores", 1.0, millicores(ours)),
        Target::new("working set, MiB", 32.0, mib(ours.working_set_bytes)),
    ];
    Ok(format!(
        "### Idle\n\n100 containers slept for {} s. bcc took {:.2} millicores.\n\n{}",
        window.as_secs(),
        millicores(theirs),
        report::verdicts(&targets)
    ))
}
