//! Finds the functions that only one side has, but whose work both sides do: they were renamed,
//! inlined or split off.

use foldhash::{HashMap, HashSet};

use super::forest::{Forest, ROOT};

/// A smaller function could not be reported anyway.
const LEAST_SHARE: f64 = 0.001;
/// Of one-sided functions that call each other.
const MAX_RUN: usize = 64;
const MAX_NAMED: usize = 3;

/// A caller and its callee, or `None` for its own code, with one-sided functions taken out.
type Call = (usize, Option<usize>);

/// Passes over each whose calls, with it taken out, have grown by less than half of its share. Gives
/// a note that names the largest.
pub(super) fn pass_over_renamed(forest: &mut Forest) -> Option<String> {
    let every = vec![true; forest.nodes.len()];
    let shares = forest.sides.each_ref().map(|side| {
        let (amounts, all) = forest.amounts(&side.all, &every);
        Vec::from_iter(amounts.iter().step_by(2).map(|amount| amount / all))
    });
    // What each one-sided function adds to the new side, or takes from it.
    let alone = |function: usize| {
        let (base, new) = (shares[0][function], shares[1][function]);
        ((base == 0.0) != (new == 0.0)).then_some(new - base)
    };
    let mut anchors = vec![ROOT];
    for node in &forest.nodes[1..] {
        anchors.push(alone(node.function).map_or(node.function, |_| anchors[node.parent]));
    }

    let mut growth = HashMap::<Call, f64>::default();
    let mut calls = HashSet::<(usize, Call)>::default();
    for (side, sign) in forest.sides.iter().zip([-1.0, 1.0]) {
        let mut add = |mut node: usize, callee, weight: f64| {
            let call = (anchors[node], callee);
            *growth.entry(call).or_default() += sign * weight / side.samples;
            for _ in 0..MAX_RUN {
                let function = forest.nodes[node].function;
                let Some(share) = alone(function) else { break };
                calls.extend((share.abs() >= LEAST_SHARE).then_some((function, call)));
                node = forest.nodes[node].parent;
            }
        };
        side.all.iter().for_each(|&(node, weight)| add(node as usize, None, weight));
        for (node, total) in forest.nodes.iter().zip(forest.totals(&side.all, &every)).skip(1) {
            if total > 0.0 && alone(node.function).is_none() {
                add(node.parent, Some(node.function), total);
            }
        }
    }
    let mut added = HashMap::<usize, f64>::default();
    for (function, call) in calls {
        *added.entry(function).or_default() += growth[&call];
    }
    let renamed = added.into_iter().filter_map(|(function, added)| {
        alone(function).filter(|share| added / share < 0.5).map(|share| (share.abs(), function))
    });
    let mut renamed: Vec<_> = renamed.collect();
    renamed.iter().for_each(|&(_, function)| forest.functions[function].is_passed_over = true);
    forest.find_owners();

    renamed.retain(|&(share, _)| share >= 0.01);
    renamed.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
    let named = renamed.iter().take(MAX_NAMED).map(|&(_, id)| &*forest.functions[id].name);
    let more = if renamed.len() > MAX_NAMED { " and more" } else { "" };
    let named = Vec::from_iter(named).join(", ");
    (!renamed.is_empty()).then(|| format!("taken as renamed or inlined: {named}{more}"))
}
