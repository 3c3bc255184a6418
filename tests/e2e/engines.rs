//! Docker and Podman on a plain machine, which the agent has to find by itself.

use std::path::PathBuf;
use std::process::Command;

use pilotlight_rig::workloads::compile_c;
use pilotlight_rig::{Agent, Engine, output_of, wait_for, wait_until};
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::recorded::{BINARY, Recorded, spinner, with_record_arguments};

const IMAGE: &str = "localhost/shop:1";
const REPOSITORY: &str = "https://git.example.com/shop";
/// As Compose starts the first replica of the service `web`, in the project `shop`.
const COMPOSED: [&str; 3] = [
    "--name=shop-web-1",
    "--label=com.docker.compose.project=shop",
    "--label=com.docker.compose.service=web",
];

fn holder() -> PathBuf {
    compile_c("hold_c", "hold.c", &["-O1"]).unwrap()
}

/// The image claims to be one of a pod, which must count for nothing.
fn add_image(engine: &Engine<'_>) {
    let labels = [
        ("org.opencontainers.image.source", REPOSITORY),
        ("io.kubernetes.pod.namespace", "kube-system"),
    ];
    engine.add_image(IMAGE, &[&spinner("a"), &holder()], &labels).unwrap();
}

fn idle(engine: &Engine<'_>, flags: &[&str]) -> String {
    engine.run(&[flags, &[IMAGE, "sleep", "600"]].concat()).unwrap()
}

/// The binary on the node, where it can find no runtime or container of the machine's.
fn on_node(cluster: &Cluster) -> Command {
    let mut command = cluster.node.command(BINARY);
    command.envs(cluster.node.search_variables().unwrap());
    command
}

fn agent(cluster: &Cluster, flags: &[&str]) -> Agent {
    Agent::start_searching(on_node(cluster), &cluster.collector.url(), flags).unwrap()
}

/// Waits until the targets are exactly these, each as `NAMESPACE/WORKLOAD/CONTAINER`, and gives them.
fn wait_for_targets(cluster: &Cluster, expected: &[&str]) -> Vec<Value> {
    let name_of = |target: &Value| {
        let label = |name: &str| target["labels"][name].as_str().unwrap_or_default().to_owned();
        ["namespace", "workload", "container"].map(label).join("/")
    };
    let mut targets = Vec::new();
    let outcome = wait_until("the targets", || {
        let listed: Value = serde_json::from_str(&cluster.print(&["targets", "--format=json"]))?;
        targets = listed["targets"].as_array().cloned().unwrap_or_default();
        targets.sort_by_key(name_of);
        Ok(targets.iter().map(name_of).eq(expected.iter().copied()))
    });
    assert!(outcome.is_ok(), "{expected:?} are not {targets:#?}");
    targets
}

fn assert_is_described(target: &Value, id: &str, digest: &str) {
    let labels = &target["labels"];
    let found = ["image", "image_digest", "git_repository"].map(|name| &labels[name]);
    assert_eq!(json!([target["container_id"], found]), json!([id, [IMAGE, digest, REPOSITORY]]));
}

