//! Each mistake with the collector and its clients gives one message, with a cause and a remedy.

use std::process::{Command, Stdio};

use jiff::Timestamp;
use pilotlight_rig::Collector;

use crate::batches::{BINARY, store, wide_block};

#[track_caller]
pub(crate) fn assert_fails_with(command: &mut Command, parts: &[&str]) {
    let output = command.env("RUST_BACKTRACE", "1").output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.code(), message.lines().count()), (Some(1), 1), "{message}");
    assert!(
        output.stdout.is_empty() && parts.iter().all(|part| message.contains(part)),
        "{message}"
    );
}

/// A second collector can have neither the first one's port nor its data.
#[test]
fn taken_port_and_data_dir_are_named() {
    let (first, directory) = (Collector::start(BINARY).unwrap(), tempfile::tempdir().unwrap());
    let address = first.address().to_string();
    let second = |address: &str| {
        let mut command = Command::new(BINARY);
        command.args(["collector", "--listen", address, "--data-dir"]);
        command
    };
    assert_fails_with(second(&address).arg(directory.path()), &[&address, "in use", "--listen"]);
    assert_fails_with(
        second("127.0.0.1:0").arg(first.data_dir()),
        &["another collector", "--data-dir"],
    );
}

/// A slip in a query is named, with an example.
#[test]
fn bad_selector_time_and_output_are_named() {
    let collector = Collector::start(BINARY).unwrap();
    let query = |arguments: &[&str]| collector.client(&[&["query"], arguments].concat());
    assert_fails_with(&mut query(&["cpu{pod=web}"]), &["cpu{pod=web}", r#"namespace="shop""#]);
    assert_fails_with(&mut query(&["--from", "teatime"]), &["teatime", "RFC 3339"]);
    assert_fails_with(&mut query(&["--from", "1h", "--to", "2h"]), &["backwards", "swap"]);
    assert_fails_with(&mut query(&["-o", "cpu.png"]), &["cpu.png", "--format"]);
}

/// With no collector, the message has the address tried and how to start one.
#[test]
fn unreachable_collector_is_named() {
    let mut collector = Collector::start(BINARY).unwrap();
    collector.kill().unwrap();
    for command in ["query", "targets"] {
        let parts = [&*collector.url(), "refused", "pilotlight up", "--collector"];
        assert_fails_with(&mut collector.client(&[command]), &parts);
    }
}

/// A reader that leaves early, as `head` does, ends any format without a word.
#[test]
fn closed_pipe_is_a_quiet_exit() {
    let collector = Collector::start(BINARY).unwrap();
    store(&collector, &wide_block(Timestamp::now(), &[], 9000));
    for format in ["top", "folded", "json", "pprof", "svg", "perf", "html"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut query = collector.client(&["query", "--format", format]);
        let output = query.stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{format}: {output:?}");
    }
}

/// A reader that leaves early stops no import, and hides no failure.
#[test]
fn closed_pipe_changes_no_outcome() {
    let collector = Collector::start(BINARY).unwrap();
    let directory = tempfile::tempdir().unwrap();
    let run_unread = |command: &mut Command| {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        command.stdout(writer).stderr(Stdio::null()).status().unwrap().code()
    };
    let files = ["first", "second"].map(|name| {
        let path = directory.path().join(name);
        std::fs::write(&path, format!("main;{name} 1\n")).unwrap();
        path
    });
    assert_eq!(run_unread(collector.client(&["import"]).args(files)), Some(0));
    let folded =
        collector.client(&["query", "samples", "--format=folded"]).output().unwrap().stdout;
    assert_eq!(String::from_utf8(folded).unwrap().lines().count(), 2);

    let mut doctor = Command::new(BINARY);
    doctor.args(["doctor", "--containerd-socket"]).arg(directory.path().join("none"));
    assert_eq!(run_unread(doctor.arg("--cgroup-root").arg(directory.path())), Some(1));
}
