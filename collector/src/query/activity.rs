//! When each series had samples, which its row in the catalog tells only to within minutes.

use std::collections::HashMap;

use super::scan::{Apart, Grain, Needs, Part};
use super::{Querier, Result, Selection};
use crate::memory;
use crate::store::{SeriesId, address};

/// For each series, the times of its slices that have samples, in order.
pub(crate) type Activity = HashMap<SeriesId, Vec<i64>>;

impl Querier {
    /// When the series of a selection had samples. It reads no stacks.
    pub(crate) async fn activity(&self, selection: &Selection) -> Result<Activity> {
        let needs = Needs { apart: Apart::All, every_source: true, ..Needs::default() };
        self.scan(selection, needs, async |scan| {
            let mut times = vec![Vec::new(); scan.members().len()];
            let note = |part: Part| {
                // A failure ends the walk after this block.
                _ = memory::keep(2 * size_of::<i64>());
                times[part.member]
                    .extend((part.is_in_range && part.value > 0).then_some(part.time));
            };
            scan.for_each_part(Grain::Series, note).await?;
            times.iter_mut().for_each(|times| times.sort_unstable());
            let ids = scan.members().iter().map(|member| address(&member.series).series);
            Ok(ids.zip(times).collect())
        })
        .await
    }
}
