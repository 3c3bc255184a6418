//! The fixtures are recordings of a program like `tests/workloads/Hot.java`, after [`samples_only`].

use std::collections::BTreeMap;
use std::io::Read as _;

use proptest::prelude::*;

use super::*;
use crate::{Block, FrameKind};

const CPU: Measure = Measure::Cpu { period_nanos: 10_000_000 };
const WALL: Measure = Measure::Wall { period_nanos: 10_000_000 };
const JDK_25: &[u8] = include_bytes!("../../../fixtures/jdk-25.jfr.gz");
const ASYNC_PROFILER_4: &[u8] = include_bytes!("../../../fixtures/async-profiler-4.jfr.gz");

fn unpack(fixture: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(fixture).read_to_end(&mut bytes).unwrap();
    bytes
}

fn count(block: &Block) -> u64 {
    block.slices[0].samples.iter().map(|sample| sample.count).sum()
}

/// The leaf function with the greatest value.
fn top(block: &Block) -> &str {
    let mut sums = BTreeMap::<_, u128>::new();
    for sample in &block.slices[0].samples {
        let leaf = block.stacks.walk(sample.stack).next().unwrap();
        *sums.entry(block.stacks.get(leaf).function).or_default() += sample.value;
    }
    sums.into_iter().max_by_key(|&(_, sum)| sum).unwrap().0
}

/// The counts are those that the JDK's `jfr summary` gives, and the hot methods are on top.
#[test]
fn both_recorders_are_read() {
    for (fixture, counts) in [(JDK_25, [72, 278, 71]), (ASYNC_PROFILER_4, [61, 241, 58])] {
        let bytes = unpack(fixture);
        let blocks = [CPU, Measure::Alloc, Measure::Lock]
            .map(|measure| read(&bytes, measure, None).unwrap());
        assert_eq!(blocks.each_ref().map(count), counts);
        assert_eq!(blocks.each_ref().map(top), ["Hot.burn", "Hot.allocateMuch", "Hot.contendLong"]);
        let mut labels = blocks[1].slices[0].samples.iter().flat_map(|sample| sample.labels.iter());
        assert!(labels.any(|label| label == ("class", "byte[]")));
    }
}

/// Each recorder's samples of each kind have their thread, with a pool's numbers folded.
#[test]
fn samples_have_their_threads() {
    for bytes in [JDK_25, ASYNC_PROFILER_4].map(unpack) {
        for measure in [CPU, Measure::Alloc, Measure::Lock] {
            let block = read(&bytes, measure, Some("java")).unwrap();
            let samples = &block.slices[0].samples;
            let threads = Vec::from_iter(samples.iter().map(|sample| sample.labels.get("thread")));
            assert!(threads.contains(&"Thread-N") && !threads.contains(&""), "{threads:?}");
            assert!(samples.iter().all(|sample| sample.labels.get("process") == "java"));
        }
    }
}

/// Each sample with its labels and frames, in an order that does not depend on hashes.
fn described(file: &[u8], measure: Measure) -> Vec<String> {
    let block = read(file, measure, None).unwrap();
    let describe = |sample: &crate::Sample| {
        let frames: Vec<_> =
            block.stacks.walk(sample.stack).map(|id| block.stacks.get(id)).collect();
        let labels = Vec::from_iter(sample.labels.iter());
        format!("{} {} {labels:?} {frames:?}", sample.count, sample.value)
    };
    let mut samples: Vec<_> = block.slices[0].samples.iter().map(describe).collect();
    samples.sort();
    samples
}

/// Blanking the strings that no sample uses changes no profile.
#[test]
fn blanking_keeps_all_that_samples_use() {
    for bytes in [JDK_25, ASYNC_PROFILER_4].map(unpack) {
        let blanked = samples_only(bytes.clone()).unwrap();
        assert!(blanked != bytes);
        for measure in [CPU, WALL, Measure::Alloc, Measure::Lock] {
            assert_eq!(described(&blanked, measure), described(&bytes, measure), "{measure:?}");
        }
    }
}

/// A wall-clock event may stand for many samples, and its stack has native frames too.
#[test]
fn batched_wall_samples_count_in_full() {
    let block = read(&unpack(ASYNC_PROFILER_4), WALL, Some("java")).unwrap();
    let frames = |stack| block.stacks.walk(stack).map(|id| block.stacks.get(id));
    let samples = block.slices[0].samples.iter();
    let dozing: Vec<_> = samples
        .filter(|sample| frames(sample.stack).any(|frame| frame.function == "Hot.doze"))
        .collect();
    // Three threads dozed, for two seconds.
    let seconds = dozing.iter().map(|sample| sample.value).sum::<u128>() as f64 / 1e9;
    assert!((5.4..6.6).contains(&seconds), "{seconds}");
    let kinds: Vec<_> = frames(dozing[0].stack).map(|frame| frame.kind).collect();
    assert_eq!((kinds[0], kinds[kinds.len() - 1]), (FrameKind::Native, FrameKind::Process));
}

/// Chunks add up, and one that was cut off is left out.
#[test]
fn unfinished_chunk_is_left_out() {
    let one = unpack(ASYNC_PROFILER_4);
    let cut = &one[..one.len() - 1];
    let bytes = [&one, &one, cut].concat();
    assert_eq!(count(&read(&bytes, CPU, None).unwrap()), 2 * 61);
    assert_eq!(samples_only(bytes).unwrap().len(), 2 * one.len());
    assert_eq!(read(cut, CPU, None).unwrap_err(), JfrError::Unfinished);
    assert_eq!(read(b"main;work 3\n", CPU, None).unwrap_err(), JfrError::NotJfr);
}

/// Arrays and hidden classes read the same from every JDK and recorder.
#[test]
fn classes_are_named_as_in_source() {
    for (stored, name) in [
        ("java/util/Map$Entry", "java.util.Map$Entry"),
        ("[[Ljava/lang/String;", "java.lang.String[][]"),
        ("[B", "byte[]"),
        ("B", "B"),
        ("a/Hot$$Lambda$1+0x00007f3c.1406718218", "a.Hot$$Lambda"),
        ("Hot$$Lambda.0x000000002f040210", "Hot$$Lambda"),
        ("java/lang/invoke/LambdaForm$MH/0x0000000800c0", "java.lang.invoke.LambdaForm$MH"),
    ] {
        assert_eq!(class_name(stored), name);
    }
}

proptest! {
    /// Whatever bytes are changed, the result is an error or a block that can be stored.
    #[test]
    fn damaged_files_never_panic(changes in prop::collection::vec(any::<(u16, u8)>(), 1..6)) {
        let mut bytes = unpack(ASYNC_PROFILER_4);
        for (index, (place, byte)) in changes.into_iter().enumerate() {
            // The header is small, and would seldom be hit.
            let span = if index == 4 { 68 } else { bytes.len() };
            bytes[usize::from(place) % span] = byte;
        }
        for measure in [WALL, Measure::Lock] {
            if let Ok(block) = read(&bytes, measure, None) {
                Block::decode(&block.encode().unwrap()).unwrap();
            }
        }
        _ = samples_only(bytes);
    }
}
