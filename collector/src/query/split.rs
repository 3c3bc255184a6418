//! Adds up a scope's stacks by pod and by interval, which a comparison needs to tell noise.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use futures_util::StreamExt;
use pilotlight_profile::compact::{Address, Coverage, nanos};
use pilotlight_profile::diff::{Cell, Side, SideAdder};
use pilotlight_profile::{BlockError, Series, Slice};
use tokio::task::spawn_blocking;

use super::fetch::{in_order, middle};
use super::scope::{Needs, Scope};
use super::unreadable::Unreadable;
use super::{MAX_STACKS, Querier, QueryError, Selection};
use crate::store::{Store, address};

/// More pods than this are put in groups.
const POD_GROUPS: usize = 12;
const INTERVALS: i64 = 8;
/// The most that is left out of a pod's start.
const WARM_UP_NANOS: i64 = 300_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WarmUp {
    Kept,
    /// Up to a third of the oldest pod's life.
    LeftOut,
}

/// Which cell each slice goes to.
#[derive(Debug, Default)]
struct Grid {
    /// For each member, its group of pods and the time from which it counts.
    members: Vec<(u32, i64)>,
    /// From the first slice that counts to just after the last.
    span: Range<i64>,
    /// What undoes the weighing of a level by its time. 1 for a flow.
    millis: u128,
}

impl Grid {
    /// From totals alone. The span is empty if there are no samples.
    async fn of(scope: &Scope, store: &Store, warm_up: WarmUp) -> Self {
        let mut lives = vec![None::<(i64, i64)>; scope.members.len()];
        let mut covered = Coverage::default();
        let note = |member: usize, time: i64, value, coverage: &Coverage| {
            covered.add(coverage);
            if value > 0 {
                let (first, last) = lives[member].unwrap_or((time, time));
                lives[member] = Some((first.min(time), last.max(time)));
            }
        };
        scope.for_each_total(store, note).await;
        let lives =
            || lives.iter().enumerate().filter_map(|(member, life)| Some((member, (*life)?)));

        // A pod that is given another label goes on as another series.
        let mut births = BTreeMap::<_, i64>::new();
        for (series, &birth) in scope.members.iter().zip(&scope.births) {
            births.entry(pod_of(series)).and_modify(|it| *it = birth.min(*it)).or_insert(birth);
        }
        let birth = |member: usize| births[&pod_of(&scope.members[member])];
        let oldest = lives().map(|(member, (_, last))| last.saturating_sub(birth(member))).max();
        let counts_from = |member| match (warm_up, oldest) {
            (WarmUp::LeftOut, Some(age)) if age > 0 => birth(member) + WARM_UP_NANOS.min(age / 3),
            _ => i64::MIN,
        };
        let counted = || lives().filter(|&(member, (_, last))| last >= counts_from(member));
        let pods = BTreeSet::from_iter(counted().map(|(member, _)| pod_of(&scope.members[member])));
        let groups: BTreeMap<_, _> = pods.into_iter().zip((0..POD_GROUPS as u32).cycle()).collect();
        let member = |(member, series)| {
            groups.get(&pod_of(series)).map_or((0, i64::MAX), |&group| (group, counts_from(member)))
        };
        let start = counted().map(|(member, (first, _))| first.max(counts_from(member))).min();
        let end = counted().map(|(_, (_, last))| last + 1).max();
        Self {
            members: scope.members.iter().enumerate().map(member).collect(),
            span: start.unwrap_or(0)..end.unwrap_or(0),
            millis: covered.millis().max(1).into(),
        }
    }

    fn add(&self, adder: &mut SideAdder<'_>, member: usize, time: i64, slice: &mut Slice) {
        let (pod, counts_from) = self.members[member];
        if time >= counts_from {
            let length = (self.span.end - self.span.start) / INTERVALS + 1;
            let interval = ((time - self.span.start) / length).clamp(0, INTERVALS - 1) as u32;
            slice.samples.iter_mut().for_each(|sample| sample.value /= self.millis);
            adder.add(Cell { pod, interval }, slice);
        }
    }
}

/// What is no pod's is known by all of its labels.
fn pod_of(series: &Series) -> Vec<&str> {
    match ["namespace", "pod"].map(|name| series.labels.get(name).map(String::as_str)) {
        [namespace, Some(pod)] => vec![namespace.unwrap_or_default(), pod],
        _ => series.labels.values().map(String::as_str).collect(),
    }
}

