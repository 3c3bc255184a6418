//! How to get from a frame to its caller.

use super::Arch;

/// The register that a frame is measured from. All but two are indexes into [`GeneralRegisters`].
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub struct Base(pub(super) u8);

/// Sixteen registers as the kernel's `pt_regs` has them: from `r15` on x86-64, and from `x15` on arm64.
pub type GeneralRegisters = [u64; 16];

impl Base {
    pub const SP: Self = Self(16);
    pub const FP: Self = Self(17);
    pub const RBX: Self = Self(5);

    /// The register that DWARF gives this number, if the unwinder has it.
    pub fn of_dwarf(arch: Arch, number: u16) -> Option<Self> {
        const X86_64: [u8; 16] = [10, 12, 11, 5, 13, 14, 17, 16, 9, 8, 7, 6, 3, 2, 1, 0];
        match (arch, number) {
            (Arch::X86_64, _) => X86_64.get(usize::from(number)).copied().map(Self),
            (Arch::Arm64, 15..=28) => Some(Self(number as u8 - 15)),
            (Arch::Arm64, 29) => Some(Self::FP),
            (Arch::Arm64, 31) => Some(Self::SP),
            (Arch::Arm64, _) => None,
        }
    }

    pub fn is_general(self) -> bool {
        self.0 < Self::SP.0
    }

    /// Its value, if it is one of the general registers.
    #[inline(always)]
    pub fn value_in(self, general: &GeneralRegisters) -> u64 {
        general[usize::from(self.0) % general.len()]
    }
}

/// Where a register was saved, in words from the canonical frame address (CFA): the stack pointer
/// at the call. On arm64, one that is not negative is from the frame's own stack pointer.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub struct Saved(pub i16);

impl Saved {
    /// The register still holds its value.
    pub const NOT: Self = Self(i16::MIN);
    /// The frame pointer is saved where it points, for as long as that is in its own frame. GCC says
    /// no more of a realigned frame, not even after `leave`.
    pub const WHERE_IT_POINTS: Self = Self(i16::MIN + 1);

    /// The slot `bytes` from the CFA, if a rule can say so.
    pub fn at(bytes: i64) -> Option<Self> {
        let words = i16::try_from(bytes / 8).ok()?;
        (bytes % 8 == 0 && words > Self::WHERE_IT_POINTS.0).then_some(Self(words))
    }

    /// The same on arm64, where registers are saved at the far end of a frame, however large it is.
    /// `frame_bytes` is from the stack pointer to the CFA, if that is known.
    pub fn on_arm64(bytes: i64, frame_bytes: Option<i64>) -> Option<Self> {
        let from_sp = || Self::at(frame_bytes?.checked_add(bytes)?).filter(|slot| slot.0 >= 0);
        Self::at(bytes).filter(|slot| slot.0 < 0).or_else(from_sp)
    }
}

#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub enum Rule {
    /// The caller cannot be found.
    Unknown,
    /// There is no caller.
    Outermost,
    /// There is none either, and nothing called this code: a fiber's first function returns to it.
    Trampoline,
    /// `cfa = fp + 16; pc = *(cfa - 8); fp = *fp`, if `fp` is believable. For code with no table.
    FramePointer,
    /// The registers are in the signal frame at `sp`.
    Signal,
    /// `cfa = sp + (if pc % 16 >= push_end { 16 } else { 8 }); pc = *(cfa - 8)`: an x86-64 PLT entry.
    Plt { push_end: u8 },
    /// `cfa = base + offset_bytes; pc = *(cfa + pc); fp = *(cfa + fp)`.
    Frame { base: Base, offset_bytes: i32, fp: Saved, pc: Saved },
    /// The same on x86-64, with `pc = *(cfa - 8); rbx = *(cfa + rbx)`. The dynamic loader measures a
    /// frame from `rbx`, and calls functions that save it.
    SavesRbx { base: Base, offset_bytes: i32, fp: Saved, rbx: Saved },
    /// `cfa = *(base + slot_bytes) + 8 * add_words; pc = *(cfa - 8)`: an x86-64 frame that realigns
    /// the stack. From `FP`, `fp = *fp`; from `SP`, `fp = *(cfa + fp)`.
    Realigned { base: Base, slot_bytes: i32, add_words: i16, fp: Saved },
    /// `cfa = sp + offset_bytes; pc = register`, as in `vfork`, whose child overwrites the stack.
    Popped { register: Base, offset_bytes: i32 },
    /// Go's runtime has left a goroutine's stack here. It holds a packed
    /// [`Switch`](crate::runtimes::go::Switch), which takes more than the stack to follow.
    Goroutine { switch: u16, frame_bytes: i32 },
}

