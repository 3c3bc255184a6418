//! Accounts of OOM kills, and workloads by memory, on a real collector with made-up agents.

use std::process::Command;

use jiff::{SignedDuration, Timestamp};
use pilotlight_profile::{Block, Frame, FrameKind, ProfileType, Sample, SampleLabels, StackId};
use pilotlight_proto::capture;
use pilotlight_proto::v1::{Container, DeliveredProfile, Delivery};
use pilotlight_rig::{Collector, Postgres, S3, output_of};
use serde_json::{Value, json};

use crate::access::request;
use crate::batches::{BINARY, block_ending, deliver, store};
use crate::regressions::{collector_with_webhook, take_post, webhook};
use crate::terminal::assert_fits;
use crate::web::{playwright, run};

const MIB: u64 = 1 << 20;
const LIMIT: u64 = 256 * MIB;
const INTERVAL: SignedDuration = SignedDuration::from_secs(30);
/// How many readings there are before the kill.
const READINGS: i32 = 28;
const KEEP: &str = "web;main;serve;remember;memset";

/// A whole interval that has just passed.
pub(crate) fn lately() -> Timestamp {
    Timestamp::from_second((Timestamp::now().as_second() / 30 - 1) * 30).unwrap()
}

fn labels_of(pod: &str) -> Vec<(&str, &str)> {
    let workload = pod.rsplit_once('-').unwrap().0;
    let place = [("namespace", "shop"), ("workload", workload), ("pod", pod), ("container", "app")];
    [&place[..], &[("image", "app:1"), ("node", "node-1"), ("source", "ebpf")]].concat()
}

/// One reading of a level. Each row is a stack, a kind of memory unless it is a heap's, and MiB.
fn reading(
    end: Timestamp,
    labels: &[(&str, &str)],
    type_name: &str,
    rows: &[(&str, &str, u64)],
) -> Block {
    let mut block = block_ending(end, labels, &[]);
    let frame = |function| match function {
        "web" => Frame::process(function),
        "memset" => {
            Frame { function, module: "libc.so.6", kind: FrameKind::Native, ..Frame::default() }
        }
        _ if str::starts_with(function, '[') => Frame { function, ..Frame::default() },
        _ => Frame {
            function,
            file: "/app/web.py",
            line: 7,
            kind: FrameKind::Python,
            ..Frame::default()
        },
    };
    let slice = &mut block.slices[0];
    slice.series.profile_type = ProfileType::named(type_name);
    slice.start = end - INTERVAL;
    slice.period = 0;
    for &(names, kind, mebibytes) in rows.iter().filter(|row| row.2 > 0) {
        let push = |parent, name| block.stacks.push_frame(parent, &frame(name));
        let stack = names.split(';').fold(StackId::ROOT, push);
        let labels = SampleLabels::conventional([("memory", kind)]);
        slice.samples.push(Sample {
            stack,
            count: 2 * mebibytes,
            value: (mebibytes * MIB).into(),
            labels,
        });
    }
    block
}

/// A working set of 40 MiB, and what `remember` has kept.
fn resident(end: Timestamp, pod: &str, kept: u64) -> Block {
    let limit = LIMIT.to_string();
    let labels = [labels_of(pod), vec![("memory_limit", &limit)]].concat();
    let rows = [
        (KEEP, "anonymous", kept),
        ("web;main;load_config", "anonymous", 22),
        ("[before the agent]", "anonymous", 10),
        ("[page cache]", "cache", 6),
        ("[page cache]", "reclaimable", 4),
        ("[kernel memory]", "kernel", 2),
    ];
    reading(end, &labels, "resident", &rows)
}

/// `kept` gives the MiB of each reading by its number, from 1. The last ends at `end`.
fn store_pod(collector: &Collector, end: Timestamp, pod: &str, kept: impl Fn(u64) -> u64) {
    for number in 1..=READINGS {
        let time = end - INTERVAL * (READINGS - number);
        store(collector, &resident(time, pod, kept(number as u64)));
        store(collector, &block_ending(time, &labels_of(pod), &[("web;main;serve", 300)]));
    }
}

