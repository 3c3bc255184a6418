//! The list of functions in the `.gopclntab` of Go 1.2 to 1.17.

use std::ops::Range;

use super::{Elf, text_at, u64_at};

const GO_1_2: u32 = 0xffff_fffb;
const GO_1_16: u32 = 0xffff_fffa;

/// Each function's name and addresses. There are none in any other file.
pub(crate) fn functions<'a>(
    elf: &Elf<'a>,
) -> impl Iterator<Item = (&'a [u8], Range<u64>)> + use<'a> {
    let table = elf.section(".gopclntab").or_else(|| elf.section(".data.rel.ro.gopclntab"));
    let table = table.unwrap_or_default().1;
    let word = move |at: u64| u64_at(table, at as usize);
    // Where the list is, and what the offsets of records and of names count from.
    let layout = match word(0).map(|header| header as u32) {
        Some(GO_1_2) => Some((16, 0, 0)),
        Some(GO_1_16) => word(56).zip(word(24)).map(|(list, names)| (list, list, names)),
        _ => None,
    };
    (0..word(8).unwrap_or(0)).map_while(move |index| {
        let (list, records, names) = layout?;
        let entry = list.checked_add(16 * index)?;
        let start = word(entry)?;
        let record = records.checked_add(word(entry + 8)?)?;
        let name = text_at(table.get(names as usize..)?, word(record.checked_add(8)?)? as u32)?;
        Some((name, start..word(entry + 16)?.max(start)))
    })
}
