//! The distribution's PostgreSQL, with an empty database on a loopback port.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use rustix::process::{Signal, geteuid};

use crate::output_of;
use crate::server::Server;

/// PostgreSQL and PgBouncer refuse to run as root.
const NOBODY: u32 = 65534;

/// A running server, stopped when dropped.
#[derive(Debug)]
pub struct Postgres(Server);

impl Postgres {
    pub const PASSWORD: &str = "rig-catalog-secret";

    pub fn start() -> Result<Self> {
        let mut postgres = Self(Server::new("postgres", Signal::QUIT)?);
        let directory = postgres.0.path();
        fs::write(directory.join("password"), Self::PASSWORD)?;
        chown_to_server(directory, &["password"])?;
        let flags =
            "-D data -U pilotlight --pwfile password -A scram-sha-256 -E UTF8 --no-locale -N";
        output_of(postgres.as_owner("initdb").args(flags.split(' ')))?;
        postgres.restart()?;
        Ok(postgres)
    }

    /// What to pass as `--catalog`.
    pub fn url(&self) -> String {
        self.url_of("postgres")
    }

    pub fn address(&self) -> SocketAddr {
        ([127, 0, 0, 1], self.0.port).into()
    }

    /// The same as [`Self::url`], by way of a proxy or a pooler.
    pub fn url_through(&self, proxy: SocketAddr) -> String {
        format!("postgres://pilotlight:{}@{proxy}/postgres", Self::PASSWORD)
    }

    pub fn url_of(&self, database: &str) -> String {
        format!("postgres://pilotlight:{}@127.0.0.1:{}/{database}", Self::PASSWORD, self.0.port)
    }

    /// Runs a statement, and gives its rows.
    pub fn sql(&self, statement: &str) -> Result<String> {
        output_of(Self::program("psql").args(["-XAtc", statement, &self.url()]))
    }

    /// Stops it with no checkpoint, so that it recovers as after a crash.
    pub fn stop(&mut self) -> Result<()> {
        self.0.stop()
    }

    /// Starts a server that has been stopped, on the same port and with the same data.
    pub fn restart(&mut self) -> Result<()> {
        let (mut command, port) = (self.as_owner("postgres"), self.0.port.to_string());
        command.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-p", &port]);
        let probe = ["-h", "127.0.0.1", "-U", "pilotlight", "-d", "postgres", "-p", &port];
        self.0.run(&mut command, || output_of(Self::program("pg_isready").args(probe)).is_ok())
    }

    /// All that it has logged, through restarts.
    pub fn log(&self) -> String {
        self.0.log()
    }

    /// One of PostgreSQL's programs, which Debian keeps off `PATH`.
    pub fn program(name: &str) -> Command {
        let releases = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let directories = releases.map(|release| release.path().join("bin"));
        let newest = directories.filter(|bin| bin.join("postgres").exists()).max();
        Command::new(newest.map_or_else(|| PathBuf::from(name), |bin| bin.join(Path::new(name))))
    }

    fn as_owner(&self, name: &str) -> Command {
        as_owner_of(self.0.path(), Self::program(name))
    }
}

/// Gives a directory, and these files in it, to the user that its server runs as.
pub(crate) fn chown_to_server(directory: &Path, files: &[&str]) -> Result<()> {
    if geteuid().is_root() {
        for file in files.iter().chain(&["."]) {
            std::os::unix::fs::chown(directory.join(file), Some(NOBODY), Some(NOBODY))?;
        }
    }
    Ok(())
}

/// Sets a command to run in such a directory, as that user.
pub(crate) fn as_owner_of(directory: &Path, mut command: Command) -> Command {
    command.current_dir(directory);
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}
