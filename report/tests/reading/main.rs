//! Files as other tools and people write them, whole and broken.
#![cfg(test)]

mod memory;
mod senders;

use std::io::Write;

use pilotlight_profile::examples::{self, any_block, meaning, seeded};
use pilotlight_profile::limits::MAX_DEPTH;
use pilotlight_profile::read::{Contents, Limits, any, inflate, pprof};
use pilotlight_profile::{Block, Frame, FrameKind, Labels, Profile, ProfileType, Sample, StackId};
use pilotlight_proto::pprof::{
    Function, Label, Line, Location, Profile as Stored, Sample as Row, ValueType,
};
use pilotlight_report::{Format, Page, write, write_pprof};
use proptest::prelude::*;
use prost::Message;

const SMALL: Limits = Limits { bytes: 1 << 20, rows: 1000 };

fn written(profile: &Profile, format: Format) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(profile, format, &Page::default(), &mut bytes).unwrap();
    bytes
}

/// The main type's stacks with their values, and the notes.
fn stacks_in(bytes: impl AsRef<[u8]>) -> (Vec<String>, Vec<String>) {
    let Contents { block, main_slice, notes, .. } = any(bytes.as_ref(), Limits::FILE).unwrap();
    let line = |sample: &Sample| {
        let names = block.stacks.walk(sample.stack).map(|id| block.stacks.get(id).function);
        format!("{}={}", names.collect::<Vec<_>>().join("<"), sample.value)
    };
    (block.slices[main_slice].samples.iter().map(line).collect(), notes)
}

fn refusal(bytes: impl AsRef<[u8]>) -> String {
    any(bytes.as_ref(), SMALL).unwrap_err().to_string()
}

