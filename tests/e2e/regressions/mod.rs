//! Rollouts with known changes, on a real collector. The Kubernetes test rolls out a real image.

mod diff;
mod pgo;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};
use pilotlight_profile::{Block, ProfileType, Sample, Slice};
use pilotlight_rig::{Collector, output_of, wait_for, wait_until, workloads};
use serde_json::Value;

use crate::batches::{BINARY, PERIOD, block_ending, store};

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

/// Three pods of `WORKLOAD:1` until `time`, and then three of `WORKLOAD:2`, for two minutes each.
pub(crate) fn rollout(
    workload: &str,
    time: Timestamp,
    type_name: &str,
    counts: [Counts; 2],
) -> Block {
    let names = ["app;handle;parse", "app;handle;price", "app;collect"];
    let mut block = block_ending(time, &[], &names.map(|name| (name, 1)));
    let model = block.slices.remove(0);
    // An allocation profile has a sample for each 512 KiB.
    let period = if type_name == "cpu" { PERIOD } else { 512 << 10 };
    for (step, pod) in (-12..12).flat_map(|step| (0..3).map(move |pod| (step, pod))) {
        let (side, start) = (usize::from(step >= 0), time + SignedDuration::from_secs(10 * step));
        let sample =
            |(it, count): (&Sample, u64)| Sample::new(it.stack, count, (count * period).into());
        let samples = model.samples.iter().zip(counts[side]).map(sample).collect();
        let mut slice = Slice {
            start,
            end: start + SignedDuration::from_secs(10),
            period,
            samples,
            ..model.clone()
        };
        let (pod, image) = (format!("{workload}-{side}{pod}"), format!("{workload}:{}", side + 1));
        let labels = [
            ("namespace", "till"),
            ("workload", workload),
            ("container", "app"),
            ("pod", &pod),
            ("image", &image),
        ];
        slice.series.labels = labels.map(|(name, value)| (name.into(), value.into())).into();
        slice.series.profile_type = ProfileType::named(type_name);
        block.slices.push(slice);
    }
    block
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

/// The JSON of the next request.
fn take_post(listener: &TcpListener) -> Value {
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
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let webhook = format!("--regression-webhook=http://{}/secret", listener.local_addr().unwrap());
    let flags = [&*webhook, "--web-url=https://profiles.example.com/"];
    let mut collector = Collector::start_with(BINARY, &flags).unwrap();
    let ago = |minutes| Timestamp::now() - SignedDuration::from_mins(minutes);
    for (workload, minutes, type_name, new) in [
        ("pay", 3, "cpu", SLOWER),
        ("busy", 4, "cpu", [1400, 200, 200]),
        ("idle", 5, "cpu", [1, 0, 0]),
        ("cart", 200, "alloc_space", SLOWER),
    ] {
        store(&collector, &rollout(workload, ago(minutes), type_name, [USUAL, new]));
    }
    let post = take_post(&listener);
    let text = "till/pay rolled out pay:2: cpu regression: price +10.0 points (+0.30 cores)\n\
                https://profiles.example.com/?page=compare&base_query=";
    assert!(post["text"].as_str().unwrap().starts_with(text), "{post}");
    assert_eq!(post["judgement"]["changes"][0]["path"], Value::from(["app", "handle", "price"]));

    let verdicts = |collector: &Collector| {
        Vec::from_iter(judged(collector, 4).iter().map(|it| it["judgement"]["verdict"].clone()))
    };
    let expected = ["regression", "unchanged", "too_little_data", "regression"];
    assert_eq!(verdicts(&collector), expected);
    let table = output_of(&mut collector.client(&["regressions"])).unwrap();
    for part in ["pay:2 against pay:1, before and after", "handle ← app", "price +10.0 points (+15"]
    {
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
