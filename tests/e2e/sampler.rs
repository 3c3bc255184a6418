//! The kernel programs on real programs. These tests need no compiler once [`build_workloads`] has
//! run, so that `kernels` can run them again in a virtual machine.

use std::path::PathBuf;
use std::process::Command;

use pilotlight_rig::Workload;
use pilotlight_rig::workloads::build;

use crate::recorded::{
    BINARY, Recorded, Running, cases, frequency, is_emulated, library, record, record_script,
    spinner, with_record_arguments,
};

const SPLITS: [Workload; 7] = [
    Workload::C,
    Workload::Cpp,
    Workload::Rust,
    Workload::Musl,
    Workload::Go,
    Workload::GoPie,
    Workload::GoCgo,
];

pub fn build_workloads() {
    for workload in SPLITS.into_iter().chain([Workload::Deep]) {
        workload.build().unwrap();
    }
    _ = (cases(), musl_cases(), stripped_musl(), spinner("a"), spinner("b"));
    _ = (library("first", false), library("other", false));
}

fn musl_cases() -> PathBuf {
    build("cases_musl", &["musl-gcc", "-static"], &["cases.c"], &["-O2"]).unwrap()
}

fn stripped_musl() -> PathBuf {
    build("stripped_musl", &["musl-gcc", "-static"], &["split.c"], &["-O2", "-s"]).unwrap()
}

/// 99% of the stacks are whole, and `heavy` has 75% of them to within 5 points.
#[track_caller]
fn assert_split(workload: Workload, outer: &str, heavy: &str) {
    let recorded = record(workload.build().unwrap(), &["5"]).of_process(workload.name());
    recorded.assert_mostly(0.99, ";");
    // Go's scheduler has stacks of its own.
    recorded.assert_mostly(if is_emulated() { 0.7 } else { 0.95 }, outer);
    let share = recorded.with(heavy).total() as f64 / recorded.with(outer).total() as f64;
    let named = recorded.whole().filter(|stack| !stack.contains("[unknown]"));
    let named = 100.0 * named.total() as f64 / recorded.total() as f64;
    eprintln!("{}: {named:.1}% whole and named, heavy {:.1}%", workload.name(), share * 100.0);
    assert!(named >= 95.0 && (0.70..=0.80).contains(&share), "heavy has {share}\n{recorded:?}");
}

/// C without frame pointers is walked through libc's `qsort`, which has none either.
#[test]
fn c_is_whole_through_libc() {
    assert_split(Workload::C, ";main;outer;", ";outer;heavy;");
}

/// C++ is whole, and its names are demangled.
#[test]
fn cpp_is_whole_and_demangled() {
    assert_split(Workload::Cpp, "::outer(", "::heavy");
}

/// Rust is whole, and its names are demangled without their hashes.
#[test]
fn rust_is_whole_and_demangled() {
    assert_split(Workload::Rust, ";split::main;split::outer;", ";split::heavy;");
}

/// musl has no unwind tables and no frame pointers, so its instructions are read.
#[test]
fn static_musl_is_whole() {
    assert_split(Workload::Musl, ";main;outer;", ";outer;heavy;");
}

/// With no symbols to say where musl's functions start, the stacks are still whole.
#[test]
fn stripped_musl_is_whole() {
    record(stripped_musl(), &["1"]).assert_mostly(0.98, ";[stripped_musl+0x");
}

/// Stripped Go is named from its own table, inlined calls too, however it is linked.
#[test]
fn stripped_go_is_whole_and_named() {
    for workload in [Workload::Go, Workload::GoPie, Workload::GoCgo] {
        assert_split(workload, ";runtime.main;main.main;main.outer;", ";main.heavy;main.spin;");
    }
}

/// All 300 frames of a recursion are there.
#[test]
fn deep_recursion_is_whole() {
    let path = format!(";main;{}leaf;", "recurse;".repeat(300));
    record(Workload::Deep.build().unwrap(), &["3"]).assert_mostly(0.99, ";");
    record(Workload::Deep.build().unwrap(), &["2"]).assert_mostly(0.95, &path);
}

/// Past the limit a stack keeps its leaf end, and says that it is cut.
#[test]
fn deeper_recursion_is_marked() {
    let recorded = record(cases(), &["recurse", "1", "2000"]).with(";spin;");
    let kept = recorded.with(&format!(";cases;[truncated];{}spin;", "recurse;".repeat(511)));
    assert!(kept.total() * 10 > recorded.total() * 8, "{recorded:?}");
    assert_eq!(recorded.whole().total(), 0);
    assert!(recorded.stderr.contains("more than 512 frames"), "{recorded:?}");
}