/// One sample of `f`, in no mapping.
fn stored() -> Stored {
    let line = vec![Line { function_id: 1, ..Line::default() }];
    Stored {
        sample_type: vec![ValueType { r#type: 1, unit: 2 }],
        sample: vec![Row { location_id: vec![1], value: vec![7], label: vec![] }],
        location: vec![Location { id: 1, line, ..Location::default() }],
        function: vec![Function { id: 1, name: 3, ..Function::default() }],
        string_table: ["", "delay", "microseconds", "f"].map(Vec::from).into(),
        ..Stored::default()
    }
}

fn changed(change: impl FnOnce(&mut Stored)) -> Vec<u8> {
    let mut profile = stored();
    change(&mut profile);
    profile.encode_to_vec()
}

/// Line endings, byte order marks, UTF-16, comments, blank lines and spacing change nothing.
#[test]
fn text_reads_the_same_however_it_was_saved() {
    for (clean, expected) in [
        ("main;größe 2;read_[k] 3\nmain 1\n", ["read_[k]<größe 2<main=3", "main=1"]),
        (
            "é 1 1.0: 3 cycles:\n\t1f größe+0x1 (/a)\n\t2f main (/a)\n\né 1 2.0: 1 cycles:\n",
            ["größe<main<é=3", "é=1"],
        ),
    ] {
        let spaced = clean.replace(';', " ; ").replace(" 3", " \t 3").replace('\t', "   ");
        for saved in [
            clean.to_owned(),
            clean.trim_end().into(),
            clean.replace('\n', "\r"),
            format!("\u{feff}# run 2\r\n\r\n {}", spaced.replace('\n', " \r\n\r\n")),
        ] {
            assert_eq!(stacks_in(&saved), (expected.map(String::from).into(), vec![]), "{saved:?}");
        }
        let wide = format!("\u{feff}{clean}");
        let wide: Vec<u8> = wide.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(stacks_in(wide).0, expected);
    }
    assert!(stacks_in(b"gr\xf6\xdfe 1\n").1[0].contains("not UTF-8"));
}

/// Bad lines are named by number, and a file of another kind is refused with the reason.
#[test]
fn what_is_not_a_sample_is_reported() {
    let notes = stacks_in("started\n\nmain -1\nmain 2").1;
    assert_eq!(notes, ["skipped 2 lines that are not samples: lines 1, 3"]);
    assert!(stacks_in("a 1 1.0: cycles:\nlost it\n").1[0].ends_with("line 2"));
    assert!(refusal(" \n").contains("empty"));
    assert!(refusal("<html>").contains("it is not pprof"));
    assert!(refusal("a\nb\nc\nd\ne\nchapter 1").contains("it is not pprof"));
    assert!(refusal(b"\x7fELF\x02\x01\x01\0\0").contains("binary"));
    assert!(refusal(b"PERFILE2h\0").contains("perf's own data"));
}

/// Periods weigh samples, and a thread's name may hold spaces, numbers and brackets.
#[test]
fn perf_script_keeps_periods_and_thread_names() {
    let text = "io worker 2 17 5.1: 1 cpu-clock:\n\t1 f(int) const+0x1 (/a (deleted))\n\n\
                [net 0] 18/19 [001] 5.2: 999 cpu-clock:\n\t2b [unknown] (/lib/b.so)\n";
    assert_eq!(stacks_in(text).0, ["f(int) const<io worker 2=1", "[b.so+0x2b]<[net 0]=999"]);
    let profile = any(text.as_bytes(), SMALL).unwrap().into_profile();
    assert_eq!(profile.profile_type(), &ProfileType::cpu());
}

/// A mapping or function may be missing and Go's names become ours. Other loose ends are refused.
#[test]
fn pprof_references_are_checked() {
    let slice = &pprof(&changed(|_| {})).unwrap().slices[0];
    assert_eq!((&slice.series.profile_type, slice.total()), (&ProfileType::named("block"), 7000));
    assert!(refusal(changed(|it| it.sample[0].location_id = vec![9])).contains("a location that"));
    assert_eq!(stacks_in(changed(|it| it.function[0].id = 2)).0, ["[unknown]=7"]);
    assert!(refusal(changed(|it| it.function[0].name = 4)).contains("out of range"));
    assert!(refusal(changed(|it| it.sample[0].value.push(1))).contains("each type"));
    assert!(refusal(changed(|it| it.sample[0].value = vec![-1])).contains("negative"));
    assert!(refusal(changed(|_| {}).split_last().unwrap().1).contains("cut short"));
}

/// Small inputs that would grow without bound each meet a limit.
#[test]
fn what_expands_is_refused() {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&vec![0; SMALL.bytes + 1]).unwrap();
    assert!(refusal(gzip.finish().unwrap()).contains("once inflated"));
    assert!(refusal(format!("{} 1", "f;".repeat(MAX_DEPTH + 1))).contains("frames in a stack"));
    let chained = |depth, samples| {
        changed(|it| {
            it.location[0].line = vec![it.location[0].line[0]; 500];
            it.sample[0].location_id = vec![1; depth];
            it.sample = vec![it.sample[0].clone(); samples];
        })
    };
    assert!(refusal(chained(100, 1)).contains("frames in a stack"));
    assert!(refusal(chained(3, 1)).contains("1000 stacks"));
    assert!(refusal(chained(1, 100)).contains("frames in all samples"));
    assert!(refusal(changed(|it| it.sample_type = vec![it.sample_type[0]; 65])).contains("types"));
    let labelled = changed(|it| {
        it.string_table.push(vec![b'x'; 4000]);
        let label = |num| vec![Label { key: 4, num, ..Label::default() }];
        it.sample = (0..300).map(|num| Row { label: label(num), ..it.sample[0].clone() }).collect();
    });
    assert!(refusal(labelled).contains("bytes of labels"));
}

/// A recording gives a slice for each thing that it measured, and the same block each time.
#[test]
fn recordings_give_all_their_types() {
    let bytes = include_bytes!("../../../profile/fixtures/jdk-25.jfr.gz");
    let contents = any(bytes, Limits::FILE).unwrap();
    assert_eq!(contents.type_names(), ["cpu", "alloc_space", "lock"]);
    let again = any(bytes, Limits::FILE).unwrap();
    assert!(again.block.encode().unwrap() == contents.block.encode().unwrap());
    let raw = inflate(bytes, Limits::FILE).unwrap();
    let alone = pilotlight_profile::read::jfr::read(
        &raw,
        pilotlight_profile::read::jfr::Measure::Lock,
        None,
    )
    .unwrap();
    let lock = |block| Profile::from_blocks(ProfileType::named("lock"), [block]);
    assert_eq!(written(&lock(&contents.block), Format::Json), written(&lock(&alone), Format::Json));
}

/// Blocks of what pprof can hold: a type for each slice, and a plain frame under inlined ones.
fn pprof_block() -> impl Strategy<Value = Block> {
    let call = (0..3usize, 0..50u32, prop::bool::ANY);
    let sample = (prop::collection::vec(call, 1..6), 0..3usize, 1..1u64 << 40);
    let slices = prop::collection::vec(prop::collection::vec(sample, 0..6), 1..4);
    slices.prop_map(|slices| {
        let mut block = Block::default();
        for (samples, name) in slices.into_iter().zip(["alloc_space", "wall-time", "cpu"]) {
            let sample = |(calls, label, value): (Vec<(usize, u32, bool)>, usize, u64)| {
                let stack =
                    calls.into_iter().fold(StackId::ROOT, |parent, (name, line, inlined)| {
                        let frame = block.stacks.frame(&Frame {
                            function: ["main", "größe", "a;b <c>"][name],
                            module: "/bin/web",
                            build_id: "ab12",
                            file: "web.go",
                            kind: FrameKind::Go,
                            address: 0x1a2b,
                            line,
                            start_line: 3,
                            inlined: inlined && parent != StackId::ROOT,
                        });
                        block.stacks.push(parent, frame)
                    });
                let pairs = [("bytes", "64"), ("thread", "io 2")].into_iter().take(label);
                let labels: Labels =
                    pairs.map(|(name, value)| (name.into(), value.into())).collect();
                Sample { labels: labels.into(), ..Sample::new(stack, 0, value.into()) }
            };
            let mut slice = examples::slice(samples.into_iter().map(sample).collect());
            (slice.series.profile_type, slice.period) = (ProfileType::named(name), 0);
            block.slices.push(slice);
        }
        block
    })
}

proptest! {
    #![proptest_config(seeded())]

    /// Types, times, inlined frames, lines and labels come back from pprof.
    #[test]
    fn pprof_round_trip_loses_nothing(block in pprof_block()) {
        let mut bytes = Vec::new();
        write_pprof(&block, 0, &mut bytes).unwrap();
        let contents = any(&bytes, Limits::FILE).unwrap();
        prop_assert_eq!((meaning(&contents.block), contents.main_slice), (meaning(&block), 0));
    }

    /// Folded stacks come back as they were written, and two files joined are their merge.
    #[test]
    fn joined_folded_files_are_their_merge(blocks in [any_block(), any_block()]) {
        let folded = |blocks: &[Block]| {
            written(&Profile::from_blocks(ProfileType::cpu(), blocks), Format::Folded)
        };
        let (joined, merged) = ([folded(&blocks[..1]), folded(&blocks[1..])].concat(), folded(&blocks));
        prop_assume!(!merged.is_empty());
        let profile = any(&joined, Limits::FILE).unwrap().into_profile();
        let sorted = |bytes: Vec<u8>| {
            let mut lines: Vec<String> = String::from_utf8(bytes).unwrap().lines().map(Into::into).collect();
            lines.sort();
            lines
        };
        prop_assert_eq!(sorted(written(&profile, Format::Folded)), sorted(merged));
    }
}

/// A method whose inlining is only approximate says so in a pprof file too.
#[test]
fn pprof_keeps_approximate_inlining() {
    let mut block = Block::default();
    let frames = [("outer", "", false), ("sure", "", true), ("near", Frame::APPROXIMATE, true)];
    let stack = frames.into_iter().fold(StackId::ROOT, |callers, (function, module, inlined)| {
        let frame = block.stacks.frame(&Frame { function, module, inlined, ..Frame::default() });
        block.stacks.push(callers, frame)
    });
    block.slices.push(examples::slice(vec![Sample::new(stack, 2, 20)]));
    let file = written(&Profile::from_blocks(ProfileType::cpu(), [&block]), Format::Pprof);
    let Block { stacks, slices } = any(&file, SMALL).unwrap().block;
    let frames = stacks.walk(slices[0].samples[0].stack).map(|id| stacks.get(id));
    let marks = Vec::from_iter(frames.map(|frame| (frame.function, frame.is_approximate())));
    assert_eq!(marks, [("near", true), ("sure", false), ("outer", false)]);
}
