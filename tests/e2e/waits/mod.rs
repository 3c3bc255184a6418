//! Why threads were not running: always on, in recordings, and in the flight recorder.

mod always_on;
mod flight_recorder;
pub mod recording;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use pilotlight_rig::workloads::{compile_c, sources};
use pilotlight_rig::{Container, wait_for, wait_until};
use tempfile::TempDir;

use crate::cluster::Cluster;
use crate::recorded::Recorded;

/// `stall.c`, or its twin in another language.
struct Service {
    command: Vec<String>,
    mounts: Vec<PathBuf>,
    /// Its faults begin once there is a file in this.
    gate: TempDir,
}

impl Service {
    fn new(command: &[&dyn AsRef<OsStr>], mounts: &[&Path]) -> Self {
        let command =
            command.iter().map(|word| word.as_ref().to_str().unwrap().to_owned()).collect();
        let mounts = mounts.iter().map(PathBuf::from).chain([sources()]).collect();
        Self { command, mounts, gate: tempfile::tempdir().unwrap() }
    }

    fn in_c() -> Self {
        let program = compile_c("stall", "stall.c", &["-O1", "-pthread"]).unwrap();
        Self::new(&[&program], &[program.parent().unwrap()])
    }

    /// Returns once the pod is ready for its fault.
    fn run<'a>(&self, cluster: &'a Cluster, pod: &str, fault: &str, seconds: u32) -> Container<'a> {
        let spec = cluster.node.container(pod).in_pod("shop", pod, "main").with_host_libraries();
        let spec = self.mounts.iter().fold(spec.mount(self.gate.path()), |spec, it| spec.mount(it));
        let (seconds, gate) = (seconds.to_string(), self.gate.path().join("open"));
        let command = self.command.iter().map(String::as_str);
        let command = Vec::from_iter(command.chain([fault, &seconds, gate.to_str().unwrap()]));
        let container = spec.run("env", &command).unwrap();
        wait_until("a service to be ready", || Ok(container.output()?.contains("ready"))).unwrap();
        container
    }

    fn begin(&self) {
        std::fs::write(self.gate.path().join("open"), "").unwrap();
    }
}

/// The seconds for which a service has seen its function off the CPU, once its fault is over.
fn waited(container: &Container<'_>) -> f64 {
    let read = || {
        let output = container.output()?;
        Ok(output.split_once("waited ").and_then(|(_, rest)| rest.lines().next()?.parse().ok()))
    };
    wait_for("a fault to end", read).unwrap()
}

fn stacks(cluster: &Cluster, selector: &str, flags: &[&str]) -> Recorded {
    let mut query = cluster.collector.client(&["query", selector, "--format=folded"]);
    Recorded::parse(&String::from_utf8(query.args(flags).output().unwrap().stdout).unwrap())
}

/// Waits until the collector has all that has happened so far in a pod, whose pool is always idle.
fn catch_up(cluster: &Cluster, pod: &str) {
    let from = (jiff::Timestamp::now().as_second() + 2).to_string();
    let selector = format!(r#"offcpu{{pod="{pod}",wait="idle"}}"#);
    let read = || Ok((stacks(cluster, &selector, &["--from", &from]).total() > 0).then_some(()));
    wait_for("a later interval", read).unwrap();
}

#[track_caller]
fn assert_near(what: &str, found: f64, wanted: f64, share: f64) {
    eprintln!("{what}: {found:.3} for {wanted:.3}");
    assert!((found / wanted - 1.0).abs() <= share, "{what} is {found}, and should be {wanted}");
}
