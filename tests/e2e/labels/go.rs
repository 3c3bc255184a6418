//! Go's pprof labels, from stripped programs.

use std::path::{Path, PathBuf};

use pilotlight_profile::sample_labels::{MAX_VALUES, OTHER};
use pilotlight_rig::{conda, wait_for, workloads};

use super::{Samples, Site, assert_split};

/// `go` is the compiler.
fn endpoints(go: &Path, mode: &str, with_c: bool) -> PathBuf {
    let (cgo, mode) = (format!("CGO_ENABLED={}", u8::from(with_c)), format!("-buildmode={mode}"));
    let go = go.to_str().unwrap();
    let compiler = ["env", "CC=gcc", &cgo, go, "build", "-ldflags=-s -w", &mode];
    let sources = &["endpoints.go", "endpoints_cgo.go"][..1 + usize::from(with_c)];
    workloads::build("endpoints", &compiler, sources, &[]).unwrap()
}

fn plain() -> PathBuf {
    endpoints(Path::new("go"), "exe", false)
}

/// Two endpoints that share a handler are told apart. Their spans' IDs send no stack again.
#[test]
fn endpoints_split() {
    let site = Site::start(&[]);
    let container = site.cluster.node.container("split").run(plain(), &["split"]).unwrap();
    let endpoints = ["GET /pay", "GET /cart"];
    let from = site.wait_for_value(&container, "endpoint", endpoints[1]);
    let sent = || site.agent.metric("pilotlight_agent_new_stacks_total").unwrap();
    let sent_before = sent();
    assert_split(|| site.seconds_by("endpoint", &container, &from), endpoints);
    let stacks_sent = sent() - sent_before;

    let samples = site.samples(&container, r#", span_id!="""#, &from).in_function("main.handler");
    let of_cart = site.samples(&container, r#", endpoint="GET /cart""#, &from);
    of_cart.assert_all("endpoint", endpoints[1]);
    let spans = samples.by("span_id").len();
    assert!(3.0 * stacks_sent < spans as f64, "{stacks_sent} stacks for {spans} spans");
    // Every fourth request is for the cart, so an ID that was out of date would show.
    for (_, labels, _) in &samples.0 {
        let request = u64::from_str_radix(labels.get("span_id"), 16).unwrap();
        assert_eq!(labels.get("endpoint"), endpoints[usize::from(request % 4 == 0)]);
    }
}

/// A label that has a new value in every request keeps its heaviest, and no sample is lost.
#[test]
fn unique_values_are_bounded_and_keep_their_total() {
    // Built first, so that it runs for most of the first interval.
    let program = plain();
    let site = Site::start(&["--interval", "8s"]);
    let container = site.cluster.node.container("unique").run(&program, &["unique"]).unwrap();
    let first = || Ok(Some(site.samples(&container, "", "1h")).filter(|it| !it.0.is_empty()));
    let sums = wait_for("an interval", first).unwrap().by("user");
    assert!(sums.contains_key(OTHER) && sums.contains_key(""), "{sums:?}");
    assert_eq!(sums.len(), MAX_VALUES + 2);

    let script = r#""$0" unique & sleep 4; cut -d' ' -f14,15 /proc/$!/stat >"$1"; kill $!"#;
    let ticks = tempfile::NamedTempFile::new().unwrap();
    let [program, path] = [&*program, ticks.path()].map(|path| path.to_str().unwrap());
    let samples = Samples::record(&["--", "sh", "-c", script, program, path]);
    let ticks = std::fs::read_to_string(path).unwrap();
    let used: f64 = ticks.split_whitespace().map(|it| it.parse::<f64>().unwrap() / 100.0).sum();
    let sampled = samples.labelled("process", "endpoints").seconds();
    assert!((sampled / used - 1.0).abs() < 0.1, "{sampled} s of {used} s");
}

/// Labels hold in system calls and in C, and end with their work, in both forms and each kind of build.
#[test]
fn labels_follow_the_goroutine() {
    let mut builds = vec![("1.23", "exe", false), ("", "pie", true)];
    if std::env::var_os("PILOTLIGHT_TEST_ALL_VERSIONS").is_some() {
        let versions = ["1.18", "1.19", "1.20", "1.21", "1.22", "1.23", "1.24", "1.25", "1.26"];
        builds.extend(versions.map(|version| (version, "pie", false)));
        builds.extend([("", "exe", true), ("1.23", "pie", true)]);
    }
    for (version, mode, with_c) in builds {
        eprintln!("Go {version} {mode}, with C: {with_c}");
        let go = match version {
            "" => PathBuf::from("go"),
            _ => conda::prefix(&format!("go-nocgo={version}")).unwrap().join("bin/go"),
        };
        let program = endpoints(&go, mode, with_c);
        let samples = Samples::record(&["--", program.to_str().unwrap(), "kinds", "0.4"]);
        samples.in_function("main.unlabelled").assert_all("kind", "");
        samples.in_function("os.(*File).Read").assert_all("kind", "system call");
        // arm64 has no sure way from C to the goroutine.
        if with_c && cfg!(target_arch = "x86_64") {
            samples
                .in_function("runtime.asmcgocall")
                .in_function("main._Cfunc_spin_in_c")
                .assert_all("kind", "C");
        }
        let many = samples.labelled("kind", "many");
        many.assert_all("long", &format!("{}…", "é".repeat(64)));
        many.assert_all(&"n".repeat(65), "");
        (0..12).for_each(|index| many.assert_all(&format!("label_{index}"), &index.to_string()));
    }
}
