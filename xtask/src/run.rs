//! Builds as the user, then runs the product or its tests as root.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use pilotlight_rig::{S3, java, kubernetes, pyroscope};
use xshell::{Shell, cmd};

use crate::install::{self, BUILD, CONTAINERS, DOWNLOADS, KUBERNETES, TESTS};
use crate::{CORPUS_VARIABLE, target_directory};

/// Builds the `pilotlight` binary, and returns its path.
pub(crate) fn build(sh: &Shell) -> Result<PathBuf> {
    install::packages(sh, &[BUILD])?;
    install::tool(sh, &install::NODE)?;
    // The whole workspace, so that dependencies get the features that the tests build them with.
    cmd!(sh, "cargo build --locked --release --workspace --bin pilotlight").run()?;
    Ok(target_directory()?.join("release/pilotlight"))
}

pub(crate) fn up(sh: &Shell, arguments: &[OsString]) -> Result<()> {
    let binary = build(sh)?;
    if !install::is_root() {
        eprintln!("xtask: loading eBPF programs needs root, so running through sudo");
    }
    let mut up = Command::from(install::as_root(sh)?.arg(binary).arg("up").args(arguments));
    // Taking this process's place leaves signals and the exit code to `pilotlight`.
    Err(up.exec()).context("cannot run pilotlight")
}

pub(crate) fn test(sh: &Shell, arguments: &[OsString]) -> Result<()> {
    install::packages(sh, &[BUILD, CONTAINERS, DOWNLOADS, KUBERNETES, TESTS])?;
    kubernetes::tools()?;
    java::JDKS.into_iter().try_for_each(|release| java::jdk(release).map(drop))?;
    java::async_profiler()?;
    install::tool(sh, &install::NODE)?;
    install::tool(sh, &install::GO)?;
    install::grpcurl(sh)?;
    install::nextest(sh)?;
    S3::install(&install::search_path(sh)?)?;
    pyroscope::python()?;
    pyroscope::node(&install::search_path(sh)?)?;
    install::ui_dependencies(sh)?;

    let nextest = ["cargo", "nextest", "run", "--locked", "--release", "--workspace"];
    sh.cmd("cargo").args(&nextest[1..]).arg("--no-run").run()?;
    if arguments.is_empty() {
        cmd!(sh, "npm --prefix collector/ui test").run()?;
        cmd!(sh, "cargo test --locked --release --workspace --doc").run()?;
    }
    // The tests of the corpus are marked as ignored, so that they are listed as skipped without it.
    let mut words = nextest.map(OsString::from).to_vec();
    if sh.var_os(CORPUS_VARIABLE).is_some() {
        words.push("--run-ignored=all".into());
    } else {
        eprintln!("xtask: skipping the tests of the corpus, as {CORPUS_VARIABLE} is not set");
    }
    run_as_root(sh, words.iter().chain(arguments)).context("the tests did not pass")
}

/// Runs a command line as root, and gives the user the files that it leaves in the checkout.
pub(crate) fn run_as_root<'a>(sh: &Shell, words: impl Iterator<Item = &'a OsString>) -> Result<()> {
    let mut command = install::as_root(sh)?;
    if !install::is_root() {
        eprintln!("xtask: eBPF and containerd need root, so running through sudo");
        // One shell does both, as sudo may have forgotten the password by the end. Go, npm and
        // Chromium would otherwise leave root's files in the user's home.
        let script = r#"trap 'chown -hR --from=0 "$SUDO_UID:$SUDO_GID" "$0" collector/ui' EXIT
            trap 'exit 130' INT
            XDG_CACHE_HOME="$0/home" XDG_CONFIG_HOME="$0/home" npm_config_cache="$0/home" "$@""#;
        command = command.args(["sh", "-c", script]).arg(target_directory()?);
    }
    let status = Command::from(command.args(words)).status()?;
    anyhow::ensure!(status.success(), "{status}");
    Ok(())
}
