//! Finds the line of a bytecode, in the table that follows a method's bytecodes. The layout is that
//! of HotSpot's `oops/constMethod.hpp`:
//!
//! ```text
//! | ConstMethod | bytecodes | compressed table of lines, ended by 0 | other tables |
//! ```

use super::packed::Packing;
use super::structs::Structs;
use crate::runtimes::Memory;

const HAS_LINES: u8 = 1;
/// A byte that says that the next steps are too large for one.
const LONG_STEP: u8 = 0xff;
const MAX_TABLE_BYTES: u32 = 64 << 10;

/// The size of a `ConstMethod`, which its bytecodes follow, and the offsets of its fields.
pub(super) struct Lines {
    pub(super) header_bytes: u32,
    flags: u32,
    code_bytes: u32,
    packing: Packing,
}

impl Lines {
    pub(super) fn new(structs: &Structs<'_>, packing: Packing) -> Option<Self> {
        Some(Self {
            header_bytes: structs.size("ConstMethod")?,
            flags: structs.any(["ConstMethod::_flags._flags", "ConstMethod::_flags"])?,
            code_bytes: structs.offset("ConstMethod::_code_size")?,
            packing,
        })
    }

    /// Pairs of 16-bit numbers: a bytecode's index, and the line that begins there. One with no line
    /// marks the end of the bytecodes.
    pub(super) fn read(&self, constant: u64, memory: &Memory) -> Option<Box<[u8]>> {
        memory.get::<u8>(constant, self.flags).filter(|flags| flags & HAS_LINES != 0)?;
        let code_bytes = memory.get::<u16>(constant, self.code_bytes)?;
        let start = self.header_bytes + u32::from(code_bytes);
        let mut bytes =
            (start..start + MAX_TABLE_BYTES).map_while(|at| memory.get::<u8>(constant, at));
        let mut pairs = vec![[code_bytes, 0]];
        let [mut index, mut line] = [0_u16; 2];
        loop {
            let steps = match bytes.next()? {
                0 => return Some(bytemuck::cast_slice(&pairs).into()),
                LONG_STEP => [self.packing.signed(&mut bytes)?, self.packing.signed(&mut bytes)?],
                both => [both >> 3, both & 7].map(i32::from),
            };
            index = index.wrapping_add(steps[0] as u16);
            line = line.wrapping_add(steps[1] as u16);
            pairs.push([index, line]);
        }
    }
}

/// The line of the bytecode at `index` in a table that [`Lines::read`] gave, or 0.
pub(super) fn find(table: &[u8], index: u32) -> u32 {
    let (pairs, _) = table.as_chunks::<4>();
    let pairs = pairs.iter().map(|pair| bytemuck::cast::<_, [u16; 2]>(*pair).map(u32::from));
    pairs.filter(|pair| pair[0] <= index).max_by_key(|pair| pair[0]).map_or(0, |pair| pair[1])
}
