//! A `pilotlight agent` process.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::process::{pid_of, signal};
use crate::{http, wait_for, wait_until};

/// A running agent, killed when dropped. If a test is failing, its log is printed then.
#[derive(Debug)]
pub struct Agent {
    command: Command,
    process: Child,
    metrics: SocketAddr,
    directory: TempDir,
}

impl Agent {
    /// The `node` label, unless the flags give another.
    pub const NODE: &str = "node-1";
    const METRICS_TOKEN: &str = "token-for-metrics";

    /// Starts an agent that sends every second, unless `flags` say otherwise, and waits until it
    /// is ready.
    pub fn start(
        binary: impl AsRef<Path>,
        socket: &Path,
        collector: &str,
        flags: &[&str],
    ) -> Result<Self> {
        Self::start_with(Command::new(binary.as_ref()), socket, collector, flags)
    }

    /// The same, from a command that runs the binary in some cgroup, namespace or environment.
    pub fn start_with(
        mut command: Command,
        socket: &Path,
        collector: &str,
        flags: &[&str],
    ) -> Result<Self> {
        command.arg("agent").arg("--containerd-socket").arg(socket);
        Self::launch(command, collector, flags)
    }

    /// The same with no socket. The command has to keep the agent from finding the machine's runtimes.
    pub fn start_searching(mut command: Command, collector: &str, flags: &[&str]) -> Result<Self> {
        command.arg("agent");
        Self::launch(command, collector, flags)
    }

    fn launch(mut command: Command, collector: &str, flags: &[&str]) -> Result<Self> {
        let directory = TempDir::with_prefix("pilotlight-agent-")?;
        let metrics = crate::free_address()?;
        command.arg("--state-dir").arg(directory.path().join("state"));
        command.args(["--collector", collector, "--metrics-listen", &metrics.to_string()]);
        let tokens = directory.path().join("metrics-tokens");
        fs::write(&tokens, Self::METRICS_TOKEN)?;
        command.env("PILOTLIGHT_METRICS_TOKEN_FILE", tokens);
        for default in [["--node", Self::NODE], ["--interval", "1s"]] {
            if !flags.contains(&default[0]) {
                command.args(default);
            }
        }
        let log = File::create(directory.path().join("stderr"))?;
        command.args(flags).stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
        let process = command.spawn().context("cannot start the agent")?;
        let mut agent = Self { command, process, metrics, directory };
        agent.wait_until_ready()?;
        Ok(agent)
    }

    /// Starts an agent that has been stopped, with the same flags and state.
    pub fn restart(&mut self) -> Result<()> {
        ensure!(self.process.try_wait()?.is_some(), "the agent is still running");
        self.process = self.command.spawn()?;
        self.wait_until_ready()
    }

    /// Sends SIGTERM and waits for the exit.
    pub fn terminate(&mut self) -> Result<ExitStatus> {
        self.stop(Signal::TERM)
    }

    /// Sends SIGKILL and waits for the exit.
    pub fn kill(&mut self) -> Result<()> {
        self.stop(Signal::KILL).map(drop)
    }

    pub fn pid(&self) -> u32 {
        pid_of(&self.process)
    }

    pub fn state_dir(&self) -> PathBuf {
        self.directory.path().join("state")
    }

    /// All that it has logged, through restarts.
    pub fn stderr(&self) -> String {
        let log = fs::read(self.directory.path().join("stderr")).unwrap_or_default();
        String::from_utf8_lossy(&log).into_owned()
    }

    /// The text of `/metrics`, with the series that name targets.
    pub fn metrics(&self) -> Result<String> {
        self.metrics_for(Self::METRICS_TOKEN)
    }

    /// The text of `/metrics` for whoever shows `token`.
    pub fn metrics_for(&self, token: &str) -> Result<String> {
        let header = format!("Authorization: Bearer {token}\r\n");
        let (status, body) = http::get_with(self.metrics, "/metrics", &header)?;
        ensure!(status == 200, "GET /metrics: {status} {body}");
        Ok(body)
    }

    /// The sum of a metric's series, or the value of the one given as `name{labels}`.
    pub fn metric(&self, name: &str) -> Result<f64> {
        let text = self.metrics()?;
        let series = text.lines().filter_map(|line| line.strip_prefix(name));
        let values = series.filter(|rest| rest.starts_with([' ', '{']));
        let values = values.filter_map(|rest| rest.rsplit(' ').next()?.parse::<f64>().ok());
        values.reduce(|a, b| a + b).with_context(|| format!("no metric {name} in:\n{text}"))
    }

    fn stop(&mut self, how: Signal) -> Result<ExitStatus> {
        if self.process.try_wait()?.is_none() {
            signal(&self.process, how)?;
        }
        wait_for("the agent to exit", || Ok(self.process.try_wait()?))
    }

    fn wait_until_ready(&mut self) -> Result<()> {
        wait_until("the agent to be ready", || match self.process.try_wait()? {
            Some(status) => bail!("the agent ended ({status}): {}", self.stderr()),
            None => Ok(self.get("/readyz").is_ok()),
        })
    }

    /// The body of an HTTP GET. Any status but 200 is an error that quotes the reply.
    pub fn get(&self, path: &str) -> Result<String> {
        let (status, body) = http::get(self.metrics, path)?;
        ensure!(status == 200, "GET {path}: {status} {body}");
        Ok(body)
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        _ = self.kill();
        if std::thread::panicking() {
            eprintln!("the agent's log:\n{}", self.stderr());
        }
    }
}
