//! Compaction keeps every sample, and damage to its blocks is noticed.

use std::collections::BTreeSet;
use std::sync::Arc;

use pilotlight_profile::coverage::Coverage;
use pilotlight_profile::examples::{self, any_block, seeded};
use pilotlight_profile::{
    Block, BlockError, Frame, FrameKind, Merging, Profile, ProfileType, Sample, StackId, Stacks,
};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::*;

fn split(blocks: &[Block]) -> Vec<Compacted> {
    split_with(Splitter::default(), blocks)
}

/// Both partitions share the dictionary.
fn split_knowing(dictionary: &Dictionary, blocks: &[Block]) -> Vec<Compacted> {
    let used = vec![true; dictionary.key_count()];
    let known = Arc::new(KnownStacks::new(1, dictionary, &used, None, usize::MAX));
    split_with(Splitter::new([(0, known.clone()), (1, known)].into(), 0), blocks)
}

fn split_with(mut splitter: Splitter, blocks: &[Block]) -> Vec<Compacted> {
    for block in blocks {
        let address = |series: &pilotlight_profile::Series| Address {
            partition: series.labels.len() as i64 % 2,
            series: series.labels.len() as i64,
        };
        splitter.add(block.clone(), address).unwrap();
    }
    splitter.finish().unwrap().into_iter().map(|it| it.block).collect()
}

fn stored(dictionary: &Dictionary) -> StoredDictionary {
    let mut stored = StoredDictionary::default();
    stored.add(dictionary.encode(Extent::default()).unwrap().into()).unwrap();
    stored
}

fn merged(blocks: &[Compacted], dictionary: Dictionary, now: i64) -> (Vec<Compacted>, Dictionary) {
    let mut merger = Merger::new(stored(&dictionary), now).unwrap();
    for block in blocks {
        let outline = Outline::decode(&block.outline.encode()).unwrap();
        merger.add(block.tier, &outline, &block.bytes).unwrap();
    }
    let Merged { blocks, dictionary, .. } = merger.finish().unwrap();
    (blocks, dictionary)
}

fn read_back(blocks: &[Compacted], dictionary: Dictionary) -> Profile {
    let mut sums = Sums::new(dictionary.key_count());
    for Compacted { bytes, outline, .. } in blocks {
        check(outline, bytes, dictionary.key_count()).unwrap();
        let sets = outline.labels_in(bytes).unwrap().map(|it| it.sets).unwrap_or_default();
        outline.for_each_run(bytes, |_, run| sums.add(&run.labelled(&sets))).unwrap();
    }
    let mut profile = Profile::new(ProfileType::cpu());
    sums.with_stacks(stored(&dictionary)).unwrap().merge_into(&mut profile, Merging::Distinct);
    profile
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
        let second = [&first[..1], &second].concat();
        let (more, dictionary) = merged(&split_knowing(&dictionary, &second), dictionary, 0);
        let mut stored = StoredDictionary::default();
        stored.add(base.into()).unwrap();
        stored.add(dictionary.encode(extent).unwrap().into()).unwrap();
        blocks.extend(more);
        let (blocks, dictionary) = merged(&blocks, stored.whole().unwrap(), i64::MAX);

        prop_assert!(blocks.iter().all(|block| block.tier == Tier::Hours));
        let profile = read_back(&blocks, dictionary);
        let expected = Profile::from_blocks(ProfileType::cpu(), first.iter().chain(&second));
        prop_assert_eq!(sums_of(&profile), sums_of(&expected));
        prop_assert_eq!(profile.span(), expected.span());
        prop_assert_eq!(&profile.completeness().lost, &expected.completeness().lost);
    }

    /// The blocks that are kept read as before, and a stack that was pruned can come again.
    #[test]
    fn pruning_keeps_what_is_in_use(deleted in vec(any_block(), 1..3), kept in vec(any_block(), 1..3)) {
        let (_, dictionary) = merged(&split(&deleted), Dictionary::default(), 0);
        let (mut blocks, dictionary) = merged(&split_knowing(&dictionary, &kept), dictionary, 0);
        let mut pruner = Pruner::new(dictionary);
        blocks.iter().for_each(|block| pruner.keep(&block.outline, &block.bytes).unwrap());
        let pruned = stored(&pruner.finish()).whole().unwrap();
        let (again, dictionary) = merged(&split_knowing(&pruned, &deleted), pruned, 0);
        blocks.extend(again);

        let profile = read_back(&blocks, dictionary);
        let expected = Profile::from_blocks(ProfileType::cpu(), kept.iter().chain(&deleted));
        prop_assert_eq!(sums_of(&profile), sums_of(&expected));
    }
}

