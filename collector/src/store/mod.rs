//! Immutable objects in a directory or a bucket, and the SQL `catalog` that indexes them.
//!
//! `commit` writes batches to segments, and `compaction` turns those into blocks. `retention` takes
//! what is past the `bounds` out of the catalog, and `garbage` then deletes its objects. `orphans`
//! are objects that the catalog does not know. Captures' `results` and `debug_files` are objects too.

mod backends;
mod block_objects;
mod bounds;
mod catalog;
mod clock;
mod commit;
mod compaction;
mod deadline;
mod debug_files;
mod dictionary;
mod garbage;
mod identity;
mod ids;
mod known;
mod objects;
mod open;
mod orphans;
mod private;
mod results;
mod retention;
#[cfg(test)]
mod tests;
mod verify;
mod volume;

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use object_store::ObjectStore;
use pilotlight_profile::meter::OverBudget;
use tokio::sync::Notify;

pub use self::backends::Backends;
pub(crate) use self::block_objects::{BlockRange, ObjectId, ReadError};
use self::bounds::Limits;
pub use self::bounds::{Bounds, MaxSize};
pub(crate) use self::bounds::{Retention, ago};
use self::catalog::Catalog;
pub(crate) use self::catalog::{
    Address, BlockRow, DebugFileRow, DictionaryRow, Excess, LabelKinds, LastReading, LastReadings,
    ListedBlock, Node, PARTITION_LABELS, Presence, RawSlice, RefusalRow, RolloutRow, Schedule,
    SeriesReadings, SeriesRow, Source, StoredRound, View, Work, address, is_told_by, label, nanos,
    recording_node,
};
pub(crate) use self::commit::{
    CommitQueue, Committed, Contents, MAX_SLICE_TOTAL, PendingBatch, Position, commit_queue,
};
pub(crate) use self::dictionary::DictionaryParts;
use self::garbage::Readers;
pub(crate) use self::garbage::{MAX_READ_TIME, ReadGuard};
pub(crate) use self::ids::{BlockId, CaptureId, DictionaryId, PartitionId, SeriesId};
use self::known::KnownStacksCache;
use self::open::Disk;
use self::orphans::Suspects;
pub use self::orphans::{Orphans, delete_orphans};
pub(crate) use self::results::TargetKey;
pub use self::verify::{TierSize, Verification, verify};
use crate::memory::Budget;
use crate::metrics::Metrics;
use crate::mutex::Mutex;

/// The folders of the object store that hold data.
const PREFIXES: &[&str] =
    &[block_objects::SEGMENTS, block_objects::BLOCKS, block_objects::SYMBOLS, results::PREFIX];

type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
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
        "{} has profiles but no catalog (put back catalog.db, restore the whole directory from a \
         backup, or pass another --data-dir; an older catalog.db alone cannot find what was stored \
         or compacted since, though those objects are kept)",
        .0.display()
    )]
    NoCatalog(PathBuf),
    #[error(
        "the catalog failed: {0} \
         (check that its PostgreSQL server, or the disk under --data-dir, works and has room)"
    )]
    Catalog(sqlx::Error),
    #[error(
        "catalog.db is damaged: {0} (put back a copy of it, or restore the whole --data-dir from \
         a backup)"
    )]
    DamagedCatalog(sqlx::Error),
    #[error(
        "the object store failed: {0} \
         (check that its bucket, or the disk under --data-dir, works and has room)"
    )]
    Objects(object_store::Error),
    #[error(
        "cannot read stored profiles for now: {0} (check the bucket or the disk, and try again)"
    )]
    Unreadable(String),
    #[error("--{flag} {problem}")]
    Flag { flag: &'static str, problem: &'static str },
    #[error("cannot use {place}: {cause} ({remedy})")]
    Unreachable { place: String, cause: String, remedy: &'static str },
    #[error(
        "{0} holds the profiles of another catalog \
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
    #[error("a batch has keys of a dictionary that has just been deleted (send it again)")]
    DictionaryGone,
    #[error("{0} (please report this)")]
    Compaction(String),
    #[error(transparent)]
    OverBudget(#[from] OverBudget),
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
            Self::Unreadable(_) => true,
            _ => false,
        }
    }
}

// Not `#[from]`, which would have each cause printed twice.
impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        // SQLite's codes for a corrupt file, and for one that is no database.
        let code = error.as_database_error().and_then(|error| error.code());
        match code.as_deref() {
            Some("11" | "26") => Self::DamagedCatalog(error),
            _ => Self::Catalog(error),
        }
    }
}

impl From<object_store::Error> for StoreError {
    fn from(error: object_store::Error) -> Self {
        Self::Objects(error)
    }
}

/// An open store: its catalog, its objects, and what this collector's jobs on them share.
#[derive(Debug)]
pub(crate) struct Store {
    pub(crate) catalog: Catalog,
    pub(crate) objects: Arc<dyn ObjectStore>,
    pub(crate) memory: Budget,
    /// Whether the data directory's lock proves that no other collector shares the store.
    pub(crate) sole: bool,
    /// Held from counting the room for a capture's result until the catalog has counted the result.
    changing_results: tokio::sync::Mutex<()>,
    opened: Timestamp,
    readers: Readers,
    disk: Disk,
    /// Ingest and captures read the bounds too. Neither lock is held across a wait.
    limits: Mutex<Limits>,
    suspects: Mutex<Suspects>,
    /// The dictionaries that have lost blocks since they were written, and wait to be pruned.
    overgrown: Mutex<BTreeSet<(PartitionId, DictionaryId)>>,
    pub(crate) known: Mutex<KnownStacksCache>,
    /// The partitions that compaction's workers are merging.
    merging: Mutex<BTreeSet<PartitionId>>,
    /// Shared by those workers. Retention's pruning takes it alone, and all of their memory with it.
    compaction_turn: tokio::sync::RwLock<()>,
    /// Held from naming a job's objects until they are listed, so that a crash leaves few orphans.
    publishing: tokio::sync::Mutex<()>,
    /// Signalled by each commit, so that retention keeps up with a burst.
    grown: Notify,
    metrics: Metrics,
    _lock: Option<File>,
}
