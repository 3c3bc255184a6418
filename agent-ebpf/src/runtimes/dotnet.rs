//! .NET's frames are on the native stack, and most have a frame pointer. Those of stubs and of short
//! methods have none, so a walk by frame pointers passes over their callers:
//!
//! ```text
//!       │ return to A      │
//! fp ─▶ │ A's fp           │  B's frame
//!       │ return to B      │ ◀─ passed over
//! sp ─▶ │ saved registers  │  C's frame
//! ```
//!
//! Only the agent can tell what kind of frame a method has. So each frame comes with the first two
//! return addresses above its stack pointer. In a frame that has a pointer, they are leftovers.

use super::{ReadMemory, Reference, SPREAD};
use crate::unwind::{Arch, End, Registers, Rule, step};

/// How many words of the stack are searched at a time.
const SEARCHED_WORDS: usize = 16;
/// CoreCLR keeps its code close together, so that a call of 32 bits reaches nearly all of it.
const NEAR_BITS: u32 = 33;
const ADDRESS_BITS: u32 = 48;
const ADDRESS_MASK: u64 = (1 << ADDRESS_BITS) - 1;
const CHECK_BITS: u32 = 10;

/// What a [`Reference`] holds of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    pub pc: u64,
    /// Whether `pc` is the next instruction of the running code, and not a return address.
    pub is_running: bool,
    /// See [`check`]. 0 if the kernel cannot vouch for the frame.
    pub check: u64,
    pub returns: [Return; 2],
}

/// A return address under its distance in bytes from the stack pointer, or 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Return(u64);

impl Return {
    /// The address, if it was found at this distance.
    pub fn at(self, offset_bytes: u64) -> Option<u64> {
        (self.0 != 0 && self.0 >> ADDRESS_BITS == offset_bytes).then_some(self.0 & ADDRESS_MASK)
    }
}

impl Frame {
    /// The first frame of a method whose loop now runs in a second one.
    pub const REPLACED: Self = Self { pc: 1, is_running: false, check: 0, returns: [Return(0); 2] };

    #[inline(always)]
    pub fn pack(&self) -> Reference {
        let address = (self.pc & ADDRESS_MASK) << 1 | u64::from(self.is_running);
        let [Return(position), Return(check)] = self.returns;
        Reference { address: address << CHECK_BITS | self.check, position, check }
    }

    pub fn unpack(reference: Reference) -> Self {
        let address = reference.address >> CHECK_BITS;
        Self {
            pc: address >> 1,
            is_running: address & 1 != 0,
            check: reference.address & ((1 << CHECK_BITS) - 1),
            returns: [Return(reference.position), Return(reference.check)],
        }
    }
}

/// Tells code from other code that has had its address, by the word before it. It is 0 only for a
/// word of 0, as the kernel reads one in a page that is not yet present.
#[inline(always)]
pub fn check(word_before: u64) -> u64 {
    let is_read = (word_before | word_before.wrapping_neg()) >> 63;
    word_before.wrapping_mul(SPREAD) >> (64 - CHECK_BITS) | is_read
}

/// The frame that `at` is in, and the registers of the nearest caller that a frame pointer leads to.
#[inline(always)]
pub fn step_managed(
    arch: Arch,
    at: &Registers,
    memory: impl ReadMemory,
) -> (Reference, Result<Registers, End>) {
    let code = memory.words(at.pc.wrapping_sub(16));
    let mut frame = Frame {
        pc: at.pc,
        is_running: at.returned == 0,
        check: check(code[1]),
        returns: [Return(0); 2],
    };
    let mut fp = at.fp;
    if matches!(arch, Arch::Arm64) {
        // Only a stub has no frame there, and it calls nothing.
        frame.returns[0] = Return(if frame.is_running { at.lr & ADDRESS_MASK } else { 0 });
    } else if let Some(counter) = patchpoint_counter(code).filter(|_| !frame.is_running) {
        (frame, fp) = match replaced_frame(at, counter, memory) {
            0 => (Frame { check: 0, ..frame }, fp),
            own => (Frame::REPLACED, own),
        };
    } else {
        frame.returns = returns_above(at, memory);
    }
    let [address, position, check] = {
        let Reference { address, position, check } = frame.pack();
        [memory.settle(address), memory.settle(position), memory.settle(check)]
    };
    let at = Registers { fp: memory.settle(fp), ..*at };
    let [callers_fp, callers_pc] = memory.stack(at.fp);
    let saved = |address: u64| Some(if address == at.fp { callers_fp } else { callers_pc });
    (Reference { address, position, check }, step(arch, Rule::FramePointer, &at, |_| 0, saved))
}