/// Only new stacks are copied, and the two parts of a slice are one again after a merge.
#[test]
fn known_stacks_need_no_dictionary() {
    let first = examples::block(&[(&["main", "a"], 1)]);
    let (_, dictionary) = merged(&split(&[first]), Dictionary::default(), 0);
    let mut second = examples::block(&[(&["b", "a"], 2), (&["main"], 4), (&["main", "a"], 8)]);
    second.slices[0].completeness.samples = 14;
    let parts = split_knowing(&dictionary, &[second.clone()]);
    let shapes = parts.iter().map(|it| (it.outline.dictionary.is_some(), it.outline.samples));
    assert_eq!(BTreeSet::from_iter(shapes), [(true, 6), (false, 8)].into());

    let (blocks, dictionary) = merged(&parts, dictionary, 0);
    let Compacted { bytes, outline, costliest, .. } = &blocks[0];
    let mut found = Vec::new();
    let note = |entry: &SliceEntry, run: Run<'_>| {
        found.push((
            entry.value,
            dictionary.slice(&run, second.slices[0].series.clone())?.completeness,
        ));
        Ok(())
    };
    outline.for_each_run(bytes, note).unwrap();
    assert_eq!(found, [(second.slices[0].total(), second.slices[0].completeness.clone())]);
    let costliest = inflate(Costliest::section(costliest).unwrap()).unwrap();
    assert_eq!(
        Costliest::decode(&costliest)
            .unwrap()
            .functions
            .iter()
            .max_by_key(|it| it.1.total())
            .unwrap()
            .0,
        "a\0unknown"
    );
}

/// Stacks from several pages of each table come out as they went in, and no others come with them.
#[test]
fn selection_takes_only_its_own_stacks() {
    let mut block = examples::block(&[(&["f"], 1)]);
    let stack = |n: u32| block.stacks.named(["main", &format!("g{}", n % 7), &format!("f{n}")]);
    let stacks = Vec::from_iter((0..40_000).map(stack));
    block.slices[0].samples = stacks.iter().map(|&stack| Sample::new(stack, 1, 1)).collect();
    let (_, dictionary) = merged(&split(&[block]), Dictionary::default(), 0);
    let keys = [0, 16_383, 16_384, 39_999];
    let (selected, of_key) = stored(&dictionary).select(&keys).unwrap();
    let names = |stacks: &Stacks, stack| {
        Vec::from_iter(stacks.walk(stack).map(|it| stacks.get(it).function.to_owned()))
    };
    for (key, stack) in keys.into_iter().zip(of_key) {
        assert_eq!(
            names(&selected, stack),
            names(dictionary.stacks(), dictionary.keys[key as usize])
        );
    }
    assert!(selected.stack_count() <= 1 + 2 * keys.len());
}

/// Counters add up through the tiers, and count once though their slice was split.
#[test]
fn counters_are_kept() {
    let (_, dictionary) =
        merged(&split(&[examples::block(&[(&["a"], 1)])]), Dictionary::default(), 0);
    let mut block = examples::block(&[(&["a"], 1), (&["b"], 1)]);
    block.slices[0].counters.insert("throttled_nanos".into(), 7);
    let parts = split_knowing(&dictionary, &[block.clone(), block.clone()]);
    let (blocks, dictionary) = merged(&parts, dictionary, i64::MAX);
    let mut found = Vec::new();
    let note = |_: &_, run: Run<'_>| {
        found.extend(dictionary.slice(&run, block.slices[0].series.clone())?.counters);
        Ok(())
    };
    blocks[0].outline.for_each_run(&blocks[0].bytes, note).unwrap();
    assert_eq!(found, [("throttled_nanos".into(), 14)]);
}

/// A stack is new if any field of any of its frames is.
#[test]
fn known_stack_is_the_same_in_every_field() {
    let block = |root: Frame<'_>| {
        let mut block = examples::block(&[(&["f"], 1)]);
        let frames = [root, Frame::default()].map(|frame| block.stacks.frame(&frame));
        let stack = frames.into_iter().fold(StackId::ROOT, |to, it| block.stacks.push(to, it));
        block.slices[0].samples[0].stack = stack;
        [block]
    };
    let same = Frame { function: "f", ..Frame::default() };
    let (_, dictionary) = merged(&split(&block(same)), Dictionary::default(), 0);
    let is_new = |root| split_knowing(&dictionary, &block(root))[0].outline.dictionary.is_some();
    assert!(!is_new(same));
    for other in [
        Frame { function: "", module: "f", ..same },
        Frame { module: "f", ..same },
        Frame { build_id: "f", ..same },
        Frame { file: "f", ..same },
        Frame { kind: FrameKind::Process, ..same },
        Frame { address: 1, ..same },
        Frame { line: 1, ..same },
        Frame { start_line: 1, ..same },
        Frame { inlined: true, ..same },
    ] {
        assert!(is_new(other), "{other:?}");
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
    assert!(matches!(Outline::decode(&outline), Err(BlockError::NewerVersion(3))));
}

/// Time that several series have data for counts once, and a gap does not count.
#[test]
fn coverage_is_a_union() {
    let mut coverage = Coverage::default();
    for (start, end) in [(30, 40), (0, 10), (5, 20), (0, 10), (50, 50)] {
        coverage.add(&Coverage::of(start * 1_000_000_000, end * 1_000_000_000));
    }
    coverage.join();
    assert_eq!(coverage.millis(), 30_001);
    assert_eq!(coverage.millis_within(&(15_000_000_000..35_000_000_000)), 10_000);
}
