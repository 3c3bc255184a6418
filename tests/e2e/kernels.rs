//! Linux 6.1 and 6.12 with cgroup v2 alone, under QEMU: the sampler's tests, and what changes a whole machine.

use std::time::Duration;

use pilotlight_rig::kernel::Linux;
use pilotlight_rig::{Vm, VmOutput};

use crate::recorded::{BINARY, EMULATED, Recorded, spinner};

fn run_script(vm: Vm, script: &str) -> VmOutput {
    let program = spinner("a");
    let arguments = ["-ec", script, BINARY, program.to_str().unwrap()];
    let ran = vm.file(BINARY).file(&program).run("sh", &arguments).unwrap();
    assert_eq!(ran.code, 0, "{}\n{}", ran.output, ran.console);
    ran
}

/// One test for each thing that is asked of the kernel. The others differ only in their tables.
const KERNEL_TESTS: &str = "c_is_whole_through_libc deeper_recursion system_call_joins vdso signal_frame \
    thread_outlives later_library nested_pid_namespaces runtime_unwinders \
    sleep_and_lock thread_that_never_wakes";

/// Runs each test that the binary `$0` lists for the arguments in `$1`, in a process of its own.
pub const RUN_EACH: &str = r#"for name in $("$0" --list $1 | sed -n 's/: test$//p'); do
    "$0" --exact "$name" --nocapture || failed="$failed $name"; done
    [ -z "$failed" ] || { echo "failed:$failed"; exit 1; }"#;

/// Those tests pass on Debian 12's kernel.
#[test]
fn sampler_works_on_linux_6_1() {
    assert_sampler_works(Linux::V6_1);
}

/// They pass on Debian 13's too.
#[test]
fn sampler_works_on_linux_6_12() {
    assert_sampler_works(Linux::V6_12);
}

/// With `PILOTLIGHT_TEST_ALL_VERSIONS`, this runs all of `sampler` and `waits::recording`.
fn assert_sampler_works(linux: Linux) {
    crate::sampler::build_workloads();
    crate::waits::recording::with_frame_pointers();
    let tests = std::env::current_exe().unwrap();
    let vm = Vm::default().built_workloads().unwrap().file(BINARY).file(&tests);
    let vm = vm.kernel(linux).timeout(Duration::from_secs(870));
    let every = std::env::var_os("PILOTLIGHT_TEST_ALL_VERSIONS").is_some();
    let chosen = if every { "sampler:: waits::recording::" } else { KERNEL_TESTS };
    let arguments =
        [&format!("{EMULATED}=1"), "sh", "-c", RUN_EACH, tests.to_str().unwrap(), chosen];
    let ran = vm.run("env", &arguments).unwrap();
    assert_eq!(ran.code, 0, "{}\n{}", ran.output, ran.console);
    eprintln!("{}", ran.output);
    assert!(ran.output.contains("sampler::c_is_whole_through_libc ... "), "{}", ran.output);
}

/// A CPU that is offline at the start is sampled once it is online, and again after it returns.
#[test]
fn hotplugged_cpu_is_sampled() {
    let script = r#"
        cp "$1" /tmp/late; cp "$1" /tmp/returned; cpu=/sys/devices/system/cpu/cpu1/online
        "$0" record --format folded -- sh -ec "
            echo 1 >$cpu; sleep 11; taskset 2 /tmp/late spin 1
            echo 0 >$cpu; echo 1 >$cpu; sleep 11; taskset 2 /tmp/returned spin 1" 2>/dev/null"#;
    let recorded =
        Recorded::parse(&run_script(Vm::default().kernel_argument("maxcpus=1"), script).output);
    recorded.of_process("late").assert_mostly(0.8, ";main;spin_a;");
    recorded.of_process("returned").assert_mostly(0.8, ";main;spin_a;");
}

/// The programs for page faults and OOM kills load there too, and follow memory.
#[test]
fn resident_memory_is_followed_on_linux_6_1() {
    assert_resident_memory_is_followed(Linux::V6_1);
}

/// So they do on Debian 13's kernel.
#[test]
fn resident_memory_is_followed_on_linux_6_12() {
    assert_resident_memory_is_followed(Linux::V6_12);
}

fn assert_resident_memory_is_followed(linux: Linux) {
    let program = pilotlight_rig::workloads::compile_c("hold_c", "hold.c", &["-O1"]).unwrap();
    let script = format!(
        r#""$0" record -e resident -d 25s --format folded -- {} 32 2>/tmp/log
        echo "warnings $(grep -c 'without its stacks' /tmp/log || true)""#,
        program.display()
    );
    let output = run_script(Vm::default().kernel(linux).file(&program), &script).output;
    let recorded = Recorded::parse(&output);
    assert!(recorded.with(";remember").total() > 24 << 20, "{output}");
    assert_eq!(recorded.of_process("warnings").total(), 0);
}

/// A kernel that hides its addresses gives user stacks, a generic kernel frame and one warning.
#[test]
fn hardened_kernel_keeps_user_stacks() {
    let script = r#"
        echo 2 >/proc/sys/kernel/kptr_restrict
        "$0" record --format folded -- "$1" system-call 1 2>/tmp/log
        echo "warnings $(grep -c 'kallsyms hides' /tmp/log)""#;
    let recorded = Recorded::parse(&run_script(Vm::default(), script).output);
    recorded.with(";in_system_call;").assert_mostly(0.8, ";[kernel];");
    assert_eq!(recorded.of_process("warnings").total(), 1);
}
