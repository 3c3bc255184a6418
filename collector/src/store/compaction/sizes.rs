//! How compaction divides its share of memory.

const MIB: usize = 1 << 20;
const CONCURRENT_READS: usize = 8;
/// With less, a worker could not hold the dictionary of a large workload.
const LEAST_WORKER_BYTES: usize = 128 * MIB;
const MAX_WORKERS: usize = 8;

/// The stacks that are remembered between jobs. Others are sent and compacted the slow way.
pub(in crate::store) fn known_bytes(share: usize) -> usize {
    share / 4
}

/// How many workers a share and some cores have room for.
pub(super) fn workers(share: usize, cores: usize) -> usize {
    (share / LEAST_WORKER_BYTES).min(cores).clamp(1, MAX_WORKERS)
}

/// How one worker divides its memory.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sizes {
    /// All that a job decodes and makes.
    pub(super) job_bytes: usize,
    /// Stored bytes that are read ahead, and those that wait to be written.
    buffer_bytes: usize,
}

impl Sizes {
    pub(super) fn new(share: usize) -> Self {
        Self { job_bytes: share / 8 * 5, buffer_bytes: share / 16 }
    }

    /// A split takes no further segment once it holds this much.
    pub(super) fn enough_to_split(self) -> usize {
        (self.job_bytes / 3).min(96 * MIB)
    }

    /// The stored bytes of segments that a split claims, unless one is larger.
    pub(super) fn split_bytes(self) -> u64 {
        self.enough_to_split() as u64
    }

    /// A merge decodes a dictionary whole, so it is closed at this size.
    pub(super) fn full_dictionary(self) -> usize {
        (self.job_bytes / 4).min(96 * MIB)
    }

    /// The stored bytes of blocks that one merge takes.
    pub(super) fn merged_bytes(self) -> u64 {
        (self.job_bytes / 5).min(48 * MIB) as u64
    }

    /// A job takes no further partition once it has this much to write.
    pub(super) fn enough_to_write(self) -> usize {
        self.buffer_bytes.min(64 * MIB)
    }

    /// How many of these inputs may be read ahead.
    pub(super) fn reads_at_once(self, stored_bytes: impl Iterator<Item = u64>) -> usize {
        let largest = stored_bytes.max().unwrap_or(0).max(1) as usize;
        (self.buffer_bytes / largest).clamp(1, CONCURRENT_READS)
    }
}
