//! Off-CPU and wall time. Like `sampler`, these tests also run in a virtual machine.

use std::path::PathBuf;
use std::process::Command;

use pilotlight_rig::wait_until;
use pilotlight_rig::workloads::compile_c;

use crate::recorded::{Recorded, Running, cases, recorder};

pub fn with_frame_pointers() -> PathBuf {
    compile_c("cases_fp", "cases.c", &["-O0", "-pthread"]).unwrap()
}

/// The whole stacks that hold `path` add up to `seconds`, within 10%.
#[track_caller]
fn assert_seconds(recorded: &Recorded, path: &str, seconds: f64) {
    let found = recorded.whole().with(path).total() as f64 / 1e9;
    assert!((found / seconds - 1.0).abs() < 0.1, "{found} s in {path}\n{recorded:?}");
}

/// A sleep of 3 s and a wait of 1 s for a lock each have their time, in the function that waited.
#[test]
fn sleep_and_lock_are_told_apart() {
    let recorded =
        Recorded::of(recorder().args(["-e", "offcpu", "--"]).arg(cases()).args(["waiting", "1"]));
    assert_seconds(&recorded, ";main;waiting;sleeps;nap;", 3.0);
    assert_seconds(&recorded.filter(|it| it.ends_with(";contends;")), ";main;waiting;", 1.0);
    assert_eq!((recorded.first_row(), recorded.with("schedule").total()), ("nap".into(), 0));
    // The recorder's own parent process waits all along, and is left out.
    assert!(recorded.of_process("pilotlight").total() < 500_000_000, "{recorded:?}");
}

/// Wall time is both, in one unit.
#[test]
fn wall_time_is_running_and_waiting() {
    let recorded =
        Recorded::of(recorder().args(["-e", "wall", "--"]).arg(cases()).args(["waiting", "1"]));
    assert_seconds(&recorded, ";main;waiting;sleeps;nap;", 3.0);
    assert_seconds(&recorded.with("nanosleep;"), ";main;waiting;sleeps;nap;", 3.0);
    // What a neighbour takes of its time comes on top.
    let spinning = recorded.whole().with(";main;waiting;spin;");
    assert_seconds(&spinning.filter(|it| !it.contains("exit")), ";spin;", 1.0);
}

/// A thread that sleeps from before the start until after the end has all of that time.
#[test]
fn thread_that_never_wakes_is_seen() {
    for program in [cases(), with_frame_pointers()] {
        let sleeper = Running(Command::new(program).args(["waiting", "600"]).spawn().unwrap());
        let pid = sleeper.0.id().to_string();
        let is_asleep =
            || Ok(std::fs::read_to_string(format!("/proc/{pid}/stat"))?.contains(") S "));
        wait_until("the process to sleep", is_asleep).unwrap();
        let recorded = Recorded::of(recorder().args(["-e", "offcpu", "-d", "3", "--pid", &pid]));
        assert_seconds(&recorded, ";main;waiting;sleeps;nap;", 3.0);
        assert_eq!(recorded.filter(|it| it.ends_with(";nap;")).total(), recorded.total());
    }
}
