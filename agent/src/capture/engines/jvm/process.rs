//! Finds a container's JVM, and learns from `/proc` what may be done to it.

use std::fs::File;
use std::io::{self, BufRead as _, BufReader, Read as _};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{Dir, Gid, Mode, OFlags, Uid};
use rustix::process::{Signal, getegid, geteuid};
use rustix::thread::{self, CapabilitySet};

use super::{Error, scratch};
use crate::target::processes_in;

const MAX_PROCESSES: usize = 1024;
const MAX_MAPS_BYTES: u64 = 64 << 20;
const MAX_FILE_BYTES: u64 = 2 << 20;
/// The JVM's own threads start first.
const MAX_THREADS: usize = 4096;

/// The libraries of a process that matter here.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Libraries {
    hotspot: bool,
    openj9: bool,
    pub(super) musl: bool,
    /// Our async-profiler, and whether its file is still there.
    pub(super) ours: Option<bool>,
    /// The path of any other async-profiler.
    pub(super) foreign: Option<String>,
}

impl Libraries {
    fn note(&mut self, mapping: &str, our_path: &str) {
        let Some(path) = mapping.find('/').map(|start| mapping[start..].trim_end()) else { return };
        let (path, linked) =
            path.strip_suffix(" (deleted)").map_or((path, true), |path| (path, false));
        let name = path.rsplit('/').next().unwrap_or_default().to_ascii_lowercase();
        self.hotspot |= name == "libjvm.so";
        self.openj9 |= name.starts_with("libj9vm");
        self.musl |= name.starts_with("ld-musl-");
        // The last is Datadog's fork.
        let profilers = ["asyncprofiler", "async-profiler", "libjavaprofiler"];
        if path.ends_with(our_path) {
            self.ours = Some(linked);
        } else if profilers.iter().any(|part| name.contains(part)) && !name.ends_with(".jar") {
            self.foreign = Some(path.into());
        }
    }
}

#[derive(Debug)]
pub(super) struct Jvm {
    /// `/proc/PID`, which stays with this process even if its ID is used again.
    proc: OwnedFd,
    pub(super) root: OwnedFd,
    pub(super) pid: u32,
    /// Its ID in its own PID namespace, by which it names its files.
    pub(super) inner_pid: u32,
    pub(super) name: String,
    pub(super) libraries: Libraries,
    /// How many more JVMs the container has.
    pub(super) others: usize,
    pub(super) anonymous_bytes: u64,
    uid: u32,
    gid: u32,
    groups: Vec<u32>,
    handles_quit: bool,
    cpu_ticks: u64,
}

impl Jvm {
    /// Of the JVMs in a cgroup, the one that has used the most CPU.
    pub(super) fn find(cgroup: &Path) -> Result<Self, Error> {
        let members = || processes_in(cgroup).map_err(|_| Error::Gone);
        let pids: Vec<u32> = members()?.take(MAX_PROCESSES).collect();
        let mut count = 0;
        let jvms = pids.into_iter().filter_map(Self::open).inspect(|_| count += 1);
        let jvm = jvms.max_by_key(|jvm| jvm.cpu_ticks).ok_or(Error::NoJvm)?;
        // Its ID may have passed to a stranger before it was opened.
        if !members()?.take(MAX_PROCESSES).any(|pid| pid == jvm.pid) || !jvm.is_alive() {
            return Err(Error::Gone);
        }
        Ok(Self { others: count - 1, ..jvm })
    }

    fn open(pid: u32) -> Option<Self> {
        let directory = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let proc = rustix::fs::open(format!("/proc/{pid}"), directory, Mode::empty()).ok()?;
        let status = text_of(&proc, "status");
        let field = |name: &str| {
            status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(":\t"))
        };
        let numbers = |name| {
            field(name).unwrap_or_default().split_whitespace().filter_map(|word| word.parse().ok())
        };
        let inner_pid = numbers("NSpid").next_back()?;

