//! The same work, when it arrives by two ways.

use super::*;
use crate::batches::BINARY;

const SAMPLED: Labels<'_> = &[
    ("source", "ebpf"),
    ("namespace", "shop"),
    ("workload", "checkout"),
    ("pod", "checkout-1"),
    ("container", "server"),
];

/// A push is the sampled pod's own work under any name that its senders give it, but not another pod's.
#[test]
fn pod_that_also_pushes_counts_once() {
    let (collector, now) = (Collector::start(BINARY).unwrap(), ago(60, 10));
    let cases = [
        ("checkout{}", 10),
        ("shop/server{}", 10),
        ("anything{pod=checkout-1}", 10),
        ("checkout{namespace=shop,pod=checkout-2}", 20),
        ("checkout{namespace=test}", 20),
        ("cart{}", 20),
    ];
    for ((name, seconds), start) in cases.into_iter().zip((now - 600..).step_by(60)) {
        run(&collector, SAMPLED, start, start + 10, 1000);
        push_folded(&collector, name, start, start + 10, "main;work 1000");
        let ask = Ask("cpu", start, start + 10);
        for answer in [ask.cli(&collector), ask.http(&collector, "overview", &[])] {
            assert_eq!(answer["total"], seconds * CORE as u64, "{name}");
        }
    }
}

/// Ten minutes of pushes stay when sampling begins, also once all of it is in one hour's total.
#[test]
fn source_is_chosen_by_time() {
    let collector = Collector::start(BINARY).unwrap();
    let starts = [ago(900, 60), ago(220 * HOUR, HOUR)];
    for start in starts {
        for minute in (start..start + 660).step_by(60) {
            push_folded(&collector, "checkout{}", minute, minute + 60, "main;work 6000");
        }
        run(&collector, SAMPLED, start + 600, start + 660, 100);
    }
    wait_for_tiers(&collector, 0, 66_600);
    for start in starts {
        assert_eq!(Ask("cpu", start, start + 660).cli(&collector)["total"], 606 * CORE as u64);
    }
}
