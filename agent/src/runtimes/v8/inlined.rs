//! Which functions are inlined at an address in optimised code.
//!
//! The layouts are `SourcePosition` and `InliningPosition` in V8's `src/codegen/source-position.h`:
//!
//! ```text
//! bits    46 to 31            30 to 1                0
//!       | inlining + 1 | offset in script + 1 | is in no script |
//! ```

use prost::encoding::decode_varint;

use super::heap::Heap;
use crate::runtimes::MAX_INLINED;

/// Instructions begin at a multiple of this, right after a header that points to their `Code`.
const ALIGNMENT: u64 = 32;
const MAX_CODE_BYTES: u64 = 512 << 10;
/// An inlining is the position of its call, and the index of the function among the literals.
const INLINING_BYTES: usize = 16;

/// `shared` and then each function that is inlined in it, with the offset in its script that it has
/// reached. `None` unless the code is optimised, and is its.
pub(super) fn at(heap: Heap<'_>, shared: u64, address: u64) -> Option<Vec<(u64, Option<u32>)>> {
    let layout = heap.layout;
    let (start, code) = find_code(heap, address)?;
    let data = heap.field(code, layout.code_deoptimization)?;
    let owner = heap.element(data, layout.deoptimization_shared)?;
    // Later versions have it in a wrapper.
    (owner == shared || heap.field(owner, 8)? == shared).then_some(())?;
    let inlinings = heap.bytes(heap.element(data, layout.deoptimization_inlinings)?)?;
    let literals = heap.element(data, layout.deoptimization_literals)?;
    let table = heap.bytes(heap.field(code, layout.code_positions)?)?;
    let mut position = position_at(&table, address - start, layout.position_flag_bits)?;
    let mut functions = Vec::new();
    while let Some(number) = usize::from((position >> 31) as u16).checked_sub(1) {
        let inlining =
            inlinings.get(number * INLINING_BYTES..).filter(|_| functions.len() < MAX_INLINED)?;
        let (call, index) = inlining.split_first_chunk()?;
        let function = match i32::from_le_bytes(*index.first_chunk()?) {
            -1 => shared,
            index => heap.element(literals, index.cast_unsigned())? & !2,
        };
        functions.insert(0, (function, script_offset(position)));
        position = u64::from_le_bytes(*call);
    }
    functions.insert(0, (shared, script_offset(position)));
    Some(functions)
}

fn script_offset(position: u64) -> Option<u32> {
    (position as u32 >> 1 & ((1 << 30) - 1)).checked_sub(1).filter(|_| position & 1 == 0)
}

/// The start and the `Code` of the instructions at `address`. The function's own pointer will not
/// do: a frame may run code that has since been replaced.
fn find_code(heap: Heap<'_>, address: u64) -> Option<(u64, u64)> {
    let last = address - address % ALIGNMENT;
    (0..MAX_CODE_BYTES / ALIGNMENT).find_map(|back| {
        let start = last.checked_sub(back * ALIGNMENT)?;
        let code =
            heap.memory.get(start.checked_sub(heap.layout.stream_header_bytes.into())?, 8)?;
        (heap.field(code, heap.layout.code_start)? == start).then_some((start, code))
    })
}

/// A table is pairs of varints: a step in the code, and a signed step in the position.
fn position_at(mut table: &[u8], offset: u64, flag_bits: u32) -> Option<u64> {
    let mut at = 0u64;
    let mut position = 0u64;
    while !table.is_empty() {
        at = at.checked_add(decode_varint(&mut table).ok()? >> flag_bits)?;
        if at > offset {
            break;
        }
        let step = decode_varint(&mut table).ok()?;
        position = position.wrapping_add(step >> 1 ^ (step & 1).wrapping_neg());
    }
    Some(position)
}
