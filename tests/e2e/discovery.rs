//! Discovery, against a real containerd.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use pilotlight_agent::discovery::{self, Config};
use pilotlight_agent::target::{CgroupId, Target, Targets};
use pilotlight_rig::{
    Cgroup, Container, ContainerSpec, Containerd, output_of, wait_for, wait_until,
};
use prometheus_client::registry::Registry;
use tokio::runtime::Runtime;
use tokio::sync::watch;

/// Discovery, following a node in the background.
pub(crate) struct Following {
    targets: watch::Receiver<Targets>,
    registry: Registry,
    _runtime: Runtime,
}

impl Following {
    pub(crate) fn start(config: Config) -> Self {
        let (runtime, mut registry) = (Runtime::new().unwrap(), Registry::default());
        let targets = runtime.block_on(discovery::start(config, &mut registry)).unwrap().targets;
        Self { targets, registry, _runtime: runtime }
    }

    pub(crate) fn targets(&self) -> Targets {
        self.targets.borrow().clone()
    }

    fn get(&self, id: &str) -> Option<Arc<Target>> {
        self.targets.borrow().values().find(|t| t.container_id.as_deref() == Some(id)).cloned()
    }

    fn wait_for(&self, id: &str) -> Arc<Target> {
        wait_for(id, || Ok(self.get(id))).unwrap()
    }

    fn has_metric(&self, line: &str) -> bool {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).unwrap();
        text.lines().any(|found| found == line)
    }
}

fn config(containerd: &Containerd) -> Config {
    Config { sockets: vec![containerd.socket()], ..Config::default() }
}

