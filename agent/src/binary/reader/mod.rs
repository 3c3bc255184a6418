//! Reads executable files in a process apart.
//!
//! A container decides what is in its files, and can change them while they are read. In a reader
//! the worst that follows is a crash, a time-out or a failed allocation. The agent then starts
//! another, and one file goes without a table or names. Ending a reader also returns all its memory.

mod memory;
pub(crate) mod protocol;
mod uploads;

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd as _, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt as _;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use pilotlight_agent_ebpf::maps::FileId;
pub(crate) use pilotlight_profile::debug_files::Symbol;
use rustix::process::{Pid, Resource, Rlimit};
use serde::de::DeserializeOwned;

use self::protocol::{Answer, Request};
pub(crate) use self::protocol::{Detail, Names, Position};
pub use self::uploads::debug_file_reader;
use super::allocator::Allocator;
use super::elf::go_build::GoBuild;
use super::files::{Borrower, CodeFile, Loan, OpenFile};
use super::table::MAX_TABLE_BYTES;
use crate::metrics::Metrics;

/// How long one answer may take.
const TIMEOUT: Duration = Duration::from_secs(60);
/// How many times a request is made, if its readers are killed for holding an ended container's file.
const MAX_TRIES: usize = 8;
/// How long a reader's limit on memory stands before it is worked out again.
const LIMIT_AGE: Duration = Duration::from_secs(1);
/// The arguments that make the running program call [`serve_reader`](crate::serve_reader).
const ARGUMENTS: [&str; 2] = ["internal", "read"];

/// A reader process, started when it is first needed and again after it fails.
pub(crate) struct Reader {
    memory_limit: Option<u64>,
    running: Option<Running>,
    metrics: Metrics,
}

struct Running {
    child: Child,
    socket: UnixStream,
    borrower: Arc<Borrower>,
    /// The files that it keeps open, for further names.
    loans: HashMap<FileId, Arc<Loan>>,
    limited_at: Option<Instant>,
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Running {
    /// Lets it allocate up to `most`, and no more than the agent's cgroup has room for.
    fn limit_memory(&mut self, most: Option<u64>) -> io::Result<()> {
        if self.limited_at.is_some_and(|at| at.elapsed() < LIMIT_AGE) {
            return Ok(());
        }
        self.limited_at = Some(Instant::now());
        let allocated = self.pages().map_or(0, |pages| pages.data * procfs::page_size());
        let affordable = memory::allowance().map(|more| allocated + more);
        if let Some(bytes) = most.into_iter().chain(affordable).min() {
            let maximum = most.or(rustix::process::getrlimit(Resource::Data).maximum);
            let limit = Rlimit { current: Some(bytes.min(maximum.unwrap_or(bytes))), maximum };
            rustix::process::prlimit(Some(Pid::from_child(&self.child)), Resource::Data, limit)?;
        }
        Ok(())
    }

    fn pages(&self) -> procfs::ProcResult<procfs::process::StatM> {
        procfs::process::Process::new(self.child.id().cast_signed())?.statm()
    }
}

/// Whether a request failed only because no container has the file open any more.
pub(crate) fn was_closed(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::StaleNetworkFileHandle
}

impl Reader {
    pub(crate) fn new(memory_limit: Option<u64>, metrics: Metrics) -> Self {
        Self { memory_limit, running: None, metrics }
    }

