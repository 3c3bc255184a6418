//! What the collector keeps of captures, with the test in the place of an agent.

use futures_util::TryStreamExt;
use pilotlight_proto::v1::capture_service_client::CaptureServiceClient;
use pilotlight_proto::v1::{
    Container, DeliveredFile, DeliveredProfile, Delivery, GetCaptureOriginalRequest, NodeReport,
};
use pilotlight_rig::{Collector, wait_until};
use serde_json::json;

use super::{Capture, http, ok, outcomes};
use crate::batches::{BINARY, PERIOD, block, call, offering, report};

/// A collector that knows of one container, on `node-1`.
fn collector(flags: &[&str]) -> Collector {
    with_container(Collector::start_with(BINARY, flags).unwrap())
}

pub(super) fn with_container(collector: Collector) -> Collector {
    let container =
        Container { namespace: "shop".into(), name: "web".into(), ..Default::default() };
    report(&collector, "node-1", offering(vec![container]));
    collector
}

fn start(collector: &Collector) -> Capture {
    Capture::start(collector, json!({"namespace": "shop"}))
}

pub(super) fn delivery(capture: &Capture, node: &str, samples: u64, original: &[u8]) -> Delivery {
    let block = block(&[], &[("main", samples)]).encode().unwrap().into();
    Delivery {
        capture_id: capture.0.clone(),
        node: node.into(),
        profiles: vec![DeliveredProfile { event: "cpu".into(), block, ..Default::default() }],
        originals: vec![DeliveredFile { extension: "jfr".into(), data: original.to_vec().into() }],
        ..Delivery::default()
    }
}

pub(super) fn deliver(
    collector: &Collector,
    capture: &Capture,
    node: &str,
    samples: u64,
    original: &[u8],
) {
    crate::batches::deliver(collector, delivery(capture, node, samples, original));
}

/// A result is kept once with its original, through a crash, and adds nothing to the continuous data.
#[test]
fn result_and_original_are_stored_once_and_apart() {
    let mut collector = collector(&[]);
    let original: Vec<u8> = (0..5_000_000).map(|n: u32| b'a' + (n % 23) as u8).collect();
    let capture = start(&collector);
    deliver(&collector, &capture, "another-node", 1, b"x");
    assert_eq!(outcomes(&capture.get(&collector)), ["pending"]);
    deliver(&collector, &capture, "node-1", 7, &original);
    deliver(&collector, &capture, "node-1", 9, b"repeat");
    collector.kill().and_then(|()| collector.restart()).unwrap();

    assert_eq!(capture.profile(&collector, "")["total"], 7 * PERIOD);
    assert_eq!(collector.total("cpu").unwrap(), 0);
    let request = GetCaptureOriginalRequest { id: capture.0.clone(), ..Default::default() };
    let fetched = call(&collector, async |to| {
        let pieces = CaptureServiceClient::new(to).get_capture_original(request).await?;
        pieces.into_inner().map_ok(|piece| piece.data.to_vec()).try_concat().await
    });
    assert!(fetched.unwrap() == original);
    let path = format!("/api/v1/capture/original?id={}&target=0", capture.0);
    assert!(collector.get(&path).unwrap().1.as_bytes() == original);
}

/// Captures stay within a quarter of `--max-size` and within their age, and their files go too.
#[test]
fn oldest_captures_make_room() {
    let mut collector = collector(&["--max-size", "1MB"]);
    let captures = [100_000, 100_000, 100_000, 300_000].map(|bytes| {
        let capture = start(&collector);
        deliver(&collector, &capture, "node-1", 1, &vec![0; bytes]);
        capture
    });
    let note = captures[3].get(&collector)["targets"][0]["notes"][0].to_string();
    assert!(note.contains("no room for its original file"), "{note}");
    let listed = |collector: &Collector, query: &str| {
        let answer = ok(http(collector, &format!("captures?{query}"), None));
        answer["captures"].as_array().unwrap().iter().map(|it| it["id"].clone()).collect::<Vec<_>>()
    };
    let ids = captures.each_ref().map(|capture| capture.0.as_str());
    let kept = [ids[3], ids[2], ids[1]];
    wait_until("the oldest to go", || Ok(listed(&collector, "") == kept)).unwrap();
    assert_eq!(listed(&collector, &format!("limit=1&before={}", ids[3])), [ids[2]]);
    assert_eq!(http(&collector, &format!("capture?id={}", ids[0]), None).0, 404);

    let running = start(&collector);
    for flag in ["--retention", "--capture-retention"] {
        deliver(&collector, &start(&collector), "node-1", 1, &[0; 10]);
        collector.kill().and_then(|()| collector.restart_with(&[flag, "1ms"])).unwrap();
        wait_until("the rest to go", || Ok(listed(&collector, "") == [&*running.0])).unwrap();
        assert_eq!(collector.data_dir().join("objects/captures").read_dir().unwrap().count(), 0);
        collector.kill().and_then(|()| collector.restart_with(&[flag, "30d"])).unwrap();
    }
}

/// A wrong request, or one over a limit, gets a message and starts nothing.
#[test]
fn requests_are_held_to_the_limits() {
    let collector = collector(&[]);
    let refusal = |request| {
        let (status, answer) = http(&collector, "captures", Some(request));
        format!("{status} {}", answer["error"])
    };
    for (request, expected) in [
        (json!({"namespace": "shop", "duration": "11m"}), "from 1s to 10m"),
        (json!({"namespace": "shop", "frequency": 1000}), "from 1 to 999"),
        (json!({"namespace": "shop", "pod": "web-1"}), "unknown field `pod`"),
        (json!({}), "what to capture"),
    ] {
        let refusal = refusal(request);
        assert!(refusal.starts_with("400") && refusal.contains(expected), "{refusal}");
    }
    (0..64).for_each(|_| drop(start(&collector)));
    let busy = refusal(json!({"namespace": "shop"}));
    assert!(busy.starts_with("503") && busy.contains("limit of 64 captures"), "{busy}");
    assert_eq!(collector.metric("pilotlight_collector_captures_total").unwrap(), 64.0);
}

/// A node whose agent has sent no inventory is named, so that nobody takes the rest for the whole.
#[test]
fn node_without_an_inventory_is_warned_of() {
    let collector = collector(&[]);
    report(&collector, "old", NodeReport::default());
    let warning = "no captures are taken on old (wait for the agent there to start, or upgrade it)";
    assert_eq!(start(&collector).get(&collector)["warnings"], json!([warning]));
}
