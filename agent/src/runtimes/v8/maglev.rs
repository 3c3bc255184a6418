//! Finds source positions in the code of Maglev, V8's quick compiler, where that has no table of them.
//!
//! Such code ends in a row of deoptimisation exits, and its relocations have the position of each. A
//! check jumps to its exit, and the table of safepoints gives that of a call:
//!
//! ```text
//!          jo   EXIT_0
//!          call f           ◀─ a safepoint, with the index 1
//!          …
//! EXIT_0:  call Deoptimize  ◀─ a position
//! EXIT_1:  call Deoptimize  ◀─ a position
//! ```
//!
//! The layouts are those of V8's `src/codegen/reloc-info.cc` and `src/codegen/maglev-safepoint-table.h`.

use iced_x86::{Decoder, DecoderOptions, FlowControl};

use super::heap::Heap;
use super::inlined::{Position, source_position};

const EXIT_BYTES: u64 = 4;
const SAFEPOINTS_HEADER_BYTES: u32 = 16;
/// How far the code is followed in search of a check or a call: in straight runs, and bytes in each.
const MAX_RUNS: usize = 4;
const RUN_BYTES: usize = 512;

pub(super) struct Exits {
    /// The address of the code's first instruction, and that of its first exit.
    start: u64,
    first: u64,
    /// The source position of each.
    positions: Vec<u64>,
    /// The calls that have an exit, in order: where each returns to, and the index of that exit.
    calls: Vec<(u64, usize)>,
}

impl Exits {
    /// `None` unless `code` is Maglev's.
    pub(super) fn read(heap: Heap<'_>, code: u64) -> Option<Self> {
        let layout = heap.layout;
        let start = heap.field(code, layout.code_start)?;
        // The header points to them, and they are written backwards.
        let mut relocations = heap.bytes(heap.memory.get(start.checked_sub(16)?, 0)?)?;
        relocations.reverse();
        let positions = exit_positions(&relocations);

        let instruction_bytes = heap.field(code, layout.code_bytes)? as u32;
        let table = start.checked_add(instruction_bytes.into())?;
        let [count, sizes]: [u32; 2] = heap.memory.get(table, layout.safepoint_count)?;
        let [registers, pc, index] = [1, 4, 7].map(|shift| (sizes >> shift & 7) as usize);
        let entry_bytes = 2 * pc + index + 1 + registers;
        let entries =
            heap.memory.bytes(table, SAFEPOINTS_HEADER_BYTES, count as usize * entry_bytes)?;

        let number = |bytes: &[u8]| bytes.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte));
        let (mut first, mut calls) = (None, Vec::new());
        for entry in entries.chunks(entry_bytes).filter(|_| sizes & 1 != 0) {
            // The index and the exit's offset are stored with 1 added, and are 0 if it has none.
            let Some(exit) = number(&entry[pc..][..index]).checked_sub(1) else { continue };
            let offset = number(&entry[pc + index..][..pc]).checked_sub(1 + EXIT_BYTES * exit)?;
            (*first.get_or_insert(offset) == offset).then_some(())?;
            calls.push((start + number(&entry[..pc]), exit as usize));
        }
        Some(Self { start, first: start + first?, positions, calls })
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&*self.positions) + size_of_val(&*self.calls)
    }

    /// The position of the instruction that has the byte at `offset` as its last. Unless that is a call,
    /// it is only near that of the next check or call. Only x86-64's instructions are known.
    pub(super) fn position_at(&self, heap: Heap<'_>, offset: u64) -> Option<Position> {
        let mut next = self.start + offset + 1;
        // In code that has been deoptimised, a call returns to its exit.
        if let Some(packed) = self.of_call(next).or_else(|| self.of_exit(next)) {
            return Some(Position { packed, is_approximate: false });
        }
        let near = |packed| Some(Position { packed, is_approximate: true });
        for _ in (0..MAX_RUNS).filter(|_| cfg!(target_arch = "x86_64")) {
            let length = usize::try_from(self.first.checked_sub(next)?).ok()?.min(RUN_BYTES);
            let code = heap.memory.bytes(next, 0, length)?;
            for instruction in Decoder::with_ip(64, &code, next, DecoderOptions::NONE) {
                let target = instruction.near_branch_target();
                if let Some(packed) = self.of_exit(target).or(self.of_call(instruction.next_ip())) {
                    return near(packed);
                }
                match instruction.flow_control() {
                    FlowControl::UnconditionalBranch if target >= self.start => {
                        next = target;
                        break;
                    }
                    FlowControl::Next
                    | FlowControl::ConditionalBranch
                    | FlowControl::Call
                    | FlowControl::IndirectCall => next = instruction.next_ip(),
                    _ => return None,
                }
            }
        }
        None
    }

    fn of_call(&self, returns_to: u64) -> Option<u64> {
        let found = self.calls.binary_search_by_key(&returns_to, |call| call.0).ok()?;
        self.positions.get(self.calls[found].1).copied()
    }

    fn of_exit(&self, address: u64) -> Option<u64> {
        let index = address.checked_sub(self.first)? / EXIT_BYTES;
        self.positions.get(usize::try_from(index).ok()?).copied()
    }
}

/// Each exit has four relocations in a row, of a mode, a step in the code and a value: its offset in a
/// script, its inlining, its reason and its index. The modes' numbers change between versions, but
/// follow each other.
fn exit_positions(relocations: &[u8]) -> Vec<u64> {
    let mut positions = Vec::new();
    for bytes in relocations.array_windows::<21>() {
        let value = |at: usize| bytemuck::pod_read_unaligned::<i32>(&bytes[at..][..4]);
        let follows =
            |(at, steps): (usize, u8)| bytes[at..][..2] == [bytes[0].wrapping_add(4 * steps), 0];
        if [(6, 1), (12, 2), (15, 3)].into_iter().all(follows)
            && usize::try_from(value(17)) == Ok(positions.len())
        {
            positions.push(source_position(value(2), value(8)));
        }
    }
    positions
}
