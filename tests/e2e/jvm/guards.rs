//! What keeps a capture from harming a container, and a container from harming the agent.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use pilotlight_rig::{Containerd, java, output_of};
use tempfile::TempDir;

use super::AP;
use super::site::{Capture, Jvm, Site, TMPFS, pod, run_hot};
use crate::batches::BINARY;

/// Where async-profiler cannot or must not be started, Flight Recorder stands in and a note says why.
/// eBPF takes `cpu`.
#[test]
fn flight_recorder_stands_in() {
    let node = Containerd::start().unwrap();
    let library = java::async_profiler().unwrap();
    let agent_path = format!("-agentpath:{}", library.display());
    let jvms = [
        run_hot(pod(&node, "noexec", 17).flag(format!("{TMPFS}:noexec")), 17, 1000, &[]),
        run_hot(pod(&node, "foreign", 17).file(&library), 17, 0, &[&agent_path]),
        run_hot(pod(&node, "locked", 21), 21, 0, &["-XX:-EnableDynamicAgentLoading"]),
        run_hot(pod(&node, "newest", 25), 25, 0, &[]),
    ];
    let site = Site::start(&node, 4);
    jvms.iter().for_each(Jvm::wait_until_ready);

    let capture = site.ask(&[], "auto", &["cpu", "alloc", "lock"], 3);
    let newest = match java::newer_async_profiler() {
        None => ("newest", "jfr", "release 2.9 is too old for JDK 25"),
        Some(_) => ("newest", AP, ""),
    };
    for (name, engine, why) in [
        ("noexec", "jfr", "mounted noexec"),
        ("foreign", "jfr", "the JVM has another copy"),
        ("locked", "jfr", "Dynamic agent loading is not enabled"),
        newest,
    ] {
        let target = capture.expect(name, "done", why);
        ["alloc", "lock"].iter().for_each(|it| capture.assert_hot(&target, engine, it));
        capture.assert_hot(&target, if engine == AP { AP } else { "ebpf" }, "cpu");
    }
    site.ask(&["foreign"], AP, &["cpu"], 1).expect("foreign", "failed", "two can crash it");
    assert_eq!(jvms.each_ref().map(Jvm::copies), [0, 1, 0, 1]);
    for jvm in &jvms {
        assert_eq!(jvm.leftovers(), "");
        jvm.assert_unharmed();
    }
}

/// A busy JVM that is throttled hard gives its real profile without async-profiler. Flight Recorder,
/// if it is asked for by name, is held against the cgroup's account too.
#[test]
fn throttled_jvm_gives_its_profile() {
    let node = Containerd::start().unwrap();
    let spec = pod(&node, "slow", 17).flag(format!("{TMPFS}:noexec"));
    let jvm = run_hot(spec, 17, 1000, &[]);
    let site = Site::start(&node, 1);
    jvm.wait_until_ready();
    let accounted = |capture: &Capture| {
        let profile = capture.get("capture/flamegraph?");
        profile["completeness"]["sampled"].as_f64().unwrap_or_else(|| panic!("{profile}"))
    };
    let capture = site.ask(&[], "jfr", &["cpu"], 8);
    capture.expect("slow", "done", "");
    assert!(accounted(&capture) > 0.0);

    jvm.0.cgroup().limit_cores(0.08).unwrap();
    let capture = site.ask(&[], "auto", &["cpu"], 15);
    let target = capture.expect("slow", "done", "mounted noexec");
    capture.assert_hot(&target, "ebpf", "cpu");
    assert!(accounted(&capture) > 0.7);
}

