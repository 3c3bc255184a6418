//! Which functions are inlined at an address in optimised code.
//!
//! The layouts are `SourcePosition` and `InliningPosition` in V8's `src/codegen/source-position.h`:
//!
//! ```text
//! bits    46 to 31            30 to 1                0
//!       | inlining + 1 | offset in script + 1 | is in no script |
//! ```

use std::sync::Arc;

use prost::encoding::decode_varint;

use super::heap::Heap;
use super::maglev::Exits;
use super::script::Script;
use super::slow_path;
use crate::runtimes::MAX_INLINED;
use crate::stack::{Function, Line};

/// An inlining is the position of its call, and the index of the function among the literals.
const INLINING_BYTES: usize = 16;
/// The index of the function whose code it is.
const OWNER: i32 = -1;

/// Where an instruction is in the source.
#[derive(Clone, Copy, Default)]
pub(super) struct Position {
    /// A `SourcePosition`. 0 is nowhere in particular, in the function whose code it is.
    pub(super) packed: u64,
    /// Whether it is that of another instruction nearby.
    pub(super) is_approximate: bool,
}

/// The tables of some optimised code.
pub(super) struct Inlining {
    code: u64,
    positions: Vec<u8>,
    /// For code whose table of positions is empty.
    exits: Option<Exits>,
    inlinings: Vec<u8>,
    /// The description of its function, once a frame has been seen to have that one.
    owner: Option<u64>,
    /// By their indexes among the literals, the inlined functions that have been read.
    functions: Vec<(i32, Arc<Function>)>,
}

impl Inlining {
    /// Whether `code` has these tables. If it is not optimised, it has its bytecodes in their place.
    pub(super) fn is_in(heap: Heap<'_>, code: u64) -> Option<bool> {
        let data = heap.field(code, heap.layout.code_deoptimization)?;
        heap.field(data, 0)?;
        let shared = heap.element(data, heap.layout.deoptimization_shared);
        Some(shared.is_some_and(Heap::may_be_pointer))
    }

    pub(super) fn read(heap: Heap<'_>, code: u64) -> Option<Self> {
        let layout = heap.layout;
        let data = heap.field(code, layout.code_deoptimization)?;
        let inlinings = heap.bytes(heap.element(data, layout.deoptimization_inlinings)?)?;
        let positions = heap.bytes(heap.field(code, layout.code_positions)?)?;
        let exits = positions.is_empty().then(|| Exits::read(heap, code)).flatten();
        Some(Self { code, positions, exits, inlinings, owner: None, functions: Vec::new() })
    }

    /// The memory that it takes, counting its list of functions as if that were full.
    pub(super) fn bytes(&self) -> usize {
        self.positions.len()
            + 2 * self.inlinings.len()
            + self.exits.as_ref().map_or(0, Exits::bytes)
    }

    /// The position of the instruction that ends with the byte at `address`, which is at `offset` in the code.
    pub(super) fn position_at(
        &self,
        heap: Heap<'_>,
        address: u64,
        offset: u64,
    ) -> Option<Position> {
        if let Some(exits) = &self.exits {
            return Some(exits.position_at(heap, offset).unwrap_or_default());
        }
        let back = slow_path::distance_back(address + 1, heap.memory);
        let packed = match back.and_then(|back| (offset + 1).checked_sub(back)) {
            Some(resumed) => self.position_around(heap, resumed)?,
            None => positions_around(&self.positions, offset, heap.layout.position_flag_bits)?[0],
        };
        Some(Position { packed, is_approximate: false })
    }

    /// The same for an instruction that has none: it is in the innermost function that has both of
    /// the positions beside it.
    fn position_around(&self, heap: Heap<'_>, offset: u64) -> Option<u64> {
        let around = positions_around(&self.positions, offset, heap.layout.position_flag_bits)?;
        let [before, after] = around.map(|position| {
            let callers =
                std::iter::successors(Some(position), |&it| Some(self.inlining_of(it)?.0));
            Vec::from_iter(callers.take(MAX_INLINED))
        });
        before.into_iter().find(|&it| after.iter().any(|&other| inlining(other) == inlining(it)))
    }

