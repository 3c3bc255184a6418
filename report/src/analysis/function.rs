//! One function: what it costs, who calls it, what it calls, and its cost by line.

use std::cmp::Reverse;
use std::hash::Hash;

use foldhash::HashMap;
use pilotlight_profile::{FrameId, FrameKind};
use schemars::JsonSchema;
use serde::Serialize;

use super::Analysis;
use super::lookup::{self, FunctionError};
use super::tree::ROOT;

/// All that a profile says about one function. In every figure a stack counts once, however often
/// the function is in it.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct FunctionDetail {
    pub name: String,
    /// Its name, with its place if it has a namesake.
    pub label: String,
    pub kind: FrameKind,
    pub module: String,
    /// As the program names it. It may be empty.
    pub file: String,
    /// The line of `file` on which it starts, or 0 if that is not known.
    pub start_line: u32,
    #[serde(rename = "self")]
    pub own: u128,
    pub total: u128,
    /// Largest first. A function is neither its own caller nor its own callee.
    pub callers: Vec<Call>,
    /// Largest first.
    pub callees: Vec<Call>,
    /// By `total`, hottest first.
    pub lines: Vec<LineCost>,
    /// The part for which the profile has no line.
    pub without_line: Cost,
}

/// A caller or a callee, with the value of the stacks that have the call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Call {
    pub label: String,
    pub value: u128,
}

/// What one line of a function costs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct LineCost {
    /// As the program names it. It may be empty.
    pub file: String,
    pub line: u32,
    #[serde(rename = "self")]
    pub own: u128,
    /// With what the line calls.
    pub total: u128,
}

/// A value without and with callees.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Cost {
    #[serde(rename = "self")]
    pub own: u128,
    pub total: u128,
}

/// Sums by key during a depth-first walk. A key that is already on the path adds nothing more.
struct OncePerStack<K> {
    /// For each key, its cost and how often it is on the path.
    sums: HashMap<K, (Cost, u32)>,
    /// The keys on the path, each with its depth.
    path: Vec<(usize, K)>,
}

impl<K: Copy + Hash + Eq> OncePerStack<K> {
    fn new() -> Self {
        Self { sums: HashMap::default(), path: Vec::new() }
    }

    /// Leaves every node at this depth or below.
    fn return_to(&mut self, depth: usize) {
        while let Some((_, key)) = self.path.pop_if(|(entered, _)| *entered >= depth) {
            self.sums.entry(key).and_modify(|(_, on_path)| *on_path -= 1);
        }
    }

    fn enter(&mut self, depth: usize, key: K, cost: Cost) {
        let (sum, on_path) = self.sums.entry(key).or_default();
        sum.own = sum.own.saturating_add(cost.own);
        if *on_path == 0 {
            sum.total = sum.total.saturating_add(cost.total);
        }
        *on_path += 1;
        self.path.push((depth, key));
    }
}

/// One of the sums that make a [`FunctionDetail`].
#[derive(Clone, Copy, Hash, PartialEq, Eq)]
enum Part<'a> {
    Whole,
    Caller(u32),
    Callee(u32),
    Line(&'a str, u32),
    WithoutLine,
}

pub(super) fn detail(analysis: &Analysis<'_>, name: &str) -> Result<FunctionDetail, FunctionError> {
    let wanted = lookup::one_function(analysis, name)?;
    let function = analysis.functions.get(wanted);
    let mut detail = FunctionDetail {
        name: function.name.to_string(),
        label: function.label().to_owned(),
        kind: function.frame.kind,
        module: function.frame.module.to_owned(),
        file: function.frame.file.to_owned(),
        start_line: function.frame.start_line,
        own: 0,
        total: 0,
        callers: Vec::new(),
        callees: Vec::new(),
        lines: Vec::new(),
        without_line: Cost::default(),
    };
    for (part, (cost, _)) in sum_parts(analysis, wanted).sums {
        let Cost { own, total } = cost;
        let call =
            |other| Call { label: analysis.functions.get(other).label().into(), value: total };
        match part {
            Part::Whole => (detail.own, detail.total) = (own, total),
            Part::Caller(caller) => detail.callers.push(call(caller)),
            Part::Callee(callee) => detail.callees.push(call(callee)),
            Part::Line(file, line) => {
                detail.lines.push(LineCost { file: file.to_owned(), line, own, total });
            }
            Part::WithoutLine => detail.without_line = cost,
        }
    }
    for calls in [&mut detail.callers, &mut detail.callees] {
        calls.sort_unstable_by(|a, b| b.value.cmp(&a.value).then_with(|| a.label.cmp(&b.label)));
    }
    detail.lines.sort_unstable_by(|a, b| {
        let rank = |line: &LineCost| Reverse((line.total, line.own));
        (rank(a), &a.file, a.line).cmp(&(rank(b), &b.file, b.line))
    });
    Ok(detail)
}

