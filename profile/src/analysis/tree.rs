//! The prefix tree of a profile's stacks, with totals and links to children. Nothing is hashed, so
//! siblings may be of one function. A base's nodes follow the profile's, under the same root.

use super::functions::Functions;
use super::{Lens, Pair};
use crate::Profile;

/// Also ends a list of siblings.
pub(super) const ROOT: u32 = 0;

#[derive(Clone, Copy, Debug, Default)]
struct Node {
    /// Lower than the node's own number.
    parent: u32,
    frame: u32,
    first_child: u32,
    next_sibling: u32,
}

/// A value for each node. Nearly every profile fits the narrow form, at half the memory.
#[derive(Debug)]
enum Values {
    Narrow(Vec<u64>),
    Wide(Vec<u128>),
}

impl Values {
    fn get(&self, node: usize) -> u128 {
        match self {
            Self::Narrow(values) => values[node].into(),
            Self::Wide(values) => values[node],
        }
    }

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

#[derive(Debug)]
pub(super) struct Tree {
    nodes: Vec<Node>,
    /// Each node's own value, until `link` makes that its total.
    values: Values,
    first_of_base: u32,
}

impl Tree {
    pub(super) fn new(
        profile: &Profile,
        base: Option<&Profile>,
        lens: &Lens,
        functions: &mut Functions<'_>,
    ) -> Self {
        let sides = || [profile].into_iter().chain(base);
        let size = 1 + sides().map(|side| side.stacks().stack_count()).sum::<usize>();
        let values = match u64::try_from(sides().map(Profile::total).fold(0, u128::saturating_add))
        {
            Ok(_) => Values::Narrow(vec![0; size]),
            Err(_) => Values::Wide(vec![0; size]),
        };
        let first_of_base = profile.stacks().stack_count() as u32 + 1;
        let mut tree = Self { nodes: Vec::with_capacity(size), values, first_of_base };
        tree.nodes.push(Node::default());
        tree.append(profile, 0);
        if let Some(base) = base {
            tree.append(base, profile.stacks().frames.len() as u32);
        }
        for name in &lens.focus {
            tree.focus(&functions.named(std::slice::from_ref(name)));
        }
        if lens.fold_recursion || !lens.hide.is_empty() {
            tree.skip_frames(lens, functions);
        }
        tree.link();
        tree
    }

    fn append(&mut self, profile: &Profile, first_frame: u32) {
        let shift = self.nodes.len() as u32 - 1;
        self.nodes.extend(profile.stacks().nodes.iter().map(|(parent, frame)| Node {
            parent: if parent.0 == ROOT { ROOT } else { parent.0 + shift },
            frame: frame.0 + first_frame,
            ..Node::default()
        }));
        for sample in profile.samples() {
            self.values.add((sample.stack.0 + shift) as usize, sample.value);
        }
    }

    fn focus(&mut self, wanted_frames: &[bool]) {
        let mut passes = vec![false; self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate().skip(1) {
            passes[index] = passes[node.parent as usize] || wanted_frames[node.frame as usize];
            if !passes[index] {
                self.values.take(index);
            }
        }
    }

    /// Hands the value and children of each hidden or recursive frame to its caller.
    fn skip_frames(&mut self, lens: &Lens, functions: &mut Functions<'_>) {
        let hidden = functions.named(&lens.hide);
        let mut heirs = vec![ROOT; self.nodes.len()];
        for index in 1..self.nodes.len() {
            let Node { parent, frame, .. } = self.nodes[index];
            let caller = heirs[parent as usize];
            self.nodes[index].parent = caller;
            let recurses = lens.fold_recursion
                && caller != ROOT
                && functions.of(self.frame(caller)) == functions.of(frame);
            if !recurses && !hidden[frame as usize] {
                heirs[index] = index as u32;
            } else if caller == ROOT {
                self.nodes[index].frame = functions.hidden_frame();
            } else {
                heirs[index] = caller;
                let own = self.values.take(index);
                self.values.add(caller as usize, own);
            }
        }
    }

    /// Children come after their parents, so one pass from the end sums and links them.
    fn link(&mut self) {
        for index in (1..self.nodes.len()).rev() {
            let total = self.values.get(index);
            if total > 0 {
                let parent = self.nodes[index].parent as usize;
                self.values.add(parent, total);
                self.nodes[index].next_sibling =
                    std::mem::replace(&mut self.nodes[parent].first_child, index as u32);
            }
        }
    }

    pub(super) fn parent(&self, node: u32) -> u32 {
        self.nodes[node as usize].parent
    }

    pub(super) fn frame(&self, node: u32) -> u32 {
        self.nodes[node as usize].frame
    }

    /// Those with a total above 0.
    pub(super) fn children(&self, node: u32) -> impl Iterator<Item = u32> {
        let some = |node: u32| (node != ROOT).then_some(node);
        let first = some(self.nodes[node as usize].first_child);
        std::iter::successors(first, move |&child| some(self.nodes[child as usize].next_sibling))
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
        (1..self.nodes.len() as u32).filter(|&node| self.values.get(node as usize) > 0)
    }

    /// The nodes of the wanted frames that have no such node above them. No stack is in two.
    pub(super) fn outermost(&self, wanted_frames: &[bool]) -> Vec<u32> {
        let mut inside = vec![false; self.nodes.len()];
        let is_outermost = |&node: &u32| {
            let above = inside[self.parent(node) as usize];
            let wanted = wanted_frames[self.frame(node) as usize];
            inside[node as usize] = above || wanted;
            wanted && !above
        };
        self.used().filter(is_outermost).collect()
    }
}
