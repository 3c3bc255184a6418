//! Immutable segments in an object store, and the SQL catalog that indexes them.

mod backends;
mod catalog;
mod commit;
mod compaction;
mod dictionary;
mod garbage;
mod identity;
mod immutable;
mod objects;
mod open;
mod results;
mod retention;
#[cfg(test)]
mod tests;
mod verify;

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use object_store::ObjectStore;
use tokio::sync::Notify;

pub use self::backends::Backends;
use self::catalog::Catalog;
pub(crate) use self::catalog::{
    DictionaryRow, ListedBlock, PARTITION_LABELS, RawSlice, SeriesRow, Work, address, nanos,
};
pub(crate) use self::catalog::{RolloutRow, Schedule, StoredRound};
pub(crate) use self::commit::{
    CommitQueue, Contents, Entry, MAX_ACTIVE_SERIES, MAX_SLICE_TOTAL, Position, commit_queue,
};
pub(crate) use self::dictionary::DictionaryParts;
use self::garbage::Readers;
pub(crate) use self::garbage::{MAX_READ_TIME, Reading};
pub(crate) use self::immutable::{BlockRange, ObjectId, ReadError};
use self::results::Results;
pub(crate) use self::results::{CaptureId, TargetKey};
pub(crate) use self::retention::Retention;
pub use self::verify::{TierSize, Verification, verify};
use crate::metrics::Metrics;

/// The folders of the object store that hold data.
const PREFIXES: &[&str] = &[immutable::SEGMENTS, immutable::BLOCKS, results::PREFIX];

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    #[error("cannot use {}: {cause} (pass a directory that you can write to as --data-dir)", path.display())]
    Directory { path: PathBuf, cause: io::Error },
    #[error("another collector is using {} (stop it, or pass another --data-dir)", .0.display())]
    InUse(PathBuf),
    #[error(
        "the catalog has version {0}, which a newer Pilotlight wrote \
         (upgrade, or pass another --data-dir)"
    )]
    NewerCatalog(i64),
    #[error(
        "{} has segments but no catalog (restore catalog.db from a backup, or pass another --data-dir)",
        .0.display()
    )]
    NoCatalog(PathBuf),
    #[error(
        "the catalog failed: {0} \
         (check that its PostgreSQL server, or the disk under --data-dir, works and has room)"
    )]
    Catalog(sqlx::Error),
    #[error(
        "the object store failed: {0} \
         (check that its bucket, or the disk under --data-dir, works and has room)"
    )]
    Objects(object_store::Error),
    #[error("--{flag} {problem}")]
    #[non_exhaustive]
    Flag { flag: &'static str, problem: &'static str },
    #[error("cannot use {place}: {cause} ({remedy})")]
    #[non_exhaustive]
    Unreachable { place: String, cause: String, remedy: &'static str },
    #[error(
        "{0} holds the profiles of another catalog, which this one would delete \
         (pass or restore the catalog that they were stored with, or pass an empty --object-store)"
    )]
    OtherCatalog(String),
    #[error(
        "the catalog's profiles are not in {0} (pass the --object-store that they were stored in, \
         copy all of it there, or start with an empty catalog)"
    )]
    OtherObjects(String),
    #[error("there is no store in {} (pass the collector's --data-dir or --catalog)", .0.display())]
    NoStore(PathBuf),
    #[error("the catalog is empty, or older than this release (start a collector on it first)")]
    OlderCatalog,
    #[error("a write took over 15 minutes, and was given up (check the store and the clock)")]
    Stalled,
    #[error("{0} (please report this)")]
    Compaction(String),
    #[error("the query is over the limit of {0} series, blocks or uncompacted slices")]
    TooManyRows(usize),
}

impl StoreError {
    /// Whether PostgreSQL or the bucket is away, or on its way down or up.
    pub(crate) fn is_outage(&self) -> bool {
        match self {
            Self::Catalog(sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut) => true,
            Self::Catalog(sqlx::Error::Database(error)) => {
                error.code().is_some_and(|code| code.starts_with("57P"))
            }
            // No answer and a 5xx both come as this. A missing object or a denial does not.
            Self::Objects(object_store::Error::Generic { store, .. }) => {
                matches!(*store, "S3" | "GCS" | "MicrosoftAzure")
            }
            _ => false,
        }
    }
}

// Not `#[from]`, which would have each cause printed twice.
impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        Self::Catalog(error)
    }
}

impl From<object_store::Error> for StoreError {
    fn from(error: object_store::Error) -> Self {
        Self::Objects(error)
    }
}

#[derive(Debug)]
pub(crate) struct Store {
    pub(crate) catalog: Catalog,
    pub(crate) objects: Arc<dyn ObjectStore>,
    /// Whether the data directory's lock proves that no other collector shares the store.
    pub(crate) sole: bool,
    results: Results,
    opened: Timestamp,
    readers: Readers,
    /// Signalled by each commit, so that retention keeps up with a burst.
    grown: Notify,
    metrics: Metrics,
    _lock: Option<File>,
}

impl Store {
    fn new(
        catalog: Catalog,
        objects: Arc<dyn ObjectStore>,
        sole: bool,
        metrics: Metrics,
        lock: Option<File>,
    ) -> Self {
        Self {
            catalog,
            results: Results::new(objects.clone()),
            objects,
            sole,
            opened: Timestamp::now(),
            readers: Readers::default(),
            grown: Notify::new(),
            metrics,
            _lock: lock,
        }
    }
}
