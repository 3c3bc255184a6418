//! Tells the objects that CPython keeps for its next use, and does not give back to its allocator.
//!
//! The function that keeps one often has it from another that dropped it, and that other then
//! allocates the next. So the stack of such a block says nothing about who holds it.

use crate::runtimes::Memory;

/// The frame that they get in place of a stack.
pub(super) const REUSED: &str = "[dicts, lists, tuples and numbers, which Python hands on]";

/// The offsets of an object's type in its block, without and with the collector's header.
const TYPE_OFFSETS: [u32; 2] = [8, 24];
const TYPE_NAME: u32 = 24;
/// From this version, small integers are reused too.
const REUSES_INTEGERS: u8 = 14;

/// Whether the block at this address holds such an object. `minor` is 0 for any Python before 3.11.
pub(super) fn is_reused(block: u64, minor: u8, memory: &Memory<'_>) -> bool {
    let type_name = |offset| memory.c_string(memory.get(memory.get(block, offset)?, TYPE_NAME)?, 8);
    let has_free_list = |name: String| {
        ["dict", "list", "tuple", "float"].contains(&&*name)
            || name == "int" && minor >= REUSES_INTEGERS
    };
    // The keys of a small dict have no type. They have one owner and eight slots, which since 3.11
    // are written as logarithms.
    let is_small_table = match memory.get::<[u64; 2]>(block, 0) {
        Some([1, slots]) => {
            if minor == 0 {
                slots == 8
            } else {
                slots & 0xffff == 0x0303
            }
        }
        _ => false,
    };
    is_small_table || TYPE_OFFSETS.into_iter().filter_map(type_name).any(has_free_list)
}
