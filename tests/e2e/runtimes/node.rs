//! Node, with no flags for profiling.

use std::process::Command;

use pilotlight_rig::conda;
use pilotlight_rig::workloads::sources;

use super::{Site, assert_in_order, record, versions};

const PACKAGES: [&str; 5] = ["nodejs=20", "nodejs=22", "nodejs=24", "nodejs=25", "nodejs=26"];

/// The workload's own functions are named in a container.
#[test]
fn split_is_named() {
    let (site, script) = (Site::start(), sources().join("split.js"));
    for package in versions(&PACKAGES) {
        let (id, prefix) = (package.replace('=', "-"), conda::prefix(package).unwrap());
        let container =
            site.run(&id, &[&prefix], &prefix.join("bin/node"), &[script.to_str().unwrap(), "600"]);
        site.assert_split(container, str::to_owned);
    }
}

/// Inlined functions, V8's own code and callbacks have their place and script, and a collected
/// function loses its name.
#[test]
fn every_kind_of_frame_is_in_order() {
    for package in versions(&PACKAGES) {
        eprintln!("{package}");
        let mut node = Command::new(conda::prefix(package).unwrap().join("bin/node"));
        node.arg("--expose-gc").arg(sources().join("cases.js"));
        let recorded = record(&node, |frame| match frame.function {
            "small" if frame.inlined && frame.file.ends_with("/cases.js") => {
                "inlined small".to_owned()
            }
            name => name.to_owned(),
        });
        for parts in [
            &[";(anonymous in cases.js);compiled;", ";spin;batch;inlined small;mix;"][..],
            &[";inNativeCode;", "JsonPars"],
            &[";forEach;calledBack;", ";spin;"],
            &[";handlers.名前;", ";spin;"],
            &[";first;replaced;", ";madeFirst;spin;"],
            &[";other;replaced;", ";madeOther;spin;"],
            &[";processTimers;", ";later;spin;"],
        ] {
            assert_in_order(&recorded, parts);
        }
        assert_eq!(recorded.with(";other;").with("madeFirst").total(), 0);
    }
}
