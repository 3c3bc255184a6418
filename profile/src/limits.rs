//! What one block may hold. Encoding and decoding refuse the same things.

/// Bytes in all sections, once inflated.
pub const MAX_INFLATED_BYTES: usize = 128 << 20;
/// Frames in one stack.
pub const MAX_DEPTH: usize = 32_768;
/// Bytes in a frame's function, module, build ID or file. Longer ones are cut when interned.
pub const MAX_NAME_BYTES: usize = 16_384;
/// Slices.
pub const MAX_SLICES: usize = 262_144;
/// Rows in each table: strings, frames, stacks and samples.
pub const MAX_ROWS: usize = 8 << 20;
/// Labels on one series or sample, and reasons of one kind on one slice.
pub const MAX_LABELS: usize = 512;
/// Bytes in the name or value of a label, and in a type, unit or reason.
pub const MAX_LABEL_BYTES: usize = 4096;
/// Bytes that the labels and reasons of all slices and samples take in memory.
pub const MAX_LABEL_MEMORY_BYTES: usize = 256 << 20;
/// Events in a timeline.
pub const MAX_EVENTS: usize = 4 << 20;
/// Threads in a timeline.
pub const MAX_THREADS: usize = 262_144;
/// Seconds from a timeline's start to its end.
pub const MAX_TIMELINE_SECONDS: usize = 3600;
