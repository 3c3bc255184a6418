//! Stacks that tables and frame pointers alone get wrong: assembly, fibers, and code that moves.

use std::process::Command;

use pilotlight_rig::workloads::{build, compile_c};
use pilotlight_rig::{conda, output_of};

use crate::recorded::{Running, library, record, record_script};

/// OpenSSL's AES-GCM measures a frame from `rax`, and its hottest code runs under that frame.
#[test]
fn tls_cipher_is_whole() {
    let arguments = ["speed", "-seconds", "1", "-bytes", "16384", "-evp", "aes-256-gcm"];
    let recorded = record("openssl", &arguments);
    recorded.assert_mostly(0.99, ";");
    recorded.assert_mostly(0.8, ";EVP_EncryptUpdate;");
}

/// An aligned frame is found by its table, with no table, and in spite of an empty one.
#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "the workload is x86-64 assembly")]
fn aligned_assembly_is_whole() {
    let recorded = record(compile_c("assembly", "assembly.c", &["-O2"]).unwrap(), &[]);
    for (leaf, path) in [
        (";helper;", ";main;by_table;helper;"),
        (";empty_table;", ";main;empty_table;"),
        (";no_table;", ";main;no_table;"),
    ] {
        recorded.with(leaf).assert_mostly(0.99, path);
    }
}

/// glibc says that `vfork` has popped its return address, and musl's instructions do.
#[test]
fn vfork_has_its_callers() {
    for (name, compiler) in [("vfork", &["gcc"][..]), ("vfork_musl", &["musl-gcc", "-static"])] {
        let recorded = record(build(name, compiler, &["vfork.c"], &["-O2"]).unwrap(), &[]);
        recorded.assert_mostly(0.95, ";");
        recorded.with(";copy_process;").assert_mostly(0.95, ";main;launch_job;");
    }
}

/// A fiber's stack ends where it was started, and is whole there.
#[test]
fn fibers_are_whole() {
    let program = build("fibers", &["g++"], &["fibers.cpp"], &["-O2", "-lboost_context"]).unwrap();
    for kind in ["ucontext", "boost"] {
        record(&program, &[kind]).assert_mostly(0.95, ";fiber_body();hot_loop();");
    }
}

/// What Go's runtime does to grow a stack is under the goroutine that needed it.
#[test]
fn stack_growth_is_the_goroutines() {
    let program = build("stack_growth", &["go", "build"], &["stack_growth.go"], &[]).unwrap();
    let recorded = record(program, &[]).with(";runtime.copystack;");
    recorded.assert_mostly(0.95, ";main.grow;runtime.morestack;runtime.newstack;");
}

/// Go before 1.18 does not mark where its stacks end.
#[test]
fn old_go_is_whole() {
    let go = conda::prefix("go-nocgo=1.17").unwrap().join("bin/go");
    let compiler = ["env", "CGO_ENABLED=0", go.to_str().unwrap(), "build"];
    let program = build("split_old_go", &compiler, &["split.go"], &[]).unwrap();
    record(program, &["1"]).assert_mostly(0.95, ";runtime.goexit.abi0;runtime.main;main.main;");
}

/// Code that has been copied to huge pages is still its file's, in a process that is found running.
#[test]
fn moved_code_keeps_its_file() {
    let program = compile_c("moved_text", "moved_text.c", &["-O2"]).unwrap();
    let running = Running::start(Command::new(program).arg("600"));
    running.record().assert_mostly(0.95, ";main;serve;hot_loop;");
}

/// Libraries that take turns at one address each keep their own samples.
#[test]
fn mapping_is_that_of_the_samples_time() {
    let paths = [library("first", false), library("other", false)];
    let program = compile_c("in_turn", "in_turn.c", &["-O2"]).unwrap();
    let recorded = record(program, &paths.each_ref().map(|path| path.to_str().unwrap()));
    recorded.with(";briefly;enter;").assert_mostly(0.95, ";enter;first;");
    recorded.with(";at_length;enter;").assert_mostly(0.95, ";enter;other;");
    recorded.assert_mostly(0.95, ";enter;");
}

/// The kernel learns late that a library which it knows has been replaced. No sample gets the old names.
#[test]
fn replaced_library_gets_no_later_sample() {
    let paths = [library("first", false), library("other", false)];
    let [first, other] = paths.each_ref().map(|path| path.to_str().unwrap());
    let program = compile_c("in_turn", "in_turn.c", &["-O2"]).unwrap();
    let recorded = record(program, &[first, other, "once"]);
    recorded.with(";for_a_second;enter;").assert_mostly(0.95, ";enter;first;");
    recorded.with(";for_another;enter;").assert_mostly(0.95, ";enter;other;");
    let misnamed = recorded.with(";for_another;").with(";first;");
    assert_eq!(misnamed.total(), 0, "{misnamed:?}");
    recorded.assert_mostly(0.8, ";enter;");
}

/// Two builds that have no build ID, and differ only far from their ends, keep their own names.
#[test]
fn builds_that_differ_in_the_middle_are_two() {
    let directory = tempfile::tempdir().unwrap();
    let [first, other] = ["first", "other"].map(|name| {
        let flags = ["-O2", "-Wl,--build-id=none", &format!("-DHOT={name}")];
        let padded = directory.path().join(name);
        let mut bytes = std::fs::read(compile_c(name, "twin.c", &flags).unwrap()).unwrap();
        bytes.resize(bytes.len() + 200_000, 0);
        std::fs::write(&padded, bytes).unwrap();
        output_of(Command::new("chmod").arg("+x").arg(&padded)).unwrap();
        padded
    });
    let recorded = record_script(&[], r#""$1" & "$2"; wait"#, &[&first, &other]);
    recorded.of_process("first").once_loaded().assert_mostly(0.95, ";main;first;");
    recorded.of_process("other").once_loaded().assert_mostly(0.95, ";main;other;");
}

/// The system call that ends a signal handler has the code that the signal interrupted above it.
#[test]
fn return_from_a_signal_has_its_callers() {
    for (name, compiler) in [("raise", &["gcc"][..]), ("raise_musl", &["musl-gcc", "-static"])] {
        let recorded = record(build(name, compiler, &["raise.c"], &["-O2"]).unwrap(), &[]);
        recorded.with("sys_rt_sigreturn;").assert_mostly(0.9, ";main;signal_self;");
    }
}
