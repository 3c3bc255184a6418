//! Nodes that restrict the agent: it works there, or gives the true cause.

use std::process::Command;

use pilotlight_rig::workloads::compile_c;
use pilotlight_rig::{Containerd, Vm, Workload, wait_until};

use crate::cluster::Cluster;
use crate::recorded::{BINARY, spinner};

/// The exit code of `doctor`, run by `wrapper`, and its lines that say `FAIL`.
fn doctor(wrapper: &mut Command, node: &Containerd) -> (Option<i32>, String) {
    let doctor = wrapper.args([BINARY, "doctor", "--containerd-socket"]).arg(node.socket());
    let output = doctor.output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    (output.status.code(), text.lines().filter(|line| line.starts_with("FAIL")).collect())
}

/// Beside an agent that has used up the perf buffers' allowance, `IPC_LOCK` is named, and it helps.
#[test]
fn used_up_perf_allowance_asks_for_ipc_lock() {
    let node = Containerd::start().unwrap();
    let holder = compile_c("hold_perf_pages", "hold_perf_pages.c", &["-O2"]).unwrap();
    let with_capabilities = |more: &str| {
        let all = format!("+bpf,+perfmon,+sys_ptrace,+dac_override{more}");
        // Each user has an allowance, and this one's is no other test's.
        let mut command = Command::new("setpriv");
        command.args(["--reuid=54321", "--inh-caps", &all, "--ambient-caps", &all]);
        doctor(command.arg(&holder).args(["prlimit", "--memlock=65536"]), &node)
    };
    let (code, failure) = with_capabilities("");
    assert!(failure.contains("only 64 KiB (add CAP_IPC_LOCK") && code == Some(1), "{failure}");
    assert_eq!(with_capabilities(",+ipc_lock"), (Some(0), String::new()));
}

/// If other containers' processes are hidden, `doctor` fails and the agent is not ready.
#[test]
fn hidden_processes_fail_the_checks() {
    let cluster = Cluster::start();
    let without_ptrace = |program: &[&str]| {
        let mut command = Command::new("setpriv");
        command.args(["--bounding-set", "-sys_ptrace"]).args(program);
        command
    };
    let agent = cluster.agent_with(without_ptrace(&[BINARY]), &[]);
    let arguments = ["--reuid=1000", "sleep", "600"];
    cluster.node.container("other-user").run("/usr/bin/setpriv", &arguments).unwrap();
    let says_why = |error: anyhow::Error| error.to_string().contains("without CAP_SYS_PTRACE");
    wait_until("not ready", || Ok(agent.get("/readyz").is_err_and(says_why))).unwrap();
    let (code, failure) = doctor(&mut without_ptrace(&[]), &cluster.node);
    assert!(failure.contains("stacks cannot be read") && code == Some(1), "{failure}");
    assert_eq!(doctor(&mut Command::new("env"), &cluster.node), (Some(0), String::new()));
}

/// Where a pod's containers all run in its sandbox's cgroup, as under gVisor, the time is the pod's.
#[test]
fn sandboxed_pod_is_profiled_as_a_whole() {
    let cluster = Cluster::start();
    let spec = |id: &str| cluster.node.container(id).cgroup("pod/sandbox");
    spec("sandbox").sandbox_of("shop", "web-0").run("sleep", &["600"]).unwrap();
    spec("a")
        .in_pod("shop", "web-0", "server")
        .run(Workload::C.build().unwrap(), &["600"])
        .unwrap();
    spec("b").in_pod("shop", "web-0", "sidecar").run("sleep", &["600"]).unwrap();
    let _agent = cluster.agent(&[]);
    let total = |selector: &str| cluster.collector.total(selector).unwrap();
    wait_until("samples", || Ok(total(r#"cpu{pod="web-0"}"#) > 0)).unwrap();
    assert_eq!(total(r#"cpu{container!=""}"#) + total(r#"cpu{image!=""}"#), 0);
}

/// On Debian's kernel with cgroup v2: a file that exhausts its reader does not take a group that dies
/// as one with it, and `perf_event_paranoid` and lockdown are each named when they are the cause.
#[test]
fn restrictions_of_a_whole_machine_are_survived_or_named() {
    let directory = tempfile::tempdir().unwrap();
    let bomb = directory.path().join("bomb");
    let pack = r#"head -c 200M /dev/zero | xz -0 >"$1.xz"; strip -o "$1" "$0"
        objcopy --add-section .gnu_debugdata="$1.xz" "$1""#;
    pilotlight_rig::output_of(Command::new("sh").args(["-ec", pack]).arg(spinner("a")).arg(&bomb))
        .unwrap();
    let script = r#"
        echo +memory >/sys/fs/cgroup/cgroup.subtree_control; group=/sys/fs/cgroup/agent; mkdir $group
        echo 150M >$group/memory.max; echo 1 >$group/memory.oom.group
        sh -c 'echo 0 >$0/cgroup.procs; exec "$@"' $group "$0" record --format folded -- "$1" spin 0.5
        grep oom_kill $group/memory.events
        echo 3 >/proc/sys/kernel/perf_event_paranoid
        /usr/bin/setpriv --bounding-set -sys_admin "$0" doctor
        mount -t securityfs none /sys/kernel/security; echo confidentiality >/sys/kernel/security/lockdown
        "$0" doctor"#;
    let vm = Vm::default().file(BINARY).file(&bomb).file("/usr/bin/setpriv");
    let ran = vm.run("sh", &["-c", script, BINARY, bomb.to_str().unwrap()]).unwrap();
    for expected in [
        ";[bomb+0x",
        "oom_kill 0",
        "perf_event_paranoid=3, at which its kernel asks for CAP_SYS_ADMIN (set agent.sysAdmin",
        "locked down for confidentiality",
    ] {
        assert!(ran.output.contains(expected), "no {expected}:\n{}\n{}", ran.output, ran.console);
    }
}
