//! Faults that are planted in services with idle pools, and found with no capture.

use pilotlight_rig::java::{classes_of, jdk};
use pilotlight_rig::{Workload, conda};

use super::*;

const TIGHT_LIMIT_CORES: f64 = 0.2;
/// A fast disk's waits last some 50 µs each, and a thread's own clock takes a sixth of that for running.
const SLOW_DISK_BYTES_PER_SECOND: u64 = 100 << 20;
/// Each class with the function that waits.
const FAULTS: [(&str, &str); 4] =
    [("lock", "take_lock"), ("network", "call_backend"), ("disk", "save"), ("throttled", "crunch")];

/// The seconds in stacks that end in `function`.
fn seconds_in(stacks: &Recorded, function: &str) -> f64 {
    stacks.whole().filter(|stack| stack.ends_with(&format!("{function};"))).total() as f64 / 1e9
}

/// Each fault is its pod's first row, in its class and within 15% of the program's own figure. Two
/// threads that were stuck before the agent began show while they stay so.
fn assert_faults_are_found(service: &Service, faults: &[(&str, &str)], seconds: u32) {
    let cluster = Cluster::start();
    let _stuck = service.run(&cluster, "deadlock", "deadlock", seconds);
    let run = |&(class, _): &(&str, &str)| service.run(&cluster, class, class, seconds);
    let containers = Vec::from_iter(faults.iter().map(run));
    let _agent = cluster.agent(&[]);
    // Its tables are built by then, and the first stacks of each runtime are behind it.
    wait_until("the deadlock to show", || {
        Ok(seconds_in(&stacks(&cluster, r#"offcpu{wait="lock"}"#, &[]), "take_lock") > 0.0)
    })
    .unwrap();
    catch_up(&cluster, "deadlock");
    containers.last().unwrap().cgroup().limit_cores(TIGHT_LIMIT_CORES).unwrap();
    let writer = &containers[faults.iter().position(|&(class, _)| class == "disk").unwrap()];
    writer.cgroup().limit_writes(service.gate.path(), SLOW_DISK_BYTES_PER_SECOND).unwrap();
    let from = jiff::Timestamp::now().as_second();
    service.begin();
    let truths = Vec::from_iter(containers.iter().map(waited));
    catch_up(&cluster, "deadlock");

    for (&(class, function), truth) in faults.iter().zip(truths) {
        let all = stacks(
            &cluster,
            &format!(r#"offcpu{{pod="{class}"}}"#),
            &["--from", &from.to_string()],
        );
        assert!(all.first_row().ends_with(function), "{class}: {all:?}");
        assert_near(class, seconds_in(&all, function), truth, 0.15);
        let of_class = stacks(&cluster, &format!(r#"offcpu{{pod="{class}",wait="{class}"}}"#), &[]);
        assert!(seconds_in(&of_class, function) > 0.6 * truth, "{class}: {of_class:?}");
    }
    let range = [from, from + i64::from(seconds)].map(|second| second.to_string());
    let flags = ["--from", &range[0], "--to", &range[1]];
    let stuck = stacks(&cluster, r#"offcpu{pod="deadlock",wait="lock"}"#, &flags);
    assert_near("deadlock", seconds_in(&stuck, "take_lock"), 2.0 * f64::from(seconds), 0.15);
}

#[test]
fn c() {
    assert_faults_are_found(&Service::in_c(), &FAULTS, 12);
}

#[test]
fn python() {
    assert_faults_are_found(
        &Service::new(&[&"/usr/bin/python3", &sources().join("stall.py")], &[]),
        &FAULTS,
        12,
    );
}

#[test]
fn java() {
    let (home, classes) = (jdk(21).unwrap(), classes_of("Stall").unwrap());
    let service =
        Service::new(&[&home.join("bin/java"), &"-cp", &classes, &"Stall"], &[&home, &classes]);
    // A JVM waits in many places, which share its samples.
    assert_faults_are_found(&service, &FAULTS, 36);
}

#[test]
fn node() {
    let home = conda::prefix("nodejs=20").unwrap();
    let service = Service::new(&[&home.join("bin/node"), &sources().join("stall.js")], &[&home]);
    assert_faults_are_found(&service, &[FAULTS[0], FAULTS[2], FAULTS[3]], 12);
}

/// Two pods on one CPU each name the other.
#[test]
fn busy_neighbour_is_named() {
    let (cluster, mut service) = (Cluster::start(), Service::in_c());
    service.command.splice(..0, ["/usr/bin/taskset".into(), "1".into()]);
    let _agent = cluster.agent(&[]);
    let pods = ["victim", "hog"].map(|pod| service.run(&cluster, pod, "runqueue", 4));
    catch_up(&cluster, "hog");
    service.begin();
    let truths = pods.each_ref().map(waited);
    catch_up(&cluster, "hog");
    let held =
        stacks(&cluster, r#"offcpu{pod="victim",wait="runqueue",neighbour="shop/hog"}"#, &[]);
    assert_near("held by the neighbour", seconds_in(&held, "crunch"), truths[0], 0.15);
}

/// A Go pod's throttled time is its cgroup's, a query of `cpu` says so with the functions that used
/// up the quota, and one of `offcpu` says where goroutines' waits are.
#[test]
fn throttling_is_the_cgroups_own() {
    let (cluster, service) = (Cluster::start(), Service::in_c());
    let _agent = cluster.agent(&[]);
    let _clock = service.run(&cluster, "clock", "none", 0);
    let spec = cluster.node.container("go").in_pod("shop", "go", "main").flag("--cpus=0.2");
    let go = spec.run(Workload::Go.build().unwrap(), &["600"]).unwrap();
    wait_until("6 s of throttling", || Ok(go.cgroup().throttled_time()?.as_secs() >= 6)).unwrap();
    go.cgroup().freeze(true).unwrap();
    catch_up(&cluster, "clock");

    let json = cluster.print(&["query", r#"cpu{pod="go"}"#, "--throttling", "--format=json"]);
    let answer: serde_json::Value = serde_json::from_str(&json).unwrap();
    let truth = go.cgroup().throttled_time().unwrap().as_secs_f64();
    assert_near("throttled", answer["total"]["throttled_seconds"].as_f64().unwrap(), truth, 0.1);
    assert!(answer["containers"][0]["enough_cores"].as_f64().unwrap() >= 0.9, "{answer}");
    assert!(answer["functions"][0]["name"].as_str().unwrap().starts_with("main."), "{answer}");
    let said = |selector: &str| {
        let output = cluster.collector.client(&["query", selector]).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    assert!(said(r#"cpu{pod="go"}"#).contains("was throttled"));
    // Its time in the freezer is `other`.
    let waits = said(r#"offcpu{pod="go",wait!~"idle|other"}"#);
    assert!(waits.contains("waits: throttled") && waits.contains("goroutine"), "{waits}");
}
