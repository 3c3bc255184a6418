//! Each format, on odd names and on the smallest and largest profiles.

use std::io::Read;

use pilotlight_profile::examples::{self, profile};
use pilotlight_profile::limits::MAX_DEPTH;
use pilotlight_profile::{Block, Frame, FrameKind, ProfileType, Sample, StackId};
use pilotlight_proto::pprof;
use prost::Message;

use super::*;
use crate::quantity;

fn bytes(profile: &Profile, format: Format) -> Vec<u8> {
    let mut out = Vec::new();
    write(profile, format, &Page::default(), &mut out).unwrap();
    out
}

fn text(profile: &Profile, format: Format) -> String {
    String::from_utf8(bytes(profile, format)).unwrap()
}

/// A recursive function's total never passes the whole.
#[test]
fn top_counts_recursion_once() {
    let profile = profile(&[(&["main", "f", "g", "f"], 150), (&["main", "g"], 50)]);
    let expected = "\
cpu: 2.00s in 200 samples, from 2023-11-14T22:13:20Z to 2023-11-14T22:13:30Z (0.200 cores over 10.00s recorded)

      SELF   SELF%      TOTAL  TOTAL%  FUNCTION
     1.50s  75.00%      1.50s  75.00%  f
  500.00ms  25.00%      2.00s 100.00%  g
         0   0.00%      2.00s 100.00%  main
";
    assert_eq!(text(&profile, Format::Top), expected);
}

#[test]
fn the_unit_is_chosen_after_rounding() {
    let shown = [999, 999_994_000, 999_999_987].map(|nanos| quantity(nanos, "nanoseconds"));
    assert_eq!(shown, ["999ns", "999.99ms", "1.00s"]);
}

/// Each stack stays one line with its own number of frames, and an empty one is not lost.
#[test]
fn folded_survives_separators_in_names() {
    let profile = profile(&[(&["a;b", "c\nd 9"], 2), (&[], 1), (&["x", ""], 3)]);
    assert_eq!(text(&profile, Format::Folded), "[unknown] 1\na:b;c\\nd 9 2\nx;[unknown] 3\n");
}

/// The `-` goes by a frame's kind, not its name, and a stack with one side only has none.
#[test]
fn perf_marks_the_way_into_the_kernel() {
    use FrameKind::{Kernel, Native, Process};
    let mut block = Block::default();
    let stacks: [&[_]; 3] = [
        &[("web", Process), ("main", Native), ("memcpy", Native)],
        &[("web", Process), ("main", Native), ("memcpy", Kernel), ("fault", Kernel)],
        &[("worker", Process), ("kthread", Kernel)],
    ];
    let samples = stacks.map(|frames| {
        let stack = frames.iter().fold(StackId::ROOT, |callers, &(function, kind)| {
            let frame = block.stacks.frame(&Frame { function, kind, ..Frame::default() });
            block.stacks.push(callers, frame)
        });
        Sample::new(stack, 2, 20)
    });
    block.slices.push(examples::slice(samples.into()));
    assert_eq!(
        text(&Profile::from_blocks(ProfileType::cpu(), [&block]), Format::Perf),
        "web;main;memcpy 2\nweb;main;-;memcpy;fault 2\nworker;kthread 2\n"
    );
}

