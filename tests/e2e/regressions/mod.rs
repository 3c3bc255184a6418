//! Rollouts with known changes, on a real collector. The Kubernetes test rolls out a real image.

mod diff;
mod history;
mod pgo;
mod waits;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};
use pilotlight_profile::{Block, ProfileType, Sample, Slice};
use pilotlight_rig::{Collector, output_of, wait_for, wait_until, workloads};
use serde_json::Value;

use crate::batches::{BINARY, PERIOD, block, store};

/// `tests/workloads/service.go`, stripped.
pub(crate) fn service(is_slower: bool) -> PathBuf {
    let flags = format!("-ldflags=-s -w -X main.slower={}", if is_slower { "yes" } else { "" });
    workloads::build(
        "service",
        &["env", "CGO_ENABLED=0", "go", "build", &flags],
        &["service.go"],
        &[],
    )
    .unwrap()
}

/// The samples of `handle;parse`, `handle;price` and `collect` in ten seconds of one pod.
pub(crate) type Counts = [u64; 3];
pub(crate) const USUAL: Counts = [700, 100, 200];
pub(crate) const SLOWER: Counts = [600, 200, 200];

/// Three pods that run one image for two minutes.
#[derive(Clone, Copy, Debug)]
struct Generation<'a> {
    start: Timestamp,
    /// What its pods' names begin with.
    pods: &'a str,
    image: &'a str,
    /// Empty for none.
    digest: &'a str,
    counts: Counts,
}

const GENERATION: SignedDuration = SignedDuration::from_mins(2);

