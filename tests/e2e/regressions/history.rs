//! What becomes of a verdict: rollbacks, second tries, reused tags and later data.

use jiff::{SignedDuration, Timestamp};
use pilotlight_rig::{Collector, output_of};
use serde_json::Value;

use super::{
    GENERATION, Generation, USUAL, assert_same_figure, block_of, collector_with_webhook,
    comparison_path, judged, rollout, take_post,
};
use crate::batches::{BINARY, store};

/// Two builds under one tag take turns, the second of them slower. Each has its pods' names.
fn turns<const N: usize>(pods: [&str; N]) -> [Generation<'_>; N] {
    let began = Timestamp::now() - GENERATION * (N as i32 + 1);
    std::array::from_fn(|turn| Generation {
        start: began + GENERATION * turn as i32,
        pods: pods[turn],
        image: "pay:latest",
        digest: ["sha256:a", "sha256:b"][turn % 2],
        counts: [USUAL, [700, 225, 200]][turn % 2],
    })
}

/// A new build under the old tag is judged. Its regression stays when it is rolled back, and it is
/// judged anew when it is rolled out again, whether its pods get new names or keep theirs.
#[test]
fn regression_outlasts_its_rollback() {
    for pods in [["a", "b", "c", "d"], ["a"; 4]] {
        let collector = Collector::start(BINARY).unwrap();
        let mut generations = turns(pods);
        generations[3].counts = [700, 600, 200];
        store(&collector, &block_of("pay", "cpu", &generations));
        let [again, back, first] = <[Value; 3]>::try_from(judged(&collector, 3)).unwrap();
        for (rollout, verdict, points) in [
            (&first, "regression", 10.0),
            (&again, "regression", 30.0),
            (&back, "improvement", -10.0),
        ] {
            let change = &rollout["judgement"]["changes"][0];
            assert_eq!(rollout["judgement"]["verdict"], verdict, "{rollout}");
            assert!((change["points"].as_f64().unwrap() - points).abs() < 1e-6, "{rollout}");
        }
        assert_eq!([&first["previous_digest"], &first["digest"]], ["sha256:a", "sha256:b"]);
        assert_eq!(
            [&first["rolled_back_at"], &again["rolled_back_at"]],
            [&back["time"], &"".into()]
        );
        let marks: Value =
            serde_json::from_str(&collector.get("/api/v1/rollouts").unwrap().1).unwrap();
        let digests = marks["rollouts"].as_array().unwrap().iter().map(|mark| &mark["digest"]);
        assert_eq!(Vec::from_iter(digests), ["sha256:b", "sha256:a", "sha256:b"]);
        let table = output_of(&mut collector.client(&["regressions"])).unwrap();
        for part in ["; rolled back at 20", "pay:latest@sha256:b against pay:latest@sha256:a"] {
            assert!(table.contains(part), "{table}");
        }
    }
}

/// The comparison behind a link leaves out what the judgement did, before and after or side by side.
#[test]
fn link_leads_to_the_same_figure() {
    for is_canary in [false, true] {
        let collector = Collector::start(BINARY).unwrap();
        let [old, new] = turns(["a", "b"]);
        let mut generations = vec![old, new];
        generations.extend(is_canary.then_some(Generation { start: new.start, ..old }));
        let mut block = block_of("pay", "cpu", &generations);
        // The first half minute of each generation is unlike the rest.
        for slice in &mut block.slices {
            let age = slice.start.duration_since(old.start).as_secs() % GENERATION.as_secs();
            slice.samples.truncate(if age < 30 { 2 } else { 3 });
        }
        store(&collector, &block);
        let rollout = &judged(&collector, 1)[0];
        assert_eq!(rollout["method"] == "side_by_side", is_canary);
        assert_same_figure(rollout, &collector.get(&comparison_path(rollout)).unwrap().1);
    }
}

/// What may be traffic is posted and printed as that. When more data refutes it, that is posted too.
#[test]
fn doubt_and_withdrawal_reach_the_webhook() {
    let (collector, listener) = collector_with_webhook();
    let time = Timestamp::now() - SignedDuration::from_mins(5);
    store(&collector, &rollout("pay", time, "cpu", [USUAL, [1400, 200, 200]]));
    let post = take_post(&listener);
    let doubt = "regression: handle +8.9 points (+2.40 cores), which may be traffic";
    assert!(
        post["event"] == "regression" && post["text"].as_str().unwrap().contains(doubt),
        "{post}"
    );
    assert_eq!(post["judgement"]["changes"][0]["may_be_traffic"], true);
    assert!(output_of(&mut collector.client(&["regressions"])).unwrap().contains(doubt));

    // Another node's spool brings far busier pods of the new image, whose shares are as before.
    let counts = USUAL.map(|count| 100 * count);
    let late = Generation { start: time, pods: "late", image: "pay:2", digest: "", counts };
    store(&collector, &block_of("pay", "cpu", &[late]));
    let post = take_post(&listener);
    let text =
        "till/pay rolled out pay:2: the regression is withdrawn, as more data shows cpu unchanged";
    assert!(
        post["event"] == "withdrawal" && post["text"].as_str().unwrap().starts_with(text),
        "{post}"
    );
    assert_eq!(judged(&collector, 1)[0]["judgement"]["verdict"], "unchanged");
}
