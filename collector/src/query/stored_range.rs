//! From when to when the store has data, by the catalog alone.

use jiff::Timestamp;
use pilotlight_profile::Matchers;
use pilotlight_profile::time::{TimeRange, nanos, timestamp};

use super::{Querier, Result};

impl Querier {
    /// `None` if nothing is stored. The end may be up to five minutes after the last data.
    pub(crate) async fn stored_range(&self) -> Result<Option<TimeRange>> {
        let mut view = self.view().await?;
        let mut lives = Vec::new();
        for profile_type in view.types(0..i64::MAX).await? {
            let all = Matchers::default().select(&profile_type.name, |label| Some(label));
            lives.extend(view.lives(&all).await?);
        }
        let deleted_until = view.last_deletion().await?.map_or(0, |(until, _)| until);
        let whole = lives.into_iter().reduce(|all, life| (all.0.min(life.0), all.1.max(life.1)));
        Ok(whole.map(|(first, last)| {
            let last = last.min(nanos(Timestamp::now())).max(first);
            TimeRange { from: timestamp(deleted_until.clamp(first, last)), to: timestamp(last) }
        }))
    }
}
