//! Reads the addresses that arm64 code makes.

/// The address that `adrp` and then `add` or `ldr` make, where the first is `at`.
pub(crate) fn arm64_address([first, second]: [u32; 2], at: u64) -> Option<u64> {
    let is_adrp = first & 0x9f00_0000 == 0x9000_0000;
    let scale = match second & 0xffc0_0000 {
        0x9100_0000 => 1,
        0xf940_0000 => 8,
        _ => return None,
    };
    // 21 bits with a sign, of which the lowest two stand apart.
    let pages = ((first >> 5 << 2 | first >> 29 & 3) << 11).cast_signed() >> 11;
    let address = (at & !0xfff).wrapping_add_signed(i64::from(pages) << 12);
    let goes_on = second >> 5 & 31 == first & 31;
    (is_adrp && goes_on).then(|| address.wrapping_add(u64::from(second >> 10 & 0xfff) * scale))
}
