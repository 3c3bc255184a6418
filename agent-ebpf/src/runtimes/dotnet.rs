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
//! Where that does not do, the agent gives the kernel the frame's size, for the next time.

use bytemuck::{Pod, Zeroable};

use super::{ReadMemory, Reference, SPREAD};
use crate::unwind::{Arch, End, Registers, Rule, step};

/// How many words of the stack are searched at a time.
const SEARCHED_WORDS: usize = 16;
/// CoreCLR keeps its code close together, so that a call of 32 bits reaches nearly all of it.
const NEAR_BITS: u32 = 33;
const ADDRESS_BITS: u32 = 48;
const ADDRESS_MASK: u64 = (1 << ADDRESS_BITS) - 1;
const CHECK_BITS: u32 = 10;

pub const MAX_MEASURED: usize = 24;
/// An era lasts about a quarter of a second.
const ERA_SHIFT: u32 = 28;

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Settings {
    /// The start and the length of the addresses at which unloadable assemblies have had code.
    pub unloadable: [u64; 2],
    /// Return addresses, each under the offset at which its frame has its own.
    pub measured: [u64; MAX_MEASURED],
}

/// What a [`Reference`] holds of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    pub pc: u64,
    /// Whether `pc` is the next instruction of the running code, and not a return address.
    pub is_running: bool,
    /// Whether the walk went on from the first of `returns`, and not from the frame pointer.
    pub is_measured: bool,
    /// See [`check`]. 0 if the kernel cannot vouch for the frame.
    pub check: u64,
    pub returns: [Return; 2],
}

/// A return address under its distance in words from the stack pointer, or 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Return(u64);

impl Return {
    /// Those of frames up to 2 KiB can be told apart.
    const MASK: u64 = (1 << (ADDRESS_BITS + 8)) - 1;

    #[inline(always)]
    fn new(offset_bytes: u64, address: u64) -> Self {
        Self(((offset_bytes / 8) << ADDRESS_BITS | address & ADDRESS_MASK) & Self::MASK)
    }

    /// The address, if it was found at this distance.
    pub fn at(self, offset_bytes: u64) -> Option<u64> {
        (self.0 != 0 && self == Self::new(offset_bytes, self.0)).then_some(self.0 & ADDRESS_MASK)
    }
}

impl Frame {
    /// Frames of different eras have different references, so each is named anew.
    #[inline(always)]
    pub fn pack(&self, era: u64) -> Reference {
        let flags = u64::from(self.is_running) << 1 | u64::from(self.is_measured);
        let [Return(first), Return(second)] = self.returns;
        Reference {
            address: ((self.pc & ADDRESS_MASK) << 2 | flags) << CHECK_BITS | self.check,
            position: first | era << 56,
            check: second | era >> 8 << 56,
        }
    }

