//! Go's own profiles: of the real control plane, and of a pod that is scraped.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use pilotlight_rig::{Kubernetes, output_of, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::site::Site;
use crate::go::{names_in, workload};

const COMPONENTS: &str = "etcd,kube-apiserver,kube-controller-manager,kube-scheduler,kubelet";
const SCRAPED: &str = r#"{pod="cache",source="scrape"}"#;
const MIB: f64 = (1 << 20) as f64;

/// The chart's values for all five components.
pub(super) fn values() -> String {
    format!(
        "--set agent.go.components={{{COMPONENTS}}} --set agent.go.etcdSecretName=etcd-client \
         --set agent.go.scrape.interval=1s"
    )
}

pub(super) fn add_etcd_secret(site: &Site) {
    let client = site.cluster.directory().join("state/pki/etcd/healthcheck-client");
    let client = client.display();
    site.kubectl(&format!("create secret tls etcd-client --cert {client}.crt --key {client}.key"));
}

/// The scraped pod lives twice, while the captures are taken.
pub(super) fn captures_and_scrapes(site: &Site) {
    site.cluster.add_bare_image("localhost/cache:1", &[workload()]).unwrap();
    let allocated = with_pod(site, one_command_captures_the_control_plane)
        + with_pod(site, pods_are_captured_with_and_without_an_agent);
    site.agent().wait_for("uplink_spool_batches", |waiting| waiting == 0);
    let total = |name: &str, function: &str| -> f64 {
        let profile = site.run(&format!("kubectl pilotlight query {name}{SCRAPED} --format json"));
        let profile: Value = serde_json::from_str(&profile).unwrap();
        let stacks = profile["stacks"].as_array().unwrap().iter();
        let own = stacks.filter(|it| it["frames"].as_array().unwrap().contains(&function.into()));
        own.map(|stack| stack["value"].as_f64().unwrap()).sum()
    };
    for (name, function, expected) in [
        ("alloc_space", "main.churn", allocated),
        ("alloc_space", "main.hold", 2.0 * 64.0 * MIB),
        ("inuse_space", "main.hold", 64.0 * MIB),
    ] {
        let found = total(name, function);
        eprintln!("{name} of {function}: {:.1} MiB, of {:.1}", found / MIB, expected / MIB);
        assert!((0.9..=1.1).contains(&(found / expected)), "{name} is {found}, not {expected}");
    }
}

/// Runs the pod for as long as `work` takes, and gives the bytes that it allocated.
fn with_pod(site: &Site, work: fn(&Site)) -> f64 {
    let metadata = json!({
        "name": "cache", "namespace": "shop", "labels": {"app": "cache"},
        "annotations": {
            "profiles.grafana.com/memory.scrape": "true", "profiles.grafana.com/memory.port": "6060",
        },
    });
    let container = json!({
        "name": "server", "image": "localhost/cache:1", "command": [workload(), ":6060"],
        "ports": [{"name": "pprof", "containerPort": 6060}],
        "resources": {"requests": {"cpu": "100m"}},
    });
    let pod = json!({"containers": [container]});
    let service = json!({
        "selector": {"app": "cache"}, "ports": [{"name": "debug", "port": 80, "targetPort": "pprof"}],
    });
    let items = [("Pod", pod), ("Service", service)].map(
        |(kind, spec)| json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec}),
    );
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
    site.cluster.apply(&list.to_string()).unwrap();
    site.kubectl("-n shop wait --for=condition=Ready --timeout 120s pod/cache");
    let mut follow = site.cluster.command("kubectl");
    follow.args(["-n", "shop", "logs", "--follow", "cache"]).stdout(Stdio::piped());
    let follow = follow.spawn().unwrap();
    let is_listed = || {
        let table = site.run("kubectl pilotlight targets");
        Ok(table.lines().any(|row| row.contains(" cache ") && row.contains(" scrape ")))
    };
    wait_until("the first scrape", is_listed).unwrap();
    work(site);
    site.kubectl("-n shop delete pod cache");
    let log = String::from_utf8(follow.wait_with_output().unwrap().stdout).unwrap();
    assert!(log.contains("/debug/pprof/heap []") && !log.contains("Bearer"), "{log}");
    log.lines().find_map(|line| line.strip_prefix("allocated ")).unwrap().parse().unwrap()
}

fn capture(site: &Site, words: &str) -> TempDir {
    let out = TempDir::new().unwrap();
    site.run(&format!("kubectl pilotlight capture {words} --out-dir {}", out.path().display()));
    out
}

