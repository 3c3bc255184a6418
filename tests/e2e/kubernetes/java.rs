//! Captures of Java pods, by an agent with the chart's default capabilities.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use pilotlight_rig::{java, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::site::Site;
use crate::jvm::site::assert_hot;

const PODS: [&str; 3] = ["orders-0", "orders-1", "orders-2"];

/// The pods are not root, have a read-only root, and have no shell. Each engine finds the hot
/// method of each of its events in all three.
pub(super) fn one_command_captures_three_pods(site: &Site) {
    let jdks = [17, 21, if java::newer_async_profiler().is_some() { 25 } else { 17 }];
    let files = jdks.map(|jdk| java::image_files(&java::jdk(jdk).unwrap()).unwrap()).concat();
    site.cluster.add_bare_image("localhost/orders:1", &files).unwrap();
    PODS.iter()
        .zip(jdks)
        .for_each(|(name, jdk)| site.cluster.apply(&pod(name, jdk).to_string()).unwrap());
    site.kubectl("-n shop wait --for=condition=Ready --timeout 120s pods -l team=orders");
    for pod in PODS {
        let ready = || Ok(site.kubectl(&format!("-n shop logs {pod}")).contains("ready"));
        wait_until("the JVM to start", ready).unwrap();
    }
    let listed = || site.targets().iter().filter(|labels| labels["label_team"] == "orders").count();
    wait_until("the pods to be targets", || Ok(listed() == 3)).unwrap();

    // One JVM has one timer, so these go apart.
    for (engine, events) in [
        ("async-profiler", "cpu,alloc,lock"),
        ("async-profiler", "wall"),
        ("async-profiler", "itimer"),
        ("jfr", "cpu,alloc,lock"),
    ] {
        // On a busy machine, the process's timer gives the fewest samples.
        let (out, seconds) = (TempDir::new().unwrap(), if events == "itimer" { 6 } else { 3 });
        site.run(&format!(
            "kubectl pilotlight capture -n shop -l team=orders --duration {seconds}s --engine {engine} \
             --event {events} --format json --name {{pod}}_{{event}} --out-dir {}",
            out.path().display()
        ));
        for (pod, event) in PODS.iter().flat_map(|pod| events.split(',').map(move |it| (pod, it))) {
            eprint!("{engine}, {pod}, ");
            let profile = fs::read(out.path().join(format!("{pod}_{event}.json"))).unwrap();
            assert_hot(&serde_json::from_slice(&profile).unwrap(), event);
        }
    }
    // The chart's capabilities are enough for probes, in a pod that has none.
    let out = TempDir::new().unwrap();
    let (pod, out) = (PODS[1], out.path().display());
    site.run(&format!("kubectl pilotlight capture -n shop --pod {pod} -d 2s --engine ebpf -e leaks --out-dir {out}"));
    let pods = site.cluster.get(&["-n", "shop", "pods", "-l", "team=orders"]).unwrap();
    for pod in pods["items"].as_array().unwrap() {
        assert_eq!(pod["status"]["phase"], "Running");
    }
    deleted_pod_gives_a_partial_profile(site);
    site.kubectl("-n shop delete pods -l team=orders --wait=false");
}

fn deleted_pod_gives_a_partial_profile(site: &Site) {
    let out = TempDir::new().unwrap();
    let mut capture = site.cluster.command("kubectl");
    capture.args(["pilotlight", "capture", "-n", "shop", "--pod", PODS[0], "-d", "10m"]);
    capture.args(["--format", "json", "--name", "{pod}"]).current_dir(&out).stderr(Stdio::piped());
    let mut capture = capture.spawn().unwrap();
    let mut lines = BufReader::new(capture.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.ends_with(": sampling")));
    // The time in which it has something to sample.
    std::thread::sleep(Duration::from_secs(3));
    site.kubectl(&format!("-n shop delete pod {} --wait=false", PODS[0]));
    let said = Vec::from_iter(lines).join("\n");
    assert!(capture.wait().unwrap().success(), "{said}");
    assert!(said.contains("0 done, 1 partial") && said.contains("pod was deleted"), "{said}");
    let profile = fs::read(out.path().join(format!("{}.json", PODS[0]))).unwrap();
    assert_hot(&serde_json::from_slice(&profile).unwrap(), "cpu");
}

/// The JDK is mounted from the node, which saves packing and importing it.
fn pod(name: &str, jdk: u32) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": name, "namespace": "shop", "labels": {"team": "orders"}},
        "spec": {
            "restartPolicy": "Never",
            "securityContext": {
                "runAsUser": 1000, "runAsGroup": 3000, "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [{
                "name": "server", "image": "localhost/orders:1",
                "command": ["/jdk/bin/java", "-Xmx64m", "-cp", java::classes().unwrap(), "Hot"],
                "securityContext": {
                    "readOnlyRootFilesystem": true, "allowPrivilegeEscalation": false,
                    "capabilities": {"drop": ["ALL"]},
                },
                "volumeMounts": [
                    {"name": "jdk", "mountPath": "/jdk", "readOnly": true},
                    {"name": "tmp", "mountPath": "/tmp"},
                ],
            }],
            "volumes": [
                {"name": "jdk", "hostPath": {"path": java::jdk(jdk).unwrap()}},
                {"name": "tmp", "emptyDir": {}},
            ],
        },
    })
}
