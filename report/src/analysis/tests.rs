//! Filters, viewports and tables, on profiles small enough to add up by hand.

use std::collections::BTreeMap;

use pilotlight_profile::ProfileType;
use pilotlight_profile::examples::{PERIOD, any_block, profile, seeded};
use proptest::prelude::*;

use super::*;

const UNIT: u128 = PERIOD as u128;

fn example() -> Profile {
    profile(&[
        (&["web", "main", "parse"], 1),
        (&["web", "main", "parse", "parse", "alloc"], 4),
        (&["web", "main", "render", "alloc"], 2),
        (&["db"], 3),
    ])
}

fn stacks(graph: &FlameGraph) -> Vec<String> {
    graph.stacks().into_iter().map(|(path, own)| format!("{path} {}", own / UNIT)).collect()
}

fn seen(filter: &StackFilter, viewport: &Viewport) -> Vec<String> {
    stacks(&Analysis::new(&example(), None, filter).flame_graph(viewport))
}

fn of(function: &str, invert: bool) -> Viewport {
    Viewport { function: Some(function.into()), invert, ..Viewport::new(100) }
}

/// Hidden and folded frames give their cost to their callers, and a focus drops other stacks.
#[test]
fn lenses_change_the_stacks() {
    let all = Viewport::new(100);
    let hide = ["parse", "db", "web"].map(String::from).to_vec();
    assert_eq!(
        seen(&StackFilter { hide, ..StackFilter::default() }, &all),
        ["[hidden] 3", "main 1", "main;alloc 4", "main;render;alloc 2"]
    );
    let filter =
        StackFilter { focus: vec!["parse".into()], fold_recursion: true, ..StackFilter::default() };
    assert_eq!(seen(&filter, &all), ["web;main;parse 1", "web;main;parse;alloc 4"]);
}

/// A function's callers and callees each add up to its total, with recursion counted once.
#[test]
fn callers_and_callees_count_recursion_once() {
    let plain = StackFilter::default();
    assert_eq!(seen(&plain, &of("parse", true)), ["parse;main;web 5"]);
    assert_eq!(seen(&plain, &of("parse", false)), ["parse 1", "parse;parse;alloc 4"]);
    assert_eq!(
        seen(&plain, &of("alloc", true)),
        ["alloc;parse;parse;main;web 4", "alloc;render;main;web 2"]
    );
}

/// A stack counts once however many of its frames match, and the table's limit hides none of it.
#[test]
fn search_counts_each_stack_once() {
    let profile = example();
    let analysis = Analysis::new(&profile, None, &StackFilter::default());
    for (text, samples, count, regex) in
        [("^PARSE$", 5, 1, true), ("parse|alloc", 7, 2, true), ("parse(", 0, 0, false)]
    {
        let table = analysis.functions(&Ranking { search: Some(text.into()), ..Ranking::new(1) });
        let matched = table.matched.unwrap();
        assert_eq!((matched.total / UNIT, table.count, matched.regex), (samples, count, regex));
    }
    let table = analysis.functions(&Ranking { order: Order::Total, ..Ranking::new(4) });
    let rows: Vec<_> =
        table.functions.iter().map(|row| (&*row.name, row.own / UNIT, row.total / UNIT)).collect();
    assert_eq!(rows, [("main", 0, 7), ("web", 0, 7), ("alloc", 6, 6), ("parse", 1, 5)]);
}

/// A function that only the base has is in the graph, and ranks by the size of its change.
#[test]
fn vanished_functions_are_compared() {
    let base = profile(&[(&["m", "old"], 12), (&["m", "same"], 8)]);
    let new = profile(&[(&["m", "fresh"], 5), (&["m", "same"], 5)]);
    let analysis = Analysis::new(&new, Some(&base), &StackFilter::default());
    let table = analysis.functions(&Ranking { base_scale: 0.5, ..Ranking::new(3) });
    let rows: Vec<_> = (table.functions.iter())
        .map(|row| (&*row.name, row.total / UNIT, row.base_total.unwrap() / UNIT))
        .collect();
    assert_eq!(rows, [("old", 0, 12), ("fresh", 5, 0), ("same", 5, 8)]);
    let graph = serde_json::to_value(analysis.flame_graph(&Viewport::new(9))).unwrap();
    assert_eq!(graph["nodes"]["base_total"], serde_json::json!([20, 0, 12, 8].map(|n| n * PERIOD)));
}

