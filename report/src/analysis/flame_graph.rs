//! A call tree in columns, pruned to a size that a browser can draw.

use pilotlight_profile::table::IndexSet;
use pilotlight_profile::{FrameKind, Profile};
use schemars::JsonSchema;
use serde::Serialize;

use super::bars::Bar;
use super::path::Hash;
use super::{Analysis, StackFilter, Viewport};
use crate::call_tree::pre_order;
use crate::function::{Function, Functions};

/// Stands for the children that were pruned.
const OTHER: &str = "[other]";

/// A call tree. A node is a function, whatever the line.
#[derive(Debug, Serialize, JsonSchema)]
pub struct FlameGraph {
    frames: Vec<FunctionView>,
    nodes: Columns,
}

/// One bar of a [`FlameGraph`].
#[derive(Clone, Copy, Debug)]
pub struct FlameNode<'a> {
    /// From 0, where there can be several.
    pub depth: usize,
    /// Its function's label.
    pub name: &'a str,
    pub total: u128,
    /// Without its children.
    pub own: u128,
    /// The same in the base, or 0.
    pub base_own: u128,
}

#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct FunctionView {
    name: String,
    /// Its name, or `name (place)` if another function has that name too. It selects this one alone.
    label: String,
    /// The web page makes the IDs for `zoom` from these.
    #[schemars(with = "[u32; 2]")]
    hash: Hash,
    kind: FrameKind,
    /// This and `file` are empty if they are not known.
    module: String,
    file: String,
}

impl FunctionView {
    pub(crate) fn of(function: &Function<'_>) -> Self {
        Self {
            name: function.name.to_string(),
            label: function.label().to_owned(),
            hash: Hash::of(function),
            kind: function.frame.kind,
            module: function.frame.module.to_owned(),
            file: function.frame.file.to_owned(),
        }
    }
}

/// Columns of one length, in pre-order with siblings by name. Only a comparison has a base.
#[derive(Debug, Default, Serialize, JsonSchema)]
struct Columns {
    /// There can be several nodes at depth 0.
    depth: Vec<usize>,
    /// Indexes into `frames`.
    frame: Vec<usize>,
    total: Vec<u128>,
    #[serde(rename = "self")]
    own: Vec<u128>,
    /// The source line with the most samples, or 0. Left out if none is known.
    #[serde(skip_serializing_if = "all_unknown")]
    line: Vec<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    base_total: Option<Vec<u128>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    base_self: Option<Vec<u128>>,
}

fn all_unknown(lines: &[u32]) -> bool {
    lines.iter().all(|&line| line == 0)
}

impl FlameGraph {
    /// Keeps the widest nodes, at most `max_nodes` (and at least one) with the `[other]` nodes
    /// that take the place of the rest.
    pub fn new(profile: &Profile, max_nodes: usize) -> Self {
        Analysis::new(profile, None, &StackFilter::default()).flame_graph(&Viewport::new(max_nodes))
    }

    /// In pre-order, siblings by name.
    pub fn nodes(&self) -> impl Iterator<Item = FlameNode<'_>> {
        let Columns { depth, frame, total, own, base_self, .. } = &self.nodes;
        (0..depth.len()).map(|node| FlameNode {
            depth: depth[node],
            name: &self.frames[frame[node]].label,
            total: total[node],
            own: own[node],
            base_own: base_self.as_ref().map_or(0, |column| column[node]),
        })
    }

    pub(crate) fn from_bars(bars: &[Bar], all: &Functions<'_>, has_base: bool) -> Self {
        let other = Function::placeholder(OTHER);
        let function = |id: Option<u32>| id.map_or(&other, |id| all.get(id));
        let order = by_label(bars, |bar| function(bars[bar].function).label());
        let ordered = || order.iter().map(|&(index, _)| &bars[index]);
        let mut used = IndexSet::<Option<u32>>::default();
        let nodes = Columns {
            depth: order.iter().map(|&(_, depth)| depth).collect(),
            frame: ordered().map(|bar| used.insert_full(bar.function).0).collect(),
            total: ordered().map(|bar| bar.total.new).collect(),
            own: ordered().map(|bar| bar.own.new).collect(),
            line: ordered().map(|bar| bar.line).collect(),
            base_total: has_base.then(|| ordered().map(|bar| bar.total.base).collect()),
            base_self: has_base.then(|| ordered().map(|bar| bar.own.base).collect()),
        };
        let frames = used.into_iter().map(function).map(FunctionView::of);
        Self { frames: frames.collect(), nodes }
    }
}

/// The index and depth of each bar but the root, in pre-order with siblings by label.
fn by_label<'a>(bars: &[Bar], label_of: impl Fn(usize) -> &'a str) -> Vec<(usize, usize)> {
    let mut by_parent: Vec<(u32, usize)> =
        bars.iter().map(|bar| bar.parent).zip(0..).skip(1).collect();
    by_parent.sort_unstable();
    for siblings in by_parent.chunk_by_mut(|a, b| a.0 == b.0) {
        siblings.sort_unstable_by_key(|&(_, index)| label_of(index));
    }
    let edges = by_parent.into_iter().rev().map(|(parent, index)| (parent, index as u32));
    pre_order(bars.len(), edges).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use pilotlight_profile::examples::{any_block, profile, seeded, slice};
    use pilotlight_profile::{Block, Frame, ProfileType, Sample, StackId};

    impl FlameGraph {
        /// The path of each node that is wider than its children, and by how much.
        pub(crate) fn stacks(&self) -> Vec<(String, u128)> {
            let Columns { depth, total, .. } = &self.nodes;
            let (mut rest, mut above) = (total.clone(), Vec::<usize>::new());
            for node in 0..depth.len() {
                above.truncate(depth[node]);
                above.last().into_iter().for_each(|&parent| rest[parent] -= total[node]);
                above.push(node);
            }
            let (mut path, mut stacks) = (Vec::new(), Vec::new());
            for ((depth, name), rest) in outline(self).into_iter().zip(rest) {
                path.truncate(depth);
                path.push(name);
                stacks.extend((rest > 0).then(|| (path.join(";"), rest)));
            }
            stacks
        }
    }

    fn outline(graph: &FlameGraph) -> Vec<(usize, &str)> {
        graph.nodes().map(|node| (node.depth, node.name)).collect()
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
        assert_eq!(outline(&graph), [(0, "<module> (a)"), (0, "<module> (b)"), (0, "f")]);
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
