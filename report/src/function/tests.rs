//! What is one function, in every report.

use pilotlight_profile::examples::{PERIOD, slice};
use pilotlight_profile::{Block, Profile, ProfileType, Sample, StackId};
use serde_json::Value;

use super::*;
use crate::analysis::{Analysis, Ranking, StackFilter};
use crate::{Format, Page};

/// Frames are written `name`, `name@file.py`, `name@module` or, for a process, `!name`.
fn profile(stacks: &[(&str, u64)]) -> Profile {
    let mut block = Block::default();
    let mut sample = |&(stack, count): &(&str, u64)| {
        let stack = stack.split(';').fold(StackId::ROOT, |callers, text| {
            let (function, place) = text.split_once('@').unwrap_or((text, ""));
            let blank = Frame { function, ..Frame::default() };
            let frame = block.stacks.frame(&match function.strip_prefix('!') {
                Some(function) => Frame { function, kind: FrameKind::Process, ..blank },
                None if place.ends_with(".py") => Frame { file: place, ..blank },
                None => Frame { module: place, ..blank },
            });
            block.stacks.push(callers, frame)
        });
        Sample::new(stack, count, (count * PERIOD).into())
    };
    let samples = stacks.iter().map(&mut sample).collect();
    block.slices.push(slice(samples));
    Profile::from_blocks(ProfileType::cpu(), [&block])
}

/// Each row as `label total`, and `/base` where there is one, by label.
fn rows(new: &Profile, base: Option<&Profile>, filter: &StackFilter) -> Vec<String> {
    let table = Analysis::new(new, base, filter).functions(&Ranking::new(99));
    let table = serde_json::to_value(table).unwrap();
    let samples = |value: &Value| value.as_u64().map(|value| value / PERIOD);
    let row = |row: &Value| {
        let base = samples(&row["base_total"]).map(|base| format!("/{base}")).unwrap_or_default();
        format!("{} {}{base}", row["label"].as_str().unwrap(), samples(&row["total"]).unwrap())
    };
    let mut rows = Vec::from_iter(table["functions"].as_array().unwrap().iter().map(row));
    rows.sort();
    rows
}

/// Namesakes are told apart by as much of their files' paths as it takes, and each label selects
/// its own function alone.
#[test]
fn namesakes_are_two_functions() {
    let profile = profile(&[
        ("handle@/app/billing.py", 1),
        ("handle@/app/a/search.py", 2),
        ("handle@/app/b/search.py", 4),
        ("handle@search.py", 8),
        ("handle@/usr/lib/libc.so.6", 16),
        ("handle@/lib/libc.so.7", 32),
        ("handle", 64),
    ]);
    let expected = [
        "handle (./search.py) 8",
        "handle (a/search.py) 2",
        "handle (b/search.py) 4",
        "handle (billing.py) 1",
        "handle (libc.so) 48",
        "handle (unknown) 64",
    ];
    assert_eq!(rows(&profile, None, &StackFilter::default()), expected);
    let focused = |text: &str| StackFilter { focus: vec![text.into()], ..StackFilter::default() };
    assert_eq!(rows(&profile, None, &focused("handle")), expected);
    for row in expected {
        assert_eq!(rows(&profile, None, &focused(row.rsplit_once(' ').unwrap().0)), [row]);
    }
}

/// The terminal's table and the SVG have the same functions as the page.
#[test]
fn reports_tell_namesakes_apart() {
    let profile = profile(&[("handle@billing.py", 75), ("handle@search.py", 25)]);
    for (format, parts) in [
        (Format::Top, ["75.00%  handle (billing.py)\n", "25.00%  handle (search.py)\n"]),
        (Format::Svg, ["handle (billing.py) (750 ms", "handle (search.py) (250 ms"]),
    ] {
        let mut report = Vec::new();
        crate::write(&profile, format, &Page::default(), &mut report).unwrap();
        let report = String::from_utf8(report).unwrap();
        assert!(parts.iter().all(|part| report.contains(part)), "{report}");
    }
}

/// Two JVMs number their proxies and lambdas differently, but one build's closures are distinct.
#[test]
fn runs_of_one_build_merge() {
    let profile = profile(&[
        ("jdk.proxy1.$Proxy26.run;N$$Lambda$1/0x0008.invoke", 1),
        ("jdk.proxy2.$Proxy28.run;N$$Lambda$7/0x00f0.invoke", 2),
        ("main.f.func1", 4),
        ("main.f.func2", 8),
    ]);
    let expected =
        ["N$$Lambda.invoke 3", "jdk.proxy.$Proxy.run 3", "main.f.func1 4", "main.f.func2 8"];
    assert_eq!(rows(&profile, None, &StackFilter::default()), expected);
}

/// A new name for the process and its binary, new hashes and numbers, and moved files leave one tree.
#[test]
fn builds_are_one_tree() {
    let build = |name: &str, number: u64| {
        let native = format!("!{name};run::h{number:016x}@/bin/{name};f.func{number}@/bin/{name}");
        let scripts = ["a", "b"].map(|file| format!("!{name};go@/v{number}/{file}/x.py"));
        let helper = format!("!helper{number}");
        profile(&[(&native, 10 * number), (&scripts[0], 3), (&scripts[1], 5), (&helper, 1)])
    };
    let (base, new) = (build("pay-v1", 1), build("pay-v2", 2));
    let expected = [
        "f.func2 20/10",
        "go (a/x.py) 3/3",
        "go (b/x.py) 5/5",
        "helper1 0/1",
        "helper2 1/0",
        "pay-v2 28/18",
        "run::h0000000000000002 20/10",
    ];
    assert_eq!(rows(&new, Some(&base), &StackFilter::default()), expected);
    let by_old_name = StackFilter { focus: vec!["f.func1".into()], ..StackFilter::default() };
    assert!(rows(&new, Some(&base), &by_old_name).contains(&"pay-v2 20/10".into()));
}
