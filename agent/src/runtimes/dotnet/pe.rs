//! The headers of an assembly in a process's memory, which is a PE file (ECMA-335, II.25).

use std::ops::Range;

use super::Memory;

/// Numbers of data directories.
pub(super) const EXCEPTIONS: u32 = 3;
const CLI_HEADER: u32 = 14;
const MAX_SECTIONS: u16 = 32;

/// The address of the signature that the COFF header follows.
fn signature(base: u64, memory: &Memory) -> Option<u64> {
    memory.get::<[u8; 2]>(base, 0).filter(|it| it == b"MZ")?;
    let signature = base.checked_add(memory.get::<u32>(base, 0x3c)?.into())?;
    memory.get::<[u8; 4]>(signature, 0).filter(|it| it == b"PE\0\0").map(|_| signature)
}

/// A data directory's offset in the loaded image, and its size.
pub(super) fn directory(base: u64, number: u32, memory: &Memory) -> Option<(u32, u32)> {
    const PE32: u16 = 0x10b;
    let signature = signature(base, memory)?;
    let first = if memory.get::<u16>(signature, 24)? == PE32 { 120 } else { 136 };
    memory.get::<[u32; 2]>(signature, first + 8 * number).map(Into::into)
}

/// The address of the metadata. An assembly that has no native code may be mapped as it is in its
/// file, and not with each section at its own offset.
pub(super) fn metadata(base: u64, memory: &Memory) -> Option<u64> {
    let (header, _) = directory(base, CLI_HEADER, memory)?;
    let find = |place: &dyn Fn(u32) -> Option<u32>| {
        // The header begins with its own size, which is always 72.
        let [header_bytes, _, root]: [u32; 3] = memory.get(base, place(header)?)?;
        let root = base.checked_add(place(root).filter(|_| header_bytes == 72)?.into())?;
        memory.get::<[u8; 4]>(root, 0).filter(|it| it == b"BSJB").map(|_| root)
    };
    find(&|offset| file_offset(base, offset, memory)).or_else(|| find(&Some))
}

fn file_offset(base: u64, loaded: u32, memory: &Memory) -> Option<u32> {
    let signature = signature(base, memory)?;
    let sections = memory.get::<u16>(signature, 6)?.min(MAX_SECTIONS);
    let first = 24 + u32::from(memory.get::<u16>(signature, 20)?);
    (0..u32::from(sections)).find_map(|index| {
        let [bytes, start, _, in_file]: [u32; 4] = memory.get(signature, first + 40 * index + 8)?;
        loaded.checked_sub(start).filter(|&within| within < bytes)?.checked_add(in_file)
    })
}

/// The first row of a sorted table that is not `is_before`, or `None` if one cannot be read.
pub(super) fn partition_point(
    mut rows: Range<u32>,
    is_before: impl Fn(u32) -> Option<bool>,
) -> Option<u32> {
    while !rows.is_empty() {
        let middle = rows.start.midpoint(rows.end);
        rows = if is_before(middle)? { middle + 1..rows.end } else { rows.start..middle };
    }
    Some(rows.start)
}
