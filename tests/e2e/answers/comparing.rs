//! Comparisons, and functions across workloads and over time.

use pilotlight_profile::{Frame, FrameKind, ProfileType, StackId};

use super::*;
use crate::batches::BINARY;

/// The value of `work` in the new side, and in the base as it is scaled.
fn work(answer: &Value) -> (f64, f64) {
    let rows = answer["functions"].as_array().unwrap();
    let row = rows.iter().find(|row| row["name"] == "work").unwrap();
    let number = |value: &Value| value.as_f64().unwrap();
    (number(&row["total"]), number(&row["base_total"]) * number(&answer["base"]["scale"]))
}

/// One pod that uses half as much again as each of its three siblings, all of it in `work`.
#[test]
fn one_pod_is_compared_with_its_siblings() {
    let (collector, now) = (Collector::start(BINARY).unwrap(), ago(60, 10));
    for (pod, samples) in [("odd", 200), ("a", 100), ("b", 100), ("c", 100)] {
        let counts = [("main;work", samples), ("main;rest", 100)];
        store(&collector, &steady(&[("workload", "web"), ("pod", pod)], now - 60, now, &counts));
    }
    let ask = Ask(r#"cpu{pod="odd"}"#, now - 60, now);
    let base = ("base_query", r#"cpu{pod!="odd"}"#);
    let by_pod = ask.http(&collector, "functions", &[base, ("compare", "pod")]);
    assert_eq!((work(&by_pod), &by_pod["base"]["pods"]), ((12e9, 6e9), &json!(3.0)));
    let focused = ask.http(&collector, "functions", &[base, ("focus", "work")]);
    assert_eq!(work(&focused), (12e9, 9e9), "shares are of the whole");

    let file = ask.response(&collector, "profile", &[base, ("format", "html")]);
    let name = format!("cpu_odd_{}_diff.html", at(now - 60).strftime("%F_%H-%M-%S"));
    assert_eq!(file.headers()["content-disposition"], format!("attachment; filename=\"{name}\""));
    let page = file.text().unwrap();
    assert!(page.contains("base_total") && page.contains(r#"of {pod="odd"}; against a base"#));
    assert!(page.contains(r#"of {pod!="odd"}</title>"#));
}

/// Bytes that were allocated and bytes in use have one unit, and nothing else in common.
#[test]
fn comparing_two_types_is_warned_of() {
    let (collector, now) = (Collector::start(BINARY).unwrap(), ago(60, 10));
    for name in ["alloc_space", "inuse_space"] {
        let mut bytes = steady(&[], now - 10, now, &[("main", 1)]);
        bytes.slices[0].series.profile_type = ProfileType::named(name);
        store(&collector, &bytes);
    }
    let answer = Ask("alloc_space", now - 10, now).http(
        &collector,
        "functions",
        &[("base_query", "inuse_space")],
    );
    assert!(answer["warnings"][0].as_str().unwrap().contains("different things"), "{answer}");
}

/// `heavy` is in a script and in a C program, and `malloc` of one library is in both. That holds
/// for batches as they came, and for the lists that compacted blocks keep.
#[test]
fn overview_tells_namesakes_apart() {
    let collector = Collector::start(BINARY).unwrap();
    let starts = [ago(60, 10), ago(220 * HOUR, HOUR)];
    let heavy = Frame { function: "heavy", ..Frame::default() };
    let malloc =
        Frame { function: "malloc", module: "libc.so.6", kind: FrameKind::Native, ..heavy };
    for (workload, heavy, samples) in [
        ("node", Frame { kind: FrameKind::Js, file: "/app/app.js", ..heavy }, 600),
        ("c", Frame { kind: FrameKind::Native, module: "/bin/crunch", ..heavy }, 300),
    ] {
        for start in starts {
            let mut block =
                steady(&[("workload", workload)], start, start + 10, &[("a", samples), ("b", 50)]);
            for (sample, frame) in block.slices[0].samples.iter_mut().zip([heavy, malloc]) {
                let frame = block.stacks.frame(&frame);
                sample.stack = block.stacks.push(StackId::ROOT, frame);
            }
            store(&collector, &block);
        }
    }
    wait_for_tiers(&collector, 0, 1000);
    for start in starts {
        let overview = Ask("cpu", start, start + 10).http(&collector, "overview", &[]);
        let rows = overview["functions"].as_array().unwrap();
        let found = Value::from_iter(rows.iter().map(|row| json!([row["label"], row["rate"]])));
        assert_eq!(
            found,
            json!([
                ["heavy (app.js)", 6e8],
                ["heavy (crunch)", 3e8],
                ["[runtime]", 5e7],
                ["[runtime]", 5e7]
            ])
        );
        assert_eq!(rows[1]["labels"]["workload"], "c");
        let only = Ask(r#"cpu{workload="c"}"#, start, start + 10).http(&collector, "overview", &[]);
        assert_eq!(json!([only["rate"], only["functions"][0]["label"]]), json!([3.5e8, "heavy"]));
    }
}

/// A function's timeline has the values that the table has through the same lens.
#[test]
fn function_timeline_follows_the_lens() {
    let (collector, now) = (Collector::start(BINARY).unwrap(), ago(60, 10));
    let counts = [("main;work", 1), ("main;work;alloc", 2), ("boot;work", 4), ("main;rest", 8)];
    store(&collector, &steady(&[], now - 60, now, &counts));
    let ask = Ask("cpu", now - 60, now);
    for (lens, own, total) in
        [(("hide", "alloc"), 7, 7), (("focus", "main"), 1, 3), (("hide", "work"), 0, 0)]
    {
        let lines = &ask.http(&collector, "timeline", &[("function", "work"), lens])["lines"];
        let expected = json!([own, total].map(|samples: u64| samples * 60_000_000));
        assert_eq!(json!([lines[0]["total"], lines[1]["total"]]), expected, "{lens:?}");
    }
}
