//! Each function's main class of wait, from the labels of its samples.

use pilotlight_profile::sample_labels::PerSet;
use pilotlight_profile::table::{IndexMap, IndexSet};
use pilotlight_profile::waits::{WAIT, WAITS_IN, Wait};
use pilotlight_profile::{Profile, SampleLabels};

use super::tree::{ROOT, Tree};
use crate::function::Functions;

#[derive(Clone, Debug)]
pub(super) struct MainWait {
    pub(super) class: Wait,
    /// The call in which the function itself spent most of that.
    pub(super) call: Option<String>,
}

/// The value of the samples that end in one node, with one class and one call.
struct OwnWait {
    node: u32,
    class: Wait,
    /// An index into the calls.
    call: usize,
    value: u128,
}

/// For each function: the main class of its own waits, or if it has none, of its callees'.
pub(super) fn main_waits(
    profile: &Profile,
    tree: &Tree<'_>,
    functions: &Functions<'_>,
) -> Vec<Option<MainWait>> {
    let mut calls = IndexSet::<String>::default();
    let mut kinds = PerSet::new(|labels: &SampleLabels| {
        let class = Wait::named(labels.get(WAIT))?;
        Some((class, calls.insert_full(labels.get(WAITS_IN).to_owned()).0))
    });
    let waits = Vec::from_iter(profile.samples().filter_map(|sample| {
        let (class, call) = (*kinds.of(&sample.labels))?;
        Some(OwnWait { node: tree.owner(sample.stack)?, class, call, value: sample.value })
    }));

    let function_of = |node: u32| functions.of(tree.frame(node)) as usize;
    // Its own value and its callees', for the class that leads.
    let mut main = vec![None::<([u128; 2], Wait)>; functions.all().len()];
    for class in Wait::ALL.into_iter().filter(|&class| waits.iter().any(|wait| wait.class == class))
    {
        let mut sums = vec![[0u128; 2]; main.len()];
        let mut totals = vec![0u128; profile.stacks().nodes.len() + 1];
        for wait in waits.iter().filter(|wait| wait.class == class) {
            add(&mut sums[function_of(wait.node)][0], wait.value);
            add(&mut totals[wait.node as usize], wait.value);
        }
        for node in (ROOT + 1..totals.len() as u32).rev() {
            let total = totals[node as usize];
            if total > 0 {
                add(&mut sums[function_of(node)][1], total);
                add(&mut totals[tree.parent(node) as usize], total);
            }
        }
        for (leader, sum) in main.iter_mut().zip(sums) {
            if sum > leader.map_or([0; 2], |(most, _)| most) {
                *leader = Some((sum, class));
            }
        }
    }

    let mut by_call = IndexMap::<(usize, usize), u128>::default();
    for wait in &waits {
        let function = function_of(wait.node);
        if main[function].is_some_and(|(_, class)| class == wait.class) {
            add(by_call.entry((function, wait.call)).or_default(), wait.value);
        }
    }
    by_call.sort_by(|_, a, _, b| a.cmp(b));
    let without_call = |leader: Option<(_, Wait)>| Some(MainWait { class: leader?.1, call: None });
    let mut found = Vec::from_iter(main.into_iter().map(without_call));
    // The heaviest call comes last, and stays.
    for &(function, call) in by_call.keys() {
        if let Some(wait) = &mut found[function] {
            wait.call = Some(calls[call].clone()).filter(|call| !call.is_empty());
        }
    }
    found
}

fn add(sum: &mut u128, value: u128) {
    *sum = sum.saturating_add(value);
}
