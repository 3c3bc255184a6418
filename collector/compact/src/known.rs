//! Tells a stack's key in a dictionary from its fingerprint, with no dictionary at hand.

use std::ops::Range;

use pilotlight_profile::offer::{Fingerprints, StoredStack};

use crate::Dictionary;

/// What a key's score gains in a merge that has it. It loses 1 in any other.
const USE_SCORE: u8 = 16;
const ENTRY_BYTES: usize = size_of::<u64>() + size_of::<u32>() + 1;

/// Keys that a dictionary had at some time. They hold for as long as it exists.
#[derive(Debug)]
pub struct KnownStacks {
    dictionary: i64,
    /// In order of fingerprint: its halves and its key, which one read of memory then gives.
    entries: Vec<[u32; 3]>,
    /// Where the fingerprints of each of some equal ranges begin, and where the last ones end.
    starts: Vec<u32>,
    /// For every key of the dictionary, how often and how lately it was used.
    scores: Vec<u8>,
}

impl KnownStacks {
    /// `used` has the keys of a merge. If not all keys fit in `max_bytes`, those stay that this and
    /// the merges `before` it have used most.
    pub fn new(
        id: i64,
        dictionary: &Dictionary,
        used: &[bool],
        before: Option<&Self>,
        max_bytes: usize,
    ) -> Self {
        let before = before.filter(|before| before.dictionary == id);
        let score = |(key, &is_used): (usize, &bool)| {
            let old = before.and_then(|before| before.scores.get(key)).copied().unwrap_or(0);
            if is_used { old.saturating_add(USE_SCORE) } else { old.saturating_sub(1) }
        };
        let scores = Vec::from_iter(used.iter().enumerate().map(score));
        let mut kept = Vec::from_iter(0..scores.len() as u32);
        let room = max_bytes.saturating_sub(scores.len()) / ENTRY_BYTES;
        if kept.len() > room {
            kept.select_nth_unstable_by_key(room, |&key| (u8::MAX - scores[key as usize], key));
            kept.truncate(room);
        }
        let all = Fingerprints::new(&dictionary.stacks);
        let entries = kept.into_iter().map(|key| (all.of(dictionary.keys[key as usize]), key));
        let mut entries = Vec::from_iter(entries);
        entries.sort_unstable();
        let mut starts = vec![0; entries.len() / 4 + 2];
        let ranges = starts.len() - 1;
        entries.iter().for_each(|&(fingerprint, _)| starts[range_of(fingerprint, ranges) + 1] += 1);
        (0..ranges).for_each(|range| starts[range + 1] += starts[range]);
        let entries = entries.iter().map(|&(print, key)| [(print >> 32) as u32, print as u32, key]);
        Self { dictionary: id, entries: entries.collect(), starts, scores }
    }

    pub fn memory_bytes(&self) -> usize {
        self.entries.len() * ENTRY_BYTES + self.scores.len()
    }

    /// The ID of its dictionary.
    pub fn dictionary(&self) -> i64 {
        self.dictionary
    }

    pub fn find(&self, fingerprint: u64) -> Option<StoredStack> {
        self.find_among(self.near(fingerprint), fingerprint)
    }

    /// The same for many. The tables are too large for a cache, so each step is taken for all before
    /// the next, and their reads overlap.
    pub fn find_all(&self, fingerprints: &[u64]) -> Vec<Option<StoredStack>> {
        let near = Vec::from_iter(fingerprints.iter().map(|&fingerprint| self.near(fingerprint)));
        let firsts = near.iter().map(|range| self.entries.get(range.start).map_or(0, |it| it[0]));
        std::hint::black_box(firsts.fold(0, u32::wrapping_add));
        near.into_iter().zip(fingerprints).map(|(near, &it)| self.find_among(near, it)).collect()
    }

    /// The entries among which a fingerprint would be.
    fn near(&self, fingerprint: u64) -> Range<usize> {
        let range = range_of(fingerprint, self.starts.len() - 1);
        self.starts[range] as usize..self.starts[range + 1] as usize
    }

    fn find_among(&self, near: Range<usize>, fingerprint: u64) -> Option<StoredStack> {
        let wanted = [(fingerprint >> 32) as u32, fingerprint as u32];
        let &[.., key] = self.entries[near].iter().find(|entry| entry[..2] == wanted)?;
        Some(StoredStack { dictionary: self.dictionary, key })
    }
}

/// Fingerprints are spread evenly, so each of so many equal ranges has about as many.
fn range_of(fingerprint: u64, ranges: usize) -> usize {
    ((u128::from(fingerprint) * ranges as u128) >> 64) as usize
}
