//! The notes on series that were sent in a scan's range and not stored.

use std::collections::{BTreeMap, BTreeSet};

use pilotlight_profile::time::timestamp;

use super::Scan;
use super::sources::{full_name, source};
use crate::text::some_of;

impl Scan {
    /// A note for each source that was at a limit of active series.
    pub(super) fn refusals(&self) -> Vec<String> {
        let mut by_source = BTreeMap::<_, Vec<_>>::new();
        for row in &self.scope.refusals {
            by_source.entry(source(&row.series)).or_default().push(row);
        }
        let notes = by_source.into_iter().map(|(source, rows)| {
            let first = timestamp(rows.iter().map(|row| row.time.start).min().unwrap_or(0));
            let last = timestamp(rows.iter().map(|row| row.time.end).max().unwrap_or(0));
            let whose = match rows.iter().any(|row| row.is_of_whole_source()) {
                true => "any workload".to_owned(),
                false => {
                    some_of(BTreeSet::from_iter(rows.iter().map(|row| full_name(&row.series))))
                }
            };
            format!(
                "may be too low: from {first:.0} to {last:.0}, new series of {whose} with \
                 source={source:?} were refused at the limit of active series \
                 (look for a label that has a new value in each profile)"
            )
        });
        notes.collect()
    }
}
