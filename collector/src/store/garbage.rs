//! Deletes objects that the catalog no longer lists, once nothing can be reading them.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{OwnedRwLockReadGuard, RwLock};

use super::{ObjectId, Result, Store, StoreError};
use crate::jobs::Failing;
use crate::mutex::Mutex;

/// A query is given up after this long.
pub(crate) const MAX_READ_TIME: Duration = Duration::from_secs(120);
/// Other collectors' queries cannot be seen, only outlasted. The margin is for their clocks.
const SHARED_GRACE: Duration = Duration::from_secs(300);
/// An object is listed within this time of being named, or never.
const MAX_WRITE_TIME: Duration = Duration::from_secs(15 * 60);
const PAUSE: Duration = Duration::from_secs(1);
/// One request to a bucket deletes all that has gathered meanwhile.
const BUCKET_PAUSE: Duration = Duration::from_secs(30);

/// The readers in this process. The lock guards a swap, and is never held across a wait.
#[derive(Debug, Default)]
pub(super) struct Readers(Mutex<Arc<RwLock<()>>>);

/// While it lives, no object is deleted that the catalog listed after it was made.
pub(crate) type ReadGuard = OwnedRwLockReadGuard<()>;

impl Readers {
    /// Waits for those that have begun, and holds up none that begin later.
    async fn outlast(&self) {
        let earlier = std::mem::take(&mut *self.0.lock());
        drop(earlier.write().await);
    }
}

impl Store {
    pub(crate) fn begin_reading(&self) -> ReadGuard {
        let current = self.readers.0.lock();
        current.clone().try_read_owned().expect("only a lock that was swapped out gets a writer")
    }

    /// Runs for as long as it is polled.
    pub(crate) async fn take_out_garbage(&self) {
        let mut failing = Failing::default();
        loop {
            let result = self.delete_garbage(Timestamp::now()).await;
            if let Some(Err(error)) = failing.change(&result) {
                tracing::warn!("cannot delete objects that are no longer needed: {error}");
            }
            self.metrics.retention_failures.inc_by(result.is_err().into());
            tokio::time::sleep(if self.is_in_bucket() { BUCKET_PAUSE } else { PAUSE }).await;
        }
    }

    pub(super) async fn delete_garbage(&self, now: Timestamp) -> Result<()> {
        let before = if self.sole { Timestamp::MAX } else { now - SHARED_GRACE };
        loop {
            let garbage = self.catalog.garbage(before).await?;
            if garbage.is_empty() {
                return Ok(());
            }
            self.readers.outlast().await;
            self.delete_all(&garbage).await?;
            self.catalog.forget_garbage(&garbage).await?;
        }
    }

    /// Deletes those of some new objects that their transaction did not list. After an error a
    /// server may yet carry the transaction out, so then the objects are left to become orphans.
    pub(super) async fn discard_unlisted(&self, ids: Vec<ObjectId>, failed: bool) {
        if (self.sole || !failed)
            && let Ok(unlisted) = self.catalog.unlisted(ids.clone()).await
        {
            for id in unlisted {
                if self.delete(id).await.is_err() {
                    self.abandon(vec![id]);
                }
            }
        } else {
            self.abandon(ids);
        }
    }
}

/// Must pass just before the transaction that lists a new object commits.
pub(super) fn check_not_orphaned(id: ObjectId) -> Result<()> {
    if Timestamp::now() > id.created() + MAX_WRITE_TIME { Err(StoreError::Stalled) } else { Ok(()) }
}
