//! Opening a store, wherever its two parts are.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;

use super::backends::without_secrets;
use super::catalog::{Access, Catalog};
use super::compaction::known_bytes;
use super::identity::{MARKER, has_objects};
use super::known::KnownStacksCache;
use super::orphans::GENERATION;
use super::volume::{self, Space};
use super::{Backends, PREFIXES, Result, Store, StoreError, objects, private};
use crate::memory::{self, Budget};
use crate::metrics::Metrics;
use crate::mutex::Mutex;

/// In a directory that others share, a partial write this old is no longer under way.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// The parts of a store that are on a volume.
#[derive(Debug)]
pub(super) struct Disk {
    /// `None` with PostgreSQL.
    pub(super) data_dir: Option<PathBuf>,
    /// `None` with a bucket.
    pub(super) objects: Option<PathBuf>,
    /// Whether the data directory's volume was full at the start.
    pub(super) was_full: bool,
}

impl Store {
    /// Creates the store or brings it up to date. With PostgreSQL, `directory` is not used.
    pub(crate) async fn open(
        directory: &Path,
        backends: &Backends,
        metrics: Metrics,
    ) -> Result<Self> {
        let opened = Self::open_for(Access::Migrate, directory, backends, metrics).await;
        opened.map_err(|error| explained(error, backends))
    }

    /// Whether its objects are in a bucket, which charges for each request.
    pub(crate) fn is_in_bucket(&self) -> bool {
        self.disk.objects.is_none()
    }

    /// Opens a store that a collector may be using, with no lock, migration or repair.
    pub(crate) async fn inspect(directory: &Path, backends: &Backends) -> Result<Self> {
        let metrics = Metrics::register(&mut Default::default());
        let opened = Self::open_for(Access::Inspect, directory, backends, metrics).await;
        opened.map_err(|error| explained(error, backends))
    }

    async fn open_for(
        access: Access,
        directory: &Path,
        backends: &Backends,
        metrics: Metrics,
    ) -> Result<Self> {
        let unusable = |cause| StoreError::Directory { path: directory.to_owned(), cause };
        let writing = access == Access::Migrate;
        let file = directory.join("catalog.db");
        let lock = match (&backends.catalog, writing) {
            (None, true) => Some(lock(directory)?),
            (None, false) if !file.try_exists().map_err(unusable)? => {
                return Err(match directory.join("objects").join(MARKER).exists() {
                    true => StoreError::NoCatalog(directory.to_owned()),
                    false => StoreError::NoStore(directory.to_owned()),
                });
            }
            _ => None,
        };
        let data_dir = lock.is_some().then(|| directory.to_owned());
        let was_full =
            data_dir.as_deref().is_some_and(|dir| volume::release_reserve_if_full(dir, 0));
        let sole = writing && backends.objects.is_none();
        let (objects, local) = match &backends.objects {
            Some(url) if url.scheme() != "file" => {
                (objects::in_bucket(url, &backends.settings)?, None)
            }
            url => {
                let named = url.as_ref().and_then(|url| url.to_file_path().ok());
                let local = named.unwrap_or_else(|| directory.join("objects"));
                if sole {
                    fs::create_dir_all(&local).map_err(unusable)?;
                } else if writing {
                    fs::create_dir_all(&local).map_err(|cause| local_failure(&local, cause))?;
                }
                (objects::in_directory(&local)?, Some(local))
            }
        };
        if sole && !fs::metadata(&file).is_ok_and(|file| file.len() > 0) {
            if has_objects(&*objects).await? {
                return Err(StoreError::NoCatalog(directory.to_owned()));
            }
            for name in [MARKER, GENERATION] {
                _ = fs::remove_file(directory.join("objects").join(name));
            }
        }
        if data_dir.is_some() {
            private::close_data_dir(directory).map_err(unusable)?;
        }
        let catalog = match &backends.catalog {
            Some(url) => Catalog::postgres(url, access).await?,
            None => {
                let file = directory.canonicalize().map_err(unusable)?.join("catalog.db");
                let catalog = Catalog::sqlite(&file, access).await?;
                File::open(directory).and_then(|dir| dir.sync_all()).map_err(unusable)?;
                catalog
            }
        };
        if was_full {
            catalog.keep_log_short().await?;
        } else if let Some(space) = data_dir.as_deref().and_then(Space::at) {
            if let Err(error) = catalog.allow_shrinking(space.free).await {
                tracing::warn!("catalog.db will reuse its free pages, but not shrink: {error}");
            }
            volume::keep_reserve(directory, 0, 0).map_err(unusable)?;
        }
        let memory = Budget::new(memory::limit(), &metrics);
        let known = KnownStacksCache::new(known_bytes(memory.compaction_bytes));
        let store = Self {
            catalog,
            objects,
            memory,
            sole,
            changing_results: Default::default(),
            opened: Timestamp::now(),
            readers: Default::default(),
            disk: Disk { data_dir, objects: local.clone(), was_full },
            limits: Default::default(),
            suspects: Default::default(),
            overgrown: Default::default(),
            known: Mutex::new(known),
            merging: Default::default(),
            compaction_turn: Default::default(),
            publishing: Default::default(),
            grown: Default::default(),
            metrics,
            _lock: lock,
        };
        let place = match backends.object_store() {
            Some(url) => url.to_owned(),
            None => directory.join("objects").display().to_string(),
        };
        if !writing {
            return store.check_pair(&place).await.map(|()| store);
        }
        store.pair(&place).await?;
        if let Some(local) = local {
            let age = if sole { Duration::ZERO } else { ABANDONED_AFTER };
            let failure = |cause| local_failure(&local, cause);
            for prefix in PREFIXES {
                objects::remove_partial_writes(&local.join(prefix), &|_| true, age)
                    .map_err(failure)?;
            }
            let is_marker = |name: &str| [MARKER, GENERATION].contains(&name);
            objects::remove_partial_writes(&local, &is_marker, age).map_err(failure)?;
            private::close_objects(&local).map_err(failure)?;
        }
        store.notice_restore().await?;
        store.catalog.partition_series(store.opened).await?;
        store.catalog.record_older_series().await?;
        store.catalog.list_older_labels(store.opened).await?;
        Ok(store)
    }
}

