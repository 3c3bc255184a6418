//! `--format pgo`, with the real Go compiler.

use std::fs;
use std::process::Command;

use pilotlight_rig::{output_of, wait_until, workloads};

use super::service;
use crate::cluster::Cluster;

/// With the agent's profile of a stripped service, Go inlines the hot call that it otherwise leaves.
/// A selection with no Go in it is refused, and the file stays.
#[test]
fn go_inlines_the_hot_call() {
    let (cluster, directory) = (Cluster::start(), tempfile::tempdir().unwrap());
    let _agent = cluster.agent(&[]);
    cluster.node.container("service").run(service(false), &["600"]).unwrap();
    wait_until("samples", || Ok(cluster.stacks().total() >= 200)).unwrap();
    let profile = directory.path().join("default.pgo").display().to_string();
    cluster.print(&["query", r#"cpu{container="service"}"#, "-o", &profile]);
    let refusal = output_of(&mut cluster.collector.client(&[
        "query",
        r#"cpu{container="none"}"#,
        "-o",
        &profile,
    ]));
    assert!(refusal.unwrap_err().to_string().contains("no Go frames"));

    // Through `go build -pgo` the whole standard library would be compiled again.
    fs::copy(workloads::sources().join("service.go"), directory.path().join("service.go")).unwrap();
    let decisions = |flags: &str| {
        let mut go = Command::new("go");
        go.args(["build", "-pgo=off", &format!("-gcflags=-m {flags}"), "service.go"]);
        let built = go.env("CGO_ENABLED", "0").current_dir(&directory).output().unwrap();
        assert!(built.status.success(), "{built:?}");
        String::from_utf8(built.stderr).unwrap()
    };
    assert!(!decisions("").contains("inlining call to mix"));
    let guided = decisions(&format!("-d=pgodebug=1 -pgoprofile={profile}"));
    assert!(guided.contains("hot-budget check allows inlining for call main.mix"), "{guided}");
    assert!(guided.contains("inlining call to mix"), "{guided}");
}
