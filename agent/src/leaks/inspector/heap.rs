//! V8's sampled heap: a tree of functions, each with the bytes of its objects that are still there.

use pilotlight_profile::{Frame, FrameKind, Sample, StackId, Stacks, anonymous_function};
use serde::Deserialize;
use serde_json::value::RawValue;

/// V8 keeps 128 frames.
const MAX_DEPTH: usize = 256;
/// Any program has a few new objects in use, and some code that was compiled meanwhile.
const MIN_SAMPLES: f64 = 8.0;

#[derive(Default)]
pub(in crate::leaks) struct Heap {
    /// Each comes after its caller.
    nodes: Vec<Node>,
    interval_bytes: f64,
}

struct Node {
    caller: Option<usize>,
    function: Function,
    bytes: u64,
}

#[derive(Deserialize)]
struct Answer<'a> {
    #[serde(borrow)]
    profile: Profile<'a>,
}

#[derive(Deserialize)]
struct Profile<'a> {
    #[serde(borrow)]
    head: Written<'a>,
}

/// A node as it is sent. Its children are read one at a time, as serde_json limits the depth.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Written<'a> {
    call_frame: Function,
    self_size: f64,
    #[serde(borrow)]
    children: Vec<&'a RawValue>,
}

/// Lines and columns count from 0.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Function {
    function_name: String,
    url: String,
    line_number: i32,
    column_number: i32,
}

impl Heap {
    /// Reads the answer to `HeapProfiler.stopSampling`.
    pub(super) fn parse(text: &str, interval_bytes: f64) -> serde_json::Result<Self> {
        let head = serde_json::from_str::<Answer<'_>>(text)?.profile.head;
        let mut waiting = Vec::from_iter(head.children.into_iter().map(|child| (child, None, 0)));
        let mut heap = Self { nodes: Vec::new(), interval_bytes };
        while let Some((text, caller, depth)) = waiting.pop() {
            let Written { call_frame, self_size, children } = serde_json::from_str(text.get())?;
            let children = children.into_iter().filter(|_| depth < MAX_DEPTH);
            waiting.extend(children.map(|child| (child, Some(heap.nodes.len()), depth + 1)));
            heap.nodes.push(Node { caller, function: call_frame, bytes: self_size as u64 });
        }
        Ok(if heap.bytes() as f64 >= MIN_SAMPLES * interval_bytes { heap } else { Self::default() })
    }

    pub(in crate::leaks) fn bytes(&self) -> u64 {
        self.nodes.iter().map(|node| node.bytes).fold(0, u64::saturating_add)
    }

    /// Puts its stacks under `root`, with the names that the CPU profile gives their functions.
    pub(in crate::leaks) fn samples(&self, root: StackId, stacks: &mut Stacks) -> Vec<Sample> {
        let (mut placed, mut samples) = (Vec::new(), Vec::new());
        for &Node { caller, ref function, bytes } in &self.nodes {
            let file = function.url.trim_start_matches("file://");
            let [line, column] = [function.line_number, function.column_number]
                .map(|it| u32::try_from(it).map_or(0, |it| it + 1));
            let name = match &*function.function_name {
                "" => &anonymous_function(file, Some((line, column))),
                name => name,
            };
            let frame = Frame {
                function: name,
                file,
                start_line: line,
                kind: FrameKind::Js,
                ..Frame::default()
            };
            let stack = stacks.push_frame(caller.map_or(root, |caller| placed[caller]), &frame);
            placed.push(stack);
            let count = (bytes as f64 / self.interval_bytes).ceil() as u64;
            samples.extend((bytes > 0).then(|| Sample::new(stack, count, bytes.into())));
        }
        samples
    }
}