impl Rule {
    /// Offsets are stored in words, in 23 bits.
    pub const MAX_OFFSET_BYTES: i32 = ((1 << 22) - 1) * 8;

    /// The rule as a table holds it: 4 bits of variant, 5 of base, 23 of offset, and two 16-bit fields.
    #[inline(always)]
    pub fn pack(self) -> u64 {
        const UNKNOWN: u8 = 0;
        let (variant, base, offset, low, high): (u8, u8, i32, i16, i16) = match self {
            Self::Unknown => (UNKNOWN, 0, 0, 0, 0),
            Self::Outermost => (1, 0, 0, 0, 0),
            Self::Trampoline => (2, 0, 0, 0, 0),
            Self::Signal => (3, 0, 0, 0, 0),
            Self::FramePointer => (4, 0, 0, 0, 0),
            Self::Plt { push_end } => (5, 0, 0, push_end.into(), 0),
            Self::Frame { base, offset_bytes, fp, pc } => (6, base.0, offset_bytes, fp.0, pc.0),
            Self::SavesRbx { base, offset_bytes, fp, rbx } => {
                (7, base.0, offset_bytes, fp.0, rbx.0)
            }
            Self::Realigned { base, slot_bytes, add_words, fp } => {
                (8, base.0, slot_bytes, fp.0, add_words)
            }
            Self::Popped { register, offset_bytes } => (9, register.0, offset_bytes, 0, 0),
            Self::Goroutine { switch, frame_bytes } => {
                (10, 0, frame_bytes, switch.cast_signed(), 0)
            }
        };
        if offset & 7 != 0 || offset.unsigned_abs() > Self::MAX_OFFSET_BYTES.unsigned_abs() {
            return UNKNOWN.into();
        }
        u64::from(variant)
            | u64::from(base) << 4
            | u64::from((offset << 6).cast_unsigned())
            | u64::from(low.cast_unsigned()) << 32
            | u64::from(high.cast_unsigned()) << 48
    }

    #[inline(always)]
    pub fn unpack(word: u64) -> Self {
        let base = Base((word >> 4) as u8 & 31);
        let offset = (word as i32 >> 9) << 3;
        let fp = Saved((word >> 32) as i16);
        let high = (word >> 48) as i16;
        match word & 15 {
            1 => Self::Outermost,
            2 => Self::Trampoline,
            3 => Self::Signal,
            4 => Self::FramePointer,
            5 => Self::Plt { push_end: (word >> 32) as u8 },
            6 => Self::Frame { base, offset_bytes: offset, fp, pc: Saved(high) },
            7 => Self::SavesRbx { base, offset_bytes: offset, fp, rbx: Saved(high) },
            8 => Self::Realigned { base, slot_bytes: offset, add_words: high, fp },
            9 => Self::Popped { register: base, offset_bytes: offset },
            10 => Self::Goroutine { switch: (word >> 32) as u16, frame_bytes: offset },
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
            Rule::Trampoline,
            Rule::FramePointer,
            Rule::Signal,
            Rule::Plt { push_end: 11 },
            Rule::Frame { base: Base::SP, offset_bytes: 70_000, fp: Saved::NOT, pc: Saved(-1) },
            Rule::Frame { base: Base::FP, offset_bytes: 16, fp: Saved(-2), pc: Saved(-1) },
            Rule::SavesRbx { base: Base::RBX, offset_bytes: 32, fp: Saved::NOT, rbx: Saved(-4) },
            Rule::Popped { register: Base(14), offset_bytes: 0 },
            Rule::Goroutine { switch: 0x8102, frame_bytes: 16 },
            Rule::Realigned { base: Base::FP, slot_bytes: -40, add_words: 0, fp: Saved::NOT },
            Rule::Realigned { base: Base::SP, slot_bytes: 88, add_words: 1, fp: Saved(-3) },
        ] {
            assert_eq!(Rule::unpack(rule.pack()), rule);
        }
    }

    /// A frame too large to store is unknown, not a smaller one.
    #[test]
    fn oversized_frame_is_unknown() {
        let offset_bytes = Rule::MAX_OFFSET_BYTES + 8;
        let rule = Rule::Frame { base: Base::SP, offset_bytes, fp: Saved::NOT, pc: Saved(-1) };
        assert_eq!(Rule::unpack(rule.pack()), Rule::Unknown);
    }
}
