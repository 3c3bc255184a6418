//! The collector's one budget of memory. `docs/storage.md` has its shares.
//!
//! The `limit` is divided into pools, so that no kind of work can starve another. Decoding and
//! queries run in `lanes`, each job with a `claim` that grows as the job charges for what it is
//! about to allocate. Compaction sizes its jobs to its share.

mod claim;
mod lanes;
mod limit;
mod pool;
#[cfg(test)]
mod tests;

use bytes::Bytes;
use prometheus_client::metrics::gauge::Gauge;

pub(crate) use self::claim::{Charge, blocking, charge, check, keep, metered, on_own_thread};
pub(crate) use self::lanes::{Lanes, Shortage};
pub(crate) use self::limit::limit;
pub(crate) use self::pool::{Pool, Reservation};
use crate::metrics::Metrics;

const MIB: usize = 1 << 20;
/// A lower limit is taken for this one, as ordinary work would not fit in its shares.
const LEAST_LIMIT: usize = 384 * MIB;
/// The largest batch fits in this.
const LEAST_SHARE: usize = 20 * MIB;

/// The shares of the memory limit. What they leave over is for the program itself, its connections
/// and the allocator's slack.
#[derive(Clone, Debug)]
pub(crate) struct Budget {
    /// Agents' batches that are coming in, or wait for their commit.
    pub(crate) agents_bytes: usize,
    /// The same for pushes and imports.
    pub(crate) pushes_bytes: usize,
    /// Batches, pushes and captures' results while they are checked.
    pub(crate) decoding: Lanes,
    pub(crate) compaction_bytes: usize,
    /// What the committer remembers of the catalog's series.
    pub(crate) series_cache_bytes: usize,
    pub(crate) queries: Lanes,
    /// Uploaded files, captures' results, and answers that their clients have yet to read.
    pub(crate) transfers: Pool,
}

impl Budget {
    pub(crate) fn new(limit: usize, metrics: &Metrics) -> Self {
        metrics.memory_limit_bytes.set(limit as i64);
        if limit < LEAST_LIMIT {
            tracing::warn!(
                "the memory limit is {} MiB, so ordinary work may get the collector killed \
                 (raise it to {} MiB or more)",
                limit / MIB,
                LEAST_LIMIT / MIB
            );
        }
        let limit = limit.max(LEAST_LIMIT);
        // An eighth is left over. Large queries have what the others leave of the rest.
        let mut rest = limit - limit / 8;
        let mut share = |sixty_fourths: usize, most_mebibytes: usize| {
            let bytes = (limit / 64 * sixty_fourths).clamp(LEAST_SHARE, most_mebibytes * MIB);
            rest -= bytes;
            bytes
        };
        Self {
            agents_bytes: share(3, 128),
            pushes_bytes: share(2, 128),
            decoding: Lanes::new((share(2, 48), 4), (share(6, 1024), 2), Gauge::default()),
            compaction_bytes: share(16, 2048),
            series_cache_bytes: share(2, 256),
            transfers: Pool::new(share(4, 512)),
            // Last, so that `rest` is what all of the shares leave.
            queries: Lanes::new((share(6, 128), 24), (rest, 3), metrics.waiting_queries.clone()),
        }
    }
}

/// Bytes that keep their charge or reservation until the last slice of them is dropped.
pub(crate) fn attach(bytes: Bytes, memory: impl Send + 'static) -> Bytes {
    struct Owner<T> {
        bytes: Bytes,
        _memory: T,
    }

    impl<T> AsRef<[u8]> for Owner<T> {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }

    Bytes::from_owner(Owner { bytes, _memory: memory })
}
