//! What the catalog has for a selection: whose data, where it lies, and when nodes were recorded.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use jiff::Timestamp;
use pilotlight_compact::{DAY, HOUR, MINUTE, Tier};
use pilotlight_profile::coverage::Coverage;
use pilotlight_profile::time::{TimeRange, nanos};
use pilotlight_profile::{ProfileType, Selector, Series};

use super::sources::{self, Candidates, Rivals, is_import};
use super::{Apart, Needs};
use crate::memory::Charge;
use crate::query::Selection;
use crate::store::{
    Address, DictionaryId, DictionaryRow, ListedBlock, PARTITION_LABELS, PartitionId, RawSlice,
    ReadGuard, RefusalRow, SeriesId, SeriesRow, Store, StoreError, View, recording_node,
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
    pub(super) blocks: Vec<ListedBlock>,
    pub(super) dictionaries: HashMap<DictionaryId, DictionaryRow>,
    pub(super) slices: Vec<RawSlice>,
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
        store: &Store,
        Selection { selector, range }: &Selection,
        needs: Needs,
    ) -> Result<Self, StoreError> {
        let guard = store.begin_reading();
        let range = in_nanos(*range);
        let mut view = store.catalog.view().await?;
        let partitions = view.partitions(selector, None).await?;
        let is_mixed = differ(partitions.iter(), |series| &series.profile_type.unit)
            || differ(partitions.iter(), sources::source);
        let (whole, single) = members(&mut view, partitions, selector, &range, needs).await?;
        view.memory.add((whole.len() + single.len()) * MEMBER_BYTES)?;
        let member = |row: SeriesRow| Member {
            series: row.series,
            partition: row.partition,
            birth: row.first_time,
            death: row.last_time,
            nodes: Vec::new(),
        };
        let mut scope = Self {
            refusals: view.refusals(selector, range.clone()).await?,
            range,
            now: nanos(Timestamp::now()),
            whole: whole.iter().map(|row| row.partition).zip(0..).collect(),
            single: single.iter().map(|row| row.id).zip(whole.len()..).collect(),
            members: whole.into_iter().chain(single).map(member).collect(),
            is_mixed,
            blocks: Vec::new(),
            dictionaries: HashMap::new(),
            slices: Vec::new(),
            recordings: BTreeMap::new(),
            last_deletion: view.last_deletion().await?,
            memory: std::mem::take(&mut view.memory),
            _guard: guard,
        };
        scope.list_data(&mut view, needs).await?;
        let widened = scope.in_whole_steps();
        if widened != scope.range {
            scope.range = widened;
            scope.list_data(&mut view, needs).await?;
        }
        scope.list_nodes(&mut view, selector).await?;
        scope.memory.merge(std::mem::take(&mut view.memory));
        Ok(scope)
    }

    async fn list_data(&mut self, view: &mut View, needs: Needs) -> Result<(), StoreError> {
        (self.blocks, self.slices) = (Vec::new(), Vec::new());
        view.memory = Charge::default();
        for distance in REACHES {
            let members = self.members.iter().filter(|member| reach(&member.series) == distance);
            let ids =
                Vec::from_iter(HashSet::<_>::from_iter(members.map(|member| member.partition)));
            let range = around(&self.range, distance);
            self.blocks.extend(view.blocks(&ids, range.clone(), needs.costliest).await?);
            self.slices.extend(view.slices(&ids, range).await?);
            let dictionaries = view.dictionaries(&ids).await?;
            self.dictionaries.extend(dictionaries.into_iter().map(|row| (row.id, row)));
        }
        Ok(())
    }

    /// A minute or an hour that has been added up cannot be cut, so an end that is in one moves out.
    fn in_whole_steps(&self) -> Range<i64> {
        let Range { start: first, end } = self.range;
        let last = end.saturating_sub(1).max(first);
        let mut widened = self.range.clone();
        for ListedBlock { row, .. } in
            self.blocks.iter().filter(|block| block.row.tier != Tier::Recent)
        {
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
    needs: Needs,
) -> Result<(Vec<SeriesRow>, Vec<SeriesRow>), StoreError> {
    // A bucket does not say which of its series had which level when.
    let is_level = ProfileType::named(selector.type_name()).is_level();
    let by_series = needs.apart == Apart::All
        || is_level
        || selector.labels().any(|name| !PARTITION_LABELS.contains(&name));
    let is_apart = |partition: &&SeriesRow| {
        let has_workload = partition.series.labels.contains_key("workload");
        by_series || needs.apart == Apart::WithoutWorkload && !has_workload
    };
    let mut apart: HashSet<_> =
        partitions.iter().filter(is_apart).map(|row| row.partition).collect();
    // It takes a series' own labels to tell whether another source has the same work.
    let live = partitions.iter().filter(|partition| !is_import(&partition.series));
    let may_repeat = !selector.names("source") && differ(live, sources::source);

    if may_repeat && !by_series {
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
        series.extend(view.series(&ids, Some(selector), range, &wanted).await?);
    }
    Ok(series)
}

fn differ<'a>(rows: impl Iterator<Item = &'a SeriesRow>, of: fn(&Series) -> &str) -> bool {
    HashSet::<_>::from_iter(rows.map(|row| of(&row.series))).len() > 1
}
