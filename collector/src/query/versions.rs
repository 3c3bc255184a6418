//! One function's cost in each build that it ran in.

use pilotlight_compact::{Dictionary, FunctionFilter, Run};
use pilotlight_profile::table::IndexMap;
use pilotlight_profile::{Block, BlockError, Labels};
use pilotlight_report::analysis::StackFilter;
use pilotlight_report::source::Version;

use super::scan::{Grain, Needs, Part, RunSink, Sink};
use super::timelines::groups;
use super::{Querier, Result, Selection};

impl Querier {
    /// For each set of the labels that decide a [`Version`], the function's total, if it has one.
    pub(crate) async fn function_by_version(
        &self,
        selection: &Selection,
        function: &str,
        lens: StackFilter,
    ) -> Result<Vec<(Labels, u128)>> {
        let by = &Version::LABELS[..];
        self.scan(selection, Needs { by, ..Needs::default() }, async |scan| {
            let function = function.to_owned();
            let filter = FunctionFilter::default();
            let totals = MemberTotals { function, lens, filter, sums: IndexMap::default() };
            let MemberTotals { sums, .. } = scan.feed_runs(totals, Grain::Series).await?;
            let totals = groups(&scan, |_| by).into_iter().map(|group| {
                let of_members = group.members.iter().filter_map(|member| sums.get(member));
                let sum = of_members.fold(0u128, |sum, &value| sum.saturating_add(value));
                (group.labels, sum)
            });
            Ok(totals.filter(|&(_, sum)| sum > 0).collect())
        })
        .await
    }
}

/// One function's total in each of a scan's members.
struct MemberTotals {
    function: String,
    lens: StackFilter,
    /// For the dictionary of the runs to come.
    filter: FunctionFilter,
    sums: IndexMap<usize, u128>,
}

impl MemberTotals {
    fn add(&mut self, part: &Part, [_, total]: [u128; 2]) {
        let sum = self.sums.entry(part.member).or_default();
        *sum = sum.saturating_add(total);
    }
}

impl RunSink for MemberTotals {
    fn take_dictionary(&mut self, dictionary: Dictionary) -> bool {
        self.filter = FunctionFilter::of_keys(&dictionary, &self.function, &self.lens);
        self.filter.matches_any()
    }

    fn add_run(&mut self, run: &Run<'_>, part: &Part) -> Result<(), BlockError> {
        self.add(part, self.filter.cost_in_run(run)?);
        Ok(())
    }
}

impl Sink for MemberTotals {
    fn add_block(&mut self, block: Block, parts: &[Part]) {
        let filter = FunctionFilter::of_stacks(&block.stacks, &self.function, &self.lens);
        for (slice, part) in block.slices.iter().zip(parts) {
            self.add(part, filter.cost_in_slice(slice));
        }
    }

    fn memory_bytes(&self) -> usize {
        self.sums.capacity() * 2 * size_of::<(usize, u128)>()
    }
}
