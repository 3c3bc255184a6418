//! A timeline's stacks by function, so that the lines of one function make one path.

use pilotlight_profile::timeline::Timeline;
use pilotlight_profile::{PrefixTree, StackId};

use crate::function::{Functions, Usage};

#[derive(Debug)]
pub(super) struct CallPaths<'a> {
    pub(super) functions: Functions<'a>,
    /// Its leaves are numbers of `functions`. It has only the paths that events pass through.
    pub(super) tree: PrefixTree<u32>,
    of_stack: Vec<StackId>,
}

impl<'a> CallPaths<'a> {
    pub(super) fn new(timeline: &'a Timeline) -> Self {
        let nodes = &timeline.stacks.nodes;
        let stacks = timeline.events.iter().map(|event| event.stack);
        let usage = Usage::new(&timeline.stacks, stacks.clone().map(|stack| (stack, 1)));
        let functions = Functions::new(&usage, None);
        let mut is_used = vec![false; nodes.len() + 1];
        stacks.for_each(|stack| is_used[stack.0 as usize] = true);
        for (index, (parent, _)) in nodes.iter().enumerate().rev() {
            is_used[parent.0 as usize] |= is_used[index + 1];
        }
        let mut tree = PrefixTree::default();
        let mut of_stack = vec![StackId::ROOT];
        for ((parent, leaf), &is_used) in nodes.iter().zip(&is_used[1..]) {
            let callers = of_stack[parent.0 as usize];
            let path = is_used.then(|| tree.intern(callers, functions.of(leaf.0)));
            of_stack.push(path.unwrap_or_default());
        }
        Self { functions, tree, of_stack }
    }

    /// The path of an event's stack.
    pub(super) fn of(&self, stack: StackId) -> StackId {
        self.of_stack[stack.0 as usize]
    }
}
