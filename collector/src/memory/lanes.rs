//! Runs jobs whose size is known only once they are done.
//!
//! Every job starts in the small lane, and moves to the large one when it outgrows that. So a small
//! job never waits behind a large one. A job never waits for more memory while it holds some, which
//! could deadlock. It is dropped, waits with nothing, and is run again: if it is still small, with
//! all that a small job may have; then with twice what it had asked for, and last with all of the
//! large lane.

use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinError;

use super::claim::{Claim, Shortfall, blocking};
use super::{MIB, Pool, Reservation};
use crate::metrics::Held;

const MAX_WAIT: Duration = Duration::from_secs(30);
/// All that a small job may charge for, with what it has freed. It is about 0.2 s of work.
const SMALL_TOTAL_BYTES: usize = 192 * MIB;

/// Why a job was not done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Shortage {
    #[error(
        "the collector's memory was taken by other work for {} s \
         (try again, or raise its memory limit)",
        MAX_WAIT.as_secs()
    )]
    Busy,
    #[error("it needs more than the {0} MiB that the collector's memory limit leaves for it")]
    TooLarge(usize),
}

/// The lane in which a run begins, and the bytes that it reserves there.
#[derive(Clone, Copy, Debug)]
enum Start {
    Small(usize),
    Large(usize),
}

#[derive(Debug)]
struct Lane {
    permits: Arc<Semaphore>,
    pool: Pool,
}

#[derive(Debug)]
struct Shared {
    small: Lane,
    large: Lane,
    /// What comes with a permit in the small lane, so that the least jobs need nothing of its pool.
    permit_bytes: usize,
    /// The most of that pool that one job may have. Several such fit, so that none is waited for long.
    most_small_bytes: usize,
    waiting: Gauge,
}

/// A share of memory that runs jobs, with one lane for small ones and one for large ones.
#[derive(Clone, Debug)]
pub(crate) struct Lanes(Arc<Shared>);

/// A permit to run in one of the lanes, and memory from its pool.
#[derive(Debug)]
pub(super) struct Slot {
    lanes: Lanes,
    is_large: bool,
    _permit: OwnedSemaphorePermit,
    pub(super) reservation: Reservation,
}

impl Lanes {
    /// Takes each lane's bytes, and how many jobs it runs at once.
    pub(super) fn new(small: (usize, usize), large: (usize, usize), waiting: Gauge) -> Self {
        let lane = |bytes, permits| Lane {
            permits: Arc::new(Semaphore::new(permits)),
            pool: Pool::new(bytes),
        };
        let (small_bytes, small_permits) = small;
        let (large_bytes, large_permits) = large;
        let permit_bytes = small_bytes / 6 / small_permits;
        let pool_bytes = small_bytes - permit_bytes * small_permits;
        Self(Arc::new(Shared {
            small: lane(pool_bytes, small_permits),
            large: lane(large_bytes, large_permits),
            permit_bytes,
            most_small_bytes: pool_bytes / (small_permits / 6).max(2),
            waiting,
        }))
    }

    /// Calls `job` up to four times, so it must change nothing before its last charge. What a run
    /// gives after a charge has failed is thrown away. The reservation still covers the result.
    pub(crate) async fn run<F: Future>(
        &self,
        mut job: impl FnMut() -> F,
    ) -> Result<(F::Output, Reservation), Shortage> {
        let capacity = self.0.large.pool.capacity();
        let mut start = Start::Small(0);
        loop {
            let claim = Claim::new(self.wait_for_slot(start).await?);
            let output = claim.scope(job()).await;
            let Shortfall { needed_bytes, is_small } = match claim.finish() {
                Ok(reservation) => return Ok((output, reservation)),
                Err(shortfall) => shortfall,
            };
            start = match start {
                _ if needed_bytes > capacity => return Err(Shortage::TooLarge(capacity / MIB)),
                Start::Small(0) if is_small => Start::Small(self.0.most_small_bytes),
                Start::Small(_) => Start::Large(2 * needed_bytes),
                Start::Large(_) => Start::Large(capacity),
            };
        }
    }

    /// The same for a job that only computes, on a thread where it holds up no other request.
    pub(crate) async fn run_blocking<T: Send + 'static>(
        &self,
        job: impl Fn() -> T + Send + Sync + 'static,
    ) -> Result<Result<T, JoinError>, Shortage> {
        let job = Arc::new(job);
        let attempt = || {
            let job = job.clone();
            blocking(move || job())
        };
        Ok(self.run(attempt).await?.0.map(|(output, _)| output))
    }

    async fn wait_for_slot(&self, start: Start) -> Result<Slot, Shortage> {
        let _waiting = Held::new(&self.0.waiting);
        let is_large = matches!(start, Start::Large(_));
        let (lane, bytes) = match start {
            Start::Small(bytes) => (&self.0.small, bytes),
            Start::Large(bytes) => (&self.0.large, bytes),
        };
        let acquired = async {
            let permit = lane.permits.clone().acquire_owned().await.ok()?;
            let reservation = lane.pool.reserve(bytes).await;
            Some(Slot { lanes: self.clone(), is_large, _permit: permit, reservation })
        };
        tokio::time::timeout(MAX_WAIT, acquired).await.ok().flatten().ok_or(Shortage::Busy)
    }
}

impl Slot {
    /// Whether a job that needs so much now, and has charged for so much in all, is a small one.
    pub(super) fn is_small(&self, needed: usize, total: usize) -> bool {
        let Shared { permit_bytes, most_small_bytes, .. } = &*self.lanes.0;
        !self.is_large && needed <= permit_bytes + most_small_bytes && total <= SMALL_TOTAL_BYTES
    }

    /// Makes room for `needed` bytes, if that takes no wait. `total` also counts what the job has
    /// freed, and stands for how long it runs.
    pub(super) fn try_cover(&mut self, needed: usize, total: usize) -> bool {
        let Shared { small, large, permit_bytes, .. } = &*self.lanes.0;
        if self.is_large {
            return large.pool.try_grow(&mut self.reservation, needed);
        }
        if self.is_small(needed, total)
            && small.pool.try_grow(&mut self.reservation, needed.saturating_sub(*permit_bytes))
        {
            return true;
        }
        let Ok(permit) = large.permits.clone().try_acquire_owned() else { return false };
        let mut reservation = Reservation::default();
        if !large.pool.try_grow(&mut reservation, needed) {
            return false;
        }
        *self = Self { lanes: self.lanes.clone(), is_large: true, _permit: permit, reservation };
        true
    }
}
