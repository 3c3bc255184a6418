//! Totals over time: of groups of series, or of one function.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use jiff::Timestamp;
use pilotlight_profile::compact::{Coverage, FunctionFilter, Run, Tier, nanos, timestamp};
use pilotlight_profile::{Labels, ProfileType};
use tokio::task::spawn_blocking;

use super::fetch::{in_order, middle};
use super::scope::{Needs, Scope};
use super::totals::Amount;
use super::unreadable::Unreadable;
use super::{Querier, QueryError, Selection};
use crate::store::PARTITION_LABELS;

/// A step that would give more is made longer.
const MAX_POINTS_IN_A_LINE: i64 = 10_000;
const MAX_POINTS: usize = 4_000_000;

#[derive(Debug)]
pub(crate) struct Timelines {
    pub(crate) profile_type: ProfileType,
    /// Where the first point begins: a multiple of the step.
    pub(crate) from: Timestamp,
    pub(crate) step: Duration,
    pub(crate) lines: Vec<Timeline>,
    pub(crate) warnings: Vec<String>,
}

/// A flow's sum, or a level's average, over the range and in each step.
#[derive(Debug)]
pub(crate) struct Timeline {
    pub(crate) labels: Labels,
    pub(crate) total: u128,
    pub(crate) points: Vec<u128>,
}

/// The steps of a range, in Unix nanoseconds.
#[derive(Clone, Copy, Debug)]
struct Steps {
    from: i64,
    step: i64,
    count: usize,
}

impl Steps {
    /// The step is a multiple of the coarsest resolution in the scope.
    fn new(scope: &Scope, asked: Duration) -> Self {
        let coarsest = scope.blocks.iter().map(|block| block.row.tier).max();
        let resolution = coarsest.unwrap_or(Tier::Recent).resolution() as u128;
        let least = scope.range.end.abs_diff(scope.range.start) / MAX_POINTS_IN_A_LINE as u64;
        let step = asked.as_nanos().max(least.into()).clamp(1, i64::MAX as u128 / 4);
        let step = step.next_multiple_of(resolution) as i64;
        let from = scope.range.start.saturating_sub(scope.range.start.rem_euclid(step));
        Self { from, step, count: scope.range.end.abs_diff(from).div_ceil(step as u64) as usize }
    }

    fn timelines(self, scope: &Scope, lines: Vec<Timeline>, warnings: Vec<String>) -> Timelines {
        let (from, step) = (timestamp(self.from), Duration::from_nanos(self.step as u64));
        Timelines { profile_type: scope.profile_type.clone(), from, step, lines, warnings }
    }
}

/// A timeline while it is added up.
#[derive(Clone, Debug)]
struct Line {
    steps: Steps,
    total: Amount,
    points: Vec<Amount>,
}

impl Line {
    fn new(steps: Steps) -> Self {
        Self { steps, total: Amount::default(), points: vec![Amount::default(); steps.count] }
    }

    fn add(&mut self, time: i64, value: u128, coverage: &Coverage) {
        let index = time.abs_diff(self.steps.from) / self.steps.step as u64;
        self.total.add(value, coverage);
        if let Some(point) = self.points.get_mut(index as usize) {
            point.add(value, coverage);
        }
    }

    fn finish(self, labels: Labels) -> Timeline {
        let points = self.points.into_iter().map(Amount::finish).collect();
        Timeline { labels, total: self.total.finish(), points }
    }
}

impl Querier {
    /// A line for each set of values that the labels in `by` have, the largest first.
    pub(crate) async fn timelines(
        &self,
        selection: &Selection,
        step: Duration,
        by: &[String],
    ) -> Result<Timelines, QueryError> {
        let series = by.iter().any(|name| !PARTITION_LABELS.contains(&&**name));
        let work = async {
            let needs = Needs { series, ..Needs::default() };
            let (scope, mut warnings) = self.planned_scope(selection, needs).await?;
            let steps = Steps::new(&scope, step);
            let (mut numbers, mut lines) = (BTreeMap::<Labels, usize>::new(), Vec::new());
            let mut line_of = vec![None; scope.members.len()];
            let max_lines = MAX_POINTS / steps.count.max(1);
            let add = |member: usize, time, value, coverage: &Coverage| {
                let number = *line_of[member].get_or_insert_with(|| {
                    let pairs =
                        by.iter().filter_map(|it| scope.members[member].labels.get_key_value(it));
                    let (labels, next) =
                        (pairs.map(|(a, b)| (a.clone(), b.clone())), numbers.len());
                    *numbers.entry(labels.collect()).or_insert(next)
                });
                lines.resize_with(numbers.len().min(max_lines), || Line::new(steps));
                if let Some(line) = lines.get_mut(number) {
                    line.add(time, value, coverage);
                }
            };
            let unreadable = scope.for_each_total(&self.store, add).await;
            if numbers.len() > max_lines {
                let cause = format!("the timelines are over the limit of {MAX_POINTS} points");
                return Err(QueryError::TooLarge(cause));
            }
            warnings.extend(unreadable.into_warnings(&self.metrics));
            let mut labels: Vec<_> = numbers.into_iter().collect();
            labels.sort_by_key(|&(_, number)| number);
            let lines =
                lines.into_iter().zip(labels).map(|(line, (labels, _))| line.finish(labels));
            let mut lines: Vec<_> = lines.collect();
            lines.sort_by(|a, b| b.total.cmp(&a.total).then_with(|| a.labels.cmp(&b.labels)));
            Ok(steps.timelines(&scope, lines, warnings))
        };
        Ok(self.in_turn(work).await?.0)
    }

