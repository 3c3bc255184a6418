//! The tests of the sampler and the runtimes on arm64, under QEMU: `cargo xtask test-arm64`.

use pilotlight_rig::arm64;

use crate::kernels::RUN_EACH;
use crate::recorded::EMULATED;

/// The runtimes' other tests record a program of a few seconds, which is over before an emulated agent
/// has read its files.
const CHOSEN: &str =
    "sampler:: waits::recording:: ::split_is_named php::waits_are_one_stack perf_map_names";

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
    // The rig has no .NET for arm64.
    chosen.push_str(" --skip arm64:: --skip dotnet::");
    let emulated = format!("{EMULATED}=1");
    let command = ["env", &emulated, "sh", "-c", RUN_EACH, tests.to_str().unwrap(), &chosen];
    let (code, console) = arm64::run(&[&binary], &command).unwrap();
    assert_eq!(code, 0);
    assert!(console.contains("test result: ok. 1 passed"), "no test is called {chosen}");
}
