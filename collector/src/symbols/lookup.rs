//! Asks the reader for the names of addresses, and keeps its answers within a budget.
//!
//! All is keyed by a file's object, which never changes. So a file that replaces another, on any
//! collector, needs nothing to be forgotten.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use pilotlight_profile::debug_files::{CodeAddress, DebugFileReader, MAX_FILE_BYTES, Symbol};
use tokio::runtime::Handle;

use super::Symbols;
use crate::mutex::Mutex;
use crate::store::{DebugFileRow, ObjectId, ReadError};

/// About what a hash table and the allocator add to each item.
const OVERHEAD_BYTES: usize = 64;
/// Open files may be copies from a bucket, which take room on disk.
const MAX_OPEN_BYTES: u64 = 2 * MAX_FILE_BYTES;
const MAX_OPEN_FILES: usize = 64;
/// After this long without work, the reader is ended and its files are closed.
const IDLE_TIME: Duration = Duration::from_secs(120);
/// How long a file that has failed a reader is left alone, or is read without its DWARF.
const FAILURE_PAUSE: Duration = Duration::from_secs(300);

/// A function and each call that is inlined in it. It is empty where there is no name.
pub(super) type Names = Arc<[Symbol]>;

/// The names of some addresses, in their order.
pub(super) struct Found {
    pub(super) names: Vec<Names>,
    /// Whether the file has DWARF that could not be read.
    pub(super) lacks_lines: bool,
}

/// The cache of names and the reader process, which all queries' threads share. A query that finds
/// all of its names in `known` does not wait for the reader.
#[derive(Debug)]
pub(super) struct Lookup {
    budget_bytes: usize,
    known: Mutex<Known>,
    reading: std::sync::Mutex<Reading>,
}

#[derive(Debug, Default)]
struct Known {
    names: foldhash::HashMap<(ObjectId, CodeAddress), Names>,
    bytes: usize,
    /// The files that queries have wanted since this was last emptied.
    used: HashSet<ObjectId>,
    /// Those whose objects were last found missing or corrupt.
    lost: HashSet<ObjectId>,
}

#[derive(Debug, Default)]
struct Reading {
    reader: Option<(Box<dyn DebugFileReader>, Instant)>,
    /// With their sizes. The one that was used last is at the back.
    open: VecDeque<(ObjectId, u64, File)>,
    failures: HashMap<ObjectId, (Failure, Instant)>,
}

#[derive(Clone, Debug)]
enum Failure {
    OfDwarf,
    OfAll(String),
}

impl Lookup {
    pub(super) fn new(budget_bytes: usize) -> Self {
        Self { budget_bytes, known: Mutex::default(), reading: Default::default() }
    }

    /// Ends a reader that is idle, and gives the files that have been used since the last call.
    pub(super) fn tidy(&self) -> Vec<ObjectId> {
        if let Ok(mut reading) = self.reading.try_lock() {
            reading.failures.retain(|_, (_, since)| since.elapsed() < FAILURE_PAUSE);
            if reading.reader.take_if(|(_, used)| used.elapsed() > IDLE_TIME).is_some() {
                reading.open.clear();
            }
        }
        self.known.lock().used.drain().collect()
    }

    pub(super) fn is_lost(&self, object: ObjectId) -> bool {
        self.known.lock().lost.contains(&object)
    }

    fn remember(&self, object: ObjectId, addresses: &[CodeAddress], names: &[Names]) {
        let mut known = self.known.lock();
        for (&address, names) in addresses.iter().zip(names) {
            // What is still wanted is looked up again, which costs less than keeping an order.
            if known.bytes > self.budget_bytes {
                known.names = Default::default();
                known.bytes = 0;
            }
            known.bytes += memory_bytes(names);
            known.names.insert((object, address), names.clone());
        }
    }
}

pub(super) fn memory_bytes(names: &Names) -> usize {
    let of_symbol =
        |symbol: &Symbol| symbol.function.len() + symbol.file.len() + 2 * OVERHEAD_BYTES;
    OVERHEAD_BYTES + names.iter().map(of_symbol).sum::<usize>()
}