impl Querier {
    /// From the first slice with samples to just after the last. It reads no stacks.
    pub(crate) async fn span(&self, selection: &Selection) -> Result<Range<i64>, QueryError> {
        let work = async {
            let (scope, _) = self.planned_scope(selection, Needs::SERIES).await?;
            Ok(Grid::of(&scope, &self.store, WarmUp::Kept).await.span)
        };
        Ok(self.in_turn(work).await?.0)
    }

    /// One side of a comparison, and what was left out of it.
    pub(crate) async fn split(
        &self,
        selection: &Selection,
        warm_up: WarmUp,
    ) -> Result<(Side, Vec<String>), QueryError> {
        let work = async {
            let (scope, mut warnings) = self.planned_scope(selection, Needs::SERIES).await?;
            let grid = Grid::of(&scope, &self.store, warm_up).await;
            let (side, unreadable) = split(&self.store, Arc::new((scope, grid))).await?;
            // A verdict on part of the data would be acted on, warning or not.
            unreadable.require_lasting()?;
            warnings.extend(unreadable.into_warnings(&self.metrics));
            Ok((side, warnings))
        };
        Ok(self.in_turn(work).await?.0)
    }
}

async fn split(
    store: &Store,
    shared: Arc<(Scope, Grid)>,
) -> Result<(Side, Unreadable), QueryError> {
    let scope = &shared.0;
    let (mut side, mut unreadable) = (Side::new(scope.profile_type.clone()), Unreadable::default());
    for blocks in scope.by_dictionary() {
        let parts = scope.dictionary(store, blocks[0]).await;
        let dictionary = spawn_blocking(move || parts?.decode()).await?;
        let Some(dictionary) = unreadable.check(blocks[0].row.place, dictionary) else { continue };
        let dictionary = Arc::new(dictionary.0);
        let mut fetched = in_order(blocks.iter().map(|it| scope.runs_apart(store, it)).collect());
        for row in blocks.iter().map(|block| block.row) {
            let runs = fetched.next().await.and_then(|runs| unreadable.check(row.place, runs));
            let (Some(runs), shared, dictionary) = (runs, shared.clone(), dictionary.clone())
            else {
                continue;
            };
            let step = move || {
                let ((scope, grid), mut adder) = (&*shared, side.adder(dictionary.stacks()));
                let added = runs.for_each_entry(|entry, run| {
                    let address = Address { partition: row.partition, series: entry.series };
                    let member = scope.member(address).ok_or(BlockError::Corrupt("its index"))?;
                    let mut slice = dictionary.slice(run, scope.members[member].clone())?;
                    grid.add(&mut adder, member, entry.time, &mut slice);
                    Ok(())
                });
                check_size(side).map(|side| (side, added))
            };
            let added;
            (side, added) = spawn_blocking(step).await??;
            unreadable.check(row.place, added);
        }
    }

    let segments = scope.raw_blocks();
    let mut reads = in_order(segments.iter().map(|blocks| store.read_blocks(blocks)).collect());
    for blocks in segments.clone() {
        let (Some(read), shared) = (reads.next().await, shared.clone()) else { break };
        let step = move || {
            let (scope, grid) = &*shared;
            let stored = read.inspect_err(|it| blocks.iter().for_each(|&b| unreadable.note(b, it)));
            for (&place, bytes) in blocks.iter().zip(stored.unwrap_or_default()) {
                let Some((mut block, _)) = unreadable.check(place, scope.decode_raw(&bytes)) else {
                    continue;
                };
                let mut adder = side.adder(&block.stacks);
                for slice in &mut block.slices {
                    let time = middle(nanos(slice.start)..nanos(slice.end));
                    let member = scope.member(address(&slice.series));
                    member.into_iter().for_each(|member| grid.add(&mut adder, member, time, slice));
                }
            }
            check_size(side).map(|side| (side, unreadable))
        };
        (side, unreadable) = spawn_blocking(step).await??;
    }
    Ok((side, unreadable))
}

fn check_size(side: Side) -> Result<Side, QueryError> {
    if side.rows() > MAX_STACKS {
        let cause = format!("one side of the comparison is over the limit of {MAX_STACKS} stacks");
        return Err(QueryError::TooLarge(cause));
    }
    Ok(side)
}
