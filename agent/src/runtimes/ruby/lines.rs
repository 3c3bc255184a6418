//! Finds the line of an instruction.
//!
//! An iseq has an entry for each run of instructions on one line, and a bit vector that marks where
//! the runs begin. An instruction's entry is the rank of its bit. `iseq.c` keeps the ranks so:
//!
//! ```text
//! | 54 ranks of 7 bits, 9 to a word | block | block | …
//! block: | rank before it | 7 ranks of 9 bits, for its later words | 8 words of bits |
//! ```

use crate::runtimes::Memory;

const IMMEDIATE: u32 = 54;
const IMMEDIATE_BYTES: u64 = 48;
const BLOCK_BYTES: u64 = 80;
/// `iseq_insn_info_entry`, which begins with the line.
const ENTRY_BYTES: u64 = 12;

/// `info` is the address of an iseq's `insns_info`, and `index` is in words of its instructions.
pub(super) fn find(info: u64, index: u32, memory: &Memory) -> Option<u32> {
    let [entries, _, count, ranks]: [u64; 4] = memory.get(info, 0)?;
    let count = u64::from(count as u32);
    let rank = if count == 1 { 1 } else { rank(ranks, index, memory)? };
    let entry = rank.checked_sub(1).filter(|&entry| entry < count)?;
    memory.get::<i32>(entries.wrapping_add(entry * ENTRY_BYTES), 0)?.try_into().ok()
}

/// How many bits are set, up to and with that at `index`.
fn rank(table: u64, index: u32, memory: &Memory) -> Option<u64> {
    let Some(index) = index.checked_sub(IMMEDIATE) else {
        return Some(memory.get::<u64>(table, index / 9 * 8)? >> (index % 9 * 7) & 0x7f);
    };
    let block = table.wrapping_add(IMMEDIATE_BYTES + u64::from(index / 512) * BLOCK_BYTES);
    let [before, of_words, bits @ ..]: [u64; 10] = memory.get(block, 0)?;
    let word = index % 512 / 64;
    let in_block = word.checked_sub(1).map_or(0, |earlier| of_words >> (earlier * 9) & 0x1ff);
    let in_word = (bits[word as usize] << (63 - index % 64)).count_ones();
    Some(u64::from(before as u32) + in_block + u64::from(in_word))
}