fn idle(spec: ContainerSpec<'_>) -> Container<'_> {
    spec.run("sleep", &["600"]).unwrap()
}

fn id_of(cgroup: &Cgroup) -> CgroupId {
    CgroupId(cgroup.directory().metadata().unwrap().ino())
}

fn labels(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
}

/// The first listing holds the containers of every namespace, by cgroup, and no sandbox.
#[test]
fn running_containers_are_listed_with_their_labels() {
    let node = Containerd::start().unwrap();
    let pod = "web-7d4b9c8f6-x2x9z";
    let plain = idle(node.container("cache").namespace("moby").image("localhost/cache:7"));
    let sandbox =
        node.container("b0").sandbox_of("shop", pod).label("pod-template-hash", "7d4b9c8f6");
    idle(sandbox.label("app.kubernetes.io/name", "web"));
    let server = idle(node.container("a1").in_pod("shop", pod, "server"));
    node.container("done").run("true", &[]).unwrap().wait().unwrap();

    let targets = Runtime::new().unwrap().block_on(discovery::snapshot(&config(&node))).unwrap();
    assert_eq!(targets.len(), 2, "{targets:#?}");
    let expected = [("container", "cache"), ("image", "localhost/cache:7"), ("namespace", "moby")];
    assert_eq!(targets[&id_of(plain.cgroup())].labels, labels(&expected));
    let expected = [
        ("container", "server"),
        ("image", "localhost/sleep:1"),
        ("label_app_kubernetes_io_name", "web"),
        ("namespace", "shop"),
        ("pod", pod),
        ("workload", "web"),
    ];
    assert_eq!(targets[&id_of(server.cgroup())].labels, labels(&expected));
}

/// Events add and remove containers, in new namespaces too, and an exec's end removes nothing.
#[test]
fn containers_are_followed_as_they_come_and_go() {
    let node = Containerd::start().unwrap();
    let following = Following::start(config(&node));
    assert!(following.targets.borrow().is_empty());

    idle(node.container("sandbox").sandbox_of("shop", "db-0").label("tier", "data"));
    let db = idle(node.container("db").in_pod("shop", "db-0", "postgres"));
    let target = following.wait_for("db");
    assert_eq!(target.directory, db.cgroup().directory());
    assert_eq!(target.labels["label_tier"], "data");

    output_of(&mut db.exec("true")).unwrap();
    idle(node.container("later"));
    following.wait_for("later");
    assert!(following.get("db").is_some());

    db.remove().unwrap();
    wait_until("db to go", || Ok(following.get("db").is_none())).unwrap();
    assert_eq!(following.targets.borrow().len(), 1);
}

/// Known containers stay while containerd is away, and what changed meanwhile is caught up with.
#[test]
fn containerd_restart_keeps_targets_and_resyncs() {
    let node = Containerd::start().unwrap();
    let (_stays, dies) = (idle(node.container("stays")), idle(node.container("dies")));
    let mut following = Following::start(config(&node));
    following.targets.mark_unchanged();

    node.stop_daemon().unwrap();
    wait_until("the loss", || Ok(following.has_metric("discovery_connected 0"))).unwrap();
    assert!(!following.targets.has_changed().unwrap());
    assert_eq!(following.targets.borrow().len(), 2);

    dies.cgroup().kill().unwrap();
    node.start_daemon().unwrap();
    idle(node.container("new"));
    following.wait_for("new");
    wait_until("the dead one to go", || Ok(following.get("dies").is_none())).unwrap();
    assert!(following.get("stays").is_some());

    idle(node.container("newer"));
    following.wait_for("newer");
    assert!(following.has_metric("discovery_reconnects_total 1"));
}

/// A container is its whole cgroup, even when its first process has moved to a child of it.
#[test]
fn process_in_a_child_cgroup_names_the_container() {
    let node = Containerd::start().unwrap();
    let web = idle(node.container("web").cgroup("pod1.slice/cri-containerd-web.scope"));
    let child = web.cgroup().child("init").unwrap().directory();
    std::fs::write(child.join("cgroup.procs"), web.cgroup().pids().unwrap()[0].to_string())
        .unwrap();
    assert_eq!(Following::start(config(&node)).wait_for("web").directory, web.cgroup().directory());
}

/// An unknown layout is counted and kept, unless the container shares its shim's cgroup.
#[test]
fn unknown_layout_is_kept_and_a_shared_cgroup_is_not() {
    let node = Containerd::start().unwrap();
    let odd = idle(node.container("odd").cgroup("jobs/7"));
    let shared = idle(node.container("shared"));
    let daemons = node.containers_cgroup().unwrap().directory().with_file_name("daemons");
    let pid = shared.cgroup().pids().unwrap()[0];
    std::fs::write(daemons.join("cgroup.procs"), pid.to_string()).unwrap();

    let following = Following::start(config(&node));
    assert_eq!(following.targets.borrow().keys().collect::<Vec<_>>(), [&id_of(odd.cgroup())]);
    assert!(following.has_metric("discovery_unknown_layout_total 1"));
    assert!(following.has_metric("discovery_shared_cgroup_total 1"));
}

/// With the host profiled, services are units, and no part of a pod can count as the host.
#[test]
fn host_has_units_and_excludes_pods() {
    let node = Containerd::start().unwrap();
    let parent = node.containers_cgroup().unwrap();
    let service = parent.child("system.slice/kubelet.service").unwrap();
    let sandbox = idle(node.container("s").sandbox_of("shop", "web").cgroup("kubepods/pod1/s"));
    let app = idle(node.container("a").in_pod("shop", "web", "app").cgroup("kubepods/pod1/a"));

    let targets = Following::start(Config { host: true, ..config(&node) }).targets.borrow().clone();
    assert_eq!(targets[&id_of(&service)].labels, labels(&[("unit", "kubelet.service")]));
    assert!(targets[&id_of(&parent.child("kubepods").unwrap())].excluded);
    assert!(targets[&id_of(sandbox.cgroup())].excluded);
    assert!(!targets[&id_of(app.cgroup())].excluded);
    let root = discovery::find_hierarchy("/sys/fs/cgroup".as_ref()).unwrap();
    let catch_all = targets.values().find(|target| target.directory == root).unwrap();
    assert_eq!(catch_all.labels, labels(&[("unit", "host")]));
}

/// A socket that was asked for has to be there, even where the host would do without one.
#[test]
fn explicit_wrong_socket_is_always_an_error() {
    let sockets = vec!["/nonexistent/containerd.sock".into()];
    let config = Config { sockets, host_without_runtime: true, ..Config::default() };
    let error = Runtime::new().unwrap().block_on(discovery::snapshot(&config)).unwrap_err();
    let message = error.to_string();
    assert!(message.starts_with("cannot open /nonexistent/containerd.sock: No such"), "{message}");
    assert!(message.contains("--runtime-socket"), "{message}");
}

/// containerd's other socket, and one whose PIDs are not the agent's, are refused with the cause.
#[test]
fn socket_of_the_wrong_kind_is_explained() {
    let runtime = Runtime::new().unwrap();
    let node = Containerd::start().unwrap();
    let sockets = vec![node.socket().with_extension("sock.ttrpc")];
    let ttrpc = Config { sockets, ..Config::default() };
    let message = runtime.block_on(discovery::snapshot(&ttrpc)).unwrap_err().to_string();
    assert!(message.contains("does not answer as a container runtime does"), "{message}");

    let nested = Containerd::start_nested().unwrap();
    let message = runtime.block_on(discovery::snapshot(&config(&nested))).unwrap_err().to_string();
    assert!(message.contains("hostPID"), "{message}");
}
