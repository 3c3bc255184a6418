//! The tests of the sampler and the runtimes on arm64, under QEMU: `cargo xtask test-arm64`.

use pilotlight_rig::arm64;

use crate::kernels::RUN_EACH;
use crate::recorded::EMULATED;

const CHOSEN: &str = "sampler:: runtimes:: waits::recording::";

/// Parts of the names of the tests that are left out, and why.
const SKIPPED: [(&str, &str); 6] = [
    ("virtual_threads", "frames that are frozen in the heap are read only on x86-64"),
    ("freezing_thread", "the same"),
    ("spilled_registers", "its barriers and intrinsics are x86-64's"),
    ("generated_code_is_stepped", "Python's generated code is stepped over only on x86-64"),
    ("unsupported_version", "the machine has no Python 3.8"),
    ("other_interpreters", "the machine has no PHP or Ruby"),
];

/// All of them pass, or those that `PILOTLIGHT_TEST_ARM64_FILTERS` names.
#[test]
fn sampler_and_runtimes_work() {
    let tests = arm64::tests().expect("this test is run by `cargo xtask test-arm64`");
    let binary = tests.ancestors().nth(2).unwrap().join("pilotlight");
    crate::sampler::build_workloads();
    crate::waits::recording::with_frame_pointers();
    crate::runtimes::build_workloads();

    let filters = std::env::var("PILOTLIGHT_TEST_ARM64_FILTERS").ok();
    let mut chosen = filters.filter(|filters| !filters.is_empty()).unwrap_or(CHOSEN.to_owned());
    chosen.push_str(" --skip arm64::");
    for (name, reason) in SKIPPED {
        eprintln!("skipping {name}: {reason}");
        chosen.extend([" --skip ", name]);
    }
    let emulated = format!("{EMULATED}=1");
    let command = ["env", &emulated, "sh", "-c", RUN_EACH, tests.to_str().unwrap(), &chosen];
    let (code, console) = arm64::run(&[&binary], &command).unwrap();
    assert_eq!(code, 0);
    assert!(console.contains("test result: ok. 1 passed"), "no test is called {chosen}");
}
