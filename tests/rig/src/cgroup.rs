//! Cgroups of a test's own: to count what runs in them, and to end it all afterwards.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::wait_until;

const MOUNTS: &str = "/sys/fs/cgroup";
/// Has a shell join the cgroup whose `cgroup.procs` is the next argument, and run the rest.
const JOIN: [&str; 2] = ["-c", r#"echo 0 >"$0" && exec "$@""#];

/// A cgroup v2 directory. One from [`Cgroup::create`] ends its processes and goes when dropped.
#[derive(Debug)]
pub struct Cgroup {
    /// Its path below the hierarchy's root, with no leading slash.
    name: PathBuf,
    owned: bool,
}

impl Cgroup {
    /// Makes a cgroup at the top of the hierarchy.
    pub fn create() -> Result<Self> {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        let name = format!("pilotlight-rig-{}-{number}", std::process::id());
        let cgroup = Self { name: name.into(), owned: true };
        fs::create_dir_all(cgroup.directory()).context("cannot make a cgroup (run as root)")?;
        Ok(cgroup)
    }

    /// Makes a cgroup below this one, which goes with it.
    pub fn child(&self, path: &str) -> Result<Self> {
        let child = self.below(path);
        fs::create_dir_all(child.directory())?;
        Ok(child)
    }

    /// Names a cgroup that is another's to make and remove.
    pub(crate) fn existing(name: PathBuf) -> Self {
        Self { name, owned: false }
    }

    /// Names a cgroup below this one, without making it.
    pub(crate) fn below(&self, path: &str) -> Self {
        Self::existing(self.name.join(path))
    }

    /// Its path below the hierarchy's root, with no leading slash.
    pub fn name(&self) -> &Path {
        &self.name
    }

    pub fn directory(&self) -> PathBuf {
        let hybrid = Path::new(MOUNTS).join("unified");
        if hybrid.exists() { hybrid } else { MOUNTS.into() }.join(&self.name)
    }

    /// A stand-in for `/sys/fs/cgroup` that shows only this cgroup. A hybrid host's is made in `links`.
    pub(crate) fn as_root(&self, links: &Path) -> Result<PathBuf> {
        if !Path::new(MOUNTS).join("unified").exists() {
            return Ok(self.directory());
        }
        if !links.exists() {
            fs::create_dir(links)?;
            for mount in ["unified", "memory", "cpu"] {
                let own = Path::new(MOUNTS).join(mount).join(&self.name);
                std::os::unix::fs::symlink(own, links.join(mount))?;
            }
        }
        Ok(links.into())
    }

    /// A command whose process starts in this cgroup.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args(JOIN).arg(self.directory().join("cgroup.procs")).arg(program);
        command
    }

    /// The same, with its memory counted and limited as by [`Self::limit_memory`].
    pub fn command_with_memory(&self, bytes: u64, program: impl AsRef<OsStr>) -> Result<Command> {
        let mut command = self.command("sh");
        command.args(JOIN).arg(self.limit_memory(bytes)?).arg(program);
        Ok(command)
    }

    /// The CPU time of all that has run in or below it.
    pub fn cpu_time(&self) -> Result<Duration> {
        Ok(Duration::from_micros(self.field("cpu.stat", "usage_usec")?))
    }

    /// Whether no process is in or below it.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.field("cgroup.events", "populated")? == 0)
    }

    /// The processes directly in it.
    pub fn pids(&self) -> Result<Vec<u32>> {
        self.read("cgroup.procs")?.lines().map(|pid| Ok(pid.parse()?)).collect()
    }

    /// Sets its CPU quota, under v1's controller on a hybrid host.
    pub fn limit_cores(&self, cores: f64) -> Result<()> {
        const PERIOD_MICROS: f64 = 100_000.0;
        let v1 = Path::new(MOUNTS).join("cpu").join(&self.name).join("cpu.cfs_quota_us");
        let file = if v1.exists() { v1 } else { self.directory().join("cpu.max") };
        Ok(fs::write(file, format!("{:.0}", cores * PERIOD_MICROS))?)
    }

    /// Limits how fast it writes to the disk that holds `path`.
    pub fn limit_writes(&self, path: &Path, bytes_per_second: u64) -> Result<()> {
        let id = rustix::fs::stat(path)?.st_dev;
        let (major, minor) = (rustix::fs::major(id), rustix::fs::minor(id));
        let device = PathBuf::from(format!("/sys/dev/block/{major}:{minor}"));
        let whole = if device.join("partition").exists() { "../dev" } else { "dev" };
        let disk = fs::read_to_string(device.join(whole))
            .with_context(|| format!("{path:?} is not on a block device"))?;
        let v1 = Path::new(MOUNTS).join("blkio");
        let (file, key) = match v1.exists() {
            true => (v1.join(&self.name).join("blkio.throttle.write_bps_device"), ""),
            false => (self.directory().join("io.max"), "wbps="),
        };
        Ok(fs::write(file, format!("{} {key}{bytes_per_second}", disk.trim()))?)
    }

    /// For how long its CPU quota has held it back.
    pub fn throttled_time(&self) -> Result<Duration> {
        let v1 = Path::new(MOUNTS).join("cpu").join(&self.name).join("cpu.stat");
        Ok(match v1.exists() {
            true => Duration::from_nanos(self.field(v1, "throttled_time")?),
            false => Duration::from_micros(self.field("cpu.stat", "throttled_usec")?),
        })
    }

    /// Limits its memory, and allows no swap. Gives the file to which a process writes its ID to come
    /// under that limit, which on a hybrid host is that of v1's controller.
    pub fn limit_memory(&self, bytes: u64) -> Result<PathBuf> {
        let v1 = Path::new(MOUNTS).join("memory");
        let (directory, limit, swap) = match v1.exists() {
            true => (v1.join(&self.name), "memory.limit_in_bytes", "memory.swappiness"),
            false => (self.directory(), "memory.max", "memory.swap.max"),
        };
        fs::create_dir_all(&directory)?;
        fs::write(directory.join(limit), bytes.to_string()).context("cannot limit memory")?;
        if directory.join(swap).exists() {
            fs::write(directory.join(swap), "0")?;
        }
        Ok(directory.join("cgroup.procs"))
    }

    /// The memory that `kubectl top` would show, of the processes that have come under [`Self::limit_memory`].
    pub fn working_set_bytes(&self) -> Result<u64> {
        let v1 = Path::new(MOUNTS).join("memory");
        let (directory, usage) = match v1.exists() {
            true => (v1.join(&self.name), "memory.usage_in_bytes"),
            false => (self.directory(), "memory.current"),
        };
        let used: u64 = self.read(directory.join(usage))?.trim().parse()?;
        Ok(used.saturating_sub(self.field(directory.join("memory.stat"), "inactive_file")?))
    }

    /// Stops or resumes every process in or below it.
    pub fn freeze(&self, frozen: bool) -> Result<()> {
        Ok(fs::write(self.directory().join("cgroup.freeze"), if frozen { "1" } else { "0" })?)
    }

    /// Kills every process in or below it, and waits until they have gone.
    pub fn kill(&self) -> Result<()> {
        fs::write(self.directory().join("cgroup.kill"), "1")?;
        wait_until("a cgroup to empty", || self.is_empty())
    }

    /// `file` is in its directory, unless it is an absolute path.
    fn read(&self, file: impl AsRef<Path>) -> Result<String> {
        let path = self.directory().join(file);
        fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
    }

    fn field(&self, file: impl AsRef<Path>, name: &str) -> Result<u64> {
        let text = self.read(file)?;
        let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        Ok(value.with_context(|| format!("a cgroup's statistics have no {name}"))?.parse()?)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        if !self.owned {
            return;
        }
        if self.directory().exists()
            && let Err(error) = self.kill()
        {
            eprintln!("cannot empty the cgroup {}: {error:#}", self.name.display());
        }
        remove(&self.directory());
        // On a hybrid host, runc makes the same path under each v1 controller.
        for mount in fs::read_dir(MOUNTS).into_iter().flatten().flatten() {
            remove(&mount.path().join(&self.name));
        }
    }
}

/// A cgroup's files cannot be deleted, and go with their directory.
fn remove(directory: &Path) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            remove(&entry.path());
        }
    }
    _ = fs::remove_dir(directory);
}
