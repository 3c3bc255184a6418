//! Finds an instruction's line in a code object's table, which has had three formats.

/// The line of the instruction that is `offset` bytes into its code.
pub(super) fn find(minor: u8, table: &[u8], first_line: u32, offset: u64) -> Option<u32> {
    match minor {
        9 => by_starts(table, first_line, offset),
        10 => by_lengths(table, first_line, offset),
        _ => by_locations(table, first_line, offset),
    }
}

/// Pairs of bytes: so much further on, the line changes by so much.
fn by_starts(table: &[u8], mut line: u32, offset: u64) -> Option<u32> {
    let mut start = 0;
    for &[bytes, change] in table.as_chunks().0 {
        start += u64::from(bytes);
        if start > offset {
            break;
        }
        line = line.checked_add_signed(change.cast_signed().into())?;
    }
    Some(line)
}

/// Pairs of bytes: for the next so many, the line has changed by so much, or there is none.
fn by_lengths(table: &[u8], mut line: u32, offset: u64) -> Option<u32> {
    let mut end = 0;
    for &[bytes, change] in table.as_chunks().0 {
        let change = Some(change.cast_signed()).filter(|&change| change != i8::MIN);
        line = line.checked_add_signed(change.unwrap_or(0).into())?;
        end += u64::from(bytes);
        if end > offset {
            return change.map(|_| line);
        }
    }
    None
}

/// An entry's first byte, and no other, has its top bit set. It holds a form and a length.
fn by_locations(table: &[u8], mut line: u32, offset: u64) -> Option<u32> {
    const NO_LOCATION: u8 = 15;
    let mut end = 0;
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let form = entry[0] >> 3 & 15;
        let change = match form {
            10..=12 => i32::from(form - 10),
            13 | 14 => signed(&entry[1..])?,
            _ => 0,
        };
        line = line.checked_add_signed(change)?;
        end += 2 * u64::from((entry[0] & 7) + 1);
        if end > offset {
            return (form != NO_LOCATION).then_some(line);
        }
    }
    None
}

/// Six bits in each byte, lowest first, and the very lowest is the sign.
fn signed(bytes: &[u8]) -> Option<i32> {
    let last = bytes.iter().take(5).position(|byte| byte & 0x40 == 0)?;
    let number = bytes[..=last].iter().rfold(0, |sum, byte| sum << 6 | i32::from(byte & 0x3f));
    Some(if number & 1 == 0 { number >> 1 } else { -(number >> 1) })
}
