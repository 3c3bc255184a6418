//! The agent's stacks of one container.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use pilotlight_rig::Collector;
use serde_json::Value;

#[derive(Clone, Debug)]
pub(super) struct Frame {
    pub(super) name: String,
    pub(super) kind: String,
    pub(super) file: String,
}

/// From the root down, with its weight.
pub(super) type Stack<F> = (Vec<F>, f64);

/// `seconds` are since the epoch. A stack's weight is its CPU time.
pub(super) fn of_container(
    collector: &Collector,
    id: &str,
    seconds: Range<u64>,
) -> Result<Vec<Stack<Frame>>> {
    let Range { start, end } = seconds;
    let path = format!(
        "/api/v1/flamegraph?from={start}&to={end}&max_nodes=1000000&query=cpu%7Bcontainer%3D%22{id}%22%7D"
    );
    let (status, text) = collector.get(&path)?;
    ensure!(status == 200, "the collector refused {path}: {text}");
    let graph: Value = serde_json::from_str(&text)?;
    let column = |name: &str| {
        graph["nodes"][name].as_array().into_iter().flatten().filter_map(Value::as_u64)
    };
    let mut path = Vec::new();
    let mut stacks = Vec::new();
    for ((depth, frame), own) in column("depth").zip(column("frame")).zip(column("self")) {
        let frame = graph["frames"].get(frame as usize).context("a node has no frame")?;
        let text = |field: &str| frame[field].as_str().unwrap_or_default().to_owned();
        path.truncate(depth as usize);
        path.push(Frame { name: text("name"), kind: text("kind"), file: text("file") });
        // The first is the process.
        let is_program = path[0].name != super::FILLER;
        stacks.extend(
            (own > 0 && is_program).then(|| (path.iter().skip(1).cloned().collect(), own as f64)),
        );
    }
    Ok(stacks)
}
