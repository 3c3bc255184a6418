//! Captures of what has already happened.

use std::fs;
use std::time::{Duration, Instant};

use super::*;

/// The one file of a capture whose name has `part`.
fn file(cluster: &Cluster, id: &str, part: &str, flags: &[&str]) -> String {
    let out = tempfile::tempdir().unwrap();
    let directory = out.path().to_str().unwrap();
    cluster.print(&[&["capture", "get", id, "--out-dir", directory], flags].concat());
    let mut files = fs::read_dir(directory).unwrap().flatten();
    let file = files.find(|file| file.file_name().to_string_lossy().contains(part)).unwrap();
    fs::read_to_string(file.path()).unwrap()
}

/// A service is busy all the time, and in `spike` for the last 300 ms of every 4 s. A capture that
/// is asked for afterwards has that to within a tick or two, and its patch has little else that is new.
#[test]
fn spike_is_found_afterwards() {
    let (cluster, service) = (Cluster::start(), Service::in_c());
    let _agent = cluster.agent(&["--interval", "3s"]);
    let container = service.run(&cluster, "web", "spike", 4);
    service.begin();
    wait_until("two spikes", || Ok(container.cpu_time()? > Duration::from_secs(9))).unwrap();
    let out = tempfile::tempdir().unwrap();
    let flags = ["capture", "--pod=web", "--last=7s", "--out-dir", out.path().to_str().unwrap()];
    cluster.print(&flags);
    let id = cluster.finished_capture();

    let cpu = Recorded::parse(&file(&cluster, &id, "_cpu", &["--format=folded"]));
    assert_near("ticks", cpu.total() as f64, 7.0 * 99.0, 0.1);
    let tenth = |at: u32| {
        let range = [at, at + 3].map(|tenths| format!("{}ms", 100 * tenths));
        let flags = ["--format=folded", "--from", &range[0], "--to", &range[1]];
        (Recorded::parse(&file(&cluster, &id, "_cpu", &flags)).with(";spike;").total(), range)
    };
    let (ticks, range) = (0..44).map(tenth).max().unwrap();
    assert!(ticks >= 22, "{ticks}");
    let flags = ["--format=folded", "--only-new", "--from", &range[0], "--to", &range[1]];
    let new = Recorded::parse(&file(&cluster, &id, "_cpu", &flags));
    eprintln!("{new:?}");
    assert!(new.total() > 0 && 10 * new.with(";spike;").total() >= 8 * new.total());
}

/// A rule fires on waits for a lock, and its capture's timeline begins before they did.
#[test]
fn rule_on_waits_looks_back() {
    let (cluster, service) = (Cluster::start(), Service::in_c());
    let rules = tempfile::NamedTempFile::new().unwrap();
    let rule = "{name: held, when: lock waits > 1, for: 0s, capture: offcpu, duration: 2s}";
    fs::write(&rules, format!("rules: [{rule}]")).unwrap();
    let _agent = cluster.agent(&["--rules", rules.path().to_str().unwrap()]);
    let _container = service.run(&cluster, "web", "lock", 600);
    catch_up(&cluster, "web");
    let began = Instant::now();
    service.begin();
    let id = cluster.finished_capture();
    let elapsed_micros = began.elapsed().as_micros() as f64;

    let waits = Recorded::parse(&file(&cluster, &id, "_offcpu", &["--format=folded"]));
    assert_eq!(waits.first_row(), "take_lock", "{waits:?}");
    let trace = file(&cluster, &id, "trace", &["--format=trace"]);
    let trace: serde_json::Value = serde_json::from_str(&trace).unwrap();
    let starts = trace["traceEvents"].as_array().unwrap().iter().filter_map(|it| it["ts"].as_f64());
    let (first, last) = starts.fold((f64::MAX, 0.0), |(a, b), at| (at.min(a), at.max(b)));
    assert!(last - first > elapsed_micros - 2e6, "{first} to {last}");
}
