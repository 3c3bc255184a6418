//! CPython keeps a chain of frames for each thread, apart from the native stack.

use bytemuck::{Pod, Zeroable};

use super::{Reference, field};

/// Threads that are looked at, over all interpreters.
pub const MAX_THREADS: usize = 1024;
/// A deeper chain keeps its leaf end.
pub const MAX_FRAMES: usize = 512;
/// A thread's ID is where libc keeps its data: at the thread pointer, or on arm64 just below it.
const MAX_THREAD_DATA_BYTES: u64 = 4096;
/// A frame's marker is in these bits of a reference's position.
pub const MARKER_SHIFT: u32 = 56;

/// All but the first two are offsets of fields.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Settings {
    /// The address of the pointer to the first interpreter.
    pub interpreters: u64,
    pub position_mask: u64,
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
    pub fn step(&self, frame: u64, read: impl Fn(u64) -> u64 + Copy) -> (Reference, u64) {
        // From 3.14, the low bits are flags.
        let code = field(read, frame, self.frame_code) & !7;
        let marker = if self.frame_marker == 0 { 0 } else { field(read, frame, self.frame_marker) };
        let position = field(read, frame, self.frame_position) & self.position_mask;
        let position = position | marker << MARKER_SHIFT;
        let reference = Reference { address: code, position, check: self.check(code, read) };
        (reference, field(read, frame, self.frame_previous))
    }

    /// Code that is made in a loop gets the same addresses again, so the name's hash is in it.
    #[inline(always)]
    pub fn check(&self, code: u64, read: impl Fn(u64) -> u64 + Copy) -> u64 {
        field(read, field(read, code, self.code_name), self.string_hash)
            ^ field(read, code, self.code_file)
            ^ field(read, code, self.code_first_line) << 32
    }
}
