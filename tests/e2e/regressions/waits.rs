//! The judgement of a rollout's waits.

use jiff::Timestamp;
use pilotlight_profile::Block;
use pilotlight_rig::Collector;

use super::judged;
use crate::batches::{BINARY, store};
use crate::known_waits::{Row, add_slices};

const QUERY: Row<'_> = ("app;handle;query", 20, 2000, &[("wait", "network")]);
const LOCK: Row<'_> = ("app;handle;reserve", 30, 3000, &[("wait", "lock")]);

/// One image's milliseconds of CPU time and its waits. `None` is an agent that records no waits.
type Load<'a> = (u64, Option<&'a [Row<'a>]>);

/// Three pods of each image, for two minutes each.
fn rollout(workload: &str, loads: [Load<'_>; 2]) -> Block {
    let mut block = Block::default();
    let first = Timestamp::now().as_second() - 360;
    for ((cpu_millis, waits), tag) in loads.into_iter().zip(0..) {
        let seconds = first + 120 * tag..first + 120 * (tag + 1);
        for pod in 0..3 {
            let pod = format!("{workload}-{tag}{pod}");
            let image = format!("{workload}:{tag}");
            let labels = [
                ("workload", workload),
                ("pod", &pod),
                ("node", &pod),
                ("image", &image),
                ("wait", "idle"),
            ];
            let running = ("app;handle", cpu_millis / 10, cpu_millis, &[][..]);
            add_slices(&mut block, ("cpu", &labels[..4]), seconds.clone(), &[running]);
            let Some(waits) = waits else { continue };
            let idle = ("app;poll", 1, 10_000 + 50_000 * tag as u64, &[][..]);
            add_slices(&mut block, ("offcpu", &labels), seconds.clone(), &[idle]);
            if !waits.is_empty() {
                add_slices(&mut block, ("offcpu", &labels[..4]), seconds.clone(), waits);
            }
        }
    }
    block
}

/// Only more waiting for a lock, the network or a disk is a regression, even where there was none.
#[test]
fn waits_are_judged_beside_cpu() {
    let collector = Collector::start(BINARY).unwrap();
    let slow_query = (QUERY.0, 60, 6000, QUERY.3);
    let sleep: Row<'_> = ("app;tick", 50, 5000, &[("wait", "sleep")]);
    let crowded: Row<'_> = ("app;handle", 50, 5000, &[("wait", "runqueue")]);
    let usual: Load<'_> = (2000, Some(&[QUERY]));
    let cases: [(&str, [Load<'_>; 2], &str); 9] = [
        ("lock", [usual, (2000, Some(&[QUERY, LOCK]))], "regression reserve"),
        ("first-wait", [(2000, Some(&[])), (2000, Some(&[LOCK]))], "regression reserve"),
        ("only-wait", [usual, (2000, Some(&[slow_query]))], "regression query"),
        ("fixed", [(2000, Some(&[QUERY, LOCK])), usual], "improvement reserve"),
        ("traffic", [usual, (6000, Some(&[slow_query]))], "unchanged"),
        ("meant", [usual, (2000, Some(&[QUERY, sleep, crowded]))], "unchanged"),
        ("more-cpu", [usual, (4000, Some(&[QUERY]))], "unchanged"),
        ("less-cpu", [usual, (1000, Some(&[QUERY]))], "unchanged"),
        ("new-agent", [(2000, None), usual], "too_little_data"),
    ];
    cases.iter().for_each(|&(workload, loads, _)| store(&collector, &rollout(workload, loads)));
    let all = judged(&collector, 2 * cases.len());
    assert_eq!(all[0]["judgement"]["type"], "cpu");
    let of = |workload: &str| {
        let is_it = |it: &&serde_json::Value| {
            it["workload"] == workload && it["judgement"]["type"] == "offcpu"
        };
        &all.iter().find(is_it).unwrap()["judgement"]
    };
    let said = |workload| {
        let judgement = of(workload);
        let words = [&judgement["verdict"], &judgement["changes"][0]["function"]];
        (workload, Vec::from_iter(words.iter().filter_map(|word| word.as_str())).join(" "))
    };
    assert_eq!(cases.map(|case| said(case.0)), cases.map(|case| (case.0, case.2.to_owned())));
    let threads = of("first-wait")["changes"][0]["threads"].as_f64().unwrap();
    assert!((threads - 0.9).abs() < 0.01, "{threads}");
}