    /// If a position is in an inlined function: the position of its call, and its index among the literals.
    fn inlining_of(&self, position: u64) -> Option<(u64, i32)> {
        let (call, index) =
            self.inlinings.get(inlining(position)? * INLINING_BYTES..)?.split_first_chunk()?;
        Some((u64::from_le_bytes(*call), i32::from_le_bytes(*index.first_chunk()?)))
    }

    /// `owner`, and then each function that is inlined in it at `position`. `None` unless this is the code
    /// of `shared`, which describes `owner`.
    pub(super) fn calls(
        &mut self,
        heap: Heap<'_>,
        (shared, owner): (u64, &Arc<Function>),
        Position { packed: mut position, is_approximate }: Position,
        mut read: impl FnMut(u64) -> Option<Arc<Function>>,
    ) -> Option<Vec<Line>> {
        let layout = heap.layout;
        let data = || heap.field(self.code, layout.code_deoptimization);
        if self.owner != Some(shared) {
            let found = heap.element(data()?, layout.deoptimization_shared)?;
            // Later versions have it in a wrapper.
            (found == shared || heap.field(found, 8)? == shared).then_some(())?;
            self.owner = Some(shared);
        }
        let mut calls = Vec::new();
        while inlining(position).is_some() {
            let (call, index) = self.inlining_of(position).filter(|_| calls.len() < MAX_INLINED)?;
            calls.push((index, script_offset(position)));
            position = call;
        }
        calls.push((OWNER, script_offset(position)));

        let mut function = |index: i32| {
            if index == OWNER {
                return Some(Arc::clone(owner));
            }
            if let Some((_, known)) = self.functions.iter().find(|known| known.0 == index) {
                return Some(Arc::clone(known));
            }
            let literals = heap.element(data()?, layout.deoptimization_literals)?;
            let function = read(heap.element(literals, index.cast_unsigned())? & !2)?;
            self.functions.push((index, Arc::clone(&function)));
            Some(function)
        };
        let line = |(index, offset)| match function(index) {
            Some(function) => Script::line(function, offset),
            None => Line::unknown().provisional(),
        };
        let mut lines = Vec::from_iter(calls.into_iter().rev().map(line));
        lines[1..].iter_mut().for_each(|inlined| inlined.is_approximate = is_approximate);
        Some(lines)
    }
}

/// Packs an offset in a script and the number of an inlining, each of which is -1 if there is none.
pub(super) fn source_position(script_offset: i32, inlining: i32) -> u64 {
    let offset = script_offset.wrapping_add(1).cast_unsigned() & ((1 << 30) - 1);
    u64::from(inlining.wrapping_add(1) as u16) << 31 | u64::from(offset) << 1
}

fn script_offset(position: u64) -> Option<u32> {
    (position as u32 >> 1 & ((1 << 30) - 1)).checked_sub(1).filter(|_| position & 1 == 0)
}

fn inlining(position: u64) -> Option<usize> {
    usize::from((position >> 31) as u16).checked_sub(1)
}

/// The last position up to `offset`, and the next. A table is pairs of varints: a step in the code,
/// and a signed step in the position.
fn positions_around(mut table: &[u8], offset: u64, flag_bits: u32) -> Option<[u64; 2]> {
    let mut at = 0u64;
    let mut position = 0u64;
    while !table.is_empty() {
        at = at.checked_add(decode_varint(&mut table).ok()? >> flag_bits)?;
        let step = decode_varint(&mut table).ok()?;
        let next = position.wrapping_add(step >> 1 ^ (step & 1).wrapping_neg());
        if at > offset {
            return Some([position, next]);
        }
        position = next;
    }
    Some([position; 2])
}
