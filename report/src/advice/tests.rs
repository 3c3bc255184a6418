use pilotlight_profile::FrameKind::{self, Go, Jvm, Native, Python};
use pilotlight_profile::{Frame, Merging, ProfileType, Sample, StackId, Stacks};
use pilotlight_proto::v1::{CpuContention, ThrottledContainer};

use super::*;

/// A kind, a function, and a native frame's module or any other's file.
type Call = (FrameKind, &'static str, &'static str);

/// The findings in a profile of 1,000 samples, of which so many have this stack.
fn findings(calls: &[Call], samples: u64) -> Vec<Finding> {
    findings_beside(calls, samples, &[(FrameKind::Unknown, "work", "")])
}

/// The same, where the rest have the stack `others`.
fn findings_beside(calls: &[Call], samples: u64, others: &[Call]) -> Vec<Finding> {
    let mut stacks = Stacks::default();
    let counts = [(calls, samples), (others, 1000 - samples)].map(|(calls, count)| {
        let stack = calls.iter().fold(StackId::ROOT, |parent, &(kind, function, place)| {
            let (module, file) = if kind == Native { (place, "") } else { ("", place) };
            stacks.push_frame(parent, &Frame { kind, function, module, file, ..Frame::default() })
        });
        (stack, count)
    });
    let sample = |(stack, count): (StackId, u64)| Sample {
        stack,
        count,
        value: count.into(),
        labels: Default::default(),
    };
    let mut profile = Profile::new(ProfileType::named("cpu"));
    profile.merge_table(stacks, counts.into_iter().map(sample), Merging::Any);
    find(&profile)
}

fn rules(calls: &[Call], samples: u64) -> Vec<String> {
    findings(calls, samples).into_iter().map(|finding| finding.rule).collect()
}

/// A finding names the library's function and the application's, and a small share is none.
#[test]
fn finding_has_its_evidence() {
    let stack =
        [(Go, "main.route", ""), (Go, "regexp.MustCompile", ""), (Go, "regexp.compile", "")];
    let [finding] = &findings(&stack, 300)[..] else { panic!("not one finding") };
    assert_eq!(
        finding.evidence,
        "30% of its CPU time, in 300 samples, goes to compiling regular expressions, mostly under \
         regexp.MustCompile. It comes from main.route (100%)."
    );
    assert!(finding.remedy.contains("regexp.MustCompile"));
    assert_eq!(rules(&stack, 20), [""; 0]);
}

/// Neither an import nor a logger that only calls the application is the fault.
#[test]
fn look_alikes_are_no_findings() {
    let compile = (Python, "compile", "/usr/lib/python3.12/re/_compiler.py");
    let import = (Python, "_find_and_load", "<frozen importlib._bootstrap>");
    let module = (Python, "<module>", "/app/routes.py");
    assert_eq!(rules(&[module, compile], 500), ["regex_compilation"]);
    assert_eq!(rules(&[import, module, compile], 500), [""; 0]);

    let logger = (Jvm, "ch.qos.logback.access.LogbackValve.invoke", "");
    assert_eq!(rules(&[logger], 500), ["logging"]);
    assert_eq!(rules(&[logger, (Jvm, "shop.Cart.total", "")], 500), [""; 0]);

    let sign = (Native, "EVP_DigestSign", "libcrypto.so.3");
    let main = (Native, "main", "web");
    assert_eq!(
        rules(&[main, (Native, "[libssl.so.3+0x1]", "libssl.so.3"), sign], 500),
        ["tls_handshakes"]
    );
    assert_eq!(rules(&[main, sign], 500), [""; 0]);
}

/// A collector's own spinning is collection, and nothing else.
#[test]
fn stack_counts_for_one_rule() {
    let stack =
        [(Native, "WorkerThread::run()", "libjvm.so"), (Native, "sched_yield", "libc.so.6")];
    assert_eq!(rules(&stack, 500), ["garbage_collection"]);
}

/// One thread that is throttled needs a higher limit, and not fewer threads.
#[test]
fn threads_are_too_many_only_past_the_limit_in_whole_cores() {
    let is_found = |limit_cores, enough_cores| {
        let contention = CpuContention {
            throttled_seconds: Some(9.0),
            throttled_share: Some(0.9),
            pressure: None,
        };
        too_many_threads(&ThrottledContainer {
            name: "app".into(),
            contention: Some(contention),
            limit_cores: Some(limit_cores),
            enough_cores: Some(enough_cores),
        })
        .is_some()
    };
    assert_eq!([is_found(0.2, 1.1), is_found(0.5, 2.0), is_found(2.0, 2.2)], [false, true, false]);
}

/// Go's collector yields too, on a stack that has lost its goroutine.
#[test]
fn yields_beside_more_collection_are_no_spinning() {
    let yields = [(Go, "runtime.mcall", ""), (Go, "runtime.gosched_m", "")];
    assert_eq!(rules(&yields, 150), ["spinning"]);
    let found = findings_beside(&yields, 150, &[(Go, "runtime.gcBgMarkWorker", "")]);
    assert_eq!(Vec::from_iter(found.iter().map(|it| &it.rule)), ["garbage_collection"]);
}
