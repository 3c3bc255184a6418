//! Node, with no flags for profiling.

use std::process::Command;

use pilotlight_rig::conda;
use pilotlight_rig::workloads::sources;

use super::{Site, assert_in_order, record, versions};

const PACKAGES: [&str; 5] = ["nodejs=20", "nodejs=22", "nodejs=24", "nodejs=25", "nodejs=26"];
/// Those that have Maglev, the quick compiler. That of the first keeps no table of positions.
const WITH_MAGLEV: [&str; 4] = ["nodejs=24", "nodejs=22", "nodejs=25", "nodejs=26"];

pub fn build_workloads() {
    for package in [versions(&PACKAGES), versions(&WITH_MAGLEV)].concat() {
        conda::prefix(package).unwrap();
    }
}

/// The workload's own functions are named in a container.
#[test]
fn split_is_named() {
    let (site, script) = (Site::start(), sources().join("split.js"));
    for package in versions(&PACKAGES) {
        let (id, prefix) = (package.replace('=', "-"), conda::prefix(package).unwrap());
        let container =
            site.run(&id, &[&prefix], &prefix.join("bin/node"), &[script.to_str().unwrap(), "600"]);
        site.assert_split(container, 0.95, str::to_owned);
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

/// Functions that have no name are told apart by their place, and a call in optimised code has its line.
#[test]
fn anonymous_functions_have_a_place() {
    for package in versions(&PACKAGES) {
        let mut node = Command::new(conda::prefix(package).unwrap().join("bin/node"));
        node.arg(sources().join("anonymous.js"));
        let recorded =
            record(&node, |it| format!("{} from {} at {}", it.function, it.start_line, it.line));
        let handlers = recorded.with(";serve from 5 ").with("anonymous.js:");
        let [heavy, light] = [3, 4].map(|line| {
            handlers.with(&format!(";(anonymous in anonymous.js:{line}:7) from {line} "))
        });
        let share = heavy.total() as f64 / handlers.total() as f64;
        assert!((0.70..=0.80).contains(&share), "{package}: {share}\n{handlers:?}");
        assert_eq!(heavy.total() + light.total(), handlers.total(), "{handlers:?}");
        heavy.assert_mostly(0.8, " from 3 at 3;");
    }
}

/// Code that takes the addresses of freed code has its own inlined calls.
#[test]
fn code_in_the_place_of_freed_code_keeps_its_inlined_calls() {
    for package in versions(&PACKAGES) {
        let mut node = Command::new(conda::prefix(package).unwrap().join("bin/node"));
        node.args(["--expose-gc", "--allow-natives-syntax"]).arg(sources().join("recompiled.js"));
        let recorded = record(&node, |frame| frame.function.to_owned());
        recorded.with(";late;").with(";work").assert_mostly(0.99, ";late;inner;work");
    }
}

/// What Maglev has inlined is among the callers of a call, and keeps the time of its loops.
#[test]
fn maglev_keeps_its_inlined_calls() {
    for package in versions(&WITH_MAGLEV) {
        eprintln!("{package}");
        let mut node = Command::new(conda::prefix(package).unwrap().join("bin/node"));
        node.args(["--maglev", "--no-turbofan", "--allow-natives-syntax"]);
        let recorded = record(node.arg(sources().join("maglev.js")), |it| it.function.to_owned());
        recorded.with(";called").assert_mostly(0.99, ";calls;passOn;called");
        let loops = recorded.with(";loops");
        loops.assert_mostly(0.95, ";work");
        let share = loops.with(";loops;three").total() as f64 / loops.total() as f64;
        assert!((0.68..=0.82).contains(&share), "{package}: {share}\n{loops:?}");
    }
}

/// A function that has been freed is unknown, and is not named after what its memory now holds.
#[test]
fn freed_functions_get_no_false_names() {
    for package in versions(&PACKAGES) {
        let mut node = Command::new(conda::prefix(package).unwrap().join("bin/node"));
        node.arg("--expose-gc").arg(sources().join("evaluated.js"));
        // A long name of V8's own ends in an ellipsis.
        let is_odd = |it: char| it.is_control() || !it.is_ascii() && it != '…';
        let recorded = record(&node, |frame| match frame.function {
            name if name.contains("secret") || name.contains(is_odd) => {
                format!("false name {name:?}")
            }
            name => name.to_owned(),
        });
        assert!(recorded.with(";fleeting").total() > 0, "{package}: {recorded:?}");
        let named_falsely = recorded.with("false name");
        assert_eq!(named_falsely.total(), 0, "{package}: {named_falsely:?}");
    }
}
