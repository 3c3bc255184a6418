//! Reads what containers' cgroups counted. That is stored beside the samples, and needs no stacks.

use std::sync::Arc;

use futures_util::StreamExt;
use pilotlight_profile::ContainerCounters;

use super::{Feeding, Grain, Part, Scan, in_order};
use crate::query::Result;

impl Scan {
    /// Calls `add` with each part's counters, where that holds up no other request. A slice that is
    /// stored in pieces has them in only one.
    pub(in crate::query) async fn feed_counters<T: Send + 'static>(
        self: &Arc<Self>,
        mut state: T,
        step: i64,
        add: fn(&mut T, &Part, &ContainerCounters),
    ) -> Result<T> {
        let feeding = Feeding { grain: Grain::Step(step), ..Feeding::ALL };
        let places = self.raw_blocks(&feeding);
        let mut raw = self.read_raw(&places);
        while let Some((place, bytes)) = raw.next().await.transpose()? {
            let scan = self.clone();
            let feeding = feeding.clone();
            let work = move |state: &mut T| {
                let (block, parts) = scan.decode_raw(&bytes, &feeding)?;
                for (slice, part) in block.slices.iter().zip(&parts) {
                    add(state, part, &slice.counters);
                }
                Ok(())
            };
            state = self.work_on(state, &[place], work).await?;
        }

        let blocks = self.wanted_blocks();
        let mut fetches =
            in_order(blocks.iter().map(|block| self.fetch(block, feeding.grain)).collect());
        for block in &blocks {
            let Some(fetched) = fetches.next().await else { break };
            let Some(fetched) = self.damage.check(&[block.row.place], fetched)? else { continue };
            let work = move |state: &mut T| {
                fetched.for_each_run(|run, part| {
                    add(state, part, run.counters());
                    Ok(())
                })
            };
            state = self.work_on(state, &[block.row.place], work).await?;
        }
        Ok(state)
    }
}
