//! Reads stacks: the agent's of one container, and other profilers' folded text.

use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use pilotlight_rig::Collector;
use serde_json::Value;

/// V8's profiler keeps collections apart from the function that set them off.
pub(super) const V8_COLLECTION: &str = "Heap::CollectGarbage(";

#[derive(Debug)]
pub(super) struct Frame {
    pub(super) name: String,
    pub(super) kind: String,
    pub(super) file: String,
}

/// Frames from the root down, and their weight.
pub(super) type Stack<F> = (Vec<F>, f64);

/// `range` holds the API's `from` and `to`. A stack begins with its process, and weighs its CPU time.
pub(super) fn of_container(
    collector: &Collector,
    id: &str,
    range: &str,
) -> Result<Vec<Stack<Rc<Frame>>>> {
    let path = format!(
        "/api/v1/flamegraph?{range}&max_nodes=1000000&query=cpu%7Bcontainer%3D%22{id}%22%7D"
    );
    let (status, text) = collector.get(&path)?;
    ensure!(status == 200, "the collector refused {path}: {text}");
    let graph: Value = serde_json::from_str(&text)?;
    let frames = Vec::from_iter(items(&graph["frames"]).map(|frame| {
        let text = |field: &str| frame[field].as_str().unwrap_or_default().to_owned();
        Rc::new(Frame { name: text("name"), kind: text("kind"), file: text("file") })
    }));
    let column = |name: &str| items(&graph["nodes"][name]).filter_map(Value::as_u64);
    let mut path = Vec::new();
    let mut stacks = Vec::new();
    for ((depth, frame), own) in column("depth").zip(column("frame")).zip(column("self")) {
        path.truncate(depth as usize);
        path.push(Rc::clone(frames.get(frame as usize).context("a node has no frame")?));
        stacks.extend((own > 0).then(|| (path.clone(), own as f64)));
    }
    Ok(stacks)
}

/// Keeps the frames to which `name` gives a name.
pub(super) fn of_folded(text: &str, name: impl Fn(&str) -> Option<String>) -> Vec<Stack<String>> {
    let stack = |line: &str| {
        let (frames, count) = line.rsplit_once(' ')?;
        Some((frames.split(';').filter_map(&name).collect(), count.parse().ok()?))
    };
    text.lines().filter_map(stack).collect()
}

/// The agent's name for a frame of async-profiler's, if that is a Java method.
pub(super) fn java_method(frame: &str) -> Option<String> {
    let is_method = frame.contains('/') && !frame.starts_with('/') && !frame.contains(' ');
    is_method.then(|| frame.replace('/', "."))
}

/// The items of a JSON array. Any other value has none.
pub(super) fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}
