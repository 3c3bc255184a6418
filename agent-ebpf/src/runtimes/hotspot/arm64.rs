//! How much of its frame a compiled arm64 method has, at an instruction. The code is that of
//! `build_frame` and `remove_frame` in HotSpot's `cpu/aarch64/macroAssembler_aarch64.cpp`:
//!
//! ```text
//!            a frame of N bytes, up to 512     a larger one
//! prologue   the probe of the stack            the probe of the stack
//!            sub  sp, sp, #N                   stp  x29, x30, [sp, #-16]!
//!            stp  x29, x30, [sp, #N-16]        sub  sp, sp, #N-16
//! epilogue   ldp  x29, x30, [sp, #N-16]        add  sp, sp, #N-16
//!            add  sp, sp, #N                   ldp  x29, x30, [sp], #16
//!            the poll for a safepoint          the poll for a safepoint
//!            ret                               ret
//! ```

use super::compiled::frame;
use crate::runtimes::ReadMemory;
use crate::unwind::{Base, Rule, Saved};

const PUSH_LINK: u32 = 0xa9bf_7bfd;
const POP_LINK: u32 = 0xa8c1_7bfd;
const RET: u32 = 0xd65f_03c0;
/// These three have their immediate left out.
const SUB_SP: u32 = 0xd100_03ff;
const ADD_SP: u32 = 0x9100_03ff;
const STORE_LINK: u32 = 0xa900_7bfd;
const STORE_OFFSET: u32 = 0x7f << 15;

/// The rule at `pc`, in a method whose whole frame takes `bytes`.
#[inline(always)]
pub(super) fn rule(pc: u64, is_in_prologue: bool, bytes: i32, memory: impl ReadMemory) -> Rule {
    // A probe, like a poll, takes at most three instructions.
    let [near, far] = memory.words(pc);
    let next = [near as u32, (near >> 32) as u32, far as u32, (far >> 32) as u32];
    let immediate = |bytes: i32| bytes.cast_unsigned() << 10;
    let (opens, closes) = (SUB_SP | immediate(bytes), ADD_SP | immediate(bytes));
    if is_in_prologue {
        if next[0] & !STORE_OFFSET == STORE_LINK {
            return unsaved(bytes);
        }
        for instruction in next {
            if instruction == opens || instruction == PUSH_LINK {
                return unsaved(0);
            }
            if instruction == SUB_SP | immediate(bytes.wrapping_sub(16)) {
                return frame(16, Saved(-2));
            }
        }
    } else if next[0] == POP_LINK {
        return frame(16, Saved(-2));
    } else {
        for instruction in next {
            if instruction == closes || instruction == POP_LINK {
                break;
            }
            if instruction == RET {
                return unsaved(0);
            }
        }
    }
    frame(bytes, Saved(-2))
}

/// A frame whose return address is still in the link register.
#[inline(always)]
pub(super) fn unsaved(offset_bytes: i32) -> Rule {
    Rule::Frame { base: Base::SP, offset_bytes, fp: Saved::NOT, pc: Saved::NOT }
}
