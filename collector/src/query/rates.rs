//! One rate for each group of a selection: of all its samples, or of one function.

use pilotlight_compact::SECOND;
use pilotlight_profile::Labels;
use pilotlight_report::analysis::StackFilter;

use super::function_sink::{CostsByMember, FunctionSink};
use super::scan::{Grain, Needs, Scan};
use super::timelines::{Group, groups};
use super::{Querier, QueryError, Result, Selection};
use crate::text;

/// A node has been heard if its data reaches to within this of the end. It is an agent's interval.
const HEARD_WITHIN: i64 = 10 * SECOND;

/// The samples of one function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct FunctionPart {
    /// A name, or a label as tables give it.
    pub(crate) function: String,
    /// Only the samples in the function itself, and not those in its callees.
    pub(crate) is_self: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Rates {
    /// The amount each second, largest first. A group whose time was not recorded is not here.
    pub(crate) groups: Vec<(Labels, f64)>,
    /// The number of groups past the limit.
    pub(crate) left_out: usize,
    /// The number of nodes that have such series, and no data for the end of the range.
    pub(crate) unheard_nodes: usize,
}

impl Querier {
    /// The rate of each set of values that the labels in `by` have, for at most `limit` of them.
    pub(crate) async fn rates(
        &self,
        selection: &Selection,
        by: &[&str],
        part: Option<&FunctionPart>,
        limit: usize,
    ) -> Result<Rates> {
        let (mut rates, is_done) = self.rates_in_one_scan(selection, by, part, limit).await?;
        if is_done {
            return Ok(rates);
        }
        for (labels, _) in std::mem::take(&mut rates.groups) {
            let value = |name: &str| labels.get(name).map_or("", String::as_str);
            let more = text::selector("", by.iter().map(|&name| [name, "=", value(name)]));
            let narrow = selection.narrowed(more.parse()?);
            let (one, _) = self.rates_in_one_scan(&narrow, &[], part, 1).await?;
            rates.groups.extend(one.groups.first().map(|&(_, rate)| (labels, rate)));
        }
        rates.groups.sort_by(|a, b| b.1.total_cmp(&a.1));
        Ok(rates)
    }

    /// A scan gives stacks by series. So where `by` divides the samples of one series, it cannot
    /// give a function's rates. It then gives those of all samples, with `false`.
    async fn rates_in_one_scan(
        &self,
        selection: &Selection,
        by: &[&str],
        part: Option<&FunctionPart>,
        limit: usize,
    ) -> Result<(Rates, bool)> {
        self.scan(selection, Needs { by, ..Needs::default() }, async |scan| {
            let mut groups = groups(&scan, |_| by);
            let divides = |member| scan.groups_of(member).iter().any(|(_, own, _)| !own.is_empty());
            let is_done = part.is_none() || by.is_empty() || !scan.present().any(divides);
            if let Some(part) = part.filter(|_| is_done) {
                let empty = CostsByMember::new(&scan, part.is_self);
                let sink = FunctionSink::new(&part.function, StackFilter::default(), empty);
                let costs = scan.feed_runs(sink, Grain::Any).await?.costs;
                for group in &mut groups {
                    group.sum = costs.sum(&group.members);
                }
            }
            let (reading, warnings) = scan.finish(&self.metrics);
            if reading.is_partial {
                return Err(QueryError::Damaged(warnings.join("; ")));
            }
            Ok((rates_of(&scan, groups, by.is_empty(), limit), is_done))
        })
        .await
    }
}

fn rates_of(scan: &Scan, groups: Vec<Group>, is_whole: bool, limit: usize) -> Rates {
    let rate = |group: Group| Some((group.labels, scan.recorded(&group.members).rate(group.sum)?));
    let mut groups = match groups.is_empty() && is_whole {
        // An idle container sends nothing, and has used nothing if its node was recorded.
        true => Vec::from_iter(scan.recorded_for_all().rate(0).map(|rate| (Labels::new(), rate))),
        false => groups.into_iter().filter_map(rate).collect(),
    };
    groups.sort_by(|a, b| b.1.total_cmp(&a.1));
    let left_out = groups.len().saturating_sub(limit);
    groups.truncate(limit);
    let nodes = scan.nodes_of(&Vec::from_iter(0..scan.members().len()));
    let near_end = scan.range_read().end - HEARD_WITHIN;
    let is_unheard = |node: &&str| !node.is_empty() && !scan.was_recorded(node, near_end);
    Rates { groups, left_out, unheard_nodes: nodes.into_iter().filter(is_unheard).count() }
}