#[inline(always)]
fn returns_above(at: &Registers, memory: impl ReadMemory) -> [Return; 2] {
    // A call leaves its return address at an odd word.
    let first = at.sp | 8;
    let words: [u64; SEARCHED_WORDS] = memory.stack(first);
    let mut found = [Return(memory.settle(0)); 2];
    for index in (0..SEARCHED_WORDS / 2).rev() {
        let (slot, word) = (first.wrapping_add(16 * index as u64), words[2 * index]);
        let distance = word.wrapping_sub(at.pc).wrapping_add(1 << (NEAR_BITS - 1));
        // One branch, as each costs an older verifier much.
        let is_wrong = distance >> NEAR_BITS | at.fp.wrapping_sub(slot) >> 63;
        if memory.settle(is_wrong) == 0 && ends_in_call(memory.word(word.wrapping_sub(8))) {
            let packed = slot.wrapping_sub(at.sp) << ADDRESS_BITS | word;
            found = [Return(memory.settle(packed)), found[0]];
        }
    }
    found
}

/// Whether 8 bytes of x86-64 code may end with `call OFFSET`, or with a call through a register or
/// memory. That is `ff`, a byte with 2 in its middle field, and up to 5 more.
#[inline(always)]
fn ends_in_call(code: u64) -> bool {
    let is_zero = |value: u64| value.wrapping_sub(1) >> 63;
    let is_indirect = |length: u32| is_zero((code >> (64 - 8 * length)) & 0x38ff ^ 0x10ff);
    let is_direct = is_zero((code >> 24) & 0xff ^ 0xe8);
    is_direct | is_indirect(2) | is_indirect(3) | is_indirect(4) | is_indirect(6) | is_indirect(7)
        != 0
}

/// The offset from the frame pointer of a loop's counter, if `code` ends with the call that has that
/// loop optimised while it runs:
///
/// ```text
/// lea rdi, [rbp + COUNTER];  mov esi, IL_OFFSET  or  xor esi, esi;  call JIT_Patchpoint
/// ```
#[inline(always)]
pub fn patchpoint_counter([earlier, last]: [u64; 2]) -> Option<i64> {
    let lea = match last as u32 {
        0xe800_0000 if (earlier >> 48) as u8 == 0xbe => earlier << 16,
        ends if ends >> 8 == 0xe8_f633 => last << 56 | earlier >> 8,
        _ => return None,
    };
    match (lea >> 40) as u16 {
        0x7d8d => Some(i64::from((lea >> 56) as i8)),
        _ if (lea >> 16) as u16 == 0xbd8d => Some(i64::from((lea >> 32) as i32)),
        _ => None,
    }
}

/// The frame of such a loop goes under its method's old one, and has the same caller's frame pointer.
/// This is the old frame's own pointer, or 0.
#[inline(always)]
fn replaced_frame(at: &Registers, counter: i64, memory: impl ReadMemory) -> u64 {
    // Few variables lie below the counter.
    let mut first = memory.settle(at.sp.wrapping_sub(counter.cast_unsigned()) & !15);
    for _ in 0..2 {
        let words: [u64; SEARCHED_WORDS] = memory.stack(first);
        for index in 0..SEARCHED_WORDS / 2 {
            if words[2 * index] == at.fp {
                let slot = first.wrapping_add(16 * index as u64);
                return if slot < at.fp { memory.settle(slot) } else { 0 };
            }
        }
        first = first.wrapping_add(8 * SEARCHED_WORDS as u64);
    }
    0
}
