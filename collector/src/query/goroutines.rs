//! Tells whoever asks for a Go program's waits that its goroutines' waits are elsewhere.

use jiff::SignedDuration;
use pilotlight_profile::Merging;
use pilotlight_profile::waits::OFFCPU;
use pilotlight_report::goroutines;

use super::scan::Needs;
use super::{Merged, Querier, Result, Selection, merge};

/// So much of the end of a range shows which languages run in it.
const LOOKED_AT: SignedDuration = SignedDuration::from_mins(2);

impl Querier {
    /// Adds the warning to a merge of `offcpu`, if that is of Go.
    pub(crate) async fn warn_of_goroutines(
        &self,
        selection: &Selection,
        merged: &mut Merged,
    ) -> Result<()> {
        if selection.selector.type_name() == OFFCPU
            && (goroutines::has_go_frames(&merged.profile) || self.runs_go(selection).await?)
        {
            merged.warnings.push(goroutines::NOTE.into());
        }
        Ok(())
    }

    /// A Go program's threads may have only idle waits, so it takes its CPU time to tell. That is
    /// read only for one workload.
    async fn runs_go(&self, selection: &Selection) -> Result<bool> {
        let mut running = selection.of_containers("cpu", r#"{source="ebpf"}"#)?;
        let latest = running.range.to.checked_sub(LOOKED_AT).unwrap_or(running.range.from);
        running.range.from = running.range.from.max(latest);
        self.scan(&running, Needs::default(), async |scan| {
            let mut partitions = scan.present().map(|member| scan.members()[member].partition);
            let first = partitions.next();
            if first.is_none() || partitions.any(|other| Some(other) != first) {
                return Ok(false);
            }
            drop(partitions);
            Ok(goroutines::has_go_frames(&merge::merge(&scan, Merging::ForGraph).await?))
        })
        .await
    }
}
