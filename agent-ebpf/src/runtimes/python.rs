//! CPython keeps a chain of frames for each thread, apart from the native stack.

use bytemuck::{Pod, Zeroable};

use super::{Header, ReadWords, Reference, field};
use crate::unwind::Registers;

/// Threads that are looked at, over all interpreters.
pub const MAX_THREADS: usize = 1024;
/// A deeper chain keeps its leaf end.
pub const MAX_FRAMES: usize = 512;
/// A thread's ID is where libc keeps its data: at the thread pointer, or on arm64 just below it.
const MAX_THREAD_DATA_BYTES: u64 = 4096;
/// A frame's marker is in these bits of a reference's position.
pub const MARKER_SHIFT: u32 = 56;

/// No frame is smaller, and the fields that [`Settings`] names are within it. Only before 3.11 is
/// the position further on.
pub const FRAME_HEADER_BYTES: u32 = 80;

/// The JIT's frames take less than this, and with the interpreter's loop less than the second.
const JIT_WORDS: u64 = 64;
const LOOP_BYTES: u64 = 2048;

/// All but the first three are offsets of fields.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Settings {
    /// The address of the pointer to the first interpreter.
    pub interpreters: u64,
    pub position_mask: u64,
    /// The start and length of the parts of the interpreter's loop, in a build that can have a JIT.
    pub loop_parts: [[u64; 2]; 2],
    pub interpreter_next: u32,
    pub interpreter_threads: u32,
    pub thread_next: u32,
    pub thread_id: u32,
    pub thread_frame: u32,
    /// If not 0, `thread_frame` leads to a struct that has the frame at one less than this.
    pub holder_frame: u32,
    pub frame_previous: u32,
    pub frame_code: u32,
    pub frame_position: u32,
    /// A byte that tells where the interpreter was entered from C. 0 if there is none.
    pub frame_marker: u32,
    pub code_name: u32,
    pub code_file: u32,
    pub code_first_line: u32,
    pub string_hash: u32,
}

impl Settings {
    /// The innermost frame of the thread that has this thread pointer, or 0.
    ///
    /// The list of threads is searched, since thread-local storage differs with each libc and build.
    #[inline(always)]
    pub fn innermost(&self, thread_pointer: u64, read: impl Fn(u64) -> u64 + Copy) -> u64 {
        let (mut next_interpreter, mut thread) = (read(self.interpreters), 0);
        for _ in 0..MAX_THREADS {
            if thread == 0 {
                if next_interpreter == 0 {
                    break;
                }
                thread = field(read, next_interpreter, self.interpreter_threads);
                next_interpreter = field(read, next_interpreter, self.interpreter_next);
            }
            let id = field(read, thread, self.thread_id);
            if thread_pointer.wrapping_sub(id) < MAX_THREAD_DATA_BYTES {
                let frame = field(read, thread, self.thread_frame);
                let frame =
                    self.holder_frame.checked_sub(1).map_or(frame, |at| field(read, frame, at));
                // One thread has a state in each interpreter that it has run.
                if frame != 0 {
                    return frame;
                }
            }
            thread = field(read, thread, self.thread_next);
        }
        0
    }

    /// A frame, and its caller or 0.
    #[inline(always)]
    pub fn step(
        &self,
        frame: u64,
        read: impl Fn(u64) -> u64 + Copy,
        words: impl ReadWords,
    ) -> (Reference, u64) {
        let header = Header::<{ FRAME_HEADER_BYTES as usize / 8 }>::read(frame, words);
        // From 3.14, the low bits are flags.
        let code = header.field(self.frame_code) & !7;
        let marker = if self.frame_marker == 0 { 0 } else { header.field(self.frame_marker) };
        let caller = header.field(self.frame_previous);
        let position = if self.frame_position < FRAME_HEADER_BYTES {
            header.field(self.frame_position)
        } else {
            field(read, frame, self.frame_position)
        };
        let position = position & self.position_mask | marker << MARKER_SHIFT;
        (Reference { address: code, position, check: self.check(code, read) }, caller)
    }

    /// Whether `frame` is where the interpreter was entered just above `at`. Such a frame is a
    /// variable of the loop, on the native stack.
    #[inline(always)]
    pub fn is_entry_above(&self, frame: u64, at: &Registers) -> bool {
        frame.wrapping_sub(at.sp) < LOOP_BYTES
    }

    /// The call by which the loop entered the code of x86-64's JIT, which has neither tables nor
    /// frame pointers. `entry` is that loop's entry frame.
    ///
    /// `settle` returns its argument, in a way that makes a verifier forget how that was found.
    #[inline(always)]
    pub fn caller_of_jit(
        &self,
        at: &Registers,
        entry: u64,
        read: impl Fn(u64) -> u64,
        settle: impl Fn(u64) -> u64,
    ) -> Option<Registers> {
        // If the loop has a frame pointer, the JIT has left it alone or pushed it somewhere. It is the
        // nearest of the words that point above the loop's variables.
        let height = |word: u64| word.wrapping_sub(entry).wrapping_sub(1);
        let mut least = height(at.fp);
        for index in 0..JIT_WORDS {
            let slot = at.sp.wrapping_add(8 * index);
            let word = read(slot);
            let [[hot, hot_bytes], [cold, cold_bytes]] = self.loop_parts;
            let in_loop =
                word.wrapping_sub(hot) < hot_bytes || word.wrapping_sub(cold) < cold_bytes;
            if in_loop && follows_indirect_call(read(word.wrapping_sub(8))) {
                let fp = entry.wrapping_add(1).wrapping_add(least);
                return Some(Registers::returning_to(word, slot.wrapping_add(8), fp));
            }
            least = settle(least.min(height(word)));
        }
        None
    }

    /// Code that is made in a loop gets the same addresses again, so the name's hash is in it.
    #[inline(always)]
    pub fn check(&self, code: u64, read: impl Fn(u64) -> u64 + Copy) -> u64 {
        field(read, field(read, code, self.code_name), self.string_hash)
            ^ field(read, code, self.code_file)
            ^ field(read, code, self.code_first_line) << 32
    }
}

/// The caller of the x86-64 trampoline that `-X perf` makes for each function, if `at` is in one.
#[inline(always)]
pub fn caller_of_trampoline(at: &Registers, read: impl Fn(u64) -> u64) -> Option<Registers> {
    // After `call rcx` comes `add rsp, 8` or `pop rbp`, and then `ret`.
    let code = read(at.pc.wrapping_sub(2));
    let fp = if code << 8 == 0xc308_c483_48d1_ff00 {
        at.fp
    } else if code as u32 == 0xc35d_d1ff {
        read(at.sp)
    } else {
        return None;
    };
    Some(Registers::returning_to(field(read, at.sp, 8), at.sp.wrapping_add(16), fp))
}

/// Whether eight bytes of x86-64 code end in a call through a register, with or without an offset.
#[inline(always)]
fn follows_indirect_call(code: u64) -> bool {
    let has =
        |length: u32, mode: u16| (code >> (64 - 8 * length)) as u16 & 0xf8ff == mode << 8 | 0xff;
    has(2, 0xd0) || has(3, 0x50) || has(6, 0x90)
}
