//! Choosing what to profile, and being ready only while that works.

use std::time::Duration;

use pilotlight_rig::{Agent, Collector, Containerd, Workload, wait_until};

use crate::batches::BINARY;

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

/// With `--host`, a container that is left out does not fall to the host that it runs on.
#[test]
fn left_out_container_does_not_count_as_the_host() {
    let (node, collector) = (Containerd::start().unwrap(), Collector::start(BINARY).unwrap());
    let [hidden, shown] = [Workload::C, Workload::Deep].map(|it| it.build().unwrap());
    node.container("hidden").namespace("lab").run(hidden, &["600"]).unwrap();
    let mut service = node.command(shown).arg("600").spawn().unwrap();
    // To the agent, the node's cgroup is then the whole host.
    let root = node.containers_cgroup().unwrap().directory().with_file_name("");
    let flags = ["--host", "--exclude-namespaces", "lab", "--cgroup-root", root.to_str().unwrap()];
    let _agent =
        Agent::start_with(node.command(BINARY), &node.socket(), &collector.url(), &flags).unwrap();

    let second = 1_000_000_000;
    wait_until("samples", || Ok(collector.total(r#"cpu{unit="host"}"#)? > second)).unwrap();
    let all = collector.query("cpu").unwrap().to_string();
    assert!(all.contains("recurse") && !all.contains(Workload::C.name()), "{all}");
    service.kill().and_then(|()| service.wait()).unwrap();
}

/// An agent that would miss new containers says so on `/readyz`, until containerd is back.
#[test]
fn agent_is_not_ready_without_containerd() {
    let (node, collector) = (Containerd::start().unwrap(), Collector::start(BINARY).unwrap());
    let agent = Agent::start(BINARY, &node.socket(), &collector.url(), &[]).unwrap();
    node.stop_daemon().unwrap();
    let says_why =
        |error: anyhow::Error| error.to_string().contains("the container runtime is away");
    wait_until("not ready", || Ok(agent.get("/readyz").is_err_and(says_why))).unwrap();
    agent.get("/healthz").unwrap();
    node.start_daemon().unwrap();
    wait_until("ready", || Ok(agent.get("/readyz").is_ok())).unwrap();
}