    pub fn unpack(reference: Reference) -> Self {
        let address = reference.address >> CHECK_BITS;
        Self {
            pc: address >> 2,
            is_running: address & 2 != 0,
            is_measured: address & 1 != 0,
            check: reference.address & ((1 << CHECK_BITS) - 1),
            returns: [reference.position, reference.check].map(|word| Return(word & Return::MASK)),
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

impl Settings {
    /// The frame that `at` is in, and the registers of the nearest caller that can be found.
    #[inline(always)]
    pub fn step(
        &self,
        arch: Arch,
        at: &Registers,
        now_nanos: u64,
        memory: impl ReadMemory,
    ) -> (Reference, Result<Registers, End>) {
        let code = memory.words(at.pc.wrapping_sub(16));
        let mut frame = Frame {
            pc: at.pc,
            is_running: at.returned == 0,
            is_measured: false,
            check: check(code[1]),
            returns: [Return(0); 2],
        };
        let mut offset = 0;
        if matches!(arch, Arch::Arm64) {
            // Only a stub has no frame there, and it calls nothing.
            frame.returns[0] = Return::new(0, if frame.is_running { at.lr } else { 0 });
        } else {
            offset = memory.settle(if frame.is_running { 0 } else { self.measure(at.pc) });
            if offset == 0
                && !frame.is_running
                && let Some(counter) = patchpoint_counter(code)
            {
                offset = replaced_frame(at, counter, memory);
                frame.check *= u64::from(offset != 0);
            }
            // A loop that is being optimised still has its frame pointer.
            let has_own_pointer = at.sp.wrapping_add(offset) == at.fp.wrapping_add(8);
            offset = memory.settle(if has_own_pointer { 0 } else { offset });
            frame.is_measured = offset != 0;
            frame.returns = match offset {
                0 => returns_above(at, memory),
                _ => [Return::new(offset, 1), Return(0)],
            };
        }
        // Another assembly may take the place of one that is unloaded, with the very same instructions.
        let [start, bytes] = self.unloadable;
        let era = if at.pc.wrapping_sub(start) < bytes { now_nanos >> ERA_SHIFT } else { 0 };
        let Reference { address, position, check } = frame.pack(memory.settle(era));
        let [address, position, check] =
            [memory.settle(address), memory.settle(position), memory.settle(check)];
        (Reference { address, position, check }, caller(arch, at, memory.settle(offset), memory))
    }

    /// The offset that the agent has given for a return address, or 0. It has no branch.
    #[inline(always)]
    fn measure(&self, pc: u64) -> u64 {
        let offset_of = |&entry: &u64| {
            let is_its = ((entry & ADDRESS_MASK) ^ pc).wrapping_sub(1).cast_signed() >> 63;
            (entry >> ADDRESS_BITS) & is_its.cast_unsigned()
        };
        self.measured.iter().map(offset_of).fold(0, |all, one| all | one)
    }

    /// What [`Self::measured`] holds for a frame, unless that is too large.
    pub fn entry(pc: u64, return_offset: u64) -> Option<u64> {
        (return_offset >> 16 == 0).then_some(return_offset << ADDRESS_BITS | pc & ADDRESS_MASK)
    }
}

/// By the return address at `offset` from the stack pointer, or else by the frame pointer.
#[inline(always)]
fn caller(
    arch: Arch,
    at: &Registers,
    offset: u64,
    memory: impl ReadMemory,
) -> Result<Registers, End> {
    let record = if offset == 0 { at.fp } else { at.sp.wrapping_add(offset - 8) };
    let [saved_fp, pc] = memory.stack(record);
    let fp = if offset == 0 { saved_fp } else { at.fp };
    let saved = |address: u64| Some(if address == record { fp } else { pc });
    step(arch, Rule::FramePointer, &Registers { fp: record, ..*at }, |_| 0, saved)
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
            let Return(packed) = Return::new(slot.wrapping_sub(at.sp), word);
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
    let lea = match last as u32 >> 8 {
        0xe8_0000 if (earlier >> 48) as u8 == 0xbe => earlier << 16,
        0xe8_f633 => last << 56 | earlier >> 8,
        _ => return None,
    };
    match (lea >> 40) as u16 {
        0x7d8d => Some(i64::from((lea >> 56) as i8)),
        _ if (lea >> 16) as u16 == 0xbd8d => Some(i64::from((lea >> 32) as i32)),
        _ => None,
    }
}

/// The frame of such a loop goes under its method's old one, and has the same caller's frame pointer.
/// This is the offset of the old frame's return address, or 0.
#[inline(always)]
fn replaced_frame(at: &Registers, counter: i64, memory: impl ReadMemory) -> u64 {
    // Few variables lie below the counter.
    let mut first =
        memory.settle(at.sp.wrapping_sub(counter.cast_unsigned()).wrapping_add(15) & !15);
    for _ in 0..2 {
        let words: [u64; SEARCHED_WORDS] = memory.stack(first);
        for index in 0..SEARCHED_WORDS / 2 {
            if words[2 * index] == at.fp {
                let slot = first.wrapping_add(16 * index as u64);
                return if slot < at.fp {
                    memory.settle(slot.wrapping_sub(at.sp).wrapping_add(8))
                } else {
                    0
                };
            }
        }
        first = first.wrapping_add(8 * SEARCHED_WORDS as u64);
    }
    0
}
