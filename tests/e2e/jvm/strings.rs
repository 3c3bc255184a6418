//! What is left of an application's own recording in a file that it shares with ours.

use std::fs;
use std::path::Path;
use std::process::Command;

use pilotlight_profile::read::jfr;
use pilotlight_rig::{java, output_of};

const SECRET: &str = "correct-horse-battery-staple";

/// The strings of its events are gone, and the JDK's own tool prints the same samples as before.
#[test]
fn applications_pooled_strings_are_blanked() {
    let directory = tempfile::tempdir().unwrap();
    let [whole, blanked] = ["whole.jfr", "blanked.jfr"].map(|name| directory.path().join(name));
    let tool = |name: &str| Command::new(java::jdk(21).unwrap().join("bin").join(name));
    let classes = java::classes_of("Audited").unwrap();
    output_of(tool("java").arg("-cp").arg(classes).arg("Audited").arg(&whole).arg(SECRET)).unwrap();
    fs::write(&blanked, jfr::samples_only(fs::read(&whole).unwrap()).unwrap()).unwrap();

    let has_secret =
        |file: &Path| String::from_utf8_lossy(&fs::read(file).unwrap()).contains(SECRET);
    assert_eq!((has_secret(&whole), has_secret(&blanked)), (true, false));
    let [before, after] = [whole, blanked].map(|file| {
        let print = ["print", "--json", "--events", "jdk.ExecutionSample"];
        output_of(tool("jfr").args(print).arg(file)).unwrap()
    });
    assert!(before.contains("burn") && before == after);
}
