//! HotSpot, with nothing attached to it.

use std::process::Command;

use pilotlight_rig::java::{classes_of, jdk};

use super::{Site, assert_each_start_is_named, assert_in_order, record, versions};

const RELEASES: [u32; 8] = [11, 17, 20, 21, 22, 23, 24, 25];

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
        site.assert_split(container, |name| format!("Split.{name}"));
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
