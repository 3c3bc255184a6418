//! Series and their labels from the catalog alone. A series may be listed for five minutes past its
//! last data, and through any gap in it.

use std::collections::BTreeSet;

use pilotlight_profile::meter::OverBudget;
use pilotlight_profile::time::TimeRange;
use pilotlight_profile::{ProfileType, Selector, Series};

use super::scan::in_nanos;
use super::{Querier, Result};
use crate::memory;
use crate::store::{PARTITION_LABELS, SeriesRow};

/// A value's place in the set, and then in an answer.
const VALUE_BYTES: usize = 160;

impl Querier {
    /// The series that match, in order.
    pub(crate) async fn known_series(
        &self,
        selector: &Selector,
        range: TimeRange,
    ) -> Result<Vec<SeriesRow>> {
        let mut view = self.store.catalog.view().await?;
        let partitions = view.partition_ids(selector).await?;
        let mut rows = view.series(&partitions, Some(selector), in_nanos(range), |_| true).await?;
        std::mem::take(&mut view.memory).keep();
        rows.sort_unstable_by(|a, b| a.series.cmp(&b.series));
        Ok(rows)
    }

    /// Visits the same series in no order. It holds one at a time, however many there are.
    pub(crate) async fn for_each_known_series(
        &self,
        selector: &Selector,
        range: TimeRange,
        mut visit: impl FnMut(Series) -> Result<(), OverBudget>,
    ) -> Result<()> {
        let mut view = self.store.catalog.view().await?;
        let partitions = view.partition_ids(selector).await?;
        let visit = |row: SeriesRow| visit(row.series);
        Ok(view.for_each_series(&partitions, Some(selector), in_nanos(range), visit).await?)
    }

    /// The same for a caller that looks only at one label, and the type. If partitions tell that
    /// label, each stands in for all of its series, and has only its own labels.
    pub(crate) async fn for_each_series_with(
        &self,
        label: &str,
        selector: &Selector,
        range: TimeRange,
        visit: impl FnMut(Series) -> Result<(), OverBudget>,
    ) -> Result<()> {
        if !selector.labels().chain([label]).all(|name| PARTITION_LABELS.contains(&name)) {
            return self.for_each_known_series(selector, range, visit).await;
        }
        let mut view = self.store.catalog.view().await?;
        let partitions = view.partitions(selector, Some(in_nanos(range))).await?;
        Ok(partitions.into_iter().map(|row| row.series).try_for_each(visit)?)
    }

    /// The types that have a series, in order.
    pub(crate) async fn profile_types(&self, range: TimeRange) -> Result<Vec<ProfileType>> {
        let mut types = self.store.catalog.view().await?.types(in_nanos(range)).await?;
        types.sort_unstable();
        Ok(types)
    }
}

/// Of the values that it is given, the first few in alphabetical order.
#[derive(Debug)]
pub(crate) struct FirstValues {
    values: BTreeSet<String>,
    limit: usize,
    memory: memory::Charge,
}

impl FirstValues {
    pub(crate) fn new(limit: usize) -> Self {
        Self { values: BTreeSet::new(), limit, memory: memory::Charge::default() }
    }

    pub(crate) fn insert(&mut self, value: String) -> Result<(), OverBudget> {
        let size = |value: &String| VALUE_BYTES + 3 * value.len();
        let mut bytes = self.memory.bytes() + size(&value);
        if !self.values.insert(value) {
            return Ok(());
        }
        if self.values.len() > self.limit {
            bytes -= self.values.pop_last().as_ref().map_or(0, size);
        }
        self.memory.resize(bytes)
    }

    pub(crate) fn into_vec(self) -> Vec<String> {
        self.memory.keep();
        self.values.into_iter().collect()
    }
}
