//! The sample in the making, which one stage hands to the next.

use aya_ebpf::helpers::bpf_get_smp_processor_id;
use pilotlight_agent_ebpf::labels::{MAX_ID_WORDS, MAX_SET_WORDS};
use pilotlight_agent_ebpf::maps::{COUNT_STAGE, Control, Mapping, TargetKey, Thinning, Trigger};
use pilotlight_agent_ebpf::record::{
    Header, MAX_COPY_BYTES, MAX_FRAMES_UNDER_PYTHON, MAX_KERNEL_FRAMES, RawFrame,
};
use pilotlight_agent_ebpf::runtimes::{Claim, Reference, hotspot, interpreter, python};
use pilotlight_agent_ebpf::unwind::Registers;

use crate::allocations::Walked;
use crate::call_sites::CallSites;
use crate::labels::Labels;
use crate::maps::SCRATCH;
use crate::memory::Reads;
use crate::registers::SavedRegisters;
use crate::rules::RecentRules;

/// A runtime's frame takes three.
const MAX_FRAME_WORDS: usize =
    MAX_KERNEL_FRAMES + 3 * (python::MAX_FRAMES + 1) + MAX_FRAMES_UNDER_PYTHON;

/// One CPU's working memory: the record that is being built, the walk's state, and the caches.
#[repr(C)]
pub struct Scratch {
    pub reads: Reads,
    pub saved_registers: SavedRegisters,
    /// 1 if the ring was filling up when this CPU last looked. Only then does each tick look at it.
    pub was_ring_high: u32,
    /// As in [`Control`].
    pub withdrawn_tables: u32,
    /// The mapping of the last frame, which is most often that of the next.
    pub mapping: Mapping,
    /// The packed rule of the frame being walked.
    pub rule: u64,
    pub claim: Claim,
    /// What a loop hands to its next round. See [`reload`].
    pub carried: u64,
    /// The thread's `PyThreadState`, or 0, and its innermost Python frame.
    pub python_thread: u64,
    pub python_frame: u64,
    pub interpreted: interpreter::Cursor,
    pub frozen: hotspot::Cursor,
    /// The index in `words` of the innermost Java frame, if it may have called the JVM.
    pub java_caller: u32,
    /// The frames of the native stack that have been walked, and the stages that have run.
    pub depth: u32,
    pub stages: u32,
    /// The stage that counts the sample once the walk has ended.
    pub last_stage: u32,
    pub allocation: Walked,
    pub labels: Labels,
    /// The record starts here.
    pub header: Header,
    /// The frames, and right after the last one the labels and the copy of the stack.
    pub words: [u64; MAX_FRAME_WORDS + MAX_SET_WORDS + MAX_ID_WORDS + MAX_COPY_BYTES / 8],
    /// These are last, as an instruction reaches only the first 32 KiB of a struct by itself.
    pub rules: RecentRules,
    pub call_sites: CallSites,
}

