//! What the rigs for PostgreSQL, PgBouncer, S3 and Prometheus share.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::{signal, wait_until};

/// A loopback address below the kernel's ephemeral range, so that no connection takes it before a server
/// starts, or while the server is stopped.
pub fn free_address() -> Result<SocketAddr> {
    let ports = (0..100).map(|n| 15_000 + (RandomState::new().hash_one(n) % 15_000) as u16);
    let mut addresses = ports.map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
    // The same port of UDP is held until the process ends, as a claim against other tests.
    let claim = |address: &SocketAddr| UdpSocket::bind(address).map(std::mem::forget).is_ok();
    addresses
        .find(|address| claim(address) && TcpListener::bind(address).is_ok())
        .context("no port is free")
}

/// A process with a loopback port and a directory, both of which it keeps through restarts.
#[derive(Debug)]
pub(crate) struct Server {
    name: &'static str,
    /// Ends it at once, as a crash would.
    crash: Signal,
    pub(crate) port: u16,
    process: Option<Child>,
    directory: TempDir,
}

impl Server {
    pub(crate) fn new(name: &'static str, crash: Signal) -> Result<Self> {
        let port = free_address()?.port();
        let directory = TempDir::with_prefix(format!("pilotlight-{name}-"))?;
        Ok(Self { name, crash, port, process: None, directory })
    }

    pub(crate) fn path(&self) -> &Path {
        self.directory.path()
    }

    pub(crate) fn run(&mut self, command: &mut Command, ready: impl Fn() -> bool) -> Result<()> {
        ensure!(self.process.is_none(), "{} is still running", self.name);
        let (name, path) = (self.name, self.path().join("log"));
        let log = File::options().create(true).append(true).open(&path)?;
        let process = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn();
        let process = self.process.insert(process.with_context(|| format!("cannot run {name}"))?);
        wait_until(name, || match process.try_wait()? {
            Some(status) => bail!("{name} ended ({status}): {}", fs::read_to_string(&path)?),
            None => Ok(ready()),
        })
    }

    pub(crate) fn stop(&mut self) -> Result<()> {
        let mut process = self.process.take().context("the server is not running")?;
        if process.try_wait()?.is_none() {
            signal(&process, self.crash)?;
        }
        Ok(process.wait().map(drop)?)
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.path().join("log")).unwrap_or_default()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.stop();
        if std::thread::panicking() {
            eprintln!("the log of {}:\n{}", self.name, self.log());
        }
    }
}
