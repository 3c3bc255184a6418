//! The prefix tree of a profile's stacks, with totals and links to children. Nothing is hashed, so
//! siblings may be of one function. A base's nodes follow the profile's, under the same root.

use std::borrow::Cow;

use pilotlight_profile::waits::OFFCPU;
use pilotlight_profile::{FrameId, Profile, StackId};

use super::{Pair, StackFilter};
use crate::function::Functions;

/// The node of the empty stack. It also ends a list of siblings.
pub(super) const ROOT: u32 = 0;

/// A value for each node. Nearly every profile fits the narrow form, which is quicker.
#[derive(Debug)]
enum Values {
    Narrow(Vec<u64>),
    Wide(Vec<u128>),
}

impl Values {
    /// No node will have more than `total`.
    fn new(nodes: usize, total: u128) -> Self {
        match u64::try_from(total) {
            Ok(_) => Self::Narrow(vec![0; nodes]),
            Err(_) => Self::Wide(vec![0; nodes]),
        }
    }

    #[inline]
    fn get(&self, node: usize) -> u128 {
        match self {
            Self::Narrow(values) => values[node].into(),
            Self::Wide(values) => values[node],
        }
    }

    #[inline]
    fn add(&mut self, node: usize, value: u128) {
        match self {
            Self::Narrow(values) => values[node] += value as u64,
            Self::Wide(values) => values[node] = values[node].saturating_add(value),
        }
    }

    fn take(&mut self, node: usize) -> u128 {
        match self {
            Self::Narrow(values) => std::mem::take(&mut values[node]).into(),
            Self::Wide(values) => std::mem::take(&mut values[node]),
        }
    }
}

/// The call tree of a profile and of its base, after a [`StackFilter`]. A node is known by its number.
#[derive(Debug)]
pub(super) struct Tree<'a> {
    /// Entry n is node n + 1: its parent, which has a lower number, and its frame. They are the
    /// profile's own, unless a filter or a base changes them.
    edges: Cow<'a, [(StackId, FrameId)]>,
    /// Each node's first child and next sibling.
    links: Vec<[u32; 2]>,
    /// Each node's own value, until `link` makes that its total.
    values: Values,
    first_of_base: u32,
    /// For each of the profile's stacks, the node that has its value, or [`ROOT`] if the filter
    /// drops it. It is empty unless the profile is of waits, whose labels have to follow the values.
    owners: Vec<u32>,
}

impl<'a> Tree<'a> {
    pub(super) fn new(
        profile: &'a Profile,
        base: Option<&Profile>,
        filter: &StackFilter,
        functions: &Functions<'_>,
    ) -> Self {
        let mut edges = Cow::Borrowed(&profile.stacks().nodes[..]);
        let (own_nodes, own_frames) = (edges.len() as u32, profile.stacks().frames.len() as u32);
        if let Some(base) = base {
            edges.to_mut().extend(base.stacks().nodes.iter().map(|(parent, frame)| {
                let parent = if parent.0 == ROOT { ROOT } else { parent.0 + own_nodes };
                (StackId(parent), FrameId(frame.0 + own_frames))
            }));
        }
        let size = edges.len() + 1;
        let total = profile.total().saturating_add(base.map_or(0, Profile::total));
        let mut values = Values::new(size, total);
        for (side, shift) in [(profile, 0)].into_iter().chain(base.map(|base| (base, own_nodes))) {
            side.values().for_each(|(stack, value)| values.add((stack.0 + shift) as usize, value));
        }
        let owners = match profile.profile_type().name == OFFCPU {
            true => (ROOT..=own_nodes).collect(),
            false => Vec::new(),
        };
        let links = vec![[ROOT; 2]; size];
        let mut tree = Self { edges, links, values, first_of_base: own_nodes + 1, owners };
        for name in &filter.focus {
            tree.focus(&functions.frames_of(&functions.named(std::slice::from_ref(name))));
        }
        if filter.fold_recursion || !filter.hide.is_empty() {
            tree.skip_frames(filter, functions);
        }
        tree.link();
        tree
    }

