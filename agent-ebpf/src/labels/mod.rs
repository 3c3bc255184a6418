//! Sample labels in the kernel: where a process keeps them, and the form in which they are sent.
//!
//! A sample has a *set* of labels, whose hash is part of the key that it is counted under. It may
//! also have *IDs*, which say what span was open. Those are in no key, so such a sample is sent.

mod pair;
mod source;
mod thread_name;

pub use self::pair::{
    MAX_ID_WORDS, MAX_NAME_BYTES, MAX_PAIR_WORDS, MAX_PAIRS, MAX_SET_WORDS, MAX_VALUE_BYTES,
    PairHeader,
};
pub use self::source::{GoLabels, LabelSource, LabelStage, ThreadContext};
pub use self::thread_name::hash_of_names;

/// Adds a word to the hash of some labels.
#[inline(always)]
pub const fn mix(hash: u64, word: u64) -> u64 {
    let product = (hash ^ word).wrapping_mul(crate::runtimes::SPREAD);
    let product = (product ^ product >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
    product ^ product >> 29
}
