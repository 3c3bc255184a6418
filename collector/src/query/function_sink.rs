//! The sink that finds one function's self and total value in each part of a scan.

use pilotlight_compact::{Dictionary, FunctionFilter, Run};
use pilotlight_profile::{Block, BlockError};
use pilotlight_report::analysis::StackFilter;

use super::scan::{Part, RunSink, Scan, Sink};

/// Where a [`FunctionSink`] adds up what it finds.
pub(super) trait FunctionCosts: Send + 'static {
    /// Takes the function's self and total value in some samples of a part.
    fn add(&mut self, part: &Part, values: [u128; 2]);

    fn memory_bytes(&self) -> usize;
}

pub(super) struct FunctionSink<C> {
    function: String,
    lens: StackFilter,
    /// For the dictionary of the runs to come.
    filter: FunctionFilter,
    pub(super) costs: C,
}

impl<C> FunctionSink<C> {
    pub(super) fn new(function: &str, lens: StackFilter, costs: C) -> Self {
        Self { function: function.to_owned(), lens, filter: FunctionFilter::default(), costs }
    }
}

impl<C: FunctionCosts> RunSink for FunctionSink<C> {
    fn take_dictionary(&mut self, dictionary: Dictionary) -> bool {
        self.filter = FunctionFilter::of_keys(&dictionary, &self.function, &self.lens);
        self.filter.matches_any()
    }

    fn add_run(&mut self, run: &Run<'_>, part: &Part) -> Result<(), BlockError> {
        self.costs.add(part, self.filter.cost_in_run(run)?);
        Ok(())
    }
}

impl<C: FunctionCosts> Sink for FunctionSink<C> {
    fn add_block(&mut self, block: Block, parts: &[Part]) {
        let filter = FunctionFilter::of_stacks(&block.stacks, &self.function, &self.lens);
        for (slice, part) in block.slices.iter().zip(parts) {
            self.costs.add(part, filter.cost_in_slice(slice));
        }
    }

    fn memory_bytes(&self) -> usize {
        self.costs.memory_bytes()
    }
}

/// A function's value in each member of a scan, within the scan's range.
pub(super) struct CostsByMember {
    /// Whether that is its self value, or else its total.
    is_self: bool,
    sums: Vec<u128>,
}

impl CostsByMember {
    pub(super) fn new(scan: &Scan, is_self: bool) -> Self {
        Self { is_self, sums: vec![0; scan.members().len()] }
    }

    pub(super) fn sum(&self, members: &[usize]) -> u128 {
        members.iter().map(|&member| self.sums[member]).fold(0, u128::saturating_add)
    }
}

impl FunctionCosts for CostsByMember {
    fn add(&mut self, part: &Part, [own, total]: [u128; 2]) {
        if part.is_in_range {
            let sum = &mut self.sums[part.member];
            *sum = sum.saturating_add(if self.is_self { own } else { total });
        }
    }

    fn memory_bytes(&self) -> usize {
        self.sums.len() * size_of::<u128>()
    }
}