/// By its name it can be queried, recorded and captured, and it is found again after a restart.
fn assert_is_profiled(cluster: &Cluster, engine: &Engine<'_>) {
    let program = spinner("a");
    engine.run(&["--name=busy", IMAGE, program.to_str().unwrap(), "spin", "600"]).unwrap();
    let wait_for_samples = |from: &str| {
        let query = ["query", r#"cpu{container="busy"}"#, "--format=folded", "--from", from];
        wait_until("its samples", || {
            let folded = output_of(&mut cluster.collector.client(&query)).unwrap_or_default();
            Ok(Recorded::parse(&folded).whole().with(";main;spin_a;").total() >= 20)
        })
        .unwrap();
    };
    wait_for_samples("5m");
    let mut record = with_record_arguments(on_node(cluster));
    Recorded::of(record.args(["-d", "1", "--container=busy"])).assert_mostly(0.9, ";main;spin_a;");
    let out = tempfile::tempdir().unwrap();
    let out_dir = format!("--out-dir={}", out.path().display());
    cluster.print(&["capture", "-A", "-c", "busy", "-d", "1", "--format=folded", &out_dir]);
    let files = std::fs::read_dir(out.path()).unwrap().flatten();
    let captured =
        String::from_iter(files.filter_map(|it| std::fs::read_to_string(it.path()).ok()));
    assert!(captured.contains(";main;spin_a"), "{captured}");

    engine.call(&["restart", "--time=0", "busy"]).unwrap();
    wait_for_samples(&(jiff::Timestamp::now().as_second() + 2).to_string());
    engine.call(&["kill", "busy"]).unwrap();
}

/// Runs a container until the kernel kills it, and gives the ID of the capture that this leaves.
fn kill_for_memory(cluster: &Cluster, engine: &Engine<'_>, name: &str) -> String {
    let limits = ["--rm", "--memory=64m", "--memory-swap=64m", "--name", name, IMAGE];
    engine.run(&[&limits[..], &[holder().to_str().unwrap(), "100000"]].concat()).unwrap();
    let id = wait_for("the kill's capture", || {
        let list = cluster.print(&["capture", "list"]);
        let is_it = |row: &&str| ["oom-kill", "finished", name].iter().all(|it| row.contains(it));
        Ok(list.lines().find(is_it).map(|row| row[..16].to_owned()))
    });
    id.unwrap()
}

fn assert_kill_is_explained(cluster: &Cluster, engine: &Engine<'_>) {
    let id = kill_for_memory(cluster, engine, "leaky");
    let account = cluster.print(&["capture", "explain", &id, "--json"]);
    let account: Value = serde_json::from_str(&account).unwrap();
    assert_eq!(account["culprit"], "remember", "{account}");
}

/// Docker's containers have its names and Compose's, once each, beside containerd's own.
#[test]
fn docker_beside_containerd() {
    let cluster = Cluster::start();
    let docker = Engine::docker(&cluster.node).unwrap();
    add_image(&docker);
    cluster.node.container("plain").run("sleep", &["600"]).unwrap();
    let cache = idle(&docker, &["--name=cache"]);
    let agent = agent(&cluster, &[]);
    idle(&docker, &COMPOSED);
    let mut expected = vec!["default//plain", "docker/cache/cache", "shop/web/shop-web-1"];
    let digest = docker.call(&["image", "inspect", "--format={{.Id}}", IMAGE]).unwrap();
    assert_is_described(&wait_for_targets(&cluster, &expected)[1], &cache, &digest);
    assert_is_profiled(&cluster, &docker);
    assert_kill_is_explained(&cluster, &docker);

    docker.stop_daemon().unwrap();
    wait_until("the loss", || Ok(agent.stderr().contains("lost Docker at "))).unwrap();
    cluster.node.container("second").run("sleep", &["600"]).unwrap();
    expected.insert(1, "default//second");
    wait_for_targets(&cluster, &expected);
    agent.get("/readyz").unwrap();
    docker.start_daemon().unwrap();
    docker.call(&["kill", "shop-web-1"]).unwrap();
    idle(&docker, &["--name=later"]);
    expected[3] = "docker/later/later";
    wait_for_targets(&cluster, &expected);
    docker.call(&["rename", "later", "renamed"]).unwrap();
    expected[3] = "docker/renamed/renamed";
    wait_for_targets(&cluster, &expected);
    assert_eq!(agent.metric("pilotlight_agent_discovery_reconnects_total").unwrap(), 1.0);

    let mut doctor = on_node(&cluster);
    let found = output_of(doctor.arg("doctor").arg("--runtime-socket").arg(docker.socket()));
    let found = found.unwrap();
    assert!(found.contains("Docker at ") && found.contains("containers running: 2"), "{found}");
}

/// Podman's containers have their names with no daemon at all, and Compose's once its service is on.
#[test]
fn podman_alone() {
    let cluster = Cluster::start();
    cluster.node.stop_daemon().unwrap();
    let podman = Engine::podman(&cluster.node).unwrap();
    let refusal = output_of(on_node(&cluster).args(["record", "--container=cache"])).unwrap_err();
    assert!(refusal.to_string().contains("found no container runtime at "), "{refusal}");
    add_image(&podman);
    let cache = idle(&podman, &["--name=cache", "--rm"]);
    let mut first = agent(&cluster, &[]);
    let digest = podman.call(&["image", "inspect", "--format={{.Digest}}", IMAGE]).unwrap();
    assert_is_described(&wait_for_targets(&cluster, &["podman/cache/cache"])[0], &cache, &digest);
    assert_is_profiled(&cluster, &podman);
    assert_kill_is_explained(&cluster, &podman);

    first.terminate().unwrap();
    podman.start_daemon().unwrap();
    let _second = agent(&cluster, &["--no-memory"]);
    idle(&podman, &COMPOSED);
    wait_for_targets(&cluster, &["podman/cache/cache", "shop/web/shop-web-1"]);
    kill_for_memory(&cluster, &podman, "hungry");

    // A runtime that starts after the agent is found too.
    cluster.node.start_daemon().unwrap();
    cluster.node.container("plain").run("sleep", &["600"]).unwrap();
    wait_for_targets(&cluster, &["default//plain", "podman/cache/cache", "shop/web/shop-web-1"]);
}
