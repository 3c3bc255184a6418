//! A real agent on a node whose clock is wrong.

use std::fs;
use std::process::Command;

use jiff::Timestamp;
use pilotlight_rig::workloads::compile_c;
use pilotlight_rig::{Agent, wait_for, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Capture, assert_near, burn, http, idle_pod, ok};
use crate::batches::BINARY;
use crate::cluster::Cluster;

const DAY: i64 = 86_400;

/// The wall clock of the agents that it starts.
struct NodeClock(TempDir);

impl NodeClock {
    fn ahead_by(seconds: i64) -> Self {
        let clock = Self(TempDir::new().unwrap());
        clock.set_ahead(seconds);
        clock
    }

    fn set_ahead(&self, seconds: i64) {
        let draft = self.0.path().join("draft");
        fs::write(&draft, seconds.to_string()).unwrap();
        fs::rename(draft, self.0.path().join("seconds")).unwrap();
    }

    fn agent(&self, cluster: &Cluster) -> Agent {
        let library = compile_c("wall_clock.so", "wall_clock.c", &["-shared", "-fPIC"]).unwrap();
        let mut command = Command::new(BINARY);
        command.env("LD_PRELOAD", library).env("WALL_CLOCK_FILE", self.0.path().join("seconds"));
        cluster.agent_with(command, &[])
    }
}

fn wait_for_skew(cluster: &Cluster, seconds: i64) {
    let skew = || Ok(cluster.collector.targets()?["agents"][0]["clock_skew_seconds"] == seconds);
    wait_until("the skew to be listed", skew).unwrap();
}

#[track_caller]
fn assert_since(began: Timestamp, time: &Value) {
    let time: Timestamp = time.as_str().unwrap().parse().unwrap();
    let seconds = began.as_second() - 2..=Timestamp::now().as_second() + 2;
    assert!(seconds.contains(&time.as_second()), "{time} is not between {began} and now");
}

/// Profiles are filed when they happened: with a clock that is a day behind, that is set while the
/// collector is away, and that is set again before a later agent sends the spool.
#[test]
fn profiles_are_filed_by_the_collectors_clock() {
    let mut cluster = Cluster::start();
    let pod = idle_pod(&cluster.node, "web-1");
    let clock = NodeClock::ahead_by(-DAY);
    let mut agent = clock.agent(&cluster);
    wait_for_skew(&cluster, -DAY);
    let notes = cluster.collector.client(&["targets"]).output().unwrap().stderr;
    let notes = String::from_utf8(notes).unwrap();
    assert!(notes.contains("the clock of node-1 is 24h behind the collector's"), "{notes}");

    let began = Timestamp::now();
    let mut used = burn(&pod, "1");
    cluster.collector.kill().unwrap();
    used += burn(&pod, "1");
    clock.set_ahead(3 * DAY);
    used += burn(&pod, "1");
    assert!(agent.terminate().unwrap().success());
    let ended = Timestamp::now();
    clock.set_ahead(2 * DAY);
    // So that a batch which was filed by its arrival would be out of the range.
    burn(&pod, "3");
    cluster.collector.restart().unwrap();
    agent.restart().unwrap();
    wait_for_skew(&cluster, 2 * DAY);
    wait_until("the spool to empty", || {
        Ok(agent.metric("pilotlight_agent_uplink_spool_batches")? == 0.0)
    })
    .unwrap();
    let [from, to] = [began.as_second() - 2, ended.as_second() + 1].map(|time| time.to_string());
    let found = cluster.collector.query_between("cpu", &from, &to).unwrap();
    let total = std::time::Duration::from_nanos(found["total"].as_u64().unwrap());
    assert_near("the CPU time", total, used);
}

/// A capture's times are the collector's, even if the node's clock is set while it runs.
#[test]
fn captures_are_timed_by_the_collectors_clock() {
    let cluster = Cluster::start();
    let collector = &cluster.collector;
    let pod = idle_pod(&cluster.node, "web-1");
    let clock = NodeClock::ahead_by(2 * DAY);
    let _agent = clock.agent(&cluster);
    let began = Timestamp::now();
    let request = json!({"namespace": "shop", "duration": super::LONG});
    let capture = wait_for("the collector to know the pod", || {
        let (_, answer) = http(collector, "captures", Some(request.clone()));
        Ok(answer["id"].as_str().map(|id| Capture(id.into())))
    });
    let capture = capture.unwrap();
    let started = || {
        Ok(Some(capture.get(collector)["targets"][0]["started"].take()).filter(Value::is_string))
    };
    assert_since(began, &wait_for("the sampling to begin", started).unwrap());
    clock.set_ahead(-DAY);
    burn(&pod, "1");
    let target = capture.cancel(collector)["targets"][0].take();
    let profile = ok(http(collector, &format!("capture/flamegraph?id={}", capture.0), None));
    for time in [&target["started"], &target["ended"], &profile["from"], &profile["to"]] {
        assert_since(began, time);
    }
    wait_for_skew(&cluster, -DAY);
}

/// An OOM kill on a node that is a day behind is listed at the time when it happened.
#[test]
fn oom_kill_is_timed_by_the_collectors_clock() {
    let cluster = Cluster::start();
    let spec = cluster.node.container("hog").in_pod("shop", "hog", "main");
    let pod = spec.flag("--memory-limit=33554432").run("sleep", &["600"]).unwrap();
    let clock = NodeClock::ahead_by(-DAY);
    let _agent = clock.agent(&cluster);
    wait_for_skew(&cluster, -DAY);
    let began = Timestamp::now();
    pod.exec("sh").args(["-c", "x=x; while :; do x=$x$x; done"]).output().unwrap();
    let listed =
        || Ok(ok(http(&cluster.collector, "captures?from=15m", None))["captures"].get(0).cloned());
    let kill = wait_for("the kill to be listed", listed).unwrap();
    assert_since(began, &kill["created"]);
}
