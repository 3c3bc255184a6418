//! Blocks keep their meaning, and refuse damage and whatever is over a limit.

use proptest::prelude::*;
use proptest::sample::Index;

use super::*;
use crate::examples::{self, Sums, add, any_block, meaning, seeded};
use crate::limits::{MAX_DEPTH, MAX_INFLATED_BYTES, MAX_LABELS, MAX_NAME_BYTES};
use crate::{
    Completeness, Frame, FrameKind, Labels, Profile, ProfileType, Sample, Series, StackId,
};

fn sections(block: &Block) -> Vec<(u32, Vec<u8>)> {
    let budget = &mut LabelBudget::default();
    vec![
        (1, index::encode(&block.slices, budget).unwrap().encode_to_vec()),
        (2, tree::encode(&block.stacks, 0).unwrap().encode_to_vec()),
        (3, samples::encode(block, budget).unwrap().encode_to_vec()),
    ]
}

fn assemble(sections: &[(u32, Vec<u8>)]) -> Vec<u8> {
    let mut writer = Writer::new().unwrap();
    sections.iter().for_each(|(kind, bytes)| writer.add(*kind, bytes).unwrap());
    writer.finish()
}

/// What `fixtures/version-1.block` holds. Every column has something in it.
fn fixture() -> Block {
    let mut block = examples::block(&[(&["web", "main", "parse"], 3), (&["web", "main"], 1)]);
    let frame = block.stacks.frame(&Frame {
        function: "größe",
        module: "libz.so.1",
        build_id: "ab12",
        file: "inflate.c",
        kind: FrameKind::Native,
        address: 0x1a2b,
        line: 42,
        start_line: 40,
        inlined: true,
    });
    let stack = block.stacks.push(block.slices[0].samples[0].stack, frame);
    let labels = |name: &str, value: &str| Labels::from([(name.into(), value.into())]);
    let sample = Sample { stack, count: 2, value: 1 << 70, labels: labels("thread", "io").into() };
    let mut second = examples::slice(vec![sample]);
    second.series =
        Series { profile_type: ProfileType::named("alloc_space"), labels: labels("pod", "a") };
    second.completeness = Completeness {
        accounted_nanos: 1,
        sampled_nanos: 2,
        samples: 3,
        frames: 4,
        lost: [("ring_full".into(), 5)].into(),
        cut: [("too_deep".into(), 6)].into(),
        unnamed: [("stripped".into(), 7)].into(),
    };
    block.slices.push(second);
    block
}

/// A block that the first release wrote opens in every later one.
#[test]
fn first_version_still_opens() {
    let stored = Block::decode(include_bytes!("../../fixtures/version-1.block")).unwrap();
    assert_eq!(meaning(&stored), meaning(&fixture()));
}

/// The error for a later format says what to do, and is not taken for corruption.
#[test]
fn newer_version_is_refused_by_name() {
    let mut bytes = fixture().encode().unwrap();
    bytes[4] = 2;
    let message = Block::decode(&bytes).unwrap_err().to_string();
    assert!(message.contains("version 2") && message.contains("upgrade"), "{message}");
}

/// A later release can add a section without a new version.
#[test]
fn unknown_section_is_skipped() {
    let mut sections = sections(&fixture());
    sections.insert(1, (99, b"from the future".to_vec()));
    assert_eq!(meaning(&Block::decode(&assemble(&sections)).unwrap()), meaning(&fixture()));
}

/// Values that follow from counts take no room.
#[test]
fn implied_values_are_left_out() {
    let block = examples::block(&[(&["a"], 3), (&["b"], 1)]);
    let section = samples::encode(&block, &mut LabelBudget::default()).unwrap();
    assert_eq!(section.values.unwrap().low, [0u64; 0]);
}

/// The deepest stack allowed goes through, and one more frame is refused.
#[test]
fn depth_has_a_limit() {
    let deep = |depth| examples::block(&[(&vec!["f"; depth], 1)]).encode();
    let block = Block::decode(&deep(MAX_DEPTH).unwrap()).unwrap();
    assert_eq!(block.stacks.walk(block.slices[0].samples[0].stack).count(), MAX_DEPTH);
    assert!(matches!(deep(MAX_DEPTH + 1), Err(BlockError::Limit { limit: MAX_DEPTH, .. })));
}

