//! What the catalog has for a selection: whose data, where it lies, and when nodes were recorded.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use jiff::Timestamp;
use pilotlight_compact::{DAY, HOUR, MINUTE, Tier};
use pilotlight_profile::coverage::Coverage;
use pilotlight_profile::time::{TimeRange, nanos};
use pilotlight_profile::{ProfileType, Selector, Series};

use super::damage::Damage;
use super::labels::{LabelQuery, Rule};
use super::segments::ScanSlice;
use super::sources::{self, Candidates, Rivals, is_import};
use super::{Apart, Needs, ScanBlock};
use crate::memory::Charge;
use crate::query::{Querier, Result, Selection};
use crate::store::{
    Address, DictionaryId, DictionaryRow, LabelKinds, ListedBlock, PartitionId, ReadGuard,
    RefusalRow, SeriesId, SeriesRow, StoreError, View, recording_node,
};

/// A slice is filed by its middle, and is found from this far away: an agent's, a push's, an import's.
const REACHES: [i64; 3] = [5 * MINUTE, HOUR, DAY];

/// What a scan keeps for a member beside its labels: its tally, its nodes and its place in tables.
const MEMBER_BYTES: usize = 512;

fn reach(series: &Series) -> i64 {
    match sources::source(series) {
        "ebpf" => REACHES[0],
        "import" => REACHES[2],
        _ => REACHES[1],
    }
}

/// A series, or a whole partition with the labels that make it.
#[derive(Debug)]
pub(in crate::query) struct Member {
    pub(in crate::query) series: Series,
    pub(in crate::query) partition: PartitionId,
    /// When a series first had data.
    pub(super) birth: i64,
    /// Up to five minutes after its last data.
    pub(super) death: i64,
    /// Where it ran, if agents sampled it.
    pub(in crate::query) nodes: Vec<String>,
    pub(super) rule: Rule,
}

#[derive(Debug)]
pub(super) struct Scope {
    /// What was asked, in whole minutes or hours where the data has no finer times.
    pub(super) range: Range<i64>,
    pub(super) now: i64,
    pub(super) members: Vec<Member>,
    whole: HashMap<PartitionId, usize>,
    single: HashMap<SeriesId, usize>,
    /// Whether it has more than one unit or source.
    pub(super) is_mixed: bool,
    /// Those of each partition's members, unless all are plain.
    pub(super) rules: HashMap<PartitionId, Vec<Rule>>,
    pub(super) blocks: Vec<ScanBlock>,
    pub(super) dictionaries: HashMap<DictionaryId, DictionaryRow>,
    pub(super) slices: Vec<ScanSlice>,
    /// By node.
    pub(super) recordings: BTreeMap<String, Coverage>,
    /// The time of the newest data that a bound has deleted, and that bound's flag.
    pub(super) last_deletion: Option<(i64, String)>,
    /// Of the series that may have matched.
    pub(super) refusals: Vec<RefusalRow>,
    memory: Charge,
    _guard: ReadGuard,
}

pub(in crate::query) fn in_nanos(range: TimeRange) -> Range<i64> {
    nanos(range.from)..nanos(range.to)
}

fn around(range: &Range<i64>, reach: i64) -> Range<i64> {
    range.start.saturating_sub(reach)..range.end.saturating_add(reach)
}

