//! Series and their labels from the catalog alone. A series may be listed for five minutes past its
//! last data, and through any gap in it.

use pilotlight_profile::meter::OverBudget;
use pilotlight_profile::time::TimeRange;
use pilotlight_profile::{ProfileType, Selector, Series};

use super::scan::in_nanos;
use super::{Querier, Result};
use crate::store::{SeriesRow, is_told_by};

impl Querier {
    /// The series that match, in order.
    pub(crate) async fn known_series(
        &self,
        selector: &Selector,
        range: TimeRange,
    ) -> Result<Vec<SeriesRow>> {
        let mut view = self.view().await?;
        let partitions = view.partition_ids(selector).await?;
        let mut rows = view.series(&partitions, selector, in_nanos(range), |_| true).await?;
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
        let mut view = self.view().await?;
        let partitions = view.partition_ids(selector).await?;
        let visit = |row: SeriesRow| visit(row.series);
        Ok(view.for_each_series(&partitions, selector, in_nanos(range), visit).await?)
    }

    /// The same for a caller that looks only at one label, and the type. If partitions tell that
    /// label, each stands in for all of its series, and has only its own labels.
    pub(crate) async fn for_each_series_with(
        &self,
        label: &str,
        selector: &Selector,
        range: TimeRange,
        mut visit: impl FnMut(Series) -> Result<(), OverBudget>,
    ) -> Result<()> {
        let mut view = self.view().await?;
        let partitions = view.partitions(selector, Some(in_nanos(range))).await?;
        let (told, others): (Vec<_>, Vec<_>) = partitions.into_iter().partition(|row| {
            selector.labels().chain([label]).all(|name| is_told_by(&row.series.labels, name))
        });
        told.into_iter().try_for_each(|row| visit(row.series))?;
        let others = Vec::from_iter(others.iter().map(|row| row.partition));
        Ok(view
            .for_each_series(&others, selector, in_nanos(range), |row| visit(row.series))
            .await?)
    }

    /// The types that have a series, in order.
    pub(crate) async fn profile_types(&self, range: TimeRange) -> Result<Vec<ProfileType>> {
        let mut types = self.view().await?.types(in_nanos(range)).await?;
        types.sort_unstable();
        Ok(types)
    }
}
