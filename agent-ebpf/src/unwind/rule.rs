//! How to get from a frame to its caller.

/// The register that a frame is measured from.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub enum Base {
    Sp,
    Fp,
}

/// Where a register was saved, in words from the canonical frame address (CFA): the stack pointer
/// at the call.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub struct Saved(pub i16);

impl Saved {
    /// The register still holds its value.
    pub const NOT: Self = Self(i16::MIN);

    /// The slot `bytes` from the CFA, if a rule can say so.
    pub fn at(bytes: i64) -> Option<Self> {
        let words = i16::try_from(bytes / 8).ok()?;
        (bytes % 8 == 0 && words != i16::MIN).then_some(Self(words))
    }
}

#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub enum Rule {
    /// The caller cannot be found.
    Unknown,
    /// There is no caller.
    Outermost,
    /// `cfa = fp + 16; pc = *(cfa - 8); fp = *fp`, if `fp` is believable. For code with no table.
    FramePointer,
    /// The registers are in the signal frame at `sp`.
    Signal,
    /// `cfa = sp + (if pc % 16 >= push_end { 16 } else { 8 }); pc = *(cfa - 8)`: an x86-64 PLT entry.
    Plt { push_end: u8 },
    /// `cfa = base + offset_bytes; pc = *(cfa + pc); fp = *(cfa + fp)`.
    Frame { base: Base, offset_bytes: i32, fp: Saved, pc: Saved },
    /// `cfa = *(base + slot_bytes) + 8 * add_words; pc = *(cfa - 8)`: an x86-64 frame that realigns
    /// the stack. From `Fp`, `fp = *fp`; from `Sp`, `fp = *(cfa + fp)`.
    Realigned { base: Base, slot_bytes: i32, add_words: i16, fp: Saved },
}

impl Rule {
    /// Offsets are stored in 24 bits.
    pub const MAX_OFFSET_BYTES: i32 = (1 << 23) - 1;

    /// The rule as a table holds it: a byte for the variant, 24 bits of offset and two 16-bit fields.
    #[inline(always)]
    pub fn pack(self) -> u64 {
        const UNKNOWN: u8 = 0;
        let (variant, offset, low, high): (u8, i32, i16, i16) = match self {
            Self::Unknown => (UNKNOWN, 0, 0, 0),
            Self::Outermost => (1, 0, 0, 0),
            Self::FramePointer => (2, 0, 0, 0),
            Self::Signal => (3, 0, 0, 0),
            Self::Plt { push_end } => (4, push_end.into(), 0, 0),
            Self::Frame { base, offset_bytes, fp, pc } => {
                (6 + base as u8, offset_bytes, fp.0, pc.0)
            }
            Self::Realigned { base, slot_bytes, add_words, fp } => {
                (8 + base as u8, slot_bytes, fp.0, add_words)
            }
        };
        if offset.unsigned_abs() > Self::MAX_OFFSET_BYTES.unsigned_abs() {
            return UNKNOWN.into();
        }
        u64::from(variant)
            | u64::from((offset << 8).cast_unsigned())
            | u64::from(low.cast_unsigned()) << 32
            | u64::from(high.cast_unsigned()) << 48
    }

    #[inline(always)]
    pub fn unpack(word: u64) -> Self {
        let base = if word & 1 == 0 { Base::Sp } else { Base::Fp };
        let offset = word as i32 >> 8;
        let (fp, high) = (Saved((word >> 32) as i16), (word >> 48) as i16);
        match word as u8 {
            1 => Self::Outermost,
            2 => Self::FramePointer,
            3 => Self::Signal,
            4 => Self::Plt { push_end: offset as u8 },
            6 | 7 => Self::Frame { base, offset_bytes: offset, fp, pc: Saved(high) },
            8 | 9 => Self::Realigned { base, slot_bytes: offset, add_words: high, fp },
            _ => Self::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every variant survives packing, negative offsets included.
    #[test]
    fn rules_round_trip() {
        for rule in [
            Rule::Unknown,
            Rule::Outermost,
            Rule::FramePointer,
            Rule::Signal,
            Rule::Plt { push_end: 11 },
            Rule::Frame { base: Base::Sp, offset_bytes: 70_000, fp: Saved::NOT, pc: Saved(-1) },
            Rule::Frame { base: Base::Fp, offset_bytes: 16, fp: Saved(-2), pc: Saved(-1) },
            Rule::Realigned { base: Base::Fp, slot_bytes: -40, add_words: 0, fp: Saved::NOT },
            Rule::Realigned { base: Base::Sp, slot_bytes: 88, add_words: 1, fp: Saved(-3) },
        ] {
            assert_eq!(Rule::unpack(rule.pack()), rule);
        }
    }

    /// A frame too large to store is unknown, not a smaller one.
    #[test]
    fn oversized_frame_is_unknown() {
        let offset_bytes = Rule::MAX_OFFSET_BYTES + 1;
        let rule = Rule::Frame { base: Base::Sp, offset_bytes, fp: Saved::NOT, pc: Saved(-1) };
        assert_eq!(Rule::unpack(rule.pack()), Rule::Unknown);
    }
}
