//! Puts every program through the verifier of Linux 5.10, under QEMU. No distribution that the tests
//! can boot has 5.15, and 5.10 is the nearest that is no more lenient.

use aya::EbpfLoader;
use aya_obj::Object;
use aya_obj::generated::bpf_func_id::{self as id};
use aya_obj::generated::bpf_insn;
use pilotlight_rig::Vm;
use pilotlight_rig::kernel::Linux;

use super::portability::{ARCHITECTURES, path};
use super::retyped::{Retyped, SharedMaps};
use super::syscalls::{Plain, ProgramKind};
use crate::sys::btf;

/// The most instructions that the verifier follows in one program.
const VERIFIER_LIMIT: u32 = 1_000_000;
/// Set for the test in the virtual machine.
const IN_MACHINE: &str = "PILOTLIGHT_TEST_EMULATED";

/// Tracing programs got these after 5.10.
const NEWER_HELPERS: [id; 4] = [
    id::BPF_FUNC_get_current_task_btf,
    id::BPF_FUNC_get_current_ancestor_cgroup_id,
    id::BPF_FUNC_get_attach_cookie,
    id::BPF_FUNC_task_pt_regs,
];
/// It gives a number of which the verifier knows nothing, so no path is left out.
const STUB: id = id::BPF_FUNC_get_current_task;
/// Where a perf event's context has the instruction pointer and the address, on arm64 and on x86-64.
const CONTEXT_OFFSETS: [(i16, i16); 2] = [(256, 128), (280, 176)];

/// It takes each program of both architectures, with half of its limit to spare.
#[test]
fn programs_pass_on_linux_5_10() {
    if std::env::var_os(IN_MACHINE).is_some() {
        let results = ARCHITECTURES.map(verify_all);
        return assert_eq!(results.concat(), [""; 0], "these are refused, or take over half");
    }
    let tests = std::env::current_exe().unwrap();
    let vm = Vm::default().kernel(Linux::V5_10).file(&tests);
    let vm = ARCHITECTURES.into_iter().map(path).fold(vm, Vm::file);
    let variable = format!("{IN_MACHINE}=1");
    let command = [&variable, tests.to_str().unwrap(), "--nocapture", "pass_on_linux_5_10"];
    let ran = vm.run("env", &command).unwrap();
    eprintln!("{}", ran.output);
    assert!(ran.code == 0 && ran.output.contains("1 passed"), "{}", ran.console);
}

/// Prints what each program takes, and returns those that fail.
fn verify_all(architecture: &str) -> Vec<String> {
    let bytes = std::fs::read(path(architecture)).unwrap();
    // The verifier skips the code that a constant rules out, so these are real values.
    let layout = Plain(btf::running_kernel().unwrap());
    let maps = EbpfLoader::new()
        .btf(None)
        .override_global("KERNEL_LAYOUT", &layout, true)
        .override_global("PID_NAMESPACE", &0xf000_0001_u32, true)
        .override_global("PAGE_SHIFT", &12_u32, true)
        .override_global("RING_BYTES", &(1_u32 << 20), true)
        .override_global("AYA_LOG_LEVEL", &u8::MAX, true)
        .load(&bytes)
        .unwrap();
    let mut object = Object::parse(&bytes).unwrap();
    let mut names = Vec::from_iter(object.programs.keys().cloned());
    names.sort();
    for function in object.functions.values_mut() {
        function.instructions.iter_mut().for_each(|it| adapt(it, architecture));
    }
    let shared = SharedMaps::of(&maps).unwrap();

    let (for_tasks, _) = btf::function_and_tracepoint("bpf_iter_task", "").unwrap();
    let fails = |name: &String| {
        let kind = match name.as_str() {
            "sleepers" => ProgramKind::Iterator(for_tasks),
            "exited" | "victim" => ProgramKind::RawTracepoint,
            "resumed" | "probe" | "count_allocation" => ProgramKind::Kprobe,
            _ => ProgramKind::PerfEvent,
        };
        // A table of stages takes only programs of one type, so each has its own.
        let programs = Retyped::of(object.clone(), &shared, &[]).unwrap();
        let followed = programs.verified_instructions(name, kind);
        match &followed {
            Ok(count) => eprintln!("{architecture:8} {name:17} {count:7}"),
            Err(error) => eprintln!("{architecture:8} {name:17} {error}"),
        }
        !followed.is_ok_and(|count| count < VERIFIER_LIMIT / 2)
    };
    names.into_iter().filter(fails).map(|name| format!("{architecture} {name}")).collect()
}

/// Makes an instruction one that x86-64's Linux 5.10 has.
fn adapt(instruction: &mut bpf_insn, architecture: &str) {
    const CALL: u8 = 0x85;
    const LOAD_WORD: u8 = 0x79;
    if instruction.code == CALL && NEWER_HELPERS.iter().any(|&id| id as i32 == instruction.imm) {
        instruction.imm = STUB as i32;
    }
    // This moves some loads from maps too, and the verifier knows as little of one word there as of another.
    if instruction.code == LOAD_WORD
        && architecture == "aarch64"
        && let Some(&(_, moved)) = CONTEXT_OFFSETS.iter().find(|it| it.0 == instruction.off)
    {
        instruction.off = moved;
    }
}
