//! Collects a sample's labels in the form in which they are sent, and hashes them.
//!
//! Every length and index is read back from the map and masked where it is used, so the verifier
//! checks each step once. The buffers have room for whatever the masks let through.

use aya_ebpf::helpers::generated::bpf_probe_read_kernel;
use pilotlight_agent_ebpf::labels::{
    MAX_ID_WORDS, MAX_PAIR_WORDS, MAX_SET_WORDS, MAX_VALUE_BYTES, PairHeader, mix,
};
use pilotlight_agent_ebpf::maps::Trigger;
use pilotlight_agent_ebpf::record::Header;

use super::read;
use crate::scratch::reload;

const PAIR_ROOM: usize = MAX_PAIR_WORDS.next_power_of_two();

#[repr(C)]
pub struct Pairs {
    set: List<{ 2 * MAX_SET_WORDS }>,
    ids: List<{ 2 * MAX_ID_WORDS }>,
    /// The label that is being read: its hash so far, the length of its last text, and its words.
    hash: u64,
    text_bytes: u64,
    pair_words: u64,
    pair: [u64; 2 * PAIR_ROOM],
}

/// Labels that lie end to end in the first half of `ROOM` words.
#[repr(C)]
struct List<const ROOM: usize> {
    /// The sum of their hashes, as Go's maps have no order.
    hash: u64,
    length: u64,
    words: [u64; ROOM],
}

impl Pairs {
    #[inline(always)]
    pub fn clear(&mut self) {
        self.set.clear();
        self.ids.clear();
    }

    /// Begins a label. `seed` is hashed with its texts.
    #[inline(always)]
    pub fn begin(&mut self, seed: u64) {
        (self.hash, self.pair_words) = (seed, 1);
    }

    /// Adds the label's name or its value.
    #[inline(always)]
    pub fn take_text(&mut self, address: u64, bytes: u64) -> Option<()> {
        self.text_bytes = bytes.min(MAX_VALUE_BYTES);
        let bytes = reload(&self.text_bytes) % (2 * MAX_VALUE_BYTES);
        let first = reload(&self.pair_words) as usize % PAIR_ROOM;
        self.pair[first + bytes as usize / 8] = 0;
        read(&mut self.pair[first..], bytes, address)?;
        self.pair_words = first as u64 + bytes.div_ceil(8);
        for index in 0..MAX_VALUE_BYTES as usize / 8 {
            if 8 * index as u64 >= reload(&self.text_bytes) {
                break;
            }
            self.hash = mix(reload(&self.hash), self.pair[first + index]);
        }
        Some(())
    }

    /// What [`Self::hash`] is after a seed of 0 and this text.
    pub const fn hash_of(text: &str) -> u64 {
        let (mut hash, mut word, mut index) = (0, 0, 0);
        while index < text.len() {
            word |= (text.as_bytes()[index] as u64) << (8 * (index % 8));
            index += 1;
            if index % 8 == 0 || index == text.len() {
                (hash, word) = (mix(hash, word), 0);
            }
        }
        hash
    }

    #[inline(always)]
    pub fn hash(&self) -> u64 {
        reload(&self.hash)
    }

    /// The first 16 bytes of the label's first text.
    #[inline(always)]
    pub fn text(&self) -> [u64; 2] {
        [reload(&self.pair[1]), reload(&self.pair[2])]
    }

    /// Ends the label, and adds it to the IDs or to the set.
    #[inline(always)]
    pub fn finish(&mut self, header: PairHeader, is_id: bool) {
        self.pair[0] = header.0;
        let hash = mix(self.hash(), header.0);
        let words = reload(&self.pair_words) as usize % PAIR_ROOM;
        if is_id {
            self.ids.push(&self.pair, words, hash);
        } else {
            self.set.push(&self.pair, words, hash);
        }
    }

    #[inline(always)]
    pub fn add_hashes_to(&mut self, header: &mut Header) {
        if reload(&self.set.length) != 0 {
            header.key.labels = mix(header.key.labels, self.set.hash) | 1;
        }
        // A wait is timed under its key, in which IDs have no place.
        if header.trigger == Trigger::WAIT {
            self.ids.clear();
        }
        if reload(&self.ids.length) != 0 {
            header.ids = self.ids.hash | 1;
        }
    }

    /// Copies the set to the start of `to`, and gives the words that it takes.
    #[inline(always)]
    pub fn write_set(&self, to: &mut [u64]) -> u16 {
        self.set.write(to)
    }

    #[inline(always)]
    pub fn write_ids(&self, to: &mut [u64]) -> u16 {
        self.ids.write(to)
    }
}

impl<const ROOM: usize> List<ROOM> {
    #[inline(always)]
    fn clear(&mut self) {
        // SAFETY: references are valid for writes. This keeps zeros from becoming a `memset` call.
        unsafe {
            core::ptr::write_volatile(&raw mut self.hash, 0);
            core::ptr::write_volatile(&raw mut self.length, 0);
        }
    }

    #[inline(always)]
    fn length(&self) -> usize {
        reload(&self.length) as usize % (ROOM / 2)
    }

    #[inline(always)]
    fn push(&mut self, pair: &[u64], words: usize, hash: u64) {
        const { assert!(PAIR_ROOM <= ROOM / 2) };
        let length = self.length();
        copy(&mut self.words[length..], pair, words);
        if length + words < ROOM / 2 {
            self.length = (length + words) as u64;
            self.hash = self.hash.wrapping_add(hash);
        }
    }

    #[inline(always)]
    fn write(&self, to: &mut [u64]) -> u16 {
        let length = self.length();
        if length != 0 {
            copy(to, &self.words, length);
        }
        length as u16
    }
}

#[inline(always)]
fn copy(to: &mut [u64], from: &[u64], words: usize) {
    // SAFETY: each caller's slices have that many words, and do not overlap.
    unsafe {
        bpf_probe_read_kernel(to.as_mut_ptr().cast(), 8 * words as u32, from.as_ptr().cast())
    };
}
