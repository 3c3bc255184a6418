//! The collector under its limit, and the servers behind it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use pilotlight_rig::{Cgroup, Collector, Postgres, Proxy, S3};
use tempfile::TempDir;

use crate::Run;

const LIMIT_BYTES: u64 = 1 << 30;
const SILENCE_PERIOD: Duration = Duration::from_secs(60);
const LOG_LINES: usize = 40;
const LAUNCHER: &str = "#!/bin/sh\necho 0 >\"$SOAK_CGROUP\" && exec \"$SOAK_BINARY\" \"$@\"\n";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum SetUp {
    /// SQLite and a directory
    Local,
    /// PostgreSQL and S3
    Shared,
}

pub(crate) struct Subject {
    pub(crate) collector: Collector,
    /// The proxy is before PostgreSQL.
    shared: Option<(Proxy, Postgres, S3)>,
    _limited: Limited,
}

/// A data directory, and a cgroup of 1 GiB, for one collector.
#[derive(Debug)]
pub struct Limited {
    cgroup: Cgroup,
    directory: TempDir,
}

impl Limited {
    pub fn new() -> Result<Self> {
        // Not in the temporary directory, which may be in memory.
        let directory =
            TempDir::with_prefix_in("soak-", std::env::current_exe()?.with_file_name(""))?;
        Ok(Self { cgroup: Cgroup::create()?, directory })
    }

    pub fn data_dir(&self) -> PathBuf {
        self.directory.path().join("data")
    }

    pub fn start(
        &self,
        binary: &Path,
        flags: &[&str],
        mut environment: Vec<(String, String)>,
    ) -> Result<Collector> {
        let launcher = self.directory.path().join("launch");
        fs::write(&launcher, LAUNCHER)?;
        fs::set_permissions(&launcher, fs::Permissions::from_mode(0o700))?;
        let text = |path: &Path| path.display().to_string();
        environment.extend([
            ("SOAK_CGROUP".into(), text(&self.cgroup.limit_memory(LIMIT_BYTES)?)),
            ("SOAK_BINARY".into(), text(binary)),
            ("PILOTLIGHT_DATA_DIR".into(), text(&self.data_dir())),
        ]);
        let collector = Collector::start_in(launcher, flags, environment)?;
        let limit = collector.metric("pilotlight_collector_memory_limit_bytes")?;
        ensure!(limit == LIMIT_BYTES as f64, "the collector takes its limit to be {limit} bytes");
        Ok(collector)
    }
}

impl Subject {
    pub(crate) fn start(binary: &Path, set_up: SetUp) -> Result<Self> {
        let (limited, mut environment) = (Limited::new()?, Vec::new());
        let mut shared = None;
        if set_up == SetUp::Shared {
            let postgres = Postgres::start()?;
            let proxy = Proxy::start(postgres.address())?;
            let s3 = S3::start()?;
            environment.extend(s3.environment());
            environment.push(("PILOTLIGHT_OBJECT_STORE".into(), s3.url()));
            environment.push(("PILOTLIGHT_CATALOG".into(), postgres.url_through(proxy.address())));
            shared = Some((proxy, postgres, s3));
        }
        Ok(Self { collector: limited.start(binary, &[], environment)?, shared, _limited: limited })
    }

    /// Each minute one connection goes silent: a commit's after its `INSERT`, and next a query's.
    pub(crate) fn silence_connections(&self, run: Run) -> Result<()> {
        let Some((proxy, ..)) = &self.shared else { return Ok(()) };
        run.every(SILENCE_PERIOD, |number| {
            let statements = ["INSERT INTO slices", "FROM dictionaries WHERE 1 = 1"];
            proxy.silence_after(statements[number as usize % statements.len()]);
            Ok(())
        })
    }

    pub(crate) fn silenced(&self) -> usize {
        self.shared.as_ref().map_or(0, |(proxy, ..)| proxy.faults())
    }

    pub(crate) fn log_tail(&self) -> String {
        let log = self.collector.stderr();
        let lines = Vec::from_iter(log.lines());
        lines[lines.len().saturating_sub(LOG_LINES)..].join("\n")
    }
}
