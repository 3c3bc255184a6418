//! Asks containers' programs which commit they were built from, as Go's can tell.
//!
//! A container often begins with a script or a launcher. So its program is taken to be the process
//! that has used the most CPU time, and it is looked at a few times in its first minute.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::Instant;

use super::sources::Task;
use crate::binary::elf::go_build::GoBuild;
use crate::binary::reader::Reader;
use crate::metrics::Metrics;
use crate::sys::spawn;
use crate::target::processes_in;

/// The time before each look, from the one before.
const PAUSES: [Duration; 3] =
    [Duration::from_millis(500), Duration::from_secs(5), Duration::from_secs(55)];
/// Of a container's processes, only so many are compared.
const MAX_PROCESSES: usize = 64;
const READER_BYTES: u64 = 64 << 20;
const MAX_UNREAD_ANSWERS: usize = 64;

/// A container, and what its program says now.
pub(super) type Answer = (Task, Option<GoBuild>);

/// When a container's program is next looked at.
#[derive(Debug)]
pub(super) struct Schedule {
    pub(super) due: Option<Instant>,
    looks: usize,
}

impl Schedule {
    pub(super) fn new() -> Self {
        Self { due: Some(Instant::now() + PAUSES[0]), looks: 0 }
    }

    /// Whether a look is due. If so, the next is planned.
    pub(super) fn take(&mut self, now: Instant) -> bool {
        let is_due = self.due.is_some_and(|due| due <= now);
        if is_due {
            self.looks += 1;
            self.due = PAUSES.get(self.looks).map(|&pause| now + pause);
        }
        is_due
    }
}

/// Looks on threads of its own, since a container's file system can stall one.
pub(super) struct GoBuilds {
    sender: mpsc::Sender<Answer>,
    pub(super) answers: mpsc::Receiver<Answer>,
}

impl GoBuilds {
    pub(super) fn new() -> Self {
        let (sender, answers) = mpsc::channel(MAX_UNREAD_ANSWERS);
        Self { sender, answers }
    }

    /// Each container comes with its cgroup's directory. One that cannot be read gets no answer.
    pub(super) fn ask(&self, containers: Vec<(Task, PathBuf)>) {
        if containers.is_empty() {
            return;
        }
        let sender = self.sender.clone();
        let look = move || {
            let mut reader = Reader::new(Some(READER_BYTES), Metrics::default());
            for (task, cgroup) in containers {
                if let Some(Ok(build)) = busiest_program(&cgroup).map(|file| reader.go_build(&file))
                {
                    _ = sender.blocking_send((task, build));
                }
            }
        };
        _ = spawn("go-builds", look).inspect_err(|error| tracing::warn!("{error}"));
    }
}

/// The commit that a program was built from, if it is Go's and says so.
pub fn go_revision(program: &File) -> Option<String> {
    let mut reader = Reader::new(Some(READER_BYTES), Metrics::default());
    Some(reader.go_build(program).ok()??.revision)
}

fn busiest_program(cgroup: &Path) -> Option<File> {
    let with_time = |pid: u32| {
        let stat = procfs::process::Process::new(pid.try_into().ok()?).ok()?.stat().ok()?;
        Some((stat.utime.saturating_add(stat.stime), pid))
    };
    let (_, pid) = processes_in(cgroup).ok()?.take(MAX_PROCESSES).filter_map(with_time).max()?;
    File::open(format!("/proc/{pid}/exe")).ok()
}
