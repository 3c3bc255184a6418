//! What Profiles Drilldown asks before it shows anything.

use pilotlight_proto::querier::{Empty, GetProfileStatsResponse};

use super::{Result, unimplemented};
use crate::query::Querier;

/// Without data, the app shows a welcome page in place of itself.
pub(super) async fn stats(querier: Querier, _: Empty) -> Result<GetProfileStatsResponse> {
    let stats = querier.stored_range().await?.map(|range| GetProfileStatsResponse {
        data_ingested: true,
        oldest_profile_time: range.from.as_millisecond(),
        newest_profile_time: range.to.as_millisecond(),
    });
    Ok(stats.unwrap_or_default())
}

/// No settings and no feature flags, so the app takes its defaults.
pub(super) async fn empty_list(_: Querier, _: Empty) -> Result<Empty> {
    Ok(Empty {})
}

/// After a success the app would say that it had saved them.
pub(super) async fn refuse_settings(_: Querier, _: Empty) -> Result<Empty> {
    Err(unimplemented(
        "Pilotlight does not store the app's settings (for more nodes, set maxNodes in the URL)",
    ))
}
