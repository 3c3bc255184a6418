//! The capture service, through its HTTP and gRPC APIs.

mod clocks;
mod failures;
mod listing;
mod running;
mod shared;
mod slow;
mod stored;
mod timelines;

use std::time::Duration;

use pilotlight_rig::{Agent, Collector, Container, Containerd, Workload, wait_for, wait_until};
use serde_json::{Value, json};

use crate::access::request;
use crate::batches::BINARY;

/// Longer than any test, so that the test decides when a capture ends.
const LONG: &str = "10m";

/// The status and JSON of a call under `/api/v1`. With a body it is a `POST`.
fn http(collector: &Collector, path: &str, body: Option<Value>) -> (u16, Value) {
    let url = format!("{}/api/v1/{path}", collector.url());
    let response = match body {
        Some(body) => request("POST", &url).json(&body),
        None => request("GET", &url),
    };
    let response = response.send().unwrap();
    (response.status().as_u16(), response.json().unwrap())
}

#[track_caller]
fn ok((status, answer): (u16, Value)) -> Value {
    assert_eq!(status, 200, "{answer}");
    answer
}

/// A capture's ID.
struct Capture(String);

impl Capture {
    fn start(collector: &Collector, request: Value) -> Self {
        Self(ok(http(collector, "captures", Some(request)))["id"].as_str().unwrap().to_owned())
    }

    /// Starts one, and waits until all of its targets are being sampled.
    fn sampling(collector: &Collector, request: Value) -> Self {
        let capture = Self::start(collector, request);
        wait_until("the sampling to begin", || {
            let now = capture.get(collector);
            anyhow::ensure!(now["state"] == "running", "{now}");
            Ok(outcomes(&now).iter().all(|outcome| outcome == "sampling"))
        })
        .unwrap();
        capture
    }

    fn get(&self, collector: &Collector) -> Value {
        ok(http(collector, &format!("capture?id={}", self.0), None))
    }

    fn finished(&self, collector: &Collector) -> Value {
        let finished = || Ok(Some(self.get(collector)).filter(|it| it["state"] == "finished"));
        wait_for("the capture to finish", finished).unwrap()
    }

    fn cancel(&self, collector: &Collector) -> Value {
        ok(http(collector, &format!("capture/cancel?id={}", self.0), Some(json!({}))));
        self.finished(collector)
    }

    /// `parameters` is empty, or starts with `&`.
    fn profile(&self, collector: &Collector, parameters: &str) -> Value {
        ok(http(collector, &format!("capture/profile?id={}&format=json{parameters}", self.0), None))
    }

    fn total(&self, collector: &Collector, parameters: &str) -> Duration {
        Duration::from_nanos(self.profile(collector, parameters)["total"].as_u64().unwrap())
    }
}

/// Each target's state, and after a space its cause if it has one.
fn outcomes(capture: &Value) -> Vec<String> {
    let outcome = |target: &Value| {
        let [state, cause] = ["state", "cause"].map(|field| target[field].as_str().unwrap());
        format!("{state} {cause}").trim_end().to_owned()
    };
    capture["targets"].as_array().unwrap().iter().map(outcome).collect()
}

/// Starts an agent, and waits until the collector knows its containers.
fn agent(node: &Containerd, collector: &Collector, flags: &[&str]) -> Agent {
    let agent = Agent::start(BINARY, &node.socket(), &collector.url(), flags).unwrap();
    let name = flags.iter().skip_while(|flag| **flag != "--node").nth(1).unwrap_or(&Agent::NODE);
    wait_until("the collector to know the node", || {
        let (_, answer) = http(collector, "captures", Some(json!({"nodes": ["?"]})));
        let nearest = answer["error"].as_str().and_then(|error| error.split_once("nearest"));
        Ok(nearest.is_some_and(|(_, nodes)| nodes.contains(name)))
    })
    .unwrap();
    agent
}

/// A pod in `shop` that is idle until [`burn`] is called.
fn idle_pod<'a>(node: &'a Containerd, pod: &str) -> Container<'a> {
    let spec = node.container(pod).in_pod("shop", pod, "main").file(Workload::C.build().unwrap());
    spec.run("sleep", &["600"]).unwrap()
}

/// Keeps a container busy for some seconds, and gives the CPU time that its cgroup accounts for that.
fn burn(container: &Container<'_>, seconds: &str) -> Duration {
    let before = container.cpu_time().unwrap();
    pilotlight_rig::output_of(container.exec(Workload::C.build().unwrap()).arg(seconds)).unwrap();
    container.cpu_time().unwrap() - before
}

#[track_caller]
fn assert_near(what: &str, found: Duration, expected: Duration) {
    let ratio = found.div_duration_f64(expected);
    assert!((0.9..=1.1).contains(&ratio), "{what} is {found:?}, not {expected:?}");
}
