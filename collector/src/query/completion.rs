//! The names and values of labels, of series and of samples, from the catalog alone. One may be
//! listed for some minutes past its last data, and through any gap in it.

use std::collections::{BTreeMap, BTreeSet};

use pilotlight_profile::labels::{SERVICE, label};
use pilotlight_profile::meter::OverBudget;
use pilotlight_profile::time::TimeRange;
use pilotlight_profile::{Labels, Selector};

use super::scan::in_nanos;
use super::{Querier, Result};
use crate::memory;
use crate::store::{LabelKinds, SeriesRow, is_told_by};

/// A value's place in the set, and then in an answer.
const VALUE_BYTES: usize = 160;

/// What is to be listed of the labels that a selector's series and their samples have.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Completion<'a> {
    /// Only series of this unit.
    pub(crate) unit: Option<&'a str>,
    /// Only this label, which may be [`SERVICE`].
    pub(crate) name: Option<&'a str>,
    /// The number of values of each label.
    pub(crate) limit: usize,
}

/// Each label's first values.
#[derive(Debug, Default)]
pub(crate) struct FoundLabels(BTreeMap<String, FirstValues>);

impl FoundLabels {
    pub(crate) fn into_map(self) -> BTreeMap<String, Vec<String>> {
        self.0.into_iter().map(|(name, values)| (name, values.into_vec())).collect()
    }

    fn of(&mut self, name: &str, limit: usize) -> Result<&mut FirstValues, OverBudget> {
        if !self.0.contains_key(name) {
            memory::keep(3 * name.len() + size_of::<[String; 32]>())?;
        }
        Ok(self.0.entry(name.to_owned()).or_insert_with(|| FirstValues::new(limit)))
    }

    pub(crate) fn add_series(
        &mut self,
        labels: &Labels,
        asked: Completion<'_>,
    ) -> Result<(), OverBudget> {
        let mut add = |name, value: &str| self.of(name, asked.limit)?.insert(value.to_owned());
        match asked.name.map(|name| (name, label(labels, name))) {
            None => labels.iter().try_for_each(|(name, value)| add(name, value)),
            Some((_, "")) => Ok(()),
            Some((name, value)) => add(name, value),
        }
    }
}

impl Querier {
    /// Adds to `found`, and says whether any series matches. Conditions on the labels of samples
    /// narrow only those labels' own values, and the workloads that are looked at.
    pub(crate) async fn complete(
        &self,
        selector: &Selector,
        range: TimeRange,
        asked: Completion<'_>,
        found: &mut FoundLabels,
    ) -> Result<bool> {
        let range = in_nanos(range);
        let mut view = self.view().await?;
        let mut partitions = view.partitions(selector, Some(range.clone())).await?;
        partitions.retain(|row| asked.unit.is_none_or(|unit| row.series.profile_type.unit == unit));
        let ids = |rows: &[SeriesRow]| Vec::from_iter(rows.iter().map(|row| row.partition));
        let kinds = view.label_kinds(&ids(&partitions), selector.labels()).await?;
        let none = LabelKinds::default();
        let (whole, others): (Vec<_>, Vec<_>) = partitions.into_iter().partition(|row| {
            let kinds = kinds.get(&row.partition).unwrap_or(&none);
            let is_told = |name| is_told_by(&row.series.labels, name);
            selector.labels().all(|name| is_told(name) || kinds.is_only_on_samples(name))
                && (asked.name != Some(SERVICE) || is_told(SERVICE))
        });
        let mut matched = BTreeSet::new();
        let add = |row: SeriesRow| {
            matched.insert(row.partition);
            found.add_series(&row.series.labels, asked)
        };
        view.for_each_series(&ids(&others), selector, range.clone(), add).await?;
        whole.iter().try_for_each(|row| found.add_series(&row.series.labels, asked))?;

        let has_any = !(whole.is_empty() && matched.is_empty());
        for (partitions, of_samples) in [(ids(&whole), false), (Vec::from_iter(matched), true)] {
            let names = view.label_names(&partitions, range.clone(), of_samples).await?;
            for name in names.iter().filter(|name| asked.name.is_none_or(|only| only == *name)) {
                let values = found.of(name, asked.limit)?;
                let required = selector.required().find(|(other, _)| other == name);
                if let Some((_, value)) = required {
                    values.insert(value.to_owned())?;
                } else if asked.limit > 0 {
                    let add = |value: String| match selector.allows(name, &value) {
                        true => values.insert(value),
                        false => Ok(()),
                    };
                    // The values that a condition lets through may be anywhere in the order.
                    let limit = if selector.names(name) { i64::MAX as usize } else { asked.limit };
                    let within = (range.clone(), limit);
                    view.for_each_label_value(&partitions, name, within, add).await?;
                }
            }
        }
        Ok(has_any)
    }
}

/// Of the values that it is given, the first few in alphabetical order.
#[derive(Debug)]
struct FirstValues {
    values: BTreeSet<String>,
    limit: usize,
    memory: memory::Charge,
}

impl FirstValues {
    fn new(limit: usize) -> Self {
        Self { values: BTreeSet::new(), limit, memory: memory::Charge::default() }
    }

    fn insert(&mut self, value: String) -> Result<(), OverBudget> {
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

    fn into_vec(self) -> Vec<String> {
        self.memory.keep();
        self.values.into_iter().collect()
    }
}
