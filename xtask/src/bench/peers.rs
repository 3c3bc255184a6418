//! The profilers that the agent is measured beside, each limited to the benchmark's containers.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use pilotlight_rig::{Cgroup, Container, kernel, signal};
use rustix::process::Signal;
use tempfile::TempDir;
use xshell::Shell;

use super::meter::{Cost, Meter, watch};
use crate::install::{self, Need};

const PACKAGES: &[Need] = &[
    ("profile-bpfcc", &["bpfcc-tools"]),
    ("bpftrace", &["bpftrace"]),
    ("bpftool", &["bpftool", "linux-tools-generic"]),
    ("perf", &["linux-perf", "linux-tools-generic"]),
];

const START_TIMEOUT: Duration = Duration::from_secs(180);

/// bcc filters by a pinned map of cgroup IDs. The pin goes with this mount namespace. Only SIGINT
/// ends bcc, and a shell's background job would hand that on as ignored.
const BCC: &str = r#"set -e
mount -t bpf bpf /sys/fs/bpf
map=/sys/fs/bpf/cgroups
bpftool map create $map type hash key 8 value 8 entries 1024 name cgroupset
for id; do bpftool map update pinned $map key $id value $id; done
exec env --default-signal=INT profile-bpfcc --frequency 99 --folded --cgroupmap $map"#;

/// What is done as the user.
pub(super) fn prepare(sh: &Shell) -> Result<()> {
    install::packages(sh, &[PACKAGES, super::servers::PACKAGES])?;
    install::tool(sh, &install::GO)
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    /// An empty program on the same timer. Only its time in the kernel means anything.
    Floor,
    Bcc,
    PerfFramePointers,
    PerfDwarf,
}

#[derive(Debug)]
pub(super) struct Peer {
    kind: Kind,
    process: Child,
    pub(super) meter: Meter,
    directory: TempDir,
}

impl Peer {
    /// Starts a peer at 99 Hz, and waits until it samples.
    pub(super) fn start(kind: Kind, parent: &Cgroup, containers: &[Container<'_>]) -> Result<Self> {
        let (meter, directory) = (Meter::new()?, TempDir::with_prefix("pilotlight-peer-")?);
        let mut command = match kind {
            Kind::Floor => with(meter.cgroup.command("bpftrace"), &["-e", "profile:hz:99 {}"]),
            Kind::Bcc => bcc(&meter, containers)?,
            Kind::PerfFramePointers => perf_record(&meter, parent, "fp"),
            Kind::PerfDwarf => perf_record(&meter, parent, "dwarf"),
        };
        let process = spawn(&mut command, directory.path())?;
        let mut peer = Self { kind, process, meter, directory };

        let (deadline, data) = (Instant::now() + START_TIMEOUT, peer.file("perf.data"));
        let log = peer.file("log");
        watch(&mut [&mut peer.meter], |meters| {
            if peer.process.try_wait()?.is_some() || Instant::now() > deadline {
                bail!("{kind:?} did not start: {}", fs::read_to_string(&log)?);
            }
            Ok(meters[0].is_sampling() || data.metadata().is_ok_and(|file| file.len() > 0))
        })?;
        Ok(peer)
    }

    pub(super) fn interrupt(&self) -> Result<()> {
        signal(&self.process, Signal::INT)
    }

    /// Fails unless a peer that has been interrupted wrote a profile.
    pub(super) fn check_profile(&mut self) -> Result<()> {
        self.process.wait()?;
        let log = fs::read_to_string(self.file("log"))?;
        let sampled = match self.kind {
            Kind::Floor => true,
            Kind::Bcc => fs::read(self.file("output"))?.contains(&b';'),
            Kind::PerfFramePointers | Kind::PerfDwarf => log.contains(" samples)"),
        };
        ensure!(sampled, "{:?} took no samples: {log}", self.kind);
        Ok(())
    }

    /// Unwinds and names what `perf record` wrote, and returns the cost of that alone.
    pub(super) fn perf_script(&mut self) -> Result<Cost> {
        let mut command = with(self.meter.cgroup.command("perf"), &["script", "--no-inline"]);
        self.process = spawn(command.args(["--input", "perf.data"]), self.directory.path())?;
        watch(&mut [&mut self.meter], |_| Ok(self.process.try_wait()?.is_some()))?;
        let log = fs::read_to_string(self.file("log"))?;
        ensure!(self.process.wait()?.success(), "perf script failed: {log}");
        self.meter.lap()
    }

    fn file(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }
}

fn with(mut command: Command, arguments: &[&str]) -> Command {
    command.args(arguments);
    command
}

fn spawn(command: &mut Command, directory: &Path) -> Result<Child> {
    let [output, log] = ["output", "log"].map(|name| File::create(directory.join(name)));
    command.current_dir(directory).env_remove("DEBUGINFOD_URLS");
    Ok(command.stdin(Stdio::null()).stdout(output?).stderr(log?).spawn()?)
}

fn bcc(meter: &Meter, containers: &[Container<'_>]) -> Result<Command> {
    let mut command = with(meter.cgroup.command("unshare"), &["--mount", "sh", "-c", BCC, "sh"]);
    for container in containers {
        let id = container.cgroup().directory().metadata()?.ino();
        command.arg(id.to_ne_bytes().map(|byte| byte.to_string()).join(" "));
    }
    kernel::give_headers_to(&mut command)?;
    Ok(command)
}

fn perf_record(meter: &Meter, parent: &Cgroup, call_graph: &str) -> Command {
    let mut command = with(meter.cgroup.command("perf"), &["record", "--output", "perf.data"]);
    command.args(["--all-cpus", "--event", "cpu-clock", "--freq", "99", "--no-buildid-cache"]);
    command.args(["--call-graph", call_graph, "--cgroup"]).arg(parent.name());
    command
}
