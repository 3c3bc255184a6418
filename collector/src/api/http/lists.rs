//! What the catalog knows without reading a profile: series, labels, rollouts and targets.

use std::collections::BTreeMap;

use axum::Json;
use pilotlight_profile::time::timestamp;
use pilotlight_profile::waits::OFFCPU;
use pilotlight_profile::{Labels, ProfileType, Series};
use pilotlight_proto::v1::ListRolloutsResponse;
use pilotlight_report::targets::TargetsView;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Answer;
use super::input::{Count, Params, Selecting};
use crate::query::{Completion, FoundLabels, Querier, Selection};
use crate::rollouts::{Rollouts, image_changes, latest_activity};

/// The latest are given.
const MAX_ROLLOUTS: usize = 1000;

/// Series of every `source` are listed, idle ones too.
#[derive(Serialize, JsonSchema)]
pub(crate) struct SeriesList {
    series: Vec<SeriesTotal>,
}

#[derive(Serialize, JsonSchema)]
struct SeriesTotal {
    #[serde(flatten)]
    profile_type: ProfileType,
    labels: Labels,
    /// A sum, or for a level an average.
    total: u128,
}

pub(crate) async fn series(
    querier: Querier,
    Params(selecting): Params<Selecting>,
) -> Answer<Json<SeriesList>> {
    let found = querier.series(&selecting.parse()?).await?.into_iter();
    let series = found.map(|(Series { profile_type, labels }, total)| SeriesTotal {
        profile_type,
        labels,
        total,
    });
    Ok(Json(SeriesList { series: series.collect() }))
}

#[derive(Debug, Deserialize, JsonSchema)]
pub(crate) struct LabelLimit {
    /// The number of values of each label.
    #[serde(default)]
    limit: Count<1000, 100_000>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct LabelList {
    /// Those of the range, whatever `query` is.
    types: Vec<ProfileType>,
    /// Each label's first values, in alphabetical order.
    labels: BTreeMap<String, Vec<String>>,
}

pub(crate) async fn labels(
    querier: Querier,
    Params(selecting): Params<Selecting>,
    Params(LabelLimit { limit }): Params<LabelLimit>,
) -> Answer<Json<LabelList>> {
    let Selection { selector, range } = selecting.parse()?;
    let mut found = FoundLabels::default();
    let asked = Completion { unit: None, name: None, limit: limit.0 };
    querier.complete(&selector, range, asked, &mut found).await?;
    let labels = found.into_map();
    Ok(Json(LabelList { types: Vec::from_iter(querier.profile_types(range).await?), labels }))
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct RolloutList {
    /// The latest 1,000, oldest first.
    rollouts: Vec<ImageChange>,
}

/// The first data from a new build in a workload's container, where the range also has data from an
/// older one.
#[derive(Serialize, JsonSchema)]
struct ImageChange {
    /// RFC 3339.
    time: String,
    namespace: String,
    workload: String,
    container: String,
    previous_image: String,
    image: String,
    previous_digest: String,
    /// The label `image_digest`. Empty if the series have none.
    digest: String,
}

pub(crate) async fn rollouts(
    querier: Querier,
    Params(selecting): Params<Selecting>,
) -> Answer<Json<RolloutList>> {
    let mut selection = selecting.parse()?;
    // The series of waits pause whenever nothing waits.
    if selection.selector.type_name() == OFFCPU {
        selection = selection.of_containers("cpu", "")?;
    }
    let Selection { selector, range } = selection;
    let known = querier.known_series(&selector, range).await?;
    let activity = latest_activity(&querier, &known, range.to).await?;
    let mut found = image_changes(&known, &activity);
    found.retain(|change| (range.from..range.to).contains(&timestamp(change.time)));
    let rollouts = found[found.len().saturating_sub(MAX_ROLLOUTS)..].iter().map(|change| {
        let [namespace, workload, container] = change.place.map(String::from);
        ImageChange {
            time: timestamp(change.time).to_string(),
            namespace,
            workload,
            container,
            previous_image: change.previous_image.name.into(),
            image: change.image.name.into(),
            previous_digest: change.previous_image.digest.into(),
            digest: change.image.digest.into(),
        }
    });
    Ok(Json(RolloutList { rollouts: rollouts.collect() }))
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Period {
    /// A duration ago, RFC 3339 or Unix seconds.
    #[schemars(extend("default" = "7d"), skip_serializing_if = "String::is_empty")]
    from: String,
    /// Written as `from` is, or `now`.
    #[schemars(extend("default" = "now"), skip_serializing_if = "String::is_empty")]
    to: String,
}

pub(crate) async fn regressions(
    rollouts: Rollouts,
    Params(Period { from, to }): Params<Period>,
) -> Answer<Json<ListRolloutsResponse>> {
    Ok(Json(rollouts.list(&from, &to).await?))
}

pub(crate) async fn targets(querier: Querier) -> Answer<Json<TargetsView>> {
    Ok(Json(TargetsView {
        namespaces: querier.visible().listed(),
        ..querier.agents().await?.into()
    }))
}
