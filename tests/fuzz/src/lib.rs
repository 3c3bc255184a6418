//! What must hold for any input.

use pilotlight_profile::read::{self, Limits};
use pilotlight_profile::{Block, Profile, Slice};
use pilotlight_report::{Format, Page, write, write_pprof};

/// A file is refused, or gives a block that can be drawn, stored and written as pprof.
pub fn read_file(bytes: &[u8]) {
    let Ok(contents) = read::any(bytes, Limits::NETWORK) else { return };
    let block = &contents.block;
    use_block(block);
    let mut pprof = Vec::new();
    if write_pprof(block, contents.main_slice, &mut pprof).is_ok() {
        let again = read::any(&pprof, Limits::FILE).expect("our own pprof is read");
        assert_eq!(totals(&again.block), totals(block));
    }
}

pub fn use_block(block: &Block) {
    if let Ok(stored) = block.encode() {
        assert_eq!(totals(&Block::decode(&stored).expect("our own block is read")), totals(block));
    }
    if let Some(slice) = block.slices.first() {
        let profile = Profile::from_blocks(slice.series.profile_type.clone(), [block]);
        write(&profile, Format::Top, &Page::default(), std::io::sink()).expect("a sink takes all");
    }
}

fn totals(block: &Block) -> Vec<u128> {
    block.slices.iter().map(Slice::total).collect()
}
