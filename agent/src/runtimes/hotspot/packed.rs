//! HotSpot's UNSIGNED5: up to five bytes, each worth 64 times the last. A low one ends the number.
//! `CompressedReadStream` in `code/compressedStream.hpp` reads it.

/// The form of UNSIGNED5 that one JDK writes.
#[derive(Clone, Copy)]
pub(super) struct Packing {
    /// From JDK 20, no byte of a packed number is 0.
    excluded: u32,
}

impl Packing {
    pub(super) fn of_release(release: u32) -> Self {
        Self { excluded: (release >= 20).into() }
    }

    pub(super) fn unsigned(self, bytes: &mut impl Iterator<Item = u8>) -> Option<u32> {
        let mut sum = 0u32;
        for index in 0..5 {
            let byte = bytes.next()?;
            sum = sum.wrapping_add(u32::from(byte).checked_sub(self.excluded)? << (6 * index));
            if byte < 192 {
                break;
            }
        }
        Some(sum)
    }

    /// A number whose lowest bit is its sign.
    pub(super) fn signed(self, bytes: &mut impl Iterator<Item = u8>) -> Option<i32> {
        self.unsigned(bytes).map(|number| (number >> 1 ^ (number & 1).wrapping_neg()).cast_signed())
    }
}
