//! V8's sampled heap: a tree of functions, each with the bytes of its objects that are still there.

use foldhash::HashMap;
use pilotlight_profile::{Frame, FrameKind, Sample, StackId, Stacks, anonymous_function};
use serde::Deserialize;
use serde_json::value::RawValue;

/// V8 keeps 128 frames.
const MAX_DEPTH: usize = 256;
/// Any program has a few new objects in use, and some code that was compiled meanwhile.
const MIN_SAMPLES: usize = 8;

#[derive(Default)]
pub(in crate::leaks) struct Heap {
    /// The objects whose stacks the kernel has taken: the hashes of each one's, and the bytes that it stands for.
    pub(in crate::leaks) objects: Vec<([u64; 3], u64)>,
    /// What the buffers that are in use have grown by, by Node's own count.
    pub(in crate::leaks) buffer_bytes: u64,
    /// V8's own tree, which has the other objects. Each node comes after its caller.
    nodes: Vec<Node>,
}

struct Node {
    caller: Option<usize>,
    function: Function,
    samples: u64,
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
    samples: Vec<Object>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Object {
    size: u64,
    node_id: u64,
    ordinal: usize,
}

/// A node as it is sent. Its children are read one at a time, as serde_json limits the depth.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Written<'a> {
    id: u64,
    call_frame: Function,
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
    /// Reads the answer to `HeapProfiler.stopSampling`. `stack_of` is given an object's ordinal and its
    /// weight, which is the bytes that it stands for.
    pub(super) fn parse(
        text: &str,
        stack_of: impl Fn(usize, u64) -> Option<[u64; 3]>,
    ) -> serde_json::Result<Self> {
        let Profile { head, samples } = serde_json::from_str::<Answer<'_>>(text)?.profile;
        let mut heap = Self::default();
        if samples.len() < MIN_SAMPLES {
            return Ok(heap);
        }
        let mut by_node = HashMap::<u64, (u64, u64)>::default();
        for Object { size: bytes, node_id, ordinal } in samples {
            match stack_of(ordinal, bytes) {
                Some(hashes) => heap.objects.push((hashes, bytes)),
                None => {
                    let sum = by_node.entry(node_id).or_default();
                    *sum = (sum.0 + 1, sum.1.saturating_add(bytes));
                }
            }
        }
        let mut waiting = Vec::from_iter(head.children.into_iter().map(|child| (child, None, 0)));
        while let Some((text, caller, depth)) = waiting.pop() {
            let Written { id, call_frame, children } = serde_json::from_str(text.get())?;
            let children = children.into_iter().filter(|_| depth < MAX_DEPTH);
            waiting.extend(children.map(|child| (child, Some(heap.nodes.len()), depth + 1)));
            let (samples, bytes) = by_node.remove(&id).unwrap_or_default();
            heap.nodes.push(Node { caller, function: call_frame, samples, bytes });
        }
        Ok(heap)
    }

    /// The bytes that have only V8's stacks.
    pub(in crate::leaks) fn bytes(&self) -> u64 {
        self.nodes.iter().map(|node| node.bytes).fold(0, u64::saturating_add)
    }

    /// Puts its stacks under `root`, with the names that the CPU profile gives their functions.
    pub(in crate::leaks) fn samples(&self, root: StackId, stacks: &mut Stacks) -> Vec<Sample> {
        let (mut placed, mut samples) = (Vec::new(), Vec::new());
        for &Node { caller, ref function, samples: count, bytes } in &self.nodes {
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
            samples.extend((bytes > 0).then(|| Sample::new(stack, count, bytes.into())));
        }
        samples
    }
}
