//! Finds where CPython takes a small block from a pool, and where it gives one back.
//!
//! An optimised build has these inlined in some 200 places, so probes on functions would miss most.
//! Each place still changes the pool's list of free blocks, whose head is the pool's second word:
//!
//! ```text
//! take                      give
//! block     = pool[1]       head     = pool[1]
//! next      = block[0]      block[0] = head
//! pool[1]   = next          pool[1]  = block
//! ```
//!
//! The last line is the one to probe. Only x86-64's instructions are known.

use std::collections::VecDeque;

use iced_x86::{Code, Decoder, DecoderOptions, Instruction, OpKind, Register};
use pilotlight_agent_ebpf::allocations::Action;
use pilotlight_agent_ebpf::unwind::Arch;

use super::Site;
use crate::binary::elf::Elf;

const HEAD: u64 = 8;
/// How many instructions back the other two lines may be.
const REACH: usize = 12;
/// In the order of `pt_regs`.
const REGISTERS: [Register; 15] = {
    use Register::*;
    [R15, R14, R13, R12, RBP, RBX, R11, R10, R9, R8, RAX, RCX, RDX, RSI, RDI]
};

/// A move of a word between a register and `base[offset]`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Move {
    Load { to: Register, base: Register, offset: u64 },
    Store { from: Register, base: Register, offset: u64 },
}

pub(super) fn sites(elf: &Elf<'_>) -> Vec<Site> {
    let in_code = |code: std::ops::Range<u64>| {
        let bytes = elf.code_of(&code)?;
        Some(sites_in(bytes, elf.offsets_of(code)?.start))
    };
    let code = elf.code().into_iter().filter(|_| elf.arch == Arch::X86_64);
    code.filter_map(in_code).flatten().collect()
}

fn sites_in(code: &[u8], file_offset: u32) -> Vec<Site> {
    let (mut sites, mut before) = (Vec::new(), VecDeque::from([None; REACH]));
    for instruction in Decoder::with_ip(64, code, file_offset.into(), DecoderOptions::NONE) {
        let current = as_move(&instruction);
        if let Some(Move::Store { from, base: pool, offset: HEAD }) = current
            && let Some(action) = action_of(pool, from, &before)
            && let [Some(pool), Some(from)] =
                [pool, from].map(|register| REGISTERS.iter().position(|it| *it == register))
        {
            let (offset, operands) = (instruction.ip() as u32, [pool as u8, from as u8]);
            sites.push(Site { offset, action: action.0, operands });
        }
        before.pop_front();
        before.push_back(current);
    }
    sites
}

/// What it means that `stored` becomes the head of `pool`, after these instructions.
fn action_of(pool: Register, stored: Register, before: &VecDeque<Option<Move>>) -> Option<Action> {
    let moves = || before.iter().flatten().copied();
    moves().enumerate().find_map(|(index, load)| {
        let Move::Load { to: head, base, offset: HEAD } = load else { return None };
        let follows = |wanted| base == pool && moves().skip(index).any(|it| it == wanted);
        if follows(Move::Load { to: stored, base: head, offset: 0 }) {
            return Some(Action::TAKE_FROM_POOL);
        }
        follows(Move::Store { from: head, base: stored, offset: 0 }).then_some(Action::GIVE_TO_POOL)
    })
}

fn as_move(it: &Instruction) -> Option<Move> {
    let (base, offset) = (it.memory_base(), it.memory_displacement64());
    match (it.code(), it.op0_kind(), it.op1_kind(), it.memory_index()) {
        (Code::Mov_r64_rm64, _, OpKind::Memory, Register::None) => {
            Some(Move::Load { to: it.op0_register(), base, offset })
        }
        (Code::Mov_rm64_r64, OpKind::Memory, _, Register::None) => {
            Some(Move::Store { from: it.op1_register(), base, offset })
        }
        _ => None,
    }
}
