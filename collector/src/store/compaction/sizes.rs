//! How compaction divides its share of memory.

const MIB: usize = 1 << 20;
const CONCURRENT_READS: usize = 8;

#[derive(Clone, Copy, Debug)]
pub(super) struct Sizes {
    /// The stacks that are remembered between jobs. Partitions that find no room are compacted the
    /// slow way.
    pub(super) known_bytes: usize,
    /// All that a job decodes and makes.
    pub(super) job_bytes: usize,
    /// Stored bytes that are read ahead.
    read_bytes: usize,
}

impl Sizes {
    pub(super) fn new(share: usize) -> Self {
        Self {
            known_bytes: (share / 4).min(128 * MIB),
            job_bytes: share / 8 * 5,
            read_bytes: share / 8,
        }
    }

    /// A split takes no further segment once it holds this much.
    pub(super) fn enough_to_split(self) -> usize {
        (self.job_bytes / 6).min(96 * MIB)
    }

    /// A dictionary is read whole, so it is closed at this size.
    pub(super) fn full_dictionary(self) -> usize {
        (self.job_bytes / 5).min(96 * MIB)
    }

    /// The stored bytes of blocks that one merge takes.
    pub(super) fn merged_bytes(self) -> u64 {
        (self.job_bytes / 20).min(48 * MIB) as u64
    }

    /// How many of these inputs may be read ahead.
    pub(super) fn reads_at_once(self, stored_bytes: impl Iterator<Item = u64>) -> usize {
        let largest = stored_bytes.max().unwrap_or(0).max(1) as usize;
        (self.read_bytes / largest).clamp(1, CONCURRENT_READS)
    }
}
