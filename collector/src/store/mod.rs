//! Immutable segments in an object store, and the SQL catalog that indexes them.

mod catalog;
mod commit;
mod results;
mod retention;
mod segments;

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object_store::local::LocalFileSystem;
use tokio::sync::{Mutex, Notify};

use self::catalog::Catalog;
pub(crate) use self::catalog::{BlockRange, StoredSeries, Work, nanos};
pub(crate) use self::commit::{
    CommitQueue, Contents, Entry, MAX_SLICE_TOTAL, Position, commit_queue,
};
use self::results::Results;
pub(crate) use self::results::{CaptureId, TargetKey};
pub(crate) use self::retention::Retention;
use self::segments::Segments;
use crate::metrics::Metrics;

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
    #[error("the catalog failed: {0} (check that the disk under --data-dir works and has room)")]
    Catalog(sqlx::Error),
    #[error(
        "the object store failed: {0} (check that the disk under --data-dir works and has room)"
    )]
    Objects(object_store::Error),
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
    pub(crate) segments: Segments,
    results: Results,
    /// Held from a segment's first byte until the catalog lists it, as till then it looks orphaned.
    committing: Mutex<()>,
    /// Signalled by each commit, so that retention keeps up with a burst.
    grown: Notify,
    metrics: Metrics,
    _lock: File,
}

impl Store {
    pub(crate) async fn open(directory: &Path, metrics: Metrics) -> Result<Self, StoreError> {
        let unusable = |cause| StoreError::Directory { path: directory.to_owned(), cause };
        let objects = directory.join("objects");
        fs::create_dir_all(&objects).map_err(unusable)?;
        let lock = File::create(directory.join("lock")).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::InUse(directory.to_owned()),
            TryLockError::Error(cause) => unusable(cause),
        })?;
        let catalog = directory.canonicalize().map_err(unusable)?.join("catalog.db");
        // To a new catalog every segment is an orphan, and would be deleted.
        if !catalog.exists() && segments::any_in(&objects) {
            return Err(StoreError::NoCatalog(directory.to_owned()));
        }
        for prefix in [segments::PREFIX, results::PREFIX] {
            remove_partial_writes(&objects.join(prefix)).map_err(unusable)?;
        }
        let catalog = Catalog::open(&catalog).await?;
        File::open(directory).and_then(|directory| directory.sync_all()).map_err(unusable)?;
        let objects = Arc::new(LocalFileSystem::new_with_prefix(&objects)?.with_fsync(true));
        Ok(Self {
            catalog,
            segments: Segments::new(objects.clone()),
            results: Results::new(objects),
            committing: Mutex::default(),
            grown: Notify::new(),
            metrics,
            _lock: lock,
        })
    }
}

/// A local write is staged as `NAME#N`, which no listing shows and a crash leaves behind.
fn remove_partial_writes(directory: &Path) -> io::Result<()> {
    let entries = match fs::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        entries => entries?,
    };
    for entry in entries {
        let entry = entry?;
        if entry.file_name().as_encoded_bytes().contains(&b'#') {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
