//! Grows a flame graph from the top, widest bar first. Nodes are grouped by function only under
//! the bars that are kept, so the work follows the size of the answer.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::tree::ROOT;
use super::{Analysis, Pair, Viewport, path};
use crate::float;

/// An inverted graph visits a stack at every level. After so many visits the rest is `[other]`.
pub(super) const MAX_STEPS: usize = 100_000_000;
const NONE: u32 = u32::MAX;

/// One rectangle of a flame graph. The first in a list is the root.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bar {
    pub(crate) parent: u32,
    /// `None` for the root, and for `[other]`.
    pub(crate) function: Option<u32>,
    pub(crate) line: u32,
    pub(crate) total: Pair,
    pub(crate) own: Pair,
}

/// A node of the tree, as one of a list of those that make up a bar.
#[derive(Clone, Copy)]
pub(super) struct Member {
    pub(super) node: u32,
    next: u32,
    value: Pair,
}

/// A bar that may be kept.
#[derive(Clone, Copy)]
struct Candidate {
    parent: u32,
    function: u32,
    first_member: u32,
    total: Pair,
}

/// A flame graph while it is built: the bars that are kept, and the candidates under them.
struct Growth<'g, 'a> {
    analysis: &'g Analysis<'a>,
    invert: bool,
    members: Vec<Member>,
    candidates: Vec<Candidate>,
    /// For each function, its latest candidate.
    latest: Vec<u32>,
    bars: Vec<Bar>,
    /// For each bar, how many of its children are not kept, and their total.
    missing: Vec<(usize, Pair)>,
    steps: usize,
}

pub(super) fn grow(analysis: &Analysis<'_>, viewport: &Viewport) -> Vec<Bar> {
    let members = first_members(analysis, viewport);
    let zoom = viewport.zoom.as_deref();
    let path = zoom.and_then(|id| path::find(analysis, &members, viewport.invert, id));
    let mut total = Pair::default();
    members.iter().for_each(|member| total.add(member.value));
    let mut growth = Growth {
        analysis,
        invert: viewport.invert,
        members,
        candidates: Vec::new(),
        latest: Vec::new(),
        bars: vec![Bar { parent: 0, function: None, line: 0, total, own: Pair::default() }],
        missing: Vec::new(),
        steps: 0,
    };
    (0..growth.members.len()).for_each(|member| growth.enlist(member, 0));
    growth.missing.push((growth.candidates.len(), total));

    let mut open = 0..growth.candidates.len();
    for function in path.unwrap_or_default() {
        let found = open.clone().find(|&index| growth.candidates[index].function == function);
        let Some(index) = found else { break };
        let (bar, children) = growth.expand(index);
        open = children..growth.candidates.len();
        growth.keep(bar, open.len());
    }
    growth.keep_widest(open.start, total, viewport.max_nodes);
    let mut bars = growth.finish();
    if viewport.invert {
        put_self_on_top(analysis, viewport, &mut bars);
    }
    bars
}

/// An inverted path ends at the outermost caller, but what was running is in the top row.
fn put_self_on_top(analysis: &Analysis<'_>, viewport: &Viewport, bars: &mut [Bar]) {
    let Analysis { tree, functions, .. } = analysis;
    let mut own = vec![Pair::default(); functions.all().len()];
    if viewport.function.is_some() {
        tree.used()
            .for_each(|node| own[functions.of(tree.frame(node)) as usize].add(tree.own(node)));
    }
    for bar in &mut bars[1..] {
        bar.own = match (bar.parent, &viewport.function, bar.function) {
            (0, None, _) => bar.total,
            (0, Some(_), Some(function)) => own[function as usize],
            _ => Pair::default(),
        };
    }
}

/// The nodes of the top row.
fn first_members(analysis: &Analysis<'_>, viewport: &Viewport) -> Vec<Member> {
    let Analysis { tree, functions, .. } = analysis;
    let whole = |node| Member { node, next: NONE, value: tree.total(node) };
    match &viewport.function {
        Some(name) => {
            let named = functions.named(std::slice::from_ref(name));
            tree.outermost(&functions.frames_of(&named)).into_iter().map(whole).collect()
        }
        None if viewport.invert => (tree.used())
            .map(|node| Member { node, next: NONE, value: tree.own(node) })
            .filter(|leaf| !leaf.value.is_zero())
            .collect(),
        None => tree.children(ROOT).map(whole).collect(),
    }
}