/// The ID is the one that `flame/tree.test.ts` has for `web;main;render`.
#[test]
fn zoom_spends_the_nodes_on_its_path() {
    let zoomed = |id: &str| {
        seen(&StackFilter::default(), &Viewport { zoom: Some(id.into()), ..Viewport::new(1) })
    };
    assert_eq!(
        zoomed("1s4hpsa-1ota2pt"),
        ["[other] 3", "web;main;[other] 5", "web;main;render;alloc 2"]
    );
    assert_eq!(zoomed("not-there"), ["[other] 10"]);
}

/// No question needs a call stack of its own that is as deep as the profile's.
#[test]
fn depth_is_no_limit() {
    let deep = profile(&[(&vec!["descend"; 30_000], 2)]);
    let analysis = Analysis::new(&deep, Some(&deep), &StackFilter::default());
    assert_eq!(analysis.functions(&Ranking::new(9)).functions[0].total, 2 * UNIT);
    let graph = analysis.flame_graph(&Viewport { invert: true, ..Viewport::new(30_000) });
    assert_eq!(graph.stacks()[0].0.split(';').count(), 30_000);
}

proptest! {
    #![proptest_config(seeded())]

    /// Upright or inverted, a graph that is not pruned has exactly the profile's stacks.
    #[test]
    fn graphs_have_every_stack(block in any_block(), invert: bool) {
        let profile = Profile::from_blocks(ProfileType::cpu(), [&block]);
        let functions = Functions::new(&Usage::of(&profile), None);
        let (mut expected, mut found) = (BTreeMap::new(), BTreeMap::new());
        for sample in profile.samples() {
            let frames = profile.stacks().walk(sample.stack);
            let mut names: Vec<_> = frames.map(|id| functions.get(functions.of(id.0)).label()).collect();
            if !invert {
                names.reverse();
            }
            *expected.entry(names.join(";")).or_insert(0) += sample.value;
        }
        let analysis = Analysis::new(&profile, None, &StackFilter::default());
        for (path, own) in analysis.flame_graph(&Viewport { invert, ..Viewport::new(999) }).stacks() {
            *found.entry(path).or_insert(0) += own;
        }
        prop_assert_eq!(found, expected);
    }
}

/// Values that each fit in 64 bits may have a sum that does not.
#[test]
fn wide_total_is_exact() {
    let most = u64::MAX / PERIOD;
    let wide = profile(&[(&["main", "a"], most), (&["main", "b"], most)]);
    assert_eq!(
        Analysis::new(&wide, None, &StackFilter::default()).total(),
        2 * u128::from(most) * UNIT
    );
}

/// Inverted, and among its callers, a function has the self value that the table gives it.
#[test]
fn inverted_graph_has_self_on_top() {
    let profile = example();
    let analysis = Analysis::new(&profile, None, &StackFilter::default());
    let own = |viewport: Viewport| {
        let graph = analysis.flame_graph(&viewport);
        let nodes = graph.nodes().filter(|node| node.own > 0);
        Vec::from_iter(
            nodes.map(|node| format!("{} {} {}", node.depth, node.name, node.own / UNIT)),
        )
    };
    assert_eq!(
        own(Viewport { invert: true, ..Viewport::new(99) }),
        ["0 alloc 6", "0 db 3", "0 parse 1"]
    );
    assert_eq!(own(of("parse", true)), ["0 parse 1"]);
}