/// Nothing is signalled but a JVM that will answer, and eBPF stands in for `cpu`.
#[test]
fn only_a_ready_jvm_is_signalled() {
    let node = Containerd::start().unwrap();
    // SIGQUIT would end these two. The second has the JVM's library, as a JVM that is starting has.
    let script =
        "trap 'echo thread dump; exit' QUIT; echo ready; while :; do read -rt 1 _ <>/tmp/f; done";
    let script = ["-c", &format!("busybox mkfifo /tmp/f; {script}")];
    let preload =
        format!("--env=LD_PRELOAD={}/lib/server/libjvm.so", java::jdk(17).unwrap().display());
    let processes = [
        Jvm(pod(&node, "shell", 17).run("/bin/bash", &script).unwrap()),
        Jvm(pod(&node, "starting", 17).flag(preload).run("/bin/bash", &script).unwrap()),
        run_hot(pod(&node, "read-only", 17).flag("--read-only"), 17, 0, &[]),
        run_hot(pod(&node, "disabled", 17), 17, 0, &["-XX:+DisableAttachMechanism"]),
        run_hot(pod(&node, "other-user", 17).flag(TMPFS), 17, 1000, &[]),
        // This one handles no signal, and listens from the start.
        run_hot(pod(&node, "reduced", 17), 17, 0, &["-Xrs"]),
    ];
    let mut agent = Command::new("setpriv");
    agent.args(["--bounding-set=-setuid,-setgid", BINARY]);
    let site = Site::start_with(agent, &node, processes.len());
    processes.iter().for_each(Jvm::wait_until_ready);

    let capture = site.ask(&[], AP, &["alloc"], 2);
    for (name, why) in [
        ("shell", "runs no HotSpot JVM"),
        ("starting", "it was not signalled"),
        ("read-only", "cannot write to /tmp"),
        ("disabled", "remove -XX:+DisableAttachMechanism"),
        ("other-user", "without CAP_SETUID"),
    ] {
        capture.expect(name, "failed", why);
    }
    capture.assert_hot(&capture.expect("reduced", "done", ""), AP, "alloc");
    let capture = site.ask(&["read-only"], "auto", &["cpu"], 1);
    let target = capture.expect("read-only", "done", "cannot write to /tmp");
    assert_eq!(target["results"][0]["engine"], "ebpf");
    processes.iter().for_each(Jvm::assert_unharmed);
}

/// Links and FIFOs in the container's `/tmp` lead nowhere and block nothing, and a recording that
/// the container spoils or inflates fails only its own target.
#[test]
fn containers_files_are_not_trusted() {
    let node = Containerd::start().unwrap();
    let jvm = run_hot(pod(&node, "orders", 17), 17, 0, &[]);
    let site = Site::start(&node, 1);
    jvm.wait_until_ready();
    let outside = TempDir::new().unwrap();
    let (socket, ours) = (jvm.proc("root/tmp/.java_pid1"), jvm.proc("root/tmp/.pilotlight-1"));
    let fails = |why| site.ask(&[], AP, &["alloc"], 1).expect("orders", "failed", why);

    output_of(Command::new("mkfifo").arg(&socket)).unwrap();
    fails("belongs to another process");
    fs::remove_file(&socket).unwrap();

    symlink(outside.path(), &ours).unwrap();
    fails("cannot write to the container's /tmp");
    fs::remove_file(&ours).unwrap();

    fs::create_dir(&ours).unwrap();
    symlink(outside.path().join("library"), format!("{ours}/libasyncProfiler.so")).unwrap();
    output_of(Command::new("mkfifo").arg(format!("{ours}/output"))).unwrap();
    let capture = site.ask(&[], AP, &["alloc"], 30);
    capture.wait_for_sampling("orders");
    assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0);

    let output = fs::File::options().write(true).open(jvm.recording().unwrap()).unwrap();
    std::io::Write::write_all(&mut &output, b"junk").unwrap();
    output.set_len(1 << 40).unwrap();
    capture.expect("orders", "failed", "not a Flight Recorder file");

    let capture = site.ask(&[], AP, &["alloc"], 1);
    capture.assert_hot(&capture.expect("orders", "done", ""), AP, "alloc");
    assert_eq!(jvm.leftovers(), "");
    jvm.assert_unharmed();
}
