//! V8's `.cpuprofile`, which `node --cpu-prof` and Chrome's developer tools save.

use foldhash::HashMap;
use serde::Deserialize;

use super::json::invalid;
use super::{Contents, Kind, Limits, Result, check_depth};
use crate::{Block, Frame, FrameKind, ProfileType, Sample, Slice, StackId, Stacks};

/// A whole `.cpuprofile`. Times are in microseconds, on a clock that starts anywhere.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct File {
    /// The call tree, with its root first.
    nodes: Vec<Node>,
    start_time: f64,
    end_time: f64,
    /// The node that was running at each sample.
    samples: Vec<u32>,
    /// From the sample before to each.
    time_deltas: Vec<f64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Node {
    id: u32,
    call_frame: CallFrame,
    #[serde(default)]
    children: Vec<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CallFrame {
    function_name: String,
    #[serde(default)]
    url: String,
    /// Of the function's start, from 0. It is -1 for V8's own code.
    line_number: Option<i64>,
    column_number: Option<i64>,
}

pub(super) fn read(file: File, limits: Limits) -> Result<Contents> {
    limits.check_rows(file.nodes.len(), "stacks")?;
    limits.check_rows(file.samples.len(), "values")?;
    if file.samples.len() != file.time_deltas.len() {
        return Err(invalid("`samples` and `timeDeltas` differ in length"));
    }
    let mut stacks = Stacks::default();
    let stack_of_node = intern_tree(&file.nodes, &mut stacks)?;

    let mut time = file.start_time;
    let mut times = Vec::with_capacity(file.samples.len());
    for (&node, delta) in file.samples.iter().zip(&file.time_deltas) {
        time += delta;
        times.push((time, node));
    }
    // V8 can write samples out of order, with a negative delta.
    times.sort_by(|a, b| a.0.total_cmp(&b.0));
    let ends = times.iter().skip(1).map(|next| next.0).chain([file.end_time]);
    let mut sums = HashMap::<StackId, (u64, u128)>::default();
    for (&(start, node), end) in times.iter().zip(ends) {
        let stack = stack_of_node.get(&node).ok_or_else(|| invalid("a sample has no node"))?;
        let (count, nanos) = sums.entry(*stack).or_default();
        *count += 1;
        *nanos += u128::from(((end - start) * 1000.0).round() as u64);
    }

    let sample = |(stack, (count, nanos))| Sample::new(stack, count, nanos);
    let mut wall: Vec<Sample> = sums.into_iter().map(sample).collect();
    wall.sort_by_key(|sample| sample.stack);
    let is_idle =
        |stack| stacks.walk(stack).next().is_some_and(|id| stacks.get(id).function == "(idle)");
    let busy = wall.iter().filter(|sample| !is_idle(sample.stack)).cloned().collect();
    let slices = vec![
        Slice::timeless(ProfileType::cpu(), 0, busy),
        Slice::timeless(ProfileType::named("wall"), 0, wall),
    ];
    Ok(Contents::new(Kind::CpuProfile, Block { stacks, slices }))
}

fn intern_tree(nodes: &[Node], stacks: &mut Stacks) -> Result<HashMap<u32, StackId>> {
    let root = nodes.first().ok_or_else(|| invalid("`nodes` is empty"))?;
    let by_id: HashMap<u32, &Node> = nodes.iter().map(|node| (node.id, node)).collect();
    let mut stack_of_node = HashMap::from_iter([(root.id, StackId::ROOT)]);
    let mut callers = vec![(root, StackId::ROOT, 0)];
    while let Some((caller, parent, depth)) = callers.pop() {
        check_depth(depth)?;
        for id in &caller.children {
            let node = *by_id.get(id).ok_or_else(|| invalid("a child has no node"))?;
            let CallFrame { function_name, url, line_number, column_number } = &node.call_frame;
            let from_one = |number: &Option<i64>| u32::try_from((*number)?).ok()?.checked_add(1);
            let start_line = from_one(line_number).unwrap_or(0);
            let file = url.strip_prefix("file://").unwrap_or(url);
            let place = from_one(line_number).zip(from_one(column_number));
            let function = &match function_name.as_str() {
                "" => crate::anonymous_function(file, place),
                name => name.to_owned(),
            };
            let kind = FrameKind::Js;
            let frame = Frame { function, file, kind, start_line, ..Frame::default() };
            let stack = stacks.push_frame(parent, &frame);
            if stack_of_node.insert(*id, stack).is_some() {
                return Err(invalid("a node has two callers"));
            }
            callers.push((node, stack, depth + 1));
        }
    }
    Ok(stack_of_node)
}
