//! A copy of some of the user's stack, since a helper call costs more than the rest of a step.

use aya_ebpf::helpers::generated::bpf_probe_read_user;

use crate::scratch::reload;

const WORDS: usize = 256;
const BYTES: u64 = 8 * WORDS as u64;
/// The most words that are taken from it at once.
const MAX_TAKEN: usize = 16;
/// A window ends with the page that is needed, as the next may not be present.
const IN_PAGE: u64 = 4095;
/// A frame's slots are not read strictly upwards.
const SLACK_BYTES: u64 = 64;

#[repr(C)]
pub struct Window {
    start: u64,
    bytes: u64,
    /// Passed through here, an index leaves the verifier nothing to track about its address.
    index: u64,
    words: [u64; WORDS + MAX_TAKEN],
}

impl Window {
    #[inline(always)]
    pub fn clear(&mut self) {
        self.bytes = 0;
    }

    #[inline(always)]
    pub fn holds(&self, address: u64, bytes: u64) -> bool {
        let offset = address.wrapping_sub(reload(&self.start));
        // One branch, as each costs an older verifier much. Neither may be negative.
        let room = reload(&self.bytes).wrapping_sub(bytes).wrapping_sub(offset);
        (offset | room) >> 63 == 0
    }

    /// Words that it [holds](Self::holds).
    #[inline(always)]
    pub fn get<const N: usize>(&mut self, address: u64) -> [u64; N] {
        const { assert!(N <= MAX_TAKEN) };
        self.index = address.wrapping_sub(reload(&self.start)) >> 3;
        let first = reload(&self.index) as usize % WORDS;
        core::array::from_fn(
            #[inline(always)]
            |index| reload(&self.words[first + index]),
        )
    }

    /// Words of a stack that is walked upwards.
    #[inline(always)]
    pub fn read<const N: usize>(&mut self, address: u64) -> Option<[u64; N]> {
        if address & 7 != 0 {
            return None;
        }
        self.reach(address, 8 * N as u64)?;
        Some(self.get(address))
    }

    /// The same with no `Option`, whose unset words an older verifier would see being loaded. A read
    /// that fails leaves zeros.
    #[inline(always)]
    pub fn read_or_zeros<const N: usize>(&mut self, address: u64) -> [u64; N] {
        let address = address & !7;
        self.reach(address, 8 * N as u64);
        self.get(address)
    }

    #[inline(always)]
    fn reach(&mut self, address: u64, bytes: u64) -> Option<()> {
        if self.holds(address, bytes) {
            return Some(());
        }
        let start = address.wrapping_sub(SLACK_BYTES).max(address & !IN_PAGE);
        let page_end = (address.wrapping_add(bytes - 1) | IN_PAGE).wrapping_add(1);
        self.fill(start, page_end.wrapping_sub(start))
    }

    /// Takes in what lies below `end`, for a stack that is walked downwards.
    #[inline(always)]
    pub fn fill_below(&mut self, end: u64) {
        let last = end.wrapping_sub(8);
        if !self.holds(last, 8) {
            let start = end.wrapping_sub(BYTES).max(last & !IN_PAGE) & !7;
            self.fill(start, end.wrapping_sub(start));
        }
    }

    #[inline(always)]
    fn fill(&mut self, start: u64, bytes: u64) -> Option<()> {
        // This form leaves a bound that the verifier can see, and that is the same on every path.
        self.bytes = bytes.min(BYTES).wrapping_sub(1);
        let bytes = (reload(&self.bytes) & (BYTES - 1)) + 1;
        self.start = start;
        self.bytes = bytes;
        // SAFETY: the helper checks the source, and the size is at most the destination's.
        if unsafe { bpf_probe_read_user(self.words.as_mut_ptr().cast(), bytes as u32, start as _) }
            != 0
        {
            self.clear();
            return None;
        }
        Some(())
    }
}
