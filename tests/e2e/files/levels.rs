//! Pushed levels: memory in use, and goroutines.

use jiff::Timestamp;
use pilotlight_proto::v1::batch::Payload;
use pilotlight_proto::v1::{Batch, PlainProfile, PlainStack};
use pilotlight_rig::Collector;

use super::BINARY;
use super::pushes::{form, post, pprof_of};
use crate::batches::push;

/// Twenty minutes ago, in Unix seconds.
fn origin() -> i64 {
    Timestamp::now().as_second() - 1200
}

fn ingest(collector: &Collector, query: &str, folded: &str) {
    let answer = post(collector, &format!("/ingest?{query}"), "text/plain", folded.into());
    assert_eq!(answer.0, 200, "{answer:?}");
}

fn level(collector: &Collector, selector: &str, from: i64, to: i64) -> u64 {
    let answer = collector.query_between(selector, &from.to_string(), &to.to_string());
    answer.unwrap()["total"].as_u64().unwrap()
}

/// A steady level reads as itself however often it is pushed, through resends and a restart.
#[test]
fn steady_level_reads_as_itself() {
    let mut collector = Collector::start(BINARY).unwrap();
    let origin = origin();
    for step in 0..30 {
        let query = format!("name=web.inuse_space&until={}", origin + 10 * step);
        (0..=step % 2).for_each(|_| ingest(&collector, &query, "main 1000"));
        if step == 15 {
            collector.kill().and_then(|()| collector.restart()).unwrap();
        }
    }
    assert_eq!(level(&collector, "inuse_space", origin - 60, origin + 600), 1000);
    // The newest readings stand for very different lengths of time.
    for ago in [250, 240, 60, 50, 40, 30, 20, 10] {
        let until = Timestamp::now().as_second() - ago;
        ingest(&collector, &format!("name=outage.inuse_space&until={until}"), "main 1000");
    }
    assert_eq!(collector.total(r#"inuse_space{workload="outage"}"#).unwrap(), 1000);
    (0..3).for_each(|_| ingest(&collector, "name=now.inuse_space", "main 1000"));
    assert_eq!(collector.total(r#"inuse_space{workload="now"}"#).unwrap(), 1000);
}

/// Pods that push in turn add up, by each route, and up to the latest reading.
#[test]
fn pods_that_push_in_turn_add_up() {
    let collector = Collector::start(BINARY).unwrap();
    let origin = origin();
    for turn in 0..40 {
        let pod = turn % 4;
        let time = origin + 15 * turn;
        let name =
            |workload| format!("name={workload}.goroutines{{pod={workload}-{pod}}}&until={time}");
        ingest(&collector, &name("instant"), "main 100");
        ingest(&collector, &format!("{}&from={}", name("brief"), time - 1), "main 100");
        let labels = [("workload", "plain".into()), ("pod", format!("plain-{pod}"))];
        let plain = PlainProfile {
            r#type: "goroutines".into(),
            labels: labels.map(|(name, value)| (name.into(), value)).into(),
            end_unix_nanos: time * 1_000_000_000,
            stacks: vec![PlainStack { frames: vec!["main".into()], count: 100, value: 0 }],
            ..PlainProfile::default()
        };
        push(&collector, Batch { payload: Some(Payload::Plain(plain)), ..Batch::default() })
            .unwrap();
    }
    for workload in ["instant", "brief", "plain"] {
        let selector = format!("goroutines{{workload={workload:?}}}");
        assert_eq!(level(&collector, &selector, origin + 181, origin + 421), 400, "{workload}");
    }
    let latest = origin + 15 * 39;
    assert_eq!(level(&collector, r#"goroutines{workload="instant"}"#, latest, latest + 5), 400);
}

/// What a sender marks as averaged is a level, whatever it calls it.
#[test]
fn averaged_values_are_levels() {
    let collector = Collector::start(BINARY).unwrap();
    let origin = origin();
    for until in [origin, origin + 10, origin + 20] {
        for aggregation in ["average", "sum"] {
            let query = format!("name=web&units=bytes&aggregationType={aggregation}&until={until}");
            ingest(&collector, &query, "main 1000");
        }
        let config = r#"{"sockets":{"aggregation":"average"}}"#;
        let fields =
            [("profile", pprof_of("sockets", "main 7")), ("sample_type_config", config.into())];
        assert_eq!(form(&collector, &format!("name=web&until={until}"), fields).0, 200);
    }
    let totals = ["inuse_space", "alloc_space", "inuse_sockets"]
        .map(|name| level(&collector, name, origin - 60, origin + 60));
    assert_eq!(totals, [1000, 3000, 7]);
}
