//! From containers on a real containerd, through the agent and the collector, to a query.

use std::process::Command;
use std::time::Duration;

use pilotlight_rig::workloads::compile_c;
use pilotlight_rig::{Cgroup, Collector, Container, Containerd, Workload};
use pilotlight_rig::{output_of, wait_for, wait_until};
use serde_json::Value;

use crate::batches::BINARY;
use crate::cluster::Cluster;
use crate::collector_errors::assert_fails_with;

/// Fast enough to shorten a test, where the total does not matter at the usual 99 Hz.
const FAST: [&str; 2] = ["--frequency", "499"];
/// An interval that no test outlasts, so that only a shutdown sends anything.
const NEVER: [&str; 2] = ["--interval", "5m"];

impl Cluster {
    fn query(&self, matchers: &str) -> Profile {
        Profile(self.collector.query(&format!("cpu{{{matchers}}}")).unwrap())
    }

    /// Waits until a selection holds at least `time`.
    fn wait_for(&self, matchers: &str, time: Duration) -> Profile {
        let enough = || Ok(Some(self.query(matchers)).filter(|profile| profile.total() >= time));
        wait_for(&format!("{time:?} of CPU under {matchers}"), enough).unwrap()
    }
}

#[derive(Debug)]
struct Profile(Value);

impl Profile {
    fn total(&self) -> Duration {
        Duration::from_nanos(self.0["total"].as_u64().unwrap())
    }

    /// The share of the total in stacks that have a frame of this name, in any module.
    fn share(&self, name: &str) -> f64 {
        let named = |frame: &Value| frame.as_str().unwrap().rsplit("::").next() == Some(name);
        let stacks = self.0["stacks"].as_array().unwrap().iter();
        let stacks = stacks.filter(|stack| stack["frames"].as_array().unwrap().iter().any(named));
        let nanos: u64 = stacks.map(|stack| stack["value"].as_u64().unwrap()).sum();
        Duration::from_nanos(nanos).div_duration_f64(self.total())
    }
}

#[track_caller]
fn assert_near(what: &str, found: f64, expected: f64, tolerance: f64) {
    assert!((found - expected).abs() <= tolerance, "{what} is {found:.3}, not {expected:.3}");
}

#[track_caller]
fn assert_accounts_for(profile: &Profile, container: &Container<'_>, tolerance: f64) {
    let ratio = profile.total().div_duration_f64(container.cpu_time().unwrap());
    assert_near("the profile's total over the cgroup's", ratio, 1.0, tolerance);
}

/// Two containers' 75/25 splits come back under their own labels, with nothing from outside them.
#[test]
fn split_comes_back_under_the_right_container() {
    let cluster = Cluster::start();
    let [rust, c, outsider] =
        [Workload::Rust, Workload::C, Workload::Deep].map(|w| w.build().unwrap());
    let (node, pod) = (&cluster.node, "web-7d4b9c8f6-x2x9z");
    let sandbox = node.container("s").sandbox_of("shop", pod).label("tier", "front");
    sandbox.label("pod-template-hash", "7d4b9c8f6").run("sleep", &["600"]).unwrap();
    node.container("a").in_pod("shop", pod, "server").run(rust, &["600"]).unwrap();
    node.container("plain").run(c, &["600"]).unwrap();
    let outside = Cgroup::create().unwrap();
    let mut busy = outside.command(outsider).arg("600").spawn().unwrap();
    let _agent = cluster.agent(&FAST);

    let in_pod = r#"namespace="shop", workload="web", container="server", label_tier="front""#;
    let plain = r#"node="node-1", container="plain", image="localhost/split_c:1""#;
    for (matchers, process) in [(in_pod, "split_rs"), (plain, "split_c")] {
        let profile = cluster.wait_for(matchers, Duration::from_secs(2000) / 499);
        assert_near(process, profile.share(process), 1.0, 0.001);
        assert_near("heavy", profile.share("heavy"), 0.75, 0.05);
        assert_near("light", profile.share("light"), 0.25, 0.05);
    }
    assert!(outside.cpu_time().unwrap() > Duration::from_secs(1));
    assert_eq!(cluster.query("").share("deep"), 0.0);
    busy.kill().and_then(|()| busy.wait()).unwrap();
}

