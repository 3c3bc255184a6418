//! Records separate runs of real programs once, and has `regression-bench` make rollouts of them.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, ensure};
use pilotlight_rig::workloads::sources;
use pilotlight_rig::{Agent, Collector, Containerd, java, output_of};
use xshell::{Shell, cmd};

use super::applications::{Program, program};
use super::load::{Application, crate_source};
use crate::{install, target_directory, toolchain};

const RUNS: usize = 8;
/// At ten times the agent's rate, a run has the samples of a pod's first four minutes. As for a
/// rollout, the first third is left out and the rest is in eight intervals.
const FLAGS: [&str; 2] = ["--frequency", "999"];
const WARM_UP_SECONDS: u64 = 8;
const INTERVALS: u64 = 8;
const INTERVAL_SECONDS: u64 = 2;

/// What is done as the user.
pub(super) fn prepare(sh: &Shell) -> Result<()> {
    install::tool(sh, &install::GO)?;
    Ok(cmd!(sh, "cargo build --locked --release --workspace --bin regression-bench").run()?)
}

pub(super) fn run(sh: &Shell, binary: &Path, values: &[String]) -> Result<()> {
    let cache = sh.create_dir(target_directory()?.join("regression-recordings"))?;
    for (name, program) in programs(sh)? {
        if !cache.join(name).exists() {
            eprintln!("xtask: recording {RUNS} runs of {name}");
            let scratch = tempfile::tempdir_in(target_directory()?)?;
            record(binary, &program, scratch.path())?;
            fs::rename(scratch.keep(), cache.join(name))?;
        }
    }
    let bench = target_directory()?.join("release/regression-bench");
    Ok(cmd!(sh, "{bench} {binary} {cache} {values...}").quiet().run()?)
}

fn programs(sh: &Shell) -> Result<[(&'static str, Program); 5]> {
    const GOFMT: &str = r#"while "$1/bin/gofmt" -l "$1/src/net/http" >/dev/null; do :; done"#;
    const RUSTC: &str = r#"while "$1/bin/rustc" --edition=2021 --crate-type=lib --emit=metadata \
        --cap-lints=allow --cfg='feature="std"' --out-dir=/tmp "$2/src/lib.rs"; do :; done"#;
    const JAVAC: &str =
        r#"cd /tmp; exec "$1/bin/java" "$2/Compile.java" "$0" "$2/Hot.java" "$2/Cases.java""#;
    let of = |script, paths: &[PathBuf]| Program {
        script,
        arguments: paths.into(),
        mounts: paths.iter().filter(|&path| *path != sources()).cloned().collect(),
        peer_flags: String::new(),
    };
    let go = PathBuf::from(cmd!(sh, "go env GOROOT").read()?);
    let library = crate_source(sh, "regex-syntax")?;
    let rust = toolchain::sysroot(sh)?.canonicalize()?;
    let mut gofmt = of(GOFMT, std::slice::from_ref(&go));
    // conda-forge keeps the programs beside Go's own tree, with links to them.
    gofmt.mounts.push(go.join("bin/gofmt").canonicalize()?.with_file_name(""));
    let mut rustc = of(RUSTC, &[rust, library]);
    rustc.mounts.extend(["/lib", "/lib64"].map(PathBuf::from).into_iter().filter(|it| it.exists()));
    Ok([
        ("gofmt", gofmt),
        ("rustc", rustc),
        ("flask", program(sh, Application::Python)?),
        ("javac", of(JAVAC, &[java::jdk(21)?, sources()])),
        ("tsc", program(sh, Application::Node)?),
    ])
}

/// Writes `RUN/INTERVAL.folded`. Two run at once, each in a container of its own.
fn record(binary: &Path, program: &Program, out: &Path) -> Result<()> {
    let (node, collector) = (Containerd::start()?, Collector::start(binary)?);
    let scratch = tempfile::tempdir()?;
    let mut agent = Agent::start(binary, &node.socket(), &collector.url(), &FLAGS)?;
    let seconds = WARM_UP_SECONDS + INTERVALS * INTERVAL_SECONDS + 1;
    let mut starts = Vec::new();
    for pair in (0..RUNS).step_by(2) {
        let start = |run| program.start(&node, &format!("run-{run}"), scratch.path(), 2 * seconds);
        let containers = [start(pair)?, start(pair + 1)?];
        starts.extend([UNIX_EPOCH.elapsed()?.as_secs() + WARM_UP_SECONDS; 2]);
        std::thread::sleep(Duration::from_secs(seconds));
        for container in containers {
            ensure!(!container.cgroup().is_empty()?, "it ended early: {}", container.output()?);
            container.remove()?;
        }
    }
    ensure!(agent.terminate()?.success(), "the agent failed: {}", agent.stderr());
    for (run, start) in starts.into_iter().enumerate() {
        fs::create_dir(out.join(run.to_string()))?;
        for interval in 0..INTERVALS {
            let [from, to] =
                [interval, interval + 1].map(|n| (start + n * INTERVAL_SECONDS).to_string());
            let query = format!(r#"cpu{{container="run-{run}"}}"#);
            let mut client =
                collector.client(&["query", &query, "--from", &from, "--to", &to, "-o"]);
            output_of(client.arg(out.join(format!("{run}/{interval}.folded"))))?;
        }
    }
    Ok(())
}
