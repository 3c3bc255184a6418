//! A capture and its request in JSON.

use pilotlight_profile::time::timestamp;
use pilotlight_proto::v1::{Capture, CaptureTarget, StartCaptureRequest};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// A misspelt field is refused: passing over `pod` for `pods` would capture the whole namespace.
#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct RequestView {
    namespace: String,
    selector: String,
    pods: Vec<String>,
    container: String,
    nodes: Vec<String>,
    events: Vec<String>,
    duration: String,
    frequency: u32,
    engine: String,
    requested_by: String,
    reason: String,
    /// Makes it a Go capture, from this port of the pods.
    #[serde(skip_serializing)]
    pub(super) port: String,
}

/// Converts between two structs that have the fields of a request.
macro_rules! same_fields {
    ($from:ty => $to:ty $(, $lacking:ident)?) => {
        impl From<$from> for $to {
            fn from(it: $from) -> Self {
                Self {
                    namespace: it.namespace,
                    selector: it.selector,
                    pods: it.pods,
                    container: it.container,
                    nodes: it.nodes,
                    events: it.events,
                    duration: it.duration,
                    frequency: it.frequency,
                    engine: it.engine,
                    requested_by: it.requested_by,
                    reason: it.reason,
                    $($lacking: String::new(),)?
                }
            }
        }
    };
}

same_fields!(RequestView => StartCaptureRequest);
same_fields!(StartCaptureRequest => RequestView, port);

pub(super) fn of(capture: Capture) -> Value {
    let (state, counts) = (capture.state(), capture.counts.unwrap_or_default());
    json!({
        "id": capture.id,
        "state": state_name(state.as_str_name()),
        "cancelled": capture.cancelled,
        "request": capture.request.map(RequestView::from),
        "duration_nanos": capture.duration_nanos,
        "requested_from": capture.requested_from,
        "created": time(capture.created_unix_nanos),
        "deadline": time(capture.deadline_unix_nanos),
        "counts": {
            "total": counts.total,
            "done": counts.done,
            "partial": counts.partial,
            "failed": counts.failed,
        },
        "selector": capture.selector,
        "warnings": capture.warnings,
        "targets": capture.targets.iter().map(target).collect::<Value>(),
    })
}

fn target(target: &CaptureTarget) -> Value {
    let results = target.results.iter().map(
        |it| json!({"event": it.event, "engine": it.engine, "error": it.error, "samples": it.samples}),
    );
    let originals = (target.originals.iter())
        .map(|it| json!({"extension": it.extension, "size_bytes": it.size_bytes}));
    json!({
        "index": target.index,
        "node": target.node,
        "namespace": target.namespace,
        "workload": target.workload,
        "pod": target.pod,
        "container": target.container,
        "image": target.image,
        "container_id": target.container_id,
        "state": state_name(target.state().as_str_name()),
        "cause": target.cause,
        "message": target.message,
        "notes": target.notes,
        "started": time(target.started_unix_nanos),
        "ended": time(target.ended_unix_nanos),
        "results": results.collect::<Value>(),
        "originals": originals.collect::<Value>(),
    })
}

fn state_name(in_protobuf: &str) -> String {
    in_protobuf.trim_start_matches("STATE_").to_lowercase()
}

fn time(unix_nanos: i64) -> Option<String> {
    (unix_nanos != 0).then(|| timestamp(unix_nanos).to_string())
}