impl Scope {
    pub(super) async fn read(
        querier: &Querier,
        Selection { selector, range }: &Selection,
        needs: Needs<'_>,
        (labels, damage): (&LabelQuery, &Damage),
    ) -> Result<Self> {
        let guard = querier.store.begin_reading();
        let range = in_nanos(*range);
        let mut view = querier.view().await?;
        let partitions = view.partitions(selector, None).await?;
        let is_mixed = differ(partitions.iter(), |series| &series.profile_type.unit)
            || differ(partitions.iter(), sources::source);
        let ids = Vec::from_iter(partitions.iter().map(|row| row.partition));
        let kinds = view.label_kinds(&ids, labels.names()).await?;
        let none = LabelKinds::default();
        let kinds = |partition: PartitionId| kinds.get(&partition).unwrap_or(&none);
        // A bucket does not say which of its series had which level when.
        let is_level = ProfileType::named(selector.type_name()).is_level();
        let is_apart = |row: &SeriesRow| {
            let is_asked = match needs.apart {
                Apart::None => false,
                Apart::WithoutWorkload => !row.series.labels.contains_key("workload"),
                Apart::All => true,
            };
            is_asked || is_level || labels.needs_series(&row.series, kinds(row.partition))
        };
        let (whole, single) = members(&mut view, partitions, selector, &range, is_apart).await?;
        view.memory.add((whole.len() + single.len()) * MEMBER_BYTES)?;
        let member = |row: SeriesRow| {
            Ok(Member {
                rule: labels.rule(&row.series, kinds(row.partition))?,
                series: row.series,
                partition: row.partition,
                birth: row.first_time,
                death: row.last_time,
                nodes: Vec::new(),
            })
        };
        let mut scope = Self {
            refusals: view.refusals(selector, range.clone()).await?,
            range,
            now: nanos(Timestamp::now()),
            whole: whole.iter().map(|row| row.partition).zip(0..).collect(),
            single: single.iter().map(|row| row.id).zip(whole.len()..).collect(),
            members: whole.into_iter().chain(single).map(member).collect::<Result<_>>()?,
            is_mixed,
            rules: HashMap::new(),
            blocks: Vec::new(),
            dictionaries: HashMap::new(),
            slices: Vec::new(),
            recordings: BTreeMap::new(),
            last_deletion: view.last_deletion().await?,
            memory: std::mem::take(&mut view.memory),
            _guard: guard,
        };
        for member in &scope.members {
            let rules = scope.rules.entry(member.partition).or_default();
            rules.extend(Some(member.rule).filter(|rule| !rules.contains(rule)));
        }
        scope.rules.retain(|_, rules| rules.iter().any(|rule| !rule.is_plain()));
        let mut blocks = scope.list_data(&mut view, needs).await?;
        let widened = scope.in_whole_steps(&blocks);
        if widened != scope.range {
            scope.range = widened;
            blocks = scope.list_data(&mut view, needs).await?;
        }
        for block in blocks {
            let row = block.row;
            let is_inside = row.first_time < scope.range.end && row.last_time >= scope.range.start;
            let places = Vec::from_iter(is_inside.then_some(row.place));
            scope.blocks.extend(damage.check(&places, ScanBlock::new(block))?);
        }
        let periods = scope.blocks.iter().map(|block| size_of_val(&*block.outline.periods));
        view.memory.add(periods.sum::<usize>() + 2 * size_of_val(&*scope.blocks))?;
        scope.list_nodes(&mut view, selector).await?;
        scope.memory.merge(std::mem::take(&mut view.memory));
        Ok(scope)
    }

    /// Gives the blocks.
    async fn list_data(&mut self, view: &mut View, needs: Needs<'_>) -> Result<Vec<ListedBlock>> {
        let mut blocks = Vec::new();
        self.slices = Vec::new();
        view.memory = Charge::default();
        for distance in REACHES {
            let members = self.members.iter().filter(|member| reach(&member.series) == distance);
            let ids =
                Vec::from_iter(HashSet::<_>::from_iter(members.map(|member| member.partition)));
            let range = around(&self.range, distance);
            let with_rule = |wanted: fn(&Rule) -> bool, otherwise| {
                let has_rule = |id: &&PartitionId| {
                    self.rules.get(id).map_or(otherwise, |all| all.iter().any(wanted))
                };
                Vec::from_iter(ids.iter().filter(has_rule).copied())
            };
            let of_spans = with_rule(|rule| rule.of_spans, false);
            let others = with_rule(|rule| !rule.of_spans || rule.has_older_labels, true);
            for (ids, of_spans) in [(of_spans, true), (others, false)] {
                blocks.extend(view.blocks(&ids, range.clone(), of_spans, needs.costliest).await?);
            }
            let slices = view.slices(&ids, range).await?.into_iter();
            self.slices.extend(slices.map(|slice| ScanSlice { slice, shares: None }));
            let dictionaries = view.dictionaries(&ids).await?;
            self.dictionaries.extend(dictionaries.into_iter().map(|row| (row.id, row)));
        }
        Ok(blocks)
    }

    /// A minute or an hour that has been added up cannot be cut, so an end that is in one moves out.
    fn in_whole_steps(&self, blocks: &[ListedBlock]) -> Range<i64> {
        let Range { start: first, end } = self.range;
        let last = end.saturating_sub(1).max(first);
        let mut widened = self.range.clone();
        for ListedBlock { row, .. } in blocks.iter().filter(|block| !block.row.tier.is_as_sent()) {
            let tier = row.tier;
            let step = row.tier.resolution();
            let held = tier.bucket(row.first_time)..=tier.bucket(row.last_time);
            if held.contains(&tier.bucket(first)) {
                widened.start = widened.start.min(tier.bucket(first) * step);
            }
            if held.contains(&tier.bucket(last)) {
                widened.end = widened.end.max((tier.bucket(last) + 1) * step);
            }
        }
        widened
    }

