//! The one way to read stored profiles. A scan decides what counts and what an error means.
//!
//! `scope` asks the catalog what a selection may touch, and `labels` says which samples of it count.
//! `listing` walks its totals, which need no stacks, and `parts` says which of them count. `tally`
//! adds those up, so that `sources` and `warm_up` can leave some out, and `recorded` can tell what
//! time the rest stands for. `stacks` then feeds the same parts' samples to a sink, from `segments`
//! and from the `blocks` that it has to `fetch`. Whatever cannot be read goes through `damage`, and
//! `doubts` has the notes on what is not known exactly. `refusals` has those on series that were not
//! stored. `idle` leaves out idle waits, and `counters` reads what is stored beside the samples.

mod blocks;
mod counters;
mod damage;
mod doubts;
mod fetch;
mod idle;
mod labels;
mod listing;
mod parts;
mod recorded;
mod refusals;
mod scope;
mod segments;
mod sources;
mod stacks;
mod tally;
mod warm_up;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use pilotlight_compact::Tier;
use pilotlight_profile::coverage::Coverage;
use pilotlight_profile::time::{TimeRange, timestamp};
use pilotlight_profile::{ProfileType, Reading, SampleLabels};

pub(super) use self::blocks::ScanBlock;
use self::damage::Damage;
pub(crate) use self::labels::FOLDED;
use self::labels::LabelQuery;
use self::listing::PeriodCache;
pub(super) use self::listing::{Grain, in_order};
pub(super) use self::parts::Part;
pub(super) use self::recorded::Recorded;
use self::scope::Scope;
pub(super) use self::scope::{Member, in_nanos};
pub(super) use self::stacks::{Feeding, RunSink, Sink, SumSink, Unlisted};
use self::tally::Tally;
pub(crate) use self::warm_up::WarmUp;
use super::{Querier, Selection};
use crate::memory::Charge;
use crate::metrics::Metrics;
use crate::mutex::Mutex;
use crate::query::Result;
use crate::rights::Namespaces;
use crate::store::{BlockRange, ReadError, Store};
use crate::symbols::Naming;

/// What a query needs beyond its selection.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Needs<'a> {
    pub(super) apart: Apart,
    /// The labels by which totals are told apart, whether series or samples have them.
    pub(super) by: &'a [&'a str],
    pub(super) warm_up: WarmUp,
    /// Each block's list of its costliest functions.
    pub(super) costliest: bool,
    /// Series of every source and unit, which must then not be added up.
    pub(super) every_source: bool,
    /// Samples' own labels, of which there can be as many sets as samples.
    pub(super) sample_labels: bool,
    /// All of each container that matches, whatever the conditions on its samples.
    pub(super) whole_containers: bool,
}

/// Which series are told apart even where all of their partition is selected. That reads more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Apart {
    #[default]
    None,
    WithoutWorkload,
    All,
}

/// One read of a selection: what it covers, which parts of that count, and their totals.
#[derive(Debug)]
pub(super) struct Scan {
    store: Arc<Store>,
    /// The scope has only these. Samples' labels may name others, and are hidden as they are decoded.
    visible: Namespaces,
    scope: Scope,
    pub(super) profile_type: ProfileType,
    /// For each member, the time from which its parts count, if any do.
    counts_from: Vec<Option<i64>>,
    /// For some members, the time for which a better source has the same work.
    superseded: HashMap<usize, Coverage>,
    tally: Tally,
    /// What the parts that count stand for, in Unix nanoseconds.
    range_read: Range<i64>,
    notes: Vec<String>,
    damage: Damage,
    labels: LabelQuery,
    /// All stacks pass through it on their way to a sink.
    pub(super) naming: Arc<Naming>,
    periods: Mutex<PeriodCache>,
    /// For the sink that is being fed.
    sink_memory: Mutex<Charge>,
    sample_labels: bool,
    selector: String,
    asked: TimeRange,
    warm_up: WarmUp,
}

impl Scan {
    pub(super) async fn open(
        querier: &Querier,
        selection: &Selection,
        needs: Needs<'_>,
    ) -> Result<Arc<Self>> {
        let Querier { store, symbols, .. } = querier;
        querier.check_namespace(&selection.selector)?;
        let labels = LabelQuery::new(&selection.selector, needs);
        let damage = Damage::default();
        let scope = Scope::read(querier, selection, needs, (&labels, &damage)).await?;
        let named = || ProfileType::named(selection.selector.type_name());
        let profile_type = scope.members.first().map(|first| first.series.profile_type.clone());
        let mut scan = Self {
            store: store.clone(),
            visible: querier.visible().clone(),
            profile_type: profile_type.unwrap_or_else(named),
            counts_from: vec![Some(i64::MIN); scope.members.len()],
            superseded: HashMap::new(),
            tally: Tally::default(),
            range_read: scope.range.clone(),
            notes: Vec::new(),
            damage,
            labels,
            naming: symbols.naming().await?,
            periods: Mutex::default(),
            sink_memory: Mutex::default(),
            sample_labels: needs.sample_labels,
            selector: selection.selector.text().to_owned(),
            asked: selection.range,
            warm_up: needs.warm_up,
            scope,
        };
        if idle::is_left_out(&selection.selector) {
            scan.leave_out_idle_series();
        }
        if scan.selects_samples() || needs.sample_labels {
            scan.read_labels().await?;
            scan.sift_slices().await?;
        }
        scan.tally = Tally::of(&scan).await?;
        if scan.scope.is_mixed && !needs.every_source {
            scan.choose_sources(&selection.selector)?;
            scan.tally = Tally::of(&scan).await?;
        }
        if needs.warm_up == WarmUp::LeftOut {
            scan.leave_out_warm_up();
            scan.tally = Tally::of(&scan).await?;
            // The time that is left out must not count as idle.
            scan.scope.members.iter_mut().for_each(|member| member.nodes.clear());
        }
        // Levels would sag where only some pods' newest readings have come.
        let unsent =
            scan.tally.unsent_from(scan.scope.now).filter(|_| scan.profile_type.is_level());
        if let Some(end) = unsent.filter(|&end| end < scan.scope.range.end) {
            scan.scope.range.end = end;
            scan.tally = Tally::of(&scan).await?;
        }
        scan.range_read = scan.tally.range_read(&scan.scope.range);
        Ok(Arc::new(scan))
    }