fn one_command_captures_the_control_plane(site: &Site) {
    let words = format!("--component {COMPONENTS} -e cpu,heap -d 4s --format pprof,pdf,json");
    let out = std::thread::scope(|scope| {
        let capturing = scope.spawn(|| capture(site, &words));
        // Pods that fit no node are work for the controllers and the scheduler too.
        let pod = json!({
            "metadata": {"labels": {"app": "load"}},
            "spec": {"nodeSelector": {"no": "such"}, "containers": [{"name": "a", "image": "a"}]},
        });
        let load = json!({
            "apiVersion": "v1", "kind": "ReplicationController",
            "metadata": {"name": "load", "namespace": "default"},
            "spec": {"replicas": 60, "template": pod},
        });
        site.cluster.apply(&load.to_string()).unwrap();
        for _ in (0..8).take_while(|_| !capturing.is_finished()) {
            site.kubectl("get all,events,clusterroles --all-namespaces");
        }
        site.kubectl("-n default delete replicationcontroller load --wait=false");
        capturing.join().unwrap()
    });
    let ends = ["CPUProfile_TIME.json", "CPUProfile_TIME.pdf", "CPUProfile_TIME.pprof"];
    let heap = ["MemoryProfile_TIME.pprof", "MemoryProfile_TIME_alloc_space.json"];
    let ends = [&ends[..], &heap, &["MemoryProfile_TIME_alloc_space.pdf"]].concat();
    let of = |name| ends.iter().map(move |end| format!("{}_{name}_{end}", Kubernetes::NODE));
    assert_eq!(names_in(out.path()), Vec::from_iter(COMPONENTS.split(',').flat_map(of)));
    for file in fs::read_dir(out.path()).unwrap().flatten() {
        match file.path().extension().unwrap().to_str().unwrap() {
            "pdf" => assert!(fs::read(file.path()).unwrap().starts_with(b"%PDF")),
            "pprof" => assert_agrees_with_go(&file.path()),
            _ => {}
        }
    }
}

/// The total and every function's own value are those of `go tool pprof -top`.
fn assert_agrees_with_go(file: &Path) {
    let (path, name) = (file.to_str().unwrap(), file.file_name().unwrap().to_str().unwrap());
    let (end, index, unit) = match name.contains("CPUProfile") {
        true => (".json", "cpu", "ns"),
        false => ("_alloc_space.json", "alloc_space", "B"),
    };
    let ours: Value =
        serde_json::from_slice(&fs::read(path.replace(".pprof", end)).unwrap()).unwrap();
    let mut own = BTreeMap::<_, u64>::new();
    for stack in ours["stacks"].as_array().unwrap() {
        let leaf = stack["frames"].as_array().unwrap().last().unwrap().as_str().unwrap();
        *own.entry(leaf).or_default() += stack["value"].as_u64().unwrap();
    }
    own.retain(|_, value| *value > 0);

    let mut pprof = Command::new("go");
    pprof.args(["tool", "pprof", "-top", "-nodefraction=0", "-symbolize=none"]);
    let top = output_of(pprof.args(["-sample_index", index, "-unit", unit, path])).unwrap();
    let mut theirs = BTreeMap::<_, u64>::new();
    for row in top.lines().skip_while(|line| !line.contains("flat%")).skip(1) {
        let value = row.split_whitespace().next().unwrap().trim_end_matches(unit);
        let function = row.splitn(4, "% ").last().unwrap().trim();
        let function = function.trim_end_matches(" (inline)").trim_end_matches(" (partial-inline)");
        *theirs.entry(function).or_default() += value.parse::<u64>().unwrap();
    }
    theirs.retain(|_, value| *value > 0);
    let total: u64 = theirs.values().sum();
    eprintln!("{name}: {total} {unit} in {} functions", theirs.len());
    assert_eq!((ours["total"].as_u64().unwrap(), own), (total, theirs), "{name}");
    // An idle component may use no CPU in that time.
    assert!(total > 0 || (index == "cpu" && !name.contains("apiserver")), "{name} is empty");
}

fn pods_are_captured_with_and_without_an_agent(site: &Site) {
    for way in ["", "--via-apiserver"] {
        let words = "-n shop --service cache --port debug -e heap --sample-type inuse_space";
        let out = capture(site, &format!("{words} --format top {way}"));
        assert_eq!(names_in(out.path()), ["cache_server_MemoryProfile_TIME_inuse_space.txt"]);
        let file = fs::read_dir(out.path()).unwrap().next().unwrap().unwrap().path();
        assert!(fs::read_to_string(file).unwrap().contains("main.hold"));
    }
    let words = "--via-apiserver --component kube-apiserver,kubelet -e goroutine --format pprof";
    let expected = ["kubernetes_kube-apiserver", "node1_kubelet"];
    let expected = expected.map(|name| format!("{name}_GoroutineProfile_TIME.pprof"));
    assert_eq!(names_in(capture(site, words).path()), expected);

    let may = |who: &str| {
        let mut ask = site.cluster.command("kubectl");
        ask.args(["auth", "can-i", "get", "/debug/pprof/heap", "--as", who]);
        ask.output().unwrap().status.success()
    };
    assert!(may("system:serviceaccount:pilotlight:pilotlight-agent"));
    assert!(!may("system:serviceaccount:shop:default") && !may("system:anonymous"));
}
