//! Blocks and profiles for tests.

use std::collections::BTreeMap;

use jiff::Timestamp;
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{
    Block, Completeness, ContainerCounters, Frame, FrameKind, Labels, Profile, ProfileType, Sample,
    SampleLabels, Series, Slice, StackId, Stacks,
};

pub const PERIOD: u64 = 10_000_000;

pub fn seeded() -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases: 128, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

pub fn slice(samples: Vec<Sample>) -> Slice {
    Slice {
        series: Series { profile_type: ProfileType::cpu(), labels: Labels::new() },
        start: Timestamp::constant(1_700_000_000, 0),
        end: Timestamp::constant(1_700_000_010, 0),
        period: PERIOD,
        completeness: Completeness::default(),
        counters: ContainerCounters::new(),
        samples,
    }
}

/// CPU samples of stacks given from root to leaf.
pub fn block(counts: &[(&[&str], u64)]) -> Block {
    let mut stacks = Stacks::default();
    let sample = |&(names, count): &(&[&str], u64)| {
        Sample::new(stacks.named(names.iter().copied()), count, (count * PERIOD).into())
    };
    let slices = vec![slice(counts.iter().map(sample).collect())];
    Block { stacks, slices }
}

pub fn profile(counts: &[(&[&str], u64)]) -> Profile {
    Profile::from_blocks(ProfileType::cpu(), [&block(counts)])
}

/// Counts and values by frames and labels, with no interning to get wrong.
pub type Sums<'a> = BTreeMap<(Vec<Frame<'a>>, SampleLabels), (u64, u128)>;

pub fn add<'a>(sums: &mut Sums<'a>, stacks: &'a Stacks, sample: &Sample) {
    let frames = stacks.walk(sample.stack).map(|frame| stacks.get(frame)).collect();
    let sum = sums.entry((frames, sample.labels.clone())).or_default();
    *sum = (sum.0 + sample.count, sum.1 + sample.value);
}

/// All that a block means, whatever its IDs and the order of its samples.
pub fn meaning(block: &Block) -> Vec<(Slice, Sums<'_>)> {
    let mut slices = Vec::new();
    for slice in &block.slices {
        let mut sums = Sums::new();
        slice.samples.iter().for_each(|sample| add(&mut sums, &block.stacks, sample));
        slices.push((Slice { samples: Vec::new(), ..slice.clone() }, sums));
    }
    slices
}

fn any_name() -> impl Strategy<Value = &'static str> {
    prop::sample::select(&["", "Main", "a", "b", "é;\n", "zed"][..])
}

fn any_labels() -> impl Strategy<Value = Labels> {
    btree_map(any_name().prop_map(String::from), any_name().prop_map(String::from), 0..3)
}

fn any_frame() -> impl Strategy<Value = Frame<'static>> {
    ([any_name(), any_name(), any_name(), any_name()], 0..8u32, any::<(u64, u32, u32, bool)>())
        .prop_map(|([function, module, build_id, file], kind, numbers)| {
            let (address, line, start_line, inlined) = numbers;
            let kind = FrameKind::from_number(kind);
            Frame { function, module, build_id, file, kind, address, line, start_line, inlined }
        })
}

fn any_completeness() -> impl Strategy<Value = Completeness> {
    let counts = || btree_map(any_name().prop_map(String::from), any::<u64>(), 0..2);
    (any::<[u64; 4]>(), counts(), counts(), counts()).prop_map(|(numbers, lost, cut, unnamed)| {
        let [accounted_nanos, sampled_nanos, samples, frames] = numbers;
        Completeness { accounted_nanos, sampled_nanos, samples, frames, lost, cut, unnamed }
    })
}

/// Blocks with shared prefixes, repeated stacks, empty slices and values past 64 bits.
pub fn any_block() -> impl Strategy<Value = Block> {
    let value = prop::option::weighted(0.2, 1..1u128 << 100);
    let sample = (vec(0..4usize, 1..6), 1..1000u64, value, any_labels());
    let one_slice = (any_labels(), any::<(i32, u32)>(), any_completeness(), vec(sample, 0..8));
    (vec(any_frame(), 4), vec(one_slice, 0..4)).prop_map(|(frames, slices)| {
        let mut block = Block::default();
        let frames: Vec<_> = frames.iter().map(|frame| block.stacks.frame(frame)).collect();
        for (labels, (start, nanos), completeness, samples) in slices {
            let start = Timestamp::constant(start.into(), 0);
            let end = start + std::time::Duration::from_nanos(nanos.into());
            let mut slice = Slice { start, end, completeness, ..slice(Vec::new()) };
            slice.series.labels = labels;
            for (path, count, value, labels) in samples {
                let stack =
                    path.iter().fold(StackId::ROOT, |s, &f| block.stacks.push(s, frames[f]));
                let value = value.unwrap_or((count * PERIOD).into());
                slice.samples.push(Sample { stack, count, value, labels: labels.into() });
            }
            block.slices.push(slice);
        }
        block
    })
}
