//! Captures of real containers, by a real agent.

use std::process::Command;

use containerd_client::services::v1::{Container as Record, UpdateContainerRequest};
use pilotlight_rig::{Collector, Containerd, Workload, output_of};
use prost_types::{Any, FieldMask};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::{Capture, LONG, agent, assert_near, burn, http, idle_pod, ok, outcomes};
use crate::access::secrets::{Secrets, token};
use crate::batches::BINARY;

/// `grpcurl` finds the service by reflection, starts a capture by the pods' labels and watches it.
#[test]
fn grpcurl_starts_and_watches_a_capture() {
    let (node, secrets) = (Containerd::start().unwrap(), Secrets::for_each_role());
    let collector = secrets.collector(&[]);
    for (pod, hash) in [("web-1", "abc"), ("web-2", "abc"), ("web-3", "old")] {
        // No series has this label, so only the pod's own labels can match.
        let sandbox = node.container(&format!("{pod}-sandbox")).sandbox_of("shop", pod);
        sandbox.label("pod-template-hash", hash).run("sleep", &["600"]).unwrap();
        let main = node.container(pod).in_pod("shop", pod, "main");
        match pod {
            "web-1" => main.run(Workload::C.build().unwrap(), &["600"]).unwrap(),
            _ => main.run("sleep", &["600"]).unwrap(),
        };
    }
    let token_file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&token_file, token("agent")).unwrap();
    let flags = ["--token-file", token_file.path().to_str().unwrap()];
    let _agent =
        pilotlight_rig::Agent::start(BINARY, &node.socket(), &collector.url(), &flags).unwrap();
    let grpcurl = |role: &str, rpc: &str, request: Value| {
        let mut grpcurl = Command::new("grpcurl");
        grpcurl.args(["-plaintext", "-H", &format!("Authorization: Bearer {}", token(role))]);
        grpcurl.args(["-d", &request.to_string(), &collector.address().to_string()]);
        let printed = output_of(grpcurl.arg(format!("pilotlight.v1.CaptureService/{rpc}")))?;
        let messages = serde_json::Deserializer::from_str(&printed).into_iter();
        anyhow::Ok(messages.collect::<Result<Vec<Value>, _>>()?)
    };

    let request = json!({
        "namespace": "shop", "selector": "pod-template-hash in (abc,def)", "duration": "3s",
        "requested_by": "on-call", "reason": "slow checkout",
    });
    let start = || match grpcurl("capture", "StartCapture", request.clone()) {
        Err(error) if error.to_string().contains("no agent reports") => Ok(None),
        started => started.map(Some),
    };
    let id = pilotlight_rig::wait_for("the agent's containers", start).unwrap()[0]["id"].clone();
    let updates = grpcurl("read", "WatchCapture", json!({"id": id})).unwrap();
    let last = updates.last().unwrap();
    let targets = last["targets"].as_array().unwrap().iter();
    let targets: Vec<_> = targets.map(|it| json!([it["pod"], it["state"]])).collect();
    assert_eq!(targets, [json!(["web-1", "STATE_DONE"]), json!(["web-2", "STATE_DONE"])], "{last}");
    assert_ne!(last["targets"][0]["results"][0]["samples"], Value::Null, "{last}");

    let listed = &grpcurl("read", "ListCaptures", json!({})).unwrap()[0]["captures"][0];
    let who = [&listed["request"]["requestedBy"], &listed["requestedFrom"]];
    assert_eq!(who, ["on-call", "127.0.0.1"]);
    assert_eq!(listed["request"]["reason"], "slow checkout");
    let refusal = grpcurl("read", "CancelCapture", json!({"id": id})).unwrap_err();
    assert!(refusal.to_string().contains("PermissionDenied"), "{refusal}");
}

