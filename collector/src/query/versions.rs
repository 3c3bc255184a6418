//! One function's cost in each build that it ran in.

use pilotlight_profile::Labels;
use pilotlight_report::analysis::StackFilter;
use pilotlight_report::source::Version;

use super::function_sink::{CostsByMember, FunctionSink};
use super::scan::{Grain, Needs};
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
            let sink = FunctionSink::new(function, lens, CostsByMember::new(&scan, false));
            let costs = scan.feed_runs(sink, Grain::Series).await?.costs;
            let totals = groups(&scan, |_| by).into_iter().map(|group| {
                let sum = costs.sum(&group.members);
                (group.labels, sum)
            });
            Ok(totals.filter(|&(_, sum)| sum > 0).collect())
        })
        .await
    }
}
