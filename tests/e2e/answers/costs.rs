//! What cores and bytes cost in a month.

use pilotlight_profile::{ProfileType, SampleLabels};

use super::*;
use crate::batches::BINARY;

const GIB: u128 = 1 << 30;

/// For a minute, `web` has 2 cores and 4 GiB, and as much again in cache that can be reclaimed.
/// `batch` has one core for half of that time.
fn store_shop(collector: &Collector, end: i64) {
    let web = [("namespace", "shop"), ("workload", "web"), ("label_team", "blue")];
    run(collector, &web, end - 60, end, 2000);
    run(collector, &[("namespace", "shop"), ("workload", "batch")], end - 30, end, 1000);
    let mut memory = steady(&web, end - 60, end, &[("heap", 1), ("[page cache]", 1)]);
    for slice in &mut memory.slices {
        slice.series.profile_type = ProfileType::named("resident");
        for (sample, kind) in slice.samples.iter_mut().zip(["anonymous", "reclaimable"]) {
            sample.value = 4 * GIB;
            sample.labels = SampleLabels::conventional([("memory", kind)]);
        }
    }
    store(collector, &memory);
}

fn cost(collector: &Collector, end: i64, more: &[&str]) -> String {
    let range = [end - 60, end].map(|second| second.to_string());
    let mut command = collector.client(&["cost", "--from", &range[0], "--to", &range[1]]);
    output_of(command.args(more)).unwrap()
}

/// A month has 730 hours. Rows add up to the whole, by workload or by a pod's label.
#[test]
fn costs_are_use_times_price() {
    let flags = ["--core-hour-price", "0.1", "--gib-hour-price", "0.01", "--currency", "€"];
    let (collector, end) = (Collector::start_with(BINARY, &flags).unwrap(), ago(60, 60));
    store_shop(&collector, end);
    let ask = Ask("cpu", end - 60, end);
    for by in ["", "label_team"] {
        let costs = ask.http(&collector, "costs", &[("by", by)]);
        assert_near(&costs["rows"][0]["cpu_monthly_cost"], 2.0 * 73.0, by);
        assert_near(&costs["rows"][0]["memory_monthly_cost"], 4.0 * 7.3, by);
        assert_near(&costs["rows"][1]["monthly_cost"], 0.5 * 73.0, by);
        assert_eq!(costs["rows"][1]["bytes"], Value::Null, "{by}");
        assert_near(&costs["total"]["monthly_cost"], 2.5 * 73.0 + 4.0 * 7.3, by);
    }
    let of_thread = Ask(r#"cpu{thread="none"}"#, end - 60, end).http(&collector, "costs", &[]);
    assert_eq!(of_thread["rows"], json!([]), "{of_thread}");
    assert_near(&ask.cli(&collector)["monthly_cost"], 2.5 * 73.0, "query");
    assert_near(&ask.http(&collector, "overview", &[])["monthly_cost"], 2.5 * 73.0, "overview");

    let table = cost(&collector, end, &["--by", "label_team", "--limit", "1"]);
    let rows = Vec::from_iter(table.lines().map(|line| Vec::from_iter(line.split_whitespace())));
    assert_eq!(rows[4], ["€175", "€146", "€29.20", "2.000", "4.00GiB", "blue"], "{table}");
    assert_eq!(rows[5], ["€36.50", "€36.50", "-", "0.500", "-", "(rest)"], "{table}");
    assert!(table.contains("in the 60.00s that were recorded"), "{table}");
    assert!(table.contains("at €0.1 a core-hour and €0.01 a GiB-hour"), "{table}");
}

/// A default price says that it is one, and is never passed off as another currency's.
#[test]
fn default_price_is_marked() {
    let (collector, end) = (Collector::start(BINARY).unwrap(), ago(60, 60));
    store_shop(&collector, end);
    let table = cost(&collector, end, &[]);
    assert!(table.contains("An estimate") && table.contains("default price of $0.032"), "{table}");
    for flags in [&["--currency", "€"], &["--core-hour-price", "0,05"]] {
        let error = Collector::start_with(BINARY, flags).unwrap_err();
        assert!(format!("{error:#}").contains("--core-hour-price"), "{error:#}");
    }
}
