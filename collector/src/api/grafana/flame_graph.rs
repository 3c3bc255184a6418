//! A merged profile as rows of bars.

use std::collections::HashMap;

use pilotlight_profile::Profile;
use pilotlight_proto::querier::{
    self, Level, SelectMergeStacktracesRequest, SelectMergeStacktracesResponse,
};
use pilotlight_report::FlameGraph;

use super::{Result, request, types};
use crate::memory;
use crate::query::{Querier, QueryError, Selection};

const DEFAULT_NODES: usize = 16_384;
/// Grafana numbers the names in 16 bits, and the root has one too.
const MAX_NODES: usize = u16::MAX as usize;
const BAR_BYTES: usize = 192;
const ROOT: &str = "total";

pub(super) async fn select(
    querier: Querier,
    asked: SelectMergeStacktracesRequest,
) -> Result<SelectMergeStacktracesResponse> {
    let ids = [asked.profile_id_selector, asked.trace_id_selector, asked.span_selector];
    request::refuse_filters(asked.stack_trace_selector, &ids)?;
    let profile_type = types::parse(&asked.profile_type_id)?;
    let range = request::range(asked.start, asked.end)?;
    let matchers = request::matchers(&asked.label_selector)?;
    let Some(selector) = request::selector(&profile_type, &matchers) else {
        return Ok(SelectMergeStacktracesResponse::default());
    };
    let max_nodes = match asked.max_nodes {
        0 => DEFAULT_NODES,
        nodes => usize::try_from(nodes).map_or(MAX_NODES, |nodes| nodes.min(MAX_NODES)),
    };
    let merged = querier.merge(&Selection { selector, range }).await?;
    super::require_whole(&merged.profile.reading(), &merged.warnings)?;
    let (found, graph) = merged
        .render(move |profile, _| {
            Ok((profile.profile_type().clone(), levels(&profile, max_nodes)?))
        })
        .await?;
    if graph.total == 0 {
        return Ok(SelectMergeStacktracesResponse::default());
    }
    types::check_unit(&profile_type, &found)?;
    Ok(SelectMergeStacktracesResponse { flamegraph: Some(graph) })
}

/// A row while its bars are added.
#[derive(Default)]
struct Row {
    values: Vec<i64>,
    /// Where its last bar ends.
    end: i64,
    /// Where the next bar begins.
    next: i64,
}

fn levels(
    profile: &Profile,
    max_nodes: usize,
) -> std::result::Result<querier::FlameGraph, QueryError> {
    // No bar is wider than this, so all of them fit if it does.
    let total = i64::try_from(profile.total()).map_err(|_| {
        QueryError::TooLarge("the total is over the limit of Grafana's 64-bit numbers".into())
    })?;
    let bars = max_nodes.min(profile.stacks().stack_count());
    memory::keep(profile.analysis_bytes() + bars * BAR_BYTES)?;
    let graph = FlameGraph::new(profile, max_nodes);
    let outermost: u128 = graph.nodes().filter(|node| node.depth == 0).map(|node| node.total).sum();
    let bars =
        graph.nodes().map(|node| (node.depth + 1, node.name, node.total as i64, node.own as i64));
    let root = (0, ROOT, total, total - outermost as i64);

    let (mut names, mut numbers) = (Vec::new(), HashMap::new());
    let (mut rows, mut max_self) = (vec![Row::default()], 0);
    for (depth, name, total, own) in std::iter::once(root).chain(bars) {
        let number = *numbers.entry(name).or_insert_with(|| {
            names.push(name.to_owned());
            names.len() as i64 - 1
        });
        rows.resize_with(rows.len().max(depth + 2), Row::default);
        let row = &mut rows[depth];
        let start = row.next;
        row.values.extend([start - row.end, total, own, number]);
        (row.end, row.next) = (start + total, start + total);
        // A bar's own value lies to the left of its children.
        rows[depth + 1].next = start + own;
        max_self = max_self.max(own);
    }
    rows.pop();
    let levels = rows.into_iter().map(|row| Level { values: row.values }).collect();
    Ok(querier::FlameGraph { names, levels, total, max_self })
}
