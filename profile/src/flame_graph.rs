//! A call tree in columns, pruned to a size that a browser can draw.

use std::cmp::Reverse;

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use serde::Serialize;

use crate::call_tree::{CallTree, Node};
use crate::{Frame, FrameKind, Profile};

/// Stands for the children that were pruned.
const OTHER: &str = "[other]";

/// The `frames` and `nodes` of the HTTP API's flame graph.
#[derive(Debug, Serialize)]
pub struct FlameGraph {
    frames: Vec<Function>,
    nodes: Columns,
}

#[derive(Debug, Serialize)]
struct Function {
    name: String,
    kind: FrameKind,
    module: String,
    file: String,
}

/// In pre-order, siblings by name.
#[derive(Debug, Default, Serialize)]
struct Columns {
    depth: Vec<usize>,
    frame: Vec<usize>,
    total: Vec<u128>,
    #[serde(rename = "self")]
    own: Vec<u128>,
}

impl FlameGraph {
    /// Keeps the widest nodes, at most `max_nodes` (and at least one) with the `[other]` nodes
    /// that take the place of the rest.
    pub fn new(profile: &Profile, max_nodes: usize) -> Self {
        let CallTree { mut functions, nodes } = CallTree::new(profile, identity, |s| s.value);
        let other = functions.len();
        functions.push(Frame { function: OTHER, ..Frame::default() });
        let parents = parents(&nodes);
        let kept = widest(&nodes, &parents, max_nodes);
        let mut pruned = vec![0u128; nodes.len() + 1];
        for (index, node) in nodes.iter().enumerate().filter(|&(index, _)| !kept[index]) {
            pruned[parents[index]] = pruned[parents[index]].saturating_add(node.total);
        }

        let mut used = IndexSet::<usize, RandomState>::default();
        let mut columns = Columns::default();
        let mut emit = |node: Node| {
            columns.depth.push(node.depth);
            columns.frame.push(used.insert_full(node.function).0);
            columns.total.push(node.total);
            columns.own.push(node.own);
        };
        // For each depth on the current path, the weight of an `[other]` that is still to come.
        let mut owed = vec![pruned[nodes.len()]];
        let mut settle = |owed: &mut Vec<u128>, from_depth: usize, next: Option<Node>| {
            for (depth, total) in owed.iter_mut().enumerate().skip(from_depth).rev() {
                if *total > 0 {
                    emit(Node { depth, function: other, own: *total, total: *total });
                }
                *total = 0;
            }
            next.into_iter().for_each(&mut emit);
        };
        for (index, &node) in nodes.iter().enumerate().filter(|&(index, _)| kept[index]) {
            let sorts_first = functions[node.function].name() <= OTHER;
            settle(&mut owed, node.depth + usize::from(sorts_first), Some(node));
            owed.truncate(node.depth + 1);
            owed.push(pruned[index]);
        }
        settle(&mut owed, 0, None);

        let frames = used.into_iter().map(|index| &functions[index]).map(|frame| Function {
            name: frame.name().to_owned(),
            kind: frame.kind,
            module: frame.module.to_owned(),
            file: frame.file.to_owned(),
        });
        Self { frames: frames.collect(), nodes: columns }
    }
}

/// Lines of one compiled function can lie in many files, but scripts reuse names in every file.
fn identity<'a>(frame: &Frame<'a>) -> (&'a str, &'a str, FrameKind, &'a str) {
    let scripted = matches!(frame.kind, FrameKind::Python | FrameKind::Js);
    (frame.name(), frame.module, frame.kind, if scripted { frame.file } else { "" })
}

/// The index of each node's parent, with `nodes.len()` for the root.
fn parents(nodes: &[Node]) -> Vec<usize> {
    let mut path = vec![nodes.len()];
    let parent_of = |(index, node): (usize, &Node)| {
        path.truncate(node.depth + 1);
        path.push(index);
        path[node.depth]
    };
    nodes.iter().enumerate().map(parent_of).collect()
}

/// Which nodes to keep. A parent is never narrower than its child, so they form a tree.
fn widest(nodes: &[Node], parents: &[usize], max_nodes: usize) -> Vec<bool> {
    let mut kept = vec![nodes.len() <= max_nodes; nodes.len()];
    if nodes.len() <= max_nodes {
        return kept;
    }
    let mut missing_children = vec![0usize; nodes.len() + 1];
    parents.iter().for_each(|&parent| missing_children[parent] += 1);
    let mut order: Vec<usize> = (0..nodes.len()).collect();
    order.sort_unstable_by_key(|&index| (Reverse(nodes[index].total), index));
    let mut size = 1;
    for index in order {
        missing_children[parents[index]] -= 1;
        // It brings an `[other]` if it has children, and takes its parent's if it is the last.
        size += usize::from(missing_children[index] > 0);
        size += usize::from(missing_children[parents[index]] > 0);
        if size > max_nodes {
            break;
        }
        kept[index] = true;
    }
    kept
}
