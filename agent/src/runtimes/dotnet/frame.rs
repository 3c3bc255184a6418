//! Tells from a method's instructions whether its frame pointer is its own.

use iced_x86::{Code, Decoder, DecoderOptions, Mnemonic, Register};

use super::Memory;

/// No prologue or epilogue that the JIT writes is longer.
const READ_BYTES: usize = 64;

/// A method's first instructions.
#[derive(Clone, Copy)]
pub(super) struct Prologue {
    entry: u64,
    code: [u8; READ_BYTES],
}

impl Prologue {
    pub(super) fn read(entry: u64, memory: &Memory) -> Option<Self> {
        Some(Self { entry, code: memory.get(entry, 0)? })
    }

    /// How far it lowers the stack pointer, on x86-64.
    pub(super) fn frame_bytes(&self) -> u64 {
        lowered(&self.code).0
    }

    /// How far above the stack pointer a frame has its return address, or `None` if its frame pointer
    /// leads to that. On arm64, 0 stands for the link register.
    pub(super) fn return_offset(&self, pc: u64, is_running: bool, memory: &Memory) -> Option<u64> {
        let done = &self.code[..pc.checked_sub(self.entry)?.min(READ_BYTES as u64) as usize];
        let next: Option<[u8; READ_BYTES]> = if is_running { memory.get(pc, 0) } else { None };
        if cfg!(target_arch = "aarch64") { arm64(done, &next?) } else { x86(done, next.as_ref()) }
    }
}

/// `done` is what has run of the method's start, and `next` is there if the method is running.
fn x86(done: &[u8], next: Option<&[u8; READ_BYTES]>) -> Option<u64> {
    if let Some(bytes) = next.and_then(|next| popped_before_return(next)) {
        return Some(bytes);
    }
    let (bytes, has_own_fp) = lowered(done);
    (!has_own_fp).then_some(bytes)
}

/// How far some code at a method's start lowers the stack pointer, and whether it sets the frame pointer.
fn lowered(code: &[u8]) -> (u64, bool) {
    let (mut bytes, mut has_saved_fp) = (0_u64, false);
    for instruction in Decoder::new(64, code, DecoderOptions::NONE) {
        match (instruction.mnemonic(), instruction.op0_register()) {
            (Mnemonic::Push, register) => {
                has_saved_fp |= register == Register::RBP;
                bytes += 8;
            }
            (Mnemonic::Sub, Register::RSP) => {
                bytes += u64::from(instruction.try_immediate(1).unwrap_or(0) as u32);
            }
            (Mnemonic::Vzeroupper, _) => {}
            // The code of an optimised loop begins by copying the frame pointer.
            _ => return (bytes, has_saved_fp || instruction.memory_base() == Register::RBP),
        }
    }
    (bytes, false)
}

/// Of an epilogue that has no frame pointer left to restore.
fn popped_before_return(next: &[u8]) -> Option<u64> {
    let mut bytes = 0;
    for instruction in Decoder::new(64, next, DecoderOptions::NONE) {
        // A call in tail position goes through memory, or has a prefix that a `switch` lacks.
        let is_wide = next[instruction.ip() as usize] & 0xf8 == 0x48;
        match instruction.code() {
            Code::Pop_r64 if instruction.op0_register() != Register::RBP => bytes += 8,
            Code::Retnq => return Some(bytes),
            Code::Jmp_rm64 if is_wide || instruction.is_ip_rel_memory_operand() => {
                return Some(bytes);
            }
            _ => break,
        }
    }
    None
}

/// Every method has a frame, from `add x29, sp, #N` until it returns.
fn arm64(done: &[u8], next: &[u8]) -> Option<u64> {
    const RETURN: u32 = 0xd65f_03c0;
    let sets_fp = |it: &[u8; 4]| u32::from_le_bytes(*it) & 0xff80_03ff == 0x9100_03fd;
    let is_set = done.len() == READ_BYTES || done.as_chunks().0.iter().any(sets_fp);
    (!is_set || next.starts_with(&RETURN.to_le_bytes())).then_some(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each of `instructions` comes with the offset while it is the next to run.
    #[track_caller]
    fn assert_offsets(instructions: &[(&[u8], Option<u64>)]) {
        let mut code = Vec::from_iter(instructions.iter().flat_map(|it| it.0).copied());
        code.resize(2 * READ_BYTES, 0xcc);
        let mut pc = 0;
        for (bytes, expected) in instructions {
            assert_eq!(x86(&code[..pc], code[pc..].first_chunk()), *expected, "at {pc}");
            pc += bytes.len();
        }
    }

    #[test]
    fn frame_pointer_serves_between_prologue_and_epilogue() {
        assert_offsets(&[
            (&[0x55], Some(0)),                          // push rbp
            (&[0x53], Some(8)),                          // push rbx
            (&[0x48, 0x8d, 0x6c, 0x24, 0x08], Some(16)), // lea rbp, [rsp + 8]
            (&[0xff, 0xe0], None),                       // jmp rax
            (&[0x5b], None),                             // pop rbx
            (&[0x5d], None),                             // pop rbp
            (&[0x48, 0xff, 0xe0], Some(0)),              // rex.w jmp rax
        ]);
    }

    #[test]
    fn method_without_one_is_measured() {
        assert_offsets(&[
            (&[0x41, 0x57], Some(0)),              // push r15
            (&[0x48, 0x83, 0xec, 0x10], Some(8)),  // sub rsp, 16
            (&[0xff, 0xd0], Some(24)),             // call rax
            (&[0x48, 0x83, 0xc4, 0x10], Some(24)), // add rsp, 16
            (&[0x41, 0x5f], Some(8)),              // pop r15
            (&[0xc3], Some(0)),                    // ret
        ]);
    }
}
