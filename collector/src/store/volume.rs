//! The volume under a store: how much of it to take, and a reserve for when it is full.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

pub(super) const RESERVE: &str = "reserve";
const MIB: u64 = 1 << 20;
/// With less free than this, a volume is full.
const LEAST_FREE_BYTES: u64 = 2 * MIB;

/// The size of a volume, and what is free on it, in bytes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Space {
    pub(super) capacity: u64,
    pub(super) free: u64,
}

impl Space {
    /// `None` for a file system that does not tell, as some that are backed by a bucket.
    pub(super) fn at(path: &Path) -> Option<Self> {
        let stats = rustix::fs::statvfs(path).ok().filter(|stats| stats.f_blocks > 0)?;
        let capacity = stats.f_blocks.saturating_mul(stats.f_frsize);
        Some(Self { capacity, free: stats.f_bavail.saturating_mul(stats.f_frsize) })
    }

    /// All that a store which holds so much could have.
    pub(super) fn room(self, held: u64) -> u64 {
        held.saturating_add(self.free).min(self.capacity)
    }

    /// What a store may grow to: a fifth of the volume stays free, or half of what others leave.
    pub(super) fn share(self, held: u64) -> u64 {
        let room = self.room(held);
        room.saturating_sub(self.capacity / 5).max(room / 2)
    }
}

/// The size bound of a store that follows its volume. What others write can stop the store from
/// growing, but cannot shrink it, or a runaway log would eat all of its history.
#[derive(Clone, Copy, Debug)]
pub(super) struct Allowance {
    pub(super) bytes: u64,
    pub(super) capture_bytes: u64,
    /// The most that the store has held within its bound.
    reached: u64,
}

impl Allowance {
    /// A store that starts on a nearly full volume gives up enough to work in.
    pub(super) fn new(space: Space, held: u64, captured: u64) -> Self {
        let room = space.room(held);
        let working_room = (room / 10).clamp((8 * MIB).min(room / 4), 1024 * MIB);
        let first = Self { bytes: room - working_room, capture_bytes: captured, reached: 0 };
        first.follow(space, held)
    }

    pub(super) fn follow(self, space: Space, held: u64) -> Self {
        let reached = self.reached.max(held.min(self.bytes));
        let bytes = space.share(held).max(reached);
        Self { bytes, capture_bytes: self.capture_bytes.max(bytes / 4), reached }
    }
}

/// Grows the reserve to suit a store that holds so much, with up to half of the room that is left.
/// Even deleting takes room: in SQLite's log, which a clean stop removes, and for the pruned copy
/// of a dictionary.
pub(super) fn keep_reserve(directory: &Path, held: u64, largest_dictionary: u64) -> io::Result<()> {
    let path = directory.join(RESERVE);
    let wanted = (held / 128 + largest_dictionary).clamp(MIB / 2, 64 * MIB).next_power_of_two();
    let reserved = fs::metadata(&path).map_or(0, |file| file.len());
    let room = Space::at(directory).map_or(0, |space| space.free + reserved);
    let missing = wanted.min(room / 2).saturating_sub(reserved);
    if missing > 0 {
        let mut file = File::options().create(true).append(true).mode(0o600).open(path)?;
        io::copy(&mut io::repeat(0).take(missing), &mut file)?;
    }
    Ok(())
}

/// Frees the reserve if the volume is full or would be after `wanted` more bytes, and says whether so.
pub(super) fn release_reserve_if_full(directory: &Path, wanted: u64) -> bool {
    let is_full = Space::at(directory).is_some_and(|space| space.free < LEAST_FREE_BYTES + wanted);
    if is_full && fs::remove_file(directory.join(RESERVE)).is_ok() {
        tracing::warn!("the volume of {directory:?} is full, so the store uses its reserve");
    }
    is_full
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    fn space(capacity: u64, free: u64) -> Space {
        Space { capacity: capacity * GIB, free: free * GIB }
    }

    /// A store takes four fifths of a volume of its own, also once that has been enlarged.
    #[test]
    fn bound_follows_the_volume() {
        let allowance = Allowance::new(space(10, 10), 0, 0);
        assert_eq!(allowance.bytes, 8 * GIB);
        assert_eq!(allowance.follow(space(10, 1), 9 * GIB).bytes, 8 * GIB);
        assert_eq!(allowance.follow(space(100, 92), 8 * GIB).bytes, 80 * GIB);
    }

    /// What others write stops a running store at its size. Only a start frees some of it.
    #[test]
    fn others_cannot_shrink_a_running_store() {
        let filled = Allowance::new(space(100, 95), 5 * GIB, 0).follow(space(100, 0), 5 * GIB);
        assert_eq!((filled.bytes, filled.capture_bytes), (5 * GIB, 20 * GIB));
        assert_eq!(filled.follow(space(100, 0), 4 * GIB).bytes, 5 * GIB);
        assert_eq!(Allowance::new(space(100, 0), 5 * GIB, 0).bytes, 5 * GIB - GIB / 2);
    }
}
