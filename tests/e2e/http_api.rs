//! The collector's port: the HTTP API, the probes, the page and gRPC health.

use pilotlight_rig::Collector;
use serde_json::{Value, json};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::batches::{BINARY, PERIOD, block, call, store};

fn get(collector: &Collector, path: &str) -> (u16, Value) {
    let (status, body) = collector.get(path).unwrap();
    (status, serde_json::from_str(&body).unwrap())
}

/// One port answers browsers, probes and gRPC.
#[test]
fn one_port_serves_everything() {
    let collector = Collector::start(BINARY).unwrap();
    for (path, part) in
        [("/", "<title>Pilotlight"), ("/healthz", "ok"), ("/readyz", "ok"), ("/metrics", "# EOF")]
    {
        let (status, body) = collector.get(path).unwrap();
        assert!(status == 200 && body.contains(part), "{path}: {status} {body}");
    }
    let request = HealthCheckRequest::default();
    let health = call(&collector, async |channel| HealthClient::new(channel).check(request).await);
    assert_eq!(health.unwrap().get_ref().status(), ServingStatus::Serving);
}

/// Series, flame graphs and files have the documented shapes and the stored values.
#[test]
fn answers_have_the_documented_shape() {
    let collector = Collector::start(BINARY).unwrap();
    for _ in 0..2 {
        store(
            &collector,
            &block(&[("pod", "web")], &[("m;b", 300), ("m;a", 1), ("m;c", 1), ("m", 2)]),
        );
    }
    let series = json!({"series": [
        {"type": "cpu", "unit": "nanoseconds", "labels": {"pod": "web"}, "total": 608 * PERIOD}]});
    assert_eq!(get(&collector, "/api/v1/series?query=cpu&from=&to="), (200, series));

    let (_, graph) = get(&collector, "/api/v1/flamegraph?query=%7Bpod%3D%22web%22%7D&max_nodes=3");
    let nanos = |counts: [u64; 3]| counts.map(|count| count * PERIOD);
    let nodes = json!({"depth": [0, 1, 1], "frame": [0, 1, 2],
        "total": nanos([608, 4, 600]), "self": nanos([4, 4, 600])});
    assert_eq!((&graph["nodes"], &graph["total"]), (&nodes, &json!(608 * PERIOD)));
    let fields = ["name", "label", "kind", "module", "file"].map(|name| &graph["frames"][1][name]);
    assert_eq!(fields, ["[other]", "[other]", "unknown", "", ""]);

    let folded = collector.get("/api/v1/profile?format=folded").unwrap();
    assert_eq!(folded, (200, "m 4\nm;a 2\nm;b 600\nm;c 2\n".into()));
}

/// Every mistake gets a status and a JSON message that names it.
#[test]
fn errors_are_json() {
    let collector = Collector::start(BINARY).unwrap();
    for (path, expected, part) in [
        ("series?query=cpu%7B", 400, "selector"),
        ("flamegraph?from=soon", 400, "not a time"),
        ("flamegraph?max_nodes=many", 400, "max_nodes"),
        ("flamegraph?max_nodes=0", 400, "max_nodes"),
        ("flamegraph?base_query=alloc_space", 400, "cannot compare bytes with nanoseconds"),
        ("functions?sort=size", 400, "sort"),
        ("functions?limit=100001", 400, "limit: must be from 1 to 100000"),
        ("timeline?step=often", 400, "not a duration"),
        ("timeline?by=pod&function=main", 400, "not both"),
        ("profile?format=png", 400, "not a format"),
        ("nothing", 404, "no route"),
    ] {
        let (status, body) = get(&collector, &format!("/api/v1/{path}"));
        assert!(status == expected && body["error"].as_str().unwrap().contains(part), "{body}");
    }
}
