//! The callers through which a change enters.

use std::collections::BTreeMap;

use super::forest::{Forest, Part, ROOT};

/// The innermost are kept.
const MAX_FRAMES: usize = 32;
const MAX_NAME_BYTES: usize = 1024;

/// From the function outwards, for as long as one caller brings half of the change. It is given
/// outermost first. `sign` is that of the change.
pub(super) fn entry(forest: &Forest, part: Part, sign: f64, kept: &[bool]) -> Vec<String> {
    let mut moved = BTreeMap::<usize, f64>::new();
    for (side, direction) in forest.sides.iter().zip([-sign, sign]) {
        let mut add =
            |node, weight| *moved.entry(node).or_default() += direction * weight / side.samples;
        if part.is_own {
            let own = side.all.iter().map(|&(node, weight)| (node as usize, weight));
            own.filter(|&(node, _)| kept[node] && forest.nodes[node].owner == part.function)
                .for_each(|(node, weight)| add(node, weight));
        } else {
            let calls = forest.nodes.iter().zip(forest.totals(&side.all, kept)).enumerate();
            calls
                .filter(|(_, (node, _))| node.is_outermost && node.function == part.function)
                .for_each(|(node, (_, total))| add(node, total));
        }
    }
    let whole: f64 = moved.values().sum();
    let mut members = Vec::from_iter(moved);
    let mut path = Vec::new();
    while path.len() < MAX_FRAMES {
        let mut by_function = BTreeMap::<usize, f64>::new();
        for &(node, moved) in &members {
            *by_function.entry(forest.nodes[node].function).or_default() += moved;
        }
        let Some((function, most)) = by_function.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))
        else {
            break;
        };
        if !path.is_empty() && (function == ROOT || most < whole / 2.0) {
            break;
        } else if path.last() != Some(&function) {
            path.push(function);
        }
        members.retain(|&(node, _)| forest.nodes[node].function == function);
        members.iter_mut().for_each(|(node, _)| *node = forest.nodes[*node].parent);
    }
    let name = |function: usize| {
        let name = &forest.functions[function].name;
        name[..name.floor_char_boundary(MAX_NAME_BYTES)].to_owned()
    };
    path.into_iter().rev().map(name).collect()
}
