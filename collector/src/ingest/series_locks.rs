//! Makes the readings of one series wait for each other, since each is placed after the one before.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::store::SeriesId;

/// Series share these by their IDs. There are many, so that two senders seldom wait for one.
const LOCKS: u64 = 4096;

#[derive(Clone, Debug)]
pub(super) struct SeriesLocks(Arc<[Arc<Mutex<()>>]>);

/// The locks of one batch's series, which are held until this is dropped.
pub(super) type SeriesGuards = Vec<OwnedMutexGuard<()>>;

impl SeriesLocks {
    pub(super) fn new() -> Self {
        Self((0..LOCKS).map(|_| Arc::default()).collect())
    }

    pub(super) async fn lock(&self, series: &[SeriesId]) -> SeriesGuards {
        let mut guards = SeriesGuards::new();
        // In order, so that no two batches wait for each other.
        for lock in BTreeSet::from_iter(series.iter().map(|id| id.0.cast_unsigned() % LOCKS)) {
            guards.push(self.0[lock as usize].clone().lock_owned().await);
        }
        guards
    }
}
