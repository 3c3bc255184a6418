//! The rigs themselves, where a fault would weaken other tests without failing them.

use std::process::Command;

use pilotlight_rig::{Containerd, Vm, Workload, output_of};

/// Dropping a node leaves no process, cgroup or file behind.
#[test]
fn dropped_node_leaves_nothing() {
    let node = Containerd::start().unwrap();
    let container = node.container("busy").run(Workload::C.build().unwrap(), &["600"]).unwrap();
    assert_eq!(container.cgroup().pids().unwrap().len(), 1);
    let (cgroup, socket) = (node.containers_cgroup().unwrap().directory(), node.socket());
    drop(node);
    assert!(!cgroup.parent().unwrap().exists());
    assert!(!socket.ancestors().nth(3).unwrap().exists());
}

/// The workloads that stand for stripped or static programs are so, and they run.
#[test]
fn workloads_are_built_as_their_names_say() {
    for (workload, symbols, libc) in [
        (Workload::Cpp, true, true),
        (Workload::Rust, true, true),
        (Workload::Musl, true, false),
        (Workload::Go, false, false),
        (Workload::GoPie, false, false),
        (Workload::GoCgo, false, true),
    ] {
        let program = workload.build().unwrap();
        let elf = output_of(Command::new("readelf").arg("-SdW").arg(&program)).unwrap();
        let found = (elf.contains(".symtab"), elf.contains("libc.so"));
        assert_eq!(found, (symbols, libc), "{workload:?}");
        output_of(Command::new(program).arg("0.01")).unwrap();
    }
}

/// The machine has two CPUs, cgroup v2 alone and a real root, and reports its command's failure.
#[test]
fn machine_runs_a_workload_and_returns_its_exit_code() {
    let workload = Workload::C.build().unwrap();
    let script = "$0 0.1 && unshare -m nproc && grep cgroup /proc/mounts | cut -d' ' -f3; exit 3";
    let vm = Vm::default().file(&workload);
    let ran = vm.run("sh", &["-c", script, workload.to_str().unwrap()]).unwrap();
    assert_eq!((ran.code, ran.output.as_str()), (3, "2\ncgroup2\n"), "{}", ran.console);
}
