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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::examples::{any_block, profile, seeded, slice};
    use crate::{Block, ProfileType, Sample, StackId};

    fn outline(graph: &FlameGraph) -> Vec<(usize, &str)> {
        let names = graph.nodes.frame.iter().map(|&frame| &*graph.frames[frame].name);
        graph.nodes.depth.iter().copied().zip(names).collect()
    }

    /// The narrowest nodes become one `[other]`, in its place among its siblings.
    #[test]
    fn narrow_nodes_are_folded() {
        let counts: [(&[&str], u64); 4] =
            [(&["m", "a"], 9), (&["m", "b"], 1), (&["m", "c"], 1), (&["m", "Z"], 8)];
        let graph = FlameGraph::new(&profile(&counts), 4);
        assert_eq!(outline(&graph), [(0, "m"), (1, "Z"), (1, OTHER), (1, "a")]);
    }

    /// Lines of one function are one node, but Python's `<module>` of two files are two.
    #[test]
    fn nodes_are_functions() {
        let mut block = Block::default();
        let mut samples = Vec::new();
        for (function, kind) in [("f", FrameKind::Native), ("<module>", FrameKind::Python)] {
            for (file, line) in [("a", 1), ("a", 2), ("b", 3)] {
                let frame =
                    block.stacks.frame(&Frame { function, kind, file, line, ..Frame::default() });
                samples.push(Sample::new(block.stacks.push(StackId::ROOT, frame), 1, 1));
            }
        }
        block.slices.push(slice(samples));
        let graph = FlameGraph::new(&Profile::from_blocks(ProfileType::cpu(), [&block]), 100);
        assert_eq!(outline(&graph), [(0, "<module>"), (0, "<module>"), (0, "f")]);
        assert_eq!(graph.nodes.total, [2, 1, 3]);
    }

    proptest! {
        #![proptest_config(seeded())]

        /// However hard it is pruned, each node is its own value plus its children, in order.
        #[test]
        fn pruning_keeps_totals(block in any_block(), max_nodes in 1..40usize) {
            let profile = Profile::from_blocks(ProfileType::cpu(), [&block]);
            let graph = FlameGraph::new(&profile, max_nodes);
            let (outline, Columns { depth, total, own, .. }) = (outline(&graph), &graph.nodes);
            prop_assert!(depth.len() <= max_nodes);
            prop_assert_eq!(own.iter().sum::<u128>(), profile.total());
            for node in 0..depth.len() {
                let below = (node + 1..depth.len()).take_while(|&n| depth[n] > depth[node]);
                let children = below.filter(|&n| depth[n] == depth[node] + 1);
                prop_assert!(children.clone().map(|n| outline[n].1).is_sorted());
                prop_assert_eq!(total[node], own[node] + children.map(|n| total[n]).sum::<u128>());
            }
        }
    }
}
