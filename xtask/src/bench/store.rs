//! Records real programs once, and runs `store-bench` on their stacks. That is a program of its own
//! because it needs `protoc` to build, which xtask has yet to install when it is built.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use pilotlight_rig::{Kubernetes, java, output_of, workloads};
use serde_json::json;
use xshell::{Shell, cmd};

use super::load::crate_source;
use crate::{install, target_directory, toolchain};

const SECONDS: &str = "20";
/// Ten times the agent's rate, to see the stacks of some minutes.
const FREQUENCY: &str = "999";

/// What is done as the user.
pub(super) fn prepare(sh: &Shell) -> Result<()> {
    install::packages(
        sh,
        &[install::DOWNLOADS, install::KUBERNETES, &[("faketime", &["faketime"])]],
    )?;
    install::tool(sh, &install::GO)?;
    Ok(cmd!(sh, "cargo build --locked --release --workspace --bin store-bench").run()?)
}

pub(super) fn run(
    sh: &Shell,
    binary: &Path,
    scale: f64,
    seconds: u64,
    parts: &[String],
) -> Result<()> {
    type Recorder = fn(&Shell, &Path, &Path) -> Result<()>;
    let cache = sh.create_dir(target_directory()?.join("store-recordings"))?;
    let recorders: [(&str, Recorder); 3] =
        [("control-plane.pprof", control_plane), ("rustc.pprof", rustc), ("jvm.jfr", jvm)];
    for (name, record) in recorders {
        if !cache.join(name).exists() {
            eprintln!("xtask: recording {name}");
            let scratch = tempfile::tempdir_in(&cache)?;
            record(sh, binary, &scratch.path().join(name))?;
            fs::rename(scratch.path().join(name), cache.join(name))?;
        }
    }
    let bench = target_directory()?.join("release/store-bench");
    let values = [scale.to_string(), seconds.to_string()];
    Ok(cmd!(sh, "{bench} -- {binary} {cache} {values...} {parts...}").quiet().run()?)
}

fn record(binary: &Path, out: &Path) -> Command {
    let mut record = Command::new(binary);
    record.args(["record", "-d", SECONDS, "--frequency", FREQUENCY, "--format", "pprof", "-o"]);
    record.arg(out);
    record
}

/// The rig's daemons, while deployments that no node can run are made, listed and deleted.
fn control_plane(_: &Shell, binary: &Path, out: &Path) -> Result<()> {
    let cluster = Kubernetes::start()?;
    let deployment = |n| {
        let labels = json!({"app": format!("app-{n}")});
        let containers = json!([{"name": "main", "image": "localhost/pause:1"}]);
        let spec = json!({"nodeSelector": {"absent": "true"}, "containers": containers});
        json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": format!("app-{n}")},
            "spec": {
                "replicas": 3, "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": spec},
            },
        })
    };
    let items: Vec<_> = (0..40).map(deployment).collect();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string();
    std::thread::scope(|scope| {
        let pid = cluster.pid().context("the cluster has no process")?.to_string();
        let recording = scope.spawn(move || output_of(record(binary, out).args(["--pid", &pid])));
        while !recording.is_finished() {
            cluster.apply(&list)?;
            cluster.kubectl(&["get", "all,events", "-A", "-o", "yaml"])?;
            cluster.kubectl(&["delete", "deployments", "--all", "--wait=false"])?;
        }
        recording.join().expect("recording does not panic").map(drop)
    })
}

/// Checks, then builds, one of this project's dependencies, over and over.
fn rustc(sh: &Shell, binary: &Path, out: &Path) -> Result<()> {
    const SCRIPT: &str = r#"trap 'kill $!; exit' TERM; while :; do for level in 0 2; do
        "$0/bin/rustc" --edition=2021 --crate-type=lib -Copt-level=$level --cap-lints=allow \
        --cfg='feature="std"' "$1/src/lib.rs" & wait $! || exit; done; done"#;
    let source = crate_source(sh, "regex-syntax")?;
    let mut record = record(binary, out);
    record.args(["--", "sh", "-c", SCRIPT]).arg(toolchain::sysroot(sh)?).arg(source);
    // Its exit code is that of the compiler, which is stopped half-way.
    record.current_dir(out.with_file_name("")).stdout(Stdio::null()).status()?;
    anyhow::ensure!(out.exists(), "rustc could not be recorded");
    Ok(())
}

/// The JDK's compiler, as Flight Recorder sees it.
fn jvm(_: &Shell, _: &Path, out: &Path) -> Result<()> {
    let sources =
        ["Compile.java", "Hot.java", "Split.java"].map(|name| workloads::sources().join(name));
    let settings =
        "settings=none,+jdk.ExecutionSample#enabled=true,+jdk.ExecutionSample#period=1ms";
    let mut jvm = Command::new(java::jdk(java::JDKS[0])?.join("bin/java"));
    jvm.arg("-XX:FlightRecorderOptions=stackdepth=512");
    jvm.arg(format!("-XX:StartFlightRecording={settings},filename=jvm.jfr"));
    jvm.arg(&sources[0]).arg(SECONDS).args(&sources).current_dir(out.with_file_name(""));
    output_of(&mut jvm).map(drop)
}
