//! CPython keeps a chain of frames for each thread, apart from the native stack.

use bytemuck::{Pod, Zeroable};

use super::{Fields, ReadMemory, Reference, SPREAD};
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
/// The fields of a code object that [`Settings`] names are within this many bytes.
pub const CODE_FIELDS_BYTES: u32 = 80;
/// The owner of a frame that lies right above its caller's, in the thread's stack of frames.
const OWNED_BY_THREAD: u8 = 0;
/// From 3.12, a frame whose owner is this or higher stands for a call from C, and has no function.
pub const OWNED_BY_C: u8 = 3;

/// The JIT's frames take less than this, and with the interpreter's loop less than the second.
const JIT_WORDS: u64 = 64;
const LOOP_BYTES: u64 = 2048;

/// How to walk one CPython's frames. All but the first three fields are offsets in its structs.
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
    /// A byte that says where the frame is kept. 0 before 3.11, when each is an object of its own.
    pub frame_owner: u32,
    /// Where the next four are measured from.
    pub code_fields: u32,
    pub code_name: u32,
    pub code_file: u32,
    pub code_first_line: u32,
    /// A number that each new code object gets. 0 before 3.12, which has none.
    pub code_version: u32,
    pub string_hash: u32,
    pub unused: u32,
}

impl Settings {
    /// The state and the innermost frame of the thread that has this thread pointer, or zeros.
    ///
    /// The list of threads is searched, since thread-local storage differs with each libc and build.
    #[inline(always)]
    pub fn innermost(&self, thread_pointer: u64, memory: impl ReadMemory) -> (u64, u64) {
        let (mut next_interpreter, mut thread) = (memory.word(self.interpreters), 0);
        for _ in 0..MAX_THREADS {
            if thread == 0 {
                if next_interpreter == 0 {
                    break;
                }
                thread = memory.field(next_interpreter, self.interpreter_threads);
                next_interpreter = memory.field(next_interpreter, self.interpreter_next);
            }
            let id = memory.field(thread, self.thread_id);
            if thread_pointer.wrapping_sub(id) < MAX_THREAD_DATA_BYTES {
                let frame = memory.field(thread, self.thread_frame);
                let frame =
                    self.holder_frame.checked_sub(1).map_or(frame, |at| memory.field(frame, at));
                // One thread has a state in each interpreter that it has run.
                if frame != 0 {
                    return (thread, frame);
                }
            }
            thread = memory.field(thread, self.thread_next);
        }
        (0, 0)
    }

    /// A frame, and its caller or 0.
    #[inline(always)]
    pub fn step(&self, frame: u64, memory: impl ReadMemory) -> (Reference, u64) {
        let header = Fields::<{ FRAME_HEADER_BYTES as usize / 8 }>(memory.prefetched(frame));
        // From 3.14, the low bits are flags.
        let code = header.at(self.frame_code) & !7;
        let marker = if self.frame_marker == 0 { 0 } else { header.at(self.frame_marker) };
        let caller = header.at(self.frame_previous);
        let position = if self.frame_position < FRAME_HEADER_BYTES {
            header.at(self.frame_position)
        } else {
            memory.field(frame, self.frame_position)
        };
        let position = memory.settle(position & self.position_mask | marker << MARKER_SHIFT);
        let owner = header.at(self.frame_owner) as u8;
        if self.frame_owner != 0 && owner == OWNED_BY_THREAD {
            memory.prefetch_below(frame);
        }
        let has_function = self.code_version == 0 || owner < OWNED_BY_C;
        let check = if has_function { self.check(code, memory) } else { 0 };
        (Reference { address: code, position, check }, caller)
    }

    /// Whether `frame` is where the interpreter was entered just above `at`. Such a frame is a
    /// variable of the loop, on the native stack.
    #[inline(always)]
    pub fn is_entry_above(&self, frame: u64, at: &Registers) -> bool {
        frame.wrapping_sub(at.sp) < LOOP_BYTES
    }

    /// The call by which the loop entered the code of x86-64's JIT, which has neither tables nor
    /// frame pointers. `entry` is that loop's entry frame.
    #[inline(always)]
    pub fn caller_of_jit(
        &self,
        at: &Registers,
        entry: u64,
        memory: impl ReadMemory,
    ) -> Option<Registers> {
        // If the loop has a frame pointer, the JIT has left it alone or pushed it somewhere. It is the
        // nearest of the words that point above the loop's variables.
        let height = |word: u64| word.wrapping_sub(entry).wrapping_sub(1);
        let mut least = height(at.fp);
        for index in 0..JIT_WORDS {
            let slot = at.sp.wrapping_add(8 * index);
            let word = memory.word(slot);
            let [[hot, hot_bytes], [cold, cold_bytes]] = self.loop_parts;
            let in_loop =
                word.wrapping_sub(hot) < hot_bytes || word.wrapping_sub(cold) < cold_bytes;
            if in_loop && follows_indirect_call(memory.word(word.wrapping_sub(8))) {
                let fp = entry.wrapping_add(1).wrapping_add(least);
                return Some(Registers::returning_to(word, slot.wrapping_add(8), fp));
            }
            least = memory.settle(least.min(height(word)));
        }
        None
    }

    /// Code that is made in a loop gets the same addresses again, so its version is in this. Without
    /// one it is the name's hash, which takes another read.
    #[inline(always)]
    pub fn check(&self, code: u64, memory: impl ReadMemory) -> u64 {
        let start = code.wrapping_add(self.code_fields.into());
        let fields = Fields::<{ CODE_FIELDS_BYTES as usize / 8 }>(memory.words(start));
        let name = fields.at(self.code_name);
        let identity = match fields.at(self.code_version) as u32 {
            version @ 1.. if self.code_version != 0 => {
                u64::from(version).wrapping_mul(SPREAD) ^ name
            }
            _ => memory.field(name, self.string_hash),
        };
        identity ^ fields.at(self.code_file) ^ fields.at(self.code_first_line) << 32
    }
}

/// The caller of the x86-64 trampoline that `-X perf` makes for each function, if `at` is in one.
#[inline(always)]
pub fn caller_of_trampoline(at: &Registers, memory: impl ReadMemory) -> Option<Registers> {
    // After `call rcx` comes `add rsp, 8` or `pop rbp`, and then `ret`.
    let code = memory.word(at.pc.wrapping_sub(2));
    let fp = if code << 8 == 0xc308_c483_48d1_ff00 {
        at.fp
    } else if code as u32 == 0xc35d_d1ff {
        memory.word(at.sp)
    } else {
        return None;
    };
    Some(Registers::returning_to(memory.field(at.sp, 8), at.sp.wrapping_add(16), fp))
}

/// Whether eight bytes of x86-64 code end in a call through a register, with or without an offset.
#[inline(always)]
fn follows_indirect_call(code: u64) -> bool {
    let has =
        |length: u32, mode: u16| (code >> (64 - 8 * length)) as u16 & 0xf8ff == mode << 8 | 0xff;
    has(2, 0xd0) || has(3, 0x50) || has(6, 0x90)
}
