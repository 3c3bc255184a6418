//! Bytes as a block, and as edits to a block's sections behind checksums that are right.
#![no_main]

use std::sync::LazyLock;

use pilotlight_profile::Block;

const STORED: &[u8] = include_bytes!("../../../../profile/fixtures/version-1.block");
const PREFIX_BYTES: usize = 8;
const ENTRY_BYTES: usize = 16;

static SECTIONS: LazyLock<[Vec<u8>; 3]> = LazyLock::new(|| {
    let mut rest = &STORED[PREFIX_BYTES + 3 * ENTRY_BYTES + 4..];
    [0, 1, 2].map(|section| {
        let length = STORED[PREFIX_BYTES + section * ENTRY_BYTES + 4..].first_chunk().unwrap();
        zstd::decode_all(rest.split_off(..u32::from_le_bytes(*length) as usize).unwrap()).unwrap()
    })
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut sections = SECTIONS.clone();
    for &[how, at, byte] in bytes.as_chunks().0 {
        let section = &mut sections[usize::from(how & 0x7f) % 3];
        let at = usize::from(at) % section.len();
        if how < 0x80 { section[at] = byte } else { section.insert(at, byte) }
    }
    let (mut head, mut body) = (STORED[..PREFIX_BYTES].to_vec(), Vec::new());
    for (section, kind) in sections.iter().zip(1..) {
        let stored = zstd::bulk::compress(section, 1).unwrap();
        let entry = [kind, stored.len() as u32, section.len() as u32, crc32fast::hash(&stored)];
        head.extend(entry.into_iter().flat_map(u32::to_le_bytes));
        body.extend(stored);
    }
    head.extend(crc32fast::hash(&head).to_le_bytes());
    for block in [bytes, &[head, body].concat()].map(Block::decode).iter().flatten() {
        pilotlight_fuzz::use_block(block);
    }
});
