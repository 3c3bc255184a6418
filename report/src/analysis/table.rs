//! Functions, with what each costs itself and with its callees.

use pilotlight_profile::FrameKind;
use pilotlight_profile::waits::OFFCPU;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::tree::{ROOT, Tree};
use super::waits::main_waits;
use super::{Analysis, Pair, search};
use crate::function::Functions;

/// What comes first in a table. With a base, a value is the size of its change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    #[default]
    #[serde(rename = "self")]
    Own,
    Total,
    Name,
}

/// Which functions a table has.
#[derive(Clone, Debug)]
pub struct Ranking {
    pub limit: usize,
    pub order: Order,
    /// A regular expression, or plain text, that names must hold in either letter case.
    pub search: Option<String>,
    /// What a base's values are multiplied by, to be set beside the profile's.
    pub base_scale: f64,
}

impl Ranking {
    pub fn new(limit: usize) -> Self {
        Self { limit, order: Order::default(), search: None, base_scale: 1.0 }
    }
}

/// Functions by cost. Only a comparison has a base.
#[derive(Debug, Serialize, JsonSchema)]
pub struct FunctionTable {
    pub(crate) functions: Vec<Row>,
    /// The number of rows before the limit.
    pub(super) count: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) matched: Option<Matched>,
}

impl FunctionTable {
    /// Each row's label, with the value in that function itself.
    pub fn own_costs(&self) -> impl Iterator<Item = (&str, u128)> {
        self.functions.iter().map(|row| (&*row.label, row.own))
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct Row {
    pub(super) name: String,
    pub(crate) label: String,
    kind: FrameKind,
    module: String,
    file: String,
    #[serde(rename = "self")]
    pub(crate) own: u128,
    /// A stack counts once, however often the function is in it.
    pub(crate) total: u128,
    #[serde(skip_serializing_if = "Option::is_none")]
    base_self: Option<u128>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) base_total: Option<u128>,
    /// Only for `offcpu`: the main class of its own waits, or if it has none, of its callees'.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) wait: Option<&'static str>,
    /// The call in which it spent most of its own waits of that class, such as `pthread_mutex_lock`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) waits_in: Option<String>,
}

/// The value of the stacks that hold a match for `search`.
#[derive(Debug, Serialize, JsonSchema)]
pub(super) struct Matched {
    pub(super) total: u128,
    #[serde(skip_serializing_if = "Option::is_none")]
    base_total: Option<u128>,
    /// Whether the text was used as a regular expression.
    pub(super) regex: bool,
}

#[derive(Clone, Copy, Default)]
struct Cost {
    own: Pair,
    total: Pair,
}

pub(super) fn rank(analysis: &Analysis<'_>, ranking: &Ranking) -> FunctionTable {
    let Analysis { profile, tree, functions, has_base, .. } = analysis;
    let costs = costs(tree, functions);
    let mut rows: Vec<usize> =
        (0..costs.len()).filter(|&row| !costs[row].total.is_zero()).collect();

    let of_base = |value: Pair| has_base.then_some(value.base);
    let matched = ranking.search.as_deref().map(|text| {
        let (found, regex) = search::matches(functions, text);
        rows.retain(|&row| found[row]);
        let mut total = Pair::default();
        let calls = tree.outermost(&functions.frames_of(&found));
        calls.into_iter().for_each(|node| total.add(tree.total(node)));
        Matched { total: total.new, base_total: of_base(total), regex }
    });

    let all = functions.all();
    let size = |value: Pair| (value.new as f64 - value.base as f64 * ranking.base_scale).abs();
    let key = |row: usize| match ranking.order {
        Order::Own => (size(costs[row].own), size(costs[row].total)),
        Order::Total => (size(costs[row].total), size(costs[row].own)),
        Order::Name => (0.0, 0.0),
    };
    let order = |&a: &usize, &b: &usize| {
        let (of_a, of_b) = (key(a), key(b));
        let by_value = of_b.0.total_cmp(&of_a.0).then(of_b.1.total_cmp(&of_a.1));
        by_value.then_with(|| all[a].label().cmp(all[b].label()))
    };
    let count = rows.len();
    if count > ranking.limit {
        rows.select_nth_unstable_by(ranking.limit, order);
        rows.truncate(ranking.limit);
    }
    rows.sort_unstable_by(order);
    let waits = match profile.profile_type().name == OFFCPU {
        true => main_waits(profile, tree, functions),
        false => Vec::new(),
    };
    let rows = rows
        .into_iter()
        .map(|row| (&all[row], costs[row], waits.get(row).and_then(Option::as_ref)));
    let rows = rows.map(|(function, cost, wait)| Row {
        name: function.name.to_string(),
        label: function.label().to_owned(),
        kind: function.frame.kind,
        module: function.frame.module.to_owned(),
        file: function.frame.file.to_owned(),
        own: cost.own.new,
        total: cost.total.new,
        base_self: of_base(cost.own),
        base_total: of_base(cost.total),
        wait: wait.map(|wait| wait.class.name()),
        waits_in: wait.and_then(|wait| wait.call.clone()),
    });
    FunctionTable { functions: rows.collect(), count, matched }
}

fn costs(tree: &Tree<'_>, functions: &Functions<'_>) -> Vec<Cost> {
    let rows = functions.all().len();
    let mut costs = vec![Cost::default(); rows];
    // A recursive function's total counts only its outermost call.
    let mut calls_on_path = vec![0u32; rows];
    let mut path: Vec<usize> = Vec::new();
    let mut pending: Vec<_> = tree.children(ROOT).map(|node| (node, 0)).collect();
    while let Some((node, depth)) = pending.pop() {
        path.drain(depth..).for_each(|row| calls_on_path[row] -= 1);
        let row = functions.of(tree.frame(node)) as usize;
        costs[row].own.add(tree.own(node));
        if calls_on_path[row] == 0 {
            costs[row].total.add(tree.total(node));
        }
        calls_on_path[row] += 1;
        path.push(row);
        pending.extend(tree.children(node).map(|child| (child, depth + 1)));
    }
    costs
}
