//! How other threads reach the sampler's, which sleeps in `poll`.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, PoisonError};

use pilotlight_agent_ebpf::maps::FileId;
use rustix::event::EventfdFlags;

use super::kernel::MAX_TARGETS;
use super::streams::Opening;
use super::{Error, Record, spawn};
use crate::files::Inspected;
use crate::runtimes::Job;
use crate::target::Targets;
use crate::unwind::Table;

/// The sampler empties the mailbox each time that it is woken, so a sender hardly ever waits.
const CAPACITY: usize = 1024;
/// The threads for each kind of job that a container can stall.
const WORKERS: usize = 4;

pub(crate) enum Event {
    Targets(Targets),
    Inspected(Inspected),
    Built(FileId, Option<Table>),
    /// The file was closed before its table was built.
    Unbuilt(FileId),
    /// What was read of a process that has a runtime.
    Read(Box<Job>),
    Open(Opening),
    Close(u32),
    /// A thread that was found asleep, now with a copy of its stack.
    Sleeper(Box<Record>),
    Stop,
}

#[derive(Clone, Debug)]
pub(crate) struct Mailbox {
    sender: SyncSender<Event>,
    bell: Arc<OwnedFd>,
}

pub(super) struct Inbox {
    receiver: Receiver<Event>,
    bell: Arc<OwnedFd>,
}

pub(super) fn open() -> Result<(Mailbox, Inbox), Error> {
    let bell = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
    let bell = Arc::new(bell.map_err(Error::system("create an eventfd"))?);
    let (sender, receiver) = mpsc::sync_channel(CAPACITY);
    Ok((Mailbox { sender, bell: Arc::clone(&bell) }, Inbox { receiver, bell }))
}

impl Mailbox {
    /// Does nothing once the sampler has ended.
    pub(crate) fn post(&self, event: Event) {
        if self.sender.send(event).is_ok() {
            let _ = rustix::io::write(&self.bell, &1_u64.to_ne_bytes());
        }
    }

    /// Starts threads that post what `work` makes of each job. Their queue has room for one job of
    /// every cgroup.
    pub(crate) fn start_workers<J: Send + 'static>(
        &self,
        name: &str,
        work: impl Fn(J) -> Option<Event> + Send + Sync + 'static,
    ) -> Result<SyncSender<J>, Error> {
        let (sender, queue) = mpsc::sync_channel::<J>(2 * MAX_TARGETS as usize);
        let (queue, work) = (Arc::new(Mutex::new(queue)), Arc::new(work));
        for _ in 0..WORKERS {
            let (queue, work, mailbox) = (Arc::clone(&queue), Arc::clone(&work), self.clone());
            let next = move || queue.lock().unwrap_or_else(PoisonError::into_inner).recv().ok();
            spawn(name, move || {
                while let Some(job) = next() {
                    work(job).into_iter().for_each(|event| mailbox.post(event));
                }
            })?;
        }
        Ok(sender)
    }
}

impl Inbox {
    pub(super) fn take(&self) -> Vec<Event> {
        let _ = rustix::io::read(&self.bell, &mut [0; 8]);
        self.receiver.try_iter().collect()
    }
}

impl AsFd for Inbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}
