//! Reads the varints of blocks, where ingest and queries spend most of their time.

use prost::encoding::decode_varint;

/// Takes one off the front. The short ones are read in line, which prost's general code is not.
#[inline]
pub(crate) fn take(bytes: &mut &[u8]) -> Option<u64> {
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
pub(crate) fn take_packed<T>(
    bytes: &mut &[u8],
    column: &mut Vec<T>,
    convert: impl Fn(u64) -> T,
) -> Option<()> {
    let length = usize::try_from(take(bytes)?).ok()?;
    let mut packed = bytes.split_off(..length)?;
    column.reserve(packed.iter().filter(|&&byte| byte < 0x80).count());
    while !packed.is_empty() {
        column.push(convert(take(&mut packed)?));
    }
    Some(())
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
    }
}