    async fn list_nodes(&mut self, view: &mut View, selector: &Selector) -> Result<(), StoreError> {
        let near = around(&self.range, REACHES[0]);
        let whole = Vec::from_iter(self.whole.keys().copied());
        let until = self.range.end.saturating_add(Tier::Recent.resolution());
        for (partition, node) in view.placements(&whole, self.range.start..until).await? {
            self.members[self.whole[&partition]].nodes.push(node);
        }
        for member in &mut self.members[self.whole.len()..] {
            if member.birth < until && member.death >= self.range.start {
                member.nodes.extend(recording_node(&member.series.labels).map(String::from));
            }
        }
        for (node, Range { start, end }) in view.recordings(selector.type_name(), near).await? {
            self.recordings.entry(node).or_default().add(&Coverage::of(start, end));
        }
        self.recordings.values_mut().for_each(Coverage::join);
        Ok(())
    }

    /// The member that a partition is, unless its series are told apart.
    pub(super) fn whole(&self, partition: PartitionId) -> Option<usize> {
        self.whole.get(&partition).copied()
    }

    pub(super) fn member(&self, Address { partition, series }: Address) -> Option<usize> {
        self.whole(partition).or_else(|| self.single.get(&series).copied())
    }

    pub(super) fn has_whole_partitions(&self) -> bool {
        !self.whole.is_empty()
    }
}

/// The partitions that are taken whole, and the series that match in the others.
async fn members(
    view: &mut View,
    partitions: Vec<SeriesRow>,
    selector: &Selector,
    range: &Range<i64>,
    is_apart: impl Fn(&SeriesRow) -> bool,
) -> Result<(Vec<SeriesRow>, Vec<SeriesRow>), StoreError> {
    let mut apart: HashSet<_> =
        partitions.iter().filter(|row| is_apart(row)).map(|row| row.partition).collect();
    // It takes a series' own labels to tell whether another source has the same work.
    let live = partitions.iter().filter(|partition| !is_import(&partition.series));
    let may_repeat = !selector.names("source") && differ(live, sources::source);

    if may_repeat && apart.len() < partitions.len() {
        apart.extend(with_rivals(view, &partitions, selector, range).await?);
    }
    let (single, whole): (Vec<_>, _) =
        partitions.into_iter().partition(|row| apart.contains(&row.partition));
    let single = series_of(view, &Vec::from_iter(&single), selector, range, |_| true).await?;
    Ok((whole, single))
}

/// The partitions in which some series may have the same work as one of another source.
async fn with_rivals(
    view: &mut View,
    partitions: &[SeriesRow],
    selector: &Selector,
    range: &Range<i64>,
) -> Result<HashSet<PartitionId>, StoreError> {
    let listed_before = std::mem::take(&mut view.memory);
    let live = partitions.iter().filter(|partition| !is_import(&partition.series));
    let best_rank = live.clone().map(|partition| sources::rank(&partition.series)).min();
    let (best, others): (Vec<_>, Vec<_>) =
        live.partition(|partition| Some(sources::rank(&partition.series)) == best_rank);
    let mut rows = series_of(view, &others, selector, range, |_| true).await?;
    if !rows.is_empty() {
        let candidates = Candidates::against(&Vec::from_iter(rows.iter().map(|row| &row.series)));
        let better =
            series_of(view, &best, selector, range, |series| candidates.have(series)).await?;
        rows.extend(better);
    }
    view.memory.add(rows.len() * MEMBER_BYTES)?;
    let rivals = sources::rivals(&Vec::from_iter(rows.iter().map(|row| &row.series)))?;
    let indexes =
        rivals.into_iter().flat_map(|Rivals { worse, better }| better.into_iter().chain(worse));
    view.memory = listed_before;
    Ok(indexes.map(|index| rows[index].partition).collect())
}

/// The series that match, may have data in the range, and are `wanted`.
async fn series_of(
    view: &mut View,
    partitions: &[&SeriesRow],
    selector: &Selector,
    range: &Range<i64>,
    wanted: impl Fn(&Series) -> bool,
) -> Result<Vec<SeriesRow>, StoreError> {
    let mut series = Vec::new();
    for distance in REACHES {
        let near = partitions.iter().filter(|partition| reach(&partition.series) == distance);
        let ids = Vec::from_iter(near.map(|row| row.partition));
        let range = around(range, distance + HOUR);
        series.extend(view.series(&ids, selector, range, &wanted).await?);
    }
    Ok(series)
}

fn differ<'a>(rows: impl Iterator<Item = &'a SeriesRow>, of: fn(&Series) -> &str) -> bool {
    HashSet::<_>::from_iter(rows.map(|row| of(&row.series))).len() > 1
}
