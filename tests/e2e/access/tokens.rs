//! Token files at both ends: reading them, changing them and getting them wrong.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::process::Command;

use pilotlight_client::connection;
use pilotlight_rig::{Collector, wait_until};
use tempfile::tempdir;

use super::secrets::{Secrets, token};
use super::{request, status};
use crate::batches::BINARY;
use crate::collector_errors::assert_fails_with;
use crate::delivery::{Node, counts};

fn reads(collector: &Collector, token: &str) -> bool {
    status(request("GET", &format!("{}/api/v1/targets", collector.url())).bearer_auth(token)) == 200
}

/// Tokens come and go with their file, and neither a slip nor an empty directory opens anything.
#[test]
fn tokens_follow_a_mounted_secret() {
    let secrets = Secrets::new(&[("read", "\u{feff}one\r\n\r\n  two \r\n")]);
    let collector = secrets.collector(&[]);
    let expect = |expected: [bool; 3]| {
        let found = || ["one", "two", "three"].map(|token| reads(&collector, token));
        wait_until(&format!("{expected:?}"), || Ok(found() == expected)).unwrap();
    };
    let failing = || collector.metric(r#"pilotlight_collector_reload_failing{files="tokens"}"#);
    expect([true, true, false]);
    assert!(collector.stderr().contains("short enough to guess"));

    secrets.replace(&[("read", "two"), ("capture", "three")]);
    expect([false, true, true]);

    secrets.replace(&[("read", "one\ntwo words"), ("capture", "three")]);
    expect([false, false, true]);
    assert_eq!(failing().unwrap(), 1.0);
    assert!(collector.stderr().contains("line 2") && !collector.stderr().contains("words"));

    secrets.replace(&[("other", "one")]);
    expect([false, false, false]);
    assert_eq!((collector.get("/api/v1/targets").unwrap().0, failing().unwrap()), (401, 0.0));
}

/// An agent spools while its token is absent, wrong or withdrawn, and then delivers everything.
#[test]
fn refused_agent_loses_nothing() {
    let with_agent = |agent: &str| [("agent", token(agent)), ("read", token("read"))];
    let (secrets, state) = (Secrets::new(&with_agent("first")), tempdir().unwrap());
    let (collector, file) = (secrets.collector(&[]), state.path().join("token"));
    let address = collector.url().parse::<connection::Collector>().unwrap();
    let node = Node::start_for(address.with_token_file(file.clone()), state.path());
    let mut sent = BTreeMap::new();
    let mut spools = |waiting| {
        let failures = node.metric("failures_total");
        node.send(&mut sent);
        wait_until("a refusal", || Ok(node.metric("failures_total") > failures + 1)).unwrap();
        assert_eq!(node.metric("spool_batches"), waiting);
    };
    spools(1);
    fs::write(&file, token("read")).unwrap();
    spools(2);
    fs::write(&file, token("first") + "\r\n").unwrap();
    node.drain();

    // The stream is open now, and must not outlive its token.
    secrets.replace(&with_agent("second"));
    wait_until("the reload", || Ok(collector.stderr().matches("tokens in force").count() == 2))
        .unwrap();
    spools(1);
    fs::write(&file, token("second")).unwrap();
    node.drain();
    let mut query = collector.client(&["query", "--token-file", &secrets.path("read")]);
    assert_eq!(counts(&mut query), sent);
    assert_eq!(node.metric("ack_seconds_count"), 3);
}

/// Beyond loopback it starts only with tokens or `--insecure`.
#[test]
fn open_collector_stays_on_loopback() {
    let (secrets, directory) = (Secrets::for_each_role(), tempdir().unwrap());
    let collector = |address: &str| {
        let mut command = Command::new("unshare");
        command.args(["--net", BINARY, "collector", "--listen", address, "--data-dir"]);
        command.arg(directory.path());
        command
    };
    for address in [":4040", "[::]:4040", "192.0.2.1:4040"] {
        assert_fails_with(&mut collector(address), &["anyone", "--token-dir", "--insecure"]);
    }
    for (flags, warns) in
        [(&["--insecure"][..], true), (&["--token-dir", &secrets.path("")], false)]
    {
        let path = directory.path().join("log");
        let mut process =
            collector(":4040").args(flags).stderr(File::create(&path).unwrap()).spawn().unwrap();
        let log = || fs::read_to_string(&path).unwrap();
        let started = wait_until("the collector", || Ok(log().contains("listening on")));
        process.kill().unwrap();
        process.wait().unwrap();
        assert!(started.is_ok() && log().contains("anyone who can reach") == warns, "{}", log());
    }
}

/// Each slip with a token gets one line with its cause, which never quotes the token.
#[test]
fn slips_are_named() {
    let secrets = Secrets::for_each_role();
    let collector = secrets.collector(&[]);
    let odd = Secrets::new(&[("read", &b"Bearer a"[..]), ("empty", b"\n"), ("old", b"old")]);
    let targets = |file: &str| collector.client(&["targets", "--token-file", file]);
    assert_fails_with(&mut collector.client(&["query"]), &["needs a token", "--token-file"]);
    assert_fails_with(&mut targets(&secrets.path("agent")), &["another role", "`read`"]);
    assert_fails_with(&mut targets(&odd.path("old")), &[&odd.path("old"), "not known"]);
    assert_fails_with(&mut targets(&odd.path("empty")), &["holds no token"]);
    assert_fails_with(&mut targets(&odd.path("read")), &["line 1"]);
    let pasted = String::from_utf8(targets(&token("read")).output().unwrap().stderr).unwrap();
    assert!(pasted.contains("path of a file") && !pasted.contains("s3cret"), "{pasted}");

    let data = tempdir().unwrap();
    let start = |directory: &str| {
        let mut command = Command::new(BINARY);
        command.args(["collector", "--listen", "127.0.0.1:0", "--token-dir", directory]);
        command.arg("--data-dir").arg(data.path());
        command
    };
    assert_fails_with(&mut start(&odd.path("")), &[&odd.path("read"), "line 1"]);
    assert_fails_with(&mut start(&odd.path("absent")), &["no tokens", "agent, push, read"]);
    assert_fails_with(&mut start(&odd.path("old")), &["must be a directory"]);
}