/// At 99 Hz, a container that starts after the agent and exits has all of its cgroup's CPU time.
#[test]
fn total_agrees_with_the_cgroup_from_start_to_exit() {
    let cluster = Cluster::start();
    let program = Workload::Rust.build().unwrap();
    let mut agent = cluster.agent(&[]);
    let container = cluster.node.container("job").run(program, &["20"]).unwrap();
    container.wait().unwrap();
    assert!(agent.terminate().unwrap().success());
    assert_accounts_for(&cluster.query(r#"container="job""#), &container, 0.05);
}

/// A container that comes and is deleted within one interval keeps its first and last samples.
#[test]
fn container_that_lives_within_one_interval_is_kept() {
    let cluster = Cluster::start();
    let program = Workload::C.build().unwrap();
    let _agent = cluster.agent(&[FAST, ["--interval", "10s"]].concat());
    let container = cluster.node.container("brief").run(program, &["2"]).unwrap();
    container.wait().unwrap();
    let spent = container.cpu_time().unwrap();
    container.remove().unwrap();
    let profile = cluster.wait_for(r#"container="brief""#, spent.mul_f64(0.9));
    assert!(profile.share("outer") > 0.9, "{profile:?}");
}

/// Processes that are exec'd into a container count, and so do those in its child cgroups.
#[test]
fn execs_and_child_cgroups_count() {
    let cluster = Cluster::start();
    let [execed, moved] = [Workload::C, Workload::Deep].map(|w| w.build().unwrap());
    let container = cluster.node.container("web").file(&execed).run("sleep", &["600"]).unwrap();
    let _agent = cluster.agent(&FAST);

    output_of(container.exec(&execed).arg("2")).unwrap();
    let child = container.cgroup().child("a/b").unwrap();
    output_of(child.command(moved).arg("3")).unwrap();
    wait_until("both processes in the profile", || {
        let profile = cluster.query(r#"container="web""#);
        Ok(!profile.total().is_zero()
            && profile.share("heavy") > 0.1
            && profile.share("leaf") > 0.1)
    })
    .unwrap();
}

/// A shell starts a renamed parent with four workers, and each worker has its quarter.
#[test]
fn every_worker_behind_a_launcher_is_profiled() {
    let cluster = Cluster::start();
    let program = compile_c("workers", "workers.c", &["-O2"]).unwrap();
    let mut agent = cluster.agent(&FAST);
    let script = format!("'{}' 1.5; true", program.display());
    let spec = cluster.node.container("pool").file(&program);
    spec.run("sh", &["-c", &script]).unwrap().wait().unwrap();
    agent.terminate().unwrap();

    let profile = cluster.query(r#"container="pool""#);
    for worker in ["worker-0", "worker-1", "worker-2", "worker-3"] {
        assert_near(worker, profile.share(worker), 0.25, 0.05);
    }
    assert!(profile.share("work") > 0.9, "{profile:?}");
}

/// SIGTERM sends the interval that was under way.
#[test]
fn sigterm_flushes() {
    let cluster = Cluster::start();
    let program = Workload::C.build().unwrap();
    let mut agent = cluster.agent(&[FAST, NEVER].concat());
    let container = cluster.node.container("job").run(program, &["3"]).unwrap();
    container.wait().unwrap();
    assert!(agent.terminate().unwrap().success());
    assert_accounts_for(&cluster.query(r#"container="job""#), &container, 0.1);
}

/// What two runs of the agent took while the collector was down arrives afterwards, once.
#[test]
fn agent_restart_during_an_outage_loses_nothing() {
    let mut cluster = Cluster::start();
    let program = Workload::C.build().unwrap();
    let mut agent = cluster.agent(&FAST);
    cluster.collector.kill().unwrap();

    let mut spent = Vec::new();
    for id in ["first", "second"] {
        let container = cluster.node.container(id).run(&program, &["3"]).unwrap();
        container.wait().unwrap();
        spent.push((format!(r#"container="{id}""#), container.cpu_time().unwrap()));
        assert!(agent.terminate().unwrap().success());
        agent.restart().unwrap();
    }
    cluster.collector.restart().unwrap();
    for (matchers, time) in &spent {
        cluster.wait_for(matchers, time.mul_f64(0.9));
    }
    agent.terminate().unwrap();
    for (matchers, time) in &spent {
        assert_near(matchers, cluster.query(matchers).total().div_duration_f64(*time), 1.0, 0.1);
    }
}

/// In a pod's private cgroup namespace, the agent still finds containers elsewhere on the node.
#[test]
fn agent_works_from_a_private_cgroup_namespace() {
    let cluster = Cluster::start();
    cluster.node.container("web").run(Workload::C.build().unwrap(), &["600"]).unwrap();
    let pod = Cgroup::create().unwrap();
    let mut command = pod.child("pod/agent").unwrap().command("unshare");
    command.args(["--cgroup", BINARY]);
    let _agent = cluster.agent_with(command, &FAST);
    let profile = cluster.wait_for(r#"container="web""#, Duration::from_secs(1));
    assert!(profile.share("outer") > 0.9, "{profile:?}");
}

/// On a node that is itself a container, as kind's are, stacks are named and rightly labelled.
#[test]
fn agent_works_on_a_node_in_a_pid_namespace() {
    let node = Containerd::start_nested().unwrap();
    let cluster = Cluster { node, collector: Collector::start(BINARY).unwrap() };
    let program = Workload::C.build().unwrap();
    cluster.node.container("before").run(&program, &["600"]).unwrap();
    let _agent = cluster.agent_with(cluster.node.command(BINARY), &FAST);
    cluster.node.container("after").run(&program, &["600"]).unwrap();
    for matchers in [r#"container="before""#, r#"container="after""#] {
        let profile = cluster.wait_for(matchers, Duration::from_secs(1));
        assert!(profile.share("outer") > 0.9, "{profile:?}");
    }
}

/// A wrong socket ends the agent with one line, which holds the path, the cause and the remedy.
#[test]
fn wrong_socket_gives_one_message() {
    let directory = tempfile::tempdir().unwrap();
    let socket = directory.path().join("missing.sock");
    let mut agent = Command::new(BINARY);
    agent.args(["agent", "--node", "n", "--containerd-socket"]).arg(&socket);
    agent.arg("--state-dir").arg(socket.with_file_name("state"));
    let parts = [socket.to_str().unwrap(), "No such file", "--runtime-socket"];
    assert_fails_with(&mut agent, &parts);
}