/// A sample inside a system call has the user's frames, and the kernel's under them by name.
#[test]
fn system_call_joins_user_and_kernel() {
    let recorded = record(cases(), &["system-call", "1"]);
    recorded.assert_mostly(0.9, ";main;in_system_call;");
    recorded.with("in_system_call").assert_mostly(0.9, ";vfs_read;");
}

/// The vDSO is walked like any library.
#[test]
fn vdso_is_walked() {
    let recorded = record(cases(), &["vdso", "1"]);
    recorded.assert_mostly(0.9, ";main;in_vdso;");
    // Under libc's function is the vDSO's: of the same name, or a part of it that has none.
    let inside =
        |it: &str| it.contains("clock_gettime;") && !it.ends_with("in_vdso;clock_gettime;");
    assert!(recorded.filter(inside).whole().total() * 2 > recorded.total(), "{recorded:?}");
}

/// A sample in a PLT entry finds its caller, and is named after the function that it leads to.
#[test]
fn plt_entry_is_walked() {
    let recorded = record(cases(), &["plt", if is_emulated() { "8" } else { "3" }]);
    let in_entry =
        recorded.filter(|stack| stack.contains("labs@plt;") || stack.contains(";[cases+0x"));
    assert!(in_entry.total() > 0, "{recorded:?}");
    in_entry.assert_mostly(0.99, ";main;through_plt;labs@plt;");
}

/// A handler's stack goes on into the code that the signal interrupted, in glibc and in musl.
#[test]
fn signal_frame_is_crossed() {
    for program in [cases(), musl_cases()] {
        record(program, &["signal", "1"])
            .with(";handler;spin;")
            .assert_mostly(0.99, ";main;interrupted;");
    }
}

/// A frame whose place is given by a DWARF expression is walked.
#[test]
fn realigned_frame_is_walked() {
    record(cases(), &["realigned", "1"])
        .with(";spin;")
        .assert_mostly(0.99, ";main;realigned;spin;");
    let at_its_ends = record(cases(), &["realigning", "1"]).with(";realigned_briefly;");
    at_its_ends.assert_mostly(0.99, ";main;realigning;realigned_briefly;");
}

/// Even before its tables are ready, a stack is whole across a frame of a mebibyte.
#[test]
fn huge_frame_is_crossed_from_the_first_sample() {
    let recorded = record(cases(), &["huge-frame", "0.3"]).with(";huge_frame;spin;");
    recorded.assert_mostly(0.99, ";main;huge_frame;spin;");
}

/// A thread's stack is whole, even when the main thread has exited.
#[test]
fn thread_outlives_the_main_one() {
    for program in [cases(), musl_cases()] {
        record(program, &["thread", "2"]).assert_mostly(0.9, ";in_thread;spin;");
    }
}

/// Libraries that are loaded later are walked, and one that takes another's address gets its own names.
#[test]
fn later_library_gets_its_own_names() {
    let paths = [library("first", false), library("other", false)];
    let paths = paths.each_ref().map(|path| path.to_str().unwrap());
    let recorded = record(cases(), &["libraries", "2", paths[0], paths[1]]).with(";enter;");
    recorded.assert_mostly(0.99, ";main;in_libraries;enter;");
    recorded.assert_mostly(0.4, ";enter;first;");
    recorded.assert_mostly(0.4, ";enter;other;");
}

/// Code in one of a thousand anonymous mappings is walked by its frame pointer, and marked unknown.
#[test]
fn generated_code_is_walked_by_frame_pointers() {
    record(cases(), &["generated", "2"]).assert_mostly(0.8, ";main;in_generated_code;[unknown];");
}

/// Processes that live 50 ms are whole and named, and their CPU time is all there.
#[test]
fn short_lived_processes_are_whole() {
    let child = spinner("a");
    let arguments = ["repeat", "100", child.to_str().unwrap(), "spin", "0.05"];
    let mut recorder = Command::new(BINARY);
    let recorded = Recorded::of(
        recorder.args(["record", "--format", "folded", "--"]).arg(cases()).args(arguments),
    );
    let children = recorded.of_process("spinner_a");
    children.assert_mostly(0.9, ";");
    // Under emulation, starting and ending a program take a good part of its 50 ms.
    let running = children.once_loaded().filter(|it| !it.contains("exit"));
    let named = if is_emulated() { running } else { children };
    named.assert_mostly(0.9, ";main;spin_a;");
    let used: f64 =
        recorded.stderr.lines().find_map(|it| it.strip_prefix("used ")).unwrap().parse().unwrap();
    let sampled = recorded.total() as f64 / 99.0;
    assert!((sampled / used - 1.0).abs() < 0.1, "sampled {sampled} s of {used} s");
}