impl Growth<'_, '_> {
    /// Adds a member to the candidate for its function under `parent`.
    fn enlist(&mut self, member: usize, parent: u32) {
        let Analysis { tree, functions, .. } = self.analysis;
        let member_at = &mut self.members[member];
        let function = functions.of(tree.frame(member_at.node));
        if self.latest.len() <= function as usize {
            self.latest.resize(function as usize + 1, NONE);
        }
        let latest = &mut self.latest[function as usize];
        if *latest == NONE || self.candidates[*latest as usize].parent != parent {
            *latest = self.candidates.len() as u32;
            let total = Pair::default();
            self.candidates.push(Candidate { parent, function, first_member: NONE, total });
        }
        let candidate = &mut self.candidates[*latest as usize];
        member_at.next = std::mem::replace(&mut candidate.first_member, member as u32);
        candidate.total.add(member_at.value);
    }

    /// Makes candidates of a candidate's children, as if it were the next bar. Gives that bar, and
    /// the first of them.
    fn expand(&mut self, candidate: usize) -> (Bar, usize) {
        let Candidate { parent, function, first_member, total } = self.candidates[candidate];
        let (bar, first_child) = (self.bars.len() as u32, self.candidates.len());
        let (mut member, mut heaviest) = (first_member, (0, ROOT));
        while member != NONE {
            let Member { node, next, value } = self.members[member as usize];
            heaviest = heaviest.max((value.new, node));
            let tree = &self.analysis.tree;
            if !self.invert {
                let first = self.members.len();
                let child = |node| Member { node, next: NONE, value: tree.total(node) };
                self.members.extend(tree.children(node).map(child));
                (first..self.members.len()).for_each(|child| self.enlist(child, bar));
            } else if tree.parent(node) != ROOT {
                self.members[member as usize].node = tree.parent(node);
                self.enlist(member as usize, bar);
            }
            self.steps += 1;
            member = next;
        }
        let Analysis { tree, functions, .. } = self.analysis;
        let line = functions.line(tree.frame(heaviest.1), function);
        let own =
            self.candidates[first_child..].iter().fold(total, |own, child| own.less(child.total));
        (Bar { parent, function: Some(function), line, total, own }, first_child)
    }

    fn keep(&mut self, bar: Bar, children: usize) {
        let (count, total) = &mut self.missing[bar.parent as usize];
        (*count, *total) = (*count - 1, total.less(bar.total));
        self.missing.push((children, bar.total.less(bar.own)));
        self.bars.push(bar);
    }

    /// Chooses among the candidates from `first` on, and their descendants.
    fn keep_widest(&mut self, mut first: usize, all: Pair, max_nodes: usize) {
        // A small base has as much say as a large profile.
        let scale = float(all.new.max(1)) / float(all.base.max(1));
        let width = |total: Pair| (float(total.new) + scale * float(total.base)).to_bits();
        let mut queue = BinaryHeap::new();
        let mut size = 1;
        while self.steps < MAX_STEPS {
            let fresh = self.candidates.iter().enumerate().skip(first);
            queue.extend(
                fresh.map(|(index, candidate)| (width(candidate.total), Reverse(index as u32))),
            );
            let Some((_, Reverse(widest))) = queue.pop() else { break };
            let bar;
            (bar, first) = self.expand(widest as usize);
            let children = self.candidates.len() - first;
            // It brings an `[other]` if it has children, and takes its parent's if it is the last.
            size +=
                usize::from(children > 0) + usize::from(self.missing[bar.parent as usize].0 > 1);
            if size > max_nodes {
                break;
            }
            self.keep(bar, children);
        }
    }

    fn finish(mut self) -> Vec<Bar> {
        let others = (0..).zip(self.missing).filter(|(_, (count, _))| *count > 0);
        self.bars.extend(others.map(|(parent, (_, total))| Bar {
            parent,
            function: None,
            line: 0,
            total,
            own: total,
        }));
        self.bars
    }
}
