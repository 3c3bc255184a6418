//! Reads the current task's memory for the runtimes' unwinders, in as few helper calls as it can.
//! A call costs about as much as the rest of a frame's step.

use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use pilotlight_agent_ebpf::runtimes::{MAX_PAIR_BYTES, ReadMemory, SPREAD, mix};

use crate::scratch::{Scratch, reload};
use crate::window::Window;

const FOUND_BITS: u32 = 7;
const KEPT_BITS: u32 = 8;
/// It is unrelated to [`SPREAD`], which keys are made with.
const SAMPLE_SPREAD: u64 = 0xd6e8_feb8_6659_fd93;
const SPAN_WORDS: usize = MAX_PAIR_BYTES as usize / 8;

/// What a CPU has lately read.
#[repr(C)]
pub struct Reads {
    kept: [Kept; 1 << KEPT_BITS],
    found: [Found; 1 << FOUND_BITS],
    /// From the first word of a pair to its second.
    span: [u64; SPAN_WORDS],
    pub stack: Window,
    /// The number of the sample.
    sample: u64,
    /// A hash of the process, if that has a runtime.
    pub process: u64,
    /// See [`ReadMemory::settle`].
    settled: u64,
}

/// An answer of [`ReadMemory::once`].
#[repr(C)]
struct Found {
    /// Made of its key and the number of its sample.
    tag: u64,
    words: [u64; 3],
}

/// An answer of [`ReadMemory::kept`].
#[repr(C)]
struct Kept {
    /// Made of its key and its process.
    tag: u64,
    word: u64,
}

impl Reads {
    #[inline(always)]
    pub fn begin(&mut self) {
        self.sample = self.sample.wrapping_add(1);
        self.stack.clear();
    }
}

/// The current task's memory, read through this CPU's caches. It points at [`Scratch::reads`], which
/// a stage that has one must not use in any other way.
#[derive(Clone, Copy)]
pub struct UserMemory(*mut Reads);

impl UserMemory {
    #[inline(always)]
    pub fn of(scratch: &mut Scratch) -> Self {
        Self(&raw mut scratch.reads)
    }

    #[inline(always)]
    pub fn sample(self) -> u64 {
        // SAFETY: the pointer is valid, and this CPU's alone.
        unsafe { reload(&(*self.0).sample) }
    }

    /// Makes a key of one process differ from those of any other.
    #[inline(always)]
    pub fn in_process(self, key: u64) -> u64 {
        // SAFETY: as in `sample`.
        mix(unsafe { reload(&(*self.0).process) }, key)
    }

    #[inline(always)]
    fn window<'a>(self) -> &'a mut Window {
        // SAFETY: as in `sample`. No caller keeps the reference.
        unsafe { &mut (*self.0).stack }
    }
}

impl ReadMemory for UserMemory {
    #[inline(always)]
    fn words<const N: usize>(self, address: u64) -> [u64; N] {
        let mut words = MaybeUninit::<[u64; N]>::uninit();
        // SAFETY: the helper checks the source, and fills the words, with zeros if it fails.
        unsafe {
            bpf_probe_read_user(words.as_mut_ptr().cast(), 8 * N as u32, address as _);
            words.assume_init()
        }
    }

    #[inline(always)]
    fn stack<const N: usize>(self, address: u64) -> [u64; N] {
        self.window().read_or_zeros(address)
    }

    #[inline(always)]
    fn prefetch_below(self, address: u64) {
        self.window().fill_below(address);
    }

    #[inline(always)]
    fn prefetched<const N: usize>(self, address: u64) -> [u64; N] {
        let window = self.window();
        if window.holds(address, 8 * N as u64) { window.get(address) } else { self.words(address) }
    }

    #[inline(always)]
    fn pair(self, address: u64, distance: u32) -> [u64; 2] {
        let last = (distance as usize / 8) % SPAN_WORDS;
        // SAFETY: as in `sample` and in `words`.
        unsafe {
            let span = &mut (*self.0).span;
            bpf_probe_read_user(span.as_mut_ptr().cast(), 8 * (last as u32 + 1), address as _);
            [span[0], span[last] >> (8 * (distance % 8))]
        }
    }

    #[inline(always)]
    fn once<const N: usize>(self, key: u64, find: impl FnOnce() -> [u64; N]) -> [u64; N] {
        let tag = key.wrapping_add(self.sample().wrapping_mul(SAMPLE_SPREAD));
        let index = (self.settle(key).wrapping_mul(SPREAD) >> (64 - FOUND_BITS)) as usize;
        // SAFETY: as in `sample`. `find` may use the same slot, so no reference is held meanwhile.
        unsafe {
            let slot = &raw mut (*self.0).found[index];
            if (&raw const (*slot).tag).read_volatile() != tag {
                let words = find();
                for (index, word) in words.into_iter().enumerate() {
                    (&raw mut (*slot).words[index]).write_volatile(word);
                }
                (&raw mut (*slot).tag).write_volatile(tag);
            }
            core::array::from_fn(
                #[inline(always)]
                |index| (&raw const (*slot).words[index]).read_volatile(),
            )
        }
    }

    #[inline(always)]
    fn kept(self, key: Option<u64>, find: impl FnOnce() -> (u64, bool)) -> u64 {
        let tag = self.settle(key.map_or(0, |key| self.in_process(key)));
        // SAFETY: as in `sample`. `find` does not use these slots.
        let slot = unsafe { &mut (*self.0).kept[(tag >> (64 - KEPT_BITS)) as usize] };
        if tag == 0 || reload(&slot.tag) != tag {
            let (word, went_well) = find();
            *slot = Kept { tag: if went_well { tag } else { 0 }, word };
        }
        reload(&slot.word)
    }

    #[inline(always)]
    fn settle(self, word: u64) -> u64 {
        // SAFETY: as in `sample`.
        unsafe {
            let settled = &raw mut (*self.0).settled;
            settled.write_volatile(word);
            settled.read_volatile()
        }
    }
}
