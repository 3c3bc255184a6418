//! Questions about a profile, or about how it differs from a base. Each is answered from every
//! stack, before anything is pruned, and nothing here recurses, so depth is no limit.

pub(crate) mod bars;
mod flame_graph;
mod function;
mod lookup;
pub(crate) mod path;
mod search;
mod table;
#[cfg(test)]
mod tests;
mod tree;
mod waits;

use std::borrow::Cow;

use pilotlight_profile::Profile;

pub(crate) use self::flame_graph::FunctionView;
pub use self::flame_graph::{FlameGraph, FlameNode};
pub use self::function::{Call, Cost, FunctionDetail, LineCost};
pub use self::lookup::FunctionError;
pub use self::table::{FunctionTable, Order, Ranking};
use self::tree::Tree;
use crate::function::{Functions, Usage};
use crate::ownership::own_code;

/// Changes to the stacks themselves. Functions are given by their whole names or labels.
#[derive(Clone, Debug, Default)]
pub struct StackFilter {
    /// Only the stacks that pass through all of these are kept.
    pub focus: Vec<String>,
    /// These are taken out of every stack, and their callers take on their cost.
    pub hide: Vec<String>,
    /// A function that calls itself becomes one frame.
    pub fold_recursion: bool,
    /// Only the application's functions are kept, before any of the above. [`Self::prepare`] does it.
    pub own: bool,
}

impl StackFilter {
    /// The profile that an [`Analysis`] with this filter takes.
    pub fn prepare<'a>(&self, profile: &'a Profile) -> Cow<'a, Profile> {
        if self.own { Cow::Owned(own_code(profile)) } else { Cow::Borrowed(profile) }
    }
}

/// Which tree a flame graph shows, and where it has detail.
#[derive(Clone, Debug)]
pub struct Viewport {
    /// Counts `[other]` nodes too, but not the callers of `zoom`.
    pub max_nodes: usize,
    /// Each node's children are its callers.
    pub invert: bool,
    /// Starts from this function's outermost calls: its callees, or with `invert` its callers.
    pub function: Option<String>,
    /// The ID of the path that gets all the nodes. One that the tree lacks is passed over.
    pub zoom: Option<String>,
}

impl Viewport {
    pub fn new(max_nodes: usize) -> Self {
        Self { max_nodes, invert: false, function: None, zoom: None }
    }
}

/// A value in the profile, and in its base.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Pair {
    pub(crate) new: u128,
    pub(crate) base: u128,
}

impl Pair {
    fn add(&mut self, other: Self) {
        self.new = self.new.saturating_add(other.new);
        self.base = self.base.saturating_add(other.base);
    }

    fn less(self, other: Self) -> Self {
        Self { new: self.new.saturating_sub(other.new), base: self.base.saturating_sub(other.base) }
    }

    fn is_zero(self) -> bool {
        self == Self::default()
    }
}

/// A profile, with or without a base, seen through a [`StackFilter`].
#[derive(Debug)]
pub struct Analysis<'a> {
    profile: &'a Profile,
    tree: Tree<'a>,
    functions: Functions<'a>,
    total: Pair,
    has_base: bool,
}

impl<'a> Analysis<'a> {
    pub fn new(profile: &'a Profile, base: Option<&'a Profile>, filter: &StackFilter) -> Self {
        debug_assert!(!filter.own || profile.reading().is_own_code, "it is not prepared");
        let functions = Functions::new(&Usage::of(profile), base.map(Usage::of).as_ref());
        let tree = Tree::new(profile, base, filter, &functions);
        let mut total = Pair::default();
        tree.children(tree::ROOT).for_each(|node| total.add(tree.total(node)));
        Self { profile, tree, functions, total, has_base: base.is_some() }
    }

    /// The value of the stacks that the filter keeps.
    pub fn total(&self) -> u128 {
        self.total.new
    }

    /// The same for the base, or 0 if there is none.
    pub fn base_total(&self) -> u128 {
        self.total.base
    }

    /// Keeps the widest nodes, and puts an `[other]` in the place of each node's other children.
    pub fn flame_graph(&self, viewport: &Viewport) -> FlameGraph {
        let bars = bars::grow(self, viewport);
        FlameGraph::from_bars(&bars, &self.functions, self.has_base)
    }

    /// Each function's self and total value. A recursive one counts once in each stack.
    pub fn functions(&self, ranking: &Ranking) -> FunctionTable {
        table::rank(self, ranking)
    }

    /// The callers, callees and lines of the one function that has this name or label. A base
    /// plays no part.
    pub fn function(&self, name: &str) -> Result<FunctionDetail, FunctionError> {
        function::detail(self, name)
    }
}
