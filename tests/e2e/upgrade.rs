//! What a released collector and agent left on disk. `collector/fixtures/README.md` describes it.

use std::fs;
use std::process::Command;

use pilotlight_rig::{Collector, output_of};
use serde_json::Value;

use crate::batches::BINARY;
use crate::delivery::Node;
use crate::recorded::Recorded;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../collector/fixtures/store-3.tar.gz");
const FROM: &str = "2025-02-01T00:00:00Z";
const TO: &str = "2025-04-01T00:00:00Z";
/// The two rounds of one repeated capture, each with its total.
const CAPTURES: [(&str, u64); 2] =
    [("1955bfc299c44f68", 434_343_430), ("1955bfc3ae22e84f", 343_434_340)];

/// With no flag, the store gives the answers that its release gave, though all of it is older than
/// the default retention. Of its spool, only the batches that it lacks are added.
#[test]
fn released_store_and_spool_open_whole() {
    let directory = tempfile::tempdir().unwrap();
    output_of(Command::new("tar").args(["-xzf", FIXTURE]).current_dir(&directory)).unwrap();
    let data_dir = format!("--data-dir={}/collector", directory.path().display());
    let mut collector = Collector::start_with(BINARY, &[&data_dir]).unwrap();
    assert!(collector.stderr().contains("more than the default of --retention allows"));
    let totals = |collector: &Collector| {
        ["web", "pay", "split"].map(|workload| {
            let answer =
                collector.query_between(&format!("cpu{{workload={workload:?}}}"), FROM, TO);
            answer.unwrap()["total"].as_u64().unwrap()
        })
    };
    assert_eq!(totals(&collector), [120_000_000, 288_000_000_000, 17_393_939_220]);

    Node::start_for(collector.url().parse().unwrap(), &directory.path().join("agent")).drain();
    for outcome in ["stored", "duplicate"] {
        let batches = format!("pilotlight_collector_batches_total{{outcome={outcome:?}}}");
        assert_eq!(collector.metric(&batches).unwrap(), 3.0, "{outcome}");
    }
    collector.terminate().unwrap();
    collector.restart().unwrap();
    assert_eq!(totals(&collector), [120_000_000, 288_000_000_000, 18_505_050_320]);

    let get = |path: &str| {
        let (status, body) = collector.get(&format!("/api/v1/{path}")).unwrap();
        assert_eq!(status, 200, "{body}");
        serde_json::from_str::<Value>(&body).unwrap()
    };
    for (id, total) in CAPTURES {
        assert_eq!(get(&format!("capture?id={id}"))["request"]["reason"], "before the upgrade");
        assert_eq!(get(&format!("capture/profile?id={id}&format=json"))["total"], total);
    }
    let rounds = tempfile::tempdir().unwrap();
    let gather = ["capture", "gather", CAPTURES[0].0, "--format", "folded", "--out-dir"];
    output_of(collector.client(&gather).arg(rounds.path())).unwrap();
    for (time, samples) in [("12-30-07", 43), ("12-30-11", 34)] {
        let file = rounds.path().join(format!("split_cpu_2025-03-03_{time}.folded"));
        assert_eq!(Recorded::parse(&fs::read_to_string(file).unwrap()).total(), samples);
    }

    let rollouts = get(&format!("regressions?from={FROM}&to={TO}"))["rollouts"].take();
    let [rollout] = &rollouts.as_array().unwrap()[..] else { panic!("{rollouts}") };
    assert!(rollout["previous_image"] == "pay:1" && rollout["image"] == "pay:2", "{rollout}");
    assert_eq!(rollout["judgement"]["verdict"], "regression");
    assert_eq!(rollout["judgement"]["changes"][0]["function"], "résumé");
    output_of(&mut collector.client(&["store", "verify", &data_dir])).unwrap();
    assert!(!collector.stderr().contains("to keep within"));
}