/// Markup in a name, a title or a note never reaches the page as markup, and reads back exactly.
#[test]
fn html_keeps_markup_as_text() {
    let odd = "</title></script><!--<b>&lt;";
    let page = Page { title: Some(odd), notes: &[odd.into()], ..Page::default() };
    let mut out = Vec::new();
    write(&profile(&[(&[odd], 1)]), Format::Html, &page, &mut out).unwrap();
    let html = String::from_utf8(out).unwrap();
    assert!(html.contains("<title>&lt;/title>&lt;/script>&lt;!--&lt;b>&amp;lt;</title>"), "{html}");
    let json = html.split_once(r#"id="profile">"#).unwrap().1.split_once('<').unwrap().0;
    let data: serde_json::Value = serde_json::from_str(json).unwrap();
    assert_eq!([&data["title"], &data["warnings"][0], &data["frames"][0]["name"]], [odd; 3]);
}

/// No text format carries an escape sequence, and JSON still gives back the exact name.
#[test]
fn control_characters_are_never_written() {
    let name = "\u{1b}[2J\u{9b}\u{7f}\r\u{202e}\0";
    let profile = profile(&[(&[name], 1)]);
    for format in
        [Format::Top, Format::Folded, Format::Perf, Format::Json, Format::Svg, Format::Html]
    {
        assert!(
            !text(&profile, format)
                .contains(['\u{1b}', '\u{9b}', '\u{7f}', '\r', '\u{202e}', '\0'])
        );
    }
    let json: serde_json::Value = serde_json::from_str(&text(&profile, Format::Json)).unwrap();
    assert_eq!(json["stacks"][0]["frames"][0], name);
}

/// Markup in a name stays text, and a name that ends in a number is not read as a count.
#[test]
fn svg_keeps_names_and_shares() {
    let svg = text(&profile(&[(&["</script><module>"], 300), (&["worker 2"], 100)]), Format::Svg);
    assert!(svg.contains("&lt;/script&gt;&lt;module&gt; (3,000 ms, 75.00%)"), "{svg}");
    assert!(svg.contains("worker\u{a0}2 (1,000 ms, 25.00%)"), "{svg}");
}

/// Stacks that are each too small for the SVG's unit still add up to their share.
#[test]
fn svg_keeps_a_long_tail() {
    let mut block = examples::block(&[(&["hot"], 100)]);
    for leaf in 0..2500 {
        let stack = block.stacks.named(["tail", &leaf.to_string()]);
        block.slices[0].samples.push(Sample::new(stack, 1, 400_000));
    }
    let svg = text(&Profile::from_blocks(ProfileType::cpu(), [&block]), Format::Svg);
    assert!(svg.contains("tail (1,000 ms, 50.00%)"));
}

/// The shallowest and the deepest profile are written in every format, with no recursion.
#[test]
fn empty_and_deepest_profiles_are_written() {
    for profile in [profile(&[]), profile(&[(&vec!["f"; MAX_DEPTH], 1)])] {
        for format in Format::VARIANTS.iter().copied().filter(|&format| format != Format::Pgo) {
            assert!(
                !bytes(&profile, format).is_empty()
                    || matches!(format, Format::Folded | Format::Perf)
            );
        }
    }
}

/// The Go compiler gets counts where there were only times, and never two programs as one.
#[test]
fn pgo_has_counts_and_one_program() {
    let of_programs = |modules: &[&str]| {
        let mut block = Block::default();
        let samples = modules.iter().map(|module| {
            let (function, kind) = ("main.main", FrameKind::Go);
            let frame = Frame { function, module, kind, start_line: 3, ..Frame::default() };
            let frame = block.stacks.frame(&frame);
            Sample::new(block.stacks.push(StackId::ROOT, frame), 0, 5_000_000)
        });
        block.slices = vec![examples::slice(samples.collect())];
        Profile::from_blocks(ProfileType::cpu(), [&block])
    };
    let written = bytes(&of_programs(&["/bin/web", "web"]), Format::Pgo);
    assert_eq!(pilotlight_profile::read::pprof(&written).unwrap().slices[0].total(), 10_000);
    let mixed = write(&of_programs(&["web", "db"]), Format::Pgo, &Page::default(), io::sink());
    assert!(mixed.unwrap_err().to_string().contains(r#""db" and "web""#));
}

/// Totals past 64 bits are exact in JSON, drawn in SVG, and refused by name in pprof.
#[test]
fn huge_totals_are_not_wrapped() {
    let mut block = examples::block(&[(&["f"], 1)]);
    block.slices[0].samples[0].value = 1 << 90;
    let profile = Profile::from_blocks(ProfileType::cpu(), [&block]);
    assert!(text(&profile, Format::Json).contains(&format!("\"total\":{}", 1u128 << 90)));
    assert!(text(&profile, Format::Svg).contains("100.00%"));
    assert!(
        write(&profile, Format::Pprof, &Page::default(), io::sink())
            .unwrap_err()
            .to_string()
            .contains("64 bits")
    );
}

/// An inlined frame shares the location of the frame that holds it, as pprof expects.
#[test]
fn pprof_groups_inlined_frames() {
    let mut block = Block::default();
    let mut stack = StackId::ROOT;
    for (function, line, inlined) in [("main", 1, false), ("outer", 2, false), ("inner", 3, true)] {
        let frame = block.stacks.frame(&Frame { function, line, inlined, ..Frame::default() });
        stack = block.stacks.push(stack, frame);
    }
    block.slices.push(examples::slice(vec![Sample::new(stack, 2, 20)]));
    let gzipped = bytes(&Profile::from_blocks(ProfileType::cpu(), [&block]), Format::Pprof);
    let mut message = Vec::new();
    flate2::read::GzDecoder::new(&*gzipped).read_to_end(&mut message).unwrap();
    let pprof = pprof::Profile::decode(&*message).unwrap();
    let lines = |&id: &u64| pprof.location[id as usize - 1].line.iter().map(|l| l.line).collect();
    let lines: Vec<Vec<i64>> = pprof.sample[0].location_id.iter().map(lines).collect();
    assert_eq!((lines, &*pprof.sample[0].value), (vec![vec![3, 2], vec![1]], &[2, 20][..]));
}

/// Extensions are known in any letter case.
#[test]
fn extension_names_the_format() {
    let formats =
        ["a.SVG", "cpu.pb.gz", "a.b.folded", "a.png"].map(|p| Format::of_path(p.as_ref()));
    assert_eq!(formats, [Some(Format::Svg), Some(Format::Pprof), Some(Format::Folded), None]);
}
