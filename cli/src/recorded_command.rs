//! Runs the command of `record -- COMMAND` under a parent of its own.
//!
//! The kernel samples that parent's descendants. It adopts their orphans, so that a daemon which
//! the command starts stays among them, and it waits to start the command until sampling has begun.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::{CommandExt as _, ExitStatusExt as _};
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{self, Pid, Signal, WaitOptions};
use tokio::signal::unix::{SignalKind, signal};

use crate::{output, runtime};

/// A command that is ready to start. Dropping it before then abandons it.
#[derive(Debug)]
pub(crate) struct RecordedCommand(Child);

impl Drop for RecordedCommand {
    fn drop(&mut self) {
        _ = self.0.kill();
    }
}

impl RecordedCommand {
    /// With `stdout_is_taken`, what the command prints goes to stderr.
    pub(crate) fn prepare(command: &[OsString], stdout_is_taken: bool) -> Result<Self> {
        let mut parent = Command::new("/proc/self/exe");
        parent.arg0("pilotlight").args(["internal", "run", "--"]).args(command);
        parent.stdout(if stdout_is_taken { io::stderr().into() } else { Stdio::inherit() });
        let this = Self(parent.spawn().context("cannot start a process")?);
        let status = process::waitpid(Some(Pid::from_child(&this.0)), WaitOptions::UNTRACED)?;
        ensure!(
            status.is_some_and(|(_, status)| status.stopped()),
            "the command's parent exited early"
        );
        Ok(this)
    }

    pub(crate) fn pid(&self) -> u32 {
        self.0.id()
    }

    fn signal(&self, signal: Signal) {
        _ = process::kill_process(Pid::from_child(&self.0), signal);
    }

    /// Starts the command, or lets it go on, and waits for its exit code.
    pub(crate) async fn run(&mut self) -> Result<u8> {
        let mut exits = signal(SignalKind::child())?;
        self.signal(Signal::CONT);
        loop {
            if let Some(status) = self.0.try_wait().context("cannot wait for the command")? {
                return Ok(exit_code(status));
            }
            exits.recv().await;
        }
    }

    /// Sends the command SIGTERM.
    pub(crate) fn terminate(&self) {
        self.signal(Signal::TERM);
    }
}

/// Runs in the parent: stops until sampling has begun, starts the command, and reaps orphans.
pub(crate) fn supervise(command: &[OsString]) -> Result<ExitCode> {
    rustix::thread::set_name(c"pilotlight")?;
    process::set_child_subreaper(Some(process::getpid()))?;
    runtime::on_this_thread(async {
        let mut exits = signal(SignalKind::child())?;
        let mut terminate = signal(SignalKind::terminate())?;
        // The terminal sends Ctrl-C to the command itself.
        let _interrupts = signal(SignalKind::interrupt())?;
        process::kill_process(process::getpid(), Signal::STOP)?;
        let pid = match Command::new(&command[0]).args(&command[1..]).spawn() {
            Ok(child) => Pid::from_child(&child),
            Err(error) => {
                output::note(&format!("cannot run {}: {error}", command[0].display()));
                // The codes that a shell gives.
                let code = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
                return Ok(code.into());
            }
        };
        loop {
            while let Some((exited, status)) = process::wait(WaitOptions::NOHANG)? {
                if exited == pid {
                    return Ok(exit_code(ExitStatus::from_raw(status.as_raw())).into());
                }
            }
            tokio::select! {
                _ = exits.recv() => {}
                _ = terminate.recv() => process::kill_process(pid, Signal::TERM)?,
            }
        }
    })
}

/// As a shell reports it: 128 plus the number of a signal.
fn exit_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}
