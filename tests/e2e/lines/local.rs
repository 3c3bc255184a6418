//! `record --function` of programs on this machine, which name no revision.

use std::fs::{self, File};
use std::process::Command;
use std::time::SystemTime;

use pilotlight_rig::output_of;
use pilotlight_rig::workloads::sources;

use super::{first_in_table, marked};
use crate::batches::BINARY;

/// The files on the disk are the source, unless they have changed since the program was built.
#[test]
fn recorded_program_has_its_unchanged_files() {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    let [c, python] = [("c", "cart.c"), ("python", "cart.py")].map(|(language, name)| {
        let text = fs::read_to_string(sources().join("lines").join(language).join(name)).unwrap();
        fs::write(directory.join(name), &text).unwrap();
        marked(&text)
    });
    output_of(Command::new("gcc").args(["-O2", "-g", "cart.c"]).current_dir(directory)).unwrap();
    let record = |command: &[&str]| {
        let mut record = Command::new(BINARY);
        record.args(["record", "--frequency=499", "--function=price", "--"]).args(command);
        record.env_remove("DEBUGINFOD_URLS").current_dir(directory);
        record
    };
    assert_eq!(first_in_table(&mut record(&["./a.out", "2"])), c);
    assert_eq!(first_in_table(&mut record(&["/usr/bin/python3", "cart.py", "3"])), python);
    File::open(directory.join("cart.c")).unwrap().set_modified(SystemTime::now()).unwrap();
    let table = output_of(&mut record(&["./a.out", "2"])).unwrap();
    assert!(table.contains("cart.c has changed since") && !table.contains("HOT"), "{table}");
}