fn sum_parts<'a>(analysis: &Analysis<'a>, wanted: u32) -> OncePerStack<Part<'a>> {
    let Analysis { profile, tree, functions, .. } = analysis;
    let stacks = profile.stacks();
    let function_of = |node: u32| (node != ROOT).then(|| functions.of(tree.frame(node)));
    let mut parts = OncePerStack::new();
    // A base's nodes have no value in the profile itself.
    let roots = tree.children(ROOT).filter(|&node| tree.total(node).new > 0);
    let mut pending = Vec::from_iter(roots.map(|node| (node, 0)));
    while let Some((node, depth)) = pending.pop() {
        parts.return_to(depth);
        pending.extend(tree.children(node).map(|child| (child, depth + 1)));
        let function = functions.of(tree.frame(node));
        let caller = function_of(tree.parent(node));
        if function != wanted && caller != Some(wanted) {
            continue;
        }
        let cost = Cost { own: tree.own(node).new, total: tree.total(node).new };
        if function != wanted {
            parts.enter(depth, Part::Callee(function), cost);
            continue;
        }
        parts.enter(depth, Part::Whole, cost);
        if let Some(caller) = caller.filter(|&caller| caller != wanted) {
            parts.enter(depth, Part::Caller(caller), cost);
        }
        // The frame that stands for hidden ones is not in the profile's table.
        let frame = Some(tree.frame(node)).filter(|&frame| (frame as usize) < stacks.frames.len());
        let frame = frame.map(|frame| stacks.get(FrameId(frame))).filter(|frame| frame.line > 0);
        let line = frame.map_or(Part::WithoutLine, |frame| Part::Line(frame.file, frame.line));
        parts.enter(depth, line, cost);
    }
    parts
}

#[cfg(test)]
mod tests {
    use pilotlight_profile::{Frame, Merging, Profile, ProfileType, Sample, StackId, Stacks};

    use super::*;
    use crate::analysis::StackFilter;

    /// Each stack is written like `a.py main 3;a.py parse 7`.
    fn detail_of(samples: &[(&str, u128)], name: &str) -> Result<FunctionDetail, FunctionError> {
        let mut stacks = Stacks::default();
        let samples = Vec::from_iter(samples.iter().map(|&(stack, value)| {
            let stack = stack.split(';').fold(StackId::ROOT, |parent, frame| {
                let [file, function, line] = Vec::from_iter(frame.split(' '))[..] else { panic!() };
                let (kind, line) = (FrameKind::Python, line.parse().unwrap());
                stacks.push_frame(parent, &Frame { function, file, line, kind, ..Frame::default() })
            });
            Sample::new(stack, 1, value)
        }));
        let mut profile = Profile::new(ProfileType::cpu());
        profile.merge_table(stacks, samples.into_iter(), Merging::Any);
        Analysis::new(&profile, None, &StackFilter::default()).function(name)
    }

    /// Direct and mutual recursion count once in every figure, and what has no line is kept.
    #[test]
    fn stack_counts_once_for_each_line_and_call() {
        let samples = [
            ("a.py main 1;a.py parse 7;a.py parse 7;a.py parse 5", 8),
            ("a.py main 1;a.py parse 6;a.py item 2;a.py parse 6;a.py item 3", 4),
            ("a.py main 1;a.py parse 0", 2),
            ("a.py other 1;a.py parse 5", 1),
            ("a.py main 2", 16),
        ];
        let detail = detail_of(&samples, "parse").unwrap();
        assert_eq!((detail.own, detail.total), (11, 15));
        let call = |label: &str, value| Call { label: label.into(), value };
        assert_eq!(detail.callers, [call("main", 14), call("item", 4), call("other", 1)]);
        assert_eq!(detail.callees, [call("item", 4)]);
        let lines = Vec::from_iter(detail.lines.iter().map(|at| (at.line, at.own, at.total)));
        assert_eq!(lines, [(5, 9, 9), (7, 0, 8), (6, 0, 4)]);
        assert_eq!(detail.without_line, Cost { own: 2, total: 2 });
    }

    /// A shared name gives the labels to choose from, and a slip the near names.
    #[test]
    fn name_that_is_not_one_function_gives_choices() {
        let samples = [("a.py run 1", 1), ("b.py run 1", 2), ("b.py Cart.total 9", 3)];
        let error = |name| detail_of(&samples, name).unwrap_err().to_string();
        assert!(error("run").ends_with(r#"(choose one: "run (b.py)", "run (a.py)")"#));
        assert_eq!(detail_of(&samples, "run (a.py)").unwrap().total, 1);
        assert_eq!(detail_of(&samples, "total").unwrap().label, "Cart.total");
        for typed in ["cart.totla", "Cart"] {
            assert!(error(typed).ends_with(r#"(did you mean "Cart.total"?)"#), "{typed}");
        }
        assert!(error("zebra").contains("take a name from the table"));
    }
}
