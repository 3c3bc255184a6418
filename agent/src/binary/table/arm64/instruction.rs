//! The few arm64 instructions that matter to a frame. The encodings are those of chapter C4 of Arm's
//! Architecture Reference Manual.

pub(super) const FP: u8 = 29;
pub(super) const LR: u8 = 30;
/// In most places this number means the zero register instead.
pub(super) const SP: u8 = 31;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Instruction {
    /// `to = from + bytes`.
    Add {
        to: u8,
        from: u8,
        bytes: i32,
    },
    /// `sp = sp + sign * register`.
    AddToSp {
        register: u8,
        sign: i32,
    },
    /// `movz`, with no shift.
    Constant {
        to: u8,
        value: i32,
    },
    /// Any other that changes a register.
    Write(u8),
    Transfer(Transfer),
    /// To a distance in instructions, if the target is not in a register.
    Call(Option<i32>),
    Jump(Option<i32>),
    /// A jump that may not be taken.
    Branch(i32),
    Return,
    SystemCall,
    /// Nothing runs after it.
    Trap,
    Other,
}

/// A load or a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Transfer {
    pub(super) is_load: bool,
    /// Those of its registers that are whole general ones, in the order of their addresses.
    pub(super) registers: [Option<u8>; 2],
    pub(super) base: u8,
    /// From the base to the address.
    pub(super) offset_bytes: i32,
    /// What is added to the base.
    pub(super) step_bytes: i32,
}

#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    fn is(self, mask: u32, value: u32) -> bool {
        self.0 & mask == value
    }

    fn bits(self, lowest: u32, count: u32) -> i32 {
        (self.0 >> lowest & ((1 << count) - 1)).cast_signed()
    }

    fn signed(self, lowest: u32, count: u32) -> i32 {
        (self.0 << (32 - lowest - count)).cast_signed() >> (32 - count)
    }

    fn register(self, lowest: u32) -> u8 {
        self.bits(lowest, 5) as u8
    }
}

impl Instruction {
    pub(super) fn decode(bytes: [u8; 4]) -> Self {
        let word = Word(u32::from_le_bytes(bytes));
        let flow = || Self::of_flow(word);
        let transfer = || Transfer::decode(word).map(Self::Transfer);
        Self::of_arithmetic(word).or_else(flow).or_else(transfer).unwrap_or(Self::Other)
    }

    fn of_arithmetic(word: Word) -> Option<Self> {
        let (to, from) = (word.register(0), word.register(5));
        let sign = if word.bits(30, 1) == 0 { 1 } else { -1 };
        let is_with_immediate = word.is(0x1c00_0000, 0x1000_0000);
        let is_with_registers = word.is(0x0e00_0000, 0x0a00_0000);
        Some(if word.is(0xbf80_0000, 0x9100_0000) {
            Self::Add { to, from, bytes: sign * (word.bits(10, 12) << (12 * word.bits(22, 1))) }
        } else if word.is(0xbfe0_ffff, 0x8b20_63ff) {
            Self::AddToSp { register: word.register(16), sign }
        } else if to == SP {
            // `and` with an immediate, or `add` or `sub` with an extended register.
            let is_sp = word.is(0xff80_0000, 0x9200_0000) || word.is(0xbfe0_0000, 0x8b20_0000);
            is_sp.then_some(Self::Write(SP))?
        } else if word.is(0x7fe0_0000, 0x5280_0000) {
            Self::Constant { to, value: word.bits(5, 16) }
        } else {
            (is_with_immediate || is_with_registers).then_some(Self::Write(to))?
        })
    }

    fn of_flow(word: Word) -> Option<Self> {
        Some(match word.0 {
            _ if word.is(0xfc00_0000, 0x9400_0000) => Self::Call(Some(word.signed(0, 26))),
            _ if word.is(0xfc00_0000, 0x1400_0000) => Self::Jump(Some(word.signed(0, 26))),
            // `b.cond`, then `cbz` and `cbnz`, then `tbz` and `tbnz`.
            _ if word.is(0xff00_0000, 0x5400_0000) => Self::Branch(word.signed(5, 19)),
            _ if word.is(0x7e00_0000, 0x3400_0000) => Self::Branch(word.signed(5, 19)),
            _ if word.is(0x7e00_0000, 0x3600_0000) => Self::Branch(word.signed(5, 14)),
            // Each has forms that authenticate the pointer.
            _ if word.is(0xfeff_f000, 0xd61f_0000) => Self::Jump(None),
            _ if word.is(0xfeff_f000, 0xd63f_0000) => Self::Call(None),
            _ if word.is(0xffff_f000, 0xd65f_0000) => Self::Return,
            0xd400_0001 => Self::SystemCall,
            // `udf` and `brk`.
            _ if word.0 >> 16 == 0 || word.is(0xffe0_001f, 0xd420_0000) => Self::Trap,
            _ => return None,
        })
    }
}

impl Transfer {
    fn decode(word: Word) -> Option<Self> {
        let is_vector = word.bits(26, 1) == 1;
        let size = word.bits(30, 2);
        let (first, second) = (Some(word.register(0)), Some(word.register(10)));
        let (registers, bytes, indexing) = if word.is(0x3a00_0000, 0x2800_0000) {
            // A pair.
            let scale = 2 + if is_vector { size } else { size >> 1 };
            let registers = if !is_vector && size == 2 { [first, second] } else { [None; 2] };
            (registers, word.signed(15, 7) << scale, word.bits(23, 2))
        } else if word.is(0x3b20_0000, 0x3800_0000) {
            let register = first.filter(|_| !is_vector && size == 3);
            ([register, None], word.signed(12, 9), word.bits(10, 2))
        } else if word.is(0xff80_0000, 0xf900_0000) {
            ([first, None], word.bits(10, 12) * 8, 0)
        } else if word.is(0xbfbf_0000, 0x0c9f_0000) {
            // `ld1` and its like, which step over the vectors that they move.
            let vectors = match word.bits(12, 4) {
                0b0111 => 1,
                0b1000 | 0b1010 => 2,
                0b0100 | 0b0110 => 3,
                _ => 4,
            };
            ([None; 2], vectors * (8 << word.bits(30, 1)), 1)
        } else {
            return None;
        };
        let (offset_bytes, step_bytes) = match indexing {
            1 => (0, bytes),
            3 => (bytes, bytes),
            _ => (bytes, 0),
        };
        let is_load = word.bits(22, 1) == 1;
        Some(Self { is_load, registers, base: word.register(5), offset_bytes, step_bytes })
    }
}
