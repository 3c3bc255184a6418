//! Reads the user's stack through a window, since a helper call costs more than the rest of a step.

use aya_ebpf::helpers::generated::bpf_probe_read_user;

use crate::scratch::reload;

const WORDS: usize = 64;
/// A window starts at a multiple of its size, so it never reaches into a page that is not present.
const BYTES: u64 = 8 * WORDS as u64;
/// No window starts at an odd address.
const NOWHERE: u64 = 1;

#[repr(C)]
pub struct StackWindow {
    start: u64,
    words: [u64; WORDS],
}

impl StackWindow {
    #[inline(always)]
    pub fn clear(&mut self) {
        self.start = NOWHERE;
    }

    /// A failed read leaves the window useless, and ends the walk.
    #[inline(always)]
    pub fn read(&mut self, address: u64) -> Option<u64> {
        // The low bits stay, so that an address that is not a word's matches no window.
        let start = address & !(BYTES - 8);
        if start != reload(&self.start) {
            self.start = start;
            let to = self.words.as_mut_ptr().cast();
            // SAFETY: the helper checks the source, and the size is the destination's.
            if start & 7 != 0 || unsafe { bpf_probe_read_user(to, BYTES as u32, start as _) } != 0 {
                return None;
            }
        }
        Some(self.words[(address >> 3) as usize % WORDS])
    }
}
