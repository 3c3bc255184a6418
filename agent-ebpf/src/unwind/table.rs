//! The layout of a file's unwind table, and the search in it.
//!
//! A table is an array of words, keyed by file offset:
//!
//! | part | holds |
//! |---|---|
//! | word 0 | the first page, and the number of pages |
//! | word 1 | where the pages start, in half-words |
//! | rules | each distinct packed [`Rule`](super::Rule); the first applies outside the pages |
//! | pages | for each KiB of code and one more, where its rows start, in half-words |
//! | rows | a half-word each: a rule's number, over the offset in the page where it takes effect |
//!
//! A rule holds until the next row, even across pages, and one row precedes the first page's.

/// Small pages keep a search within one or two cache lines.
pub const PAGE_BITS: u32 = 10;
pub const PAGE_MASK: u32 = (1 << PAGE_BITS) - 1;
pub const HEADER_WORDS: u32 = 2;
/// A row has 22 bits for the number of its rule.
pub const MAX_RULES: usize = 1 << (32 - PAGE_BITS);

/// The packed rule for `offset`, or `None` if the table is malformed. `word` reads the table.
#[inline(always)]
pub fn find(offset: u32, word: impl Fn(u32) -> Option<u64>) -> Option<u64> {
    let half = |index: u32| word(index >> 1).map(|word| (word >> ((index & 1) * 32)) as u32);
    let pages = word(0)?;
    let page = (offset >> PAGE_BITS).wrapping_sub(pages as u32);
    let mut rule = 0;
    if page < (pages >> 32) as u32 {
        let entry = (word(1)? as u32).wrapping_add(page);
        let (mut low, mut high) = (half(entry)?, half(entry.wrapping_add(1))?);
        // The verifier needs a fixed bound. A page has at most one row for each byte.
        for _ in 0..=PAGE_BITS {
            if low >= high {
                break;
            }
            let middle = low.wrapping_add(high) >> 1;
            if half(middle)? & PAGE_MASK <= offset & PAGE_MASK {
                low = middle.wrapping_add(1);
            } else {
                high = middle;
            }
        }
        rule = half(low.wrapping_sub(1))? >> PAGE_BITS;
    }
    word(HEADER_WORDS + rule)
}
