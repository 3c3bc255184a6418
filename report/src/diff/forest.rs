//! The stacks of both sides in one tree of functions, and each function's weight in any part of them.

use std::collections::BTreeMap;

use pilotlight_profile::table::IndexSet;
use pilotlight_profile::{TRUNCATED, UNKNOWN};

use super::{Cell, Side};
use crate::call_tree::pre_order;
use crate::function::{Functions, Usage};

/// The node that is the empty stack, and its function.
pub(super) const ROOT: usize = 0;

/// Nodes, each with a weight in samples.
pub(super) type Weights = Vec<(u32, f64)>;

/// What is tested: a function's own code, or that with all that it calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Part {
    pub(super) function: usize,
    pub(super) is_own: bool,
}

impl Part {
    /// The part at an index into what [`Forest::amounts`] gives.
    pub(super) fn at(index: usize) -> Self {
        Self { function: index / 2, is_own: index % 2 == 1 }
    }
}

/// One side's samples: all of them, by pod and by interval.
#[derive(Debug)]
pub(super) struct Margins {
    pub(super) all: Weights,
    pub(super) pods: Vec<Weights>,
    pub(super) intervals: Vec<Weights>,
    pub(super) samples: f64,
}

#[derive(Debug)]
pub(super) struct Function {
    /// Its label.
    pub(super) name: String,
    /// It is never a cause, and its own weight is its caller's.
    pub(super) is_passed_over: bool,
    /// The least depth at which it is called.
    pub(super) depth: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Node {
    /// It has a lower number.
    pub(super) parent: usize,
    pub(super) function: usize,
    /// The function that has its own weight.
    pub(super) owner: usize,
    /// Whether its function is not among its callers.
    pub(super) is_outermost: bool,
}

/// Both sides' stacks, as one call tree.
#[derive(Debug)]
pub(super) struct Forest {
    pub(super) functions: Vec<Function>,
    pub(super) nodes: Vec<Node>,
    /// The base, then the new side.
    pub(super) sides: [Margins; 2],
    /// Whether each interval is the same time on both sides.
    pub(super) is_side_by_side: bool,
}

impl Forest {
    pub(super) fn new(sides: [&Side; 2]) -> Self {
        let [base, new] = sides.map(|side| {
            let values = side.cells.values().flat_map(|sums| &sums.stacks);
            Usage::new(&side.stacks, values.map(|(&stack, &(_, value))| (stack, value)))
        });
        let functions = Functions::new(&new, Some(&base));
        // Edge n leads to node n + 1.
        let mut edges = IndexSet::<(usize, usize)>::default();
        let is_side_by_side = sides[0].is_beside(sides[1]);
        let first_frames = [sides[1].stacks.frames.len() as u32, 0];
        let sides = [0, 1].map(|side| {
            let mut nodes = vec![ROOT];
            for (parent, leaf) in &sides[side].stacks.nodes {
                let function = functions.of(first_frames[side] + leaf.0) as usize + 1;
                let caller = nodes[parent.0 as usize];
                // Time moves between such frames with each compilation, and stays in the compiled method.
                let is_approximate = sides[side].stacks.get(*leaf).is_approximate();
                nodes.push(if is_approximate {
                    caller
                } else {
                    edges.insert_full((caller, function)).0 + 1
                });
            }
            margins(sides[side], &nodes)
        });
        let labels = functions.all().iter().map(|function| function.label().to_owned());
        let function =
            |name: String| Function { is_passed_over: name == TRUNCATED, name, depth: usize::MAX };
        let node = |(parent, function)| Node { parent, function, owner: ROOT, is_outermost: false };
        let mut forest = Self {
            functions: [UNKNOWN.into()].into_iter().chain(labels).map(function).collect(),
            nodes: [(ROOT, ROOT)].into_iter().chain(edges).map(node).collect(),
            sides,
            is_side_by_side,
        };
        forest.find_outermost();
        forest.find_owners();
        forest
    }

    fn find_outermost(&mut self) {
        let edges =
            Vec::from_iter(self.nodes[1..].iter().map(|node| node.parent as u32).zip(1u32..));
        let mut calls_on_path = vec![0u32; self.functions.len()];
        let mut path: Vec<usize> = Vec::new();
        for (number, depth) in pre_order(self.nodes.len(), edges) {
            path.drain(depth..).for_each(|function| calls_on_path[function] -= 1);
            let function = self.nodes[number].function;
            self.nodes[number].is_outermost = calls_on_path[function] == 0;
            self.functions[function].depth = depth.min(self.functions[function].depth);
            calls_on_path[function] += 1;
            path.push(function);
        }
    }

    /// Sets each node's owner. Call it again after passing over more functions.
    pub(super) fn find_owners(&mut self) {
        for number in 1..self.nodes.len() {
            let Node { parent, function, .. } = self.nodes[number];
            let is_passed_over = self.functions[function].is_passed_over;
            self.nodes[number].owner =
                if is_passed_over { self.nodes[parent].owner } else { function };
        }
    }

    /// For each node, the weight of the kept stacks that end there or below.
    pub(super) fn totals(&self, weights: &Weights, kept: &[bool]) -> Vec<f64> {
        let mut totals = vec![0.0; self.nodes.len()];
        for &(node, weight) in weights.iter().filter(|(node, _)| kept[*node as usize]) {
            totals[node as usize] += weight;
        }
        for (number, node) in self.nodes.iter().enumerate().skip(1).rev() {
            totals[node.parent] += totals[number];
        }
        totals
    }

    /// The weight of each [`Part`] in the kept stacks, and of all of those.
    pub(super) fn amounts(&self, weights: &Weights, kept: &[bool]) -> (Vec<f64>, f64) {
        let totals = self.totals(weights, kept);
        let mut amounts = vec![0.0; 2 * self.functions.len()];
        for (node, total) in self.nodes.iter().zip(&totals).filter(|(node, _)| node.is_outermost) {
            amounts[2 * node.function] += total;
        }
        for &(node, weight) in weights.iter().filter(|(node, _)| kept[*node as usize]) {
            amounts[2 * self.nodes[node as usize].owner + 1] += weight;
        }
        (amounts, totals[ROOT])
    }

    /// For each node, whether the stack that ends there counts towards the part.
    pub(super) fn stacks_of(&self, Part { function, is_own }: Part) -> Vec<bool> {
        let mut inside = vec![is_own && function == ROOT];
        for node in &self.nodes[1..] {
            let passes = node.function == function || inside[node.parent];
            inside.push(if is_own { node.owner == function } else { passes });
        }
        inside
    }
}

/// `nodes` has the node of each of the side's stacks.
fn margins(side: &Side, nodes: &[usize]) -> Margins {
    let sample_value = side.sample_value();
    let by = |key: fn(&Cell) -> u32| {
        let mut groups = BTreeMap::<u32, Weights>::new();
        for (cell, sums) in &side.cells {
            let weights = sums.stacks.iter().map(|(stack, &(_, value))| {
                (nodes[stack.0 as usize] as u32, value as f64 / sample_value)
            });
            groups.entry(key(cell)).or_default().extend(weights);
        }
        Vec::from_iter(groups.into_values())
    };
    let pods = by(|cell| cell.pod);
    let all = pods.concat();
    let samples: f64 = all.iter().map(|(_, weight)| weight).sum();
    Margins { all, pods, intervals: by(|cell| cell.interval), samples }
}
