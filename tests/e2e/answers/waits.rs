//! Waits, throttling and neighbours.

use pilotlight_profile::{Block, Frame, FrameKind, StackId};
use pilotlight_rig::{Collector, output_of};
use serde_json::{Value, json};

use super::{Ask, CORE, HOUR, ago, assert_near, wait_for_tiers};
use crate::batches::{BINARY, store};
use crate::known_waits::{Row, add_slices, held_back};

const HELD: &str = r#"offcpu{workload="held"}"#;
/// Of `held_back`, in two minutes.
const SAMPLES: u64 = 12 * (2 * (150 + 77 + 4) + 200);

/// A collector with two minutes of `held_back` as they were sent, in the tier of ten seconds, and in
/// that of hours, and the start of each.
fn at_every_age() -> (Collector, [i64; 3]) {
    let collector = Collector::start(BINARY).unwrap();
    let starts = [ago(180, 10), ago(3 * HOUR, HOUR) + 600, ago(220 * HOUR, HOUR) + 600];
    starts[1..].iter().for_each(|&start| store(&collector, &held_back(start..start + 120)));
    wait_for_tiers(&collector, SAMPLES, SAMPLES);
    store(&collector, &held_back(starts[0]..starts[0] + 120));
    (collector, starts)
}

fn printed(command: &mut std::process::Command) -> [String; 2] {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap())
}

/// Each row's label, class and call.
fn classes(table: &Value) -> Vec<String> {
    let row = |row: &Value| {
        Vec::from_iter(["label", "wait", "waits_in"].iter().filter_map(|key| row[key].as_str()))
            .join(" ")
    };
    table["functions"].as_array().unwrap().iter().map(row).collect()
}

