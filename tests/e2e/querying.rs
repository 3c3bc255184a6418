//! `pilotlight query`: what it selects, and what it writes.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;
use std::time::Duration;

use jiff::Timestamp;
use pilotlight_profile::{Frame, ProfileType, Sample, SampleLabels};
use pilotlight_proto::v1::batch::Payload;
use pilotlight_proto::v1::{Batch, PlainProfile, PlainStack};
use pilotlight_rig::{Collector, output_of};
use serde_json::json;

use crate::batches::{BINARY, PERIOD, block, block_ending, push, store};

/// Only the slices with matching labels and times are merged, even from within one block.
#[test]
fn labels_and_times_select() {
    let collector = Collector::start(BINARY).unwrap();
    let hour_ago = Timestamp::now() - Duration::from_secs(3600);
    let mut mixed = block(&[("pod", "web-1")], &[("main", 1)]);
    mixed.slices.extend(block(&[("pod", "db-1")], &[("main", 2)]).slices);
    mixed.slices.extend(block_ending(hour_ago, &[("pod", "web-1")], &[("main", 4)]).slices);
    store(&collector, &mixed);
    store(&collector, &block(&[("pod", "web-2")], &[("other", 8)]));
    let samples = |selector, from: &str, to: &str| {
        collector.query_between(selector, from, to).unwrap()["total"].as_u64().unwrap() / PERIOD
    };
    assert_eq!(samples("cpu", "15m", "now"), 11);
    assert_eq!(samples(r#"cpu{pod=~"web-.*"}"#, "2h", "now"), 13);
    assert_eq!(samples(r#"cpu{pod!="web-2"}"#, "15m", "now"), 3);
    assert_eq!(samples("cpu", "2h", &hour_ago.to_string()), 4);
    assert_eq!(samples("cpu", &hour_ago.as_second().to_string(), "now"), 11);
}

/// Other people's clients can send bare stacks, and read them back in the documented JSON.
#[test]
fn plain_stacks_are_stored() {
    let collector = Collector::start(BINARY).unwrap();
    let stacks = vec![PlainStack { frames: vec!["web".into(), "a;b".into()], count: 2, value: 0 }];
    let plain =
        PlainProfile { r#type: "cpu".into(), period: 10_101_010, stacks, ..Default::default() };
    push(&collector, Batch { payload: Some(Payload::Plain(plain)), ..Batch::default() }).unwrap();
    let expected = json!({"type": "cpu", "unit": "nanoseconds", "total": 20_202_020,
        "stacks": [{"frames": ["web", "a;b"], "value": 20_202_020}]});
    assert_eq!(collector.query(r#"cpu{source="push"}"#).unwrap(), expected);
}

/// CPU time that arrives by two ways counts once, and the answer says which way it took.
#[test]
fn each_workload_has_one_source() {
    let collector = Collector::start(BINARY).unwrap();
    for (workload, source, count) in [("web", "push", 1), ("web", "ebpf", 2), ("db", "push", 4)] {
        store(&collector, &block(&[("workload", workload), ("source", source)], &[("f", count)]));
    }
    let output = collector.client(&["query", "--format", "folded"]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "f 6\n");
    assert!(String::from_utf8_lossy(&output.stderr).contains(r#"took source="ebpf" for web"#));
    assert_eq!(collector.total(r#"cpu{source="push"}"#).unwrap(), 5 * PERIOD);
}

/// A query that matches nothing succeeds with a total of 0, and says why on stderr.
#[test]
fn empty_answer_has_a_hint() {
    let collector = Collector::start(BINARY).unwrap();
    let hint = |selector| {
        assert_eq!(collector.total(selector).unwrap(), 0);
        String::from_utf8(collector.client(&["query", selector]).output().unwrap().stderr).unwrap()
    };
    assert!(hint("cpu").contains("no data in that range"));
    store(&collector, &block(&[("pod", "web")], &[("f", 1)]));
    assert!(hint("CPU").contains("try cpu"));
    assert!(hint(r#"cpu{pod="wbe"}"#).contains("no series has those labels"));
}

/// The rows of `--by` come heaviest first, and add up to what the same query gives without it.
#[test]
fn totals_by_label_add_up() {
    let collector = Collector::start(BINARY).unwrap();
    let end = Timestamp::now();
    for (pod, count) in [("a", 100), ("b\u{1b}", 500), ("c", 150)] {
        store(&collector, &block_ending(end, &[("pod", pod), ("node", "n")], &[("f", count)]));
    }
    store(&collector, &block_ending(end, &[("node", "n")], &[("f", 250)]));
    let range = [-60, 1].map(|seconds| (end.as_second() + seconds).to_string());
    let command = ["query", "--from", &range[0], "--to", &range[1]];
    let query = |flags: &[&str]| output_of(collector.client(&command).args(flags)).unwrap();

    let table = query(&["--by", "pod,node", "--limit", "2"]);
    let lines = Vec::from_iter(table.lines());
    assert_eq!(lines[0], query(&[]).lines().next().unwrap().replace(" in 1000 samples", ""));
    let expected = [
        r"VALUE   SHARE         RATE  POD      NODE",
        r"5.00s  50.00%  0.500 cores  b\u{1b}  n",
        r"2.50s  25.00%  0.250 cores  (none)   n",
        r"2.50s  25.00%  0.250 cores  (rest)   (rest)",
    ];
    assert_eq!(lines[2..], expected);

    let json = query(&["--by", "pod", "--limit", "2", "--format", "json"]);
    let json: serde_json::Value = serde_json::from_str(&json).unwrap();
    let row = |labels, total: u64, share: f64| json!({"labels": labels, "total": total * PERIOD, "share": share, "rate": (total * PERIOD) as f64 / 10.0, "monthly_cost": share * 0.032 * 730.0});
    let quarter = row(json!({}), 250, 0.25);
    assert_eq!(json["rows"], json!([row(json!({"pod": "b\u{1b}"}), 500, 0.5), quarter]));
    assert_eq!((&json["rest"], &json["total"]), (&quarter, &json!(1000 * PERIOD)));
}

/// Samples of one series are told apart by their own labels.
#[test]
fn totals_by_thread_split_a_series() {
    let collector = Collector::start(BINARY).unwrap();
    let mut pools = block(&[("pod", "web")], &[("run;a", 600), ("run;b", 300), ("gc", 100)]);
    for (sample, thread) in pools.slices[0].samples.iter_mut().zip(["http-N", "batch-N"]) {
        sample.labels = SampleLabels::conventional([("thread", thread)]);
    }
    store(&collector, &pools);
    let table = output_of(&mut collector.client(&["query", "--by", "thread"])).unwrap();
    let expected = [
        "6.00s  60.00%  0.600 cores  http-N",
        "3.00s  30.00%  0.300 cores  batch-N",
        "1.00s  10.00%  0.100 cores  (none)",
    ];
    assert_eq!(Vec::from_iter(table.lines().skip(3)), expected);
}

/// Two pods that each held 1,000 bytes, one after the other, are 1,000 bytes and not 2,000.
#[test]
fn totals_of_a_level_add_up_to_its_average() {
    let collector = Collector::start(BINARY).unwrap();
    let end = Timestamp::now() - Duration::from_secs(120);
    for (pod, end) in [("old", end - Duration::from_secs(10)), ("new", end)] {
        let mut held = block_ending(end, &[("pod", pod)], &[("f", 1)]);
        held.slices[0].series.profile_type = ProfileType::named("inuse_space");
        (held.slices[0].period, held.slices[0].samples[0].value) = (0, 1000);
        store(&collector, &held);
    }
    assert_eq!(collector.total("inuse_space").unwrap(), 1000);
    let table = output_of(&mut collector.client(&["query", "inuse_space", "--by", "pod"])).unwrap();
    let expected = ["VALUE   SHARE  POD", " 500B  50.00%  new", " 500B  50.00%  old"];
    assert_eq!(Vec::from_iter(table.lines().skip(2)), expected);
}

/// `--by` says why it has nothing to show, and refuses what it cannot do.
#[test]
fn totals_by_label_explain_themselves() {
    let collector = Collector::start(BINARY).unwrap();
    store(&collector, &block(&[("pod", "web")], &[("f", 1)]));
    for (flags, code, expected) in [
        (&[r#"{pod="wbe"}"#, "--by", "pod"][..], 0, "no series has those labels"),
        (&["--by", "thraed"], 0, "nothing that is selected has the label thraed"),
        (&["--by", "pod=web"], 1, "`pod=web` is not a label's name"),
        (&["--by", "pod", "--format", "svg"], 1, "svg holds stacks (choose top or json"),
        (&["--by", "pod", "--limit", "10001"], 1, "over the limit of 10000"),
        (&["--limit", "3", "--format", "folded"], 1, "folded holds every stack"),
    ] {
        let output = collector.client(&["query"]).args(flags).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(code) && said.contains(expected), "{flags:?}: {said}");
    }
}

/// Without `--format`, the extension of `-o` decides.
#[test]
fn extension_picks_the_format() {
    let (collector, directory) = (Collector::start(BINARY).unwrap(), tempfile::tempdir().unwrap());
    store(&collector, &block(&[], &[("web;main", 200)]));
    for (name, part) in [
        ("a.svg", "main (2,000 ms, 100.00%)"),
        ("a.folded", "web;main 200\n"),
        ("a.perf", "web;main 200\n"),
        ("a.html", "<title>cpu: 2.00s in 200 samples"),
    ] {
        let path = directory.path().join(name);
        assert_eq!(output_of(collector.client(&["query", "-o"]).arg(&path)).unwrap(), "");
        assert!(fs::read_to_string(path).unwrap().contains(part));
    }
}

/// Each function's own and total share, from a table whose names start at column `name`.
fn shares(table: &str, heading: &str, total: usize, name: usize) -> BTreeMap<String, [f64; 2]> {
    let rows = table.lines().skip_while(|line| !line.contains(heading)).skip(1);
    let row = |line: &str| {
        let cells: Vec<&str> = line.trim_end_matches(" (inline)").split_whitespace().collect();
        let share = |column: usize| cells[column].trim_end_matches('%').parse().unwrap();
        (cells[name..].join(" "), [share(1), share(total)])
    };
    rows.map(row).collect()
}

/// Go's own tool reads our pprof, and finds the same shares with recursion and inlining.
#[test]
fn go_tool_pprof_agrees_with_top() {
    let (collector, directory) = (Collector::start(BINARY).unwrap(), tempfile::tempdir().unwrap());
    let counts = [
        ("web;main;parse;parse;lex", 450),
        ("web;main;std::vector<int>::at(unsigned long)", 250),
        ("web;main;parse", 150),
        ("web;[truncated];[libfoo.so+0x1a2b]", 50),
    ];
    let mut block = block(&[], &counts);
    let caller = block.slices[0].samples[2].stack;
    for line in [7, 8] {
        let (function, module, file) = ("peek", "/bin/web", "lex.c");
        let frame = Frame { function, module, file, line, inlined: true, ..Frame::default() };
        let frame = block.stacks.frame(&frame);
        let stack = block.stacks.push(caller, frame);
        block.slices[0].samples.push(Sample::new(stack, 50, (50 * PERIOD).into()));
    }
    store(&collector, &block);

    let file = directory.path().join("cpu.pprof");
    output_of(collector.client(&["query", "-o"]).arg(&file)).unwrap();
    let ours = output_of(&mut collector.client(&["query"])).unwrap();
    let theirs =
        output_of(Command::new("go").args(["tool", "pprof", "-top", "-unit=ms"]).arg(&file))
            .unwrap();
    assert!(
        ours.starts_with("cpu: 10.00s") && theirs.contains("of 10000ms total"),
        "{ours}{theirs}"
    );
    let ours = shares(&ours, "SELF%", 3, 4);
    assert_eq!((ours.len(), ours["parse"]), (8, [15.0, 70.0]));
    assert_eq!(ours, shares(&theirs, "flat%", 4, 5));
}
