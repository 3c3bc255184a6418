//! Levels of pods that are read at different paces.

use super::*;
use crate::batches::BINARY;

fn read(collector: &Collector, pod: &str, second: i64, goroutines: u64) {
    let name = format!("web.goroutines{{pod={pod}}}");
    push_folded(collector, &name, second, second, &format!("main {goroutines}"));
}

/// Their sum is the same over any range, in any step, and up to now.
#[test]
fn levels_at_different_paces_add_up() {
    let (collector, now) = (Collector::start(BINARY).unwrap(), ago(0, 1));
    for (pod, pace, goroutines) in [("a", 20, 100), ("b", 60, 900), ("c", 240, 5000)] {
        let times = (now - 970..now).step_by(pace);
        times.for_each(|second| read(&collector, pod, second, goroutines));
    }
    for (from, to) in
        [(now - 90, now), (now - 180, now + 60), (now - 433, now - 429), (now - 900, now - 200)]
    {
        let ask = Ask("goroutines", from, to);
        assert_eq!(ask.cli(&collector)["total"], 6000, "{ask:?}");
        let timeline = ask.http(&collector, "timeline", &[]);
        let mut levels = timeline["lines"][0]["rates"].as_array().unwrap().iter();
        assert!(levels.all(|it| it.as_f64().is_none_or(|it| it.round() == 6000.0)), "{timeline}");
    }
}

/// Readings that come out of order, and several at once, give the same level.
#[test]
fn order_of_readings_does_not_matter() {
    let (collector, start) = (Collector::start(BINARY).unwrap(), ago(2400, 60));
    std::thread::scope(|threads| {
        for sender in 0..4 {
            let collector = &collector;
            threads.spawn(move || {
                let times = (sender..60).step_by(4).map(|n| start + n * 23 % 60 * 30);
                times.for_each(|second| read(collector, "a", second, 1000));
            });
        }
    });
    let answer = Ask("goroutines", start, start + 1740).cli(&collector);
    assert_eq!(json!([answer["total"], answer["recorded_seconds"]]), json!([1000, 1740]));
}

/// A pod that is read too seldom for its level to stand is named.
#[test]
fn sparse_readings_are_noted() {
    let (collector, start) = (Collector::start(BINARY).unwrap(), ago(2400, 60));
    (start..start + 1900).step_by(600).for_each(|second| read(&collector, "seldom", second, 1000));
    (start..start + 1900).step_by(240).for_each(|second| read(&collector, "often", second, 100));
    let answer = Ask("goroutines", start, start + 1900).http(&collector, "flamegraph", &[]);
    assert!(answer["warnings"][0].as_str().unwrap().contains("cover little"), "{answer}");
}
