//! What one function costs in runs and slices, once a [`StackFilter`] has changed their stacks.

use pilotlight_profile::{BlockError, FrameId, Slice, StackId, Stacks};
use pilotlight_report::analysis::StackFilter;
use pilotlight_report::function::{Across, Pattern};
use pilotlight_report::ownership::OwnStacks;

use crate::{Dictionary, Run};

/// For each key, or each stack, whether it ends in the function and whether it passes through it.
#[derive(Debug, Default)]
pub struct FunctionFilter(Vec<[bool; 2]>);

impl FunctionFilter {
    /// For the runs that share a dictionary.
    pub fn of_keys(dictionary: &Dictionary, function: &str, filter: &StackFilter) -> Self {
        let Self(by_stack) = Self::of_stacks(&dictionary.stacks, function, filter);
        Self(dictionary.keys.iter().map(|stack| by_stack[stack.0 as usize]).collect())
    }

    /// For the slices of a block that is not compacted.
    pub fn of_stacks(stacks: &Stacks, function: &str, filter: &StackFilter) -> Self {
        if filter.own {
            let mut own = OwnStacks::new(stacks);
            let all = (0..=stacks.nodes.len() as u32).map(|stack| own.copy(StackId(stack)));
            let copies = Vec::from_iter(all);
            let rest = StackFilter { own: false, ..filter.clone() };
            let Self(by_copy) = Self::of_stacks(&own.into, function, &rest);
            return Self(copies.iter().map(|copy| by_copy[copy.0 as usize]).collect());
        }
        let frames_named = |texts: &[String]| {
            let patterns =
                Vec::from_iter(texts.iter().map(|text| Pattern::new(text, Across::Runs)));
            let frames = (0..stacks.frames.len() as u32).map(|id| stacks.get(FrameId(id)));
            Vec::from_iter(
                frames.map(|frame| patterns.iter().any(|pattern| pattern.matches_frame(&frame))),
            )
        };
        let (wanted, hidden) = (frames_named(&[function.to_owned()]), frames_named(&filter.hide));
        let mut by_stack = vec![[false; 2]];
        for (parent, leaf) in &stacks.nodes {
            let of_callers = by_stack[parent.0 as usize];
            let ends = wanted[leaf.0 as usize];
            by_stack.push(if hidden[leaf.0 as usize] {
                of_callers
            } else {
                [ends, ends || of_callers[1]]
            });
        }
        for name in &filter.focus {
            let focused = frames_named(std::slice::from_ref(name));
            let mut passes = vec![false];
            for (parent, leaf) in &stacks.nodes {
                passes.push(passes[parent.0 as usize] || focused[leaf.0 as usize]);
            }
            let others = by_stack.iter_mut().zip(passes).filter(|(_, passes)| !passes);
            others.for_each(|(counts, _)| *counts = [false; 2]);
        }
        Self(by_stack)
    }

    pub fn matches_any(&self) -> bool {
        self.0.iter().any(|&[_, passes]| passes)
    }

    /// The function's self and total value.
    pub fn cost_in_run(&self, run: &Run<'_>) -> Result<[u128; 2], BlockError> {
        let mut costs = [0; 2];
        run.for_each(self.0.len(), |row| self.add(&mut costs, row.key, row.value))?;
        Ok(costs)
    }

    pub fn cost_in_slice(&self, slice: &Slice) -> [u128; 2] {
        let mut costs = [0; 2];
        slice.samples.iter().for_each(|sample| self.add(&mut costs, sample.stack.0, sample.value));
        costs
    }

    fn add(&self, costs: &mut [u128; 2], index: u32, value: u128) {
        for (cost, counts) in costs.iter_mut().zip(self.0[index as usize]) {
            *cost = cost.saturating_add(if counts { value } else { 0 });
        }
    }
}
