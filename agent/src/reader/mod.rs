//! Reads executable files in a process apart.
//!
//! A container decides what is in its files, and can change them while they are read. In a reader
//! the worst that follows is a crash, a time-out or a failed allocation. The agent then starts
//! another, and one file goes without a table or names. Ending a reader also returns all its memory.

mod protocol;
mod server;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt as _;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use pilotlight_agent_ebpf::maps::FileId;
use rustix::process::{Pid, Resource, Rlimit};
use serde::de::DeserializeOwned;

use self::protocol::{Answer, Request};
pub(crate) use self::protocol::{Detail, Names, Position, Symbol};
pub use self::server::serve;
use crate::files::{CodeFile, Condition};
use crate::metrics::Metrics;
use crate::runtimes::Binary;
use crate::unwind::table::MAX_TABLE_BYTES;

/// How long one answer may take.
const TIMEOUT: Duration = Duration::from_secs(60);

/// The arguments that make the running program call [`serve`].
#[derive(Clone, Debug)]
pub struct Launcher(pub Vec<OsString>);

/// A reader process, started when it is first needed and again after it fails.
pub(crate) struct Reader {
    launcher: Launcher,
    memory_limit: Option<u64>,
    running: Option<Running>,
    metrics: Metrics,
}

struct Running {
    child: Child,
    socket: UnixStream,
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Reader {
    pub(crate) fn new(launcher: Launcher, memory_limit: Option<u64>, metrics: Metrics) -> Self {
        Self { launcher, memory_limit, running: None, metrics }
    }

    /// Builds a file's unwind table. `take` is given its size and the runtime in the file, and reads
    /// that many bytes.
    pub(crate) fn table<T>(
        &mut self,
        file: &CodeFile,
        take: impl FnOnce(usize, Option<Binary>, &mut dyn Read) -> io::Result<T>,
    ) -> io::Result<T> {
        self.ask(file, &Request::Table, &[], |(bytes, runtime): (usize, _), socket| {
            if bytes > MAX_TABLE_BYTES || !bytes.is_multiple_of(8) {
                return Err(io::Error::other("the reader sent a table of a wrong size"));
            }
            take(bytes, runtime, socket)
        })
    }

    /// Names `offsets` in a file, with the help of its `downloaded` debug file if there is one.
    pub(crate) fn names(
        &mut self,
        file: &CodeFile,
        downloaded: Option<&File>,
        detail: Detail,
        offsets: &[u32],
    ) -> io::Result<Names> {
        let root = file.root.as_deref().map(OwnedFd::as_fd);
        let request = Request::Names {
            file: file.id.0,
            path: file.path.clone().into(),
            has_root: root.is_some(),
            detail,
            offsets: offsets.to_vec(),
        };
        let more: Vec<_> = root.into_iter().chain(downloaded.map(File::as_fd)).collect();
        self.ask(file, &request, &more, |names: Names, _| Ok(names))
    }

    /// Frees what the reader holds of a file.
    pub(crate) fn forget(&mut self, file: FileId) {
        let sent = |it: &mut Running| protocol::send(&it.socket, &Request::Forget(file.0), &[]);
        self.running.take_if(|running| sent(running).is_err());
    }

    /// Ends the process if it holds more than `bytes` of its own memory.
    pub(crate) fn end_if_over(&mut self, bytes: u64) {
        let held = |running: &Running| {
            let pages = procfs::process::Process::new(running.child.id().cast_signed())?.statm()?;
            procfs::ProcResult::Ok((pages.resident - pages.shared) * procfs::page_size())
        };
        self.running.take_if(|running| held(running).is_ok_and(|held| held > bytes));
    }

    fn ask<A: DeserializeOwned, T>(
        &mut self,
        file: &CodeFile,
        request: &Request,
        more: &[BorrowedFd<'_>],
        take: impl FnOnce(A, &mut dyn Read) -> io::Result<T>,
    ) -> io::Result<T> {
        if file.condition() == Condition::Changed {
            return Err(io::Error::other("it has been overwritten"));
        }
        self.running.take_if(|running| !matches!(running.child.try_wait(), Ok(None)));
        let mut running = self.running.take().map_or_else(|| self.launch(), Ok)?;
        let fds = [&[file.file.as_fd()], more].concat();
        let answer =
            protocol::send(&running.socket, request, &fds).and_then(
                |()| match protocol::receive::<Answer<A>>(&running.socket)?.0 {
                    Ok(answer) => take(answer, &mut running.socket).map(Ok),
                    Err(refusal) => Ok(Err(io::Error::other(refusal))),
                },
            );
        let answer = answer.inspect_err(|_| _ = self.metrics.reader_failures.inc())?;
        self.running = Some(running);
        answer
    }

    fn launch(&self) -> io::Result<Running> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        socket.set_write_timeout(Some(TIMEOUT))?;
        let child = Command::new("/proc/self/exe")
            .arg0("pilotlight")
            .args(&self.launcher.0)
            .env_clear()
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Ctrl-C is for the agent, which needs its readers to finish the last interval.
            .process_group(0)
            .spawn()?;
        let running = Running { child, socket };
        if self.memory_limit.is_some() {
            let limit = Rlimit { current: self.memory_limit, maximum: self.memory_limit };
            rustix::process::prlimit(Some(Pid::from_child(&running.child)), Resource::Data, limit)?;
        }
        Ok(running)
    }
}
