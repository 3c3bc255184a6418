//! The frames of a virtual thread that are frozen in the heap, on x86-64.
//!
//! A virtual thread that wakes gets only its top frames back. The last of them returns to a barrier,
//! which fetches more from the thread's stack chunks:
//!
//! ```text
//! native stack                       heap
//! | thawed frames     |
//! | return barrier    |
//! | stack arguments   |
//! | ContinuationEntry | -> Continuation.tail -> StackChunk -> parent -> …
//! | carrier's frames  |                         | frozen frames |
//! ```
//!
//! The layouts are those of HotSpot's `continuationEntry.hpp` and `stackChunkFrameStream_x86.inline.hpp`.

use bytemuck::{Pod, Zeroable};

use super::compiled::{Blob, compiled};
use super::{CALLERS_SP, INTERPRETED, METHOD, Settings, X86_64_BYTECODE, interpreted};
use crate::runtimes::{ReadMemory, Reference};
use crate::unwind::{End, Registers};

/// Values of [`Continuations::pointer_shift`]: pointers are whole addresses, or they are ZGC's.
pub const WIDE: u32 = 64;
pub const COLOURED: u32 = 65;

/// Where an interpreted frame says how many words up its first variable is.
const LOCALS: u64 = 56;
/// How far the entry is looked for, past the stack arguments of the last frame.
const MAX_SEARCHED_WORDS: u64 = 32;

/// How to reach one JVM's frozen frames. The fields after `pointer_shift` are offsets in objects.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Continuations {
    /// 0 in a JVM that has no virtual threads.
    pub return_barrier: u64,
    /// It holds the address to which a continuation's first frame returns. 0 if chunks cannot be read.
    pub entry_pc_variable: u64,
    /// A compressed pointer is shifted and added to this.
    pub pointer_base: u64,
    pub pointer_shift: u32,
    pub continuation_tail: u32,
    pub chunk_parent: u32,
    pub chunk_stack: u32,
    /// Words from the start of the chunk's stack: to its top frame, and to the end of its last.
    pub chunk_sp: u32,
    pub chunk_end: u32,
    /// If not 0, the end is lower by the number here, as before JDK 23.
    pub chunk_arguments: u32,
    pub unused: u32,
}

/// A frozen frame.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Cursor {
    /// The `ContinuationEntry`, or 0 until it is found.
    pub entry: u64,
    chunk: u64,
    end: u64,
    /// At or past `end` once the chunk has no more frames.
    sp: u64,
    /// Where the callee saved the frame's `rbp` and, a word above, its return address.
    link: u64,
}

impl Continuations {
    /// The object that a field points to, or 0.
    #[inline(always)]
    fn object(&self, holder: u64, offset: u32, memory: impl ReadMemory) -> u64 {
        let word = memory.field(holder, offset);
        match self.pointer_shift {
            WIDE => word,
            // One of four bits is set, and the address begins right above it.
            COLOURED => word >> (13 + (0x3_0002_0100_u64 >> (4 * (word >> 12 & 15)) & 3)),
            _ if word as u32 == 0 => 0,
            shift => self.pointer_base.wrapping_add(u64::from(word as u32).wrapping_shl(shift)),
        }
    }

    /// The top frame of a chunk.
    #[inline(always)]
    fn top_of(&self, chunk: u64, entry: u64, memory: impl ReadMemory) -> Cursor {
        let bytes = |offset: u32| 8 * u64::from(memory.field(chunk, offset) as u32);
        let stack = chunk.wrapping_add(self.chunk_stack.into());
        let arguments = if self.chunk_arguments == 0 { 0 } else { bytes(self.chunk_arguments) };
        let sp = stack.wrapping_add(bytes(self.chunk_sp));
        let end = stack.wrapping_add(bytes(self.chunk_end)).wrapping_sub(arguments);
        Cursor { entry, chunk, end, sp, link: sp.wrapping_sub(16) }
    }
}

impl Settings {
    /// Whether a frame is only a return address and a frame pointer, as that of the stub that yields
    /// is. A compiled method that calls anything has a larger one.
    #[inline(always)]
    pub fn is_stub(&self, frame: Reference, memory: impl ReadMemory) -> bool {
        frame.position & INTERPRETED == 0
            && self.frame_bytes(&Blob::read(frame.address, memory)) == 16
    }

    /// The first frozen frame, where `at` is a return to the barrier.
    #[inline(always)]
    pub fn first_frozen(&self, at: &Registers, memory: impl ReadMemory) -> Option<Cursor> {
        let layout = &self.continuations;
        if layout.entry_pc_variable == 0 {
            return None;
        }
        (0..MAX_SEARCHED_WORDS).find_map(
            #[inline(always)]
            |index| {
                // An entry is aligned, and has its continuation in its second or third word.
                let before = at.sp.wrapping_add(8 * index);
                let entry = before & !15;
                let continuation = memory.field(before, 8);
                let mut top = layout.top_of(
                    layout.object(continuation, layout.continuation_tail, memory),
                    entry,
                    memory,
                );
                if top.sp >= top.end {
                    top = layout.top_of(
                        layout.object(top.chunk, layout.chunk_parent, memory),
                        entry,
                        memory,
                    );
                }
                (top.sp < top.end && self.heap_of(memory.field(top.link, 8)).0 != 0).then_some(top)
            },
        )
    }

    /// The frame at `at`, and the next. Past a chunk's last frame, it goes to the top of the next chunk.
    #[inline(always)]
    pub fn step_frozen(
        &self,
        at: &Cursor,
        memory: impl ReadMemory,
    ) -> Result<(Option<Reference>, Option<Cursor>), End> {
        let layout = &self.continuations;
        if at.sp.wrapping_add(16) >= at.end {
            let parent = memory.settle(layout.object(at.chunk, layout.chunk_parent, memory));
            return Ok((None, (parent != 0).then(|| layout.top_of(parent, at.entry, memory))));
        }
        let pc = memory.field(at.link, 8);
        if self.is_interpreted(pc) {
            // A chunk can be moved, so these are kept as distances in words.
            let from = |base: u64, slot: u64| base.wrapping_add(memory.word(slot).wrapping_mul(8));
            let fp = from(at.link, at.link);
            let is_last = from(fp, fp.wrapping_sub(LOCALS)).wrapping_add(8) >= at.end;
            let sp = if is_last { at.end } else { from(fp, fp.wrapping_sub(CALLERS_SP)) };
            let slot = |below: u64| memory.word(fp.wrapping_sub(below));
            let method = slot(METHOD);
            let reference = interpreted(method, slot(X86_64_BYTECODE), self.check(method, memory));
            return Ok((Some(reference), Some(Cursor { sp, link: fp, ..*at })));
        }
        let blob @ 1.. = memory.settle(self.find_blob(pc, memory).unwrap_or(0)) else {
            return Err(End::VirtualThread);
        };
        let blob = Blob::read(blob, memory);
        let bytes @ 1.. = self.frame_bytes(&blob) else { return Err(End::VirtualThread) };
        let sp = at.sp.wrapping_add_signed(bytes.into());
        let next = Cursor { sp, link: sp.wrapping_sub(16), ..*at };
        let offset = pc.wrapping_sub(self.code_start(&blob)) as u32;
        let compile_id = memory.field(blob.address, self.nmethod_compile_id) as u32;
        Ok((Some(compiled(blob.address, offset, compile_id, 1)), Some(next)))
    }
}
