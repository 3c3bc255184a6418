//! Choosing what to profile, and being ready only while that works.

use std::time::Duration;

use pilotlight_agent::discovery::{self, Choice, Config};
use pilotlight_rig::{Agent, Collector, Containerd, Workload, wait_until};
use tokio::runtime::Runtime;

const BINARY: &str = env!("CARGO_BIN_EXE_pilotlight");

/// The kernel sends the agent no stack of a busy container that is left out.
#[test]
fn left_out_containers_are_dropped_in_the_kernel() {
    let (node, collector) = (Containerd::start().unwrap(), Collector::start(BINARY).unwrap());
    let flags = ["--namespaces", "shop, team-*", "--pod-selector", "tier notin (batch)"];
    let agent = Agent::start(BINARY, &node.socket(), &collector.url(), &flags).unwrap();
    let split = Workload::C.build().unwrap();
    let run = |namespace: &str, tier: &str| {
        let pod = format!("{namespace}-{tier}");
        let sandbox = node.container(&format!("{pod}-sandbox")).sandbox_of(namespace, &pod);
        sandbox.label("tier", tier).run("sleep", &["600"]).unwrap();
        node.container(&pod).in_pod(namespace, &pod, "main").run(&split, &["600"]).unwrap()
    };
    let metric = |name: &str| agent.metric(&format!("pilotlight_agent_{name}")).unwrap();
    for busy in [run("shop", "batch"), run("ops", "front")] {
        wait_until("CPU time", || Ok(busy.cpu_time()? > Duration::from_secs(1))).unwrap();
    }
    assert_eq!(metric("discovery_left_out_containers"), 2.0);
    assert_eq!(metric("new_stacks_total") + metric("stack_copies_total"), 0.0);

    run("team-a", "front");
    wait_until("samples", || Ok(collector.total(r#"cpu{namespace="team-a"}"#)? > 0)).unwrap();
    assert_eq!(collector.total(r#"cpu{namespace!="team-a"}"#).unwrap(), 0);
}

/// With `--host`, a container that is left out is excluded, and does not fall to the host.
#[test]
fn left_out_container_does_not_count_as_the_host() {
    let node = Containerd::start().unwrap();
    let container = node.container("hidden").namespace("lab").run("sleep", &["600"]).unwrap();
    let config = Config {
        containerd_socket: Some(node.socket()),
        host: true,
        choice: Choice { exclude_namespaces: vec!["lab".into()], ..Choice::default() },
        ..Config::default()
    };
    let targets = Runtime::new().unwrap().block_on(discovery::snapshot(&config)).unwrap();
    let directory = container.cgroup().directory();
    assert!(targets.values().find(|target| target.directory == directory).unwrap().excluded);
}

/// An agent that would miss new containers says so on `/readyz`, until containerd is back.
#[test]
fn agent_is_not_ready_without_containerd() {
    let (node, collector) = (Containerd::start().unwrap(), Collector::start(BINARY).unwrap());
    let agent = Agent::start(BINARY, &node.socket(), &collector.url(), &[]).unwrap();
    node.stop_daemon().unwrap();
    let says_why = |error: anyhow::Error| error.to_string().contains("containerd is away");
    wait_until("not ready", || Ok(agent.get("/readyz").is_err_and(says_why))).unwrap();
    agent.get("/healthz").unwrap();
    node.start_daemon().unwrap();
    wait_until("ready", || Ok(agent.get("/readyz").is_ok())).unwrap();
}