/// A program that takes over a PID, by exec or by reuse, never shows the names of the one before.
#[test]
fn reused_pid_has_no_old_names() {
    let by_exec = r#""$1" exec 0.5 "$2" spin 0.5"#;
    let by_reuse =
        r#"for program; do echo 99 >/proc/sys/kernel/ns_last_pid; "$program" spin 0.5; done"#;
    for script in [by_exec, by_reuse] {
        // The recorder shares the namespace, so the PID is reused in its own view.
        let mut unshare = Command::new("unshare");
        unshare.args(["-pf", "--mount-proc", BINARY]);
        let mut command = with_record_arguments(unshare);
        let recorded = Recorded::of(
            command.args(["--", "sh", "-ec", script, "sh"]).args([spinner("a"), spinner("b")]),
        );
        recorded.of_process("spinner_a").once_loaded().assert_mostly(0.8, ";main;spin_a;");
        recorded.of_process("spinner_b").once_loaded().assert_mostly(0.8, ";main;spin_b;");
        assert_eq!(recorded.of_process("spinner_b").with("spin_a").total(), 0);
    }
}

/// From a PID namespace, a process in a deeper one is profiled, and one outside is not.
#[test]
fn nested_pid_namespaces_are_translated() {
    let _outside = Running::start(Command::new(spinner("b")).args(["spin", "600"]));
    let mut unshare = Command::new("unshare");
    unshare.args(["-pf", "--mount-proc", BINARY]);
    let mut command = with_record_arguments(unshare);
    let recorded =
        Recorded::of(command.args(["--", "unshare", "-pf"]).arg(spinner("a")).args(["spin", "1"]));
    recorded.of_process("spinner_a").once_loaded().assert_mostly(0.9, ";main;spin_a;");
    assert_eq!(recorded.of_process("spinner_b").total(), 0);
}

/// A program that was deleted or replaced before the recorder started is named from what is mapped.
#[test]
fn deleted_binary_keeps_its_names() {
    for replace in [false, true] {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("app");
        std::fs::copy(spinner("a"), &path).unwrap();
        let running = Running::start(Command::new(&path).args(["spin", "600"]));
        std::fs::remove_file(&path).unwrap();
        if replace {
            std::fs::copy(spinner("b"), &path).unwrap();
        }
        running.record().assert_mostly(0.95, ";main;spin_a;");
    }
}

/// A program that exists only in a mount namespace is used, and not the one at its path outside.
#[test]
fn container_path_is_opened_in_the_container() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::copy(spinner("b"), directory.path().join("app")).unwrap();
    let script = r#"mount -t tmpfs none "$1"; cp "$2" "$1/app"; exec "$1/app" spin 1"#;
    let recorded = record_script(&["unshare", "-m"], script, &[directory.path(), &spinner("a")]);
    recorded.of_process("app").once_loaded().assert_mostly(0.9, ";main;spin_a;");
}

/// No sample is lost where one interval ends and the next begins.
#[test]
fn samples_add_up_across_intervals() {
    let recorded = record(cases(), &["spin", "11"]).of_process("cases");
    let seconds = recorded.total() as f64 / f64::from(frequency());
    assert!((seconds / 11.0 - 1.0).abs() < 0.05, "{seconds} s\n{recorded:?}");
}

/// The runtimes' stages are loaded only for a process that needs them, and this kernel takes each.
#[test]
fn runtime_unwinders_pass_the_verifier() {
    #[cfg(target_arch = "aarch64")]
    let object = aya::include_bytes_aligned!("../../agent-ebpf/objects/aarch64.o");
    #[cfg(not(target_arch = "aarch64"))]
    let object = aya::include_bytes_aligned!("../../agent-ebpf/objects/x86_64.o");
    let mut programs = aya::EbpfLoader::new().btf(None).load(object).unwrap();
    let runtimes = ["python", "under_python", "python_jit", "spills", "hotspot", "frozen", "v8"];
    for name in runtimes.into_iter().chain(["php", "ruby", "dotnet", "count_go", "count_traced"]) {
        let program = programs.program_mut(name).unwrap();
        <&mut aya::programs::PerfEvent>::try_from(program).unwrap().load().unwrap();
    }
}
