//! A bounded queue of batches on disk, a file for each.
//!
//! Each start draws a new spool ID, and each file holds the ID and number that it was born with.
//! So a number is never used twice under one ID, even after a power cut or in a cloned machine,
//! and nothing has to be synced to make that so.

use std::collections::VecDeque;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use pilotlight_proto::MAX_BATCH_BYTES;
use pilotlight_proto::v1::Batch;

use super::metrics::{Loss, Metrics};
use super::{Error, record};
use crate::clock::{CollectorClock, Origin};
use crate::state;

/// A file takes whole pages of this size.
const PAGE_BYTES: u64 = 4096;
/// What is held in memory while the disk takes nothing.
const MAX_MEMORY_BYTES: usize = 2 << 20;

#[derive(Debug)]
struct SpooledBatch {
    sequence: u64,
    storage: Storage,
}

#[derive(Debug)]
enum Storage {
    Disk { bytes: u64 },
    Memory(Bytes),
}

#[derive(Debug)]
pub(super) struct Spool {
    directory: PathBuf,
    id: [u8; 16],
    next_sequence: u64,
    /// Oldest first.
    entries: VecDeque<SpooledBatch>,
    disk_bytes: u64,
    max_disk_bytes: u64,
    memory_bytes: usize,
    /// The losses that have been logged since the collector last stored a batch.
    logged: Vec<Loss>,
    disk_failing: bool,
    /// The clock whose state is noted with each batch.
    pub(super) clock: CollectorClock,
    metrics: Metrics,
    _lock: File,
}

