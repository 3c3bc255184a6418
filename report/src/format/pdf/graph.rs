//! Chooses the functions and the calls that are worth drawing.

use std::cmp::Reverse;

use foldhash::HashMap;
use pilotlight_profile::{Frame, Profile};

use crate::call_tree::CallTree;

/// At most 128, so that a set of nodes fits in a `u128`.
const MAX_NODES: usize = 64;
const MAX_EDGES: usize = 110;
/// A function below one part in so many of the total is left out, and so is a call.
const NODE_PARTS: u128 = 200;
const EDGE_PARTS: u128 = 1000;

#[derive(Clone)]
pub(super) struct Node<'a> {
    pub(super) frame: Frame<'a>,
    pub(super) label: String,
    pub(super) own: u128,
    pub(super) total: u128,
}

#[derive(Clone, Copy)]
pub(super) struct Edge {
    pub(super) caller: usize,
    pub(super) callee: usize,
    pub(super) weight: u128,
    /// Whether most of it goes through functions that are not drawn.
    pub(super) indirect: bool,
}

pub(super) struct Graph<'a> {
    pub(super) nodes: Vec<Node<'a>>,
    /// The heaviest first.
    pub(super) edges: Vec<Edge>,
    pub(super) total: u128,
    /// How many there were to choose from.
    pub(super) functions: usize,
}

impl<'a> Graph<'a> {
    pub(super) fn new(profile: &'a Profile) -> Self {
        let (tree, total) = (CallTree::of_functions(profile), profile.total());
        let node = |((&frame, label), (own, total))| Node { frame, label, own, total };
        let labelled = tree.functions.iter().zip(tree.labels.iter().cloned());
        let all: Vec<Node<'a>> = labelled.zip(values(&tree)).map(node).collect();
        let functions = all.iter().filter(|node| node.total > 0).count();

        let mut chosen: Vec<usize> = (0..all.len()).filter(|&f| all[f].total > 0).collect();
        chosen.sort_by_key(|&f| Reverse(all[f].total));
        // A flat profile still shows its largest.
        let large = chosen.partition_point(|&f| all[f].total >= total / NODE_PARTS);
        chosen.truncate(large.max(MAX_NODES / 4));
        if chosen.len() > MAX_NODES {
            let interest = interest(&all, &calls(&tree, &chosen), &chosen);
            chosen.sort_by_key(|&f| Reverse(interest[f]));
            chosen.truncate(MAX_NODES);
        }

        // Each function keeps its heaviest call, so that none floats.
        let mut called = [false; MAX_NODES];
        let (mut edges, others): (Vec<Edge>, Vec<Edge>) = (calls(&tree, &chosen).into_iter())
            .partition(|edge| !std::mem::replace(&mut called[edge.callee], true));
        let heavy = |edge: &Edge| {
            edge.weight >= total / if edge.indirect { NODE_PARTS } else { EDGE_PARTS }
        };
        edges.extend(others.into_iter().filter(heavy));
        edges.truncate(MAX_EDGES);
        edges.sort_by_key(|edge| Reverse(edge.weight));
        let nodes = chosen.iter().map(|&function| all[function].clone()).collect();
        Self { nodes, edges, total, functions }
    }
}

/// Each function's own value and its total, which counts only the outermost of recursive calls.
fn values(tree: &CallTree<'_>) -> Vec<(u128, u128)> {
    let mut values = vec![(0u128, 0u128); tree.functions.len()];
    let mut calls_on_path = vec![0u32; values.len()];
    let mut path: Vec<usize> = Vec::new();
    for node in &tree.nodes {
        path.drain(node.depth..).for_each(|function| calls_on_path[function] -= 1);
        let (own, total) = &mut values[node.function];
        *own = own.saturating_add(node.own);
        if calls_on_path[node.function] == 0 {
            *total = total.saturating_add(node.total);
        }
        calls_on_path[node.function] += 1;
        path.push(node.function);
    }
    values
}

/// How much each function tells: its own value, and what joins or parts there. One that only hands
/// on what it got from one caller tells little.
fn interest(all: &[Node<'_>], edges: &[Edge], chosen: &[usize]) -> Vec<u128> {
    let mut heaviest = vec![(0, 0); chosen.len()];
    for edge in edges {
        heaviest[edge.callee].0 = edge.weight.max(heaviest[edge.callee].0);
        heaviest[edge.caller].1 = edge.weight.max(heaviest[edge.caller].1);
    }
    let mut interest = vec![0; all.len()];
    for (&function, (inward, outward)) in chosen.iter().zip(heaviest) {
        let Node { own, total, .. } = all[function];
        let parts = [own, total.saturating_sub(inward), total.saturating_sub(outward), total / 8];
        interest[function] = parts.into_iter().fold(0, u128::saturating_add);
    }
    interest
}

/// The calls between the chosen functions, which are numbered by their places in `chosen`. A call
/// that a stack repeats counts once.
fn calls(tree: &CallTree<'_>, chosen: &[usize]) -> Vec<Edge> {
    #[derive(Default)]
    struct Call {
        weight: u128,
        direct: u128,
        on_path: usize,
    }
    struct Step {
        is_chosen: bool,
        /// The nearest chosen function, at or above this frame.
        nearest: Option<usize>,
        ends: Option<(usize, usize)>,
    }
    let place: HashMap<usize, usize> = chosen.iter().copied().zip(0..).collect();
    let mut calls = HashMap::<(usize, usize), Call>::default();
    let mut path: Vec<Step> = Vec::new();
    for node in &tree.nodes {
        for ends in path.drain(node.depth..).filter_map(|step| step.ends) {
            calls.entry(ends).or_default().on_path -= 1;
        }
        let (caller, callee) =
            (path.last().and_then(|caller| caller.nearest), place.get(&node.function).copied());
        let ends = caller.zip(callee).filter(|(caller, callee)| caller != callee);
        if let Some(ends) = ends {
            let call = calls.entry(ends).or_default();
            if call.on_path == 0 {
                call.weight = call.weight.saturating_add(node.total);
                if path.last().is_some_and(|step| step.is_chosen) {
                    call.direct = call.direct.saturating_add(node.total);
                }
            }
            call.on_path += 1;
        }
        path.push(Step { is_chosen: callee.is_some(), nearest: callee.or(caller), ends });
    }
    let edge = |((caller, callee), Call { weight, direct, .. })| Edge {
        caller,
        callee,
        weight,
        indirect: direct < weight - direct,
    };
    let mut edges: Vec<Edge> = calls.into_iter().map(edge).collect();
    edges.sort_unstable_by_key(|edge| (Reverse(edge.weight), edge.caller, edge.callee));
    edges
}
