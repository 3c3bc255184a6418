//! Compaction keeps every sample, and damage to its blocks is noticed.

use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::examples::{self, any_block, seeded};
use crate::{Block, BlockError, Profile, ProfileType};

fn split(blocks: &[Block]) -> Vec<Compacted> {
    let mut splitter = Splitter::default();
    for block in blocks {
        let address = |series: &crate::Series| Address {
            partition: series.labels.len() as i64 % 2,
            series: series.labels.len() as i64,
        };
        splitter.add(block.clone(), address, usize::MAX).unwrap();
    }
    splitter.finish().map(|block| block.unwrap().1).collect()
}

fn merged(blocks: &[Compacted], dictionary: Dictionary, now: i64) -> (Vec<Compacted>, Dictionary) {
    let mut merger = Merger::new(dictionary, now);
    for block in blocks {
        let outline = Outline::decode(&block.outline.encode()).unwrap();
        merger.add(block.tier, &outline, &block.bytes).unwrap();
    }
    merger.finish().unwrap()
}

fn sums_of(profile: &Profile) -> examples::Sums<'_> {
    let mut sums = examples::Sums::new();
    profile.samples().for_each(|sample| examples::add(&mut sums, profile.stacks(), &sample));
    sums
}

proptest! {
    #![proptest_config(seeded())]

    /// Every field of every frame, and every label and value, comes through all the tiers.
    #[test]
    fn compaction_loses_nothing(first in vec(any_block(), 1..3), second in vec(any_block(), 1..3)) {
        let (mut blocks, dictionary) = merged(&split(&first), Dictionary::default(), 0);
        let (base, extent) = (dictionary.encode(Extent::default()).unwrap(), dictionary.extent());
        let (more, dictionary) = merged(&split(&second), dictionary, 0);
        let mut stored = Dictionary::default();
        stored.extend(&base).unwrap();
        stored.extend(&dictionary.encode(extent).unwrap()).unwrap();
        blocks.extend(more);
        let (blocks, dictionary) = merged(&blocks, stored, i64::MAX);

        let mut halves = [(); 2].map(|()| Sums::new(dictionary.key_count()));
        for Compacted { bytes, outline, tier, .. } in &blocks {
            prop_assert_eq!(*tier, Tier::Hours);
            check(outline, bytes, dictionary.key_count()).unwrap();
            for chunk in Index::decode(outline.index.within(bytes).unwrap()).unwrap().0 {
                let (stored, all) = (chunk.place.within(bytes).unwrap(), vec![true; chunk.entries.len()]);
                chunk.for_each_run(stored, &all, |it, run| halves[it.series as usize % 2].add(run)).unwrap();
            }
        }
        let [mut sums, other] = halves;
        sums.absorb(&other);
        let mut profile = Profile::new(ProfileType::cpu());
        sums.merge_into(&mut profile, dictionary).unwrap();
        let expected = Profile::from_blocks(ProfileType::cpu(), first.iter().chain(&second));
        prop_assert_eq!(sums_of(&profile), sums_of(&expected));
        prop_assert_eq!(profile.span(), expected.span());
        prop_assert_eq!(&profile.completeness().lost, &expected.completeness().lost);
    }
}

/// No byte of a block can change what it says without that being noticed.
#[test]
fn damage_is_noticed() {
    let block = examples::block(&[(&["main", "a"], 3), (&["main", "b"], 1)]);
    let Compacted { bytes, outline, .. } = split(&[block.clone(), block]).remove(0);
    check(&outline, &bytes, 0).unwrap();
    let noticed = (0..bytes.len()).filter(|&index| {
        let mut damaged = bytes.clone();
        damaged[index] ^= 1;
        check(&outline, &damaged, 0).is_err()
    });
    assert_eq!(noticed.count(), bytes.len());
    assert!(check(&outline, &bytes[..bytes.len() - 1], 0).is_err());
}

/// An outline from a later release is refused by its version.
#[test]
fn newer_version_is_named() {
    let mut outline = split(&[examples::block(&[(&["f"], 1)])])[0].outline.encode();
    outline[0] += 1;
    assert!(matches!(Outline::decode(&outline), Err(BlockError::NewerVersion(2))));
}

/// Time that several series have data for counts once, and a gap does not count.
#[test]
fn coverage_is_a_union() {
    let mut coverage = Coverage::default();
    for (start, end) in [(30, 40), (0, 10), (5, 20), (0, 10), (50, 50)] {
        coverage.add(&Coverage::of(start * 1_000_000_000, end * 1_000_000_000));
    }
    assert_eq!(coverage.millis(), 30_001);
}
