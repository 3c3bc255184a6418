//! Captures of real JVMs in containers.

mod guards;
pub(crate) mod site;
mod strings;

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use pilotlight_profile::read::jfr::{self, Measure};
use pilotlight_rig::{Containerd, java, output_of, wait_until};
use tempfile::TempDir;

use self::site::{SECRET, Site, TMPFS, pod, run_hot};

const AP: &str = "async-profiler";

/// A JVM that is not root, under seccomp and with a read-only root, gives each engine's events, one
/// recording at a time. It loads one copy, keeps no file, and its arguments stay on the node.
#[test]
fn each_engine_finds_the_hot_methods() {
    let node = Containerd::start().unwrap();
    let spec = pod(&node, "orders", 17).flag("--read-only").flag("--seccomp").flag(TMPFS);
    let jvm = run_hot(spec, 17, 1000, &[]);
    let site = Site::start(&node, 1);
    jvm.wait_until_ready();

    // Only releases after 2.9 have a second timer.
    let with_wall =
        if java::newer_async_profiler().is_some() { &["wall", "cpu"][..] } else { &["wall"] };
    for (asked, engine, events) in [
        ("auto", AP, &["cpu", "alloc", "lock", "itimer"][..]),
        (AP, AP, with_wall),
        ("jfr", "jfr", &["cpu", "alloc", "lock"]),
    ] {
        let capture = site.ask(&[], asked, events, 3);
        capture.wait_for_sampling("orders");
        site.ask(&[], "auto", &["alloc"], 1).expect("orders", "failed", "already being recorded");
        let target = capture.expect("orders", "done", "");
        events.iter().for_each(|event| capture.assert_hot(&target, engine, event));
        assert_eq!((jvm.copies(), jvm.leftovers().as_str(), jvm.is_recording()), (1, "", false));

        let directory = TempDir::new().unwrap();
        let get = ["capture", "get", &capture.id, "--originals", "--name", "{pod}"];
        output_of(site.collector.client(&get).current_dir(&directory)).unwrap();
        let original = directory.path().join("orders.jfr");
        assert!(!String::from_utf8_lossy(&fs::read(&original).unwrap()).contains(SECRET));
        let mut print = Command::new(java::jdk(17).unwrap().join("bin/jfr"));
        assert!(output_of(print.arg("print").arg(original)).unwrap().contains("Hot.burn("));
    }
    site.ask(&[], "jfr", &["wall"], 1).expect("orders", "failed", "it has no wall event");
    jvm.assert_unharmed();
}

/// With the agent killed, both engines stop by themselves and leave no file.
#[test]
fn recordings_stop_without_the_agent() {
    let node = Containerd::start().unwrap();
    let jvms = [AP, "jfr"].map(|name| run_hot(pod(&node, name, 21).flag(TMPFS), 21, 1000, &[]));
    let mut site = Site::start(&node, 2);
    jvms.iter().for_each(site::Jvm::wait_until_ready);
    for engine in ["jfr", AP] {
        site.ask(&[engine], engine, &["cpu"], 4).wait_for_sampling(engine);
    }
    site.agent.kill().unwrap();
    let killed = Instant::now();
    assert!(jvms.iter().all(site::Jvm::is_recording));
    for jvm in &jvms {
        wait_until("the recording to stop", || Ok(!jvm.is_recording())).unwrap();
        wait_until("its files to go", || Ok(jvm.leftovers().is_empty())).unwrap();
        jvm.assert_unharmed();
    }
    assert!(killed.elapsed() < Duration::from_secs(20));
}

/// A JVM that is told to end, or is killed, in mid-capture gives what it had, with either engine.
#[test]
fn ending_jvm_gives_a_partial_profile() {
    let node = Containerd::start().unwrap();
    let cases = [("a", AP, "TERM"), ("b", "jfr", "TERM"), ("c", AP, "KILL"), ("d", "jfr", "KILL")];
    let jvms = cases.map(|(name, ..)| run_hot(pod(&node, name, 17), 17, 0, &[]));
    let site = Site::start(&node, 4);
    jvms.iter().for_each(site::Jvm::wait_until_ready);
    let captures = cases.map(|(name, engine, _)| site.ask(&[name], engine, &["alloc"], 40));
    cases.iter().zip(&captures).for_each(|((name, ..), capture)| capture.wait_for_sampling(name));
    for (((name, engine, signal), jvm), capture) in cases.iter().zip(&jvms).zip(&captures) {
        wait_until("samples to be written", || {
            let block = jfr::read(&fs::read(jvm.recording().unwrap())?, Measure::Alloc, None);
            Ok(block.is_ok_and(|it| it.slices[0].completeness.samples > 50))
        })
        .unwrap();
        output_of(Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, signal, &jvm.pid()]))
            .unwrap();
        capture.assert_hot(&capture.expect(name, "partial", ""), engine, "alloc");
    }
}