        let mut libraries = Libraries::default();
        let our_path = scratch::library_suffix(inner_pid);
        let maps = BufReader::new(file_of(&proc, "maps").ok()?.take(MAX_MAPS_BYTES));
        for mapping in maps.split(b'\n') {
            libraries.note(&String::from_utf8_lossy(&mapping.ok()?), &our_path);
        }
        if !libraries.hotspot || libraries.openj9 {
            return None;
        }
        let stat = text_of(&proc, "stat");
        let user_and_system = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2);
        let caught = u64::from_str_radix(field("SigCgt")?, 16).ok()?;
        Some(Self {
            root: rustix::fs::openat(&proc, "root", directory | OFlags::PATH, Mode::empty())
                .ok()?,
            proc,
            pid,
            inner_pid,
            name: field("Name")?.into(),
            libraries,
            others: 0,
            anonymous_bytes: u64::from(numbers("RssAnon").next()?) << 10,
            uid: numbers("Uid").nth(1)?,
            gid: numbers("Gid").nth(1)?,
            groups: numbers("Groups").collect(),
            handles_quit: caught & (1 << (Signal::QUIT.as_raw() - 1)) != 0,
            cpu_ticks: user_and_system.filter_map(|ticks| ticks.parse::<u64>().ok()).sum(),
        })
    }

    pub(super) fn is_alive(&self) -> bool {
        let stat = text_of(&self.proc, "stat");
        stat.rsplit_once(") ").is_some_and(|(_, rest)| !rest.starts_with(['Z', 'X']))
    }

    /// Whether it has a thread of that name, which the kernel cuts at 15 bytes.
    pub(super) fn has_thread(&self, name: &str) -> bool {
        let Ok(Ok(tasks)) = file_of(&self.proc, "task").map(Dir::new) else { return false };
        tasks.map_while(Result::ok).take(MAX_THREADS).any(|task| {
            let path = format!("task/{}/comm", task.file_name().to_string_lossy());
            text_of(&self.proc, &path).trim_end() == name[..name.len().min(15)].trim_end()
        })
    }

    /// Proof that SIGQUIT will make it listen. That signal kills a JVM that is starting, and one
    /// that refuses to be attached to would print all of its threads.
    pub(super) fn readiness(&self) -> Result<Ready<'_>, Error> {
        let options = ["environ", "cmdline"].map(|file| text_of(&self.proc, file)).concat();
        let last = |sign| options.rfind(&format!("-XX:{sign}DisableAttachMechanism"));
        if last('+') > last('-') {
            return Err(Error::AttachDisabled);
        }
        let ready = self.handles_quit && self.has_thread("Signal Dispatcher");
        if ready { Ok(Ready(self)) } else { Err(Error::NotReady) }
    }

    /// Makes this thread, for good, the JVM's user with no capability. The JVM lets only that user
    /// attach, and nothing in the container can then get more from the agent than it has itself.
    /// The real and saved IDs stay, so that user cannot signal or trace the agent.
    pub(super) fn become_its_user(&self) -> Result<(), Error> {
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        if (uid, gid) != (geteuid(), getegid()) {
            let groups: Vec<_> = self.groups.iter().copied().map(Gid::from_raw).collect();
            thread::set_thread_groups(&groups)
                .and_then(|()| thread::set_thread_res_gid(None, gid, None))
                .and_then(|()| thread::set_thread_res_uid(None, uid, None))
                .map_err(|_| Error::Identity(self.uid))?;
        }
        let none = CapabilitySet::empty();
        let sets = thread::CapabilitySets { effective: none, permitted: none, inheritable: none };
        thread::set_capabilities(None, sets).map_err(Error::io("give up capabilities"))
    }
}

#[derive(Debug)]
pub(super) struct Ready<'a>(&'a Jvm);

impl Ready<'_> {
    pub(super) fn signal(self) -> Result<(), Error> {
        rustix::process::pidfd_send_signal(&self.0.proc, Signal::QUIT)
            .map_err(Error::io("signal the JVM"))
    }
}

fn file_of(proc: &OwnedFd, name: &str) -> io::Result<File> {
    Ok(rustix::fs::openat(proc, name, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?.into())
}

/// The text of a file in a process's `/proc` directory, which is empty if the process has gone.
fn text_of(proc: &OwnedFd, name: &str) -> String {
    let mut bytes = Vec::new();
    _ = file_of(proc, name).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn libraries(paths: &[&str]) -> Libraries {
        let mut libraries = Libraries::default();
        for path in paths {
            let mapping = format!("7f00-7f01 r-xp 00000000 fe:00 12     {path}");
            libraries.note(&mapping, &scratch::library_suffix(7));
        }
        libraries
    }

    /// Our copy is known by its path, deleted or not, and any other by its name.
    #[test]
    fn copies_of_async_profiler_are_told_apart() {
        let ours = libraries(&["/tmp/.pilotlight-7/libasyncProfiler.so (deleted)", "[heap]"]);
        assert_eq!(ours, Libraries { ours: Some(false), ..Libraries::default() });
        assert_eq!(libraries(&["/app/async-profiler-3.0.jar"]), Libraries::default());
        for path in ["/opt/a b/libasyncProfiler.so", "/tmp/libasyncProfiler-linux-x64-1f3a.so"] {
            assert_eq!(libraries(&[path]).foreign.as_deref(), Some(path));
        }
    }
}