#[test]
fn idle_waits_count_only_when_asked_for() {
    let (collector, starts) = at_every_age();
    for start in starts {
        let ask = |query| Ask(query, start, start + 120);
        for (query, threads) in [
            ("offcpu", 1.52),
            (HELD, 1.52),
            (r#"offcpu{pod="held-1"}"#, 0.76),
            (r#"offcpu{wait="idle"}"#, 8.0),
            (r#"offcpu{wait="lock"}"#, 0.58),
            (r#"offcpu{wait!="lock"}"#, 8.94),
            (r#"offcpu{wait=~".*"}"#, 9.52),
        ] {
            let graph = ask(query).http(&collector, "flamegraph", &[]);
            assert_near(&graph["rate"], threads * CORE, (query, start));
            assert_eq!(ask(query).cli(&collector)["total"], graph["total"], "{query}");
            let line = &ask(query).http(&collector, "timeline", &[])["lines"][0];
            assert_eq!(line["total"], graph["total"], "{query}");
            let says_so = graph["warnings"].to_string().contains("idle waits are left out");
            assert_eq!(says_so, !query.contains("wait"), "{query}");
        }

        let by_wait = |query| {
            let lines = ask(query).http(&collector, "timeline", &[("by", "wait")])["lines"].take();
            let class = |line: &Value| {
                format!(
                    "{} {}",
                    line["labels"]["wait"].as_str().unwrap(),
                    line["total"].as_f64().unwrap() / 1e9
                )
            };
            Vec::from_iter(lines.as_array().unwrap().iter().map(class)).join(", ")
        };
        let usual = "lock 69.6, network 48, throttled 38.4, runqueue 24, disk 2.4";
        assert_eq!(by_wait(HELD), usual);
        assert_eq!(by_wait(r#"offcpu{wait=~".*"}"#), format!("idle 960, {usual}"));

        for query in [HELD, r#"offcpu{pod="held-1"}"#] {
            let offered = &ask(query).http(&collector, "labels", &[])["labels"]["wait"];
            assert_eq!(
                *offered,
                json!(["disk", "idle", "lock", "network", "runqueue", "throttled"])
            );
        }
        let series = ask(HELD).http(&collector, "series", &[]);
        assert_eq!(series["series"].as_array().unwrap().len(), 2);
        let all = ask(r#"offcpu{wait=~".*"}"#);
        let table = all.http(&collector, "functions", &[("base_query", HELD)]);
        assert_near(&table["pods"], 2.0, start);
        let expected = [
            "poll idle",
            "reserve lock pthread_mutex_lock",
            "render throttled",
            "query network recv",
        ];
        assert_eq!(classes(&all.http(&collector, "functions", &[("limit", "4")])), expected);
    }
}

/// A file's idle waits are labels of its samples, and are left out all the same.
#[test]
fn imported_idle_waits_are_left_out() {
    let collector = Collector::start(BINARY).unwrap();
    let start = ago(60, 10);
    let rows: [Row<'_>; 2] =
        [("app;poll", 1, 9000, &[("wait", "idle")]), ("app;save", 1, 1000, &[("wait", "disk")])];
    let mut block = Block::default();
    add_slices(&mut block, ("offcpu", &[("source", "import")]), start..start + 10, &rows);
    store(&collector, &block);
    let totals = ["offcpu", r#"offcpu{wait="idle"}"#].map(|query| collector.total(query).unwrap());
    assert_eq!(totals, [1_000_000_000, 9_000_000_000]);
}

/// An agent sends nothing for an interval without waits. Before it restarted, it sent none at all.
#[test]
fn interval_without_waits_is_recorded() {
    let collector = Collector::start(BINARY).unwrap();
    let start = ago(300, 10);
    let mut block = Block::default();
    for seconds in [start..start + 50, start + 60..start + 160] {
        add_slices(&mut block, ("cpu", &[]), seconds, &[("app;work", 1, 10, &[])]);
    }
    let saving: Row<'_> = ("app;save", 5, 5000, &[("wait", "disk")]);
    add_slices(&mut block, ("offcpu", &[]), start + 100..start + 110, &[saving]);
    store(&collector, &block);
    let timeline = Ask("offcpu", start, start + 160).http(&collector, "timeline", &[]);
    let line = &timeline["lines"][0];
    assert_near(&line["rate"], 0.05 * CORE, &timeline);
    assert_eq!([&line["rates"][2], &line["rates"][7]], [&Value::Null, &json!(0.0)]);
}

#[test]
fn table_has_each_functions_wait() {
    let collector = Collector::start(BINARY).unwrap();
    let start = ago(180, 10);
    store(&collector, &held_back(start..start + 120));
    let ask = Ask(HELD, start, start + 120);
    let [table, notes] = printed(&mut ask.command(&collector));
    let lines =
        Vec::from_iter(table.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")));
    assert!(lines[0].ends_with("(1.520 threads over 120.00s recorded)"), "{table}");
    let expected = [
        "waits: lock 69.60s, network 48.00s, throttled 38.40s, runqueue 24.00s, disk 2.40s",
        "",
        "SELF SELF% TOTAL TOTAL% WAIT IN FUNCTION",
        "72.00s 39.47% 72.00s 39.47% lock pthread_mutex_lock reserve",
        "57.60s 31.58% 57.60s 31.58% throttled - render",
    ];
    assert_eq!(lines[1..6], expected);
    assert!(notes.contains("idle waits are left out") && !notes.contains("goroutine"), "{notes}");
    let downloaded = ask.response(&collector, "profile", &[("format", "top")]).text().unwrap();
    assert_eq!(downloaded, table);

    let seen = |lens| classes(&ask.http(&collector, "functions", &[lens]));
    assert_eq!(seen(("focus", "query")), ["query network recv", "app network", "main network"]);
    assert!(seen(("hide", "query")).contains(&"main network recv".into()));
}

/// Its threads' waits are all idle, so only its CPU time shows that it is Go.
#[test]
fn go_workload_is_told_where_its_goroutines_wait() {
    let collector = Collector::start(BINARY).unwrap();
    let start = ago(60, 10);
    let mut block = Block::default();
    let frame = Frame { function: "main.serve", kind: FrameKind::Go, ..Frame::default() };
    let frame = block.stacks.frame(&frame);
    let stack = block.stacks.push(StackId::ROOT, frame);
    for (type_name, more) in [("cpu", ("pod", "a")), ("offcpu", ("wait", "idle"))] {
        let labels = [("workload", "api"), ("pod", "a"), more];
        let slices =
            add_slices(&mut block, (type_name, &labels), start..start + 10, &[("a", 1, 10, &[])]);
        slices[0].samples[0].stack = stack;
    }
    store(&collector, &block);
    for query in [r#"offcpu{workload="api"}"#, r#"offcpu{wait="idle"}"#] {
        let ask = Ask(query, start, start + 10);
        let [_, notes] = printed(&mut ask.command(&collector));
        let warnings = ask.http(&collector, "flamegraph", &[])["warnings"].to_string();
        for said in [notes, warnings] {
            assert_eq!(said.matches("block, mutex and goroutine profiles").count(), 1, "{said}");
        }
    }
}

/// The counters give the same figures as they were sent and after each compaction.
#[test]
fn throttling_is_read_from_the_counters() {
    let (collector, starts) = at_every_age();
    for start in starts {
        let ask = |query| Ask(query, start, start + 120).http(&collector, "throttling", &[]);
        let held = ask(r#"offcpu{workload="held", wait="lock"}"#);
        let findings = [
            "the container \"app\" was throttled in 50% of its periods, for 38.4 s in all, by its CPU \
             limit of 0.2 cores; an estimated 0.6 cores would have been enough",
            "threads waited 24.0 s for a CPU, which was held by batch/miner-0 (80%), the \
             container's own threads (20%)",
        ];
        assert_eq!(held["findings"], json!(findings), "{held}");
        assert_eq!(held["functions"][0], json!({"name": "render", "seconds": 14.4, "share": 0.75}));
        let steps = held["steps"].as_array().unwrap();
        assert!(!steps.is_empty());
        for step in steps {
            assert_near(&step["limit_cores"], 0.4, &held);
            assert_near(&step["throttled_rate"], 0.32, &held);
            assert_near(&step["contention"]["pressure"], 0.3, &held);
        }

        let all = ask("cpu");
        let workload = |name: &str, contention: Value| json!({"labels": {"namespace": "shop", "workload": name}, "contention": contention});
        let expected = json!([
            workload(
                "held",
                json!({"throttled_seconds": 38.4, "throttled_share": 0.5, "pressure": 0.3})
            ),
            workload(
                "free",
                json!({"throttled_seconds": null, "throttled_share": null, "pressure": 0.01})
            ),
        ]);
        assert_eq!(all["workloads"], expected);
        assert!(all["steps"].as_array().unwrap().iter().all(|step| step["limit_cores"].is_null()));
        let unknown = json!({"throttled_seconds": null, "throttled_share": null, "pressure": null});
        assert_eq!(ask(r#"cpu{workload="older"}"#)["steps"][0]["contention"], unknown);
    }
}

#[test]
fn query_tells_of_throttling() {
    let collector = Collector::start(BINARY).unwrap();
    let start = ago(180, 10);
    store(&collector, &held_back(start..start + 120));
    let query = |selector| Ask(selector, start, start + 120).command(&collector);
    let notes = |selector| printed(&mut query(selector))[1].clone();
    let of_all = notes("cpu");
    assert!(of_all.starts_with("note: throttled by a CPU limit: shop/held in 50% of"), "{of_all}");
    let held = r#"cpu{workload="held"}"#;
    let of_one = notes(held);
    for part in
        ["0.6 cores would have been enough", "batch/miner-0", "went to render (75%), parse (25%)"]
    {
        assert!(of_one.contains(part), "{of_one}");
    }
    assert_eq!([r#"cpu{workload="free"}"#, r#"cpu{workload="older"}"#].map(notes), ["", ""]);

    let json = output_of(query(held).args(["--throttling", "--format", "json"])).unwrap();
    let container = &serde_json::from_str::<Value>(&json).unwrap()["containers"][0];
    assert_eq!([&container["limit_cores"], &container["enough_cores"]], [0.2, 0.6]);
    let table = output_of(query(held).arg("--throttling")).unwrap();
    let words = Vec::from_iter(table.split_whitespace()).join(" ");
    assert!(words.contains("38.40s 50.0% 30.0% 0.2 cores 0.6 cores app"), "{table}");
}
