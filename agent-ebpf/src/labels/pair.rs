//! One label in a record: a [`PairHeader`], its name and its value. Zeros pad each text to whole words.

/// The labels that are read of one goroutine or one thread context. Any others are left out.
pub const MAX_PAIRS: usize = 16;
/// A label with a longer name is left out.
pub const MAX_NAME_BYTES: u64 = 64;
/// A longer value is cut, and marked as cut.
pub const MAX_VALUE_BYTES: u64 = 128;
pub const MAX_PAIR_WORDS: usize = 1 + (MAX_NAME_BYTES + MAX_VALUE_BYTES) as usize / 8;
/// The room for a sample's set, and for its IDs. A label that does not fit is left out.
pub const MAX_SET_WORDS: usize = 256;
pub const MAX_ID_WORDS: usize = 32;

/// What a label is and how long its texts are, in one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PairHeader(pub u64);

impl PairHeader {
    /// The kind of a label whose name follows. A kind below it is the index of a thread context's
    /// attribute, whose name the agent has.
    pub const NAMED: u16 = 256;
    /// The value is a trace's ID and then a span's, in 16 and 8 bytes.
    pub const SPAN: u16 = 257;
    pub const ENDPOINT: u16 = 258;

    /// `value_bytes` is the length before any cut.
    #[inline(always)]
    pub fn new(kind: u16, name_bytes: u64, value_bytes: u64) -> Self {
        Self(u64::from(kind) << 16 | name_bytes << 8 | value_bytes.min(MAX_VALUE_BYTES + 1))
    }

    pub fn kind(self) -> u16 {
        (self.0 >> 16) as u16
    }

    pub fn name_bytes(self) -> usize {
        usize::from((self.0 >> 8) as u8)
    }

    pub fn value_bytes(self) -> usize {
        (self.0 & 0xff).min(MAX_VALUE_BYTES) as usize
    }

    pub fn is_cut(self) -> bool {
        self.0 & 0xff > MAX_VALUE_BYTES
    }
}