    fn focus(&mut self, wanted_frames: &[bool]) {
        let mut passes = vec![false; self.links.len()];
        for (node, (parent, frame)) in (1..).zip(self.edges.iter()) {
            passes[node] = passes[parent.0 as usize] || wanted_frames[frame.0 as usize];
            if !passes[node] {
                self.values.take(node);
                if let Some(owner) = self.owners.get_mut(node) {
                    *owner = ROOT;
                }
            }
        }
    }

    /// Hands the value and children of each hidden or recursive frame to its caller.
    fn skip_frames(&mut self, filter: &StackFilter, functions: &Functions<'_>) {
        let hidden = functions.frames_of(&functions.named(&filter.hide));
        let (edges, mut heirs) = (self.edges.to_mut(), vec![ROOT; self.links.len()]);
        for node in 1..heirs.len() {
            let (parent, FrameId(frame)) = edges[node - 1];
            let caller = heirs[parent.0 as usize];
            edges[node - 1].0 = StackId(caller);
            let recurses = filter.fold_recursion
                && caller != ROOT
                && functions.of(edges[caller as usize - 1].1.0) == functions.of(frame);
            if !recurses && !hidden[frame as usize] {
                heirs[node] = node as u32;
            } else if caller == ROOT {
                edges[node - 1].1 = FrameId(functions.hidden_frame());
            } else {
                heirs[node] = caller;
                let own = self.values.take(node);
                self.values.add(caller as usize, own);
                if let Some(owner) = self.owners.get_mut(node).filter(|owner| **owner != ROOT) {
                    *owner = caller;
                }
            }
        }
    }

    /// Children come after their parents, so one pass from the end sums and links them.
    fn link(&mut self) {
        for (index, (parent, _)) in self.edges.iter().enumerate().rev() {
            let (node, parent) = (index + 1, parent.0 as usize);
            let total = self.values.get(node);
            if total > 0 {
                self.values.add(parent, total);
                self.links[node][1] = std::mem::replace(&mut self.links[parent][0], node as u32);
            }
        }
    }

    /// The node that has the value of one of the stacks of a profile of waits.
    pub(super) fn owner(&self, stack: StackId) -> Option<u32> {
        self.owners.get(stack.0 as usize).copied().filter(|&node| node != ROOT)
    }

    pub(super) fn parent(&self, node: u32) -> u32 {
        self.edges[node as usize - 1].0.0
    }

    pub(super) fn frame(&self, node: u32) -> u32 {
        self.edges[node as usize - 1].1.0
    }

    /// A node's children that have a total above 0.
    pub(super) fn children(&self, node: u32) -> impl Iterator<Item = u32> {
        let some = |node: u32| (node != ROOT).then_some(node);
        let first = some(self.links[node as usize][0]);
        std::iter::successors(first, move |&child| some(self.links[child as usize][1]))
    }

    pub(super) fn total(&self, node: u32) -> Pair {
        let value = self.values.get(node as usize);
        let (new, base) = if node < self.first_of_base { (value, 0) } else { (0, value) };
        Pair { new, base }
    }

    pub(super) fn own(&self, node: u32) -> Pair {
        self.children(node).fold(self.total(node), |own, child| own.less(self.total(child)))
    }

    /// Every node but the root that has a total above 0.
    pub(super) fn used(&self) -> impl Iterator<Item = u32> {
        (1..self.links.len() as u32).filter(|&node| self.values.get(node as usize) > 0)
    }

    /// The nodes of the wanted frames that have no such node above them. No stack is in two.
    pub(super) fn outermost(&self, wanted_frames: &[bool]) -> Vec<u32> {
        let mut inside = vec![false; self.links.len()];
        let is_outermost = |&node: &u32| {
            let above = inside[self.parent(node) as usize];
            let wanted = wanted_frames[self.frame(node) as usize];
            inside[node as usize] = above || wanted;
            wanted && !above
        };
        self.used().filter(is_outermost).collect()
    }
}
