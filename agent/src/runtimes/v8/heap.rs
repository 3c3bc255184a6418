//! Reads objects in V8's heap. A pointer to one is its address plus 1, or plus 3 if it is weak.
//! The kinds of string and their fields are those of V8's `src/objects/string.tq`.

use super::binary::Layout;
use crate::binary::names::MAX_NAME_BYTES;
use crate::runtimes::Memory;

/// An object begins with a pointer to its map, which has its type here.
const MAP_TYPE: u32 = 12;
const FIRST_TYPE_AFTER_STRINGS: u32 = 128;
/// In the type of a string that is not in the table of unique ones.
const NOT_INTERNALIZED: u32 = 0x20;
const STRING_LENGTH: u32 = 12;
/// Where the contents of a string or an array begin.
const CONTENTS: u32 = 16;
/// How many strings one may be made of.
const MAX_PIECES: usize = 64;
const UNITS_IN_A_READ: u32 = 64 << 10;

#[derive(Clone, Copy)]
pub(super) struct Heap<'a> {
    pub(super) layout: &'a Layout,
    pub(super) memory: &'a Memory<'a>,
}

impl Heap<'_> {
    pub(super) fn may_be_pointer(word: u64) -> bool {
        address(word).is_some()
    }

    pub(super) fn field(self, object: u64, offset: u32) -> Option<u64> {
        self.memory.get(address(object)?, offset)
    }

    pub(super) fn element(self, array: u64, index: u32) -> Option<u64> {
        self.length(array).filter(|&length| index < length)?;
        self.field(array, CONTENTS + 8 * index)
    }

    /// The contents of an array of bytes.
    pub(super) fn bytes(self, array: u64) -> Option<Vec<u8>> {
        self.memory.bytes(address(array)?, CONTENTS, self.length(array)? as usize)
    }

    pub(super) fn has_type(self, object: u64, wanted: u32) -> bool {
        self.type_of(object) == Some(wanted)
    }

    /// The start of a string, or `None` if the object is something else.
    pub(super) fn string(self, object: u64) -> Option<String> {
        let mut units = Vec::new();
        self.read_string(object, MAX_NAME_BYTES as u32 + 1, |unit| units.push(unit))?;
        Some(String::from_utf16_lossy(&units))
    }

    /// The same for a string of the kind that names in the source are, and that a program's data seldom is.
    pub(super) fn internalized_string(self, object: u64) -> Option<String> {
        self.type_of(object).filter(|kind| kind & NOT_INTERNALIZED == 0)?;
        self.string(object)
    }

    /// Calls `take` with each of a string's UTF-16 units, up to `limit` of them.
    pub(super) fn read_string(
        self,
        object: u64,
        mut limit: u32,
        mut take: impl FnMut(u16),
    ) -> Option<()> {
        // Each is a string, and how much to skip and at most to take of it.
        let mut pieces = vec![(object, 0u32, u32::MAX)];
        for _ in 0..MAX_PIECES {
            let Some((piece, skip, most)) = pieces.pop() else { return Some(()) };
            let kind = self.type_of(piece).filter(|&kind| kind < FIRST_TYPE_AFTER_STRINGS)?;
            let length = self.memory.get::<u32>(address(piece)?, STRING_LENGTH)?;
            let length = length.saturating_sub(skip).min(most);
            let first = || self.field(piece, CONTENTS);
            let second = || self.field(piece, CONTENTS + 8);
            let characters = match kind & 7 {
                0 => address(piece)? + u64::from(CONTENTS),
                // An `ExternalString`, which is held outside the heap.
                2 => second()?,
                // A `ConsString`, a `SlicedString` and a `ThinString`, which refer to others.
                1 => {
                    pieces.extend([(second()?, 0, u32::MAX), (first()?, skip, most)]);
                    continue;
                }
                3 => {
                    pieces.push((first()?, (second()? >> 32) as u32, length));
                    continue;
                }
                _ => {
                    pieces.push((first()?, skip, most));
                    continue;
                }
            };
            let width = if kind & 8 == 0 { 2 } else { 1 };
            let length = length.min(limit);
            limit -= length;
            for done in (0..length).step_by(UNITS_IN_A_READ as usize) {
                let count = UNITS_IN_A_READ.min(length - done) as usize;
                let offset = skip.checked_add(done)?.checked_mul(width as u32)?;
                let bytes = self.memory.bytes(characters, offset, count * width)?;
                for unit in bytes.chunks(width) {
                    take(unit.iter().rfold(0, |sum, &byte| sum << 8 | u16::from(byte)));
                }
            }
        }
        None
    }

    /// `None` unless `object` begins with a map. The map of those that are asked about is its own map.
    fn type_of(self, object: u64) -> Option<u32> {
        let map = self.field(object, 0)?;
        self.field(map, 0).filter(|&meta_map| self.field(meta_map, 0) == Some(meta_map))?;
        self.memory.get::<u16>(address(map)?, MAP_TYPE).map(u32::from)
    }

    fn length(self, array: u64) -> Option<u32> {
        Some((self.field(array, 8)? >> 32) as u32).filter(|&length| length < 1 << 24)
    }
}

fn address(pointer: u64) -> Option<u64> {
    (pointer & 5 == 1 && pointer >> 56 == 0).then_some(pointer & !3)
}
