//! A capture and its request in JSON. `proto/build.rs` lets the messages give their own fields.

use pilotlight_profile::time::timestamp;
use pilotlight_proto::v1::{Capture, CaptureTarget, StartCaptureRequest, capture, capture_target};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A container is a target if it passes each of `namespace`, `selector`, `pods`, `container` and
/// `nodes` that is given, and one must be.
// A misspelt field is refused: passing over `pod` for `pods` would capture the whole namespace.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct CaptureRequest {
    /// `*` for every namespace. Without it, matches in several namespaces are refused.
    namespace: String,
    /// As for `kubectl -l`, on the pod's labels as Kubernetes has them.
    selector: String,
    /// Whole names.
    pods: Vec<String>,
    /// Its name. Under containerd outside Kubernetes, that is its ID.
    container: String,
    nodes: Vec<String>,
    /// Any of `cpu`, `offcpu`, `wall`, `leaks`, `alloc`, `lock` and `itimer`. With `port`, any of `cpu`,
    /// `heap`, `mutex`, `block` and `goroutine`. None means `cpu`.
    events: Vec<String>,
    /// From 1s to 10m. By default 30s, unless there is a `last`.
    duration: String,
    /// How far to look back, from 1s to 5m. Without a `duration`, the capture is of that time alone,
    /// and its events are `cpu` and `offcpu`. With one, its timeline begins so much earlier.
    last: String,
    /// For a capture of the past alone: how long ago that time ended. With `last`, at most 5m.
    ago: String,
    /// Samples a second, up to 999. 0 is the engine's own, which is 99 for eBPF.
    frequency: u32,
    /// What the probes for `leaks` may cost a process, in percent of its CPU time. 0 means 10.
    budget_percent: u32,
    /// `auto`, which is the default, `ebpf`, `async-profiler` or `jfr`.
    engine: String,
    /// Who, as the client states it.
    requested_by: String,
    reason: String,
    /// Makes it a Go capture, from the port of this name or number that the pods declare.
    pub(super) port: String,
}

impl From<CaptureRequest> for StartCaptureRequest {
    fn from(request: CaptureRequest) -> Self {
        Self {
            namespace: request.namespace,
            selector: request.selector,
            pods: request.pods,
            container: request.container,
            nodes: request.nodes,
            events: request.events,
            duration: request.duration,
            last: request.last,
            ago: request.ago,
            frequency: request.frequency,
            budget_percent: request.budget_percent,
            engine: request.engine,
            requested_by: request.requested_by,
            reason: request.reason,
        }
    }
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Capture")]
pub(crate) struct CaptureView {
    state: capture::State,
    #[schemars(extend("format" = "date-time"))]
    created: String,
    /// Targets that have no result by then fail.
    #[schemars(extend("format" = "date-time"))]
    deadline: String,
    /// Fixed at the start. Empty in a list of captures.
    targets: Vec<TargetView>,
    #[serde(flatten)]
    rest: Capture,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "CaptureTarget")]
struct TargetView {
    state: capture_target::State,
    /// When the sampling began, in RFC 3339 by the collector's clock. Null until then.
    started: Option<String>,
    ended: Option<String>,
    #[serde(flatten)]
    rest: CaptureTarget,
}

impl From<Capture> for CaptureView {
    fn from(mut capture: Capture) -> Self {
        let time = |unix_nanos| (unix_nanos != 0).then(|| timestamp(unix_nanos).to_string());
        let target = |target: CaptureTarget| TargetView {
            state: target.state(),
            started: time(target.started_unix_nanos),
            ended: time(target.ended_unix_nanos),
            rest: target,
        };
        capture.counts.get_or_insert_default();
        Self {
            state: capture.state(),
            created: timestamp(capture.created_unix_nanos).to_string(),
            deadline: timestamp(capture.deadline_unix_nanos).to_string(),
            targets: capture.targets.drain(..).map(target).collect(),
            rest: capture,
        }
    }
}
