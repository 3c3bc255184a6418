//! Each workload beside what it used in the period before, and the costliest functions.

use std::collections::BTreeMap;
use std::time::Duration;

use pilotlight_profile::time::{TimeRange, timestamp};

use super::costliest::{FunctionCost, costliest};
use super::scan::{Apart, Needs, Scan};
use super::timelines::{Group, Timelines, workloads};
use super::{Querier, Result, Selection};
use crate::store::PARTITION_LABELS;

#[derive(Debug)]
pub(crate) struct Overview {
    pub(crate) workloads: Timelines,
    pub(crate) all: Trend,
    /// One for each line.
    pub(crate) trends: Vec<Trend>,
    pub(crate) functions: Vec<FunctionCost>,
}

/// A range beside the period of the same length before it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Trend {
    pub(crate) total: u128,
    pub(crate) total_before: u128,
    pub(crate) rate: Option<f64>,
    /// `None` unless that period was recorded for at least half as long.
    pub(crate) rate_before: Option<f64>,
}

impl Trend {
    fn new((now, members): (&Scan, &[usize]), (before, earlier): (&Scan, &[usize])) -> Self {
        let recorded = now.recorded(members);
        // A workload that is new has no data then, and only its nodes tell that it used nothing.
        let nodes = &now.nodes_of(members) | &before.nodes_of(earlier);
        let recorded_before = before.recorded_on(earlier, nodes);
        let is_comparable =
            recorded_before.seconds() >= recorded.seconds().map(|seconds| seconds / 2.0);
        Self {
            total: now.total(members),
            total_before: before.total(earlier),
            rate: recorded.rate(now.sum(members)),
            rate_before: recorded_before.rate(before.sum(earlier)).filter(|_| is_comparable),
        }
    }

    /// As a part of the rate before.
    pub(crate) fn change(&self) -> Option<f64> {
        Some(self.rate? / self.rate_before.filter(|&before| before > 0.0)? - 1.0)
    }
}

impl Querier {
    pub(crate) async fn overview(
        &self,
        selection: &Selection,
        step: Duration,
        max_workloads: usize,
        max_functions: usize,
    ) -> Result<Overview> {
        let needs = Needs { apart: Apart::WithoutWorkload, ..Needs::default() };
        let some_series = selection.selector.labels().any(|name| !PARTITION_LABELS.contains(&name));
        self.scan(selection, Needs { costliest: !some_series, ..needs }, async |now| {
            let read = now.range_read();
            let length = read.end.saturating_sub(read.start);
            let [from, to] = [read.start.saturating_sub(length), read.start].map(timestamp);
            let earlier =
                Selection { selector: selection.selector.clone(), range: TimeRange { from, to } };
            let (before, functions) = tokio::try_join!(
                Scan::open(self, &earlier, needs),
                costliest(&now, some_series, max_functions),
            )?;

            let mut current = workloads(&now);
            current.retain(|group| group.sum > 0);
            let previous = BTreeMap::from_iter(
                workloads(&before).into_iter().map(|it| (it.labels, it.members)),
            );
            let trend = |Group { labels, members, .. }: &Group| {
                Trend::new(
                    (&now, members),
                    (&before, previous.get(labels).map_or(&[], Vec::as_slice)),
                )
            };
            let [all, all_before] = [&now, &before].map(|scan| Vec::from_iter(scan.present()));
            let mut workloads = self.lines_of(&now, step, &current, max_workloads).await?;
            if before.finish(&self.metrics).0.is_partial {
                let warning = "the period before lacks stored data that is damaged";
                workloads.warnings.push(warning.into());
            }
            Ok(Overview {
                workloads,
                all: Trend::new((&now, &all), (&before, &all_before)),
                trends: current.iter().take(max_workloads).map(trend).collect(),
                functions,
            })
        })
        .await
    }
}
