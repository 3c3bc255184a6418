//! What the catalog has for a selection: whose data, and where it lies.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use pilotlight_profile::compact::{Address, Tier, nanos};
use pilotlight_profile::time::TimeRange;
use pilotlight_profile::{ProfileType, Series};

use super::Selection;
use crate::store::{
    DictionaryRow, ListedBlock, PARTITION_LABELS, RawSlice, Reading, SeriesRow, Store, StoreError,
};

/// What a query needs beyond what its selector does.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Needs {
    /// Each series apart, even where all of a partition's are selected.
    pub(super) series: bool,
    pub(super) costliest: bool,
}

impl Needs {
    pub(super) const SERIES: Self = Self { series: true, costliest: false };
}

#[derive(Debug)]
pub(super) struct Scope {
    pub(super) profile_type: ProfileType,
    pub(super) range: Range<i64>,
    /// Each is a series, or a whole partition with the labels that make it.
    pub(super) members: Vec<Series>,
    /// When each member that is a series first had data.
    pub(super) births: Vec<i64>,
    whole: HashMap<i64, usize>,
    single: HashMap<i64, usize>,
    /// The partition of each member.
    partitions: Vec<i64>,
    /// Whether it has more than one unit or source.
    pub(super) is_mixed: bool,
    pub(super) blocks: Vec<ListedBlock>,
    pub(super) dictionaries: HashMap<i64, DictionaryRow>,
    pub(super) slices: Vec<RawSlice>,
    _reading: Reading,
}

pub(super) fn in_nanos(range: TimeRange) -> Range<i64> {
    nanos(range.from)..nanos(range.to)
}

impl Scope {
    pub(super) async fn read(
        store: &Store,
        Selection { selector, range }: &Selection,
        needs: Needs,
    ) -> Result<Self, StoreError> {
        let (reading, range) = (store.begin_reading(), in_nanos(*range));
        let mut view = store.catalog.view().await?;
        let partitions = view.partitions(Some(selector)).await?;
        let is_mixed = is_mixed(&partitions);
        let by_series = needs.series || selector.labels().any(|it| !PARTITION_LABELS.contains(&it));
        // Outside Kubernetes it takes a series' own labels to tell which workload it is.
        let (apart, whole): (Vec<_>, Vec<_>) = partitions.into_iter().partition(|partition| {
            by_series || is_mixed && !partition.series.labels.contains_key("workload")
        });
        // Compaction moves a slice's time by less than this.
        let margin = Tier::Hours.resolution();
        let around = range.start.saturating_sub(margin)..range.end.saturating_add(margin);
        let apart: Vec<_> = apart.iter().map(|partition| partition.id).collect();
        let single = view.series(&apart, Some(selector), around).await?;

        let partitions: Vec<_> = whole.iter().chain(&single).map(|row| row.partition).collect();
        let ids = Vec::from_iter(HashSet::<_>::from_iter(partitions.iter().copied()));
        let dictionaries = view.dictionaries(&ids).await?.into_iter();
        let mut scope = Self {
            profile_type: ProfileType::named(selector.type_name()),
            whole: whole.iter().map(|row| row.id).zip(0..).collect(),
            single: single.iter().map(|row| row.id).zip(whole.len()..).collect(),
            births: whole.iter().chain(&single).map(|row| row.first_time).collect(),
            members: whole.into_iter().chain(single).map(|row| row.series).collect(),
            partitions,
            is_mixed,
            blocks: view.blocks(&ids, range.clone(), needs.costliest).await?,
            dictionaries: dictionaries.map(|row| (row.id, row)).collect(),
            slices: view.slices(&ids, range.clone()).await?,
            range,
            _reading: reading,
        };
        if let (false, Some(member)) = (is_mixed, scope.members.first()) {
            scope.profile_type = member.profile_type.clone();
        }
        scope.keep(|_| true);
        Ok(scope)
    }

    /// The member that a partition is, if all of it is selected.
    pub(super) fn whole(&self, partition: i64) -> Option<usize> {
        self.whole.get(&partition).copied()
    }

    pub(super) fn member(&self, Address { partition, series }: Address) -> Option<usize> {
        self.whole(partition).or_else(|| self.single.get(&series).copied())
    }

    /// Leaves out the other members' data. Members keep their numbers.
    pub(super) fn keep(&mut self, wanted: impl Fn(usize) -> bool) {
        self.whole.retain(|_, member| wanted(*member));
        self.single.retain(|_, member| wanted(*member));
        let members = self.whole.values().chain(self.single.values());
        let partitions: HashSet<i64> = members.map(|&member| self.partitions[member]).collect();
        self.blocks.retain(|block| partitions.contains(&block.row.partition));
        let (whole, single) = (&self.whole, &self.single);
        self.slices
            .retain(|it| whole.contains_key(&it.partition) || single.contains_key(&it.series));
    }
}

fn is_mixed(partitions: &[SeriesRow]) -> bool {
    let kind = |row: &'_ SeriesRow| {
        (row.series.profile_type.unit.clone(), row.series.labels.get("source").cloned())
    };
    partitions.windows(2).any(|pair| kind(&pair[0]) != kind(&pair[1]))
}
