//! Ranges that cut what is stored, and time that was not recorded.

use std::os::unix::fs::symlink;

use pilotlight_report::write_pprof;

use super::*;
use crate::batches::BINARY;

/// Three nodes whose intervals begin at different seconds each use a steady core.
#[test]
fn steady_load_reads_the_same_in_any_range_and_tier() {
    let collector = Collector::start(BINARY).unwrap();
    let [old, middle, live] = [ago(220 * HOUR, HOUR), ago(4 * HOUR, HOUR), ago(600, 60)];
    for (node, phase) in [("a", 0), ("b", 3), ("c", 8)] {
        for (from, to) in [(old - HOUR, old + 2 * HOUR), (middle, middle + 600), (live, live + 300)]
        {
            run(&collector, &[("workload", "web"), ("node", node)], from + phase, to + phase, 1000);
        }
    }
    wait_for_tiers(&collector, 3 * 60_000, 3 * 3 * 360_000);
    let minutes = [(25, 35), (29, 31), (5, 25)].map(|(a, b)| (old + 60 * a, old + 60 * b));
    let seconds = [(middle + 125, middle + 145), (live + 101, live + 105), (live + 64, live + 131)];
    for (from, to) in minutes.into_iter().chain(seconds) {
        for (selector, cores) in [("cpu", 3.0), (r#"cpu{node="b"}"#, 1.0)] {
            let ask = Ask(selector, from, to);
            for answer in
                [ask.http(&collector, "flamegraph", &[]), ask.cli(&collector), ask.html(&collector)]
            {
                let (first, last) = stated(&answer);
                assert_near(&answer["rate"], cores * CORE, ask);
                assert_near(&answer["total"], cores * CORE * (last - first), ask);
                assert!(first <= from as f64 + 5.0 && last >= to as f64 - 5.0, "{ask:?}: {answer}");
            }
            let timeline = ask.http(&collector, "timeline", &[]);
            for rate in
                timeline["lines"][0]["rates"].as_array().unwrap().iter().filter_map(Value::as_f64)
            {
                assert!((rate / CORE / cores - 1.0).abs() < 0.02, "{ask:?}: {timeline}");
            }
            let (status, graph) = ask.grafana(&collector, "SelectMergeStacktraces");
            assert!(status == 200 && graph["flamegraph"].is_object(), "{ask:?}: {graph}");
        }
    }
}

/// A rate is over the time in which the workload's node was recorded, whether it ran or not.
#[test]
fn rates_are_over_the_recorded_time() {
    let (collector, now) = (Collector::start(BINARY).unwrap(), ago(60, 10));
    run(&collector, &[("workload", "old"), ("node", "a")], now - 1800, now, 500);
    run(&collector, &[("workload", "job"), ("node", "a")], now - 500, now - 410, 1000);
    run(&collector, &[("workload", "web"), ("node", "b")], now - 180, now, 100);
    let web = Ask(r#"cpu{workload="web"}"#, now - 900, now);
    let top = output_of(&mut web.command(&collector)).unwrap();
    assert!(top.contains("(0.100 cores over 180.00s recorded)"), "{top}");
    let rates = &web.http(&collector, "timeline", &[("step", "10s")])["lines"][0]["rates"];
    assert_eq!((&rates[71], &rates[72]), (&Value::Null, &json!(0.1 * CORE)));

    let overview = Ask("cpu", now - 900, now).http(&collector, "overview", &[]);
    let row = |line: &Value| {
        json!([line["labels"]["workload"], line["rate"], line["rate_before"], line["change"]])
    };
    let expected =
        json!([["old", 5e8, 5e8, 0.0], ["job", 1e8, 0.0, null], ["web", 1e8, null, null]]);
    assert_eq!(Value::from_iter(overview["lines"].as_array().unwrap().iter().map(row)), expected);
    assert!(overview["warnings"][0].as_str().unwrap().contains("recorded on b"), "{overview}");
}

/// An agent has run for 17 minutes, and there is data from the day before.
#[test]
fn no_change_is_given_against_time_that_was_not_recorded() {
    let (collector, now) = (Collector::start(BINARY).unwrap(), ago(60, 10));
    let web = [("workload", "web"), ("node", "a")];
    run(&collector, &web, now - 24 * HOUR, now - 24 * HOUR + 60, 100);
    run(&collector, &web, now - 1020, now, 100);
    let ask = Ask("cpu", now - 900, now);
    let overview = ask.http(&collector, "overview", &[]);
    let said =
        json!([overview["change"], overview["lines"][0]["change"], overview["before_is_whole"]]);
    assert_eq!(said, json!([null, null, false]));

    let (from, to) = ((now - 1800).to_string(), (now - 900).to_string());
    let base = [("base_from", &*from), ("base_to", &to), ("compare", "absolute")];
    let answer = ask.http(&collector, "functions", &base);
    assert_near(&answer["base"]["rate"], 0.1 * CORE, &answer);
    assert_near(&answer["base"]["scale"], 900.0 / 120.0, &answer);
}

/// Imports a file of 240 s of CPU time that spans the time from `from` to `to`.
pub(super) fn import(collector: &Collector, from: i64, to: i64) {
    let mut file = block(&[], &[("main;imported", 24_000)]);
    (file.slices[0].start, file.slices[0].end) = (at(from), at(to));
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("cpu.pprof");
    write_pprof(&file, 0, fs::File::create(&path).unwrap()).unwrap();
    let mut import =
        collector.client(&["import", "--label", "workload=web", "--at", &to.to_string()]);
    output_of(import.arg(path)).unwrap();
}

/// It is one core for four minutes, from whichever of them it is asked for. With no length it has no rate.
#[test]
fn import_lies_over_its_own_time() {
    let (collector, now) = (Collector::start(BINARY).unwrap(), ago(60, 10));
    import(&collector, now - 240, now);
    for from in [now - 900, now - 30] {
        let timeline = Ask("cpu", from, now).http(&collector, "timeline", &[("step", "10s")]);
        let points =
            timeline["lines"][0]["points"].as_array().unwrap().iter().filter(|it| **it != 0);
        assert_eq!(Vec::from_iter(points), [&json!(10_000_000_000u64); 24]);
        assert_near(&timeline["lines"][0]["rate"], CORE, &timeline);
    }
    import(&collector, now - HOUR, now - HOUR);
    let untimed = Ask("cpu", now - HOUR - 60, now - HOUR + 60).http(&collector, "flamegraph", &[]);
    assert_eq!(json!([untimed["total"], untimed["rate"]]), json!([240_000_000_000u64, null]));
    assert_eq!(
        Ask("cpu", now - 2 * HOUR, now).http(&collector, "flamegraph", &[])["rate"],
        Value::Null
    );
}

/// A long push is found from its first minutes, and a pprof file lies within the range that it is of.
#[test]
fn long_interval_is_found_and_exported_in_its_place() {
    let (collector, now) = (Collector::start(BINARY).unwrap(), ago(60, 10));
    push_folded(&collector, "slow{}", now - 1200, now, "main 120000");
    assert_near(&Ask("cpu", now - 1200, now - 900).cli(&collector)["rate"], CORE, "the push");

    run(&collector, &[("workload", "host"), ("node", "a")], now - 1200, now, 1);
    run(&collector, &[("workload", "job"), ("node", "a")], now - 900, now - 780, 1000);
    let job = Ask(r#"cpu{workload="job"}"#, now - 1200, now);
    let file = job.response(&collector, "profile", &[("format", "pprof")]).bytes().unwrap();
    let slice = pilotlight_profile::read::pprof(&file).unwrap().slices.remove(0);
    assert_eq!((slice.start, slice.end), (at(now - 1200), at(now)));
}

/// Idle time, time that was not recorded and a wrong selector are not taken for each other.
#[test]
fn empty_answer_has_its_true_cause() {
    let (collector, now) = (Collector::start(BINARY).unwrap(), ago(60, 10));
    run(&collector, &[("workload", "host"), ("node", "a")], now - 600, now, 1);
    for start in [now - 600, now - 10] {
        run(&collector, &[("workload", "web"), ("node", "a")], start, start + 10, 1);
    }
    for (selector, from, cause) in [
        (r#"cpu{workload="web"}"#, now - 300, "idle"),
        (r#"cpu{workload="web"}"#, now - 1800, "other_time"),
        (r#"cpu{workload="wbe"}"#, now - 300, "no_labels"),
        ("wall", now - 300, "no_type"),
        ("wall", now - 1800, "no_data"),
    ] {
        let answer = Ask(selector, from, from + 60).http(&collector, "flamegraph", &[]);
        assert_eq!(answer["empty"]["cause"], cause, "{selector}");
    }
}

/// What is out of reach for now fails every answer. What is lost is left out, where that can be seen.
#[test]
fn unreadable_data_is_never_left_out_in_silence() {
    let (collector, start) = (Collector::start(BINARY).unwrap(), ago(220 * HOUR, HOUR));
    let objects = || {
        let files = fs::read_dir(collector.data_dir().join("objects/blocks")).unwrap();
        Vec::from_iter(files.map(|file| file.unwrap().path()))
    };
    run(&collector, &[("workload", "a")], start, start + 10, 1000);
    wait_for_tiers(&collector, 0, 1000);
    let of_a = objects();
    run(&collector, &[("workload", "b")], start, start + 30, 1000);
    wait_for_tiers(&collector, 0, 4000);
    let ask = Ask("cpu", start, start + HOUR);

    // A link to itself can be neither read nor found missing.
    for path in &of_a {
        _ = fs::remove_file(path);
        symlink(path, path).unwrap();
    }
    assert_eq!(ask.grafana(&collector, "SelectMergeStacktraces").0, 503);
    assert_eq!(ask.response(&collector, "flamegraph", &[]).status(), 503);
    assert_eq!(ask.command(&collector).output().unwrap().status.code(), Some(1));

    of_a.iter().for_each(|path| _ = fs::remove_file(path));
    let (status, error) = ask.grafana(&collector, "SelectMergeStacktraces");
    assert!(status == 500 && error["message"].as_str().unwrap().contains("partial"), "{error}");
    let printed = ask.cli(&collector);
    assert_eq!(json!([printed["total"], printed["partial"]]), json!([30_000_000_000u64, true]));
    let report = ask.html(&collector);
    assert!(
        report["title"].as_str().unwrap().contains("damaged") && report["warnings"][0].is_string()
    );
}