    /// The series and whole partitions that are read. Each is known by its index.
    pub(super) fn members(&self) -> &[Member] {
        &self.scope.members
    }

    /// The members of which anything is read.
    pub(super) fn present(&self) -> impl Iterator<Item = usize> {
        (0..self.scope.members.len()).filter(|&member| self.tally.members[member].is_present)
    }

    /// Whether anything is asked of the labels that samples have.
    pub(super) fn selects_samples(&self) -> bool {
        !self.scope.rules.is_empty()
    }

    /// A member's groups of samples: the number of each, its labels, and its part of the [sum](Self::sum).
    pub(super) fn groups_of(&self, member: usize) -> Vec<(u32, SampleLabels, u128)> {
        let tally = &self.tally.members[member];
        let rest = tally.by_group.values().fold(tally.value, |rest, &sum| rest.saturating_sub(sum));
        let first = (rest > 0 || tally.by_group.is_empty()).then_some((&0, &rest));
        let groups = first.into_iter().chain(&tally.by_group);
        groups.map(|(&group, &sum)| (group, self.labels.group(group), sum)).collect()
    }

    /// A flow's sum, or a level's sum of value times milliseconds.
    pub(super) fn sum(&self, members: &[usize]) -> u128 {
        let values = members.iter().map(|&member| self.tally.members[member].value);
        values.fold(0, u128::saturating_add)
    }

    /// A flow's sum, or a level's average.
    pub(super) fn total(&self, members: &[usize]) -> u128 {
        self.total_of(members, self.sum(members))
    }

    /// The same for a part of their sum.
    pub(super) fn total_of(&self, members: &[usize], sum: u128) -> u128 {
        match self.profile_type.is_level() {
            true => self.recorded(members).to_total().of(sum),
            false => sum,
        }
    }

    /// Gives what was read of a block, or `None` if the block is left out.
    pub(super) fn check<T>(
        &self,
        block: BlockRange,
        read: Result<T, ReadError>,
    ) -> Result<Option<T>> {
        Ok(self.damage.check(&[block], read)?)
    }

    /// The times of a member's first and last part with samples.
    pub(super) fn life(&self, member: usize) -> Option<(i64, i64)> {
        self.tally.members[member].life
    }

    pub(super) fn blocks(&self) -> &[ScanBlock] {
        &self.scope.blocks
    }

    /// The range asked, and more where the range read passes it by more than an agent's interval.
    pub(super) fn extent(&self) -> Range<i64> {
        let (asked, read) = (&self.scope.range, &self.range_read);
        let slack = Tier::Recent.resolution();
        let start =
            if read.start < asked.start.saturating_sub(slack) { read.start } else { asked.start };
        let end = if read.end > asked.end.saturating_add(slack) { read.end } else { asked.end };
        start..end.max(in_nanos(self.asked).end)
    }

    pub(super) fn range_read(&self) -> &Range<i64> {
        &self.range_read
    }

    /// What goes with the result, once all of it is read.
    pub(super) fn finish(&self, metrics: &Metrics) -> (Reading, Vec<String>) {
        let recorded = self.recorded_for_all();
        let damage = self.damage.warnings(metrics);
        let Range { start, end } = self.range_read;
        let reading = Reading {
            selector: self.selector.clone(),
            asked: Some(self.asked),
            range: Some(TimeRange { from: timestamp(start), to: timestamp(end) }),
            recorded_seconds: recorded.seconds(),
            pods: self.pods(&recorded),
            skips_warm_up: self.warm_up == WarmUp::LeftOut,
            is_partial: !damage.is_empty(),
            ..Reading::default()
        };
        let has_spans = self.present().any(|member| self.scope.members[member].rule.of_spans);
        let notes = self.notes.iter().cloned().chain(self.labels.notes(has_spans)).collect();
        (
            reading,
            [damage, self.refusals(), notes, self.doubts(&recorded), self.naming.warnings()]
                .concat(),
        )
    }
}
