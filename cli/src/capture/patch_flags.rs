//! The flags that choose a patch of a capture's timeline.

use std::time::Duration;

use anyhow::{Result, ensure};
use pilotlight_profile::time::parse_duration;
use pilotlight_proto::v1::Patch;

use crate::flags::values::positive_duration;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "A patch of the timeline, in place of the whole profile")]
pub(crate) struct PatchFlags {
    /// From so long after the timeline's start, such as 12.3s
    #[arg(long, env = "PILOTLIGHT_CAPTURE_FROM", value_name = "OFFSET", value_parser = parse_duration)]
    from: Option<Duration>,
    /// Up to so long after the timeline's start
    #[arg(long, env = "PILOTLIGHT_CAPTURE_TO", value_name = "OFFSET", value_parser = positive_duration)]
    to: Option<Duration>,
    /// Keep only what the patch has clearly more of than the rest of the timeline
    #[arg(long, env = "PILOTLIGHT_CAPTURE_ONLY_NEW", value_parser = clap::builder::BoolishValueParser::new())]
    only_new: bool,
}

impl PatchFlags {
    pub(crate) fn patch(&self) -> Result<Option<Patch>> {
        let Self { from, to, only_new } = *self;
        if from.is_none() && to.is_none() {
            ensure!(!only_new, "--only-new needs a patch (pass --from and --to)");
            return Ok(None);
        }
        ensure!(to.is_none() || from < to, "--to must be later than --from (swap them)");
        let [from_nanos, to_nanos] = [from, to]
            .map(|offset| offset.unwrap_or_default().as_nanos().try_into().unwrap_or(u64::MAX));
        Ok(Some(Patch { from_nanos, to_nanos, only_new, wait: String::new() }))
    }
}

/// What ends the names of a patch's files, such as `12.3s-12.6s-new`.
pub(super) fn suffix(patch: &Patch) -> String {
    let seconds = |nanos| format!("{}s", Duration::from_nanos(nanos).as_secs_f64());
    let to = if patch.to_nanos == 0 { "end".into() } else { seconds(patch.to_nanos) };
    format!("{}-{to}{}", seconds(patch.from_nanos), if patch.only_new { "-new" } else { "" })
}
