//! The threads that stay in one wait, as in a deadlock. Each has its stack read once, and its time
//! is added to that stack for as long as it stays.

use std::ops::Range;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::stack_reader::StackReader;
use crate::kernel::Scheduler;
use crate::stack::{MAX_WAIT, Record};
use crate::sys::{Error, Mailbox, monotonic_nanos};

/// The address of a thread's task, and when it was found.
type Key = [u64; 2];

pub(super) struct StuckThreads {
    known: HashMap<Key, Record>,
    being_read: HashSet<Key>,
    /// It is started when it is first needed.
    reader: Option<StackReader>,
    mailbox: Mailbox<Box<Record>>,
    /// When the last search began.
    pub(super) searched_nanos: u64,
}

impl StuckThreads {
    /// Each new thread's record is posted to `mailbox`, with a copy of its stack.
    pub(super) fn new(mailbox: Mailbox<Box<Record>>) -> Self {
        let (known, being_read) = Default::default();
        Self { known, being_read, reader: None, mailbox, searched_nanos: 0 }
    }

    pub(super) fn is_reading(&self) -> bool {
        !self.being_read.is_empty()
    }

    /// Gives `add` the time of the known threads since the last search, and has the stacks of new
    /// ones read. `ages` are as for [`Scheduler::find_stuck`].
    pub(super) fn search(
        &mut self,
        scheduler: &mut Scheduler,
        ages: [Duration; 2],
        mut add: impl FnMut(&Record, Range<u64>),
    ) -> Result<(), Error> {
        self.searched_nanos = monotonic_nanos();
        let oldest = self.searched_nanos.saturating_sub(2 * MAX_WAIT.as_nanos() as u64);
        self.being_read.retain(|&[_, found_nanos]| found_nanos > oldest);
        let found = scheduler.find_stuck(ages)?;
        let (mut before, mut new) = (std::mem::take(&mut self.known), Vec::new());
        for (stuck, record) in found {
            let key = [stuck.task, stuck.found_nanos];
            if let Some(record) = record {
                self.being_read.insert(key);
                new.push(record);
            } else if let Some(record) = before.remove(&key) {
                add(&record, stuck.since_nanos..stuck.until_nanos);
                self.known.insert(key, record);
            }
        }
        if !new.is_empty() {
            let started = || StackReader::start(self.mailbox.clone());
            let reader = self.reader.take().map_or_else(started, Ok)?;
            self.reader.insert(reader).read(new);
        }
        Ok(())
    }

    /// Takes a record whose walk has ended, and gives its thread's time so far. If the thread has run
    /// meanwhile the stack may be false, and the kernel has dealt with the whole wait.
    pub(super) fn take(
        &mut self,
        mut record: Record,
        scheduler: Option<&mut Scheduler>,
    ) -> Option<(&Record, Range<u64>)> {
        let key = record.header.key;
        self.being_read.remove(&key.hash);
        let nanos = scheduler?.claim(&key)?;
        record.frames.shrink_to_fit();
        Some((self.known.entry(key.hash).insert_entry(record).into_mut(), nanos))
    }
}
