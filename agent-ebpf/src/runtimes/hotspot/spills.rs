//! Compiled x86-64 code can have more on the stack than its frame: a collector's barrier saves
//! registers there around its slow path, and an intrinsic may push one or two. Neither calls Java,
//! so only a thread's innermost Java frame can be so.

use core::hint::black_box;

use super::Settings;
use super::compiled::{Blob, frame};
use crate::runtimes::ReadMemory;
use crate::unwind::{Arch, Registers, Saved};

/// Enough for a barrier that saves and restores 20 registers.
const SEARCHED_WORDS: usize = 42;
/// They are read in parts of this many, as a BPF stack is small.
const WORDS_IN_A_PART: usize = 14;
/// With an operand of four bytes. [`SHORT_OPERAND`] is set for one of a single byte.
const ADD_RSP: u64 = 0xc4_8148;
const SUB_RSP: u64 = 0xec_8148;
const SHORT_OPERAND: u64 = 0x200;

impl Settings {
    /// How many bytes lie between `at.sp` and the frame.
    #[inline(always)]
    pub fn spilled_bytes(&self, at: &Registers, memory: impl ReadMemory) -> u64 {
        if self.is_interpreted(at.pc) {
            return 0;
        }
        let blob @ 1.. = memory.settle(self.find_blob(at.pc, memory).unwrap_or(0)) else {
            return 0;
        };
        let blob = Blob::read(blob, memory);
        let bytes = self.frame_bytes(&blob);
        let rule = memory.settle(self.rule(Arch::X86_64, at, &blob, memory).pack());
        if rule != frame(bytes, Saved(-2)).pack() {
            return 0;
        }
        let slot = at.sp.wrapping_add(bytes as u64).wrapping_sub(8);
        let returns_to_java = |spilled: u64| {
            memory.settle(self.heap_of(memory.word(slot.wrapping_add(spilled))).0) != 0
        };
        let saved = memory.settle(saved_bytes(at.pc, memory));
        if saved != 0 && returns_to_java(saved) {
            return saved;
        }
        if at.returned != 0 || returns_to_java(0) {
            0
        } else if returns_to_java(8) {
            8
        } else if returns_to_java(16) {
            16
        } else {
            0
        }
    }
}

/// A barrier's slow path begins with `sub rsp`, and ends with `add rsp` and a jump back. So `pc`
/// is in one if that end comes before any other change of the stack pointer.
#[inline(always)]
fn saved_bytes(pc: u64, memory: impl ReadMemory) -> u64 {
    let change @ 1.. = memory.settle(next_change(pc, memory)) else { return 0 };
    let [code] = memory.words(change);
    let (operand, next) = if code & SHORT_OPERAND == 0 {
        (code >> 24 & 0xffff_ffff, code >> 56)
    } else {
        (code >> 24 & 0xff, code >> 32 & 0xff)
    };
    let is_end = code & 0xff_ffff & !SHORT_OPERAND == ADD_RSP && matches!(next, 0xe9 | 0xeb);
    if is_end { operand } else { 0 }
}

/// The address of the next `add rsp` or `sub rsp`, or 0.
#[inline(always)]
fn next_change(pc: u64, memory: impl ReadMemory) -> u64 {
    let mut last_three_bytes = 0;
    for first in (0..SEARCHED_WORDS).step_by(WORDS_IN_A_PART) {
        let start = pc.wrapping_add(8 * first as u64);
        let part: [u64; WORDS_IN_A_PART] = memory.words(start);
        let bytes: &[u8] = bytemuck::cast_slice(&part);
        // A bound that the compiler cannot see keeps it from unrolling this loop. Each sample would
        // otherwise fetch kilobytes of the program from memory.
        for (index, &byte) in bytes.iter().enumerate().take(black_box(bytes.len())) {
            last_three_bytes = last_three_bytes >> 8 | u64::from(byte) << 16;
            if matches!(last_three_bytes & !SHORT_OPERAND, ADD_RSP | SUB_RSP) {
                return start.wrapping_add(index as u64).wrapping_sub(2);
            }
        }
    }
    0
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Code that begins at address 1.
    impl ReadMemory for &[u8] {
        fn words<const N: usize>(self, address: u64) -> [u64; N] {
            let byte = |offset: usize| self.get(address as usize - 1 + offset).map_or(0, |&it| it);
            let word = |index| u64::from_le_bytes(core::array::from_fn(|n| byte(8 * index + n)));
            core::array::from_fn(word)
        }
    }

    /// Only between a barrier's `sub rsp` and its `add rsp` is anything saved.
    #[test]
    fn barrier_is_found_by_its_end() {
        let call = [0xe8, 1, 2, 3, 4];
        let short = [&[0x48, 0x83, 0xec, 0x20][..], &call, &[0x48, 0x83, 0xc4, 0x20, 0xe9]];
        let long = [&call.repeat(40)[..], &[0x48, 0x81, 0xc4, 0x10, 1, 0, 0, 0xeb]];
        let epilogue = [&call[..], &[0x48, 0x83, 0xc4, 0x30, 0x5d, 0xc3]];
        for (code, pc, expected) in [
            (short.concat(), 0, 0),
            (short.concat(), 4, 0x20),
            (short.concat(), 9, 0x20),
            (short.concat(), 13, 0),
            (long.concat(), 0, 0x110),
            (epilogue.concat(), 0, 0),
        ] {
            assert_eq!(saved_bytes(pc + 1, &code[..]), expected, "{pc} in {code:x?}");
        }
    }
}
