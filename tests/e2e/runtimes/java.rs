//! HotSpot, with nothing attached to it.

use std::process::Command;

use pilotlight_rig::java::{classes_of, jdk};
use pilotlight_rig::output_of;

use super::{Site, assert_each_start_is_named, assert_in_order, line_of, record, versions};
use crate::recorded::BINARY;

const RELEASES: [u32; 8] = [11, 17, 20, 21, 22, 23, 24, 25];

pub fn build_workloads() {
    for release in versions(&RELEASES).into_iter().chain([21]) {
        jdk(release).unwrap();
    }
    for name in ["Cases", "Digest", "Inlined", "Spills", "Split", "Virtual"] {
        classes_of(name).unwrap();
    }
}

/// The workload's own methods are named in a container.
#[test]
fn split_is_named() {
    let (site, classes) = (Site::start(), classes_of("Split").unwrap());
    for release in versions(&RELEASES) {
        let (home, arguments) =
            (jdk(release).unwrap(), ["-cp", classes.to_str().unwrap(), "Split", "600"]);
        let container = site.run(
            &format!("jdk-{release}"),
            &[&home, &classes],
            &home.join("bin/java"),
            &arguments,
        );
        site.assert_split(container, 0.95, |name| format!("Split.{name}"));
    }
}

/// A JVM that is first seen while it fills in its tables is not taken for an unsupported one.
#[test]
fn starting_jvm_is_named() {
    let classes = classes_of("Split").unwrap();
    for release in versions(&RELEASES) {
        let arguments = ["-cp", classes.to_str().unwrap(), "Split", "0.5"];
        assert_each_start_is_named(
            &jdk(release).unwrap().join("bin/java"),
            &arguments,
            ";Split.outer;",
        );
    }
}

/// Inlined methods, JNI and calls from the JVM have their place, and an unloaded class loses its name.
#[test]
fn every_kind_of_frame_is_in_order() {
    for release in versions(&RELEASES) {
        eprintln!("JDK {release}");
        let mut java = Command::new(jdk(release).unwrap().join("bin/java"));
        // HotSpot says what is inlined exactly only at a call, so `mix` must stay one.
        java.args(["-XX:CompileCommand=quiet", "-XX:CompileCommand=dontinline,Cases::mix"]);
        java.arg("-cp").arg(classes_of("Cases").unwrap()).arg("Cases");
        let recorded = record(&java, |frame| match frame.function {
            "Cases.small" if frame.inlined => "inlined Cases.small".to_owned(),
            name => name.to_owned(),
        });
        for parts in [
            &[
                ";Cases.main;Cases.compiled;",
                ";Cases.spin;Cases.batch;inlined Cases.small;Cases.mix;",
            ][..],
            &[
                ";Cases.inNativeCode;",
                ";java.util.zip.Deflater.deflate;",
                ";Java_java_util_zip_",
                ";deflate",
            ],
            &[";InstanceKlass::initialize_impl(", ";Cases$Late.<clinit>;Cases.spin;"],
            &[";Cases.main;Cases.first;", ";Cases$MadeFirst.run;"],
            &[";Cases.main;Cases.other;", ";Cases$MadeOther.run;"],
        ] {
            assert_in_order(&recorded.with(";Cases.main;"), parts);
        }
        assert_eq!(recorded.with(";Cases.other;").with("MadeFirst").total(), 0);
        assert!(recorded.whole().with("CompileBroker::").total() > 0, "{recorded:?}");
    }
}

