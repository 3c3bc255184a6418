//! What fills memory, from programs that are not changed for it.

mod go_heap;
mod kills;
mod leaks;
mod resident;

use std::path::{Path, PathBuf};
use std::process::Command;

use pilotlight_rig::workloads::{build, sources};
use pilotlight_rig::{Container, conda, output_of, wait_for};

use crate::cluster::Cluster;

const MIB: f64 = (1 << 20) as f64;

/// Folded stacks, with values in bytes.
#[derive(Debug)]
struct MemoryProfile(String);

impl MemoryProfile {
    /// The MiB in the stacks that have `text`.
    fn mebibytes(&self, text: &str) -> f64 {
        let rows = self.0.lines().filter_map(|line| line.rsplit_once(' '));
        rows.filter(|row| row.0.contains(text))
            .map(|row| row.1.parse::<f64>().unwrap())
            .sum::<f64>()
            / MIB
    }

    #[track_caller]
    fn assert_near(&self, text: &str, mebibytes: f64, share: f64) {
        let found = self.mebibytes(text);
        eprintln!("{text:?}: {found:.1} MiB for {mebibytes:.1}");
        assert!(
            (found - mebibytes).abs() <= share * mebibytes,
            "{text:?} has {found} MiB in\n{}",
            self.0
        );
    }
}

/// Runs a command of the host in a pod with a limit, which sees `mounts` and the host's libraries.
fn run_as<'a>(
    cluster: &'a Cluster,
    pod: &str,
    limit_mebibytes: u64,
    mounts: &[&Path],
    command: &[&str],
) -> Container<'a> {
    let spec = cluster.node.container(pod).in_pod("shop", pod, "main").with_host_libraries();
    let spec = spec.flag(format!("--memory-limit={}", limit_mebibytes << 20)).mount(&sources());
    let spec = mounts.iter().fold(spec, |spec, path| spec.mount(path));
    spec.run("env", command).unwrap()
}

fn run_program<'a>(
    cluster: &'a Cluster,
    limit_mebibytes: u64,
    program: &Path,
    arguments: &[&str],
) -> Container<'a> {
    let command = [&[program.to_str().unwrap()], arguments].concat();
    run_as(cluster, "app", limit_mebibytes, &[program.parent().unwrap()], &command)
}

/// A level of the pod, from readings that were all taken after this call began.
fn level(cluster: &Cluster, type_name: &str) -> MemoryProfile {
    // A reading stands for the three seconds before it, and a Go heap may be one reading old.
    let from = (jiff::Timestamp::now().as_second() + 4).to_string();
    let selector = format!(r#"{type_name}{{pod="app"}}"#);
    let read = || {
        let mut query =
            cluster.collector.client(&["query", &selector, "--from", &from, "--format=folded"]);
        let text = String::from_utf8(query.output()?.stdout)?;
        Ok((!text.is_empty()).then_some(MemoryProfile(text)))
    };
    wait_for("a reading", read).unwrap()
}

fn node_program() -> PathBuf {
    conda::prefix("nodejs=20").unwrap().join("bin/node")
}

/// Stripped.
fn go_program() -> PathBuf {
    build("hold_go", &["env", "CGO_ENABLED=0", "go", "build", "-ldflags=-s -w"], &["hold.go"], &[])
        .unwrap()
}
