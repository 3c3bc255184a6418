//! One sender cannot spoil another's data.

use pilotlight_client::connection;
use pilotlight_client::credentials::Token;
use pilotlight_profile::{Block, Slice};
use pilotlight_proto::v1::ack::Outcome;
use pilotlight_proto::v1::batch::Payload;
use pilotlight_proto::v1::ingest_service_client::IngestServiceClient;
use pilotlight_proto::v1::{Batch, PlainProfile, PlainStack};
use pilotlight_rig::Collector;
use serde_json::Value;

use crate::access::request;
use crate::access::secrets::{Secrets, token};
use crate::batches::{BINARY, PERIOD, batch, block, push};

/// One sample in each of these series: a workload, and the value of a tag.
fn tagged(series: impl IntoIterator<Item = (&'static str, u32)>) -> Block {
    let mut block = block(&[("source", "push")], &[("main", 1)]);
    let first = block.slices.remove(0);
    block.slices.extend(series.into_iter().map(|(workload, tag)| {
        let mut slice: Slice = first.clone();
        slice.series.labels.insert("workload".into(), workload.into());
        slice.series.labels.insert("tag".into(), tag.to_string());
        slice
    }));
    block
}

/// At a workload's limit only its new series are refused, and only its answers say so.
#[test]
fn series_past_a_limit_are_refused_by_slice() {
    let mut collector = Collector::start(BINARY).unwrap();
    let full = push(&collector, batch(&tagged((0..20_000).map(|tag| ("noisy", tag))))).unwrap();
    assert_eq!((full.outcome(), &*full.message), (Outcome::Stored, ""));
    collector.kill().unwrap();
    collector.restart().unwrap();

    let mixed = tagged([("noisy", 7), ("noisy", 20_000), ("quiet", 1)]);
    let mixed = Batch { spool_id: vec![1; 16].into(), sequence: 1, ..batch(&mixed) };
    let ack = push(&collector, mixed.clone()).unwrap();
    assert_eq!(ack.outcome(), Outcome::Stored);
    assert!(
        ack.message.contains("left out 1 ") && ack.message.contains("20000"),
        "{}",
        ack.message
    );
    assert_eq!(push(&collector, mixed).unwrap().outcome(), Outcome::Duplicate);
    let refused = push(&collector, batch(&tagged([("noisy", 20_001)]))).unwrap_err();
    assert!(refused.message().contains("active series"), "{refused}");

    for (workload, samples, is_short) in [("noisy", 20_001, true), ("quiet", 1, false)] {
        let path = format!("/api/v1/functions?query=cpu%7Bworkload%3D%22{workload}%22%7D");
        let answer: Value = serde_json::from_str(&collector.get(&path).unwrap().1).unwrap();
        assert_eq!(answer["total"], samples * PERIOD);
        assert_eq!(answer["warnings"].to_string().contains("were refused"), is_short, "{answer}");
    }
}

/// Where there are tokens, what a pusher calls an agent's is stored as pushed.
#[test]
fn push_token_cannot_write_as_an_agent() {
    let secrets = Secrets::for_each_role();
    let collector = Collector::start_with(BINARY, &["--token-dir", &secrets.path("")]).unwrap();
    let address: connection::Collector = collector.url().parse().unwrap();
    let address = address.with_token(Token::first_in(token("push").as_bytes()).unwrap());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    for source in ["ebpf", "scrape", "import"] {
        let batch = batch(&block(&[("source", source), ("pod", source)], &[("main", 1)]));
        let push =
            async { IngestServiceClient::new(address.connect().await.unwrap()).push(batch).await };
        runtime.block_on(push).unwrap();
    }
    let series = request("GET", &format!("{}/api/v1/series", collector.url()));
    let answer: Value = series.bearer_auth(token("read")).send().unwrap().json().unwrap();
    let sources = answer["series"].as_array().unwrap().iter().map(|it| &it["labels"]["source"]);
    assert_eq!(Vec::from_iter(sources), ["push", "import", "push"]);
}

/// Two bytes on the wire are 24 in memory, so such a message is refused before it is decoded.
#[test]
fn message_is_limited_by_its_decoded_size() {
    let collector = Collector::start(BINARY).unwrap();
    let stack = PlainStack { frames: vec![String::new(); 3_000_000], count: 1, value: 0 };
    let plain = PlainProfile { stacks: vec![stack], ..PlainProfile::default() };
    let batch = Batch { payload: Some(Payload::Plain(plain)), ..Batch::default() };
    let refused = push(&collector, batch).unwrap_err();
    assert!(refused.message().contains("once decoded"), "{refused}");
}