    /// Builds a file's unwind table. `take` is given its size and what else was found in the file,
    /// and reads that many bytes.
    pub(crate) fn table<R: DeserializeOwned, T>(
        &mut self,
        file: &CodeFile,
        mut take: impl FnMut(usize, R, &mut dyn Read) -> io::Result<T>,
    ) -> io::Result<T> {
        let request = |_: &OpenFile, _| Request::Table;
        self.ask(file, request, None, |(bytes, found): (usize, _), socket| {
            if bytes > MAX_TABLE_BYTES || !bytes.is_multiple_of(8) {
                return Err(io::Error::other("the reader sent a table of a wrong size"));
            }
            take(bytes, found, socket)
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
        let request = |open: &OpenFile, has_root| Request::Names {
            file: file.id.0,
            path: open.path.clone().into(),
            has_root,
            detail,
            offsets: offsets.to_vec(),
        };
        self.ask(file, request, downloaded, |names: Names, _| Ok(names))
    }

    /// Finds where a file allocates and frees memory. The reader keeps nothing of the file.
    pub(crate) fn allocator(&mut self, file: &File) -> io::Result<Allocator> {
        self.ask_once(&Request::Allocator, file)?.map_err(io::Error::other)
    }

    /// The commit that a Go program was built from. The reader keeps nothing of the file.
    pub(crate) fn go_build(&mut self, file: &File) -> io::Result<Option<GoBuild>> {
        self.ask_once(&Request::GoBuild, file)?.map_err(io::Error::other)
    }

    /// Frees what the reader holds of a file.
    pub(crate) fn forget(&mut self, file: FileId) {
        self.running.take_if(|running| {
            running.loans.remove(&file).is_some()
                && protocol::send(&running.socket, &Request::Forget(file.0), &[]).is_err()
        });
    }

    /// Frees what the reader holds of a file, if it has it from `open` and not from another
    /// container.
    pub(crate) fn give_back(&mut self, open: &OpenFile) {
        if self.lent(open.code.id).is_some_and(|lent| lent.id == open.id) {
            self.forget(open.code.id);
        }
    }

    /// Ends the process if it holds more than `bytes` of its own memory.
    pub(crate) fn end_if_over(&mut self, bytes: u64) {
        let held =
            |pages: procfs::process::StatM| (pages.resident - pages.shared) * procfs::page_size();
        self.running.take_if(|running| running.pages().is_ok_and(|pages| held(pages) > bytes));
    }

    fn lent(&self, file: FileId) -> Option<Arc<OpenFile>> {
        Some(Arc::clone(&self.running.as_ref()?.loans.get(&file)?.file))
    }

    /// Sends a request with a copy of `file`. `request` is given the copy, and whether it has a root.
    fn ask<A: DeserializeOwned, T>(
        &mut self,
        file: &CodeFile,
        request: impl Fn(&OpenFile, bool) -> Request,
        downloaded: Option<&File>,
        mut take: impl FnMut(A, &mut dyn Read) -> io::Result<T>,
    ) -> io::Result<T> {
        for _ in 0..MAX_TRIES {
            self.running.take_if(|running| {
                running.borrower.was_killed() || !matches!(running.child.try_wait(), Ok(None))
            });
            let lent = self.lent(file.id);
            let open = file.readable(lent.clone());
            if lent.map(|lent| lent.id) != open.as_ref().map(|open| open.id) {
                self.forget(file.id);
            }
            let open = match open {
                Some(open) => open,
                None if file.is_open() => return Err(io::Error::other("it has been overwritten")),
                None => break,
            };
            let mut running = self.running.take().map_or_else(Self::launch, Ok)?;
            running.limit_memory(self.memory_limit)?;
            let Some((loan, descriptors)) = open.lend(&running.borrower) else { continue };
            let root =
                descriptors.root.as_deref().filter(|_| file.has_debug_file).map(OwnedFd::as_fd);
            let request = request(&open, root.is_some());
            let fds = [Some(descriptors.file.as_fd()), root, downloaded.map(File::as_fd)];
            let fds: Vec<_> = fds.into_iter().flatten().collect();
            let sent = protocol::send(&running.socket, &request, &fds);
            drop(descriptors);
            let answer =
                sent.and_then(|()| match protocol::receive::<Answer<A>>(&running.socket)?.0 {
                    Ok(answer) => take(answer, &mut running.socket).map(Ok),
                    Err(refusal) => Ok(Err(io::Error::other(refusal))),
                });
            if answer.is_err() && running.borrower.was_killed() {
                continue;
            }
            let answer = answer.inspect_err(|_| _ = self.metrics.reader_failures.inc())?;
            if matches!(request, Request::Names { .. }) {
                running.loans.insert(file.id, loan);
            }
            self.running = Some(running);
            return answer;
        }
        Err(io::ErrorKind::StaleNetworkFileHandle.into())
    }

    /// Sends a request with a file that no container has lent.
    fn ask_once<A: DeserializeOwned>(
        &mut self,
        request: &Request,
        file: &File,
    ) -> io::Result<Answer<A>> {
        self.running.take_if(|running| !matches!(running.child.try_wait(), Ok(None)));
        let mut running = self.running.take().map_or_else(Self::launch, Ok)?;
        running.limit_memory(self.memory_limit)?;
        protocol::send(&running.socket, request, &[file.as_fd()])?;
        let (answer, _) = protocol::receive(&running.socket)?;
        self.running = Some(running);
        Ok(answer)
    }

    fn launch() -> io::Result<Running> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        socket.set_write_timeout(Some(TIMEOUT))?;
        let mut child = Command::new("/proc/self/exe")
            .arg0("pilotlight")
            .args(ARGUMENTS)
            .env_clear()
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Ctrl-C is for the agent, which needs its readers to finish the last interval.
            .process_group(0)
            .spawn()?;
        let borrower = Borrower::new(Pid::from_child(&child)).inspect_err(|_| {
            let _ = child.kill();
            let _ = child.wait();
        });
        let borrower = Arc::new(borrower?);
        Ok(Running { child, socket, borrower, loans: HashMap::default(), limited_at: None })
    }
}
