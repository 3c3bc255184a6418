//! `process` and `thread`, which every sample has.

use std::process::Command;

use pilotlight_rig::java::{classes_of, jdk};
use pilotlight_rig::wait_until;

use super::{Samples, Site, assert_split};
use crate::recorded::Running;

/// Two pools whose threads have the same stacks are told apart, and a pool's threads are not.
#[test]
fn jvm_pools_split() {
    let (site, home, classes) = (Site::start(&[]), jdk(21).unwrap(), classes_of("Pools").unwrap());
    let java = home.join("bin/java");
    let command = [java.to_str().unwrap(), "-cp", classes.to_str().unwrap(), "Pools"];
    let container = site.run("pools", &[&home, &classes], &command);
    let pools = ["pool-1-thread-N", "pool-2-thread-N"];
    let from = site.wait_for_value(&container, "thread", pools[1]);
    // The main thread and the compilers are no part of the known answer.
    let of_pools = || {
        let mut sums = site.seconds_by("thread", &container, &from);
        sums.retain(|thread, _| thread.starts_with("pool-"));
        sums
    };
    assert_split(of_pools, pools);
    site.samples(&container, "", &from).assert_all("process", "java");
}

const NAPPERS: &str = "
import threading, time
def nap(name, seconds):
    open('/proc/thread-self/comm', 'w').write(name)
    while True: time.sleep(seconds)
for name, seconds in [('asleep-1', 600), ('asleep-2', 600), ('napping-1', 0.01)]:
    threading.Thread(target=nap, args=(name, seconds)).start()
time.sleep(600)";

/// Waits have their threads, whether they begin during a capture or began before it.
#[test]
fn waits_have_their_threads() {
    let python = Running(Command::new("/usr/bin/python3").args(["-c", NAPPERS]).spawn().unwrap());
    let pid = python.0.id().to_string();
    let all_are_named = || {
        let tasks = std::fs::read_dir(format!("/proc/{pid}/task"))?.flatten();
        let names = tasks.filter_map(|task| std::fs::read_to_string(task.path().join("comm")).ok());
        Ok(names.filter(|name| name.contains('-')).count() == 3)
    };
    wait_until("the threads to have names", all_are_named).unwrap();
    let samples = Samples::record(&["-e", "offcpu", "--idle", "-d", "2", "--pid", &pid]);
    samples.assert_all("process", "python3");
    let sums = samples.by("thread");
    assert_eq!(Vec::from_iter(sums.keys()), ["asleep-N", "napping-N", "python3"]);
    let is_near = |(found, wanted): (&f64, f64)| (found / wanted - 1.0).abs() < 0.1;
    assert!(sums.values().zip([4.0, 2.0, 2.0]).all(is_near), "{sums:?}");
}
