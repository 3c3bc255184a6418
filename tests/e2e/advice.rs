//! Each rule of advice, on real programs that have one fault each and on their twins without any.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use pilotlight_rig::java::{classes_of, jdk};
use pilotlight_rig::workloads::{build, sources};
use pilotlight_rig::{conda, wait_until};
use serde_json::Value;

use crate::cluster::Cluster;

/// The program's argument for doing all the same things well.
const NO_FAULT: &str = "none";
const THREADS: &str = "too_many_threads";

/// Runs a container for each fault, which is the rule's name, until it has used `cpu_time` after its
/// start. Each must get that rule and no other, from the function `faulty`, which own code has first.
fn assert_each_is_found(command: &[&Path], mounts: &[&Path], faults: &[&str], cpu_time: Duration) {
    let cluster = Cluster::start();
    let mut agent = cluster.agent(&["--frequency", "997", "--no-waits"]);
    for &fault in faults.iter().chain([&NO_FAULT]) {
        let spec = cluster.node.container(fault).with_host_libraries();
        let mut spec = mounts.iter().fold(spec.mount(&sources()), |spec, path| spec.mount(path));
        if fault == THREADS {
            spec = spec.flag("--cpus=0.3");
        }
        let words =
            Vec::from_iter(command.iter().map(|word| word.to_str().unwrap()).chain([fault]));
        let container = spec.run("env", &words).unwrap();
        let has_used = |time| {
            assert!(!container.cgroup().is_empty()?, "{fault}: {}", container.output()?);
            Ok(container.cpu_time()? >= time)
        };
        wait_until("a program to start", || {
            Ok(has_used(Duration::ZERO)? && container.output()?.contains("ready"))
        })
        .unwrap();
        let start = container.cpu_time().unwrap();
        wait_until("a program to run", || has_used(start + cpu_time)).unwrap();
        // Its counters are read at the end of an interval.
        if fault == THREADS {
            let is_stored = || Ok(cluster.print(&["advice", "--format=json"]).contains(THREADS));
            wait_until("throttling to be stored", is_stored).unwrap();
        }
        container.remove().unwrap();
    }
    assert!(agent.terminate().unwrap().success());

    eprintln!("{}", cluster.print(&["advice"]));
    let advice: Value = serde_json::from_str(&cluster.print(&["advice", "--format=json"])).unwrap();
    let findings = advice["findings"].as_array().unwrap();
    let pair = |finding: &Value| {
        [&finding["labels"]["container"], &finding["rule"]]
            .map(|it| it.as_str().unwrap().to_owned())
    };
    let expected = faults.iter().map(|&fault| [fault, fault].map(String::from));
    assert_eq!(BTreeSet::from_iter(findings.iter().map(pair)), BTreeSet::from_iter(expected));
    assert_eq!(advice["workloads"], faults.len() + 1);

    let of_code = |finding: &&Value| {
        ![THREADS, "garbage_collection"].contains(&finding["rule"].as_str().unwrap())
    };
    for finding in findings.iter().filter(of_code) {
        // Go yields on the scheduler's stack, and Node shakes hands in its event loop.
        if ["runtime.gosched_m", "state_machine"].contains(&finding["function"].as_str().unwrap()) {
            continue;
        }
        assert!(finding["callers"][0].as_str().unwrap().contains("faulty"), "{finding}");
        assert!(finding["monthly_cost"].as_f64().unwrap() > 0.0, "{finding}");
        let selector = finding["selector"].as_str().unwrap();
        let total = |more: &[&str]| {
            let printed = cluster.print(&[&["query", selector, "--format=json"], more].concat());
            serde_json::from_str::<Value>(&printed).unwrap()["total"].take()
        };
        assert_eq!(total(&["--own"]), total(&[]), "{selector}");
        let top = cluster.print(&["query", selector, "--own", "--limit=3"]);
        let mut rows = top.lines().skip_while(|line| !line.ends_with("FUNCTION")).skip(1);
        assert!(rows.find(|row| !row.ends_with(']')).unwrap().contains("faulty"), "{top}");
    }
}

const ALL: [&str; 6] = [
    "garbage_collection",
    "regex_compilation",
    "logging",
    "exceptions",
    "tls_handshakes",
    "spinning",
];
const BRIEF: Duration = Duration::from_millis(600);
/// A JIT compiler takes much of the first second.
const LONGER: Duration = Duration::from_secs(2);

#[test]
fn go() {
    let program =
        build("waste", &["env", "CGO_ENABLED=0", "go", "build"], &["waste.go"], &[]).unwrap();
    assert_each_is_found(&[&program], &[program.parent().unwrap()], &ALL, BRIEF);
}

#[test]
fn cpp() {
    let program = build("waste", &["g++", "-O1", "-pthread"], &["waste.cpp"], &[]).unwrap();
    let faults = ["regex_compilation", "exceptions", "spinning", THREADS];
    assert_each_is_found(&[&program], &[program.parent().unwrap()], &faults, BRIEF);
}

#[test]
fn python() {
    let home = conda::prefix("python=3.12").unwrap();
    let command = [&*home.join("bin/python3"), &sources().join("waste.py")];
    assert_each_is_found(&command, &[&home], &ALL[..5], BRIEF);
}

#[test]
fn java() {
    let (home, classes) = (jdk(21).unwrap(), classes_of("Waste").unwrap());
    let java = home.join("bin/java");
    let command = [&*java, Path::new("-Xmx64m"), Path::new("-cp"), &classes, Path::new("Waste")];
    assert_each_is_found(&command, &[&home, &classes], &[&ALL[..4], &ALL[5..]].concat(), LONGER);
}

#[test]
fn node() {
    let home = conda::prefix("nodejs=24").unwrap();
    let command = [&*home.join("bin/node"), &sources().join("waste.js")];
    assert_each_is_found(&command, &[&home], &ALL[..5], 2 * BRIEF);
}