pub(super) fn lock(directory: &Path) -> Result<File> {
    let unusable = |cause| StoreError::Directory { path: directory.to_owned(), cause };
    fs::create_dir_all(directory).map_err(unusable)?;
    let lock = File::create(directory.join("lock")).map_err(unusable)?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => StoreError::InUse(PathBuf::from(directory)),
        TryLockError::Error(cause) => unusable(cause),
    })?;
    Ok(lock)
}

fn local_failure(directory: &Path, cause: io::Error) -> StoreError {
    let source = format!("{}: {cause}", directory.display()).into();
    StoreError::Objects(object_store::Error::Generic { store: "directory", source })
}

/// At the start, a server that fails has most likely been given wrongly.
fn explained(error: StoreError, backends: &Backends) -> StoreError {
    match (error, &backends.catalog, &backends.objects) {
        (StoreError::Catalog(cause), Some(url), _) => StoreError::Unreachable {
            place: without_secrets(url),
            cause: cause.to_string(),
            remedy: "check that PostgreSQL runs, that the database exists, and that the user and \
                     password in --catalog may create tables in it",
        },
        (StoreError::Objects(cause), _, Some(url)) => StoreError::Unreachable {
            place: url.to_string(),
            cause: cause.to_string().split_whitespace().collect::<Vec<_>>().join(" "),
            remedy: match url.scheme() {
                "s3" => {
                    "check that the bucket exists, and AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, \
                     AWS_REGION and AWS_ENDPOINT; an http:// endpoint needs AWS_ALLOW_HTTP=true"
                }
                "gs" => "check that the bucket exists, and GOOGLE_SERVICE_ACCOUNT",
                "az" => {
                    "check that the container exists, and AZURE_STORAGE_ACCOUNT_NAME and \
                     AZURE_STORAGE_ACCOUNT_KEY"
                }
                _ => "pass a directory that you can write to as --object-store",
            },
        },
        (error, ..) => error,
    }
}