impl Spool {
    pub(super) fn open(
        directory: PathBuf,
        max_bytes: u64,
        metrics: Metrics,
    ) -> Result<Self, Error> {
        let unusable = |cause| Error::Directory { path: directory.clone(), cause };
        state::create_directory(&directory).map_err(unusable)?;
        let lock = state::create(&directory.join("lock")).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::InUse(directory.clone()),
            TryLockError::Error(cause) => unusable(cause),
        })?;
        let files = list(&directory).map_err(unusable)?;
        let mut spool = Self {
            directory,
            id: rand::random(),
            next_sequence: files.last().map_or(1, |&(sequence, _)| sequence + 1),
            entries: VecDeque::new(),
            disk_bytes: 0,
            max_disk_bytes: max_bytes,
            memory_bytes: 0,
            logged: Vec::new(),
            disk_failing: false,
            clock: CollectorClock::default(),
            metrics,
            _lock: lock,
        };
        for (sequence, bytes) in files {
            spool.append(sequence, Storage::Disk { bytes: bytes.next_multiple_of(PAGE_BYTES) });
        }
        Ok(spool)
    }

    pub(super) fn push(&mut self, block: Bytes) {
        if block.len() > MAX_BATCH_BYTES {
            let limit = MAX_BATCH_BYTES >> 20;
            return self
                .lose(Loss::TooLarge, &format!("it is over {limit} MiB (lower --interval)"));
        }
        let sequence = self.next_sequence;
        self.next_sequence += 1;
        let record = record::encode(&self.id, sequence, self.clock.origin(), &block);
        let written = state::write(&self.path(sequence), &record);
        if let (Err(error), false) = (&written, self.disk_failing) {
            tracing::warn!(
                "cannot write to {:?}: {error}, so batches wait in memory (make room on that disk)",
                self.directory
            );
        }
        self.disk_failing = written.is_err();
        let storage = if self.disk_failing {
            self.metrics.spool_write_failures.inc();
            _ = fs::remove_file(self.path(sequence));
            Storage::Memory(record)
        } else {
            Storage::Disk { bytes: (record.len() as u64).next_multiple_of(PAGE_BYTES) }
        };
        self.append(sequence, storage);
    }

    /// The oldest batch, with its key for [`Self::settle`] and the clock that stamped it. Unreadable
    /// ones before it are dropped.
    pub(super) fn oldest(&mut self) -> Option<(u64, Batch, Option<Origin>)> {
        loop {
            let SpooledBatch { sequence, storage } = self.entries.front()?;
            let (sequence, path) = (*sequence, self.path(*sequence));
            let bytes = match storage {
                Storage::Memory(record) => Ok(record.clone()),
                Storage::Disk { .. } => fs::read(&path).map(Bytes::from),
            };
            match bytes.and_then(|bytes| record::decode(bytes).map_err(io::Error::other)) {
                Ok((batch, origin)) => return Some((sequence, batch, origin)),
                // The next batch brings another try.
                Err(error) if state::is_shortage(&error) => return None,
                Err(error) => {
                    self.lose(Loss::Unreadable, &format!("cannot read {path:?}: {error}"))
                }
            }
            self.remove(0);
        }
    }

    /// Forgets a batch that the collector has stored, or refused for the given cause.
    pub(super) fn settle(&mut self, key: u64, refusal: Option<&str>) {
        match refusal {
            Some(cause) => self.lose(Loss::Refused, &format!("the collector refused it: {cause}")),
            None => {
                self.metrics.sent_batches.inc();
                self.logged.clear();
            }
        }
        // It may have been dropped for room while it was on its way.
        if self.entries.front().is_some_and(|entry| entry.sequence == key) {
            self.remove(0);
        }
    }

    pub(super) fn log_remainder(&self) {
        let in_memory =
            self.entries.iter().filter(|e| matches!(e.storage, Storage::Memory(_))).count();
        let on_disk = self.entries.len() - in_memory;
        if on_disk > 0 {
            tracing::info!("batches kept in {:?} for the next start: {on_disk}", self.directory);
        }
        if in_memory > 0 {
            tracing::warn!("batches lost, as neither disk nor collector took them: {in_memory}");
        }
    }

    /// Makes room by dropping the oldest, but never the one that it adds.
    fn append(&mut self, sequence: u64, storage: Storage) {
        match &storage {
            Storage::Disk { bytes } => self.disk_bytes += bytes,
            Storage::Memory(record) => self.memory_bytes += record.len(),
        }
        self.entries.push_back(SpooledBatch { sequence, storage });
        while self.disk_bytes > self.max_disk_bytes
            && self.evict(|p| matches!(p, Storage::Disk { .. }))
        {
            self.lose(
                Loss::SpoolFull,
                "the spool is full (mend the collector, or enlarge the spool)",
            );
        }
        while self.memory_bytes > MAX_MEMORY_BYTES
            && self.evict(|p| matches!(p, Storage::Memory(_)))
        {
            self.lose(Loss::DiskFull, "neither the disk nor the collector takes batches");
        }
        self.update_gauges();
    }

    fn evict(&mut self, is_candidate: impl Fn(&Storage) -> bool) -> bool {
        let mut older = self.entries.iter().take(self.entries.len() - 1);
        older
            .position(|entry| is_candidate(&entry.storage))
            .map(|index| self.remove(index))
            .is_some()
    }

    fn remove(&mut self, index: usize) {
        match self.entries.remove(index) {
            Some(SpooledBatch { sequence, storage: Storage::Disk { bytes } }) => {
                // A file that stays is sent again after a restart, and is a duplicate then.
                _ = fs::remove_file(self.path(sequence));
                self.disk_bytes -= bytes;
            }
            Some(SpooledBatch { storage: Storage::Memory(record), .. }) => {
                self.memory_bytes -= record.len()
            }
            None => {}
        }
        self.update_gauges();
    }

    fn lose(&mut self, loss: Loss, cause: &str) {
        self.metrics.dropped(loss).inc();
        if !self.logged.contains(&loss) {
            self.logged.push(loss);
            tracing::warn!("dropped a batch: {cause}");
        }
    }

    fn update_gauges(&self) {
        self.metrics.spool_batches.set(self.entries.len() as i64);
        self.metrics.spool_bytes.set(self.disk_bytes as i64);
    }

    fn path(&self, sequence: u64) -> PathBuf {
        self.directory.join(format!("{sequence:016}.batch"))
    }
}

/// The number and size of each batch file, in order.
fn list(directory: &Path) -> io::Result<Vec<(u64, u64)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let name = entry.file_name();
        let digits = name.to_str().and_then(|name| name.strip_suffix(".batch"));
        if let Some(sequence) = digits.filter(|d| d.len() == 16).and_then(|d| d.parse().ok()) {
            files.push((sequence, entry.metadata()?.len()));
        }
    }
    files.sort_unstable();
    Ok(files)
}

#[cfg(test)]
mod tests;
