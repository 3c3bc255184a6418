//! Reads the varints of blocks, where ingest and queries spend most of their time.

use prost::encoding::decode_varint;

/// Takes one off the front. The short ones are read in line, which prost's general code is not.
#[inline]
pub fn take(bytes: &mut &[u8]) -> Option<u64> {
    let low = |byte: u8| u64::from(byte & 0x7f);
    let (number, rest) = match *bytes {
        [a @ ..0x80, rest @ ..] => (low(*a), rest),
        [a, b @ ..0x80, rest @ ..] => (low(*a) | low(*b) << 7, rest),
        [a, b, c @ ..0x80, rest @ ..] => (low(*a) | low(*b) << 7 | low(*c) << 14, rest),
        long => take_long(long)?,
    };
    *bytes = rest;
    Some(number)
}

#[cold]
fn take_long(mut bytes: &[u8]) -> Option<(u64, &[u8])> {
    Some((decode_varint(&mut bytes).ok()?, bytes))
}

/// Takes the length and the numbers of one of protobuf's packed fields.
pub fn take_packed<T>(
    bytes: &mut &[u8],
    column: &mut Vec<T>,
    convert: impl Fn(u64) -> T,
) -> Option<()> {
    let length = usize::try_from(take(bytes)?).ok()?;
    let mut packed = bytes.split_off(..length)?;
    let count = packed.iter().filter(|&&byte| byte < 0x80).count();
    if count == length {
        column.extend(packed.iter().map(|&byte| convert(byte.into())));
        return Some(());
    }
    column.reserve(count);
    while !packed.is_empty() {
        // Lengths in a column vary at random, so a branch on each would often be mispredicted.
        let word = packed.first_chunk().map_or(u64::MAX, |bytes| u64::from_le_bytes(*bytes));
        let mut ends = !word & 0x8080_8080_8080_8080;
        if ends == 0 {
            column.push(convert(take(&mut packed)?));
            continue;
        }
        let mut start = 0;
        while ends != 0 {
            column.push(convert(squeeze((word & (ends ^ (ends - 1))) >> start)));
            start = ends.trailing_zeros() + 1;
            ends &= ends - 1;
        }
        packed = &packed[start as usize / 8..];
    }
    Some(())
}

/// Puts the low seven bits of each byte side by side.
#[inline]
fn squeeze(word: u64) -> u64 {
    let word = word & 0x007f_007f_007f_007f | (word & 0x7f00_7f00_7f00_7f00) >> 1;
    let word = word & 0x0000_3fff_0000_3fff | (word & 0x3fff_0000_3fff_0000) >> 2;
    word & 0x0fff_ffff | (word & 0x0fff_ffff_0000_0000) >> 4
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::examples::seeded;

    proptest! {
        #![proptest_config(seeded())]

        /// Any bytes give what prost gives, be that a number or a refusal.
        #[test]
        fn agrees_with_prost(long in vec(0x80..=u8::MAX, 0..12), rest in vec(any::<u8>(), 0..3)) {
            let bytes = [long, rest].concat();
            let mut ours = &bytes[..];
            prop_assert_eq!(take(&mut ours).map(|number| (number, ours)), take_long(&bytes));
        }

        /// A packed field gives its numbers, whatever their lengths.
        #[test]
        fn column_comes_back(sized in vec((any::<u64>(), 0..64u32), 0..40), least in 0..64u32) {
            let numbers: Vec<_> = sized.iter().map(|(n, shift)| n >> least.max(*shift)).collect();
            let (mut field, mut column) = (Vec::new(), Vec::new());
            prost::encoding::uint64::encode_packed(1, &numbers, &mut field);
            take_packed(&mut field.get(1..).unwrap_or(&[0]), &mut column, |number| number).unwrap();
            prop_assert_eq!(column, numbers);
        }
    }
}
