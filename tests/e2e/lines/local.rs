//! `record --function` of programs on this machine.

use std::fs;
use std::process::Command;

use pilotlight_rig::workloads::sources;
use pilotlight_rig::{GitServer, output_of};

use super::{first_in_table, marked};
use crate::batches::BINARY;

/// A script's file is its source, and a Go program's commit. Any other program's needs the user's word.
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
    let record = |flags: &[&str], command: &[&str]| {
        let mut record = Command::new(BINARY);
        record.args(["record", "--frequency=499"]).args(flags).arg("--").args(command);
        record.env_remove("DEBUGINFOD_URLS").current_dir(directory);
        record
    };
    let price = ["--function=price", "--revision=worktree"];
    assert_eq!(first_in_table(&mut record(&price, &["./a.out", "2"])), c);
    assert_eq!(
        first_in_table(&mut record(&price[..1], &["/usr/bin/python3", "cart.py", "3"])),
        python
    );
    let table = output_of(&mut record(&price[..1], &["./a.out", "1"])).unwrap();
    assert!(
        table.contains("not known what this code was built") && !table.contains("HOT"),
        "{table}"
    );

    // The script is replaced by an older file while it runs.
    let script = "cp -p cart.py old.py; /usr/bin/python3 cart.py 1; mv old.py cart.py";
    let table = output_of(&mut record(&price[..1], &["sh", "-c", script])).unwrap();
    assert!(table.contains("cart.py has changed since") && !table.contains("HOT"), "{table}");

    let slip = record(&["--function=pirce"], &["./a.out", "1"]).output().unwrap();
    assert!(
        !slip.status.success() && String::from_utf8(slip.stdout).unwrap().contains("  price\n")
    );
}

/// It has the lines of the commit that it names, though it is a copy and the checkout has moved on.
#[test]
fn recorded_go_program_has_its_own_commit() {
    let server = GitServer::start().unwrap();
    let repository = server.create("cart").unwrap();
    let text_of = |name| fs::read_to_string(sources().join("lines/go").join(name)).unwrap();
    repository.commit(["cart.go", "go.mod"].map(|name| (name, text_of(name)))).unwrap();
    let directory = tempfile::tempdir().unwrap();
    let program = directory.path().join("cart");
    let mut build = Command::new("go");
    build.args(["build", "-buildvcs=true", "-o"]).arg(&program).env("CGO_ENABLED", "0");
    output_of(build.current_dir(&repository.path)).unwrap();
    repository.commit([("cart.go", format!("\n\n{}", text_of("cart.go")))]).unwrap();

    let mut record = Command::new(BINARY);
    record
        .args(["record", "--frequency=499", "--duration=2s", "--function=price", "--"])
        .arg(&program);
    assert_eq!(first_in_table(record.current_dir(&repository.path)), marked(&text_of("cart.go")));
}
