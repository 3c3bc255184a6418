//! Flight Recorder files from real JVMs, and the rate that a file is read at.

use std::fs;
use std::process::Command;

use pilotlight_rig::{Collector, java, output_of};
use serde_json::Value;

use super::pushes::post;
use super::{BINARY, convert, piped};

/// It has 61 CPU samples, and does not say how often they were taken.
const NO_PERIOD: &[u8] = include_bytes!("../../../profile/fixtures/async-profiler-4.jfr.gz");
/// `Keep` under async-profiler 4.3, with `alloc,live,nativemem=512k,nofree,wall`.
const NATIVE_MEMORY: &[u8] =
    include_bytes!("../../../profile/fixtures/async-profiler-4-memory.jfr.gz");
const KEPT_BYTES: f64 = (64 << 20) as f64;

/// Runs `Keep` with an option that records it to `out.jfr`.
fn record(jdk: u32, option: &str) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    let mut command = Command::new(java::jdk(jdk).unwrap().join("bin/java"));
    command.args(["-Xmx256m", option, "-cp"]).arg(java::classes_of("Keep").unwrap()).arg("Keep");
    output_of(command.current_dir(&directory)).unwrap();
    fs::read(directory.path().join("out.jfr")).unwrap()
}

/// The value of the stacks that pass through a method.
fn value_under(file: &[u8], sample_type: &str, method: &str) -> f64 {
    let json = convert(&["--format=json", "--sample-type", sample_type], file);
    let profile: Value = serde_json::from_slice(&json).unwrap();
    let stacks = profile["stacks"].as_array().unwrap().iter();
    let under = stacks.filter(|stack| stack["frames"].as_array().unwrap().contains(&method.into()));
    under.map(|stack| stack["value"].as_f64().unwrap()).sum()
}

#[track_caller]
fn assert_about(found: f64, expected: f64) {
    assert!((0.65..1.35).contains(&(found / expected)), "{found} is not about {expected}");
}

/// JDK 25's CPU-time samples give the time, and its execution samples do not add to it.
#[test]
fn cpu_time_samples_are_read() {
    let events = "+jdk.CPUTimeSample#enabled=true,+jdk.CPUTimeSample#throttle=20ms,\
                  +jdk.CPUTimeSample#stackTrace=true,\
                  +jdk.ExecutionSample#enabled=true,+jdk.ExecutionSample#period=10ms";
    let file =
        record(25, &format!("-XX:StartFlightRecording:settings=none,{events},filename=out.jfr"));
    assert_about(value_under(&file, "cpu", "Keep.burn"), 2e9);
}

/// Live objects stand for the heap that is kept, and a wall period of 0 is 50 ms.
#[test]
fn async_profilers_defaults_and_live_objects_are_read() {
    let library = java::async_profiler().unwrap();
    // The default interval, which the fixture has, gives only 128 samples of what is kept.
    let options = "start,event=wall,alloc=128k,live,file=out.jfr";
    let fresh = record(17, &format!("-agentpath:{}={options}", library.display()));
    for file in [&fresh, NATIVE_MEMORY] {
        assert_about(value_under(file, "inuse_space", "Keep.keep"), KEPT_BYTES);
        assert!(value_under(file, "inuse_space", "Keep.drop") < KEPT_BYTES / 20.0);
        assert_about(value_under(file, "wall", "Keep.doze"), 2e9);
    }
}

/// Sampled calls of `malloc` stand for all the bytes that were asked for.
#[test]
fn native_allocations_are_read() {
    assert_about(value_under(NATIVE_MEMORY, "malloc_space", "Keep.keepDirect"), KEPT_BYTES);
}

/// The sender's rate weighs a recording that states none, and no other.
#[test]
fn senders_rate_stands_in_for_a_missing_period() {
    let collector = Collector::start(BINARY).unwrap();
    let pushed = |name: &str, file: &[u8], sample_type: &str| {
        let path = format!("/ingest?name={name}&format=jfr&sampleRate=5&from=20s&until=10s");
        assert_eq!(post(&collector, &path, "application/octet-stream", file.into()).0, 200);
        collector.total(&format!("{sample_type}{{workload={name:?}}}")).unwrap()
    };
    assert_eq!(pushed("bare", NO_PERIOD, "cpu"), 61 * 200_000_000);
    let own = convert(&["--format=json", "--sample-type=wall"], NATIVE_MEMORY);
    let own: Value = serde_json::from_slice(&own).unwrap();
    assert_eq!(own["total"], pushed("stated", NATIVE_MEMORY, "wall"));
}

/// `--frequency` does the same, and a note says when it is not used.
#[test]
fn frequency_gives_way_to_a_files_own_rate() {
    let converted = |file: &[u8]| {
        let flags = ["convert", "--format=json", "--sample-type=cpu", "--frequency=20"];
        let output = piped(Command::new(BINARY).args(flags), file);
        let profile: Value = serde_json::from_slice(&output.stdout).unwrap();
        let notes = String::from_utf8(output.stderr).unwrap();
        (profile["total"].as_u64().unwrap(), notes.contains("--frequency is not used"))
    };
    assert_eq!(converted(NO_PERIOD), (61 * 50_000_000, false));
    assert_eq!(converted(b"main 2\n"), (100_000_000, false));
    let bcc = b"Sampling at 100 Hertz of all threads\n\n  main\n  -  app (1)\n    2\n";
    assert_eq!(converted(bcc), (20_000_000, true));
}