impl Scratch {
    #[inline(always)]
    pub fn of_this_cpu() -> Option<&'static mut Self> {
        // SAFETY: the kernel runs one perf event program at a time on a CPU, and this slot is that
        // CPU's alone. Uprobes have other slots, which they claim.
        unsafe { SCRATCH.get_ptr_mut(bpf_get_smp_processor_id())?.as_mut() }
    }

    #[inline(always)]
    pub fn begin(
        &mut self,
        target: TargetKey,
        trigger: Trigger,
        thinning: Thinning,
        control: &Control,
    ) {
        self.reads.begin();
        self.withdrawn_tables = control.withdrawn_tables;
        self.mapping.end = 0;
        self.claim.stage = 0;
        self.frozen.entry = 0;
        (self.depth, self.stages) = (0, 0);
        self.last_stage = COUNT_STAGE;
        self.python_thread = 0;
        self.labels.pairs.clear();
        self.header.ids = 0;
        self.header.key.target = target;
        self.header.key.hash = [0x243f_6a88_85a3_08d3, 0x1319_8a2e_0370_7344];
        self.header.epoch = control.epoch;
        self.header.kernel_frames = 0;
        self.header.frames = 0;
        self.header.trigger = trigger;
        self.header.thinning = thinning;
    }

    /// Stores each word by itself. The compiler would join those that are zero into a `memset` call.
    #[inline(always)]
    pub fn set_registers(&mut self, Registers { pc, sp, fp, lr, returned, kept }: Registers) {
        let to = &mut self.header.registers;
        (to.pc, to.sp, to.fp) = (pc, sp, fp);
        // SAFETY: references are valid for writes.
        unsafe {
            core::ptr::write_volatile(&raw mut to.lr, lr);
            core::ptr::write_volatile(&raw mut to.returned, returned);
            core::ptr::write_volatile(&raw mut to.kept, kept);
        }
    }

    /// Adds a word to the hash: two unrelated multiply-and-shift lanes, as BPF has no wide multiply.
    #[inline(always)]
    pub fn mix(&mut self, word: u64) {
        let [left, right] = self.header.key.hash;
        let left = (left ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let right = right.wrapping_add(word).wrapping_mul(0xd6e8_feb8_6659_fd93);
        self.header.key.hash = [left ^ left >> 32, right ^ right >> 29];
    }

    /// The words that the frames take, in a form whose bound the verifier can see.
    #[inline(always)]
    pub fn frames(&self) -> usize {
        usize::from(reload(&self.header.frames)).min(MAX_FRAME_WORDS)
    }

    /// The same for the frames and the labels together.
    #[inline(always)]
    pub fn frames_and_labels(&self) -> usize {
        self.frames_and_set() + usize::from(reload(&self.header.id_words)) % MAX_ID_WORDS
    }

    #[inline(always)]
    fn frames_and_set(&self) -> usize {
        self.frames() + usize::from(reload(&self.header.set_words)) % MAX_SET_WORDS
    }

    /// Puts the labels after the frames, and leaves out what the header says that the record omits.
    #[inline(always)]
    pub fn complete_record(&mut self) {
        if reload(&self.header.omits_frames) != 0 {
            self.header.frames = 0;
        }
        self.header.set_words = 0;
        if reload(&self.header.omits_set) == 0 {
            let at = self.frames();
            self.header.set_words = self.labels.pairs.write_set(&mut self.words[at..]);
        }
        let at = self.frames_and_set();
        self.header.id_words = self.labels.pairs.write_ids(&mut self.words[at..]);
    }

    #[inline(always)]
    pub fn push(&mut self, frame: RawFrame) {
        let index = self.frames();
        self.words[index] = frame.0;
        self.header.frames = index as u16 + 1;
        self.mix(frame.0);
    }

    /// The runtime's frame that begins at the word `index`.
    #[inline(always)]
    pub fn reference_at(&self, index: usize) -> Option<Reference> {
        // Reading it back keeps the mask, without which an older verifier sees no bound.
        let at = reload(&index) % MAX_FRAME_WORDS.next_power_of_two();
        let address = self.words[at] & !Reference::TAG_MASK;
        let reference =
            Reference { address, position: self.words[at + 1], check: self.words[at + 2] };
        (index < self.frames()).then_some(reference)
    }

    #[inline(always)]
    pub fn push_reference(&mut self, Reference { address, position, check }: Reference) {
        let index = self.frames();
        self.header.frames = index as u16 + 3;
        let first = address & !Reference::TAG_MASK | Reference::TAG;
        for (at, word) in [(index, first), (index + 1, position), (index + 2, check)] {
            // SAFETY: a reference is valid for writes. This keeps zeros from becoming a `memset` call.
            unsafe { core::ptr::write_volatile(&raw mut self.words[at], word) };
            self.mix(word);
        }
    }
}

/// Reads a value again from the map. The verifier knows nothing of map contents, so paths that
/// differ only in how they came by the value become one, and are checked once.
#[inline(always)]
pub fn reload<T: Copy>(value: &T) -> T {
    // SAFETY: a reference is valid for reads.
    unsafe { core::ptr::read_volatile(value) }
}
