//! Hashes a thread's name without its number, so that the threads of a pool are counted together.
//!
//! It works on eight bytes at once, and marks a byte by setting its highest bit. A loop over the
//! bytes would give the verifier a path for each length of name.

use super::mix;

const ONES: u64 = u64::MAX / 0xff;
const MARKS: u64 = 0x80 * ONES;

/// The hash of the labels `process` and `thread`. Threads share one only if the agent gives them
/// the same label. It is never 0.
#[inline(always)]
pub fn hash_of_names(process: [u64; 2], thread: [u64; 2]) -> u64 {
    let [process, thread] = [terminated(process), terminated(thread)];
    let of_process = mix(mix(1, process[0]), process[1]);
    if (process[0] ^ thread[0]) | (process[1] ^ thread[1]) == 0 {
        return of_process | 1;
    }
    let [low, high] = thread;
    // In `Thread-3 (serve2)` the pool's number is not the last one, so all are kept.
    let has_bracket = equal_to(low, b'(') | equal_to(high, b'(') != 0;
    let stem = match (has_bracket, up_to_number(high)) {
        (true, _) => thread,
        (false, 0) => [up_to_number(low), 0],
        (false, high) => [low, high],
    };
    let has_number = (stem[0] ^ low) | (stem[1] ^ high) != 0;
    mix(mix(mix(of_process, stem[0]), stem[1]), has_number.into()) | 1
}

/// Older kernels leave the end of a longer, earlier name after the zero.
#[inline(always)]
fn terminated([low, high]: [u64; 2]) -> [u64; 2] {
    let before_zero = |word: u64| {
        let zeros = equal_to(word, 0);
        word & ((zeros & zeros.wrapping_neg()) >> 7).wrapping_sub(1)
    };
    [before_zero(low), if equal_to(low, 0) == 0 { before_zero(high) } else { 0 }]
}

/// The word without the digits that end it.
#[inline(always)]
fn up_to_number(word: u64) -> u64 {
    let mut kept = at_least(word ^ (u64::from(b'0') * ONES), 10) & at_least(word, 1);
    kept |= kept >> 8;
    kept |= kept >> 16;
    kept |= kept >> 32;
    word & (kept | (kept - (kept >> 7)))
}

#[inline(always)]
fn equal_to(word: u64, byte: u8) -> u64 {
    at_least(word ^ (u64::from(byte) * ONES), 1) ^ MARKS
}

/// Marks the bytes that are `least` or more.
#[inline(always)]
fn at_least(word: u64, least: u64) -> u64 {
    (((word & !MARKS) + (0x80 - least) * ONES) | word) & MARKS
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The names in a row share a hash, and no two rows do.
    #[test]
    fn only_the_threads_of_one_pool_share_a_hash() {
        let pools: [&[&str]; 11] = [
            &["python3", "python3\0old"],
            &["python4", "python31"],
            &["python", "python\x0012"],
            &["pool-1-thread-1", "pool-1-thread-9"],
            &["pool-2-thread-1"],
            &["worker-7", "worker-12345678"],
            &["12345678a1", "12345678a22"],
            &["12345679a1"],
            &["é1", "é2"],
            &["T-1 (serve2"],
            &["T-1 (serve3"],
        ];
        let words = |name: &str| {
            let mut bytes = [0; 16];
            bytes[..name.len()].copy_from_slice(name.as_bytes());
            bytemuck::cast(bytes)
        };
        let hash = |thread: &str| hash_of_names(words("python3"), words(thread));
        for (index, pool) in pools.iter().enumerate() {
            assert!(pool.iter().all(|thread| hash(thread) == hash(pool[0])), "{pool:?}");
            assert!(pools[..index].iter().all(|other| hash(other[0]) != hash(pool[0])), "{pool:?}");
        }
    }
}
