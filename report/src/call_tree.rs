//! A whole profile as a tree, for the formats that write every stack or draw it on the spot.

use std::hash::Hash;
use std::io;

use pilotlight_profile::table::{IndexMap, IndexSet};
use pilotlight_profile::{Frame, FrameId, Profile, Sample};

use crate::function::{Functions, Usage};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Node {
    /// From 0.
    pub(crate) depth: usize,
    /// An index into [`CallTree::functions`].
    pub(crate) function: usize,
    /// The weight of the samples that end here.
    pub(crate) own: u128,
    /// The weight of the samples that end here or below.
    pub(crate) total: u128,
}

#[derive(Debug)]
pub(crate) struct CallTree<'a> {
    /// One frame of each function.
    pub(crate) functions: Vec<Frame<'a>>,
    /// What to call each.
    pub(crate) labels: Vec<String>,
    /// In pre-order, siblings by name. None has a total of 0.
    pub(crate) nodes: Vec<Node>,
}

impl<'a> CallTree<'a> {
    /// The tree that joins the frames of each function, weighed by value.
    pub(crate) fn of_functions(profile: &'a Profile) -> Self {
        let functions = Functions::new(&Usage::of(profile), None);
        let label = |frame: FrameId| functions.get(functions.of(frame.0)).label();
        Self::new(profile, |frame| (label(frame), ()), |sample| sample.value)
    }

    /// For a format that holds nothing of a frame but its name, and holds that exactly.
    pub(crate) fn by_name(profile: &'a Profile, weight: impl Fn(&Sample) -> u128) -> Self {
        Self::new(profile, |frame| (profile.stacks().get(frame).name(), ()), weight)
    }

    /// Frames with the same `identity`, which begins with a label, are joined. Siblings are in its order.
    pub(crate) fn new<'l, K: Hash + Ord>(
        profile: &'a Profile,
        identity: impl Fn(FrameId) -> (&'l str, K),
        weight: impl Fn(&Sample) -> u128,
    ) -> Self {
        let stacks = profile.stacks();
        let frames = || (0..stacks.frames.len() as u32).map(FrameId);
        let mut functions = IndexMap::<_, Frame<'a>>::default();
        for frame in frames() {
            functions.entry(identity(frame)).or_insert(stacks.get(frame));
        }
        functions.sort_unstable_keys();
        let function_of: Vec<u32> =
            frames().map(|f| functions.get_index_of(&identity(f)).unwrap_or(0) as u32).collect();

        // Edge n leads to node n + 1 from a lower one, and node 0 is the root.
        let mut edges = IndexSet::<(u32, u32)>::default();
        let mut node_of = vec![0u32];
        for (parent, leaf) in &stacks.nodes {
            let edge = (node_of[parent.0 as usize], function_of[leaf.0 as usize]);
            node_of.push(edges.insert_full(edge).0 as u32 + 1);
        }
        let mut own = vec![0u128; edges.len() + 1];
        for sample in profile.samples() {
            let own = &mut own[node_of[sample.stack.0 as usize] as usize];
            *own = own.saturating_add(weight(&sample));
        }
        let mut totals = own.clone();
        for (index, &(parent, _)) in edges.iter().enumerate().rev() {
            totals[parent as usize] = totals[parent as usize].saturating_add(totals[index + 1]);
        }

        let functions_called = Vec::from_iter(edges.iter().map(|&(_, function)| function));
        let mut edges: Vec<(u32, u32, u32)> = (edges.into_iter().zip(1..))
            .filter(|&(_, node)| totals[node as usize] > 0)
            .map(|((parent, function), node)| (parent, function, node))
            .collect();
        edges.sort_unstable();
        let mut nodes = Vec::with_capacity(edges.len());
        let edges = edges.into_iter().rev().map(|(parent, _, node)| (parent, node));
        for (node, depth) in pre_order(own.len(), edges) {
            let function = functions_called[node - 1] as usize;
            nodes.push(Node { depth, function, own: own[node], total: totals[node] });
        }
        let labels = functions.keys().map(|&(label, _)| label.to_owned()).collect();
        Self { functions: functions.into_values().collect(), labels, nodes }
    }

    /// Calls `visit` with the functions, from root to leaf, and the weight of each distinct stack.
    pub(crate) fn try_for_each_stack(
        &self,
        mut visit: impl FnMut(&[usize], u128) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut path = Vec::new();
        for node in &self.nodes {
            path.truncate(node.depth);
            path.push(node.function);
            if node.own > 0 {
                visit(&path, node.own)?;
            }
        }
        Ok(())
    }
}

/// Each node below the root, which is node 0, in pre-order and with its depth from 0. An edge is a
/// parent and its child. Siblings come in the reverse order of their edges.
pub(crate) fn pre_order(
    nodes: usize,
    edges: impl IntoIterator<Item = (u32, u32)>,
) -> impl Iterator<Item = (usize, usize)> {
    // Each node's first child and next sibling, or 0.
    let mut links = vec![[0u32; 2]; nodes];
    for (parent, child) in edges {
        links[child as usize][1] = std::mem::replace(&mut links[parent as usize][0], child);
    }
    let mut pending = vec![(links[0][0], 0usize)];
    std::iter::from_fn(move || {
        let (node, depth) = std::iter::from_fn(|| pending.pop()).find(|&(node, _)| node != 0)?;
        let [child, sibling] = links[node as usize];
        pending.extend([(sibling, depth), (child, depth + 1)]);
        Some((node as usize, depth))
    })
}
