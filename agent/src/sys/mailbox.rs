//! A channel to a thread that sleeps in `poll`.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};

use rustix::event::EventfdFlags;

use super::Error;

/// The receiver takes all messages each time that it is woken, so a sender hardly ever waits.
const CAPACITY: usize = 1024;

/// The sending end. Its function takes a message, and whether to wake the receiver.
pub(crate) struct Mailbox<T>(Arc<dyn Fn(T, bool) + Send + Sync>);

/// The receiving end. Its descriptor is readable while a message waits.
pub(crate) struct Inbox<T> {
    receiver: Receiver<T>,
    eventfd: Arc<OwnedFd>,
}

impl<T: Send + 'static> Mailbox<T> {
    pub(crate) fn open() -> Result<(Self, Inbox<T>), Error> {
        let eventfd = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let eventfd = Arc::new(eventfd.map_err(Error::system("create an eventfd"))?);
        let (sender, receiver) = mpsc::sync_channel(CAPACITY);
        let inbox = Inbox { receiver, eventfd: Arc::clone(&eventfd) };
        let post = move |message, wakes| {
            if sender.send(message).is_ok() && wakes {
                let _ = rustix::io::write(&eventfd, &1_u64.to_ne_bytes());
            }
        };
        Ok((Self(Arc::new(post)), inbox))
    }

    /// Does nothing once the receiver has ended.
    pub(crate) fn post(&self, message: T) {
        self.0(message, true);
    }

    /// Leaves a message for when the receiver next wakes.
    pub(crate) fn post_quietly(&self, message: T) {
        self.0(message, false);
    }

    /// A mailbox for one kind of message, so that its senders need not know the others.
    pub(crate) fn of_kind<U: 'static>(&self, wrap: fn(U) -> T) -> Mailbox<U> {
        let all = self.clone();
        Mailbox(Arc::new(move |message, wakes| all.0(wrap(message), wakes)))
    }
}

impl<T> Clone for Mailbox<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> Inbox<T> {
    pub(crate) fn take(&self) -> Vec<T> {
        let _ = rustix::io::read(&self.eventfd, &mut [0; 8]);
        self.receiver.try_iter().collect()
    }
}

impl<T> AsFd for Inbox<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.eventfd.as_fd()
    }
}