fn block_of(workload: &str, type_name: &str, generations: &[Generation<'_>]) -> Block {
    let names = ["app;handle;parse", "app;handle;price", "app;collect"];
    let mut block = block(&[], &names.map(|name| (name, 1)));
    let model = block.slices.remove(0);
    // An allocation profile has a sample for each 512 KiB.
    let period = if type_name == "cpu" { PERIOD } else { 512 << 10 };
    for &Generation { start, pods, image, digest, counts } in generations {
        for (step, pod) in (0..12).flat_map(|step| (0..3).map(move |pod| (step, pod))) {
            let start = start + SignedDuration::from_secs(10 * step);
            let sample =
                |(it, count): (&Sample, u64)| Sample::new(it.stack, count, (count * period).into());
            let mut slice = Slice {
                start,
                end: start + SignedDuration::from_secs(10),
                period,
                samples: model.samples.iter().zip(counts).map(sample).collect(),
                ..model.clone()
            };
            let pod = format!("{workload}-{pods}{pod}");
            let labels = [
                ("namespace", "till"),
                ("workload", workload),
                ("container", "app"),
                ("pod", &pod),
                ("image", image),
                ("image_digest", digest),
            ];
            slice.series.labels = labels.map(|(name, value)| (name.into(), value.into())).into();
            slice.series.labels.retain(|_, value| !value.is_empty());
            slice.series.profile_type = ProfileType::named(type_name);
            block.slices.push(slice);
        }
    }
    block
}

/// Three pods of `WORKLOAD:1` until `time`, and then three of `WORKLOAD:2`, for two minutes each.
pub(crate) fn rollout(
    workload: &str,
    time: Timestamp,
    type_name: &str,
    counts: [Counts; 2],
) -> Block {
    let images = [1, 2].map(|tag| format!("{workload}:{tag}"));
    let old = Generation {
        start: time - GENERATION,
        pods: "0",
        image: &images[0],
        digest: "",
        counts: counts[0],
    };
    let new = Generation { start: time, pods: "1", image: &images[1], counts: counts[1], ..old };
    block_of(workload, type_name, &[old, new])
}

/// Waits until `count` rollouts have been judged, and gives them.
pub(crate) fn judged(collector: &Collector, count: usize) -> Vec<Value> {
    let list = || {
        let list = output_of(&mut collector.client(&["regressions", "--format", "json"]))?;
        let all = serde_json::from_str::<Value>(&list)?["rollouts"].as_array().cloned();
        Ok(all.filter(|all| all.iter().filter(|it| it["method"] != "").count() == count))
    };
    wait_for("the rollouts to be judged", list).unwrap()
}

/// The flag that has a collector post to the listener.
pub(crate) fn webhook() -> (String, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    (format!("--regression-webhook=http://{}/secret", listener.local_addr().unwrap()), listener)
}

pub(crate) fn collector_with_webhook() -> (Collector, TcpListener) {
    let (webhook, listener) = webhook();
    let flags = [&*webhook, "--web-url=https://profiles.example.com/"];
    (Collector::start_with(BINARY, &flags).unwrap(), listener)
}

/// The path that the page asks for when it follows a rollout's link.
pub(crate) fn comparison_path(rollout: &Value) -> String {
    let parameters = rollout["link"].as_str().unwrap().strip_prefix("?page=compare&").unwrap();
    // A function that only calls others is far down a table that goes by self time.
    format!("/api/v1/functions?compare=share&limit=1000&{parameters}")
}

/// Holds the rollout's first change against the answer to its [`comparison_path`].
pub(crate) fn assert_same_figure(rollout: &Value, answer: &str) {
    let change = &rollout["judgement"]["changes"][0];
    let table: Value = serde_json::from_str(answer).unwrap();
    let rows = table["functions"].as_array().unwrap();
    let row = rows.iter().find(|row| row["label"] == change["function"]).expect(answer);
    let part = change["part"].as_str().unwrap();
    let number = |value: &Value| value.as_f64().unwrap();
    let base = number(&row[format!("base_{part}")]) * number(&table["base"]["scale"]);
    let points = 100.0 * (number(&row[part]) - base) / number(&table["total"]);
    assert!((points - number(&change["points"])).abs() < 0.01, "{points} for {rollout}");
}

/// The JSON of the next request.
pub(crate) fn take_post(listener: &TcpListener) -> Value {
    let mut stream = wait_for("the webhook's call", || Ok(listener.accept().ok())).unwrap().0;
    let mut reader = BufReader::new(&stream);
    let head: Vec<_> =
        reader.by_ref().lines().map(Result::unwrap).take_while(|it| !it.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let body = serde_json::from_reader(reader.take(length.unwrap())).unwrap();
    stream.write_all(b"HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n").unwrap();
    body
}

/// Only a slower function is a regression, in CPU or in allocations. It reaches the list, the
/// metrics and the webhook, once, and is still there after a restart.
#[test]
fn rollouts_are_judged_and_announced() {
    let (mut collector, listener) = collector_with_webhook();
    let ago = |minutes| Timestamp::now() - SignedDuration::from_mins(minutes);
    for (workload, minutes, type_name, new) in [
        ("pay", 3, "cpu", SLOWER),
        ("busy", 4, "cpu", [1400, 200, 400]),
        ("idle", 5, "cpu", [1, 0, 0]),
        ("cart", 200, "alloc_space", SLOWER),
    ] {
        store(&collector, &rollout(workload, ago(minutes), type_name, [USUAL, new]));
    }
    let post = take_post(&listener);
    let text = "till/pay rolled out pay:2: cpu regression: price +10.0 points (+0.33 cores)\n\
                https://profiles.example.com/?page=compare&base_query=";
    assert!(post["text"].as_str().unwrap().starts_with(text), "{post}");
    assert_eq!(post["judgement"]["changes"][0]["path"], Value::from(["app", "handle", "price"]));

    let verdicts = |collector: &Collector| {
        Vec::from_iter(judged(collector, 4).iter().map(|it| it["judgement"]["verdict"].clone()))
    };
    let expected = ["regression", "unchanged", "too_little_data", "regression"];
    assert_eq!(verdicts(&collector), expected);
    let table = output_of(&mut collector.client(&["regressions"])).unwrap();
    for part in [
        "pay:2 against pay:1, before and after",
        "handle ← app",
        "price +10.0 points (+16.67MiB/s)",
    ] {
        assert!(table.contains(part), "{table}");
    }
    let slower = r#"pilotlight_collector_rollouts{verdict="regression"}"#;
    wait_until("the metrics", || Ok(collector.metric(slower)? == 2.0)).unwrap();
    let labels = r#"namespace="till",workload="pay",container="app",image="pay:2",type="cpu",function="price""#;
    let points = collector.metric(&format!("pilotlight_collector_regression_points{{{labels}}}"));
    assert!((points.unwrap() - 10.0).abs() < 1e-6);

    collector.kill().unwrap();
    collector.restart().unwrap();
    assert_eq!(verdicts(&collector), expected);
    assert!(listener.accept().is_err() && !collector.stderr().contains("secret"));
}
