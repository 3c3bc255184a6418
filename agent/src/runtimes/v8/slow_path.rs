//! Finds the place in optimised code that an allocation's slow path belongs to.
//!
//! V8 puts these paths after the rest of the code, and gives them no source position, so they seem to be
//! in whichever function comes before them. Each calls the allocator, untags the result and jumps back:
//!
//! ```text
//! call AllocateInYoungGeneration
//! lea  r8, [rax - 1]
//! …                        ; registers are restored
//! jmp  BACK
//! ```

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl};

use crate::runtimes::Memory;

/// Enough to restore every register.
const MAX_BYTES: usize = 192;

/// If a slow path goes on at `address`, how far before that the code is to which it returns. Only
/// x86-64's instructions are known.
pub(super) fn distance_back(address: u64, memory: &Memory<'_>) -> Option<u64> {
    let [0x48 | 0x4c, 0x8d, operands, 0xff] = memory.get::<[u8; 4]>(address, 0)? else {
        return None;
    };
    (cfg!(target_arch = "x86_64") && operands & 0xc7 == 0x40).then_some(())?;
    let code = memory.bytes(address, 0, MAX_BYTES)?;
    let mut instructions = Decoder::with_ip(64, &code, address, DecoderOptions::NONE).into_iter();
    let jump = instructions.find(|it| it.flow_control() != FlowControl::Next)?;
    matches!(jump.code(), Code::Jmp_rel32_64 | Code::Jmp_rel8_64).then_some(())?;
    address.checked_sub(jump.near_branch_target())
}
