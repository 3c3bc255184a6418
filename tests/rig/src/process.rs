//! Running and signalling programs.

use std::fs;
use std::process::{Child, Command};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

/// Runs a command and returns its standard output. A failure quotes its standard error.
pub fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| {
        let program = command.get_program().display();
        format!("cannot run {program} (`cargo xtask test` installs what the tests need)")
    })?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed ({}): {errors}", output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The PID of the program that a child runs. To enter a PID namespace, `nsenter` and `unshare`
/// fork and stay as its parent, and they pass no signal on.
pub(crate) fn pid_of(child: &Child) -> u32 {
    let mut pid = child.id();
    loop {
        let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
        let forks = matches!(read("comm".to_owned()).trim(), "nsenter" | "unshare");
        match read(format!("task/{pid}/children")).trim().parse() {
            Ok(inner) if forks => pid = inner,
            _ => return pid,
        }
    }
}

/// Signals the program of a child that has not been waited for.
pub fn signal(child: &Child, signal: Signal) -> Result<()> {
    let pid = Pid::from_raw(pid_of(child).try_into()?).context("a child has no PID")?;
    Ok(kill_process(pid, signal)?)
}