/// A virtual thread that has blocked has all of its callers, which are frozen in the heap, each with its line.
#[test]
fn virtual_threads_have_their_frozen_callers() {
    let line = |text: &str| line_of("Virtual.java", text);
    let path = format!(
        ";Virtual.handle:{};{}Virtual.load:{};Virtual.crunch;",
        line("load(20)"),
        format!("Virtual.load:{};", line("load(depth - 1)")).repeat(20),
        line("Thread.yield()"),
    );
    for (release, flag) in [(21, "-XX:+UseG1GC"), (25, "-XX:+UseZGC"), (25, "-Xint")] {
        let mut java = Command::new(jdk(release).unwrap().join("bin/java"));
        java.args([flag, "-cp"]).arg(classes_of("Virtual").unwrap()).arg("Virtual");
        let recorded = record(&java, |frame| match frame.function {
            name @ ("Virtual.handle" | "Virtual.load") => format!("{name}:{}", frame.line),
            name => name.to_owned(),
        });
        eprintln!("JDK {release} {flag}");
        recorded.with(";Virtual.crunch;").assert_mostly(0.95, &path);
    }
}

/// While a virtual thread is being frozen, its frames are in two places. They are shown once.
#[test]
fn freezing_thread_has_no_frame_twice() {
    for release in [21, 25] {
        let mut java = Command::new(jdk(release).unwrap().join("bin/java"));
        java.arg("-cp").arg(classes_of("Virtual").unwrap()).args(["Virtual", "yield"]);
        let recorded = record(&java, |frame| frame.function.to_owned());
        let yielding = recorded.with(".Continuation.yield0;");
        yielding.assert_mostly(0.9, ";Virtual.yielding;");
        let twice = yielding.filter(|stack| stack.matches(".Continuation.yield0;").count() > 1);
        assert_eq!(twice.total(), 0, "JDK {release}\n{twice:?}");
    }
}

/// An inlined method that the running instruction may not be in says so, unless the JVM records all.
#[test]
fn approximate_inlining_is_marked() {
    for (flag, expected) in [("-XX:-DebugNonSafepoints", true), ("-XX:+DebugNonSafepoints", false)]
    {
        let mut record = Command::new(BINARY);
        record.args(["record", "--format=top", "--frequency=499", "--"]);
        record.arg(jdk(21).unwrap().join("bin/java"));
        record.args(["-XX:+UnlockDiagnosticVMOptions", flag, "-XX:-TieredCompilation", "-cp"]);
        let top = output_of(record.arg(classes_of("Inlined").unwrap()).arg("Inlined")).unwrap();
        assert!(top.contains("java.util.HashMap."), "{top}");
        assert_eq!(top.contains("whose shares are approximate"), expected, "{top}");
        // Stacks from before the JVM was read are not the fault of how it was built.
        assert!(!top.contains("no_unwind_info"), "{top}");
    }
}

/// HotSpot's hand-written routines are walked through, and have their own names.
#[test]
fn intrinsics_are_whole_and_named() {
    for release in versions(&RELEASES) {
        let mut java = Command::new(jdk(release).unwrap().join("bin/java"));
        java.arg("-cp").arg(classes_of("Digest").unwrap()).args(["Digest", "SHA-512"]);
        let recorded = record(&java, |frame| frame.function.to_owned());
        let in_stub = recorded.with(";sha512_implCompress");
        assert!(in_stub.total() * 2 > recorded.total(), "{recorded:?}");
        in_stub.assert_mostly(0.95, ";Digest.main;");
    }
}

/// What a barrier or an intrinsic has put on the stack does not hide a method's callers.
#[test]
fn spilled_registers_are_stepped_over() {
    let mut java = Command::new(jdk(25).unwrap().join("bin/java"));
    java.args(["-XX:+UseZGC", "-XX:-TieredCompilation", "-XX:CompileCommand=quiet"]);
    java.args(["-XX:CompileCommand=dontinline,Spills::*", "-cp"])
        .arg(classes_of("Spills").unwrap());
    let recorded = record(java.arg("Spills"), |frame| frame.function.to_owned());
    let in_barrier = recorded.with(";Spills.walk;ZBarrierSetRuntime::");
    in_barrier.assert_mostly(0.99, ";Spills.main;Spills.walk;");
    recorded.with(";Spills.walk;").assert_mostly(0.99, ";Spills.main;Spills.walk;");
    recorded.with(";Spills.compare;").assert_mostly(0.99, ";Spills.main;Spills.compare;");
}
