//! `resident`, against the cgroup's own figure and the sizes that a program asks for.

use std::fs;

use pilotlight_rig::wait_until;
use pilotlight_rig::workloads::compile_c;

use super::*;
use crate::recorded::BINARY;

/// What the kernel charges the container for, in MiB.
fn charged(container: &Container<'_>) -> f64 {
    let cgroup = container.cgroup();
    let v1 = Path::new("/sys/fs/cgroup/memory").join(cgroup.name()).join("memory.usage_in_bytes");
    let text = fs::read_to_string(v1)
        .or_else(|_| fs::read_to_string(cgroup.directory().join("memory.current")));
    text.unwrap().trim().parse::<f64>().unwrap() / MIB
}

/// Through growth, frees, a fork and huge pages, the total is the cgroup's and each function has its own.
#[test]
fn profile_follows_the_cgroup() {
    let cluster = Cluster::start();
    let container =
        run_program(&cluster, 512, &compile_c("phases", "phases.c", &["-O1"]).unwrap(), &[]);
    let wait_for_line =
        |line: &str| wait_until(line, || Ok(container.output()?.contains(line))).unwrap();
    wait_for_line("phase 0");
    let _agent = cluster.agent(&[]);
    level(&cluster, "resident").assert_near("[before the agent]", 32.0, 0.05);
    let pid = container.cgroup().pids().unwrap()[0].to_string();
    let expected: [&[(&str, f64)]; 5] = [
        &[(";grow", 96.0)],
        &[(";grow", 48.0)],
        &[(";grow", 48.0)],
        &[(";huge", 64.0)],
        &[("[shared memory]", 16.0), (";grow", 48.0), ("[before the agent]", 32.0)],
    ];
    for (phase, expected) in (1..).zip(expected) {
        output_of(Command::new("kill").args(["-USR1", &pid])).unwrap();
        wait_for_line(&format!("phase {phase}"));
        let held = level(&cluster, "resident");
        held.assert_near("", charged(&container), 0.02);
        expected.iter().for_each(|&(text, mebibytes)| held.assert_near(text, mebibytes, 0.25));
        if phase == 5 {
            assert!(held.mebibytes(";others") < 4.0, "{}", held.0);
        }
    }
    let by_limit = cluster.print(&["query", "resident", "--by", "memory_limit"]);
    assert!(by_limit.contains("536870912"), "{by_limit}");
}

/// A mapping that is made and freed all the time has none of what is later kept at its addresses.
#[test]
fn recording_gives_freed_pages_to_nobody() {
    let program = compile_c("hold_c", "hold.c", &["-O1"]).unwrap();
    let mut record = Command::new(BINARY);
    record
        .args(["record", "-e", "resident", "-d", "6s", "--format=folded", "--"])
        .arg(program)
        .arg("64");
    let held = MemoryProfile(output_of(&mut record).unwrap());
    held.assert_near(";remember", 64.0, 0.1);
    assert!(held.mebibytes(";churn") < 6.0, "{}", held.0);
}