    /// Two lines, labelled `value=self` and `value=total`.
    pub(crate) async fn function_timeline(
        &self,
        selection: &Selection,
        step: Duration,
        name: &str,
    ) -> Result<Timelines, QueryError> {
        let work = async {
            let (scope, mut warnings) = self.planned_scope(selection, Needs::default()).await?;
            let (steps, scope) = (Steps::new(&scope, step), Arc::new(scope));
            let mut lines = [Line::new(steps), Line::new(steps)];
            let add = |time, costs: [u128; 2]| {
                let add = |(line, cost): (&mut Line, _)| line.add(time, cost, &Coverage::default());
                lines.iter_mut().zip(costs).for_each(add);
            };
            let unreadable = self.function_costs(&scope, steps.step, name.into(), add).await?;
            warnings.extend(unreadable.into_warnings(&self.metrics));
            if scope.profile_type.is_level() {
                let cover = |_, time, _, coverage: &Coverage| {
                    lines.iter_mut().for_each(|line| line.add(time, 0, coverage));
                };
                scope.for_each_total(&self.store, cover).await;
            }
            let label = |value: &str| Labels::from([("value".into(), value.into())]);
            let lines = lines.into_iter().zip(["self", "total"]).map(|(it, v)| it.finish(label(v)));
            Ok(steps.timelines(&scope, lines.collect(), warnings))
        };
        Ok(self.in_turn(work).await?.0)
    }

    /// Calls `visit` with times, and the function's self and total value at each.
    async fn function_costs(
        &self,
        scope: &Arc<Scope>,
        step: i64,
        name: Arc<str>,
        mut visit: impl FnMut(i64, [u128; 2]),
    ) -> Result<Unreadable, QueryError> {
        let (store, mut unreadable) = (&*self.store, Unreadable::default());
        for blocks in scope.by_dictionary() {
            let (parts, name) = (scope.dictionary(store, blocks[0]).await, name.clone());
            let filter = move || parts?.decode().map(|(it, _)| FunctionFilter::new(&it, &name));
            let filter = unreadable.check(blocks[0].row.place, spawn_blocking(filter).await?);
            let Some(filter) = filter.filter(FunctionFilter::matches_any).map(Arc::new) else {
                continue;
            };
            let mut fetched =
                in_order(blocks.iter().map(|it| scope.runs(store, it, Some(step))).collect());
            for place in blocks.iter().map(|block| block.row.place).collect::<Vec<_>>() {
                let runs = fetched.next().await.and_then(|runs| unreadable.check(place, runs));
                let (Some(runs), filter) = (runs, filter.clone()) else { continue };
                let costs = spawn_blocking(move || {
                    let mut costs = Vec::new();
                    let add =
                        |time, run: &Run<'_>| filter.cost(run).map(|cost| costs.push((time, cost)));
                    runs.for_each(add).map(|()| costs)
                });
                let costs = unreadable.check(place, costs.await?).unwrap_or_default();
                costs.into_iter().for_each(|(time, costs)| visit(time, costs));
            }
        }
        let places = scope.raw_blocks().concat();
        let mut reads = in_order(places.iter().map(|&place| store.read(place)).collect());
        for &place in &places {
            let bytes = reads.next().await.and_then(|read| unreadable.check(place, read));
            let (Some(bytes), scope, name) = (bytes, scope.clone(), name.clone()) else { continue };
            let costs = spawn_blocking(move || {
                let (block, _) = scope.decode_raw(&bytes)?;
                let times = block.slices.iter().map(|it| middle(nanos(it.start)..nanos(it.end)));
                let costs = FunctionFilter::costs_by_slice(&block, &name);
                Ok::<Vec<_>, pilotlight_profile::BlockError>(times.zip(costs).collect())
            });
            let costs = unreadable.check(place, costs.await?).unwrap_or_default();
            costs.into_iter().for_each(|(time, costs)| visit(time, costs));
        }
        Ok(unreadable)
    }
}
