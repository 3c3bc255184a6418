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
use super::script::Script;
use crate::runtimes::MAX_INLINED;
use crate::stack::{Function, Line};

/// An inlining is the position of its call, and the index of the function among the literals.
const INLINING_BYTES: usize = 16;
/// The index of the function whose code it is.
const OWNER: i32 = -1;

/// The tables of some optimised code.
pub(super) struct Inlining {
    code: u64,
    positions: Vec<u8>,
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
        Some(Self { code, positions, inlinings, owner: None, functions: Vec::new() })
    }

    /// The memory that it takes, counting its list of functions as if that were full.
    pub(super) fn bytes(&self) -> usize {
        self.positions.len() + 2 * self.inlinings.len()
    }

    /// The source position of the instruction at an offset in the code.
    pub(super) fn position_at(&self, heap: Heap<'_>, offset: u64) -> Option<u64> {
        Some(positions_around(&self.positions, offset, heap.layout.position_flag_bits)?[0])
    }

    /// The same for an instruction that has none: it is in the innermost function that has both of
    /// the positions beside it.
    pub(super) fn position_around(&self, heap: Heap<'_>, offset: u64) -> Option<u64> {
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
        mut position: u64,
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
        Some(calls.into_iter().rev().map(line).collect())
    }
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