/// A kill at which `remember` had kept 210 MiB.
fn kill(time: Timestamp, pod: &str) -> Delivery {
    let mut last = resident(time, pod, 210);
    last.slices[0].counters =
        [("memory_limit_bytes".into(), LIMIT), ("victim_pid".into(), 4242)].into();
    let fault = reading(time, &[], "resident", &[("web;main;serve;render", "anonymous", 1)]);
    let cpu = block_ending(time, &[], &[("web;main;serve", 300)]);
    let profile = |(event, block): (&str, Block)| DeliveredProfile {
        event: event.into(),
        engine: "ebpf".into(),
        block: block.encode().unwrap().into(),
        ..DeliveredProfile::default()
    };
    let killed = Container {
        id: format!("{pod}-{time}"),
        namespace: "shop".into(),
        workload: labels_of(pod)[1].1.into(),
        pod: pod.into(),
        name: "app".into(),
        image: "app:1".into(),
        ..Container::default()
    };
    Delivery {
        capture_id: format!("{:016x}", capture::id(time.as_millisecond(), 0)),
        node: "node-1".into(),
        killed: Some(killed),
        started_unix_nanos: (time - INTERVAL).as_nanosecond() as i64,
        ended_unix_nanos: time.as_nanosecond() as i64,
        profiles: [("resident", last), ("last_fault", fault), ("cpu", cpu)].map(profile).into(),
        ..Delivery::default()
    }
}

/// `web-1` is flat for four minutes, keeps 10 MiB more in each reading for ten, and is killed at
/// `end`. It pushes its heap. `web-2` is flat, and `web-3` and `api-1` grow steadily and by a jump.
pub(crate) fn store_known_kill(collector: &Collector, end: Timestamp) -> String {
    let kept = |number: u64| 10 * number.saturating_sub(8);
    store_pod(collector, end, "web-1", kept);
    store_pod(collector, end, "web-2", |_| 0);
    store_pod(collector, end, "web-3", |number| 2 * number);
    store_pod(collector, end, "api-1", |number| if number > 14 { 100 } else { 0 });
    for number in 1..=READINGS {
        let rows = [("main;serve;remember", "", kept(number as u64)), ("main;load_config", "", 15)];
        let labels = [("workload", "web"), ("pod", "web-1"), ("source", "push")];
        store(
            collector,
            &reading(end - INTERVAL * (READINGS - number), &labels, "inuse_space", &rows),
        );
    }
    deliver(collector, kill(end, "web-1"))
}

fn get(collector: &Collector, path: &str) -> Value {
    let (status, text) = collector.get(&format!("/api/v1/{path}")).unwrap();
    assert_eq!(status, 200, "{text}");
    serde_json::from_str(&text).unwrap()
}

fn account(collector: &Collector, id: &str) -> Value {
    get(collector, &format!("capture/account?id={id}"))
}

