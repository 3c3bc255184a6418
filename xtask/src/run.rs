//! Builds as the user, then runs as root.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::install::{self, BUILD};
use crate::target_directory;

/// Builds the `pilotlight` binary, and returns its path.
pub(crate) fn build(sh: &Shell) -> Result<PathBuf> {
    install::packages(sh, &[BUILD])?;
    install::tool(sh, &install::NODE)?;
    // The whole workspace, so that dependencies get the features that the benchmarks build them with.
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