/// A huge name is cut, so that it does not cost the block, and too many labels are refused.
#[test]
fn names_and_labels_have_limits() {
    let mut block = examples::block(&[(&[&"€".repeat(MAX_NAME_BYTES)], 1)]);
    let decoded = Block::decode(&block.encode().unwrap()).unwrap();
    assert_eq!(decoded.stacks.strings.get(1), "€".repeat(MAX_NAME_BYTES / 3));
    block.slices[0].series.labels = (0..=MAX_LABELS).map(|n| (n.to_string(), "v".into())).collect();
    assert!(matches!(block.encode(), Err(BlockError::Limit { limit: MAX_LABELS, .. })));
}

/// A section is inflated no further than it states, and may not state more than the limit.
#[test]
fn inflation_has_a_limit() {
    let stating = |inflated: u32| {
        let mut bytes = assemble(&[(1, vec![0; 1 << 20])]);
        bytes[16..20].copy_from_slice(&inflated.to_le_bytes());
        let checksum = crc32fast::hash(&bytes[..24]);
        bytes[24..28].copy_from_slice(&checksum.to_le_bytes());
        Block::decode(&bytes).unwrap_err()
    };
    assert!(stating(100).to_string().contains("stated size"));
    assert!(matches!(stating(u32::MAX), BlockError::Limit { limit: MAX_INFLATED_BYTES, .. }));
}

/// A sample whose stack came from another table is an error, not a wrong stack later.
#[test]
fn foreign_stack_is_refused() {
    let slices = vec![examples::slice(vec![Sample::new(StackId(1), 1, 1)])];
    assert!(matches!(Block { slices, ..Block::default() }.encode(), Err(BlockError::Corrupt(_))));
}

proptest! {
    #![proptest_config(seeded())]

    /// Decoding gives back all that was encoded.
    #[test]
    fn round_trip_loses_nothing(block in any_block()) {
        let decoded = Block::decode(&block.encode().unwrap()).unwrap();
        prop_assert_eq!(meaning(&decoded), meaning(&block));
    }

    /// A merge equals the plain sum, and still does once it has crossed the wire as a block.
    #[test]
    fn merge_equals_the_plain_sum(blocks in prop::collection::vec(any_block(), 0..4)) {
        let mut expected = Sums::new();
        for block in &blocks {
            let samples = block.slices.iter().flat_map(|slice| &slice.samples);
            samples.for_each(|sample| add(&mut expected, &block.stacks, sample));
        }
        let profile = Profile::from_blocks(ProfileType::cpu(), &blocks);
        prop_assert_eq!(profile.samples().len(), expected.len());
        let merged = Block::decode(&profile.into_block().encode().unwrap()).unwrap();
        prop_assert_eq!(&meaning(&merged)[0].1, &expected);
    }

    /// Any flipped bit or missing tail is noticed.
    #[test]
    fn damage_is_always_noticed(block in any_block(), at: Index, bit in 0..8u8) {
        let mut bytes = block.encode().unwrap();
        let at = at.index(bytes.len());
        prop_assert!(Block::decode(&bytes[..at]).is_err());
        bytes[at] ^= 1u8 << bit;
        prop_assert!(Block::decode(&bytes).is_err());
    }

    /// Wrong bytes behind good checksums are refused, or give a block that is safe to use.
    #[test]
    fn wrong_bytes_with_good_checksums_are_safe(
        block in any_block(),
        edits in prop::collection::vec((0..3usize, any::<Index>(), any::<u8>()), 32),
    ) {
        for (section, at, byte) in edits {
            let mut sections = sections(&block);
            *at.get_mut(&mut sections[section].1) = byte;
            if let Ok(decoded) = Block::decode(&assemble(&sections)) {
                let again = Block::decode(&decoded.encode().unwrap()).unwrap();
                let total = |block| Profile::from_blocks(ProfileType::cpu(), [block]).total();
                prop_assert_eq!(total(&again), total(&decoded));
            }
        }
    }
}
