//! A `pilotlight collector` process on a loopback port.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::{Postgres, S3, http, output_of, signal, wait_for};

/// A running collector, killed when dropped. If a test is failing, its log is printed then.
#[derive(Debug)]
pub struct Collector {
    binary: PathBuf,
    flags: Vec<String>,
    environment: Vec<(String, String)>,
    address: SocketAddr,
    process: Option<Child>,
    directory: TempDir,
}

impl Collector {
    /// Starts one on a free port with an empty store, and waits until it listens.
    pub fn start(binary: impl AsRef<Path>) -> Result<Self> {
        Self::start_with(binary, &[])
    }

    /// The same, with more flags. They may include `--data-dir`.
    pub fn start_with(binary: impl AsRef<Path>, flags: &[&str]) -> Result<Self> {
        Self::start_in(binary, flags, Vec::new())
    }

    /// Starts one of any number that share a store.
    pub fn start_shared(
        binary: impl AsRef<Path>,
        postgres: &Postgres,
        s3: &S3,
        flags: &[&str],
    ) -> Result<Self> {
        let mut environment = s3.environment();
        environment.push(("PILOTLIGHT_OBJECT_STORE".into(), s3.url()));
        environment.push(("PILOTLIGHT_CATALOG".into(), postgres.url()));
        Self::start_in(binary, flags, environment)
    }

    /// Starts one with more variables in its environment, which [`Self::client`] has too.
    pub fn start_in(
        binary: impl AsRef<Path>,
        flags: &[&str],
        environment: Vec<(String, String)>,
    ) -> Result<Self> {
        let mut collector = Self {
            binary: binary.as_ref().to_owned(),
            flags: Vec::new(),
            environment,
            address: crate::free_address()?,
            process: None,
            directory: TempDir::with_prefix("pilotlight-collector-")?,
        };
        collector.restart_with(flags)?;
        Ok(collector)
    }

    /// Starts a collector that has been stopped, on the same port and data directory.
    pub fn restart(&mut self) -> Result<()> {
        ensure!(self.process.is_none(), "the collector is still running");
        let logged = self.stderr().len();
        let log = File::options().create(true).append(true).open(self.log_path())?;
        let mut command = Command::new(&self.binary);
        command.args(["collector", "--listen", &self.address.to_string()]).args(&self.flags);
        command.env("PILOTLIGHT_DATA_DIR", self.data_dir()).envs(self.environment.clone());
        let process = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn();
        self.process = Some(process.context("cannot start the collector")?);
        self.address = wait_for("the collector to listen", || {
            if let Some(status) = self.process.as_mut().map(Child::try_wait).transpose()?.flatten()
            {
                self.process = None;
                bail!("the collector ended ({status}): {}", self.stderr());
            }
            let log = self.stderr();
            let rest =
                log[logged..].split_once("listening on ").and_then(|it| it.1.split_once("://"));
            Ok(rest.and_then(|(_, rest)| rest.split_once(' ')?.0.parse().ok()))
        })?;
        Ok(())
    }

    /// The same, with other flags.
    pub fn restart_with(&mut self, flags: &[&str]) -> Result<()> {
        self.flags = flags.iter().map(ToString::to_string).collect();
        self.restart()
    }

    /// Sends SIGKILL and waits for the exit.
    pub fn kill(&mut self) -> Result<()> {
        self.stop(Signal::KILL).map(drop)
    }

    /// Sends SIGTERM and waits for the exit.
    pub fn terminate(&mut self) -> Result<ExitStatus> {
        self.stop(Signal::TERM)
    }

    /// `None` while it is stopped.
    pub fn pid(&self) -> Option<u32> {
        self.process.as_ref().map(Child::id)
    }

    /// The most memory that this run of it has had resident.
    pub fn peak_rss_bytes(&self) -> Result<u64> {
        let pid = self.pid().context("the collector is not running")?;
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        Ok(peak.context("the collector has no VmHWM")?.trim().parse::<u64>()? << 10)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// What to pass as `--collector`.
    pub fn url(&self) -> String {
        let tls = self.flags.iter().any(|flag| flag == "--tls-cert");
        format!("{}://{}", if tls { "https" } else { "http" }, self.address)
    }

    /// Where the store is, unless the flags say otherwise.
    pub fn data_dir(&self) -> PathBuf {
        self.directory.path().join("data")
    }

    /// All that it has logged, through restarts.
    pub fn stderr(&self) -> String {
        fs::read_to_string(self.log_path()).unwrap_or_default()
    }

    /// The binary with these arguments, set to talk to this collector.
    pub fn client(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(arguments).env("PILOTLIGHT_COLLECTOR", self.url());
        command.envs(self.environment.clone());
        command
    }

    /// What `query --format json` prints for the last 15 minutes.
    pub fn query(&self, selector: &str) -> Result<Value> {
        self.query_between(selector, "15m", "now")
    }

    pub fn query_between(&self, selector: &str, from: &str, to: &str) -> Result<Value> {
        self.json(&["query", selector, "--from", from, "--to", to, "--format", "json"])
    }

    /// The total of [`Self::query`].
    pub fn total(&self, selector: &str) -> Result<u64> {
        self.query(selector)?["total"].as_u64().context("the answer has no total")
    }

    /// What `targets --format json` prints: `agents` and `targets`.
    pub fn targets(&self) -> Result<Value> {
        self.json(&["targets", "--format", "json"])
    }

    /// What `store verify --format json` prints of its store, whether or not that finds problems.
    pub fn store_report(&self) -> Result<Value> {
        let mut verify = self.client(&["store", "verify", "--format", "json", "--data-dir"]);
        Ok(serde_json::from_slice(&verify.arg(self.data_dir()).output()?.stdout)?)
    }

    /// The status and body of an HTTP GET.
    pub fn get(&self, path: &str) -> Result<(u16, String)> {
        http::get(self.address, path)
    }

    /// The value of the series given as `name` or `name{labels}`.
    pub fn metric(&self, series: &str) -> Result<f64> {
        let (_, text) = self.get("/metrics")?;
        let value = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        Ok(value.with_context(|| format!("no metric {series} in:\n{text}"))?.parse()?)
    }

    fn json(&self, arguments: &[&str]) -> Result<Value> {
        Ok(serde_json::from_str(&output_of(&mut self.client(arguments))?)?)
    }

    fn stop(&mut self, how: Signal) -> Result<ExitStatus> {
        let mut process = self.process.take().context("the collector is not running")?;
        signal(&process, how)?;
        Ok(process.wait()?)
    }

    fn log_path(&self) -> PathBuf {
        self.directory.path().join("stderr")
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        _ = self.kill();
        if std::thread::panicking() {
            eprintln!("the collector's log:\n{}", self.stderr());
        }
    }
}