/// Captures at different rates each get the time of their own window, and so does the continuous data.
#[test]
fn overlapping_captures_and_continuous_data_each_have_the_right_total() {
    let (node, collector) = (Containerd::start().unwrap(), Collector::start(BINARY).unwrap());
    let pod = idle_pod(&node, "web-1");
    let mut agent = agent(&node, &collector, &["--frequency", "199"]);
    let at = |hertz: u32| json!({"pods": ["web-1"], "frequency": hertz, "duration": LONG});

    let first = Capture::sampling(&collector, at(499));
    let alone = burn(&pod, "2");
    let second = Capture::sampling(&collector, at(997));
    let together = burn(&pod, "2");
    assert_eq!(outcomes(&first.cancel(&collector)), ["partial cancelled"]);
    let after = burn(&pod, "1");
    second.cancel(&collector);
    assert!(agent.terminate().unwrap().success());

    assert_near("the first capture", first.total(&collector, ""), alone + together);
    assert_near("the second capture", second.total(&collector, ""), together + after);
    let continuous = std::time::Duration::from_nanos(collector.total("cpu").unwrap());
    assert_near("the continuous data", continuous, alone + together + after);
    assert!(first.profile(&collector, "").to_string().contains("heavy"));
}

/// An opted-out pod and an impossible event fail alone, and what the agent leaves out is not named.
#[test]
fn each_target_and_event_has_its_own_outcome() {
    let (node, collector) = (Containerd::start().unwrap(), Collector::start(BINARY).unwrap());
    node.container("sandbox").sandbox_of("shop", "vault-1").run("sleep", &["600"]).unwrap();
    opt_out(&node, "sandbox");
    let _pods = ["vault-1", "web-1"].map(|pod| idle_pod(&node, pod));
    node.container("hidden").in_pod("secret", "hidden-1", "main").run("sleep", &["600"]).unwrap();
    let _agent = agent(&node, &collector, &["--exclude-namespaces", "secret"]);

    let request = json!({"nodes": ["node-1"], "events": ["alloc", "wall"], "duration": "1s"});
    let capture = Capture::start(&collector, request);
    let watched = collector.get(&format!("/api/v1/capture/watch?id={}", capture.0)).unwrap().1;
    let last: Value = serde_json::from_str(watched.lines().last().unwrap()).unwrap();
    assert_eq!(outcomes(&last), ["failed opted_out", "partial engine_failed"], "{last}");
    let [refused, partial] = [0, 1].map(|index| last["targets"][index]["message"].to_string());
    assert!(
        refused.contains("pilotlight.dev/profile") && partial.contains("needs a JVM"),
        "{last}"
    );
    assert_eq!(capture.profile(&collector, "&event=wall")["type"], "wall");
    let graph =
        ok(http(&collector, &format!("capture/flamegraph?id={}&event=wall", capture.0), None));
    assert!(graph["warnings"][0].as_str().unwrap().starts_with("vault-1/main has no wall profile"));
    assert_eq!(http(&collector, &format!("capture/profile?id={}", capture.0), None).0, 409);

    let (status, answer) = http(&collector, "captures", Some(json!({"pods": ["web"]})));
    let message = "no running container matches pod web (nearest: web-1, vault-1)";
    assert_eq!((status, answer), (404, json!({"error": message})));
}

/// A fifth capture on a node fails at once, and there is room again when one has ended.
#[test]
fn node_takes_four_captures_at_once() {
    let (node, collector) = (Containerd::start().unwrap(), Collector::start(BINARY).unwrap());
    let _pod = idle_pod(&node, "web-1");
    let _agent = agent(&node, &collector, &[]);
    let request = || json!({"container": "main", "duration": LONG});
    let running = [(); 4].map(|()| Capture::sampling(&collector, request()));
    let fifth = Capture::start(&collector, request()).finished(&collector);
    assert_eq!(outcomes(&fifth), ["failed node_busy"]);
    running[0].cancel(&collector);
    Capture::sampling(&collector, request());
}

/// Gives a sandbox the annotation, in the record where containerd's CRI plugin would keep it.
fn opt_out(node: &Containerd, sandbox: &str) {
    let annotations = json!({"pilotlight.dev/profile": "false"});
    let value = json!({"Metadata": {"Config": {"annotations": annotations}}}).to_string().into();
    let metadata = Any { type_url: "sandbox.Metadata".into(), value };
    let extensions = [("io.cri-containerd.sandbox.metadata".into(), metadata)].into();
    let mut request = tonic::Request::new(UpdateContainerRequest {
        container: Some(Record { id: sandbox.into(), extensions, ..Record::default() }),
        update_mask: Some(FieldMask { paths: vec!["extensions".into()] }),
    });
    request.metadata_mut().insert("containerd-namespace", "k8s.io".parse().unwrap());
    Runtime::new().unwrap().block_on(async {
        let client = containerd_client::Client::from_path(node.socket()).await.unwrap();
        client.containers().update(request).await.unwrap();
    });
}