/// The account has the known growth, heap, victim and replicas. The command line prints it, and
/// each command that it suggests works.
#[test]
fn account_names_what_grew() {
    let collector = Collector::start(BINARY).unwrap();
    let id = store_known_kill(&collector, lately());
    let account = account(&collector, &id);
    let headline = "Memory from `remember` grew by 210 MiB in the 10 min before the kill.";
    for (path, expected) in [
        ("/headline", json!(headline)),
        ("/confidence", json!("high")),
        ("/limit_bytes", json!(LIMIT)),
        ("/working_set_bytes", json!(250 * MIB)),
        ("/curve/0/bytes", json!(40 * MIB)),
        ("/curve/27/bytes", json!(240 * MIB)),
        ("/kinds/0", json!({"kind": "anonymous", "bytes": 242 * MIB, "grown_bytes": 210 * MIB})),
        ("/first_touch/rows/0/place", json!("web.py:7")),
        ("/first_touch/rows/0/stack", json!(Vec::from_iter(KEEP.split(';')))),
        ("/heap/rows/0/bytes", json!(200 * MIB)),
        (
            "/victim",
            json!({"process": "web", "pid": 4242, "stack": ["web", "main", "serve", "render"]}),
        ),
        (
            "/replicas/0",
            json!({"pod": "web-3", "image": "app:1", "working_set_bytes": 96 * MIB, "grown_bytes": 40 * MIB}),
        ),
        ("/replicas/1/grown_bytes", json!(0)),
        ("/warnings", json!([])),
    ] {
        assert_eq!(account.pointer(path), Some(&expected), "{path} of {account:#}");
    }

    let explain =
        |flags: &[&str]| output_of(collector.client(&["capture", "explain", &id]).args(flags));
    assert_eq!(serde_json::from_str::<Value>(&explain(&["--json"]).unwrap()).unwrap(), account);
    assert_fits(&collector, &format!("capture explain {id}"), "Confidence: high");
    assert_fits(&collector, "capture list", &id);
    let listed =
        output_of(&mut collector.client(&["capture", "list", "--format", "json"])).unwrap();
    assert_eq!(serde_json::from_str::<Value>(&listed).unwrap(), get(&collector, "captures"));
    let text = explain(&[]).unwrap();
    assert!(text.contains(&format!("\n{headline}\nConfidence: high\n")), "{text}");
    let directory = tempfile::tempdir().unwrap();
    let outputs =
        text.lines().filter_map(|line| line.strip_prefix("  pilotlight ")).map(|arguments| {
            let mut shell = Command::new("sh");
            shell.args([
                "-c",
                &format!(r#""$0" {arguments} --collector "$1""#),
                BINARY,
                &collector.url(),
            ]);
            output_of(shell.current_dir(&directory)).unwrap()
        });
    let outputs = Vec::from_iter(outputs);
    assert_eq!(outputs.len(), 4, "{text}");
    for (output, part) in outputs.iter().zip(["remember", "remember", "web-3", "last_fault"]) {
        assert!(output.contains(part), "{output}");
    }
}

/// In a crash loop, the readings of the run before are not taken for this one's.
#[test]
fn short_run_is_not_compared_with_the_one_before() {
    let collector = Collector::start(BINARY).unwrap();
    let first = lately() - SignedDuration::from_secs(70);
    store_known_kill(&collector, first);
    let mut again = kill(lately(), "web-1");
    again.profiles[1] = DeliveredProfile {
        event: "last_fault".into(),
        error: "no victim is known".into(),
        ..DeliveredProfile::default()
    };
    let id = deliver(&collector, again);
    let account = account(&collector, &id);
    assert_eq!(account["headline"], "Memory from `remember` was 210 MiB at the kill.");
    let found = json!([
        account["confidence"],
        account["curve"],
        account["heap"],
        account["victim"]["stack"]
    ]);
    assert_eq!(found, json!(["medium", [], null, []]));
    assert_eq!(get(&collector, &format!("capture?id={id}"))["targets"][0]["state"], "done");
}

/// Growth that 15 minutes hardly show is found in a longer time.
#[test]
fn slow_growth_is_looked_for_further_back() {
    let (collector, end) = (Collector::start(BINARY).unwrap(), lately());
    for age in 0..200 {
        store(&collector, &resident(end - INTERVAL * age, "web-1", 210 - age as u64 / 2));
    }
    let account = account(&collector, &deliver(&collector, kill(end, "web-1")));
    let grown = account["first_touch"]["rows"][0]["bytes"].as_u64().unwrap();
    assert!((95 * MIB..=100 * MIB).contains(&grown), "{account:#}");
    assert_eq!(account["culprit"], "remember");
}

/// A kill whose profile does not give the limit has that of the container's last reading.
#[test]
fn limit_is_taken_from_the_last_reading() {
    let (collector, end) = (Collector::start(BINARY).unwrap(), lately());
    store(&collector, &resident(end - INTERVAL, "web-1", 100));
    let mut bare = kill(end, "web-1");
    bare.profiles[0].block = resident(end, "web-1", 210).encode().unwrap().into();
    assert_eq!(account(&collector, &deliver(&collector, bare))["limit_bytes"], LIMIT);
}

/// An older agent's kill says what is missing, and a kill's events cannot be ordered.
#[test]
fn kill_without_its_memory_says_so() {
    let collector = Collector::start(BINARY).unwrap();
    let mut old = kill(lately(), "web-1");
    old.profiles.retain(|profile| profile.event == "cpu");
    let account = account(&collector, &deliver(&collector, old));
    assert_eq!(json!([account["confidence"], account["first_touch"]]), json!(["none", null]));
    assert!(account["reasons"][0].as_str().unwrap().contains("upgrade the agent"), "{account}");
    for event in ["resident", "last_fault"] {
        let start = request("POST", &format!("{}/api/v1/captures", collector.url()));
        let answer = start.json(&json!({"namespace": "shop", "events": [event]})).send().unwrap();
        assert_eq!(answer.status(), 400, "{event}");
    }
}

/// Neither a repeated delivery nor a restart posts a kill again, and an old one is not posted.
#[test]
fn account_is_posted_once() {
    let (mut collector, listener) = collector_with_webhook();
    let time = lately();
    deliver(&collector, kill(time - SignedDuration::from_hours(3), "old-1"));
    let id = deliver(&collector, kill(time, "web-1"));
    let post = take_post(&listener);
    let url = format!("https://profiles.example.com/?capture={id}");
    let text = "shop/web-1/app ran out of memory. Memory from `remember` was 210 MiB at the kill.";
    assert_eq!(post["text"], format!("{text} Confidence: medium.\n{url}"));
    assert_eq!(
        json!([post["event"], post["culprit"], post["url"]]),
        json!(["oom_kill", "remember", url])
    );

    // Kills are posted in the order of their arrival, so a repeat would come before the next.
    for (seconds, pod) in [(1, "web-2"), (2, "web-3")] {
        deliver(&collector, kill(time, "web-1"));
        deliver(&collector, kill(time + SignedDuration::from_secs(seconds), pod));
        assert_eq!(take_post(&listener)["pod"], pod);
        collector.terminate().unwrap();
        collector.restart().unwrap();
    }
}

/// Of two collectors that share a store and both get a kill, one posts it.
#[test]
fn shared_store_posts_each_kill_once() {
    let (postgres, s3) = (Postgres::start().unwrap(), S3::start().unwrap());
    let (flag, listener) = webhook();
    let collectors =
        [(); 2].map(|()| Collector::start_shared(BINARY, &postgres, &s3, &[&flag]).unwrap());
    let time = lately();
    for (seconds, pod) in [(0, "web-1"), (1, "web-2"), (2, "web-3")] {
        for collector in &collectors {
            deliver(collector, kill(time + SignedDuration::from_secs(seconds), pod));
        }
        assert_eq!(take_post(&listener)["pod"], pod);
    }
}

/// Only steady growth has a time left, and a workload is watched by its most urgent container.
#[test]
fn workloads_are_listed_by_memory() {
    let (collector, end) = (Collector::start(BINARY).unwrap(), lately());
    store_pod(&collector, end, "web-2", |_| 100);
    store_pod(&collector, end, "web-3", |number| 2 * number);
    store_pod(&collector, end, "api-1", |number| if number > 14 { 100 } else { 0 });
    store_pod(&collector, end, "db-1", |_| 0);
    store_pod(&collector, end - SignedDuration::from_mins(5), "gone-1", |_| 0);
    let range = format!("from={}&to={end}", end - SignedDuration::from_mins(15));
    let rows = |query: &str| {
        let answer = get(&collector, &format!("memory?{range}&query={query}"));
        let row = |row: &Value| {
            let worst = &row["worst"];
            let mebibytes = row["bytes"].as_u64().unwrap() / MIB;
            json!([mebibytes, worst["labels"]["pod"], worst["shape"], worst["seconds_to_limit"]])
        };
        Value::from_iter(answer["workloads"].as_array().unwrap().iter().map(row))
    };
    // web-3 is at 96 MiB in the middle of its last interval, and gains 2 MiB in each.
    let web = json!([236, "web-3", "steady", 80.0 * 30.0 - 15.0]);
    let api = json!([140, "api-1", "uneven", null]);
    assert_eq!(rows("cpu"), json!([web, api, [40, "db-1", "flat", null]]));
    assert_eq!(rows("cpu{workload=%22api%22,thread=%22main%22}"), json!([api]));
    // A step of a week's range is much longer than the time since a pod ended.
    let week = end - SignedDuration::from_hours(7 * 24);
    let answer = get(&collector, &format!("memory?from={week}&to={end}&query=cpu")).to_string();
    assert!(answer.contains("db-1") && !answer.contains("gone-1"), "{answer}");
}

/// `memory.spec.ts` reads the values of [`store_known_kill`] off the page.
#[test]
fn page_shows_the_kill_and_the_growth() -> anyhow::Result<()> {
    let (collector, end) = (Collector::start(BINARY)?, lately());
    let id = store_known_kill(&collector, end);
    let mut project = playwright("memory")?;
    run(project
        .env("PILOTLIGHT_COLLECTOR", collector.url())
        .env("KILL", id)
        .env("END", end.to_string()))
}