impl Symbols {
    /// The names of addresses in a file, or why it cannot be read. It blocks its thread.
    pub(super) fn look_up(
        &self,
        file: &DebugFileRow,
        addresses: &[CodeAddress],
    ) -> Result<Found, String> {
        let mut known = self.lookup.known.lock();
        known.used.insert(file.object);
        let cached = addresses.iter().map(|&address| known.names.get(&(file.object, address)));
        let cached = Vec::from_iter(cached.map(Option::<&Names>::cloned));
        drop(known);
        let new = addresses.iter().zip(&cached).filter(|(_, names)| names.is_none());
        let new = Vec::from_iter(new.map(|(&address, _)| address));
        let Found { names, lacks_lines } = match new.is_empty() {
            true => Found { names: Vec::new(), lacks_lines: false },
            false => self.read(file, &new)?,
        };
        if !lacks_lines {
            self.lookup.remember(file.object, &new, &names);
        }
        let mut read = names.into_iter();
        let names = cached.into_iter().map(|names| names.or_else(|| read.next()));
        Ok(Found { names: names.map(Option::unwrap_or_default).collect(), lacks_lines })
    }

    fn read(&self, file: &DebugFileRow, addresses: &[CodeAddress]) -> Result<Found, String> {
        let new_reader = self.new_reader.ok_or(super::upload::NO_READER)?;
        let mut reading = self.lookup.reading.lock().unwrap_or_else(|poisoned| {
            self.lookup.reading.clear_poison();
            poisoned.into_inner()
        });
        let Reading { reader, open, failures } = &mut *reading;
        let mut with_lines = match failures.get(&file.object) {
            Some((Failure::OfAll(cause), _)) => return Err(cause.clone()),
            Some((Failure::OfDwarf, _)) => false,
            None => file.has_lines,
        };
        let (reader, used) =
            reader.get_or_insert_with(|| (new_reader(self.reader_bytes), Instant::now()));
        let contents = self.open(open, file)?;
        loop {
            let answer =
                reader.names(i64::from(file.object) as u64, contents, with_lines, addresses);
            *used = Instant::now();
            match answer {
                Ok(names) => {
                    let names = names.into_iter().map(Names::from).collect();
                    return Ok(Found { names, lacks_lines: with_lines != file.has_lines });
                }
                // DWARF is what a reader most often dies of.
                Err(_) if std::mem::take(&mut with_lines) => {
                    failures.insert(file.object, (Failure::OfDwarf, *used));
                }
                Err(error) => {
                    let cause = format!("its reader failed: {error} (raise the memory limit)");
                    failures.insert(file.object, (Failure::OfAll(cause.clone()), *used));
                    return Err(cause);
                }
            }
        }
    }

    fn open<'a>(
        &self,
        open: &'a mut VecDeque<(ObjectId, u64, File)>,
        file: &DebugFileRow,
    ) -> Result<&'a File, String> {
        let position = open.iter().position(|(object, ..)| *object == file.object);
        let entry = match position.and_then(|position| open.remove(position)) {
            Some(entry) => entry,
            None => {
                while open.len() >= MAX_OPEN_FILES
                    || open.iter().map(|entry| entry.1).sum::<u64>()
                        > MAX_OPEN_BYTES.saturating_sub(file.bytes)
                {
                    open.pop_front();
                }
                let opened = Handle::current().block_on(self.fetch(file))?;
                (file.object, file.bytes, opened)
            }
        };
        open.push_back(entry);
        Ok(&open[open.len() - 1].2)
    }

    async fn fetch(&self, file: &DebugFileRow) -> Result<File, String> {
        let opened = self.store.open_debug_file(file).await;
        let is_lost = opened.as_ref().is_err_and(ReadError::is_lasting);
        let lost = &mut self.lookup.known.lock().lost;
        _ = if is_lost { lost.insert(file.object) } else { lost.remove(&file.object) };
        let remedy = if is_lost { "upload it again" } else { "try again" };
        opened.map_err(|cause| format!("{cause} ({remedy})"))
    }
}
